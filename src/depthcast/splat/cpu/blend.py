"""The kernel that works on one tile at a time: sort, blend, take the loss, and run the blend backwards.

The loss is a sum over pixels, so all four happen while the tile is in cache.
"""

from typing import Any

import numpy as np

from depthcast.splat import layout, maths
from depthcast.splat.cpu import records as rec
from depthcast.splat.cpu.blocks import (
    BLOCK,
    SIDE,
    columns_of,
    folded,
    in_every_row,
    load_block,
    load_sixteen,
    store_block,
)
from depthcast.splat.cpu.easel import (
    BATCH,
    BEHIND,
    BY_BLUE,
    BY_DEPTH,
    BY_GREEN,
    BY_RED,
    COLUMN,
    FIRST_STAMP,
    LIGHT,
    MOST_A_BATCH,
    PLANE,
    SUMS,
    WEIGHT,
    Easel,
    Tape,
)
from depthcast.splat.cpu.records import RECORD, ROW, TILE_HEIGHT, TILE_WIDTH, Pool
from depthcast.splat.cpu.sort import record_at, sort_by_depth
from depthcast.splat.cpu.stamps import drop_hidden, list_stamps, write_alphas, write_gradients
from depthcast.splat.maths import ALPHA_CAP, ONE, TRANSMITTANCE_STOP, ZERO
from depthcast.support.compiling import inlined, lean_kernel
from depthcast.support.vector import (
    LANES,
    claim,
    get,
    lane,
    prefetch,
    put,
    spread,
    store,
    sums,
    transpose_fours,
)

_BATCHES_A_CHECK = 16


@inlined
def _fetch_record(pool: np.ndarray, record: int) -> None:
    prefetch(pool, record)
    prefetch(pool, record + RECORD - 1)


@inlined
def _clear(canvas: np.ndarray, width: int, height: int) -> None:
    """Pixels outside the tile start out stopped."""
    for index in range(0, len(canvas), LANES):
        store(canvas, index, spread(ZERO))
    for y in range(height):
        for x in range(width):
            put(canvas, LIGHT + y * ROW + x, ONE)


@inlined
def _blend(pool: np.ndarray, easel: Easel, begin: int, end: int, next_item: int) -> None:
    """Tape the weights, and zero the alphas where a pixel has stopped. Meanwhile fetch the next batch's records."""
    canvas, tape = easel.canvas, easel.tape
    for number in range(begin, end):
        _fetch_record(pool, record_at(easel.items, next_item + number - begin))
        place, index = LIGHT + get(tape.places, number), number * BLOCK
        alpha, light = load_sixteen(tape.alphas, index), load_block(canvas, place, ROW)
        remaining = light - light * alpha
        blends = remaining > TRANSMITTANCE_STOP
        store_block(canvas, place, ROW, blends * remaining)
        weight = (blends * alpha) * light
        store(tape.alphas, index, blends * alpha)
        store(tape.weights, index, weight)
        color, weights = in_every_row(pool, get(tape.records, number) + rec.RED), columns_of(weight)
        place = get(easel.sum_places, number - begin)
        for column in range(SIDE):
            index = place + column * COLUMN
            store(canvas, index, load_sixteen(canvas, index) + weights[column] * color)


@inlined
def _add_weights(canvas: np.ndarray, tape: Tape, begin: int, end: int) -> None:
    for number in range(begin, end):
        index, weight = WEIGHT + get(tape.places, number), load_sixteen(tape.weights, number * BLOCK)
        store_block(canvas, index, ROW, load_block(canvas, index, ROW) + weight)


@inlined
def drawn_block(canvas: np.ndarray, x: int, y: int) -> Any:
    """The sums of red, green, blue and depth."""
    first = SUMS + x * COLUMN + 4 * y
    left = load_sixteen(canvas, first), load_sixteen(canvas, first + COLUMN)
    right = load_sixteen(canvas, first + 2 * COLUMN), load_sixteen(canvas, first + 3 * COLUMN)
    return transpose_fours(left + right)


@inlined
def _read_out(canvas: np.ndarray, planes: np.ndarray, corner: int, width: int, height: int, training: bool) -> float:
    """Copy the tile to the image, or else return its loss against the target and leave the gradients on the canvas."""
    loss, stride, plane = 0.0, planes.shape[2], planes.shape[1] * planes.shape[2]
    for y in range(0, height, SIDE):
        part = spread(ZERO)
        for x in range(0, width, SIDE):
            pixel, place, channels = corner + y * stride + x, y * ROW + x, drawn_block(canvas, x, y)
            if not training:
                for channel in range(4):
                    store_block(planes, channel * plane + pixel, stride, channels[channel])
                store_block(planes, layout.IMAGE_ALPHA * plane + pixel, stride, load_block(canvas, WEIGHT + place, ROW))
                continue
            for channel in range(4):
                weights = layout.DEPTH_WEIGHT if channel == layout.TARGET_DEPTH else layout.COLOR_WEIGHT
                weight = load_block(planes, weights * plane + pixel, stride)
                residual = channels[channel] - load_block(planes, channel * plane + pixel, stride)
                part += folded(abs(residual) * weight)
                store_block(canvas, BY_RED + channel * PLANE + place, ROW, maths.l1_gradient(residual, weight))
        loss += lane(sums((part, part)), 0)
    return loss


