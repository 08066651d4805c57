"""The nearest point of the surface. Queries are taken a cube at a time, and share a short list of its chunks."""

from typing import Any

import numpy as np

from depthcast.mapping.cubes import keys_of
from depthcast.mapping.surface import FIELDS, NOWHERE, SLOTS, Surface, X, Y, Z
from depthcast.support.compiling import inlined, lean_kernel
from depthcast.support.threads import parallel_map
from depthcast.support.vector import LANES, lane, lane_bits, load, lowest_bit

_CUBE_CELLS, _BATCH = 16, 1 << 15
_FARTHEST_M = 1e9
_0 = np.float32(0)


def nearest_places(surface: Surface, points_m: np.ndarray, limit_m: float) -> np.ndarray:
    """(N,) places in the surface for (N, 3) points, or -1 where none is within the limit."""
    points_m, limit_m = np.clip(points_m, -_FARTHEST_M, _FARTHEST_M).astype(np.float32), min(limit_m, _FARTHEST_M)
    keys, places = keys_of(points_m, _CUBE_CELLS * surface.cell_m), np.empty(len(points_m), np.int64)
    order = keys.argsort(kind="stable")

    def search(start: int) -> None:
        batch = order[start : start + _BATCH]
        own_m, found = points_m[batch], np.empty(len(batch), np.int64)
        chunks = surface.chunks_within(own_m.min(0) - limit_m, own_m.max(0) + limit_m)
        boxes = np.full((2, 6, len(chunks) + LANES), NOWHERE)  # all, and then the short list
        boxes[0, :, : len(chunks)] = surface.boxes[:, chunks]
        _search(surface.table, chunks, boxes, np.empty_like(chunks), own_m, keys[batch], np.float32(limit_m), found)
        places[batch] = found

    parallel_map(search, range(0, len(order), _BATCH))
    return places


@inlined
def _gaps2(boxes: np.ndarray, at: int, low: Any, high: Any) -> Any:
    """The squared distances from a box to eight others."""
    size = boxes.shape[1]
    x = max(max(load(boxes, at) - high[0], low[0] - load(boxes, 3 * size + at)), _0)
    y = max(max(load(boxes, size + at) - high[1], low[1] - load(boxes, 4 * size + at)), _0)
    z = max(max(load(boxes, 2 * size + at) - high[2], low[2] - load(boxes, 5 * size + at)), _0)
    return x * x + y * y + z * z


@inlined
def _nearest(
    table: np.ndarray, chunks: np.ndarray, boxes: np.ndarray, count: int, point: Any, least2: Any, hint: int
) -> Any:
    """The squared distance and the place. The hint's chunk is likely near, so it goes first, and prunes the rest."""
    place = -1
    for start in range(-LANES * (hint >= 0), count, LANES):
        bits = (
            1
            if start < 0
            else lane_bits(_gaps2(boxes, start, point, point) <= least2) & (1 << min(count - start, LANES)) - 1
        )
        while bits:
            chunk = hint // SLOTS if start < 0 else chunks[start + lowest_bit(bits)]
            bits &= bits - 1
            for slot in range(0, SLOTS, LANES):
                at = chunk * FIELDS * SLOTS + slot
                x, y = load(table, at + X * SLOTS) - point[0], load(table, at + Y * SLOTS) - point[1]
                z = load(table, at + Z * SLOTS) - point[2]
                apart2 = x * x + y * y + z * z
                nearer = lane_bits(apart2 <= least2)
                while nearer:
                    each = lowest_bit(nearer)
                    nearer &= nearer - 1
                    own = chunk * SLOTS + slot + each
                    if lane(apart2, each) < least2 or (lane(apart2, each) == least2 and own > place):
                        least2, place = lane(apart2, each), own
    return least2, place


@lean_kernel
def _search(
    table: np.ndarray,
    chunks: np.ndarray,
    boxes: np.ndarray,
    listed: np.ndarray,
    points: np.ndarray,
    keys: np.ndarray,
    limit: Any,
    places: np.ndarray,
) -> None:
    start, hint = 0, -1
    while start < len(points):
        stop = start
        first = low = high = (points[start, 0], points[start, 1], points[start, 2])
        while stop < len(points) and keys[stop] == keys[start]:
            low = min(low[0], points[stop, 0]), min(low[1], points[stop, 1]), min(low[2], points[stop, 2])
            high = max(high[0], points[stop, 0]), max(high[1], points[stop, 1]), max(high[2], points[stop, 2])
            stop += 1
        # No point of the cube is further from the surface than the first one is, plus the way between them.
        across = np.sqrt((high[0] - low[0]) ** 2 + (high[1] - low[1]) ** 2 + (high[2] - low[2]) ** 2)
        bound = np.sqrt(_nearest(table, chunks, boxes[0], len(chunks), first, limit * limit, hint)[0]) + across
        bound, count = np.float32(1.001 * min(bound, limit)), 0
        for at in range(0, len(chunks), LANES):
            bits = lane_bits(_gaps2(boxes[0], at, low, high) <= bound * bound) & (1 << min(len(chunks) - at, LANES)) - 1
            while bits:
                listed[count] = chunks[at + lowest_bit(bits)]
                for side in range(6):
                    boxes[1, side, count] = boxes[0, side, at + lowest_bit(bits)]
                bits &= bits - 1
                count += 1
        for index in range(start, stop):
            point = points[index, 0], points[index, 1], points[index, 2]
            places[index] = hint = _nearest(table, listed, boxes[1], count, point, limit * limit, hint)[1]
        start = stop
