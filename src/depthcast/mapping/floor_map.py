"""The map as a ground robot needs it: seen from above, with each cell drivable, blocked or unknown."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np

from depthcast.geometry.rigid import pose_of
from depthcast.mapping.air import PASSED
from depthcast.mapping.floor import SAME_CARRIER_M, Floor, floors_of
from depthcast.mapping.grid import Grid
from depthcast.mapping.map import FREE, OCCUPIED, UNKNOWN, Map
from depthcast.mapping.surface import VARIANCE
from depthcast.support.errors import InputError

_ROBOT_M = 1.8
_LIFT_CELLS = 4  # of the map
_MOST_ERROR_M = 0.025  # how much of a point's error may excuse its height
_BORDER_M = 5.0  # how far from any floor a map still shows things
_GAP_M = 0.2  # half the width of a gap in a floor that is taken for floor
_CRACK_M = 0.08  # the same, even where a drop was seen in it
_BRINK_STEPS = 6  # cracks' widths, over which a brink may hide a drop
_SLAB_M = 0.15  # any further under a floor may be the ceiling of the storey below
_STOOD_M, _STRIDE_M = 0.3, 1.0  # the radius of where the robot stood, and the longest step that is taken to be straight


@dataclass(frozen=True, kw_only=True, eq=False)
class FloorMap:
    """One storey from above. `Scene.floor_map` makes these.

    Attributes:
        states: (rows, columns) int8: 0 is drivable, 100 blocked and -1 unknown.
        cell: A cell's side in metres. Cell (row, column) spans x from column·cell, and y from row·cell.
        world_from_map: (4, 4). The map's z is up, and 0 is the floor's usual height.
        heights_m: (rows, columns) float32: the floor's z. Where it was not seen, that of the nearest that was.
    """

    states: np.ndarray
    cell: float
    world_from_map: np.ndarray
    heights_m: np.ndarray


@dataclass(frozen=True)
class Robot:
    height_m: float | None
    step_m: float
    cell_m: float

    def __post_init__(self) -> None:
        height_m = _ROBOT_M if self.height_m is None else self.height_m
        for name, value, most in (
            ("robot's height", height_m, 100),
            ("step", self.step_m, 10),
            ("cell", self.cell_m, 100),
        ):
            if not isinstance(value, Real) or not 1e-3 <= value <= most:
                raise InputError(f"The {name} cannot be {value!r}. Give it in metres, from 0.001 to {most}.")
        if self.step_m >= height_m:
            raise InputError(f"The step, {self.step_m:g} m, must be less than the robot's height, {height_m:g} m.")


class Upright:
    """The map's points and the cameras, with z up. x and y are right-handed, so that they are as seen from above."""

    def __init__(self, world: Map, way_m: np.ndarray, up: np.ndarray, step_m: float) -> None:
        left = np.cross(up, (1, 0, 0) if abs(up[0]) < 0.8 else (0, 1, 0))
        left /= np.linalg.norm(left)
        self._map, self.axes, self.spacing_m = world, np.array([np.cross(left, up), left, up]), world.cell_m
        self.lift_m = _LIFT_CELLS * world.cell_m  # nearer to a floor, the air is within its margin
        points_m, rows = world.points_m(places := world.surface.places()), world.surface.rows(places)
        self.points_m, self.way_m = points_m @ self.axes.T, way_m @ self.axes.T
        self.errors_m = np.minimum(np.sqrt(rows[:, VARIANCE]), _MOST_ERROR_M)
        self.is_tread = world.is_air(lifted_m := points_m + self.lift_m * up, PASSED)
        self.is_tread[self.is_tread] = ~world.nearest(lifted_m[self.is_tread], 0.7 * self.lift_m)[0]
        self.floors = floors_of(self.points_m[self.is_tread], world.cell_m, self.way_m, step_m)

    def is_air(self, places_m: np.ndarray, low_m: np.ndarray, high_m: np.ndarray) -> np.ndarray:
        """Whether the whole column between two heights was seen empty, at each of (N, 2) places."""
        left = np.arange(len(places_m))
        for share in np.linspace(0, 1, math.ceil(np.max(high_m - low_m, initial=0) / self._map.cell_m) + 1):
            points_m = np.c_[places_m[left], low_m[left] + share * (high_m - low_m)[left]]
            left = left[self._map.is_air(points_m @ self.axes, PASSED)]
        return np.isin(np.arange(len(places_m)), left, kind="table")


