"""The kernel that works on one tile at a time: sort, blend, take the loss, and run the blend backwards.

The loss is a sum over pixels, so all four happen while the tile is in cache. Splats are a few pixels wide, so each
is drawn in turn, a row of eight pixels to a vector.
"""

import numpy as np
from numpy import float32, int64

from depthcast.splat import layout, maths
from depthcast.splat.cpu import records as rec
from depthcast.splat.cpu.records import RECORD, TILE_HEIGHT, TILE_WIDTH
from depthcast.splat.maths import ALPHA_CAP, ONE, TRANSMITTANCE_STOP, ZERO
from depthcast.support.compiling import inlined, lean_kernel
from depthcast.support.vector import (
    LANES,
    claim,
    exp2,
    get,
    lane_bits,
    lane_numbers,
    load,
    prefetch,
    put,
    spread,
    store,
    sums,
    where,
)

# The canvas holds, row by row, five planes that are padded by a vector. Going forwards they are the sums of colour
# and depth, and the transmittance, negated once a pixel has stopped. Going backwards they are the loss's gradients
# by those sums, and the value of what lies behind.
_PLANE = TILE_WIDTH + LANES
_RED, _GREEN, _BLUE, _DEPTH, _LIGHT, _ROW = (plane * _PLANE for plane in range(6))
_BEHIND = _LIGHT
CANVAS = TILE_HEIGHT * _ROW
_RADIX_BITS = 9
HISTOGRAMS = 4 << _RADIX_BITS
_LOG2_ALPHA_MIN = maths.LOG_ALPHA_MIN * maths.LOG2_E
_MOST_TAPE_A_SPLAT = 2 * TILE_WIDTH * TILE_HEIGHT
# A sort item holds the bits of the depth, less those of the near plane, above the record's number.
_NEAR_BITS = int(maths.NEAR_M.view(np.int32))
_NUMBER_BITS = 32


@inlined
def _advance(histograms: np.ndarray, bucket: int) -> int:
    cursor = get(histograms, bucket)
    put(histograms, bucket, cursor + 1)
    return cursor


