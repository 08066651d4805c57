"""Poses in batches: conventions, checks and interpolation in time."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from depthcast.captures.io.images import blaming
from depthcast.geometry.camera import RIGID_TOLERANCE, checked_pose
from depthcast.geometry.rigid import invert_pose, pose_of, values_of_pose

SAME_TIME_S = 1e-3  # a pose this near in time is the frame's own
# Camera axes are spelled by where x, y and z point: right or left, down or up, forward or back.
AXES_NAMES = {"opencv": "rdf", "opengl": "rub", "ros": "flu", "ned": "frd"}
_DIRECTIONS = {"r": (1, 0, 0), "l": (-1, 0, 0), "d": (0, 1, 0), "u": (0, -1, 0), "f": (0, 0, 1), "b": (0, 0, -1)}
AXES = ["".join(axes) for pairs in itertools.permutations(("rl", "du", "fb")) for axes in itertools.product(*pairs)]
_MIRROR_Y = np.diag([1.0, -1, 1, 1])


def axes_name(letters: str) -> str:
    return next((name for name, spelled in AXES_NAMES.items() if spelled == letters), letters)


@dataclass(frozen=True, kw_only=True, eq=False)
class PoseReading:
    """How stored poses become world_from_camera in OpenCV's axes and in metres."""

    pose_direction: str = "camera-to-world"
    pose_scale: float = 1.0
    axes: str = "opencv"
    body_from_camera: np.ndarray | None = None
    mirrored: bool = False  # the files' fy is negative, which turns the camera's y axis round
    quaternion_order: str = "xyzw"
    order_as_read: str = "xyzw"  # what the layout took it to be

    @property
    def stored_from_opencv(self) -> np.ndarray:
        """The change of camera axes. It mirrors space where the stored ones are left-handed."""
        turn = pose_of(np.array([_DIRECTIONS[letter] for letter in AXES_NAMES.get(self.axes, self.axes)]))
        return turn @ _MIRROR_Y if self.mirrored else turn

    @property
    def mount(self) -> np.ndarray:
        return np.eye(4) if self.body_from_camera is None else self.body_from_camera

    @property
    def is_left_handed(self) -> bool:
        return bool(np.linalg.det(self.stored_from_opencv) < 0)

    def carrier_poses(self, stored: np.ndarray) -> np.ndarray:
        """world_from_body in metres, from (N, 4, 4) rigid poses as the layout read them."""
        poses = _reordered(stored, self.order_as_read, self.quaternion_order)
        poses = invert_pose(poses) if self.pose_direction == "world-to-camera" else poses.copy()
        poses[:, :3, 3] *= self.pose_scale
        return poses

    def camera_poses(self, carrier: np.ndarray) -> np.ndarray:
        """A left-handed world has its y axis negated."""
        poses = carrier if self.body_from_camera is None else carrier @ self.body_from_camera
        if self.axes != "opencv" or self.mirrored:
            poses = poses @ self.stored_from_opencv
        return _MIRROR_Y @ poses if self.is_left_handed else poses

    def stored_poses(self, world_from_camera: np.ndarray) -> np.ndarray:
        """Undoes both steps."""
        poses = (
            _MIRROR_Y @ world_from_camera if self.is_left_handed else world_from_camera
        ) @ self.stored_from_opencv.T
        poses = poses @ invert_pose(self.mount)
        poses[:, :3, 3] /= self.pose_scale
        poses = invert_pose(poses) if self.pose_direction == "world-to-camera" else poses
        return _reordered(poses, self.quaternion_order, self.order_as_read)


def _reordered(poses: np.ndarray, taken_for: str, really: str) -> np.ndarray:
    """A matrix keeps its quaternion but for the sign, so this also mends matrices that were made from a misread one."""
    if taken_for == really:
        return poses
    from scipy.spatial.transform import Rotation

    quaternions = values_of_pose(poses)[:, 3:][:, ["xyzw".index(taken_for[really.index(part)]) for part in "xyzw"]]
    return pose_of(Rotation.from_quat(quaternions).as_matrix(), poses[:, :3, 3])