def floor_maps(scene: Upright, robot: Robot, latest_only: bool = False) -> list[FloorMap]:
    """With no floor to be found, there is one map, and it is all unknown."""
    floors = scene.floors
    if not floors:
        grid = Grid(scene.way_m[:, :2] if len(scene.way_m) else np.zeros((1, 2)), robot.cell_m)
        return [_floor_map(grid, scene.axes, np.full(grid.shape, UNKNOWN), np.zeros(grid.shape), 0)]
    if latest_only:
        floors = [max(floors[::-1], key=lambda floor: np.flatnonzero(floor.cameras).max(initial=-1))]
    return [_Storey(scene, floor, robot).floor_map() for floor in floors]


def band_map(scene: Upright, low_m: float, high_m: float, robot: Robot) -> FloorMap:
    """A cell is blocked if anything but the floor lies between two heights, and free if all there was seen empty."""
    points_m, grid = scene.points_m, Grid(np.r_[scene.points_m, scene.way_m][:, :2], robot.cell_m)
    blocks = (points_m[:, 2] >= low_m) & (points_m[:, 2] <= high_m)
    cells = grid.marked(np.r_[points_m, scene.way_m], _BORDER_M)
    places_m = grid.middles_m(cells)
    lows_m = np.full(len(places_m), low_m)
    for floor in scene.floors:
        if low_m - scene.lift_m < np.median(floor.tiles_m[:, 2]) < high_m - scene.lift_m:
            blocks &= points_m[:, 2] > floor.heights_m(points_m[:, :2]) + robot.step_m + scene.errors_m
            lows_m = np.clip(floor.heights_m(places_m) + scene.lift_m, lows_m, high_m)
    cells[cells] = scene.is_air(places_m, lows_m, np.full(len(places_m), high_m))
    states = np.select([_blocked(grid, scene, blocks), cells], [OCCUPIED, FREE], UNKNOWN)
    return _floor_map(grid, scene.axes, states, np.full(grid.shape, low_m), low_m)


