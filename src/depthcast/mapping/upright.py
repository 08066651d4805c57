"""Which way is up, and where the floor is. Captures do not say."""

from collections.abc import Sequence

import numpy as np

from depthcast.geometry.camera import centre
from depthcast.geometry.sampling import evenly
from depthcast.geometry.view import View
from depthcast.mapping.sketch import Sketch, Z

AXES = dict(zip(("x", "y", "z", "-x", "-y", "-z"), np.r_[np.eye(3), -np.eye(3)] + 0.0, strict=True))
_LEVEL = np.cos(np.radians(12))  # a surface within this of level counts as level
_FLOOR_SPREAD_M = 0.2
_PORTRAIT_COST, _AXIS_BONUS = 0.35, 0.15


def up_of(views: Sequence[View]) -> np.ndarray:
    """The unit vector that is upright in the images and that floors and tables face. A world axis, if one will do."""
    rotations = np.array([view.camera.world_from_camera[:3, :3] for view in views])
    normals = _surface(views)[1]
    faced = normals[evenly(np.arange(len(normals)), 200)]
    for _ in range(3):  # each moves to the mean of the normals around it
        faced = (faced @ normals.T > _LEVEL) @ normals
        faced /= np.linalg.norm(faced, axis=1, keepdims=True)
    candidates = np.r_[list(AXES.values()), faced]
    right, down = rotations[:, :, 0] @ candidates.T, rotations[:, :, 1] @ candidates.T
    # A phone held upright records its images on their side.
    upright = np.maximum((-down - abs(right)).mean(0), abs(right.mean(0)) - abs(down).mean(0) - _PORTRAIT_COST)
    level_share = (candidates @ normals.T > _LEVEL).sum(1) / max(len(normals), 1)
    scores = upright + np.minimum(5 * level_share, 0.5) + _AXIS_BONUS * (np.arange(len(candidates)) < len(AXES))
    return candidates[scores.argmax()]


def floor_height_m(views: Sequence[View], up: np.ndarray) -> float | None:
    """Along `up` from the world's origin: the lowest level surface of some size. None if there is none."""
    points_m, normals = _surface(views)
    heights_m = points_m[normals @ up > _LEVEL] @ up
    if len(heights_m) <= 0.01 * len(points_m):
        return None
    return float(np.median(heights_m[heights_m < np.quantile(heights_m, 0.1) + _FLOOR_SPREAD_M]))


def named(direction: np.ndarray) -> str:
    names = [name for name, axis in AXES.items() if direction @ axis > 1 - 1e-9]
    return names[0] if names else "({:.4f}, {:.4f}, {:.4f})".format(*direction)


def _surface(views: Sequence[View]) -> tuple[np.ndarray, np.ndarray]:
    """(N, 3) twice: some points in the world, and their normals towards the camera."""
    points_m, normals = [np.empty((0, 3))], [np.empty((0, 3))]
    for view in (views[index] for index in evenly(np.arange(len(views)), 32) if views[index].depth_m.any()):
        grid_m = Sketch.of(view).planes[: Z + 1, ::3, ::3].transpose(1, 2, 0).astype(float)
        corner_m, right_m, below_m = grid_m[:-1, :-1], grid_m[:-1, 1:], grid_m[1:, :-1]
        whole = (corner_m[..., Z] > 0) & (right_m[..., Z] > 0) & (below_m[..., Z] > 0)
        crossed, rotation = (
            np.cross(below_m - corner_m, right_m - corner_m)[whole],
            view.camera.world_from_camera[:3, :3],
        )
        points_m.append(corner_m[whole] @ rotation.T + centre(view.camera))
        normals.append(crossed @ rotation.T / np.linalg.norm(crossed, axis=1, keepdims=True))
    return np.concatenate(points_m), np.concatenate(normals)
