"""A tile's records from front to back, by radix sort.

An *item* is an int64. From the top, it holds the bits of a record's depth, its number, and its cover up to LARGE.
"""

import numpy as np
from numpy import int64

from depthcast.splat.cpu import records as rec
from depthcast.splat.cpu.records import RECORD
from depthcast.support.compiling import inlined
from depthcast.support.vector import get, prefetch, put

_DIGIT_BITS = 12  # two digits cover depths within a factor of four
BUCKETS, DIGITS = 1 << _DIGIT_BITS, 3
_KEY_SHIFT, _COVERS = 32, 8
_READ_AHEAD = 256  # how far past the last item its reader may look


@inlined
def record_at(items: np.ndarray, item: int) -> int:
    return get(items, item) % (1 << _KEY_SHIFT) // _COVERS * RECORD


@inlined
def cover_at(items: np.ndarray, item: int) -> int:
    return get(items, item) % _COVERS


@inlined
def _count(cursors: np.ndarray, place: int, key: int) -> None:
    bucket = place * BUCKETS + (key >> place * _DIGIT_BITS) % BUCKETS
    put(cursors, bucket, get(cursors, bucket) + 1)


@inlined
def sort_by_depth(
    integers: np.ndarray, starts: np.ndarray, tile: int, items: np.ndarray, cursors: np.ndarray
) -> tuple[int, int]:
    """Returns where the result begins and ends in `items`, or -1 if out of room. Ties keep the Gaussians' order."""
    half, count = len(items) // 2, 0
    least, most = int64(1 << 31), int64(0)
    for bucket in range(2 * BUCKETS):
        put(cursors, bucket, 0)
    for chunk in range(len(starts)):
        begin, end = starts[chunk, tile], starts[chunk, tile + 1] - 1
        if count + end - begin + _READ_AHEAD > half:
            return -1, -1
        # The next chunk's run most likely comes next.
        ahead = (starts[min(chunk + 1, len(starts) - 1), tile] - begin) * RECORD
        for number in range(begin, end):
            prefetch(integers, number * RECORD + ahead)
            key = int64(get(integers, number * RECORD + rec.DEPTH))
            cover = min(int64(get(integers, number * RECORD + rec.COVER)), int64(rec.LARGE))
            least, most = min(least, key), max(most, key)
            _count(cursors, 0, key)
            _count(cursors, 1, key)
            put(items, count, (key << _KEY_SHIFT) + number * _COVERS + cover)
            count += 1
    source = 0
    for place in range(DIGITS):
        shift, first = place * _DIGIT_BITS, place * BUCKETS
        lowest, used = least >> shift, (most >> shift) - (least >> shift) + 1
        if place == 2:
            for digit in range(lowest, lowest + used):
                put(cursors, first + digit, 0)
            for item in range(source, source + count):
                _count(cursors, 2, get(items, item) >> _KEY_SHIFT)
        # The last digit that is needed may wrap around, so it counts from the nearest record's.
        is_last, cursor = used <= BUCKETS, half - source
        for digit in range(lowest * is_last, lowest * is_last + min(int(used), BUCKETS)):
            size = get(cursors, first + digit % BUCKETS)
            put(cursors, first + digit % BUCKETS, cursor)
            cursor += size
        for item in range(source, source + count):
            value = get(items, item)
            bucket = first + (value >> _KEY_SHIFT + shift) % BUCKETS
            cursor = get(cursors, bucket)
            put(cursors, bucket, cursor + 1)
            put(items, cursor, value)
        source = half - source
        if is_last:
            break
    return source, source + count
