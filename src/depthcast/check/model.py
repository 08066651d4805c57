"""One model of all that can be misread in a capture, and a sample of frames to try it on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from depthcast.captures.poses import PoseReading, Trajectory
from depthcast.check.agreement import Comparison, Thumbnail
from depthcast.geometry.rigid import pose_of, pose_of_twist


@dataclass(frozen=True, eq=False)
class Reading:
    """A way to read a capture. All but `poses` is a change from how it was loaded."""

    poses: PoseReading
    clock_s: float = 0.0  # added to the poses' times
    depth_factor: float = 1.0
    ray_power: int = 0  # depth is divided by the ray's length to this power: 1 makes ray distance planar
    lens: np.ndarray | None = None  # fx, fy, cx, cy, where the stored ones seem to be for another image
    log_focal: float = 0.0
    centre: np.ndarray = field(default_factory=lambda: np.zeros(2))  # the principal point's shift, in focal lengths
    drift: np.ndarray = field(default_factory=lambda: np.zeros(6))  # a twist that grows steadily with time

    def with_poses(self, **changes: object) -> "Reading":
        return replace(self, poses=replace(self.poses, **changes))  # type: ignore[arg-type]

    def scaled(self, factor: float) -> "Reading":
        """With every camera this many times as far from the others."""
        mount = pose_of(self.poses.mount[:3, :3], self.poses.mount[:3, 3] * factor)
        return self.with_poses(pose_scale=self.poses.pose_scale * factor, body_from_camera=mount)

    def mounted(self, offset: np.ndarray) -> "Reading":
        """With every camera moved by this pose, in its own frame."""
        axes = self.poses.stored_from_opencv
        return self.with_poses(body_from_camera=self.poses.mount @ axes @ offset @ axes.T)

    @property
    def changes_lens(self) -> bool:
        return self.lens is not None or bool(self.log_focal or self.centre.any())


@dataclass(frozen=True, eq=False)
class Sample:
    """Frames with valid depth, in time order."""

    thumbnails: Sequence[Thumbnail]
    given: Reading = field(default_factory=lambda: Reading(PoseReading()))
    trajectory: Trajectory | None = None  # as stored, where the poses have a clock of their own
    times_s: np.ndarray | None = None  # or the frames' indices, where there is no clock
    is_ray_distance: bool = False  # as loaded
    has_stored_poses: bool = True  # and not refined or tracked ones, which no option of theirs would mend

    @cached_property
    def comparison(self) -> Comparison:
        return Comparison.of(self.thumbnails)

    @cached_property
    def has_one_size(self) -> bool:
        """Only then can one set of intrinsics serve every frame."""
        return len({(each.camera.width, each.camera.height) for each in self.thumbnails}) == 1

    @cached_property
    def other_ray_power(self) -> int:
        return -1 if self.is_ray_distance else 1

    @cached_property
    def elapsed(self) -> np.ndarray:
        """From 0 at the first frame to 1 at the last."""
        times = np.arange(len(self.thumbnails)) if self.times_s is None else self.times_s
        return (times - times[0]) / max(np.ptp(times), 1e-9)

    @cached_property
    def _stored_by_clock(self) -> dict[float, np.ndarray]:
        return {0: self.given.poses.stored_poses(np.stack([each.camera.world_from_camera for each in self.thumbnails]))}

    def poses(self, reading: Reading) -> np.ndarray:
        """(N, 4, 4) world_from_camera about the first, in the unit of the depth as it was loaded."""
        if reading.clock_s not in self._stored_by_clock and self.trajectory is not None and self.times_s is not None:
            times_s = np.clip(self.times_s - reading.clock_s, *self.trajectory.times_s[[0, -1]])
            self._stored_by_clock[reading.clock_s] = self.trajectory.at(times_s, np.inf)[0]
        stored = self._stored_by_clock[reading.clock_s]
        poses = reading.poses.camera_poses(reading.poses.carrier_poses(stored))
        poses[:, :3, 3] = (poses[:, :3, 3] - poses[0, :3, 3]) / reading.depth_factor
        if reading.drift.any():
            drift = pose_of_twist(self.elapsed[:, None] * reading.drift)
            poses[:, :3, :3], poses[:, :3, 3] = drift[:, :3, :3] @ poses[:, :3, :3], poses[:, :3, 3] + drift[:, :3, 3]
        return poses

    def allows(self, reading: Reading) -> bool:
        """Not a clock that leaves the frames without poses, nor a mount that is longer than the scene is deep."""
        if reading.clock_s and self.trajectory is not None and self.times_s is not None:
            times_s, (first_s, last_s) = self.times_s - reading.clock_s, self.trajectory.times_s[[0, -1]]
            if np.mean((times_s < first_s) | (times_s > last_s)) > 0.2:
                return False
        arm_m, given_arm_m = (np.linalg.norm(each.poses.mount[:3, 3]) for each in (reading, self.given))
        growth = reading.poses.pose_scale / self.given.poses.pose_scale
        return bool(arm_m <= self.comparison.median_depth_m * reading.depth_factor + given_arm_m * max(growth, 1))

    def lens(self, reading: Reading) -> np.ndarray:
        """fx, fy, cx and cy of the whole image, for a reading that changes them."""
        lens = self.stored_lens if reading.lens is None else reading.lens
        return np.concatenate([lens[:2] * np.exp(reading.log_focal), lens[2:] + lens[:2] * reading.centre])

    @cached_property
    def stored_lens(self) -> np.ndarray:
        return np.median([each.camera.K[(0, 1, 0, 1), (0, 1, 2, 2)] for each in self.thumbnails], axis=0)

    def K(self, reading: Reading) -> np.ndarray:
        """(N, 3, 3), of the thumbnails."""
        if not reading.changes_lens:
            return self.comparison.K
        fx, fy, cx, cy = self.lens(reading) / self.thumbnails[0].stride
        return np.tile(np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]), (len(self.thumbnails), 1, 1))
