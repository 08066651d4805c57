"""A pinhole camera with a pose."""

import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from depthcast.support.errors import InputError, LimitError
from depthcast.support.limits import MAX_IMAGE_PIXELS, MAX_IMAGE_SIDE_PX

# Files print poses with few digits, and 7-Scenes' rotations are orthonormal to about 1e-4 only.
RIGID_TOLERANCE = 5e-3


@dataclass(frozen=True, kw_only=True, eq=False)
class Camera:
    """A pinhole camera: x right, y down, z forward, with pixel centres at integers.

    Attributes:
        K: (3, 3) intrinsics in pixels. Skew and any principal point are allowed.
        world_from_camera: (4, 4) rigid pose, in metres.
        width: Image width in pixels.
        height: Image height in pixels.
    """

    K: np.ndarray
    world_from_camera: np.ndarray
    width: int
    height: int

    def __post_init__(self) -> None:
        width, height = checked_size(self.width, self.height)
        object.__setattr__(self, "width", width)
        object.__setattr__(self, "height", height)
        object.__setattr__(self, "K", _checked_intrinsics(self.K))
        object.__setattr__(self, "world_from_camera", checked_pose(self.world_from_camera))


def checked_size(width: Any, height: Any) -> tuple[int, int]:
    try:
        width, height = operator.index(width), operator.index(height)
    except TypeError:
        raise InputError(f"The image size {width!r}×{height!r} is not in whole pixels. Pass integers.") from None
    if min(width, height) < 1:
        raise InputError(f"The image size {width}×{height} is empty. Width and height must be at least 1.")
    if max(width, height) > MAX_IMAGE_SIDE_PX or width * height > MAX_IMAGE_PIXELS:
        raise LimitError(
            f"The image size {width}×{height} is past the limit of {MAX_IMAGE_SIDE_PX} px a side and "
            f"{MAX_IMAGE_PIXELS:,} px in all. Scale the image and its intrinsics down."
        )
    return width, height


def _checked_matrix(value: Any, name: str, side: int) -> np.ndarray:
    try:
        matrix = np.array(value, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} is not a matrix of numbers. Pass a {side}×{side} array.") from None
    if matrix.shape != (side, side):
        raise InputError(f"{name} has the shape {matrix.shape}. Pass a {side}×{side} array.")
    if not (np.abs(matrix) < 1e15).all():
        raise InputError(f"{name} holds values that are not finite, as after lost tracking. Leave this frame out.")
    return matrix


def _checked_intrinsics(value: Any) -> np.ndarray:
    K = _checked_matrix(value, "K", 3)
    if np.abs([K[1, 0], K[2, 0], K[2, 1], K[2, 2] - 1]).max() > 1e-6:
        raise InputError(
            "K is singular or not of the form [[fx, skew, cx], [0, fy, cy], [0, 0, 1]]. "
            "If it was stored column by column, transpose it."
        )
    if min(abs(K[0, 0]), abs(K[1, 1])) < 1e-6:
        raise InputError(f"K is singular: fx is {K[0, 0]:g} and fy is {K[1, 1]:g}. Give focal lengths in pixels.")
    if min(K[0, 0], K[1, 1]) < 0:
        raise InputError(
            f"K has a negative focal length (fx {K[0, 0]:g}, fy {K[1, 1]:g}). Convert the intrinsics and the poses "
            "together to x right, y down, z forward: dropping the sign alone misaligns the views."
        )
    K[1, 0], K[2] = 0, (0, 0, 1)
    K.setflags(write=False)
    return K


