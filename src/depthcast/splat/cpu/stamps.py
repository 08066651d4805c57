"""The work on a stamp that involves no other: listing it, its alphas, and summing its gradients.

The last two mostly take a lane for each of eight stamps, so they need neither broadcasts nor sums across lanes.
"""

import math

import numpy as np
from numpy import float32, int32

from depthcast.splat import maths
from depthcast.splat.cpu import records as rec
from depthcast.splat.cpu.blocks import BLOCK, SIDE, first_four, folded, get_eight, load_block, load_four, read_fours
from depthcast.splat.cpu.easel import BATCH, COLUMN, LIGHT, SUMS, Easel, Tape
from depthcast.splat.cpu.records import ROW, TILE_WIDTH, Pool
from depthcast.splat.cpu.sort import cover_at, record_at
from depthcast.splat.maths import ALPHA_CAP, HALF, ONE, TWO, ZERO, Real, Reals
from depthcast.support.compiling import inlined
from depthcast.support.vector import (
    LANES,
    as_integers,
    exp2,
    floor,
    get,
    lane,
    lane_bits,
    lane_numbers,
    load,
    put,
    spread,
    store,
    transpose,
)

_ALPHA_MIN = float32(np.exp(maths.LOG_ALPHA_MIN))
_NEARLY_CAPPED = float32(np.log2(ALPHA_CAP) - 1e-3)
# The blur bounds a splat's steepness, so no pixel of a stamp reaches _ALPHA_MIN if log2(alpha) is below this at one.
_FAINT = float32(-100)
_LOG2_ALPHA_MIN, _SPARE = maths.LOG_ALPHA_MIN * maths.LOG2_E, float32(1.01)
_ZERO_AND_ONE = np.arange(2, dtype=np.float32)

# By a splat's cover: the steps from its first stamp to each, and how many there are.
_STEPS = SIDE * np.array([[0, 0, 0, 0], [0, 1, 0, 0], [0, ROW, 0, 0], [0, 1, ROW, ROW + 1], [0, 1, ROW, 0]], np.float32)
_COUNTS = np.array([1, 2, 2, 4, 3])


@inlined
def _spans(pool: Pool, record: int) -> tuple[Real, Real, int]:
    """For each row of a large splat's blocks, the steps to its ellipse's first and last pixel; and how many rows."""
    last_down, last_across = divmod(get(pool.integers, record + rec.COVER) - rec.LARGE, rec.BLOCKS_ACROSS)
    fields = load(pool.floats, record)
    xx, xy, yy = lane(fields, rec.XX), lane(fields, rec.XY), lane(fields, rec.YY)
    reach = (lane(fields, rec.LOG2_OPACITY) - _LOG2_ALPHA_MIN) * _SPARE
    x, y = _x_and_y(spread(lane(fields, rec.CORNER)))
    u, top = lane(fields, rec.U) - x, y + float32(SIDE) * lane_numbers() - lane(fields, rec.V)
    shear, bottom = -HALF * xy / xx, top + float32(SIDE - 1)
    narrowing, squared_width = (yy + HALF * xy * shear) / xx, -reach / xx
    widest = shear * math.sqrt(squared_width / (narrowing * (narrowing + shear * shear)))  # dy of the rightmost point
    left_dy, right_dy = min(max(-widest, top), bottom), min(max(widest, top), bottom)
    left = u + shear * left_dy - math.sqrt(max(squared_width - narrowing * left_dy * left_dy, ZERO))
    right = u + shear * right_dy + math.sqrt(max(squared_width - narrowing * right_dy * right_dy, ZERO))
    most = min(float32(TILE_WIDTH - 1) - x, float32(SIDE * last_across + SIDE - 1))
    steps = float32(SIDE * ROW) * lane_numbers()
    return steps + max(-floor(-left), ZERO), steps + min(right, most), last_down + 1


@inlined
def list_stamps(pool: Pool, easel: Easel, item: int, last_item: int, begin: int) -> tuple[int, int]:
    """Cover the next splats with a batch of stamps. Returns the next item, and the batch's end on the tape."""
    records, count = easel.tape.records[begin:], 0
    while item < last_item and count < BATCH - 1:
        record, cover = record_at(easel.items, item), cover_at(easel.items, item)
        if cover < rec.LARGE:
            # Four are written, and those that are needed are kept.
            copies = spread(int32(record).view(float32))
            store(records, count, first_four(copies, copies))
            store(easel.steps, count, load_four(_STEPS, 4 * cover))
            count += get(_COUNTS, cover)
        else:
            firsts, lasts, rows = _spans(pool, record)
            for row in range(rows):
                step, last = lane(firsts, row), lane(lasts, row)
                while step <= last:
                    put(records, count, record)
                    put(easel.steps, count, step)
                    step, count = step + float32(SIDE), count + 1
        item += 1
    return item, begin + count


@inlined
def drop_hidden(pool: np.ndarray, easel: Easel, begin: int, end: int) -> int:
    """Take out of a batch the stamps whose pixels have all stopped. Returns its new end."""
    kept = begin
    for number in range(begin, end):
        record, step = get(easel.tape.records, number), get(easel.steps, number - begin)
        light = load_block(easel.canvas, LIGHT + int(get(pool, record + rec.CORNER) + step), ROW)
        put(easel.tape.records, kept, record)
        put(easel.steps, kept - begin, step)
        kept += lane_bits(folded(light) > ZERO) != 0
    return kept


@inlined
def _x_and_y(corner: Real) -> Reals:
    y = floor((corner + HALF) * float32(1 / ROW))
    return corner - y * float32(ROW), y