class _Storey:
    """Each step of the reasoning is a (rows, columns) mask."""

    def __init__(self, scene: Upright, floor: Floor, robot: Robot) -> None:
        self._scene, self._floor, self._robot, self._top_m = scene, floor, robot, robot.height_m or _ROBOT_M
        points_m, way_m = scene.points_m, scene.way_m[floor.cameras]
        cameras_m = way_m[:, 2] - floor.heights_m(way_m[:, :2])
        self._camera_m = float(np.median(cameras_m)) if len(way_m) else self._top_m
        self._way_m = way_m[np.abs(cameras_m - self._camera_m) < SAME_CARRIER_M]  # and so not on the stairs
        self._above_m, self._slack_m = points_m[:, 2] - floor.heights_m(points_m[:, :2]), robot.step_m + scene.errors_m
        known_m = np.r_[floor.tiles_m, way_m][:, :2]
        near = ((points_m[:, :2] > known_m.min(0) - _BORDER_M) & (points_m[:, :2] < known_m.max(0) + _BORDER_M)).all(1)
        self._blocks = near & (self._above_m > self._slack_m) & (self._above_m < self._top_m)
        self._grid = grid = Grid(np.r_[known_m, points_m[self._blocks, :2]], robot.cell_m)
        self._heights_m = floor.heights_m(grid.middles_m(np.ones(grid.shape, bool))).reshape(grid.shape)

    def floor_map(self) -> FloorMap:
        scene, grid = self._scene, self._grid
        measured = self._marked((self._above_m <= self._slack_m) & (self._above_m > -_MOST_ERROR_M))
        firm = grid.closed(measured, _CRACK_M)
        # A narrow gap in the floor lies between readings. A wide one is unknown, right into its corners.
        holes = grid.grown(~grid.closed(measured, _GAP_M), _GAP_M / 2) & ~firm
        clear_to_m = self._robot.height_m or min(self._camera_m + scene.spacing_m / 2, self._top_m)
        clear = self._air(~holes, min(scene.lift_m, clear_to_m), clear_to_m)
        blocked = _blocked(grid, scene, self._blocks)
        blocked |= grid.closed(blocked, _GAP_M) & ~clear
        # The air keeps a margin from things, which a cell is forgiven if its own floor was seen.
        beside = grid.grown(clear, _GAP_M) & grid.grown(blocked, _GAP_M / 2)
        seen = clear | firm & (grid.grown(grid.closed(clear, _GAP_M), _CRACK_M) | beside)
        stood = self._stood()
        states = np.select(
            [blocked | self._drops(firm, holes & ~blocked, stood), seen | stood], [OCCUPIED, FREE], UNKNOWN
        )
        return _floor_map(grid, scene.axes, states, self._heights_m, float(np.median(self._floor.tiles_m[:, 2])))

    def _drops(self, firm: np.ndarray, holes: np.ndarray, stood: np.ndarray) -> np.ndarray:
        """Nothing under a firm floor counts, since a polished one mirrors the room."""
        scene, grid, near_m = self._scene, self._grid, max(_CRACK_M, self._grid.cell_m)
        brinks, below_m = grid.grown(firm, _STRIDE_M) & ~firm, -self._robot.step_m - _MOST_ERROR_M - scene.spacing_m
        drops = self._marked(
            (self._above_m < -self._slack_m) & (self._above_m > np.where(scene.is_tread, -1, -_SLAB_M))
        )
        drops = drops & brinks | self._air(brinks, below_m, below_m)
        wide = grid.grown(~grid.grown(~grid.closed(drops, _CRACK_M), _CRACK_M), _CRACK_M)  # and so no stray reading
        for _ in range(_BRINK_STEPS):  # what lies just past a brink is hidden by it
            wide |= grid.grown(wide, near_m) & holes
        return drops & ~stood | grid.grown(wide & ~firm, scene.spacing_m + 0.7 * grid.cell_m)

    def _stood(self) -> np.ndarray:
        """A camera in a hand may have passed over a table that is higher than the robot."""
        tops = self._marked(self._scene.is_tread & (self._above_m >= self._top_m) & (self._above_m < self._camera_m))
        return self._grid.marked(_walked(self._way_m, self._grid.cell_m), _STOOD_M) & ~self._grid.closed(tops, _GAP_M)

    def _marked(self, points: np.ndarray) -> np.ndarray:
        return self._grid.marked(self._scene.points_m[points])

    def _air(self, cells: np.ndarray, low_m: float, high_m: float) -> np.ndarray:
        found, floor_m = cells.copy(), self._heights_m[cells]
        found[cells] = self._scene.is_air(self._grid.middles_m(cells), floor_m + low_m, floor_m + high_m)
        return found


def _blocked(grid: Grid, scene: Upright, blocks: np.ndarray) -> np.ndarray:
    """Cells that are finer than the map's points are apart would leave holes in a wall."""
    return grid.marked(scene.points_m[blocks], scene.spacing_m if grid.cell_m < scene.spacing_m else 0)


def _walked(way_m: np.ndarray, spacing_m: float) -> np.ndarray:
    strides_m = np.diff(way_m, axis=0)
    strides_m *= np.linalg.norm(strides_m, axis=1, keepdims=True) < _STRIDE_M
    shares = np.linspace(
        0, 1, math.ceil(np.linalg.norm(strides_m, axis=1).max(initial=0) / max(spacing_m, 0.05)), endpoint=False
    )
    return np.r_[way_m, (way_m[:-1] + shares[:, None, None] * strides_m).reshape(-1, 3)]


def _floor_map(grid: Grid, axes: np.ndarray, states: np.ndarray, heights_m: np.ndarray, level_m: float) -> FloorMap:
    pose, heights_m = pose_of(axes.T, np.r_[grid.corner_m, level_m] @ axes), (heights_m - level_m).astype(np.float32)
    return FloorMap(states=states.astype(np.int8), cell=grid.cell_m, world_from_map=pose, heights_m=heights_m)
