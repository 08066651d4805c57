"""Where the cameras of a rig sit on their one body, when there is no odometry to say so."""

import numpy as np

from depthcast.geometry.rigid import invert_pose


class Rig:
    """A camera whose frames all carry one pose is taken to be mounted there, unless another claims that place too."""

    def __init__(self) -> None:
        self._poses: dict[str | None, np.ndarray] = {}
        self._is_mount: dict[str | None, bool] = {}

    def note(self, sensor: str | None, pose: np.ndarray) -> None:
        if sensor in self._poses:
            self._is_mount[sensor] = self._is_mount.get(sensor, True) and np.allclose(pose, self._poses[sensor])
        self._poses[sensor] = pose

    def relative(self, source: str | None, target: str | None) -> np.ndarray | None:
        """target_from_source, if that is known."""
        if not (self._is_mount.get(source) and self._is_mount.get(target)):
            return None
        pose = invert_pose(self._poses[target]) @ self._poses[source]
        return None if np.allclose(pose, np.eye(4)) else pose