@inlined
def _write_ratios(pool: np.ndarray, easel: Easel, begin: int, number: int) -> bool:
    """From pixel to pixel alpha changes by a ratio, and the ratio by a constant one. So six exponentials will do."""
    records, ratios = get_eight(easel.tape.records, number), easel.tape.alphas
    u, v, xx, xy = read_fours(pool, records, rec.U)
    yy, log2_opacity, corner, _ = read_fours(pool, records, rec.YY)
    corner += load(easel.steps, number - begin)
    x, y = _x_and_y(corner)
    store(easel.tape.places, number, as_integers(corner))
    store(easel.sum_places, number - begin, as_integers(float32(SUMS) + float32(COLUMN) * x + float32(4) * y))
    dx, dy = x - u, y - v
    store(easel.tape.dx, number, dx)
    store(easel.tape.dy, number, dy)
    slope_x, slope_y = xx * dx + xy * dy, yy * dy
    power = log2_opacity + slope_x * dx + slope_y * dy
    near, index = power > _FAINT, number * BLOCK
    store(ratios, index, near * exp2(power))
    store(ratios, index + LANES, near * exp2(slope_x + xx * dx + xx))
    store(ratios, index + 2 * LANES, near * exp2(TWO * slope_y + xy * dx + yy))
    store(ratios, index + 3 * LANES, exp2(xx + xx))
    store(ratios, index + 4 * LANES, exp2(xy))
    store(ratios, index + 5 * LANES, exp2(yy + yy))
    return lane_bits(log2_opacity > _NEARLY_CAPPED) != 0


@inlined
def _along_row(alpha: Real, ratio: Real, bend: Real) -> Reals:
    second, ratio = alpha * ratio, ratio * bend
    third = second * ratio
    return alpha, second, third, third * (ratio * bend)


@inlined
def write_alphas(pool: np.ndarray, easel: Easel, begin: int, end: int) -> bool:
    """Tape a batch's places and alphas. Returns whether any may have met the cap."""
    records, alphas, capped = easel.tape.records, easel.tape.alphas, False
    store(records, end, spread(int32(get(records, begin)).view(float32)))  # for the lanes that are left over
    for number in range(begin, end, LANES):
        capped |= _write_ratios(pool, easel, begin, number)
    for index in range(begin * BLOCK, end * BLOCK, LANES * BLOCK):
        alpha, right, down = load(alphas, index), load(alphas, index + LANES), load(alphas, index + 2 * LANES)
        bend_x, twist = load(alphas, index + 3 * LANES), load(alphas, index + 4 * LANES)
        bend_y = load(alphas, index + 5 * LANES)
        for half in range(2):
            upper = _along_row(alpha, right, bend_x)
            alpha, right, down = alpha * down, right * twist, down * bend_y
            lanes = transpose(upper + _along_row(alpha, right, bend_x))
            alpha, right, down = alpha * down, right * twist, down * bend_y
            for each in range(LANES):
                held = (lanes[each] >= _ALPHA_MIN) * min(lanes[each], ALPHA_CAP)
                store(alphas, index + each * BLOCK + half * LANES, held)
    return capped


@inlined
def _moments_of_four(a: Real, b: Real, c: Real, d: Real) -> Reals:
    """The zeroth, first and second, of values at −1, 0, 1 and 2."""
    ends = a + c
    return ends + (b + d), c - a + TWO * d, ends + float32(4) * d


@inlined
def _row_moments(blocks: np.ndarray, index: int) -> Reals:
    a, b, c, d = read_fours(blocks, (0, BLOCK, 2 * BLOCK, 3 * BLOCK, 4 * BLOCK, 5 * BLOCK, 6 * BLOCK, 7 * BLOCK), index)
    return _moments_of_four(a, b, c, d)


@inlined
def _take_moments(tape: Tape, begin: int, end: int) -> None:
    """Replace each stamp's block of v_log_alpha with the first eight fields of a record's gradient."""
    for number in range(begin, end, LANES):
        index = number * BLOCK
        a, b = _row_moments(tape.alphas, index), _row_moments(tape.alphas, index + SIDE)
        c, d = _row_moments(tape.alphas, index + 2 * SIDE), _row_moments(tape.alphas, index + 3 * SIDE)
        s0, ty, tyy = _moments_of_four(a[0], b[0], c[0], d[0])
        tx, txy, _ = _moments_of_four(a[1], b[1], c[1], d[1])
        txx = (a[2] + b[2]) + (c[2] + d[2])
        # Those are about the stamp's pixel (1, 1). Move them to the splat's centre.
        dx, dy = load(tape.dx, number) + ONE, load(tape.dy, number) + ONE
        sx, sy = tx + dx * s0, ty + dy * s0
        second = txx + dx * (tx + sx), txy + dx * ty + dy * sx, tyy + dy * (ty + sy)
        lanes = transpose((s0, sx, sy) + second + (spread(-ONE), spread(-ONE)))
        for each in range(LANES):
            store(tape.alphas, index + each * BLOCK, lanes[each])


@inlined
def write_gradients(pool: np.ndarray, tape: Tape, begin: int, end: int) -> None:
    """Overwrite each record with the sum over its stamps, once the backward blend has been over them."""
    _take_moments(tape, begin, end)
    moments, previous = spread(ZERO), -1
    v_color = first_four(moments, moments)
    for number in range(begin, end):
        record, index = get(tape.records, number), number * BLOCK
        carry = get(_ZERO_AND_ONE, record == previous)
        parts = load_four(tape.weights, index) + load_four(tape.weights, index + SIDE)
        moments, v_color, previous = moments * carry + load(tape.alphas, index), v_color * carry + parts, record
        store(pool, record, moments)
        store(pool, record + rec.RED, v_color)
