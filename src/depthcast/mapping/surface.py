"""The measured surface, as points about a cell apart. Each has its own variance, and its evidence for and against.

They lie in chunks of neighbours with a bounding box, so a frame or a query touches only what is near it.
"""

import math
from typing import Any

import numpy as np

from depthcast.geometry.warp import span
from depthcast.mapping.cubes import first_in_each, keys_of, ranks_in_runs
from depthcast.mapping.readings import CLEAR, DEPTH, SCATTER, SIGMA, THROUGH
from depthcast.sensing.sight import SIGMAS, sight_masks
from depthcast.support.compiling import inlined, lean_kernel
from depthcast.support.vector import LANES, floor, gather, get, lane, lane_bits, load, lowest_bit, put, store, where

SLOTS, FIELDS = 32, 9
# VARIANCE is along the ray. RANGE is that of its nearest look. HITS counts the looks that measured it, and is 0 in an
# empty slot; MISSES, those since that saw through it. ARRIVED is the frame that found it in known air, or 0.
X, Y, Z, VARIANCE, RADIUS, RANGE, HITS, MISSES, ARRIVED = range(FIELDS)
NOWHERE = np.float32(1e15)  # the x of an empty slot
MOST_HITS = 3  # so a surface goes when so many looks in a row pass through it
_CHUNK_CELLS = 8
_MEAN_OF = 16  # looks at most, so that a point can follow a slow change
_COVERS, _TWIN = 0.75, 0.55  # in cells: how far aside a point explains readings, and how near one is a copy of it
# A look resolves a point from up to twice as far as the one that found it, or if its pixels are this many cells wide.
_FURTHER, _FINE_PIXEL = 2, 0.3
_0, _1, _HALF = np.float32(0), np.float32(1), np.float32(0.5)


