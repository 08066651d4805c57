"""One map of evidence, apart from any method: the surface that frames measured, and the air that they saw through.

1. What the latest look at a place measured is never free.
2. A surface goes only when several rays pass through it, from near enough to have resolved it.
3. A frame that cannot see a place has no say on it.
"""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from depthcast.geometry.camera import Camera, centre
from depthcast.geometry.rigid import invert_pose, separation
from depthcast.geometry.warp import landing
from depthcast.mapping.air import SURE, Air
from depthcast.mapping.cubes import first_in_each
from depthcast.mapping.nearest import nearest_places
from depthcast.mapping.readings import DEPTH, SIGMA, THROUGH, Readings, square
from depthcast.mapping.surface import ARRIVED, FIELDS, HITS, MISSES, MOST_HITS, RADIUS, RANGE, VARIANCE, Surface, Z
from depthcast.sensing.sight import SIGMAS
from depthcast.support.threads import parallel_map

UNKNOWN, FREE, OCCUPIED = -1, 0, 100
FARTHEST_M = 2.0  # of `distance`
_ROOM_CELL_M, _ROOM_DEPTHS_M = 0.04, (1.0, 10.0)  # other scenes get that cell times a power of two
_THICKEST_CELLS = 8  # how far a point's error may make space occupied
_PATCH_RAD = 0.035  # half the width of the least change that counts as one
_SHADOW_CELLS = 8  # how deep a thing that has arrived is taken to be
_GUESS_CELLS, _GUESS_STRIDE_PX = 5, 4  # how far apart guesses are
_GUESS_ERROR = 0.043  # their radius, as a share of their range
_SUBMAP_CELLS, _MOST_SUBMAPS = 50, 128  # how far from its anchor the camera goes before another begins


@dataclass(eq=False)
class Submap:
    """A part of the map that hangs on one frame's pose. Its points are those of the surface with its number."""

    anchor: int  # the frame's number; -1 if it never moves
    map_from_anchor: np.ndarray
    air: Air  # in the anchor's frame
    pasted_at: np.ndarray  # `map_from_anchor` as the map's own air has it