def checked_pose(value: Any) -> np.ndarray:
    """The nearest exactly rigid pose. One that is rigid already comes back bit for bit."""
    pose = _checked_matrix(value, "world_from_camera", 4)
    if np.abs(pose[3] - (0, 0, 0, 1)).max() > 1e-4:
        raise InputError(
            f"world_from_camera is not rigid: its last row is {pose[3].tolist()}, not [0, 0, 0, 1]. "
            "If it was stored column by column, transpose it."
        )
    rotation = pose[:3, :3]
    if np.abs(rotation.T @ rotation - np.eye(3)).max() > 1e-12:
        left, stretch, right = np.linalg.svd(rotation)
        if np.abs(stretch - 1).max() > RIGID_TOLERANCE:
            raise InputError(
                f"world_from_camera is not rigid: its rotation scales lengths by {stretch.min():.4g} to "
                f"{stretch.max():.4g}. Remove the scale or shear from the pose."
            )
        pose[:3, :3] = left @ right
    if np.linalg.det(rotation) < 0:
        raise InputError(
            "world_from_camera is not rigid: its rotation mirrors space. To go from OpenGL to OpenCV axes, "
            "negate both the y and the z column."
        )
    pose[3] = (0, 0, 0, 1)
    pose.setflags(write=False)
    return pose


def relative_pose(target: Camera, source: Camera) -> np.ndarray:
    """target_from_source. The centres are subtracted first, so it is exact far from the origin too."""
    rotation = target.world_from_camera[:3, :3].T
    target_from_source = np.eye(4)
    target_from_source[:3, :3] = rotation @ source.world_from_camera[:3, :3]
    target_from_source[:3, 3] = rotation @ (centre(source) - centre(target))
    return target_from_source


def centre(camera: Camera) -> np.ndarray:
    return camera.world_from_camera[:3, 3]


def pixel_transfer(target: Camera, source: Camera) -> np.ndarray:
    """The 3×4 matrix from (u, v, 1, inverse depth) in `source` to (u, v, 1) in `target`, times the depths' ratio."""
    pose = relative_pose(target, source)
    return np.column_stack([target.K @ pose[:3, :3] @ np.linalg.inv(source.K), target.K @ pose[:3, 3]])


def camera_distance(a: Camera, b: Camera, scale_m: float) -> float:
    """In units of the scene's depth, where a turn of one radian counts as 0.3. Roll does not count."""
    pose = relative_pose(a, b)
    return float(np.hypot(np.linalg.norm(pose[:3, 3]) / scale_m, 0.3 * np.arccos(np.clip(pose[2, 2], -1, 1))))


def pixel_rays(camera: Camera) -> np.ndarray:
    """(H, W, 3) rays in the camera's frame, with z = 1."""
    (fx, skew, cx), (_, fy, cy), _ = camera.K
    rays = np.ones((camera.height, camera.width, 3))
    rays[..., 1] = ((np.arange(camera.height) - cy) / fy)[:, None]
    rays[..., 0] = (np.arange(camera.width) - cx - skew * rays[..., 1]) / fx
    return rays


def ray_lengths(camera: Camera) -> np.ndarray:
    """(H, W) ray distance over planar depth."""
    rays = pixel_rays(camera)
    return np.sqrt(rays[..., 0] ** 2 + rays[..., 1] ** 2 + 1)


def world_points(camera: Camera, depth_m: np.ndarray) -> np.ndarray:
    """(H, W, 3) float64 positions of the pixels."""
    return (pixel_rays(camera) * depth_m[..., None]) @ camera.world_from_camera[:3, :3].T + centre(camera)


def project_points(camera: Camera, points_world: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Column, row and planar depth of (..., 3) points. Column and row mean nothing where depth is not positive."""
    scaled = (points_world - centre(camera)) @ (camera.world_from_camera[:3, :3] @ camera.K.T)
    depth_m = scaled[..., 2]
    divisor = np.maximum(depth_m, 1e-12)
    return scaled[..., 0] / divisor, scaled[..., 1] / divisor, depth_m


def resized_camera(camera: Camera, width: int, height: int) -> Camera:
    """The same field of view on another pixel grid."""
    if (width, height) == (camera.width, camera.height):
        return camera
    sx, sy = width / camera.width, height / camera.height
    new_from_old = np.array([[sx, 0, (sx - 1) / 2], [0, sy, (sy - 1) / 2], [0, 0, 1]])
    return replace(camera, K=new_from_old @ camera.K, width=width, height=height)
