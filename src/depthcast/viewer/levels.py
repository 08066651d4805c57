"""Maps that lie on the floor or above it, as coloured tiles."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from depthcast.geometry.camera import centre, world_points
from depthcast.geometry.rigid import invert_pose, pose_of
from depthcast.geometry.view import View
from depthcast.mapping.floor_map import FloorMap
from depthcast.mapping.map import UNKNOWN
from depthcast.scene.scene import Scene

_SLICE_CELLS = 320  # along its longer side
_TILE_RISE_M = 0.01  # cells whose heights differ by less may share a tile


def has_floor(plan: FloorMap) -> bool:
    return bool((plan.states != UNKNOWN).any())


def tiles(plan: FloorMap, state: int, lift_m: float) -> tuple[np.ndarray, np.ndarray]:
    """Vertices in the world, and faces. Each run of like cells in a row is one tile."""
    rises = np.where(plan.states == state, np.rint(plan.heights_m / _TILE_RISE_M), np.nan)
    differs = np.diff(rises, axis=1, prepend=np.nan, append=np.nan) != 0
    rows, first = np.nonzero(differs[:, :-1] & ~np.isnan(rises))
    last = np.nonzero(differs[:, 1:] & ~np.isnan(rises))[1]
    corners = np.array([[first, rows], [last + 1, rows], [last + 1, rows + 1], [first, rows + 1]])
    places_m, heights_m = plan.cell * corners.transpose(2, 0, 1).reshape(-1, 2), plan.heights_m[rows, first] + lift_m
    faces = 4 * np.arange(len(rows))[:, None, None] + np.array([[0, 1, 2], [0, 2, 3]])
    return _moved(plan.world_from_map, np.c_[places_m, heights_m.repeat(4)]), faces.reshape(-1, 3)


def outline_of(views: Sequence[View]) -> tuple[np.ndarray, np.ndarray]:
    """Some of the points that were seen, and the cameras' places."""
    seen_m = [world_points(view.camera, view.depth_m)[view.depth_m > 0][::100] for view in views]
    return np.concatenate(seen_m), np.array([centre(view.camera) for view in views])


def space_slice(scene: Scene, outline: tuple[np.ndarray, np.ndarray], plan: FloorMap, height_m: float) -> FloorMap:
    """Free space across the whole scene, at a height above the plan's floor, or else above the lowest surface."""
    seen_m, cameras_m = (_moved(invert_pose(plan.world_from_map), points_m) for points_m in outline)
    ends_m = np.r_[np.percentile(seen_m, (1, 99), axis=0), cameras_m]
    margin_m = 0.05 * np.ptp(ends_m, axis=0).max()
    corner_m, sides_m = ends_m[:, :2].min(axis=0) - margin_m, np.ptp(ends_m[:, :2], axis=0) + 2 * margin_m
    cell_m = sides_m.max() / _SLICE_CELLS
    x_m, y_m = (low + cell_m * np.arange(0.5, side / cell_m + 1) for low, side in zip(corner_m, sides_m, strict=True))

    floor_m = plan.heights_m if has_floor(plan) else np.array([[ends_m[0, 2]]])
    rows, columns = (y_m // plan.cell).astype(int), (x_m // plan.cell).astype(int)
    heights_m = height_m + floor_m.take(rows, 0, mode="clip").take(columns, 1, mode="clip")
    points_m = np.dstack([*np.meshgrid(x_m, y_m), heights_m]).reshape(-1, 3)
    states = scene.occupancy(_moved(plan.world_from_map, points_m), radius=cell_m / 2).reshape(heights_m.shape)
    world_from_slice = plan.world_from_map @ pose_of(np.eye(3), np.r_[corner_m, 0])
    return replace(plan, states=states, cell=cell_m, world_from_map=world_from_slice, heights_m=heights_m)


def _moved(pose: np.ndarray, points_m: np.ndarray) -> np.ndarray:
    return points_m @ pose[:3, :3].T + pose[:3, 3]
