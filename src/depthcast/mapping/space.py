"""Free, occupied or unknown: asked of the depth images themselves, with no grid. docs/space.md gives the rules.

Each view has a pyramid of cells, so a ball of any size is tested against a few dozen of them.
"""

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from depthcast.mapping.sketch import FARTHEST, NEAREST, Sketch, square
from depthcast.support.compiling import inlined, kernel
from depthcast.support.threads import parallel_map

UNKNOWN, FREE, OCCUPIED = -1, 0, 100
# As multiples of the scene's typical relative error, and their limits as shares of depth.
_THICKNESS, _THICKNESS_RANGE = 3, (0.005, 0.04)
_MARGIN, _MARGIN_RANGE = 50, (0.04, 0.1)
# A view has no say past both of these: so many of its median depths, and metres. Phones invent surfaces there.
_RANGE_IN_MEDIANS, _RANGE_M = 3, 6.0
_VERDICTS = 8  # a point is settled by this many of the nearest views that have one
_SPAN = 6  # cells across a ball, at most
_BLOCKS, _CHUNK = 24, 1 << 15  # points are sorted into so many blocks a side, which share one list of views
_SMOOTH = 1.1  # a cell whose depths differ by less holds one surface
_LEVELS = 14
# A cell: the depth up to which it is clear, or 0; its greatest depth; and its nearest point, whose z may be infinite.
_CLEAR, _FAR, _X, _Y, _NEAR = range(5)
_SILENT, _EMPTY, _TOUCHED, _LOOK_CLOSER = range(4)
_PYRAMIDS: WeakKeyDictionary[Sketch, tuple[np.ndarray, np.ndarray]] = WeakKeyDictionary()


class _Views(NamedTuple):
    poses: np.ndarray  # (views, 4, 4) world_from_camera
    K: np.ndarray  # (views, 3, 3) cell_from_camera
    extents: np.ndarray  # (views, 2) the image's width and height, in cells
    ranges_m: np.ndarray  # (views,)
    levels: np.ndarray  # (views, _LEVELS, 2): each level's first row in `cells`, and its width
    cells: np.ndarray  # (all, 5)


