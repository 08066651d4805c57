"""The kernels that work on sixteen Gaussians at a time: projection, its gradient, and Adam."""

from typing import Any

import numpy as np

from depthcast.splat import layout, maths
from depthcast.splat.cpu import bins
from depthcast.splat.cpu import records as rec
from depthcast.splat.cpu.bins import Desk
from depthcast.splat.cpu.records import CHUNK_GROUPS, GROUP, RECORD, TILE_WIDTH, Pool
from depthcast.splat.maths import HALF, LOG2_E, ONE, SH_C0, ZERO, Real, Reals
from depthcast.support.compiling import inlined, lean_kernel
from depthcast.support.vector import claim, get, lane_bits, loader, prefetch, store

load = loader(GROUP)
_LANE_NUMBERS, ZEROS = np.arange(GROUP, dtype=np.float32), np.zeros(GROUP, np.float32)


@inlined
def at(array: np.ndarray, group: int, row: int) -> int:
    return (group * array.shape[1] + row) * GROUP


@inlined
def fetch(array: np.ndarray, group: int, row: int, rows: int) -> None:
    for offset in range(rows):
        prefetch(array, at(array, group, row + offset))


@inlined
def three(array: np.ndarray, index: int) -> Reals:
    return load(array, index), load(array, index + GROUP), load(array, index + 2 * GROUP)


@inlined
def six(array: np.ndarray, index: int) -> Reals:
    return three(array, index) + three(array, index + 3 * GROUP)


@inlined
def add_three(array: np.ndarray, index: int, values: Reals) -> None:
    store(array, index, load(array, index) + values[0])
    store(array, index + GROUP, load(array, index + GROUP) + values[1])
    store(array, index + 2 * GROUP, load(array, index + 2 * GROUP) + values[2])


@inlined
def unclamped_color(parameters: np.ndarray, group: int, mean: Reals, camera: Reals) -> Reals:
    color = maths.base_color(three(parameters, at(parameters, group, layout.SH)))
    terms = (parameters.shape[1] - layout.SH) // 3
    if terms > 1:
        direction, _ = maths.view_direction(mean, camera)
        for term in range(1, terms):
            coefficients = three(parameters, at(parameters, group, layout.SH + 3 * term))
            color = maths.combine(ONE, color, maths.sh_term(term, direction)[0], coefficients)
    return color


@inlined
def groups_of(chunk: int, parameters: np.ndarray) -> tuple[int, int]:
    return chunk * CHUNK_GROUPS, min((chunk + 1) * CHUNK_GROUPS, len(parameters))


@inlined
def stage_splats(
    desk: Desk, pool: Pool, group: int, count: int, splat: Reals, log_opacity: Real, color: Reals, z: Real
) -> None:
    """`splat` is what `maths.project` gives."""
    visible, (u, v, _), conic, box = splat
    visible &= load(_LANE_NUMBERS, 0) < np.float32(count - group * GROUP)
    falloff = -HALF * LOG2_E * conic[0], -LOG2_E * conic[1], -HALF * LOG2_E * conic[2], LOG2_E * log_opacity
    fields = (u, v) + falloff + maths.where_positive(color, color) + (z,)
    bins.stage(desk, pool, group % CHUNK_GROUPS, visible, fields, box)


@lean_kernel
def project_and_bin(
    parameters: np.ndarray, shapes: np.ndarray, count: int, camera_rows: np.ndarray, pool: Pool, desk: Desk
) -> None:
    """Fill the pool, or else count the records that it would need."""
    desk.room[0] = desk.room[1] = 0
    while True:
        chunk = claim(pool.counters, rec.NEXT_TASK, 1)
        first, end = groups_of(chunk, parameters)
        if first >= end:
            return
        for view in range(len(camera_rows)):
            camera = maths.read_camera(camera_rows[view])
            for group in range(first, end):
                if view == 0:
                    fetch(parameters, group + 3, layout.MEAN, 3)
                    fetch(parameters, group + 3, layout.SH, 3)
                    fetch(shapes, group + 3, 0, layout.SHAPE_ROWS)
                mean = three(parameters, at(parameters, group, layout.MEAN))
                log_opacity = load(shapes, at(shapes, group, layout.LOG_OPACITY))
                covariance = six(shapes, at(shapes, group, layout.COVARIANCE))
                splat = maths.project(mean, covariance, log_opacity, camera)
                color = unclamped_color(parameters, group, mean, camera)
                stage_splats(desk, pool, group, count, splat, log_opacity, color, splat[1][2])
            across = int(camera[4][0]) // TILE_WIDTH + 1
            bins.write_records(desk, end - first, across, pool, pool.starts[view, chunk])


@inlined
def add_color_gradient(
    parameters: np.ndarray, gradients: np.ndarray, group: int, mean: Reals, camera: Reals, seen: Any, v_color: Reals
) -> None:
    """To the gradients of the SH terms, and through the view direction to v_mean."""
    v_color = maths.where_positive(unclamped_color(parameters, group, mean, camera), v_color)
    add_three(gradients, at(gradients, group, layout.V_SH), maths.scaled(SH_C0, v_color))
    terms = (parameters.shape[1] - layout.SH) // 3
    if terms == 1:
        return
    v_direction = (load(ZEROS, 0), load(ZEROS, 0), load(ZEROS, 0))
    direction, inverse_distance = maths.view_direction(mean, camera)
    for term in range(1, terms):
        value, slope = maths.sh_term(term, direction)
        add_three(gradients, at(gradients, group, layout.V_SH + 3 * term), maths.scaled(value, v_color))
        coefficients = three(parameters, at(parameters, group, layout.SH + 3 * term))
        v_direction = maths.combine(ONE, v_direction, maths.dot(coefficients, v_color), slope)
    v_mean = maths.view_direction_gradient(direction, inverse_distance, v_direction)
    add_three(gradients, at(gradients, group, layout.V_MEAN), kept(seen, v_mean))


