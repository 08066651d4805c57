"""The space that was seen empty: a bit a voxel, in hashed blocks of 8×8×8. A row along x is a byte, and a vector.

It has two layers: where rays passed, and where that is sure, with the margins that the sensor's worst errors call for.
"""

import itertools
import math

import cv2
import numpy as np

from depthcast.mapping.cubes import HALF_SPAN, corners_of, cube_of, key_of, keys_of
from depthcast.support.compiling import inlined, lean_kernel
from depthcast.support.threads import parallel_map
from depthcast.support.vector import LANES, floor, gather, get, lane_bits, lane_numbers

PASSED, SURE = range(2)
_LAYER, _FULL = LANES * LANES, 255
ROWS = 2 * _LAYER
RANGE_IN_CELLS = 256  # a frame clears no further
_TILE_PX, _PASTE_PARTS = 16, 4
_0, _HALF = np.float32(0), np.float32(0.5)
_CORNERS = np.array(list(itertools.product((0.0, 1.0), repeat=3)))


class Air:
    def __init__(self, cell_m: float, keys: np.ndarray | None = None, rows: np.ndarray | None = None) -> None:
        self.cell_m, self._count = cell_m, 0
        self._keys, self._rows = np.zeros(1, np.int64), np.zeros((1, ROWS), np.uint8)  # a key of 0 is no block
        if keys is not None and rows is not None:
            slots = self._claimed(keys)
            self._rows[slots] = rows

    @property
    def nbytes(self) -> int:
        return self._count * 3 * (ROWS + 8)  # the table is a quarter to half full

    def blocks(self) -> tuple[np.ndarray, np.ndarray]:
        """The keys, in order, and the rows."""
        slots = np.flatnonzero(self._keys)
        slots = slots[self._keys[slots].argsort()]
        return self._keys[slots], self._rows[slots]

    def clear(self, K: np.ndarray, grid_from_camera: np.ndarray, clear_m: np.ndarray) -> None:
        """Note the voxels whose centres lie before these (2, H, W) depths, one image a layer."""
        block_m, eye_m, rotation = LANES * self.cell_m, grid_from_camera[:3, 3], grid_from_camera[:3, :3]
        clear_m = np.minimum(clear_m - np.float32(self.cell_m / 2), np.float32(RANGE_IN_CELLS * self.cell_m))
        tiles_m = cv2.dilate(clear_m[PASSED], np.ones((_TILE_PX, _TILE_PX), np.uint8), anchor=(0, 0))[
            ::_TILE_PX, ::_TILE_PX
        ]
        if (far_m := float(tiles_m.max())) <= 0:
            return
        pixels = np.c_[_CORNERS[::2, :2] * clear_m.shape[:0:-1] - 0.5, np.ones(4)]
        rays_m = np.r_[far_m * pixels @ (rotation @ np.linalg.inv(K)).T, np.zeros((1, 3))]
        rays_m = np.clip(rays_m, -2 * far_m, 2 * far_m)
        low, high = (
            np.clip((eye_m + end) // block_m, 1 - HALF_SPAN, HALF_SPAN - 2).astype(np.int64)
            for end in (rays_m.min(0), rays_m.max(0))
        )
        keys, to_pixels = np.empty(math.prod(high + 1 - low), np.int64), K @ rotation.T
        count = _in_sight(low, high, block_m, eye_m.copy(), to_pixels, K.diagonal().max(), tiles_m.copy(), keys)
        slots = self._claimed(keys[:count])
        _clear(self._keys, self._rows, slots, self.cell_m, eye_m.copy(), to_pixels, clear_m)

    def holds(self, points_m: np.ndarray, layer: int = SURE) -> np.ndarray:
        """(N,) bool for (N, 3) points."""
        held = np.empty(len(points_m), np.bool_)
        _visit(self._keys, self._rows, self._in_cells(points_m), layer, False, held)
        return held

    def forget(self, points_m: np.ndarray) -> None:
        _visit(self._keys, self._rows, self._in_cells(points_m), SURE, True, np.empty(len(points_m), np.bool_))

    def offsets_to_unknown_m(self, points_m: np.ndarray, limits_m: np.ndarray, any_will_do: bool) -> np.ndarray:
        """(N, 3) from the nearest place that was not seen empty to each point, or NaN with none within its limit."""
        offsets = np.full(points_m.shape, np.nan)
        _search(self._keys, self._rows, self._in_cells(points_m), limits_m / self.cell_m, any_will_do, offsets)
        return offsets * self.cell_m

    def paste(self, other: "Air", own_from_other: np.ndarray) -> None:
        """Add the other's air. Where its voxels are finer, all eight in one of these must be air."""
        keys, rows = other.blocks()
        corners_m = (
            corners_of(keys[rows.any(1)], LANES * other.cell_m)[:, None]
            + (0.02 + 0.96 * _CORNERS) * LANES * other.cell_m
        )
        corners_m = corners_m.reshape(-1, 3) @ own_from_other[:3, :3].T + own_from_other[:3, 3]
        slots = self._claimed(np.unique(keys_of(corners_m, LANES * self.cell_m)))
        to_other = np.linalg.inv(own_from_other)[:3] * np.r_[[self.cell_m] * 3, 1] / other.cell_m
        probes = 0.25 + _CORNERS / 2 if other.cell_m < self.cell_m else np.full((1, 3), 0.5)
        theirs = other._keys, other._rows, to_other, probes
        parallel_map(lambda some: _paste(self._keys, self._rows, some, *theirs), np.array_split(slots, _PASTE_PARTS))

    def _in_cells(self, points_m: np.ndarray) -> np.ndarray:
        end_m = LANES * (HALF_SPAN - 2) * self.cell_m
        return np.ascontiguousarray(np.clip(points_m, -end_m, end_m) / self.cell_m, np.float64)

    def _claimed(self, keys: np.ndarray) -> np.ndarray:
        """The slots of these blocks, which are made if need be."""
        if 2 * (self._count + len(keys)) > len(self._keys):
            (old_keys, old_rows), size = self.blocks(), 1 << (2 * (self._count + len(keys))).bit_length()
            self._keys, self._rows, self._count = np.zeros(size, np.int64), np.zeros((size, ROWS), np.uint8), 0
            self._rows[self._claimed(old_keys)] = old_rows
        slots = np.empty(len(keys), np.int64)
        self._count += _claim(self._keys, keys, slots)
        return slots


@inlined
def _slot(keys: np.ndarray, key: int) -> int:
    """Where the block is, or else the empty place where it would be."""
    slot = ((key ^ key >> 29) * -0x61C8864680B583EB >> 32) & (len(keys) - 1)
    while keys[slot] != key and keys[slot] != 0:
        slot = (slot + 1) & (len(keys) - 1)
    return slot


@inlined
def _voxel(keys: np.ndarray, x: float, y: float, z: float) -> tuple[int, int, int]:
    """Its slot, row and bit. An empty slot's rows are all 0."""
    i, j, k = math.floor(x), math.floor(y), math.floor(z)
    return _slot(keys, key_of(i >> 3, j >> 3, k >> 3)), (k & 7) * LANES + (j & 7), 1 << (i & 7)


@lean_kernel
def _claim(keys: np.ndarray, wanted: np.ndarray, slots: np.ndarray) -> int:
    made = 0
    for index in range(len(wanted)):
        slots[index] = _slot(keys, wanted[index])
        made += keys[slots[index]] == 0
        keys[slots[index]] = wanted[index]
    return made


@lean_kernel
def _in_sight(
    low: np.ndarray,
    high: np.ndarray,
    block_m: float,
    eye_m: np.ndarray,
    m: np.ndarray,
    focal_px: float,
    tiles_m: np.ndarray,
    keys: np.ndarray,
) -> int:
    """The blocks that are not wholly outside the image, or behind all that it shows there."""
    count, radius_m = 0, 0.87 * block_m
    for i in range(low[0], high[0] + 1):
        for j in range(low[1], high[1] + 1):
            for k in range(low[2], high[2] + 1):
                a, b, c = (i + 0.5) * block_m - eye_m[0], (j + 0.5) * block_m - eye_m[1], (k + 0.5) * block_m - eye_m[2]
                z = m[2, 0] * a + m[2, 1] * b + m[2, 2] * c
                seen = z > -radius_m and a * a + b * b + c * c < (3 * radius_m) ** 2
                if z > radius_m and not seen:
                    u = (m[0, 0] * a + m[0, 1] * b + m[0, 2] * c) / z / _TILE_PX
                    v = (m[1, 0] * a + m[1, 1] * b + m[1, 2] * c) / z / _TILE_PX
                    reach = 1.3 * radius_m * focal_px / (z - radius_m) / _TILE_PX
                    for row in range(int(max(v - reach, 0)), int(min(v + reach + 1, tiles_m.shape[0]))):
                        for column in range(int(max(u - reach, 0)), int(min(u + reach + 1, tiles_m.shape[1]))):
                            seen |= tiles_m[row, column] > z - radius_m
                if seen:
                    keys[count] = key_of(i, j, k)
                    count += 1
    return count


@lean_kernel
def _clear(
    keys: np.ndarray,
    rows: np.ndarray,
    slots: np.ndarray,
    cell_m: float,
    eye_m: np.ndarray,
    m: np.ndarray,
    clear_m: np.ndarray,
) -> None:
    height, width = np.float32(clear_m.shape[1]), np.float32(clear_m.shape[2])
    along = lane_numbers() * np.float32(cell_m)
    du, dv, dz = along * np.float32(m[0, 0]), along * np.float32(m[1, 0]), along * np.float32(m[2, 0])
    for slot in slots:
        i, j, k = cube_of(keys[slot])
        a = (LANES * i + 0.5) * cell_m - eye_m[0]
        for row in range(_LAYER):
            if rows[slot, _LAYER + row] == _FULL:
                continue
            b = (LANES * j + row % LANES + 0.5) * cell_m - eye_m[1]
            c = (LANES * k + row // LANES + 0.5) * cell_m - eye_m[2]
            z = dz + np.float32(m[2, 0] * a + m[2, 1] * b + m[2, 2] * c)
            u = (du + np.float32(m[0, 0] * a + m[0, 1] * b + m[0, 2] * c)) / z + _HALF
            v = (dv + np.float32(m[1, 0] * a + m[1, 1] * b + m[1, 2] * c)) / z + _HALF
            inside = (z > _0) & (u >= _0) & (u < width) & (v >= _0) & (v < height)
            if lane_bits(inside):
                pixels = inside * (floor(v) * width + floor(u))
                passed = lane_bits(inside & (gather(clear_m[PASSED], pixels) > z))
                if passed:
                    rows[slot, row] |= passed
                    rows[slot, _LAYER + row] |= passed & lane_bits(gather(clear_m[SURE], pixels) > z)


@lean_kernel
def _visit(keys: np.ndarray, rows: np.ndarray, points: np.ndarray, layer: int, forgets: bool, held: np.ndarray) -> None:
    for index in range(len(points)):
        slot, row, bit = _voxel(keys, points[index, 0], points[index, 1], points[index, 2])
        held[index] = rows[slot, layer * _LAYER + row] & bit != 0
        if forgets:
            rows[slot, row] &= _FULL - bit
            rows[slot, _LAYER + row] &= _FULL - bit


@lean_kernel
def _paste(
    keys: np.ndarray,
    rows: np.ndarray,
    slots: np.ndarray,
    other_keys: np.ndarray,
    other_rows: np.ndarray,
    m: np.ndarray,
    probes: np.ndarray,
) -> None:
    for slot in slots:
        i, j, k = cube_of(keys[slot])
        last_key, there = 0, 0  # neighbouring voxels mostly lie in one block of the other's
        for row in range(_LAYER):
            if rows[slot, _LAYER + row] == _FULL:
                continue
            passed, sure = _FULL, _FULL
            for probe in range(len(probes)):
                a = LANES * i + probes[probe, 0]
                b = LANES * j + row % LANES + probes[probe, 1]
                c = LANES * k + row // LANES + probes[probe, 2]
                u = m[0, 0] * a + m[0, 1] * b + m[0, 2] * c + m[0, 3]
                v = m[1, 0] * a + m[1, 1] * b + m[1, 2] * c + m[1, 3]
                w = m[2, 0] * a + m[2, 1] * b + m[2, 2] * c + m[2, 3]
                for place in range(LANES):
                    x, y, z = math.floor(u), math.floor(v), math.floor(w)
                    u, v, w, key = u + m[0, 0], v + m[1, 0], w + m[2, 0], key_of(x >> 3, y >> 3, z >> 3)
                    if key != last_key:
                        last_key, there = key, _slot(other_keys, key)
                    line = there * ROWS + (z & 7) * LANES + (y & 7)
                    passed &= ~((~np.int64(get(other_rows, line)) >> (x & 7) & 1) << place)
                    sure &= ~((~np.int64(get(other_rows, line + _LAYER)) >> (x & 7) & 1) << place)
            rows[slot, row] |= passed
            rows[slot, _LAYER + row] |= sure


@inlined
def _past(at: float, start: int, length: int) -> float:
    """How far a coordinate lies past the nearer end of a stretch, with its sign."""
    return at - min(max(at, start), start + length)


@lean_kernel
def _search(
    keys: np.ndarray, rows: np.ndarray, points: np.ndarray, limits: np.ndarray, any_will_do: bool, offsets: np.ndarray
) -> None:
    """Through shells of blocks, outwards."""
    for index in range(len(points)):
        x, y, z = points[index, 0], points[index, 1], points[index, 2]
        i0, j0, k0 = math.floor(x) >> 3, math.floor(y) >> 3, math.floor(z) >> 3
        least, shell = limits[index] ** 2 + 1e-12, 0
        while (max(shell - 1, 0) * LANES) ** 2 < least:
            for i in range(i0 - shell, i0 + shell + 1):
                for j in range(j0 - shell, j0 + shell + 1):
                    on_a_side = abs(i - i0) == shell or abs(j - j0) == shell
                    for k in range(k0 - shell, k0 + shell + 1, 1 if on_a_side else 2 * shell):
                        a, b, c = _past(x, LANES * i, LANES), _past(y, LANES * j, LANES), _past(z, LANES * k, LANES)
                        if a * a + b * b + c * c >= least:
                            continue
                        slot = _slot(keys, key_of(i, j, k))
                        for row in range(_LAYER):
                            if rows[slot, _LAYER + row] == _FULL:
                                continue
                            b, c = _past(y, LANES * j + row % LANES, 1), _past(z, LANES * k + row // LANES, 1)
                            for place in range(LANES if b * b + c * c < least else 0):
                                a = _past(x, LANES * i + place, 1)
                                if not rows[slot, _LAYER + row] >> place & 1 and a * a + b * b + c * c < least:
                                    least = 0.0 if any_will_do else a * a + b * b + c * c
                                    offsets[index, 0], offsets[index, 1], offsets[index, 2] = a, b, c
            shell += 1