@inlined
def _sort_by_depth(
    integers: np.ndarray, starts: np.ndarray, tile: int, items: np.ndarray, histograms: np.ndarray
) -> tuple[int, int]:
    """Radix sort; ties keep the Gaussians' order. Returns where the result lies in `items`, or -1 if out of room."""
    half, count = len(items) // 2, 0
    least, most = int64(1 << 31), int64(0)
    for chunk in range(len(starts)):
        begin, end = starts[chunk, tile], starts[chunk, tile + 1]
        if count + (end - begin) // RECORD + 16 > half:
            return -1, 0
        for number in range(begin // RECORD, end // RECORD):
            key = int64(get(integers, number * RECORD + rec.DEPTH)) - _NEAR_BITS
            least, most = min(least, key), max(most, key)
            put(items, count, key << _NUMBER_BITS | number)
            count += 1
    passes = 3 if most - least < 1 << 3 * _RADIX_BITS else 4
    base, digits = least << _NUMBER_BITS, (1 << _RADIX_BITS) - 1
    for index in range(HISTOGRAMS):
        put(histograms, index, 0)
    for index in range(count):
        key = (get(items, index) - base) >> _NUMBER_BITS
        for place in range(3):
            _advance(histograms, (place << _RADIX_BITS) + (key >> place * _RADIX_BITS & digits))
    if passes == 4:
        for index in range(count):
            _advance(histograms, (3 << _RADIX_BITS) + (get(items, index) - base >> _NUMBER_BITS + 3 * _RADIX_BITS))
    source = 0
    for place in range(passes):
        first, cursor, shift = place << _RADIX_BITS, half - source, _NUMBER_BITS + place * _RADIX_BITS
        for bucket in range(first, first + digits + 1):
            size = get(histograms, bucket)
            put(histograms, bucket, cursor)
            cursor += size
        # Four at a time, loads first: some processors hold a load back until every earlier store's address is known.
        for index in range(source, source + count - 3, 4):
            a, b, c, d = get(items, index), get(items, index + 1), get(items, index + 2), get(items, index + 3)
            to_a = _advance(histograms, first + (a - base >> shift & digits))
            to_b = _advance(histograms, first + (b - base >> shift & digits))
            to_c = _advance(histograms, first + (c - base >> shift & digits))
            to_d = _advance(histograms, first + (d - base >> shift & digits))
            put(items, to_a, a)
            put(items, to_b, b)
            put(items, to_c, c)
            put(items, to_d, d)
        for index in range(source + (count & -4), source + count):
            a = get(items, index)
            put(items, _advance(histograms, first + (a - base >> shift & digits)), a)
        source = half - source
    return source, count


@inlined
def _clear(canvas: np.ndarray, width: int, height: int) -> None:
    """Pixels outside the image, and the padding, start out stopped."""
    for index in range(0, CANVAS, LANES):
        store(canvas, index, spread(ZERO))
    for y in range(height):
        for x in range(0, width, LANES):
            store(canvas, y * _ROW + _LIGHT + x, (lane_numbers() < float32(width - x)) * ONE)


@inlined
def _unpack(box: int) -> tuple[int, int, int, int]:
    return box & 63, box >> 6 & 63, box >> 12 & 63, box >> 18


@inlined
def _is_hidden(canvas: np.ndarray, left: int, right: int, top: int, bottom: int) -> bool:
    if right - left >= LANES:
        return False
    index, last = top * _ROW + _LIGHT + left, bottom * _ROW + _LIGHT + left
    light = load(canvas, index)
    # A fixed number of rows, the last one repeated, spares the branch predictor.
    for row in range(1, 6):
        light = max(light, load(canvas, min(index + row * _ROW, last)))
    return (lane_bits(light > ZERO) & (2 << right - left) - 1 == 0) & (bottom - top < 6)


@inlined
def _write_alphas(pool: np.ndarray, record: int, x: int, y: int, rows: int, tape: np.ndarray, taped: int) -> None:
    dx = lane_numbers() + (float32(x) - get(pool, record + rec.U))
    dy = spread(float32(y) - get(pool, record + rec.V))
    level = get(pool, record + rec.LOG2_OPACITY) + get(pool, record + rec.XX) * dx * dx
    slope, yy = get(pool, record + rec.XY) * dx, spread(get(pool, record + rec.YY))
    last = taped + 2 * LANES * (rows - 1)
    while True:
        power = level + dy * (slope + yy * dy)
        store(tape, taped, (power >= _LOG2_ALPHA_MIN) * min(exp2(power), ALPHA_CAP))
        if taped == last:
            break
        taped += 2 * LANES
        dy += ONE


@inlined
def _blend_rows(
    pool: np.ndarray, record: int, canvas: np.ndarray, index: int, last: int, tape: np.ndarray, taped: int
) -> None:
    red, green = spread(get(pool, record + rec.RED)), spread(get(pool, record + rec.GREEN))
    blue, z = spread(get(pool, record + rec.BLUE)), spread(get(pool, record + rec.DEPTH))
    while True:
        alpha, light = load(tape, taped), load(canvas, index + _LIGHT)
        remaining = light - alpha * light
        blends = remaining > TRANSMITTANCE_STOP
        store(canvas, index + _LIGHT, where(blends, remaining, -abs(light)))
        weight = blends * (alpha * light)
        store(tape, taped, blends * alpha)
        store(tape, taped + LANES, weight)
        store(canvas, index + _RED, load(canvas, index + _RED) + weight * red)
        store(canvas, index + _GREEN, load(canvas, index + _GREEN) + weight * green)
        store(canvas, index + _BLUE, load(canvas, index + _BLUE) + weight * blue)
        store(canvas, index + _DEPTH, load(canvas, index + _DEPTH) + weight * z)
        if index == last:
            break
        index += _ROW
        taped += 2 * LANES


@inlined
def _forwards(
    pool: np.ndarray,
    integers: np.ndarray,
    items: np.ndarray,
    first: int,
    count: int,
    corner: tuple[int, int],
    canvas: np.ndarray,
    tape: np.ndarray,
    stride: int,
) -> tuple[int, int]:
    """Blend. Returns how many splats were drawn, now listed from items[first], and the tape's end, or -1 if full."""
    drawn = taped = 0
    for item in range(first, first + count):
        prefetch(pool, (get(items, item + 8) & 0xFFFFFFFF) * RECORD + rec.BOX)
        record = (get(items, item) & 0xFFFFFFFF) * RECORD
        left, right, top, bottom = _unpack(get(integers, record + rec.BOX))
        if _is_hidden(canvas, left, right, top, bottom):
            continue
        if taped + _MOST_TAPE_A_SPLAT > len(tape):
            return 0, -1
        put(items, first + drawn, record)
        drawn += 1
        while True:
            # Two short loops overlap better than one long one, and each keeps its constants in registers.
            _write_alphas(pool, record, corner[0] + left, corner[1] + top, bottom + 1 - top, tape, taped)
            _blend_rows(pool, record, canvas, top * _ROW + left, bottom * _ROW + left, tape, taped)
            taped += stride * (bottom + 1 - top)
            left += LANES
            if left > right:
                break
    return drawn, taped


@inlined
def _backwards(
    pool: np.ndarray,
    integers: np.ndarray,
    items: np.ndarray,
    first: int,
    drawn: int,
    corner: tuple[int, int],
    canvas: np.ndarray,
    tape: np.ndarray,
    taped: int,
) -> None:
    """Play the tape from back to front, and overwrite each drawn record with its gradient."""
    for item in range(first + drawn - 1, first - 1, -1):
        prefetch(pool, get(items, max(item - 4, first)))
        prefetch(pool, get(items, max(item - 4, first)) + RECORD - 1)
        record = get(items, item)
        left, right, top, bottom = _unpack(get(integers, record + rec.BOX))
        red, green = spread(get(pool, record + rec.RED)), spread(get(pool, record + rec.GREEN))
        blue, z = spread(get(pool, record + rec.BLUE)), spread(get(pool, record + rec.DEPTH))
        total = rest = spread(ZERO)
        x = left + (right - left & -LANES)
        while True:
            dy = spread(float32(corner[1] + bottom) - get(pool, record + rec.V))
            s0 = sy = syy = v_red = v_green = v_blue = v_z = spread(ZERO)
            index, last = bottom * _ROW + x, top * _ROW + x
            while True:
                taped -= 2 * LANES
                alpha, weight = load(tape, taped), load(tape, taped + LANES)
                by_red, by_green = load(canvas, index + _RED), load(canvas, index + _GREEN)
                by_blue, by_depth = load(canvas, index + _BLUE), load(canvas, index + _DEPTH)
                behind = load(canvas, index + _BEHIND)
                gain = by_red * red + by_green * green + by_blue * blue + by_depth * z - behind
                store(canvas, index + _BEHIND, behind + alpha * gain)
                v_log_alpha = (alpha < ALPHA_CAP) * (weight * gain)
                v_red += weight * by_red
                v_green += weight * by_green
                v_blue += weight * by_blue
                v_z += weight * by_depth
                s0 += v_log_alpha
                sy += v_log_alpha * dy
                syy += v_log_alpha * dy * dy
                if index == last:
                    break
                index -= _ROW
                dy -= ONE
            dx = lane_numbers() + (float32(corner[0] + x) - get(pool, record + rec.U))
            total += sums((s0, s0 * dx, sy, s0 * dx * dx, sy * dx, syy, v_z, v_red))
            rest += sums((v_green, v_blue))
            x -= LANES
            if x < left:
                break
        store(pool, record + 2, rest)  # its last two lanes survive the next store
        store(pool, record, total)
        put(pool, record + rec.GRADIENT_MARK, -ONE)


@inlined
def _take_loss(canvas: np.ndarray, target: np.ndarray, corner: tuple[int, int], width: int, height: int) -> float:
    """Return the tile's loss, and leave its gradients on the canvas."""
    loss = 0.0
    plane = target.shape[1] * target.shape[2]
    for y in range(height):
        pixel, index = (corner[1] + y) * target.shape[2] + corner[0], y * _ROW
        for channel in range(4):
            weights = (layout.DEPTH_WEIGHT if channel == layout.TARGET_DEPTH else layout.COLOR_WEIGHT) * plane + pixel
            part = ZERO
            for x in range(width):
                residual = get(canvas, index + channel * _PLANE + x) - get(target, channel * plane + pixel + x)
                part += abs(residual) * get(target, weights + x)
                put(canvas, index + channel * _PLANE + x, maths.l1_gradient(residual, get(target, weights + x)))
            loss += float(part)
        for x in range(0, _PLANE, LANES):
            store(canvas, index + _BEHIND + x, spread(ZERO))
    return loss


@inlined
def _copy_out(canvas: np.ndarray, image: np.ndarray, corner: tuple[int, int], width: int, height: int) -> None:
    for y in range(height):
        for x in range(width):
            for channel in range(4):
                image[channel, corner[1] + y, corner[0] + x] = get(canvas, y * _ROW + channel * _PLANE + x)
            image[layout.IMAGE_ALPHA, corner[1] + y, corner[0] + x] = ONE - abs(get(canvas, y * _ROW + _LIGHT + x))


@lean_kernel
def blend_tiles(
    pool: np.ndarray,
    integers: np.ndarray,
    starts: np.ndarray,
    planes: np.ndarray,
    training: bool,
    losses: np.ndarray,
    counters: np.ndarray,
    tile: int,
    items: np.ndarray,
    histograms: np.ndarray,
    canvas: np.ndarray,
    tape: np.ndarray,
) -> int:
    """Train against the target `planes`, or render into them. Begins with `tile`, unless that is -1.

    Returns -1 when no tile is left, or else a tile for which `items` or `tape` was too short.
    """
    across = (planes.shape[2] - 1) // TILE_WIDTH + 1
    if tile < 0:
        tile = claim(counters, rec.NEXT_TASK, 1)
    while tile < len(losses):
        corner = tile % across * TILE_WIDTH, tile // across * TILE_HEIGHT
        width, height = min(TILE_WIDTH, planes.shape[2] - corner[0]), min(TILE_HEIGHT, planes.shape[1] - corner[1])
        first, count = _sort_by_depth(integers, starts, tile, items, histograms)
        if first < 0:
            return tile
        _clear(canvas, width, height)
        drawn, taped = _forwards(pool, integers, items, first, count, corner, canvas, tape, 2 * LANES * training)
        if taped < 0:
            return tile
        if training:
            losses[tile] = _take_loss(canvas, planes, corner, width, height)
            _backwards(pool, integers, items, first, drawn, corner, canvas, tape, taped)
        else:
            _copy_out(canvas, planes, corner, width, height)
        tile = claim(counters, rec.NEXT_TASK, 1)
    return -1