@inlined
def kept(keep: Any, values: Reals) -> Reals:
    return keep * values[0], keep * values[1], keep * values[2]


@inlined
def _carry_back(
    parameters: np.ndarray, shapes: np.ndarray, gradients: np.ndarray, group: int, camera: Reals, sums: np.ndarray
) -> None:
    """Add a group's gradients in one view to its Gaussians', and clear the `sums`."""
    seen = load(sums, rec.DRAWN * GROUP) < ZERO
    if lane_bits(seen) == 0:
        return
    mean = three(parameters, at(parameters, group, layout.MEAN))
    covariance = six(shapes, at(shapes, group, layout.COVARIANCE))
    moments, v_z = six(sums, 0), load(sums, rec.DEPTH * GROUP)
    v_mean, v_covariance = maths.project_gradient(mean, covariance, camera, moments[1:], v_z)
    # An unseen lane may have overflowed, and zero times that is not zero.
    index = at(gradients, group, 0)
    add_three(gradients, index + layout.V_MEAN * GROUP, kept(seen, v_mean))
    add_three(gradients, index + layout.V_COVARIANCE * GROUP, kept(seen, v_covariance[:3]))
    add_three(gradients, index + (layout.V_COVARIANCE + 3) * GROUP, kept(seen, v_covariance[3:]))
    index += layout.V_LOG_OPACITY * GROUP
    store(gradients, index, load(gradients, index) + load(sums, 0))
    add_color_gradient(parameters, gradients, group, mean, camera, seen, three(sums, rec.RED * GROUP))
    for row in range(RECORD):
        store(sums, row * GROUP, load(ZEROS, 0))


@lean_kernel
def gather_gradients(
    parameters: np.ndarray, shapes: np.ndarray, gradients: np.ndarray, camera_rows: np.ndarray, pool: Pool, desk: Desk
) -> None:
    """Carry the records' gradients back to the Gaussians."""
    while True:
        chunk = claim(pool.counters, rec.NEXT_TASK, 1)
        first, end = groups_of(chunk, parameters)
        if first >= end:
            return
        for view in range(len(camera_rows)):
            camera = maths.read_camera(camera_rows[view])
            entry, last_entry = bins.entries_of(pool.starts[view, chunk])
            for group in range(first, end):
                entry = bins.add_gradients(pool, entry, last_entry, group - first, desk)
                if view == 0:
                    fetch(parameters, group + 2, layout.MEAN, 3)
                    fetch(parameters, group + 2, layout.SH, 3)
                    fetch(shapes, group + 2, layout.COVARIANCE, 6)
                    fetch(gradients, group + 1, 0, layout.V_SH + 3)
                _carry_back(parameters, shapes, gradients, group, camera, desk.sums)


@inlined
def quat_at(quats: np.ndarray, group: int) -> Reals:
    return three(quats, at(quats, group, 0)) + (load(quats, at(quats, group, 3)),)


@inlined
def _refresh_shape(parameters: np.ndarray, quats: np.ndarray, shapes: np.ndarray, group: int) -> None:
    covariance = maths.covariance_of(quat_at(quats, group), three(parameters, at(parameters, group, layout.LOG_SCALE)))
    for row in range(6):
        store(shapes, at(shapes, group, layout.COVARIANCE + row), covariance[row])
    logit = load(parameters, at(parameters, group, layout.LOGIT))
    store(shapes, at(shapes, group, layout.LOG_OPACITY), maths.log_opacity_of(logit))


@lean_kernel
def refresh_shapes(parameters: np.ndarray, quats: np.ndarray, shapes: np.ndarray) -> None:
    for group in range(len(parameters)):
        _refresh_shape(parameters, quats, shapes, group)


@inlined
def _descend(
    parameters: np.ndarray, moments: np.ndarray, schedule: np.ndarray, group: int, row: int, gradient: Real
) -> None:
    index = at(parameters, group, row)
    first, second = load(moments, 2 * index), load(moments, 2 * index + GROUP)
    step_size, eps = get(schedule, row), get(schedule, len(schedule) - 1)
    value, first, second = maths.adam(load(parameters, index), gradient, first, second, step_size, eps)
    store(parameters, index, value)
    store(moments, 2 * index, first)
    store(moments, 2 * index + GROUP, second)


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
            v_mean = three(gradients, at(gradients, group, layout.V_MEAN))
            v_log_scale = maths.log_scale_gradient(
                quat_at(quats, group),
                three(parameters, at(parameters, group, layout.LOG_SCALE)),
                six(gradients, at(gradients, group, layout.V_COVARIANCE)),
            )
            v_logit = maths.logit_gradient(
                load(parameters, at(parameters, group, layout.LOGIT)),
                load(gradients, at(gradients, group, layout.V_LOG_OPACITY)),
            )
            for axis in range(3):
                _descend(parameters, moments, schedule, group, layout.MEAN + axis, v_mean[axis])
                _descend(parameters, moments, schedule, group, layout.LOG_SCALE + axis, v_log_scale[axis])
            _descend(parameters, moments, schedule, group, layout.LOGIT, v_logit)
            for row in range(parameters.shape[1] - layout.SH):
                v_sh = load(gradients, at(gradients, group, layout.V_SH + row))
                _descend(parameters, moments, schedule, group, layout.SH + row, v_sh)
            for row in range(gradients.shape[1]):
                store(gradients, at(gradients, group, row), load(ZEROS, 0))
            _refresh_shape(parameters, quats, shapes, group)
