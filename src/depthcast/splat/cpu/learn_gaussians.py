"""The kernels that train sixteen Gaussians at a time on a photo: projection, and its gradient fused with Adam.

They take a list of chunks, so a step costs what its photo sees. Only the Gaussians that show in it take the step.
"""

import math
from typing import Any

import numpy as np

from depthcast.splat import layout, maths
from depthcast.splat.cpu import bins
from depthcast.splat.cpu import records as rec
from depthcast.splat.cpu.bins import Desk
from depthcast.splat.cpu.project import (
    ZEROS,
    add_color_gradient,
    add_three,
    at,
    fetch,
    groups_of,
    kept,
    load,
    quat_at,
    six,
    stage_splats,
    three,
    unclamped_color,
)
from depthcast.splat.cpu.records import GROUP, RECORD, TILE_WIDTH, Pool
from depthcast.splat.maths import ONE, ZERO, Real, Reals
from depthcast.splat.training import lesson
from depthcast.splat.training import maths as free
from depthcast.splat.training.lesson import Cloud
from depthcast.support.compiling import inlined, lean_kernel
from depthcast.support.vector import claim, get, lane_bits, store, where


@lean_kernel
def bin_chunks(
    cloud: Cloud, count: int, chunks: np.ndarray, camera_row: np.ndarray, warp: np.ndarray, pool: Pool, desk: Desk
) -> None:
    """Fill the pool, or else count the records that it would need."""
    parameters, camera = cloud.parameters, maths.read_camera(camera_row)
    desk.room[0] = desk.room[1] = 0
    while True:
        task = claim(pool.counters, rec.NEXT_TASK, 1)
        if task >= len(chunks):
            return
        first, end = groups_of(chunks[task], parameters)
        for group in range(first, end):
            fetch(parameters, group + 2, 0, parameters.shape[1])
            fetch(cloud.quats, group + 2, 0, 4)
            mean = three(parameters, at(parameters, group, layout.MEAN))
            log_scale = three(parameters, at(parameters, group, layout.LOG_SCALE))
            log_opacity = maths.log_opacity_of(load(parameters, at(parameters, group, layout.LOGIT)))
            shown, z, _ = free.warped(mean, camera, warp)
            splat = maths.project(
                shown, maths.covariance_of(quat_at(cloud.quats, group), log_scale), log_opacity, camera
            )
            stage_splats(
                desk, pool, group, count, splat, log_opacity, unclamped_color(parameters, group, mean, camera), z
            )
        bins.write_records(desk, end - first, int(camera[4][0]) // TILE_WIDTH + 1, pool, pool.starts[0, task])


@inlined
def _change(moments: np.ndarray, rules: np.ndarray, group: int, row: int, gradient: Real, pace: Real) -> Real:
    """Where `pace` is zero the moments stay, and the change is zero."""
    index, seen = at(moments, group, 2 * row), pace > ZERO
    first, second = load(moments, index), load(moments, index + GROUP)
    change, new_first, new_second = free.adam_change(gradient, first, second, pace * get(rules, 3 * row))
    store(moments, index, where(seen, new_first, first))
    store(moments, index + GROUP, where(seen, new_second, second))
    return seen * change


@inlined
def _descend(cloud: Cloud, rules: np.ndarray, group: int, row: int, gradient: Real, pace: Real) -> None:
    index = at(cloud.parameters, group, row)
    value = load(cloud.parameters, index) + _change(cloud.moments, rules, group, row, gradient, pace)
    store(cloud.parameters, index, min(max(value, get(rules, 3 * row + 1)), get(rules, 3 * row + 2)))


@inlined
def _tally(tallies: np.ndarray, group: int, seen: Any, use: Real, pull: Real, z: Real) -> Real:
    """Returns the share of a whole step that each Gaussian takes."""
    index = at(tallies, group, lesson.AGE)
    add_three(tallies, index, kept(seen, (free.ageing(load(tallies, index)), use, pull)))
    age = load(tallies, index)
    index = at(tallies, group, lesson.NEARNESS)
    store(tallies, index, max(load(tallies, index), seen * (ONE / z)))
    return seen * math.sqrt(age)


@inlined
def _add_outer(v_warp: np.ndarray, index: int, offset: Reals, v_shown: Reals) -> None:
    for axis in range(3):
        add_three(v_warp, index + 3 * axis * GROUP, maths.scaled(offset[axis], v_shown))
    add_three(v_warp, index + 9 * GROUP, v_shown)


@inlined
def _learn_group(
    cloud: Cloud, group: int, camera: Reals, warp: np.ndarray, rules: np.ndarray, desk: Desk, v_warp: np.ndarray
) -> None:
    parameters, gradients = cloud.parameters, desk.gradients
    moments, v_color = six(desk.sums, 0), three(desk.sums, rec.RED * GROUP)
    seen = maths.dot(v_color, v_color) > ZERO
    if lane_bits(seen) == 0:
        return
    mean, quat = three(parameters, at(parameters, group, layout.MEAN)), quat_at(cloud.quats, group)
    log_scale = three(parameters, at(parameters, group, layout.LOG_SCALE))
    covariance, (shown, z, time) = maths.covariance_of(quat, log_scale), free.warped(mean, camera, warp)
    v_shown, v_covariance = maths.project_gradient(shown, covariance, camera, moments[1:], load(ZEROS, 0))
    v_shown, offset = kept(seen, v_shown), maths.offset_of(mean, camera)
    _add_outer(v_warp, 0, offset, v_shown)
    _add_outer(v_warp, 12 * GROUP, offset, maths.scaled(time, v_shown))
    for row in range(layout.V_SH + parameters.shape[1] - layout.SH):
        store(gradients, row * GROUP, load(ZEROS, 0))
    add_color_gradient(parameters[group:], gradients, np.int64(0), mean, camera, seen, v_color)
    v_mean = free.warp_gradient(mean, camera, warp, v_shown, load(desk.sums, rec.DEPTH * GROUP))
    v_mean = maths.combine(ONE, v_mean, ONE, three(gradients, layout.V_MEAN * GROUP))

    size_m = free.size_of(covariance)
    pace = _tally(cloud.tallies, group, seen, abs(moments[0]), size_m * math.sqrt(maths.dot(v_shown, v_shown)), z)
    v_log_scale = maths.log_scale_gradient(quat, log_scale, v_covariance)
    v_turn, rows = free.turn_gradient(quat, log_scale, v_covariance), parameters.shape[1]
    for axis in range(3):
        _descend(cloud, rules, group, layout.MEAN + axis, v_mean[axis], pace * size_m)
        _descend(cloud, rules, group, layout.LOG_SCALE + axis, v_log_scale[axis], pace)
    v_logit = maths.logit_gradient(load(parameters, at(parameters, group, layout.LOGIT)), moments[0])
    _descend(cloud, rules, group, np.int64(layout.LOGIT), v_logit, pace)
    for row in range(layout.SH, rows):
        _descend(cloud, rules, group, row, load(gradients, (row - layout.SH + layout.V_SH) * GROUP), pace)
    turn = (
        _change(cloud.moments, rules, group, rows, v_turn[0], pace),
        _change(cloud.moments, rules, group, rows + 1, v_turn[1], pace),
        _change(cloud.moments, rules, group, rows + 2, v_turn[2], pace),
    )
    quat = free.turned(quat, turn)
    for row in range(4):
        store(cloud.quats, at(cloud.quats, group, row), quat[row])


@lean_kernel
def learn_chunks(
    cloud: Cloud,
    chunks: np.ndarray,
    camera_row: np.ndarray,
    warp: np.ndarray,
    rules: np.ndarray,
    v_warps: np.ndarray,
    pool: Pool,
    desk: Desk,
) -> None:
    """Carry the records' gradients back to the Gaussians, and step. Each chunk adds to its own part of `v_warps`."""
    camera = maths.read_camera(camera_row)
    while True:
        task = claim(pool.counters, rec.NEXT_TASK, 1)
        if task >= len(chunks):
            return
        first, end = groups_of(chunks[task], cloud.parameters)
        entry, last_entry = bins.entries_of(pool.starts[0, task])
        for group in range(first, end):
            entry, earlier = bins.add_gradients(pool, entry, last_entry, group - first, desk), entry
            if entry > earlier:
                _learn_group(cloud, group, camera, warp, rules, desk, v_warps[task])
                for row in range(RECORD):
                    store(desk.sums, row * GROUP, load(ZEROS, 0))
