"""The kernels that train on one photo: the twins of cpu/learn_gaussians.py and cpu/learn_tiles.py."""

import math
from typing import Any

from numba import cuda
from numpy import float32

from depthcast.splat import layout, maths
from depthcast.splat.cuda import records as rec
from depthcast.splat.cuda.blend import backwards, forwards, locate
from depthcast.splat.cuda.project import color_at, color_gradient, quat_at, take_slots, three, write_splat
from depthcast.splat.cuda.records import SLOT, SPLAT, THREADS, TILE_WIDTH, WARP
from depthcast.splat.layout import MOST_SH_VALUES
from depthcast.splat.maths import ONE, ZERO, Real, Reals
from depthcast.splat.training import lesson
from depthcast.splat.training import maths as free
from depthcast.splat.training.lesson import TILE_SUMS, WARP_VALUES
from depthcast.splat.training.maths import SHARE, WINDOW


def project_warped(
    parameters: Any,
    quats: Any,
    warp: Any,
    cameras: Any,
    views: Any,
    splats: Any,
    spans: Any,
    slots: Any,
    counts: Any,
    status: Any,
) -> None:
    index = cuda.grid(1)
    if index >= parameters.shape[1] or status[rec.SHORTAGE]:
        return
    mean, camera = three(parameters, layout.MEAN, index), maths.read_camera(cameras[0])
    covariance = maths.covariance_of(quat_at(quats, index), three(parameters, layout.LOG_SCALE, index))
    log_opacity, (shown, z, _) = maths.log_opacity_of(parameters[layout.LOGIT, index]), free.warped(mean, camera, warp)
    projected, color = maths.project(shown, covariance, log_opacity, camera), color_at(parameters, index, mean, camera)
    spans[0, rec.FIRST_SLOT, index] = 0
    entries = write_splat(projected, z, log_opacity, color, 0, views, splats, spans, counts)
    slots[index] = cuda.atomic.add(status, rec.ENTRIES, entries)


@cuda.jit(device=True)
def _window(pairs: Any) -> Reals:
    """What `color_loss` needs of this thread's block. `pairs` holds each pixel's drawn colour and its photo's."""
    first = cuda.threadIdx.x % TILE_WIDTH // WINDOW * WINDOW
    mean_x = mean_y = variances = covariance = ZERO
    for number in range(WINDOW * WINDOW):
        other = first + number // WINDOW * TILE_WIDTH + number % WINDOW
        mean_x, mean_y = mean_x + SHARE * pairs[0, other], mean_y + SHARE * pairs[1, other]
    for number in range(WINDOW * WINDOW):
        other = first + number // WINDOW * TILE_WIDTH + number % WINDOW
        dx, dy = pairs[0, other] - mean_x, pairs[1, other] - mean_y
        variances, covariance = variances + SHARE * (dx * dx + dy * dy), covariance + SHARE * dx * dy
    return mean_x, mean_y, variances, covariance


def learn_tiles(
    views: Any,
    tile_views: Any,
    splats: Any,
    spans: Any,
    slots: Any,
    starts: Any,
    keys: Any,
    photo: Any,
    depth: Any,
    row: Any,
    gradients: Any,
    filled: Any,
    tile_sums: Any,
    status: Any,
) -> None:
    """Write the tile's sums, and the gradient of each entry that was blended. `photo` is the window alone."""
    batch = cuda.shared.array((SPLAT, WARP), float32)
    by = cuda.shared.array((4, WARP), float32)  # the loss's gradients by each pixel's sums
    pairs = cuda.shared.array((2, WARP), float32)
    parts = cuda.shared.array((TILE_SUMS, WARP), float32)
    if status[rec.SHORTAGE]:
        return
    lane = cuda.threadIdx.x
    _, _, _, x, y, pixel = place = locate(views, tile_views)
    own = keys[starts[cuda.blockIdx.x] : starts[cuda.blockIdx.x + 1]]
    drawn, stopped, ends = forwards(batch, splats[0], own, x, y, pixel < 0)
    light, inside = ZERO if stopped else ends[0], ONE if pixel >= 0 else ZERO
    u, v = free.depth_pixel(row, x, y, depth.shape)
    loss, by[3, lane] = free.depth_loss(row, drawn[3] - (ONE - light) * depth[v, u, 0], depth[v, u, 1])
    behind = by[3, lane] * depth[v, u, 0]
    for channel in range(3):
        background, byte = row[lesson.BACKGROUND + channel], float32(photo[max(pixel, 0), channel])
        mine, wanted, live = free.compared(drawn[channel] + light * background, byte, row[lesson.GAIN + channel])
        pairs[0, lane], pairs[1, lane] = mine, wanted
        cuda.syncthreads()
        color_loss, gradient = free.color_loss(row, mine, wanted, _window(pairs))
        cuda.syncthreads()
        by[channel, lane] = live * gradient
        loss, behind = loss + color_loss, behind + by[channel, lane] * background
        parts[lesson.DRAWN_COLOR + channel, lane] = inside * (mine - light * background)
        parts[lesson.PHOTO_COLOR + channel, lane] = inside * (wanted - light * wanted)
    parts[lesson.LOSS, lane], parts[TILE_SUMS - 1, lane] = inside * loss, ZERO
    cuda.syncthreads()
    if lane < TILE_SUMS:
        tile_sums[cuda.blockIdx.x, lane] = _sum(parts[lane])
    backwards(batch, by, place, ends, ZERO if stopped else behind, splats, spans, slots, own, gradients, filled)


