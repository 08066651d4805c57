"""The kernels that work on eight Gaussians at a time: projection and binning, their gradients, and Adam."""

from typing import Any

import numpy as np
from numpy import float32

from depthcast.splat import layout, maths
from depthcast.splat.cpu import records as rec
from depthcast.splat.cpu.records import CHUNK, CHUNK_GROUPS, RECORD, TILE_HEIGHT, TILE_WIDTH
from depthcast.splat.maths import HALF, LOG2_E, ONE, SH_C0, ZERO, Real, Reals
from depthcast.support.compiling import inlined, lean_kernel
from depthcast.support.vector import (
    LANES,
    as_integers,
    claim,
    floor,
    get,
    lane_bits,
    lane_numbers,
    load,
    lowest_bit,
    put,
    spread,
    store,
    transpose,
)

# A thread's scratch holds 16 floats a Gaussian of the chunk, then four planes for boxes, a plane for the first
# tile, and the list of visible Gaussians.
_STAGED = 16
_LEFT, _RIGHT, _TOP, _BOTTOM, _TILE, _VISIBLE, SCRATCH = (CHUNK * plane for plane in range(_STAGED, _STAGED + 7))


@inlined
def _at(array: np.ndarray, group: int, row: int) -> int:
    return (group * array.shape[1] + row) * LANES


@inlined
def _three(array: np.ndarray, index: int) -> Reals:
    return load(array, index), load(array, index + LANES), load(array, index + 2 * LANES)


@inlined
def _six(array: np.ndarray, index: int) -> Reals:
    return _three(array, index) + _three(array, index + 3 * LANES)


@inlined
def _add_three(array: np.ndarray, index: int, values: Reals) -> None:
    store(array, index, load(array, index) + values[0])
    store(array, index + LANES, load(array, index + LANES) + values[1])
    store(array, index + 2 * LANES, load(array, index + 2 * LANES) + values[2])


@inlined
def _unclamped_color(parameters: np.ndarray, group: int, mean: Reals, camera: Reals) -> Reals:
    color = maths.base_color(_three(parameters, _at(parameters, group, layout.SH)))
    terms = (parameters.shape[1] - layout.SH) // 3
    if terms > 1:
        direction, _ = maths.view_direction(mean, camera)
        for term in range(1, terms):
            coefficients = _three(parameters, _at(parameters, group, layout.SH + 3 * term))
            color = maths.combine(ONE, color, maths.sh_term(term, direction)[0], coefficients)
    return color


@inlined
def _stage(scratch: np.ndarray, index: int, fields: Reals) -> None:
    """Eight fields of eight Gaussians, to each Gaussian's own slot."""
    lanes = transpose(fields)
    for lane in range(LANES):
        store(scratch, index + lane * _STAGED, lanes[lane])


@inlined
def _unstage(scratch: np.ndarray, index: int) -> Reals:
    a = load(scratch, index), load(scratch, index + _STAGED), load(scratch, index + 2 * _STAGED)
    b = load(scratch, index + 3 * _STAGED), load(scratch, index + 4 * _STAGED), load(scratch, index + 5 * _STAGED)
    return transpose(a + b + (load(scratch, index + 6 * _STAGED), load(scratch, index + 7 * _STAGED)))


