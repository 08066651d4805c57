"""From a chunk's splats to the records of each tile, and from the records' gradients back to the splats.

Neighbouring Gaussians mostly land in one tile, so they are binned eight at a time. An *entry* is those lanes of one
half of a group that touch one tile. A chunk's entries follow its records in the pool, in the order of the groups.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int64

from depthcast.splat import layout
from depthcast.splat.cpu import records as rec
from depthcast.splat.cpu.blocks import SIDE, first_four, get_eight, read_fours, second_four, swap_1, swap_2, swap_4
from depthcast.splat.cpu.records import CHUNK_GROUPS, GROUP, RECORD, ROW, TILE_HEIGHT, TILE_WIDTH, Pool
from depthcast.splat.maths import LOG2_E, LOG_ALPHA_MIN, ONE, ZERO, Real, Reals
from depthcast.support.compiling import inlined
from depthcast.support.vector import (
    LANES,
    as_integers,
    claim,
    floor,
    get,
    lane,
    lane_bits,
    lane_mask,
    load,
    prefetch,
    prefetch_far,
    put,
    store,
    transpose,
    transpose_fours,
    where,
)

# A staged group has a row for each field of a record, but for CORNER and COVER; then four for the box.
_U, _V, _FALLOFF, _COLOR, _BOX, _STAGE = (row * GROUP for row in (0, 1, 2, 6, 10, 14))
_NOWHERE = float32(2**40)  # the left side of a box that is not seen
_LOG2_ALPHA_MIN = LOG_ALPHA_MIN * LOG2_E
_LINES_A_GROUP = 14  # cache lines: 12 for its records, and more for those that touch two tiles
CLAIM = 1 << 15  # the records that a thread claims at a time

# An entry, in int32: where its half is staged, a bit for each lane, and its tile, or in the pool its first record.
_HALF, _BITS, _PLACE, _ENTRY = range(4)
MOST_ENTRIES_A_TILE = rec.CHUNK // LANES * _ENTRY
# For each set of lanes, the offset of each lane's record from the first, and then how many there are. Written in order,
# an absent lane is overwritten by the next, with no branch. The last may spill into the spare record.
_OFFSETS = np.array(
    [[RECORD * (bits % 2**n).bit_count() for n in range(LANES)] + [bits.bit_count()] for bits in range(2**LANES)],
    np.uint8,
)


class Desk(NamedTuple):
    """What a thread bins a chunk with."""

    staged: np.ndarray
    entries: np.ndarray
    sums: np.ndarray  # of one group's gradients, a row for each field of a record. All zeros between groups.
    gradients: np.ndarray  # of one group, in the rows of splat/layout.py, where Adam follows at once
    room: np.ndarray  # the first and the end of the records that this thread has claimed and not yet used
    offsets: np.ndarray  # quicker to reach here than as a constant


def desk_for(tiles: int) -> Desk:
    entries = np.empty(tiles * MOST_ENTRIES_A_TILE, np.int32)
    sums, gradients = rec.aligned(RECORD * GROUP), rec.aligned((1, layout.V_SH + layout.MOST_SH_VALUES, GROUP))
    return Desk(rec.aligned(CHUNK_GROUPS * _STAGE), entries, sums, gradients, np.zeros(2, np.int64), _OFFSETS)


@inlined
def _four_rows(staged: np.ndarray, i: int) -> Reals:
    return load(staged, i), load(staged, i + GROUP), load(staged, i + 2 * GROUP), load(staged, i + 3 * GROUP)


@inlined
def _fetch_eight(pool: Pool, first: int) -> None:
    for line in range(0, LANES * RECORD, 16):
        prefetch(pool.floats, first * RECORD + line)


@inlined
def _count(desk: Desk, bits: int) -> int:
    return get(desk.offsets, bits * (LANES + 1) + LANES)


@inlined
def _offsets(desk: Desk, bits: int) -> Any:
    return get_eight(desk.offsets, bits * (LANES + 1))


@inlined
def stage(desk: Desk, pool: Pool, group: int, visible: Any, fields: Reals, box: Reals) -> None:
    """Meanwhile fetch the memory that the records will go to: projection leaves time for that, and binning does not."""
    for line in range(_LINES_A_GROUP):
        prefetch_far(pool.floats, get(desk.room, 0) * RECORD + (group * _LINES_A_GROUP + line) * 16)
    rows = fields + (where(visible, box[0], _NOWHERE),) + box[1:]
    for row in range(len(rows)):
        store(desk.staged, group * _STAGE + row * GROUP, rows[row])


@inlined
def _least(x: Real) -> Real:
    x = min(x, swap_1(x, x))
    x = min(x, swap_2(x, x))
    return min(x, swap_4(x, x))


@inlined
def _list_entries(desk: Desk, groups: int, across: int, sizes: np.ndarray) -> int:
    """Every lane walks through its tiles in order, and those that are at the earliest tile make an entry."""
    staged, entries, end, stride = desk.staged, desk.entries, 0, float32(across)
    for number in range(2 * groups):
        half = number // 2 * _STAGE + number % 2 * LANES
        left, right, top, bottom = _four_rows(staged, half + _BOX)
        waiting = left < _NOWHERE
        left, right = floor(left * float32(1 / TILE_WIDTH)), floor(right * float32(1 / TILE_WIDTH))
        top, bottom = floor(top * float32(1 / TILE_HEIGHT)), floor(bottom * float32(1 / TILE_HEIGHT))
        tile, row_end, last = top * stride + left, top * stride + right, bottom * stride + right
        while lane_bits(waiting):
            earliest = _least(where(waiting, tile, _NOWHERE))
            here = waiting & (tile == earliest)
            place, bits = int64(lane(earliest, 0)), lane_bits(here)
            put(entries, end + _HALF, half)
            put(entries, end + _BITS, bits)
            put(entries, end + _PLACE, place)
            put(sizes, place, get(sizes, place) + _count(desk, bits))
            end += _ENTRY
            waiting &= ~(here & (tile == last))
            wraps = here & (tile == row_end)
            tile += where(wraps, stride + left - right, here * ONE)
            row_end += wraps * stride
    return end


@inlined
def _cover(width: Real, height: Real, last_is_dark: Any) -> Real:
    """Of a box that reaches this far past its first pixel. Of 5×5 pixels, the fourth block would hold only the last."""
    across, down = floor(width * float32(1 / SIDE)), floor(height * float32(1 / SIDE))
    is_bent = last_is_dark & (width == float32(SIDE)) & (height == float32(SIDE))
    small = where(is_bent, rec.BENT, across * float32(rec.WIDE) + down * float32(rec.TALL))
    return where(max(across, down) > ONE, down * float32(rec.BLOCKS_ACROSS) + across + float32(rec.LARGE), small)


@inlined
def _write_entry(desk: Desk, half: int, bits: int, pool: Pool, tile: int, first: int) -> None:
    x, y = get(pool.corners, 2 * tile), get(pool.corners, 2 * tile + 1)
    u, v = load(desk.staged, half + _U) - x, load(desk.staged, half + _V) - y
    xx, xy, yy, log2_opacity = falloff = _four_rows(desk.staged, half + _FALLOFF)
    left, right, top, bottom = _four_rows(desk.staged, half + _BOX)
    left, top = max(left - x, ZERO), max(top - y, ZERO)
    right, bottom = min(right - x, float32(TILE_WIDTH - 1)), min(bottom - y, float32(TILE_HEIGHT - 1))
    dx, dy = right - u, bottom - v
    last_is_dark = log2_opacity + xx * dx * dx + dy * (xy * dx + yy * dy) < _LOG2_ALPHA_MIN
    box = top * float32(ROW) + left, as_integers(_cover(right - left, bottom - top, last_is_dark))
    heads, colors = transpose((u, v) + falloff + box), transpose_fours(_four_rows(desk.staged, half + _COLOR))
    offsets = _offsets(desk, bits)
    for number in range(LANES):
        index, color = first * RECORD + offsets[number], colors[number % 4]
        store(pool.floats, index, heads[number])
        store(pool.floats, index + rec.RED, first_four(color, color) if number < 4 else second_four(color, color))


@inlined
def _take_room(desk: Desk, pool: Pool, records: int) -> int:
    """A thread claims more than it needs, so that it knows where its next records will go."""
    if desk.room[0] + records > desk.room[1]:
        claimed = max(records, CLAIM)
        desk.room[0] = claim(pool.counters, rec.RECORDS_USED, claimed)
        desk.room[1] = desk.room[0] + claimed
    desk.room[0] += records
    return desk.room[0] - records


@inlined
def write_records(desk: Desk, groups: int, across: int, pool: Pool, starts: np.ndarray) -> None:
    """Bin a staged chunk, and fill in its row of `starts`, if the pool has room."""
    entries, cursors = desk.entries, starts[1:-1]
    for tile in range(len(cursors)):
        put(cursors, tile, 0)
    listed = _list_entries(desk, groups, across, cursors)
    needed = -(-listed // RECORD)
    for tile in range(len(cursors)):
        needed += get(cursors, tile) + (get(cursors, tile) > 0)
    begin = end = _take_room(desk, pool, needed)
    if (begin + needed) * RECORD > len(pool.floats):
        return
    starts[0], starts[-1] = begin, listed
    for tile in range(len(cursors)):
        end, cursors[tile] = end + cursors[tile] + (cursors[tile] > 0), end
    for entry in range(0, listed, _ENTRY):
        half, bits, tile = get(entries, entry + _HALF), get(entries, entry + _BITS), get(entries, entry + _PLACE)
        first = get(cursors, tile)
        put(cursors, tile, first + _count(desk, bits))
        put(pool.integers, end * RECORD + entry + _HALF, half)
        put(pool.integers, end * RECORD + entry + _BITS, bits)
        put(pool.integers, end * RECORD + entry + _PLACE, first)
        _write_entry(desk, half, bits, pool, tile, first)
    for tile in range(len(cursors)):  # step over the spare records
        begin = cursors[tile] = cursors[tile] + (cursors[tile] > begin)


@inlined
def entries_of(starts: np.ndarray) -> tuple[int, int]:
    """Where a chunk's entries begin and end in the pool."""
    return starts[-2] * RECORD, starts[-2] * RECORD + starts[-1]


@inlined
def add_gradients(pool: Pool, begin: int, end: int, group: int, desk: Desk) -> int:
    """Add those of one group's records to the desk's sums. Returns the next group's entry."""
    for entry in range(begin, end, _ENTRY):
        half = get(pool.integers, entry + _HALF) - group * _STAGE
        if half >= _STAGE:
            return entry
        _fetch_eight(pool, get(pool.integers, min(entry + 8 * _ENTRY, end - _ENTRY) + _PLACE))
        bits, first = get(pool.integers, entry + _BITS), get(pool.integers, entry + _PLACE) * RECORD
        offsets = _offsets(desk, bits)
        fields = read_fours(pool.floats, offsets, first) + read_fours(pool.floats, offsets, first + 4)
        drawn = lane_mask(bits) & (fields[rec.DRAWN] < ZERO)
        for row in range(rec.DRAWN + 1):
            _add(desk.sums, half + row * GROUP, drawn * fields[row])
        colors = read_fours(pool.floats, offsets, first + rec.RED)
        for row in range(4):
            _add(desk.sums, half + (rec.RED + row) * GROUP, drawn * colors[row])
    return end


@inlined
def _add(array: np.ndarray, index: int, value: Real) -> None:
    store(array, index, load(array, index) + value)