class Surface:
    def __init__(self, cell_m: float, table: np.ndarray | None = None, submaps: np.ndarray | None = None) -> None:
        self.cell_m, self.count = cell_m, 0  # of chunks
        self.table = np.empty((0, FIELDS, SLOTS), np.float32)
        self.submaps = np.empty(0, np.int64)  # of each chunk
        self.boxes = np.empty((6, 0), np.float32)  # low and high corners; the wrong way round if it is empty
        if table is not None and submaps is not None:
            chunks = self._new_chunks(len(table))
            self.table[chunks], self.submaps[chunks] = table, submaps
            self.refit(chunks)

    @property
    def nbytes(self) -> int:
        return self.count * FIELDS * SLOTS * 6  # with the room to grow

    def field(self, field: int, places: np.ndarray) -> np.ndarray:
        """A place is a chunk times `SLOTS`, plus a slot."""
        return self.table[places // SLOTS, field, places % SLOTS]

    def rows(self, places: np.ndarray) -> np.ndarray:
        """(N, FIELDS)."""
        return self.table[places // SLOTS, :, places % SLOTS]

    def places(self, chunks: np.ndarray | None = None) -> np.ndarray:
        """Of the points in these chunks, or in all."""
        chunks = np.arange(self.count) if chunks is None else chunks
        which, slots = np.nonzero(self.table[chunks, HITS])
        places: np.ndarray = chunks[which] * SLOTS + slots
        return places

    def chunks_within(self, low_m: np.ndarray, high_m: np.ndarray) -> np.ndarray:
        chunks = np.empty(self.count, np.int64)
        return chunks[: _overlapping(self.boxes, np.r_[low_m, high_m].astype(np.float32), chunks)]

    def look(
        self, chunks: np.ndarray, K: np.ndarray, map_from_camera: np.ndarray, planes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Put these chunks' points to a frame's readings.

        Returns which pixels they explain, and which show through a surface that was well established.
        """
        claims, to_pixels = np.full(planes.shape[1:], -1, np.int64), K @ map_from_camera[:3, :3].T
        eye_m, cell_px = map_from_camera[:3, 3].astype(np.float32), np.float32(self.cell_m * K[0, 0])
        cell_m = np.float32(self.cell_m)
        vacated = np.zeros(claims.shape, np.bool_)
        _look(self.table, chunks, eye_m, to_pixels.astype(np.float32), cell_m, cell_px, planes, claims, vacated)
        self.refit(chunks)
        return claims >= 0, vacated

    def insert(self, rows: np.ndarray, submap: int, near: np.ndarray) -> None:
        """Each point takes an empty slot of one of the `near` chunks that is in its cube, or else of a new chunk."""
        keys = keys_of(rows[:, : Z + 1], _CHUNK_CELLS * self.cell_m)
        rows, keys = rows[order := keys.argsort(kind="stable")], keys[order]
        near = near[self.submaps[near] == submap]
        homes = keys_of((self.boxes[:3, near] + self.boxes[3:, near]).T / 2, _CHUNK_CELLS * self.cell_m)
        wanted = np.flatnonzero(np.isin(homes, keys, kind="sort"))
        wanted = wanted[homes[wanted].argsort(kind="stable")]
        which, slots = np.nonzero(self.table[near[wanted], HITS] == 0)
        vacant, homes = np.r_[near[wanted][which] * SLOTS + slots, 0], np.r_[homes[wanted][which], 0]
        at = np.minimum(np.searchsorted(homes[:-1], keys) + ranks_in_runs(keys), len(homes) - 1)
        places, left = vacant[at], homes[at] != keys
        slots = ranks_in_runs(keys[left]) % SLOTS
        places[left] = self._new_chunks(int(np.sum(slots == 0)))[np.cumsum(slots == 0) - 1] * SLOTS + slots
        self.table[places // SLOTS, :, places % SLOTS], self.submaps[places // SLOTS] = rows, submap
        self.refit(np.unique(places // SLOTS))

    def erase(self, places: np.ndarray) -> None:
        self.table[places // SLOTS, HITS, places % SLOTS], self.table[places // SLOTS, X, places % SLOTS] = 0, NOWHERE
        self.refit(np.unique(places // SLOTS))

    def weaken(self, places: np.ndarray) -> None:
        self.table[places // SLOTS, HITS, places % SLOTS] -= 1
        self.erase(places[self.field(HITS, places) == 0])

    def move(self, submap: int, motion: np.ndarray) -> None:
        chunks = np.flatnonzero(self.submaps[: self.count] == submap)
        held = self.table[chunks, HITS, None] > 0
        moved_m = motion[:3, :3] @ self.table[chunks, : Z + 1] + motion[:3, 3:]
        self.table[chunks, : Z + 1] = np.where(held, moved_m, self.table[chunks, : Z + 1])
        self.refit(chunks)

    def coarsened(self, cell_m: float) -> "Surface":
        """Each of the larger cells keeps its best point, which then stands for the others too."""
        coarse, places = Surface(cell_m), self.places()
        places = places[self.field(VARIANCE, places).argsort(kind="stable")]
        rows = self.rows(places)
        best = first_in_each(rows[:, : Z + 1], cell_m)
        rows, submaps = rows[best], self.submaps[places[best] // SLOTS]
        rows[:, RADIUS] = np.maximum(rows[:, RADIUS], 1.2 * cell_m)
        for submap in np.unique(submaps):
            coarse.insert(rows[submaps == submap], submap, np.empty(0, np.int64))
        return coarse

    def refit(self, chunks: np.ndarray) -> None:
        _bound(self.table, chunks, self.boxes)

    def _new_chunks(self, count: int) -> np.ndarray:
        """Those that have emptied are used again."""
        spare = np.flatnonzero(self.boxes[0, : self.count] > self.boxes[3, : self.count])[:count]
        chunks = np.r_[spare, self.count + np.arange(count - len(spare))].astype(np.int64)
        self.count += count - len(spare)
        if self.count > len(self.table):
            more = 3 * self.count // 2 - len(self.table)
            self.table, self.submaps = np.pad(self.table, ((0, more), (0, 0), (0, 0))), np.pad(self.submaps, (0, more))
            self.boxes = np.ascontiguousarray(np.pad(self.boxes, ((0, 0), (0, more))))
        self.table[chunks], self.table[chunks, X] = 0, NOWHERE
        return chunks


@lean_kernel
def _overlapping(boxes: np.ndarray, box: np.ndarray, chunks: np.ndarray) -> int:
    count = 0
    for chunk in range(len(chunks)):
        if boxes[0, chunk] <= box[3] and boxes[3, chunk] >= box[0] and boxes[1, chunk] <= box[4]:
            chunks[count] = chunk
            count += boxes[4, chunk] >= box[1] and boxes[2, chunk] <= box[5] and boxes[5, chunk] >= box[2]
    return count


@lean_kernel
def _bound(table: np.ndarray, chunks: np.ndarray, boxes: np.ndarray) -> None:
    for chunk in chunks:
        for axis in range(3):
            at = chunk * FIELDS * SLOTS
            lows = highs = load(table, at) * _0
            lows, highs = lows + NOWHERE, highs - NOWHERE
            for start in range(at, at + SLOTS, LANES):
                held, values = load(table, start + HITS * SLOTS) > _0, load(table, start + axis * SLOTS)
                lows, highs = where(held, min(lows, values), lows), where(held, max(highs, values), highs)
            low, high = NOWHERE, -NOWHERE
            for each in range(LANES):
                low, high = min(low, lane(lows, each)), max(high, lane(highs, each))
            boxes[axis, chunk], boxes[3 + axis, chunk] = low, high


@lean_kernel
def _look(
    table: np.ndarray,
    chunks: np.ndarray,
    eye_m: np.ndarray,
    m: np.ndarray,
    cell_m: Any,
    cell_px: Any,
    planes: np.ndarray,
    claims: np.ndarray,
    vacated: np.ndarray,
) -> None:
    """`cell_px` is a cell's width at a depth of 1 m. `claims` gets the index in `table` of a point for each pixel."""
    height, width, sigmas = np.float32(planes.shape[1]), np.float32(planes.shape[2]), np.float32(SIGMAS)
    for chunk in chunks:
        for at in range(chunk * FIELDS * SLOTS, chunk * FIELDS * SLOTS + SLOTS, LANES):
            x, y, z = load(table, at + X * SLOTS), load(table, at + Y * SLOTS), load(table, at + Z * SLOTS)
            a, b, c, hits = x - eye_m[0], y - eye_m[1], z - eye_m[2], load(table, at + HITS * SLOTS)
            depth = m[2, 0] * a + m[2, 1] * b + m[2, 2] * c
            u, v = (m[0, 0] * a + m[0, 1] * b + m[0, 2] * c) / depth, (m[1, 0] * a + m[1, 1] * b + m[1, 2] * c) / depth
            column, row = floor(u + _HALF), floor(v + _HALF)
            inside = (hits > _0) & (depth > _0) & (column >= _0) & (column < width) & (row >= _0) & (row < height)
            if not lane_bits(inside):
                continue
            pixels, variance = inside * (row * width + column), load(table, at + VARIANCE * SLOTS)
            measured, sigma = gather(planes[DEPTH], pixels), gather(planes[SIGMA], pixels)
            joint, nearest = variance + sigma * sigma, load(table, at + RANGE * SLOTS)
            hit = inside & (measured > _0) & sight_masks(measured, depth, sigmas * math.sqrt(joint))[0]
            resolved = depth <= max(np.float32(_FURTHER) * nearest, np.float32(_FINE_PIXEL) * cell_px)
            through = sight_masks(gather(planes[THROUGH], pixels), depth, sigmas * math.sqrt(variance))[1]
            missed = inside & resolved & through & ~hit
            if not lane_bits(hit | missed):
                continue

            gain = hit * (variance / joint)  # of a Kalman filter along the ray
            slide = hit * (gain * (measured / depth - _1))
            misses = ~hit * (load(table, at + MISSES * SLOTS) + missed * _1)
            stays = ~(missed & (misses >= hits))
            store(table, at + X * SLOTS, where(stays, x + slide * a, NOWHERE))
            store(table, at + Y * SLOTS, y + slide * b)
            store(table, at + Z * SLOTS, z + slide * c)
            least = min(variance, sigma * sigma * np.float32(1 / _MEAN_OF))
            store(table, at + VARIANCE * SLOTS, max(variance * (_1 - gain), least))
            store(table, at + RANGE * SLOTS, where(hit, min(nearest, depth), nearest))
            store(table, at + HITS * SLOTS, stays * min(hits + hit * _1, np.float32(MOST_HITS)))
            store(table, at + MISSES * SLOTS, misses)

            bits = lane_bits(hit | (missed & (hits > _1)))
            while bits:
                each = lowest_bit(bits)
                bits &= bits - 1
                own_m = lane(depth * (_1 + slide), each)
                if lane_bits(missed) >> each & 1:
                    top, bottom = span(lane(v, each), _COVERS * cell_px / own_m, vacated.shape[0])
                    left, right = span(lane(u, each), _COVERS * cell_px / own_m, vacated.shape[1])
                    for line in range(top, bottom):
                        for place in range(left, right):
                            vacated[line, place] |= planes[CLEAR, line, place] > own_m
                elif _has_twin(table, at + each, claims[int(lane(row, each)), int(lane(column, each))], cell_m):
                    put(table, at + each + HITS * SLOTS, _0)
                    put(table, at + each + X * SLOTS, NOWHERE)
                else:
                    _claim(at + each, lane(u, each), lane(v, each), own_m, cell_m, cell_px, planes, claims)


@inlined
def _has_twin(table: np.ndarray, own: int, other: int, cell_m: float) -> bool:
    """Noise keeps making points that the surface then draws in. Of two that meet, the less sure goes."""
    if other < 0 or get(table, own + VARIANCE * SLOTS) < get(table, other + VARIANCE * SLOTS):
        return False
    apart2 = 0.0
    for axis in range(3):
        apart2 += (get(table, own + axis * SLOTS) - get(table, other + axis * SLOTS)) ** 2
    return apart2 < (_TWIN * cell_m) ** 2


@inlined
def _claim(
    own: int, u: float, v: float, depth_m: float, cell_m: float, cell_px: float, planes: np.ndarray, claims: np.ndarray
) -> None:
    radius_px = max(_COVERS * cell_px / depth_m - 0.5, 0.25)
    (top, bottom), (left, right) = span(v, radius_px, claims.shape[0]), span(u, radius_px, claims.shape[1])
    for row in range(top, bottom):
        for column in range(left, right):
            if abs(planes[DEPTH, row, column] - depth_m) < max(planes[SCATTER, row, column], _COVERS * cell_m):
                claims[row, column] = own