class Map:
    """Its frame is the world's, moved to the first camera so that float32 will do."""

    def __init__(self, origin_m: np.ndarray, cell_m: float) -> None:
        self.origin_m, self.surface, self.air = origin_m, Surface(cell_m), Air(cell_m)
        self.guesses = Surface(
            _GUESS_CELLS * cell_m
        )  # readings from past a sensor's reach: too poor to block, or to ignore
        self.last_change = -1  # the number of the latest frame that showed one
        self.submaps: dict[int, Submap] = {}  # none, until a frame is added whose pose may change

    @property
    def cell_m(self) -> float:
        return self.air.cell_m

    @property
    def nbytes(self) -> int:
        return (
            self.surface.nbytes
            + self.guesses.nbytes
            + self.air.nbytes
            + sum(each.air.nbytes for each in self.submaps.values())
        )

    def add(self, readings: Readings, number: int, may_move: bool = False) -> None:
        """A frame shows a change if something has come or gone in a whole patch. Less is mostly a sensor's flicker."""
        camera, planes, pose = readings.camera, readings.planes, self._pose(readings.camera.world_from_camera)
        submap = self._submap_for(number, pose) if may_move else -1
        near = self._chunks_in_view(self.surface, camera, float(max(planes[DEPTH].max(), planes[THROUGH].max())))
        explained, changed = self.surface.look(near, camera.K, pose, planes)
        arrivals = self._found(readings, ~explained & (planes[DEPTH] > 0), number, submap, near)
        self._guess(readings, submap)
        grids = [(self.air, pose)]
        if may_move:
            grids.append((self.submaps[submap].air, invert_pose(self.submaps[submap].map_from_anchor) @ pose))
        parallel_map(lambda grid: grid[0].clear(camera.K, grid[1], planes[THROUGH:]), grids)
        changed[arrivals] = True
        patches = cv2.erode(changed.view(np.uint8), square(max(round(_PATCH_RAD * camera.K[0, 0]), 1)))
        self.last_change = max(self.last_change, number if patches.any() else -1)

    def erase(self, camera: Camera, low_m: np.ndarray, high_m: np.ndarray) -> None:
        """Take out the points that lie between two depth images."""
        places = self.surface.places(self._chunks_in_view(self.surface, camera, float(high_m.max())))
        inside, pixels, z = landing(camera, self.points_m(places))
        self.surface.erase(places[inside][(z > low_m[pixels]) & (z < high_m[pixels])])

    def move(self, poses: Mapping[int, np.ndarray]) -> None:
        """Follow the anchors to these world_from_camera. The air is pasted anew only once it is half a cell off."""
        reach_m, stale = _SUBMAP_CELLS * self.cell_m, False
        for index, submap in self.submaps.items():
            pose = self._pose(poses[submap.anchor]) if submap.anchor in poses else submap.map_from_anchor
            if separation(pose, submap.map_from_anchor, reach_m) * reach_m > self.cell_m / 16:
                for surface in (self.surface, self.guesses):
                    surface.move(index, pose @ invert_pose(submap.map_from_anchor))
                submap.map_from_anchor = pose
                stale |= bool(separation(pose, submap.pasted_at, reach_m) * reach_m > self.cell_m / 2)
        if stale:
            self.air = Air(self.cell_m)
            for submap in self.submaps.values():
                self.air.paste(submap.air, submap.map_from_anchor)
                submap.pasted_at = submap.map_from_anchor

    def coarsen(self, cell_m: float) -> None:
        def coarsened(air: Air) -> Air:
            while air.cell_m < cell_m:
                fine, air = air, Air(2 * air.cell_m)
                air.paste(fine, np.eye(4))
            return air

        self.surface, self.air = self.surface.coarsened(cell_m), coarsened(self.air)
        self.guesses = self.guesses.coarsened(_GUESS_CELLS * cell_m)
        for submap in self.submaps.values():
            submap.air = coarsened(submap.air)

    def snapshot(self) -> "Map":
        """A copy to ask questions of."""
        still = copy.copy(self)
        still.surface, still.air, still.submaps = copy.deepcopy(self.surface), copy.deepcopy(self.air), {}
        return still

    def points_m(self, places: np.ndarray) -> np.ndarray:
        """(N, 3) in the world."""
        points_m: np.ndarray = self.surface.rows(places)[:, : Z + 1] + self.origin_m
        return points_m

    def is_air(self, points_m: np.ndarray, layer: int = SURE) -> np.ndarray:
        return self.air.holds(points_m - self.origin_m, layer)

    def nearest(self, points_m: np.ndarray, limit_m: float) -> tuple[np.ndarray, np.ndarray]:
        """Which points have surface within the limit, and for those its fields, with X to Z as the way from it."""
        places = nearest_places(self.surface, local_m := points_m - self.origin_m, limit_m)
        rows = self.surface.rows(places[found := places >= 0])
        rows[:, : Z + 1] = local_m[found] - rows[:, : Z + 1]
        return found, rows

    def occupancy(self, points_m: np.ndarray, radius_m: float) -> np.ndarray:
        found, rows = self.nearest(points_m, radius_m + _THICKEST_CELLS * self.cell_m)
        touches = _lengths(rows[:, : Z + 1]) <= radius_m + np.sqrt(rows[:, RADIUS] ** 2 + rows[:, VARIANCE])
        states = np.where(self.is_air(points_m), np.int8(FREE), np.int8(UNKNOWN))
        states[np.flatnonzero(found)[touches]] = np.where(rows[touches, MISSES] > 0, UNKNOWN, OCCUPIED)
        if self.guesses.count:
            local_m = points_m[free := np.flatnonzero(states == FREE)] - self.origin_m
            places = nearest_places(self.guesses, local_m, radius_m + _THICKEST_CELLS * self.guesses.cell_m)
            rows, local_m = self.guesses.rows(places[places >= 0]), local_m[places >= 0]
            states[free[places >= 0][_lengths(local_m - rows[:, : Z + 1]) < radius_m + rows[:, RADIUS]]] = UNKNOWN
        if radius_m:
            free = np.flatnonzero(states == FREE)
            offsets_m = self.air.offsets_to_unknown_m(
                points_m[free] - self.origin_m, np.full(len(free), radius_m), True
            )
            states[free[np.isfinite(offsets_m[:, 0])]] = UNKNOWN
        return states

    def distance(self, points_m: np.ndarray, unknown_blocks: bool) -> tuple[np.ndarray, np.ndarray]:
        found, rows = self.nearest(points_m, FARTHEST_M)
        offsets_m, distances_m = np.zeros(points_m.shape), np.full(len(points_m), FARTHEST_M)
        offsets_m[found], distances_m[found] = rows[:, : Z + 1], _lengths(rows[:, : Z + 1])
        if unknown_blocks:
            unknown_m = self.air.offsets_to_unknown_m(points_m - self.origin_m, distances_m, False)
            nearer = np.isfinite(unknown_m[:, 0])
            offsets_m[nearer], distances_m[nearer] = unknown_m[nearer], _lengths(unknown_m[nearer])
        return distances_m, offsets_m / np.maximum(distances_m, 1e-12)[:, None]

    def _pose(self, world_from_camera: np.ndarray) -> np.ndarray:
        pose = world_from_camera.copy()
        pose[:3, 3] -= self.origin_m
        return pose

    def _chunks_in_view(self, surface: Surface, camera: Camera, far_m: float) -> np.ndarray:
        """Or at least in the box around the view."""
        pixels = [(u, v, 1) for u in (-0.5, camera.width - 0.5) for v in (-0.5, camera.height - 0.5)]
        rays_m = (
            1.1 * far_m * np.r_[pixels, [(0, 0, 0)]] @ (camera.world_from_camera[:3, :3] @ np.linalg.inv(camera.K)).T
        )
        eye_m = centre(camera) - self.origin_m
        return surface.chunks_within(eye_m + rays_m.min(0), eye_m + rays_m.max(0))

    def _found(
        self, readings: Readings, new: np.ndarray, number: int, submap: int, near: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Make points of the readings that none explains. Returns the pixels of those that lie in known air."""
        camera, (v, u) = readings.camera, np.nonzero(new)
        depths_m = readings.planes[DEPTH, v, u]
        sigmas_m = readings.planes[SIGMA, v, u]
        eye_m = centre(camera) - self.origin_m
        rays = _rays(camera, u, v)
        points_m = eye_m + rays * depths_m[:, None]
        arrived, picked = self.air.holds(points_m), first_in_each(points_m, self.cell_m)
        rows = np.zeros((len(picked), FIELDS), np.float32)
        rows[:, : Z + 1], rows[:, VARIANCE], rows[:, RANGE] = points_m[picked], sigmas_m[picked] ** 2, depths_m[picked]
        rows[:, RADIUS] = np.maximum(self.cell_m, 0.8 * depths_m[picked] / camera.K[0, 0])
        rows[:, HITS], rows[:, ARRIVED] = 1, arrived[picked] * (number + 1)
        self.surface.insert(rows, submap, near)
        if arrived.any():
            shading = np.flatnonzero(arrived)[first_in_each(points_m[arrived], self.cell_m / 2)]
            ends_m = -np.minimum(SIGMAS * sigmas_m[shading], _SHADOW_CELLS * self.cell_m), _SHADOW_CELLS * self.cell_m
            along_m = depths_m[shading] + np.linspace(*ends_m, 2 * _SHADOW_CELLS)
            self._forget((eye_m + rays[shading] * along_m[..., None]).reshape(-1, 3))
        return v[arrived], u[arrived]

    def _guess(self, readings: Readings, submap: int) -> None:
        """A guess stands until a few looks from within reach have shown what is really there."""
        camera, guesses, eye_m = readings.camera, self.guesses, centre(readings.camera) - self.origin_m
        if len(places := guesses.places(self._chunks_in_view(guesses, camera, readings.reach_m))):
            rows = guesses.rows(places)
            inside, pixels, z = landing(camera, rows[:, : Z + 1] + self.origin_m)
            is_shown = (z < readings.reach_m) & (readings.planes[THROUGH][pixels] > z - 2 * rows[inside, RADIUS])
            guesses.weaken(places[inside][is_shown])
        sample_m = readings.depth_m[::_GUESS_STRIDE_PX, ::_GUESS_STRIDE_PX]
        v, u = np.nonzero((sample_m > readings.reach_m) & (sample_m < 2 * readings.reach_m))
        if len(v):
            points_m = eye_m + _rays(camera, _GUESS_STRIDE_PX * u, _GUESS_STRIDE_PX * v) * sample_m[v, u, None]
            picked = first_in_each(points_m, guesses.cell_m)
            picked = picked[nearest_places(guesses, points_m[picked], guesses.cell_m) < 0]
            rows = np.zeros((len(picked), FIELDS), np.float32)
            rows[:, : Z + 1] = points_m[picked]
            rows[:, RADIUS] = np.maximum(_GUESS_ERROR * sample_m[v, u][picked], guesses.cell_m)
            rows[:, HITS] = MOST_HITS
            guesses.insert(rows, submap, guesses.chunks_within(points_m.min(0), points_m.max(0)))

    def _forget(self, points_m: np.ndarray) -> None:
        self.air.forget(points_m)
        for submap in self.submaps.values():
            pose = submap.map_from_anchor
            if submap.anchor < 0 or math.dist(pose[:3, 3], points_m[0]) < 6 * _SUBMAP_CELLS * self.cell_m:
                submap.air.forget((points_m - pose[:3, 3]) @ pose[:3, :3])

    def _submap_for(self, number: int, pose: np.ndarray) -> int:
        if not self.submaps:  # what is there already stays where it is
            self.submaps[-1] = Submap(-1, np.eye(4), Air(self.cell_m, *self.air.blocks()), np.eye(4))
        last = self.submaps[max(self.submaps)]
        if last.anchor < 0 or separation(pose, last.map_from_anchor, _SUBMAP_CELLS * self.cell_m) > 1:
            self.submaps[number] = Submap(number, pose, Air(self.cell_m), pose)
            if len(self.submaps) > _MOST_SUBMAPS:
                self._join_nearest()
        return max(self.submaps)

    def _join_nearest(self) -> None:
        """Of the older half, whose poses have had time to settle."""
        older = sorted(self.submaps)[1 : _MOST_SUBMAPS // 2]
        gaps_m = _lengths(np.diff([self.submaps[index].map_from_anchor[:3, 3] for index in older], axis=0))
        index, next_index = older[gaps_m.argmin() : gaps_m.argmin() + 2]
        kept, joined = self.submaps[index], self.submaps.pop(next_index)
        kept.air.paste(joined.air, invert_pose(kept.map_from_anchor) @ joined.map_from_anchor)
        for surface in (self.surface, self.guesses):
            surface.submaps[surface.submaps == next_index] = index


def cell_for(depth_m: float) -> float:
    """For a scene of this typical depth."""
    low_m, high_m = _ROOM_DEPTHS_M
    return _ROOM_CELL_M * 2.0 ** (
        min(math.floor(math.log2(depth_m / low_m)), 0) + max(math.ceil(math.log2(depth_m / high_m)), 0)
    )


def _rays(camera: Camera, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """(N, 3) in the world's axes, to a depth of 1."""
    m = camera.world_from_camera[:3, :3] @ np.linalg.inv(camera.K)
    rays: np.ndarray = u[:, None] * m[:, 0] + v[:, None] * m[:, 1] + m[:, 2]
    return rays


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