class Space:
    def __init__(self, sketches: Sequence[Sketch], surface_error: float) -> None:
        self._thickness = float(np.clip(_THICKNESS * surface_error, *_THICKNESS_RANGE))
        self._margin = float(np.clip(_MARGIN * surface_error, *_MARGIN_RANGE))
        cells, levels = zip(*map(_pyramid, sketches), strict=True)
        starts = np.cumsum([0, *map(len, cells)])[:-1]
        self._views = _Views(
            np.array([each.camera.world_from_camera for each in sketches]),
            np.array([each.cell_from_camera for each in sketches]),
            np.array([np.divide((each.camera.width, each.camera.height), each.cell_px) for each in sketches]),
            np.array([range_m(each) for each in sketches]),
            np.array(levels) + starts[:, None, None] * (1, 0),
            np.concatenate(cells),
        )

    def occupancy(self, points_m: np.ndarray, radius_m: float) -> np.ndarray:
        """(N,) int8 for (N, 3) finite float64 points."""
        states = np.empty(len(points_m), np.int8)
        if not len(states):
            return states
        low_m, high_m = np.quantile(points_m[:: len(points_m) // 1000 + 1], [0.01, 0.99], axis=0)
        keys = _block_keys(points_m, low_m, _BLOCKS / max((high_m - low_m).max(), 1e-9))
        order, rules = np.argsort(keys, kind="stable"), (radius_m, self._thickness, self._margin)
        parallel_map(
            lambda start: _settle(self._views, points_m, keys, order[start : start + _CHUNK], *rules, states),
            range(0, len(order), _CHUNK),
        )
        return states


def range_m(sketch: Sketch) -> float:
    return max(_RANGE_IN_MEDIANS * sketch.median_depth_m, _RANGE_M)


def _pyramid(sketch: Sketch) -> tuple[np.ndarray, np.ndarray]:
    if sketch not in _PYRAMIDS:
        planes, measured = sketch.planes, sketch.planes[NEAREST] > 0
        # A lone cell with no reading is speckle. A line of them may be a dark pole, and stays unknown.
        lone = ~measured & (cv2.blur(measured.astype(np.float32), (3, 3)) > 0.75)
        least_m = cv2.erode(np.where(measured, planes[NEAREST], np.inf), square(sketch.margin_cells))
        clear_m = np.where(measured | lone, least_m, 0)
        rows, columns = np.indices(measured.shape) + 0.5
        rays = np.dstack([columns, rows, np.ones_like(rows)]) @ np.linalg.inv(sketch.cell_from_camera).T
        level = np.dstack([clear_m, planes[FARTHEST], rays * planes[NEAREST, ..., None]]).astype(np.float32)
        level[~measured, _NEAR] = np.inf
        levels = [level]
        while max(levels[-1].shape[:2]) > 1:
            levels.append(_halved(levels[-1]))
        starts = np.cumsum([0, *(each.shape[0] * each.shape[1] for each in levels)])
        table = [(start, each.shape[1]) for start, each in zip(starts, levels, strict=False)]
        cells = np.concatenate([each.reshape(-1, 5) for each in levels])
        _PYRAMIDS[sketch] = cells, np.array(table + table[-1:] * (_LEVELS - len(table)))
    return _PYRAMIDS[sketch]


def _halved(level: np.ndarray) -> np.ndarray:
    level = np.pad(level, ((0, len(level) % 2), (0, level.shape[1] % 2), (0, 0)), "edge")
    four = np.array([level[0::2, 0::2], level[0::2, 1::2], level[1::2, 0::2], level[1::2, 1::2]])
    halved = np.take_along_axis(four, four[..., _NEAR:].argmin(0)[None], 0)[0]
    halved[..., _CLEAR], halved[..., _FAR] = four[..., _CLEAR].min(0), four[..., _FAR].max(0)
    return halved


@kernel
def _block_keys(points_m: np.ndarray, low_m: np.ndarray, blocks_a_metre: float) -> np.ndarray:
    keys = np.zeros(len(points_m), np.uint16)
    for point in range(len(points_m)):
        for axis in range(3):
            block = min(max((points_m[point, axis] - low_m[axis]) * blocks_a_metre, 0.0), _BLOCKS - 1.0)
            keys[point] = keys[point] * _BLOCKS + int(block)
    return keys


@inlined
def _in_camera(views: _Views, view: int, x: float, y: float, z: float) -> tuple[float, float, float]:
    pose = views.poses
    x, y, z = x - pose[view, 0, 3], y - pose[view, 1, 3], z - pose[view, 2, 3]
    return (
        pose[view, 0, 0] * x + pose[view, 1, 0] * y + pose[view, 2, 0] * z,
        pose[view, 0, 1] * x + pose[view, 1, 1] * y + pose[view, 2, 1] * z,
        pose[view, 0, 2] * x + pose[view, 1, 2] * y + pose[view, 2, 2] * z,
    )


@inlined
def _outline(views: _Views, view: int, axis: int, x: float, y: float, z: float, radius: float) -> tuple[float, float]:
    """Where a ball starts and ends along one axis of the image, in cells."""
    if z <= radius:
        return -1.0, views.extents[view, axis] + 1
    by_x, by_y, middle = views.K[view, axis, 0], views.K[view, axis, 1], views.K[view, axis, 2]
    aside, tangent2 = by_x * x + by_y * y, z * z - radius * radius
    half = radius * np.sqrt(aside * aside + (by_x * by_x + by_y * by_y) * tangent2) if radius else 0.0
    return middle + (aside * z - half) / tangent2, middle + (aside * z + half) / tangent2


@inlined
def _place(views: _Views, view: int, level: int, row: int, column: int) -> int:
    return views.levels[view, level, 0] + row * views.levels[view, level, 1] + column


@inlined
def _passage(
    views: _Views, view: int, level: int, row: int, column: int, x: float, y: float, z: float, radius: float
) -> tuple[float, float]:
    """The depths at which a cell's ray enters and leaves a ball, for its ray that passes nearest the centre."""
    K, side, zoom = views.K, 1 << level, 1 / max(z, 1e-9)
    u, v = (K[view, 0, 0] * x + K[view, 0, 1] * y) * zoom + K[view, 0, 2], K[view, 1, 1] * y * zoom + K[view, 1, 2]
    b = (min(max(v, row * side), (row + 1) * side) - K[view, 1, 2]) / K[view, 1, 1]
    a = (min(max(u, column * side), (column + 1) * side) - K[view, 0, 2] - K[view, 0, 1] * b) / K[view, 0, 0]
    shrink = 1 / (a * a + b * b + 1)
    middle = (a * x + b * y + z) * shrink
    half2 = (radius * radius - (x * x + y * y + z * z)) * shrink + middle * middle
    if half2 < -1e-9 * z * z:
        return np.inf, -np.inf
    return middle - np.sqrt(max(half2, 0.0)), middle + np.sqrt(max(half2, 0.0))


@inlined
def _verdict(
    views: _Views,
    view: int,
    x: float,
    y: float,
    z: float,
    radius: float,
    thickness: float,
    margin: float,
    closely: bool,
) -> int:
    """What one view says of a ball in its camera's frame."""
    if not -radius < z < views.ranges_m[view] + radius:
        return _SILENT
    left, right = _outline(views, view, 0, x, y, z, radius)
    top, bottom = _outline(views, view, 1, x, y, z, radius)
    width, height, cells = views.extents[view, 0], views.extents[view, 1], views.cells
    if not (right >= 0 and bottom >= 0 and left < width and top < height):
        return _SILENT
    empty = left >= 0 and top >= 0 and right < width and bottom < height
    first_column, last_column = int(max(left, 0.0)), int(min(right, width - 1e-6))
    first_row, last_row = int(max(top, 0.0)), int(min(bottom, height - 1e-6))
    span, level, error = max(last_column - first_column, last_row - first_row), 0, thickness * z

    # Four coarse cells settle a ball that is well in front of the surface, or well behind it.
    while span > 1 << level:
        level += 1
    clear, far, near = np.inf, 0.0, np.inf
    for row in range(first_row >> level, (last_row >> level) + 1):
        for column in range(first_column >> level, (last_column >> level) + 1):
            at = _place(views, view, level, row, column)
            clear, far, near = min(clear, cells[at, _CLEAR]), max(far, cells[at, _FAR]), min(near, cells[at, _NEAR])
    if far < z - radius - error or far == 0:
        return _SILENT
    if empty and clear > (z + radius) * (1 + margin):
        return _EMPTY
    if not closely:
        return _LOOK_CLOSER
    if not empty and near > z + radius + error:
        return _SILENT

    level = 0
    while span > _SPAN << level:
        level += 1
    finer = max(level - 1, 0)
    for row in range(first_row >> level, (last_row >> level) + 1):
        for column in range(first_column >> level, (last_column >> level) + 1):
            at = _place(views, view, level, row, column)
            far, near = cells[at, _FAR], cells[at, _NEAR]
            if cells[at, _CLEAR] > (z + radius) * (1 + margin):
                continue
            # A sensor errs along its ray. An error in all directions would make a distant floor as thick as a wall.
            a, b = cells[at, _X], cells[at, _Y]
            slide = min(max((a * x + b * y + near * z) / (a * a + b * b + near * near), 1 - thickness), 1 + thickness)
            if far > 0 and (slide * a - x) ** 2 + (slide * b - y) ** 2 + (slide * near - z) ** 2 < radius * radius:
                return _TOUCHED
            if level == 0:
                enters, leaves = _passage(views, view, level, row, column, x, y, z, radius)
                smooth = far < _SMOOTH * near and near < leaves + error and far > enters - error
                if smooth or enters - error < near < leaves + error or enters - error < far < leaves + error:
                    return _TOUCHED
            if not empty:
                continue
            # A floor fills a wide range of depths in a coarse cell, so its parts are asked one by one.
            for r in range(row << level >> finer, min(((row + 1) << level) - 1, last_row) // (1 << finer) + 1):
                for c in range(
                    column << level >> finer, min(((column + 1) << level) - 1, last_column) // (1 << finer) + 1
                ):
                    leaves = _passage(views, view, finer, r, c, x, y, z, radius)[1]
                    empty &= cells[_place(views, view, finer, r, c), _CLEAR] > leaves * (1 + margin)
    return _EMPTY if empty else _SILENT


@kernel
def _settle(
    views: _Views,
    points_m: np.ndarray,
    keys: np.ndarray,
    order: np.ndarray,
    radius: float,
    thickness: float,
    margin: float,
    states: np.ndarray,
) -> None:
    asked, distances = np.empty(len(views.poses), np.int64), np.empty(len(views.poses))
    low, high, start = np.empty(3), np.empty(3), 0
    while start < len(order):
        stop = start
        while stop < len(order) and keys[order[stop]] == keys[order[start]]:
            for axis in range(3):
                at = points_m[order[stop], axis]
                low[axis], high[axis] = (at, at) if stop == start else (min(low[axis], at), max(high[axis], at))
            stop += 1
        reach = np.sqrt((high[0] - low[0]) ** 2 + (high[1] - low[1]) ** 2 + (high[2] - low[2]) ** 2) / 2 + radius
        count = 0
        for view in range(len(views.poses)):
            x, y, z = _in_camera(views, view, (low[0] + high[0]) / 2, (low[1] + high[1]) / 2, (low[2] + high[2]) / 2)
            if _verdict(views, view, x, y, z, 1.05 * reach, thickness, margin, False) != _SILENT:
                place, distance = count, x * x + y * y + z * z
                while place and distances[place - 1] > distance:
                    asked[place], distances[place] = asked[place - 1], distances[place - 1]
                    place -= 1
                asked[place], distances[place], count = view, distance, count + 1
        for index in range(start, stop):
            point, empty, touched = order[index], 0, 0
            for place in range(count):
                x, y, z = _in_camera(views, asked[place], points_m[point, 0], points_m[point, 1], points_m[point, 2])
                verdict = _verdict(views, asked[place], x, y, z, radius, thickness, margin, True)
                empty, touched = empty + (verdict == _EMPTY), touched + (verdict == _TOUCHED)
                if empty + touched == _VERDICTS or 2 * touched >= _VERDICTS:
                    break
            states[point] = (OCCUPIED if touched >= empty else UNKNOWN) if touched else FREE if empty else UNKNOWN
        start = stop
