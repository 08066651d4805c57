"""The kernels with one thread a Gaussian: projection, and its gradient fused with Adam."""

from typing import Any

from numba import cuda
from numpy import float32, int32, int64

from depthcast.splat import layout, maths
from depthcast.splat.cuda import records as rec
from depthcast.splat.cuda.records import SLOT, TILE_HEIGHT, TILE_WIDTH
from depthcast.splat.layout import MOST_SH_VALUES
from depthcast.splat.maths import HALF, ONE, SH_C0, ZERO, Real, Reals


@cuda.jit(device=True)
def three(rows: Any, row: int, index: int) -> Reals:
    return rows[row, index], rows[row + 1, index], rows[row + 2, index]


@cuda.jit(device=True)
def quat_at(quats: Any, index: int) -> Reals:
    return quats[0, index], quats[1, index], quats[2, index], quats[3, index]


@cuda.jit(device=True)
def color_at(parameters: Any, index: int, mean: Reals, camera: Reals) -> Reals:
    color = maths.base_color(three(parameters, layout.SH, index))
    direction, _ = maths.view_direction(mean, camera)
    for term in range(1, (parameters.shape[0] - layout.SH) // 3):
        coefficients = three(parameters, layout.SH + 3 * term, index)
        color = maths.combine(ONE, color, maths.sh_term(term, direction)[0], coefficients)
    return maths.where_positive(color, color)


@cuda.jit(device=True)
def write_splat(
    projected: Reals,
    z: Real,
    log_opacity: Real,
    color: Reals,
    view: int,
    views: Any,
    splats: Any,
    spans: Any,
    counts: Any,
) -> Any:
    """This thread's, from what `maths.project` gave. Counts its entries in their tiles, and returns their number."""
    index = cuda.grid(1)
    visible, (u, v, _), conic, (left, right, top, bottom) = projected
    if not visible:
        spans[view, rec.ROWS, index] = 0
        return 0
    splat = splats[view, index]
    splat[rec.U], splat[rec.V], splat[rec.DEPTH], splat[rec.LOG_OPACITY] = u, v, z, log_opacity
    splat[rec.XX], splat[rec.XY], splat[rec.YY] = -HALF * conic[0], -conic[1], -HALF * conic[2]
    splat[rec.RED], splat[rec.GREEN], splat[rec.BLUE] = color
    column, row = int32(left) // TILE_WIDTH, int32(top) // TILE_HEIGHT
    columns, rows = int32(right) // TILE_WIDTH + 1 - column, int32(bottom) // TILE_HEIGHT + 1 - row
    spans[view, rec.COLUMN, index], spans[view, rec.ROW, index] = column, row
    spans[view, rec.COLUMNS, index], spans[view, rec.ROWS, index] = columns, rows
    for y in range(row, row + rows):
        for x in range(column, column + columns):
            cuda.atomic.add(counts, views[view, rec.FIRST_TILE] + y * views[view, rec.TILES_ACROSS] + x, 1)
    return columns * rows


def project(
    parameters: Any, quats: Any, cameras: Any, views: Any, splats: Any, spans: Any, slots: Any, counts: Any, status: Any
) -> None:
    """Write each view's splat, count the entries of each tile, and reserve the Gaussian's slots."""
    index = cuda.grid(1)
    if index >= parameters.shape[1] or status[rec.SHORTAGE]:
        return
    mean = three(parameters, layout.MEAN, index)
    covariance = maths.covariance_of(quat_at(quats, index), three(parameters, layout.LOG_SCALE, index))
    log_opacity = maths.log_opacity_of(parameters[layout.LOGIT, index])
    entries = int64(0)
    for view in range(len(views)):
        camera = maths.read_camera(cameras[view])
        projected = maths.project(mean, covariance, log_opacity, camera)
        color = color_at(parameters, index, mean, camera)
        spans[view, rec.FIRST_SLOT, index] = entries
        entries += write_splat(projected, projected[1][2], log_opacity, color, view, views, splats, spans, counts)
    slots[index] = cuda.atomic.add(status, rec.ENTRIES, entries)


@cuda.jit(device=True)
def take_slots(sums: Any, gradients: Any, filled: Any, first: int, count: int) -> bool:
    """Add up a splat's slots, and empty them. False if it was hidden in every tile."""
    seen = False
    for field in range(rec.SLOT):
        sums[field] = ZERO
    for slot in range(first, first + count):
        if filled[slot]:
            filled[slot], seen = 0, True
            for field in range(rec.SLOT):
                sums[field] += gradients[slot, field]
    return seen


@cuda.jit(device=True)
def color_gradient(parameters: Any, index: int, mean: Reals, camera: Reals, v_color: Reals, v_sh: Any) -> Reals:
    """Add to `v_sh`, and return what the view direction adds to v_mean."""
    direction, inverse_distance = maths.view_direction(mean, camera)
    v_direction = (ZERO, ZERO, ZERO)
    for channel in range(3):
        v_sh[channel] += SH_C0 * v_color[channel]
    for term in range(1, (parameters.shape[0] - layout.SH) // 3):
        value, slope = maths.sh_term(term, direction)
        for channel in range(3):
            v_sh[3 * term + channel] += value * v_color[channel]
        coefficients = three(parameters, layout.SH + 3 * term, index)
        v_direction = maths.combine(ONE, v_direction, maths.dot(coefficients, v_color), slope)
    return maths.view_direction_gradient(direction, inverse_distance, v_direction)


@cuda.jit(device=True)
def _descend(parameters: Any, moments: Any, schedule: Any, row: int, index: int, gradient: Real) -> None:
    first, second = moments[0, row, index], moments[1, row, index]
    value, first, second = maths.adam(
        parameters[row, index], gradient, first, second, schedule[row], schedule[len(schedule) - 1]
    )
    parameters[row, index], moments[0, row, index], moments[1, row, index] = value, first, second


def descend(
    parameters: Any,
    quats: Any,
    cameras: Any,
    splats: Any,
    spans: Any,
    slots: Any,
    gradients: Any,
    filled: Any,
    moments: Any,
    schedules: Any,
    step: int,
    status: Any,
) -> None:
    """Carry all views' gradients back to the Gaussian, and take Adam's step."""
    index = cuda.grid(1)
    if status[rec.SHORTAGE]:
        return
    if index == 0:
        status[rec.STEPS_DONE] = step + 1
    if index >= parameters.shape[1]:
        return
    mean, quat = three(parameters, layout.MEAN, index), quat_at(quats, index)
    log_scale = three(parameters, layout.LOG_SCALE, index)
    covariance = maths.covariance_of(quat, log_scale)
    sums, v_sh = cuda.local.array(SLOT, float32), cuda.local.array(MOST_SH_VALUES, float32)
    sh_values = parameters.shape[0] - layout.SH
    for row in range(sh_values):
        v_sh[row] = ZERO
    v_mean = v_upper = v_lower = (ZERO, ZERO, ZERO)  # the covariance's six entries, in two halves
    v_log_opacity = ZERO
    for view in range(len(cameras)):
        entries = spans[view, rec.ROWS, index] * spans[view, rec.COLUMNS, index]
        if not take_slots(sums, gradients, filled, slots[index] + spans[view, rec.FIRST_SLOT, index], entries):
            continue
        camera, splat = maths.read_camera(cameras[view]), splats[view, index]
        weighted = (sums[1], sums[2], sums[3], sums[4], sums[5])
        v_place, v_covariance = maths.project_gradient(mean, covariance, camera, weighted, sums[9])
        v_color = maths.where_positive((splat[rec.RED], splat[rec.GREEN], splat[rec.BLUE]), (sums[6], sums[7], sums[8]))
        v_place = maths.combine(ONE, v_place, ONE, color_gradient(parameters, index, mean, camera, v_color, v_sh))
        v_mean = maths.combine(ONE, v_mean, ONE, v_place)
        v_upper = maths.combine(ONE, v_upper, ONE, v_covariance[:3])
        v_lower = maths.combine(ONE, v_lower, ONE, v_covariance[3:])
        v_log_opacity += sums[0]

    schedule = schedules[step]
    v_log_scale = maths.log_scale_gradient(quat, log_scale, v_upper + v_lower)
    for axis in range(3):
        _descend(parameters, moments, schedule, layout.MEAN + axis, index, v_mean[axis])
        _descend(parameters, moments, schedule, layout.LOG_SCALE + axis, index, v_log_scale[axis])
    v_logit = maths.logit_gradient(parameters[layout.LOGIT, index], v_log_opacity)
    _descend(parameters, moments, schedule, layout.LOGIT, index, v_logit)
    for row in range(sh_values):
        _descend(parameters, moments, schedule, layout.SH + row, index, v_sh[row])