@inlined
def _project_group(
    parameters: np.ndarray, shapes: np.ndarray, group: int, camera: Reals, across: int, scratch: np.ndarray
) -> int:
    """Stage a group's records, and return a bit for each visible lane."""
    mean = _three(parameters, _at(parameters, group, layout.MEAN))
    log_opacity = load(shapes, _at(shapes, group, layout.LOG_OPACITY))
    covariance = _six(shapes, _at(shapes, group, layout.COVARIANCE))
    visible, (u, v, z), conic, (left, right, top, bottom) = maths.project(mean, covariance, log_opacity, camera)
    bits = lane_bits(visible)
    if bits == 0:
        return 0
    owner = (group % CHUNK_GROUPS) * LANES
    store(scratch, _LEFT + owner, as_integers(left))
    store(scratch, _RIGHT + owner, as_integers(right))
    store(scratch, _TOP + owner, as_integers(top))
    store(scratch, _BOTTOM + owner, as_integers(bottom))

    # Most splats lie in one tile, and their box is packed here, eight at a time. The others get the tile -1.
    column, row = floor(left * float32(1 / TILE_WIDTH)), floor(top * float32(1 / TILE_HEIGHT))
    x, y = column * float32(TILE_WIDTH), row * float32(TILE_HEIGHT)
    single = (right - x < float32(TILE_WIDTH)) & (bottom - y < float32(TILE_HEIGHT))
    store(scratch, _TILE + owner, as_integers(single * (row * float32(across) + column + ONE) - ONE))
    box = (left - x) + float32(64) * ((right - x) + float32(64) * ((top - y) + float32(64) * (bottom - y)))

    color = _unclamped_color(parameters, group, mean, camera)
    red, green, blue = maths.where_positive(color, color)
    middle = (-HALF * LOG2_E * conic[2], LOG2_E * log_opacity, z, as_integers(single * box))
    _stage(scratch, owner * _STAGED, (u, v, -HALF * LOG2_E * conic[0], -LOG2_E * conic[1]) + middle)
    _stage(scratch, owner * _STAGED + 8, middle + (red, green, blue, as_integers(lane_numbers() + float32(owner))))
    return bits


@inlined
def _box_of(integers: np.ndarray, owner: int) -> Any:
    left, right = get(integers, _LEFT + owner), get(integers, _RIGHT + owner)
    return left, right, get(integers, _TOP + owner), get(integers, _BOTTOM + owner)


@inlined
def _append(pool: np.ndarray, cursors: np.ndarray, tile: int, scratch: np.ndarray, owner: int) -> int:
    """Copy a staged record to its tile, as two overlapping vectors."""
    index = get(cursors, tile)
    put(cursors, tile, index + RECORD)
    store(pool, index, load(scratch, owner * _STAGED))
    store(pool, index + 4, load(scratch, owner * _STAGED + 8))
    return index


