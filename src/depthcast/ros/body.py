"""Where the cameras are on the robot, and where odometry has the robot."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from depthcast.captures.io.bags.cameras import Imager
from depthcast.captures.io.bags.tf import frame_name, stamp_s
from depthcast.captures.poses import PoseReading
from depthcast.ros.settings import Settings
from depthcast.ros.transforms import LiveTree


@dataclass(frozen=True)
class Mount:
    """A camera in some frame, at one time."""

    frame: str
    frame_from_camera: np.ndarray
    axes: str  # of the frame that its images are stamped with


class Body:
    def __init__(self, settings: Settings) -> None:
        self._map, self._odom, self.base = map(
            frame_name, (settings.map_frame, settings.odom_frame, settings.base_frame)
        )
        self.tree, self._odometry = LiveTree("tf", settings.max_lag_s), LiveTree("odometry", settings.max_lag_s)
        self._odometry_link: tuple[str, str] | None = None

    def add_tf(self, message: Any, now_ns: int, *, static: bool) -> None:
        for link in message.transforms:
            # What hangs from the map is this node's own answer, unless the map is another localiser's.
            if frame_name(link.header.frame_id) != self._map or self._map == self._odom:
                time_s = stamp_s(link.header, now_ns)
                self.tree.put(link.header.frame_id, link.child_frame_id, time_s, link.transform, static=static)

    def add_odometry(self, message: Any, now_ns: int) -> None:
        link = frame_name(message.header.frame_id) or self._odom, frame_name(message.child_frame_id) or self.base
        self._odometry.put(*link, stamp_s(message.header, now_ns), message.pose.pose)
        self._odometry_link = link

    def forget_motion(self) -> None:
        self.tree.forget_motion()
        self._odometry.forget_motion()

    def has_odometry(self, frame: str) -> bool:
        link = self._odometry_link
        return self.tree.connects(self._odom, frame) or (link is not None and self.tree.connects(link[1], frame))

    def in_odometry(self, camera: Imager, time_s: float) -> Mount | None:
        """From tf, or else from the topic."""
        if self.tree.connects(self._odom, camera.frame):
            return _mount(self._odom, self.tree.at(self._odom, camera.frame, time_s), camera)
        if self._odometry_link is None:
            return None
        odom, body = self._odometry_link
        moved, mounted = self._odometry.at(odom, body, time_s), self.tree.at(body, camera.frame, time_s)
        return None if moved is None or mounted is None else _mount(odom, moved @ mounted, camera)

    def on_body(self, camera: Imager, time_s: float) -> Mount | None:
        """In the base's frame or, where tf has no base, in the one that the camera hangs from."""
        carriers = [frame for frame in self.tree.ancestry(camera.frame) if frame not in (self._map, self._odom)]
        body = self.base if self.tree.connects(self.base, camera.frame) else (carriers or [camera.frame])[-1]
        return _mount(body, self.tree.at(body, camera.frame, time_s), camera)


def _mount(frame: str, frame_from_stamped: np.ndarray | None, camera: Imager) -> Mount | None:
    if frame_from_stamped is None:
        return None
    axes = camera.axes(frame_from_stamped[None])
    turn = PoseReading(axes=axes).stored_from_opencv
    return Mount(frame, frame_from_stamped @ turn @ camera.frame_from_camera, axes)