@inlined
def _unblend(pool: np.ndarray, canvas: np.ndarray, tape: Tape, begin: int, end: int, capped: bool) -> None:
    """From back to front, replace a stamp's alphas with v_log_alpha, and its weights with two halves of v_color."""
    for number in range(end - 1, begin - 1, -1):
        _fetch_record(pool, get(tape.records, number - FIRST_STAMP))
        record, place, index = get(tape.records, number), get(tape.places, number), number * BLOCK
        alpha, weight = load_sixteen(tape.alphas, index), load_sixteen(tape.weights, index)
        red, green = load_block(canvas, BY_RED + place, ROW), load_block(canvas, BY_GREEN + place, ROW)
        blue, z = load_block(canvas, BY_BLUE + place, ROW), load_block(canvas, BY_DEPTH + place, ROW)
        behind = load_block(canvas, BEHIND + place, ROW)
        gain = red * get(pool, record + rec.RED) + green * get(pool, record + rec.GREEN)
        gain = gain + blue * get(pool, record + rec.BLUE) + z * get(pool, record + rec.DEPTH) - behind
        store_block(canvas, BEHIND + place, ROW, behind + alpha * gain)
        parts = transpose_fours(
            (folded(weight * red), folded(weight * green), folded(weight * blue), folded(weight * z))
        )
        store(tape.weights, index, (parts[0] + parts[1]) + (parts[2] + parts[3]))
        store(tape.alphas, index, weight * gain)
        if capped:
            store(tape.alphas, index, (alpha < ALPHA_CAP) * (weight * gain))


@inlined
def backwards(pool: np.ndarray, canvas: np.ndarray, tape: Tape, end: int, capped: bool) -> None:
    """In batches that keep each record's stamps together."""
    while end > FIRST_STAMP:
        begin = max(end - BATCH, FIRST_STAMP)
        while get(tape.records, begin - 1) == get(tape.records, begin):
            begin -= 1
        _unblend(pool, canvas, tape, begin, end, capped)
        write_gradients(pool, tape, begin, end)
        end = begin


@inlined
def forwards(pool: Pool, view: int, tile: int, width: int, height: int, training: bool, easel: Easel) -> Any:
    """Draw a tile. Returns the end of the tape, or -1 if that needs a larger easel; and whether an alpha was capped."""
    canvas, tape = easel.canvas, easel.tape
    item, last_item = sort_by_depth(pool.integers, pool.starts[view], tile, easel.items, easel.cursors)
    if item < 0:
        return -1, False
    _clear(canvas, width, height)
    end, capped, until_check = FIRST_STAMP, False, 0
    while item < last_item:
        if end + MOST_A_BATCH > len(tape.records):
            return -1, False
        begin, (item, end) = end, list_stamps(pool, easel, item, last_item, end)
        # Looking for hidden stamps pays only where many are.
        until_check -= 1
        if until_check < 0:
            listed, end = end, drop_hidden(pool.floats, easel, begin, end)
            until_check = 0 if (listed - end) * 8 > listed - begin else _BATCHES_A_CHECK - 1
        capped |= write_alphas(pool.floats, easel, begin, end)
        _blend(pool.floats, easel, begin, end, item)
        if not training:
            _add_weights(canvas, tape, begin, end)
            end = begin
    return end, capped


@lean_kernel
def blend_tiles(pool: Pool, planes: np.ndarray, training: bool, losses: np.ndarray, task: int, easel: Easel) -> int:
    """Train against the target `planes`, or render into them. They are padded to whole blocks.

    A task is one tile of one view. Begins with `task`, unless that is -1.
    Returns -1 when no task is left, or else one that needs a larger easel.
    """
    _, _, image_height, image_width = planes.shape
    if task < 0:
        task = claim(pool.counters, rec.NEXT_TASK, 1)
    while task < losses.size:
        view, tile = divmod(task, losses.shape[1])
        left, top = int(pool.corners[tile, 0]), int(pool.corners[tile, 1])
        width, height = min(TILE_WIDTH, image_width - left), min(TILE_HEIGHT, image_height - top)
        end, capped = forwards(pool, view, tile, width, height, training, easel)
        if end < 0:
            return task
        losses[view, tile] = _read_out(easel.canvas, planes[view], top * image_width + left, width, height, training)
        backwards(pool.floats, easel.canvas, easel.tape, end, capped)
        task = claim(pool.counters, rec.NEXT_TASK, 1)
    return -1