@lean_kernel
def project_and_bin(
    parameters: np.ndarray,
    shapes: np.ndarray,
    count: int,
    camera_row: np.ndarray,
    pool: np.ndarray,
    pool_integers: np.ndarray,
    starts: np.ndarray,
    counters: np.ndarray,
    scratch: np.ndarray,
    integers: np.ndarray,
) -> None:
    """Chunk c's records for tile t go to pool[starts[c, t]:starts[c, t + 1]], if the pool has room for them."""
    camera = maths.read_camera(camera_row)
    across = int(camera[4][0]) // TILE_WIDTH + 1
    while True:
        chunk = claim(counters, rec.NEXT_TASK, 1)
        if chunk >= len(starts):
            return
        listed = 0
        for group in range(chunk * CHUNK_GROUPS, min((chunk + 1) * CHUNK_GROUPS, len(parameters))):
            bits = _project_group(parameters, shapes, group, camera, across, scratch)
            bits &= (1 << min(count - group * LANES, LANES)) - 1
            while bits:
                put(integers, _VISIBLE + listed, (group % CHUNK_GROUPS) * LANES + lowest_bit(bits))
                listed += 1
                bits &= bits - 1

        cursors = starts[chunk, 1:]
        for tile in range(len(cursors)):
            put(cursors, tile, 0)
        for item in range(listed):
            owner = get(integers, _VISIBLE + item)
            tile = get(integers, _TILE + owner)
            if tile >= 0:
                put(cursors, tile, get(cursors, tile) + RECORD)
                continue
            left, right, top, bottom = _box_of(integers, owner)
            for row in range(top // TILE_HEIGHT, bottom // TILE_HEIGHT + 1):
                for column in range(left // TILE_WIDTH, right // TILE_WIDTH + 1):
                    put(cursors, row * across + column, get(cursors, row * across + column) + RECORD)
        needed = 0
        for tile in range(len(cursors)):
            needed += get(cursors, tile)
        index = claim(counters, rec.RECORDS_USED, needed)
        if index + needed > len(pool):
            continue
        starts[chunk, 0] = index
        for tile in range(len(cursors)):
            index, cursors[tile] = index + cursors[tile], index

        for item in range(listed):
            owner = get(integers, _VISIBLE + item)
            tile = get(integers, _TILE + owner)
            if tile >= 0:
                _append(pool, cursors, tile, scratch, owner)
                continue
            left, right, top, bottom = _box_of(integers, owner)
            for row in range(top // TILE_HEIGHT, bottom // TILE_HEIGHT + 1):
                y = row * TILE_HEIGHT
                rows = max(top - y, 0) << 12 | min(bottom - y, TILE_HEIGHT - 1) << 18
                for column in range(left // TILE_WIDTH, right // TILE_WIDTH + 1):
                    x = column * TILE_WIDTH
                    index = _append(pool, cursors, row * across + column, scratch, owner)
                    put(pool_integers, index + rec.BOX, max(left - x, 0) | min(right - x, TILE_WIDTH - 1) << 6 | rows)


@inlined
def _color_gradient(
    parameters: np.ndarray, gradients: np.ndarray, group: int, mean: Reals, camera: Reals, v_color: Reals
) -> Reals:
    """Add to the gradients of the SH terms, and return what the view direction adds to v_mean."""
    v_color = maths.where_positive(_unclamped_color(parameters, group, mean, camera), v_color)
    _add_three(gradients, _at(gradients, group, layout.V_SH), maths.scaled(SH_C0, v_color))
    v_direction = (spread(ZERO), spread(ZERO), spread(ZERO))
    terms = (parameters.shape[1] - layout.SH) // 3
    if terms == 1:
        return v_direction
    direction, inverse_distance = maths.view_direction(mean, camera)
    for term in range(1, terms):
        value, slope = maths.sh_term(term, direction)
        _add_three(gradients, _at(gradients, group, layout.V_SH + 3 * term), maths.scaled(value, v_color))
        coefficients = _three(parameters, _at(parameters, group, layout.SH + 3 * term))
        v_direction = maths.combine(ONE, v_direction, maths.dot(coefficients, v_color), slope)
    return maths.view_direction_gradient(direction, inverse_distance, v_direction)


@inlined
def _kept(keep: Any, values: Reals) -> Reals:
    return keep * values[0], keep * values[1], keep * values[2]


@lean_kernel
def gather_gradients(
    parameters: np.ndarray,
    shapes: np.ndarray,
    gradients: np.ndarray,
    camera_row: np.ndarray,
    pool: np.ndarray,
    pool_integers: np.ndarray,
    starts: np.ndarray,
    counters: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Carry one view's record gradients back to the Gaussians. `sums` is all zeros before and after."""
    camera = maths.read_camera(camera_row)
    while True:
        chunk = claim(counters, rec.NEXT_TASK, 1)
        if chunk >= len(starts):
            return
        if starts[chunk, 0] == starts[chunk, -1]:
            continue
        for index in range(starts[chunk, 0], starts[chunk, -1], RECORD):
            slot = get(pool_integers, index + rec.OWNER) * _STAGED
            blended = spread(get(pool, index + rec.GRADIENT_MARK)) < ZERO
            store(sums, slot, load(sums, slot) + blended * load(pool, index))
            store(sums, slot + 8, load(sums, slot + 8) + blended * load(pool, index + 3))

        for group in range(chunk * CHUNK_GROUPS, min((chunk + 1) * CHUNK_GROUPS, len(parameters))):
            slot = (group % CHUNK_GROUPS) * LANES * _STAGED
            _, _, _, _, v_red, v_green, v_blue, mark = _unstage(sums, slot + 8)
            seen = mark < ZERO
            if lane_bits(seen) == 0:
                continue
            v_log_opacity, sx, sy, sxx, sxy, syy, v_z, _ = _unstage(sums, slot)
            for offset in range(0, LANES * _STAGED, LANES):
                store(sums, slot + offset, spread(ZERO))
            mean = _three(parameters, _at(parameters, group, layout.MEAN))
            covariance = _six(shapes, _at(shapes, group, layout.COVARIANCE))
            v_mean, v_covariance = maths.project_gradient(mean, covariance, camera, (sx, sy, sxx, sxy, syy), v_z)
            v_turn = _color_gradient(parameters, gradients, group, mean, camera, (v_red, v_green, v_blue))
            # An unseen lane may have overflowed, and zero times that is not zero.
            index = _at(gradients, group, 0)
            _add_three(gradients, index + layout.V_MEAN * LANES, _kept(seen, maths.combine(ONE, v_mean, ONE, v_turn)))
            _add_three(gradients, index + layout.V_COVARIANCE * LANES, _kept(seen, v_covariance[:3]))
            _add_three(gradients, index + (layout.V_COVARIANCE + 3) * LANES, _kept(seen, v_covariance[3:]))
            index += layout.V_LOG_OPACITY * LANES
            store(gradients, index, load(gradients, index) + v_log_opacity)


@inlined
def _quat(quats: np.ndarray, group: int) -> Reals:
    return _three(quats, _at(quats, group, 0)) + (load(quats, _at(quats, group, 3)),)


@inlined
def _refresh_shape(parameters: np.ndarray, quats: np.ndarray, shapes: np.ndarray, group: int) -> None:
    covariance = maths.covariance_of(_quat(quats, group), _three(parameters, _at(parameters, group, layout.LOG_SCALE)))
    for row in range(6):
        store(shapes, _at(shapes, group, layout.COVARIANCE + row), covariance[row])
    logit = load(parameters, _at(parameters, group, layout.LOGIT))
    store(shapes, _at(shapes, group, layout.LOG_OPACITY), maths.log_opacity_of(logit))


@lean_kernel
def refresh_shapes(parameters: np.ndarray, quats: np.ndarray, shapes: np.ndarray) -> None:
    for group in range(len(parameters)):
        _refresh_shape(parameters, quats, shapes, group)


@inlined
def _descend(
    parameters: np.ndarray, moments: np.ndarray, schedule: np.ndarray, group: int, row: int, gradient: Real
) -> None:
    index = _at(parameters, group, row)
    first, second = load(moments, 2 * index), load(moments, 2 * index + LANES)
    step_size, eps = get(schedule, row), get(schedule, len(schedule) - 1)
    value, first, second = maths.adam(load(parameters, index), gradient, first, second, step_size, eps)
    store(parameters, index, value)
    store(moments, 2 * index, first)
    store(moments, 2 * index + LANES, second)


@lean_kernel
def adam_step(
    parameters: np.ndarray,
    quats: np.ndarray,
    shapes: np.ndarray,
    gradients: np.ndarray,
    moments: np.ndarray,
    schedule: np.ndarray,
    counters: np.ndarray,
) -> None:
    """In one pass: finish the chain rule, step, clear the gradients, and refresh the shapes."""
    while True:
        first = claim(counters, rec.NEXT_TASK, CHUNK_GROUPS)
        if first >= len(parameters):
            return
        for group in range(first, min(first + CHUNK_GROUPS, len(parameters))):
            v_mean = _three(gradients, _at(gradients, group, layout.V_MEAN))
            v_log_scale = maths.log_scale_gradient(
                _quat(quats, group),
                _three(parameters, _at(parameters, group, layout.LOG_SCALE)),
                _six(gradients, _at(gradients, group, layout.V_COVARIANCE)),
            )
            v_logit = maths.logit_gradient(
                load(parameters, _at(parameters, group, layout.LOGIT)),
                load(gradients, _at(gradients, group, layout.V_LOG_OPACITY)),
            )
            for axis in range(3):
                _descend(parameters, moments, schedule, group, layout.MEAN + axis, v_mean[axis])
                _descend(parameters, moments, schedule, group, layout.LOG_SCALE + axis, v_log_scale[axis])
            _descend(parameters, moments, schedule, group, layout.LOGIT, v_logit)
            for row in range(parameters.shape[1] - layout.SH):
                v_sh = load(gradients, _at(gradients, group, layout.V_SH + row))
                _descend(parameters, moments, schedule, group, layout.SH + row, v_sh)
            for row in range(gradients.shape[1]):
                store(gradients, _at(gradients, group, row), spread(ZERO))
            _refresh_shape(parameters, quats, shapes, group)
