"""Where an image's camera is, from tf and from its CameraInfo."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from depthcast.captures.io.bags.camera_info import is_rectified, matrix_of
from depthcast.captures.io.bags.tf import Tree, frame_name
from depthcast.captures.poses import PoseReading
from depthcast.geometry.rigid import invert_pose, pose_of

_SAME_PLACE_M = 1e-3
_UPRIGHT = np.cos(np.radians(50))


@dataclass(frozen=True)
class Imager:
    """The camera behind one topic of images."""

    topic: str
    frame: str
    info: Any | None

    @property
    def is_link(self) -> bool:
        """Whether its frame is named as one with x forward. Azure Kinect's camera links are optical frames."""
        is_optical = re.search(r"optical|(^|/|_)(rgb|depth)_camera_link$", self.frame)
        return bool(re.search(r"link|frame$", self.frame)) and not is_optical

    def axes(self, level_from_frame: np.ndarray) -> str:
        """Of its frame, given (N, 4, 4) poses of that in one whose z is up. Simulators often stamp with a link."""
        return "ros" if self.is_link and np.median(level_from_frame[:, 2, 2]) > _UPRIGHT else "opencv"

    @property
    def frame_from_camera(self) -> np.ndarray:
        """The second camera of a stereo pair is stamped with the first one's frame, and has its baseline in P.

        Some drivers give it a frame of its own as well, and then the baseline is in tf.
        """
        if self.info is None or not (P := matrix_of(self.info, "P").reshape(3, 4))[:2, 3].any():
            return np.eye(4)
        stated = frame_name(self.info.header.frame_id) or self.frame
        if stated != self.frame or "right" in self.frame.rpartition("/")[2] or not P[0, 0] * P[1, 1]:
            return np.eye(4)
        return pose_of(np.eye(3), np.array([-P[0, 3] / P[0, 0], -P[1, 3] / P[1, 1], 0]))


def color_from_depth(color: Imager, depth: Imager, tree: Tree, axes: str) -> np.ndarray | None:
    """None where tf does not say. `axes` are those of a frame that is a link."""
    if re.search("aligned_depth_to_color|depth_to_rgb", depth.topic):
        return np.eye(4)
    if (fixed := tree.fixed(color.frame, depth.frame)) is None:
        return None
    # Where the depth image's frame is a link with other axes, so is the colour image's unless it says otherwise.
    turn = PoseReading(axes=axes if depth.is_link else "opencv").stored_from_opencv
    pose = (turn.T if color.is_link else np.eye(4)) @ fixed @ turn @ depth.frame_from_camera
    if np.linalg.norm(fixed[:3, 3]) > _SAME_PLACE_M:
        return pose
    return _rectified_from_raw(color, depth).T @ invert_pose(color.frame_from_camera) @ pose


def _rectified_from_raw(color: Imager, depth: Imager) -> np.ndarray:
    """Stereo depth is in the rectified view, and a raw photo is turned from that by R."""
    if color.info is None or is_rectified(color.topic) or not is_rectified(depth.topic):
        return np.eye(4)
    R = matrix_of(color.info, "R").reshape(3, 3)
    return pose_of(R) if np.allclose(R @ R.T, np.eye(3), atol=1e-4) else np.eye(4)