def is_tracked(poses: np.ndarray) -> np.ndarray:
    """Trackers that are lost write infinities, NaN or zeros."""
    return (np.abs(poses) < 1e15).all(axis=(1, 2)) & poses[:, :3, :3].any(axis=(1, 2))


def made_rigid(poses: np.ndarray, name_of: Callable[[int], object]) -> np.ndarray:
    """The nearest rigid poses, or the error of the first that is too far from one."""
    left, stretch, right = np.linalg.svd(poses[:, :3, :3])
    rigid = poses.copy()
    rigid[:, :3, :3], rigid[:, 3] = left @ right, (0, 0, 0, 1)
    suspect = np.abs(stretch - 1).max(axis=1) > RIGID_TOLERANCE
    suspect |= (np.linalg.det(rigid) < 0) | (np.abs(poses[:, 3] - rigid[:, 3]).max(axis=1) > 1e-4)
    for index in np.flatnonzero(suspect):
        with blaming(name_of(int(index))):
            checked_pose(poses[index])
    return rigid


def nearest_in_time(times_s: np.ndarray, wanted_s: np.ndarray, tolerance_s: float) -> np.ndarray:
    """For each wanted time, the index of the nearest of `times_s`, or -1 if none is near enough."""
    if not len(times_s):
        return np.full(len(wanted_s), -1)
    order = np.argsort(times_s, kind="stable")
    ordered = times_s[order]
    after = np.searchsorted(ordered, wanted_s).clip(max=len(ordered) - 1)
    before = (after - 1).clip(min=0)
    nearest = np.where(np.abs(ordered[before] - wanted_s) <= np.abs(ordered[after] - wanted_s), before, after)
    return np.where(np.abs(ordered[nearest] - wanted_s) <= tolerance_s, order[nearest], -1)


@dataclass(frozen=True)
class Trajectory:
    """Poses on a clock of their own."""

    times_s: np.ndarray
    poses: np.ndarray
    source: str
    same_time_s: float = SAME_TIME_S

    def cleaned(self) -> "Trajectory":
        """Tracked and rigid poses only, in time order, one a time."""
        kept = np.flatnonzero(is_tracked(self.poses) & (np.abs(self.times_s) < 1e30))
        times_s, first = np.unique(self.times_s[kept], return_index=True)
        poses = made_rigid(self.poses[kept[first]], lambda i: f"{self.source}, the pose at {times_s[i]:.6f} s")
        return Trajectory(times_s, poses, self.source, self.same_time_s)

    def at(self, wanted_s: np.ndarray, max_gap_s: float) -> tuple[np.ndarray, np.ndarray]:
        """Poses of a cleaned trajectory, NaN outside it and in its gaps; and which ones were interpolated."""
        from scipy.spatial.transform import Rotation, Slerp

        poses = np.full((len(wanted_s), 4, 4), np.nan)
        own = nearest_in_time(self.times_s, wanted_s, self.same_time_s)
        poses[own >= 0] = self.poses[own[own >= 0]]
        after = np.searchsorted(self.times_s, wanted_s)
        between = (own < 0) & (after > 0) & (after < len(self.times_s))
        between[between] = np.diff(self.times_s)[after[between] - 1] <= max_gap_s
        if between.any():
            ends = np.union1d(after[between] - 1, after[between])
            rotations = Slerp(self.times_s[ends], Rotation.from_matrix(self.poses[ends, :3, :3]))
            poses[between] = np.eye(4)
            poses[between, :3, :3] = rotations(wanted_s[between]).as_matrix()
            for axis in range(3):
                poses[between, axis, 3] = np.interp(wanted_s[between], self.times_s, self.poses[:, axis, 3])
        return poses, between
