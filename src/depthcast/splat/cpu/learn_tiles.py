"""The kernel that trains on a photo one tile at a time. SSIM's windows are blocks, so no tile needs another."""

from typing import Any

import numpy as np
from numpy import float32

from depthcast.splat.cpu import records as rec
from depthcast.splat.cpu.blend import backwards, drawn_block, forwards
from depthcast.splat.cpu.blocks import SIDE, everywhere_sum, folded, load_block, store_block
from depthcast.splat.cpu.easel import BEHIND, BY_DEPTH, BY_RED, LIGHT, PLANE, WEIGHT, Easel
from depthcast.splat.cpu.records import ROW, TILE_HEIGHT, TILE_WIDTH, Pool
from depthcast.splat.maths import ONE, ZERO, Real
from depthcast.splat.training import lesson, maths
from depthcast.splat.training.lesson import Target
from depthcast.splat.training.maths import SHARE
from depthcast.support.compiling import inlined, lean_kernel
from depthcast.support.vector import claim, get, put, spread, store, sums


@inlined
def _lay_target(canvas: np.ndarray, target: Target, left: int, top: int, width: int, height: int) -> None:
    """Colour and depth go where their gradients will be, and 1/σ in the plane of the weights."""
    photo, depth, row = target
    for y in range(height):
        first = 3 * ((int(row[lesson.TOP]) + top + y) * photo.shape[1] + int(row[lesson.LEFT]) + left)
        for x in range(width):
            place = y * ROW + x
            for channel in range(3):
                put(canvas, BY_RED + channel * PLANE + place, float32(get(photo, first + 3 * x + channel)))
        for x in range(width):
            u, v = maths.depth_pixel(row, float32(left + x), float32(top + y), depth.shape)
            put(canvas, BY_DEPTH + y * ROW + x, get(depth, 2 * (v * depth.shape[1] + u)))
            put(canvas, WEIGHT + y * ROW + x, get(depth, 2 * (v * depth.shape[1] + u) + 1))


@inlined
def _take_channel(canvas: np.ndarray, row: np.ndarray, place: int, channel: int, drawn: Real, light: Real) -> Any:
    """Replace a block of the photo with the gradient. Returns the loss, what lies behind, and the two colours' sums."""
    index, background = BY_RED + channel * PLANE + place, get(row, lesson.BACKGROUND + channel)
    x, y, live = maths.compared(
        drawn + light * background, load_block(canvas, index, ROW), get(row, lesson.GAIN + channel)
    )
    mean_x, mean_y = SHARE * everywhere_sum(x), SHARE * everywhere_sum(y)
    dx, dy = x - mean_x, y - mean_y
    window = mean_x, mean_y, SHARE * everywhere_sum(dx * dx + dy * dy), SHARE * everywhere_sum(dx * dy)
    loss, gradient = maths.color_loss(row, x, y, window)
    store_block(canvas, index, ROW, live * gradient)
    return loss, (live * gradient) * background, folded(x - light * background), folded(y - light * y)


@inlined
def _take_loss(canvas: np.ndarray, row: np.ndarray, width: int, height: int) -> Real:
    """Leave the gradients on the canvas, and return the tile's sums."""
    loss = red = green = blue = photo_red = photo_green = photo_blue = spread(ZERO)
    for y in range(0, height, SIDE):
        for x in range(0, width, SIDE):
            place, drawn = y * ROW + x, drawn_block(canvas, x, y)
            light = load_block(canvas, LIGHT + place, ROW)
            r = _take_channel(canvas, row, place, 0, drawn[0], light)
            g = _take_channel(canvas, row, place, 1, drawn[1], light)
            b = _take_channel(canvas, row, place, 2, drawn[2], light)
            z, precision = load_block(canvas, BY_DEPTH + place, ROW), load_block(canvas, WEIGHT + place, ROW)
            depth_loss, by_depth = maths.depth_loss(row, drawn[3] - (ONE - light) * z, precision)
            store_block(canvas, BY_DEPTH + place, ROW, by_depth)
            store_block(canvas, BEHIND + place, ROW, (light > ZERO) * (r[1] + g[1] + b[1] + by_depth * z))
            loss += folded(r[0] + g[0] + b[0] + depth_loss)
            red, green, blue = red + r[2], green + g[2], blue + b[2]
            photo_red, photo_green, photo_blue = photo_red + r[3], photo_green + g[3], photo_blue + b[3]
    return sums((loss, red, green, blue, photo_red, photo_green, photo_blue, spread(ZERO)))


@lean_kernel
def learn_tiles(pool: Pool, target: Target, size: Any, tile_sums: np.ndarray, tile: int, easel: Easel) -> int:
    """Begins with `tile`, unless that is -1. Returns -1 when none is left, or else one that needs a larger easel."""
    if tile < 0:
        tile = claim(pool.counters, rec.NEXT_TASK, 1)
    while tile < len(tile_sums):
        left, top = int(pool.corners[tile, 0]), int(pool.corners[tile, 1])
        width, height = min(TILE_WIDTH, size[0] - left), min(TILE_HEIGHT, size[1] - top)
        end, capped = forwards(pool, np.int64(0), tile, width, height, np.bool_(True), easel)
        if end < 0:
            return tile
        _lay_target(easel.canvas, target, left, top, width, height)
        store(tile_sums, tile * lesson.TILE_SUMS, _take_loss(easel.canvas, target.row, width, height))
        backwards(pool.floats, easel.canvas, easel.tape, end, capped)
        tile = claim(pool.counters, rec.NEXT_TASK, 1)
    return -1