@cuda.jit(device=True)
def _sum(values: Any) -> Real:
    total = ZERO
    for number in range(len(values)):
        total += values[number]
    return total


@cuda.jit(device=True)
def _change(moments: Any, rules: Any, row: int, gradient: Real, pace: Real) -> Real:
    index = cuda.grid(1)
    first, second = moments[2 * row, index], moments[2 * row + 1, index]
    change, first, second = free.adam_change(gradient, first, second, pace * rules[row, 0])
    moments[2 * row, index], moments[2 * row + 1, index] = first, second
    return change


@cuda.jit(device=True)
def _descend(parameters: Any, moments: Any, rules: Any, row: int, gradient: Real, pace: Real) -> None:
    value = parameters[row, cuda.grid(1)] + _change(moments, rules, row, gradient, pace)
    parameters[row, cuda.grid(1)] = min(max(value, rules[row, 1]), rules[row, 2])


@cuda.jit(device=True)
def _learn(cloud: Any, camera: Reals, warp: Any, rules: Any, splat: Any, sums: Any, v_warp: Any) -> None:
    (parameters, quats, moments, tallies), index = cloud, cuda.grid(1)
    mean, quat = three(parameters, layout.MEAN, index), quat_at(quats, index)
    log_scale, rows = three(parameters, layout.LOG_SCALE, index), parameters.shape[0]
    covariance, (shown, z, time) = maths.covariance_of(quat, log_scale), free.warped(mean, camera, warp)
    weighted = (sums[1], sums[2], sums[3], sums[4], sums[5])
    v_shown, v_covariance = maths.project_gradient(shown, covariance, camera, weighted, ZERO)
    x, y, z_world = maths.offset_of(mean, camera)
    for value in range(WARP_VALUES // 2):
        part = (x, y, z_world, ONE)[value // 3] * v_shown[value % 3]
        v_warp[value, cuda.threadIdx.x], v_warp[value + WARP_VALUES // 2, cuda.threadIdx.x] = part, time * part
    v_sh = cuda.local.array(MOST_SH_VALUES, float32)
    for row in range(rows - layout.SH):
        v_sh[row] = ZERO
    v_color = maths.where_positive((splat[rec.RED], splat[rec.GREEN], splat[rec.BLUE]), (sums[6], sums[7], sums[8]))
    v_mean = free.warp_gradient(mean, camera, warp, v_shown, sums[9])
    v_mean = maths.combine(ONE, v_mean, ONE, color_gradient(parameters, index, mean, camera, v_color, v_sh))

    size_m = free.size_of(covariance)
    tallies[lesson.AGE, index] += free.ageing(tallies[lesson.AGE, index])
    tallies[lesson.USE, index] += abs(sums[0])
    tallies[lesson.PULL, index] += size_m * math.sqrt(maths.dot(v_shown, v_shown))
    tallies[lesson.NEARNESS, index] = max(tallies[lesson.NEARNESS, index], ONE / z)
    pace, v_log_scale = math.sqrt(tallies[lesson.AGE, index]), maths.log_scale_gradient(quat, log_scale, v_covariance)
    v_turn = free.turn_gradient(quat, log_scale, v_covariance)
    for axis in range(3):
        _descend(parameters, moments, rules, layout.MEAN + axis, v_mean[axis], pace * size_m)
        _descend(parameters, moments, rules, layout.LOG_SCALE + axis, v_log_scale[axis], pace)
    v_logit = maths.logit_gradient(parameters[layout.LOGIT, index], sums[0])
    _descend(parameters, moments, rules, layout.LOGIT, v_logit, pace)
    for row in range(layout.SH, rows):
        _descend(parameters, moments, rules, row, v_sh[row - layout.SH], pace)
    turn = (
        _change(moments, rules, rows, v_turn[0], pace),
        _change(moments, rules, rows + 1, v_turn[1], pace),
        _change(moments, rules, rows + 2, v_turn[2], pace),
    )
    quats[0, index], quats[1, index], quats[2, index], quats[3, index] = free.turned(quat, turn)


def learn_gaussians(
    parameters: Any,
    quats: Any,
    moments: Any,
    tallies: Any,
    warp: Any,
    rules: Any,
    cameras: Any,
    splats: Any,
    spans: Any,
    slots: Any,
    gradients: Any,
    filled: Any,
    v_warps: Any,
    status: Any,
) -> None:
    """Carry the gradients back to each Gaussian that shows, and step. Each block writes its own row of `v_warps`."""
    v_warp, sums = cuda.shared.array((WARP_VALUES, THREADS), float32), cuda.local.array(SLOT, float32)
    if status[rec.SHORTAGE]:
        return
    index = cuda.grid(1)
    for value in range(WARP_VALUES):
        v_warp[value, cuda.threadIdx.x] = ZERO
    if index < parameters.shape[1]:
        take_slots(sums, gradients, filled, slots[index], spans[0, rec.ROWS, index] * spans[0, rec.COLUMNS, index])
        if sums[6] * sums[6] + sums[7] * sums[7] + sums[8] * sums[8] > ZERO:
            cloud = parameters, quats, moments, tallies
            _learn(cloud, maths.read_camera(cameras[0]), warp, rules, splats[0, index], sums, v_warp)
    cuda.syncthreads()
    for value in range(cuda.threadIdx.x, WARP_VALUES, THREADS):
        v_warps[cuda.blockIdx.x, value] = _sum(v_warp[value])
