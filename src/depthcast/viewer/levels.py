"""Maps that lie on the floor or above it, as coloured tiles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from depthcast.geometry.camera import centre, world_points
from depthcast.geometry.normals import unit
from depthcast.geometry.rigid import pose_of
from depthcast.geometry.view import View
from depthcast.mapping.upright import floor_height_m
from depthcast.scene.scene import Scene

_SLICE_CELLS = 320  # along its longer side
_TILE_RISE_M = 0.01  # cells whose heights differ by less may share a tile


@dataclass(frozen=True, eq=False)
class Level:
    """Cell (row, column) spans x from column·cell and y from row·cell, at its own height, in a frame with z up."""

    states: np.ndarray
    heights_m: np.ndarray
    cell_m: float
    world_from_map: np.ndarray

    def tiles(self, state: int) -> tuple[np.ndarray, np.ndarray]:
        """Vertices in the world, and faces. Each run of like cells in a row is one tile."""
        rises = np.where(self.states == state, np.rint(self.heights_m / _TILE_RISE_M), np.nan)
        differs = np.diff(rises, axis=1, prepend=np.nan, append=np.nan) != 0
        rows, first = np.nonzero(differs[:, :-1] & ~np.isnan(rises))
        last = np.nonzero(differs[:, 1:] & ~np.isnan(rises))[1]
        corners = np.array([[first, rows], [last + 1, rows], [last + 1, rows + 1], [first, rows + 1]])
        places_m = self.cell_m * corners.transpose(2, 0, 1).reshape(-1, 2)
        faces = 4 * np.arange(len(rows))[:, None, None] + np.array([[0, 1, 2], [0, 2, 3]])
        return self.in_world(np.c_[places_m, self.heights_m[rows, first].repeat(4)]), faces.reshape(-1, 3)

    def in_world(self, points_m: np.ndarray) -> np.ndarray:
        return points_m @ self.world_from_map[:3, :3].T + self.world_from_map[:3, 3]


def ground_of(views: Sequence[View], up: np.ndarray) -> tuple[Level, bool]:
    """A grid under the whole scene, and whether it lies on a floor. If none was seen, it lies at the lowest surface."""
    right = unit(np.cross(up, np.eye(3)[np.abs(up).argmin()]))
    world_from_level = np.c_[right, np.cross(up, right), up]
    seen_m = np.concatenate([world_points(view.camera, view.depth_m)[view.depth_m > 0][::20] for view in views])
    ends_m = np.r_[
        np.percentile(seen_m @ world_from_level, (1, 99), axis=0),
        [centre(view.camera) @ world_from_level for view in views],
    ]
    margin_m = 0.05 * np.ptp(ends_m, axis=0).max()
    low_m, sides_m = ends_m.min(axis=0) - [margin_m, margin_m, 0], np.ptp(ends_m[:, :2], axis=0) + 2 * margin_m
    cell_m, floor_m = sides_m.max() / _SLICE_CELLS, floor_height_m(views, up)
    heights_m = np.full(np.ceil(sides_m[::-1] / cell_m).astype(int), 0 if floor_m is None else floor_m - low_m[2])
    pose = pose_of(world_from_level, world_from_level @ low_m)
    return Level(np.zeros(heights_m.shape, np.int8), heights_m, cell_m, pose), floor_m is not None


def space_slice(scene: Scene, ground: Level, height_m: float) -> Level:
    rows, columns = np.indices(ground.states.shape).reshape(2, -1)
    heights_m = ground.heights_m + height_m
    points_m = ground.in_world(np.c_[ground.cell_m * (np.c_[columns, rows] + 0.5), heights_m.ravel()])
    states = scene.occupancy(points_m, radius=ground.cell_m / 2)
    return replace(ground, states=states.reshape(heights_m.shape), heights_m=heights_m)
