"""The kernels with one warp a tile: blending, the loss, and blending backwards.

Entries go through shared memory 32 at a time. Going backwards, each thread is first a pixel, which writes what
every entry did to it, and then an entry, which sums that over the pixels. So no sum crosses threads.
"""

import math
from typing import Any

from numba import cuda
from numpy import float32, int32

from depthcast.splat import layout, maths
from depthcast.splat.cuda import records as rec
from depthcast.splat.cuda.records import SPLAT, TILE_HEIGHT, TILE_WIDTH, WARP
from depthcast.splat.maths import ALPHA_CAP, LOG_ALPHA_MIN, ONE, TRANSMITTANCE_STOP, ZERO, Real, Reals

_PADDED = WARP + 1  # keeps rows and columns alike free of bank conflicts
_INDEX_BITS = 0xFFFFFFFF


@cuda.jit(device=True)
def locate(views: Any, tile_views: Any) -> Any:
    """This tile's view, column and row, and this thread's pixel in the flat images, or -1 if that is outside."""
    view, lane = tile_views[cuda.blockIdx.x], cuda.threadIdx.x
    row, column = divmod(cuda.blockIdx.x - views[view, rec.FIRST_TILE], views[view, rec.TILES_ACROSS])
    x, y = column * TILE_WIDTH + lane % TILE_WIDTH, row * TILE_HEIGHT + lane // TILE_WIDTH
    inside = x < views[view, rec.WIDTH] and y < views[view, rec.HEIGHT]
    pixel = views[view, rec.FIRST_PIXEL] + y * views[view, rec.WIDTH] + x if inside else -1
    return view, column, row, float32(x), float32(y), pixel


@cuda.jit(device=True)
def _stage(batch: Any, splats: Any, keys: Any, first: int, count: int) -> int:
    """Each thread brings one entry, and gets its Gaussian's index."""
    lane, index = cuda.threadIdx.x, 0
    if lane < count:
        index = keys[first + lane] & _INDEX_BITS
        for field in range(SPLAT):
            batch[field, lane] = splats[index, field]
    cuda.syncthreads()
    return index


@cuda.jit(device=True)
def _alpha(batch: Any, entry: int, x: Real, y: Real) -> Real:
    dx, dy = x - batch[rec.U, entry], y - batch[rec.V, entry]
    power = batch[rec.LOG_OPACITY, entry] + batch[rec.XX, entry] * dx * dx
    power += dy * (batch[rec.XY, entry] * dx + batch[rec.YY, entry] * dy)
    return min(math.exp(power), ALPHA_CAP) if power >= LOG_ALPHA_MIN else ZERO


@cuda.jit(device=True)
def forwards(batch: Any, splats: Any, keys: Any, x: Real, y: Real, stopped: bool) -> Any:
    """The sums of colour and depth; whether the pixel stopped; and for `backwards`, the transmittance, and how many
    entries this pixel and the tile went through."""
    red = green = blue = depth = ZERO
    light, reach, first = ONE, 0, 0
    while first < len(keys) and not cuda.syncthreads_and(int32(stopped)):
        count = min(WARP, len(keys) - first)
        _stage(batch, splats, keys, first, count)
        for entry in range(count):
            alpha = _alpha(batch, entry, x, y)
            remaining = light - alpha * light
            stopped = stopped or remaining <= TRANSMITTANCE_STOP
            if alpha > ZERO and not stopped:
                weight, light, reach = alpha * light, remaining, first + entry + 1
                red += weight * batch[rec.RED, entry]
                green += weight * batch[rec.GREEN, entry]
                blue += weight * batch[rec.BLUE, entry]
                depth += weight * batch[rec.DEPTH, entry]
        first += count
    return (red, green, blue, depth), stopped, (light, reach, first)


def render(views: Any, tile_views: Any, splats: Any, starts: Any, keys: Any, images: Any, status: Any) -> None:
    batch = cuda.shared.array((SPLAT, WARP), float32)
    if status[rec.SHORTAGE]:
        return
    view, _, _, x, y, pixel = locate(views, tile_views)
    own = keys[starts[cuda.blockIdx.x] : starts[cuda.blockIdx.x + 1]]
    sums, _, (light, _, _) = forwards(batch, splats[view], own, x, y, pixel < 0)
    if pixel >= 0:
        for channel in range(4):
            images[channel, pixel] = sums[channel]
        images[layout.IMAGE_ALPHA, pixel] = ONE - light


@cuda.jit(device=True)
def _take_loss(by: Any, sums: Reals, targets: Any, pixel: int) -> Real:
    """Write the loss's gradients by this pixel's four sums, and return its loss."""
    loss = ZERO
    for channel in range(4):
        residual = weight = ZERO
        if pixel >= 0:
            residual = sums[channel] - targets[channel, pixel]
            weight = targets[layout.DEPTH_WEIGHT if channel == layout.TARGET_DEPTH else layout.COLOR_WEIGHT, pixel]
        loss += abs(residual) * weight
        by[channel, cuda.threadIdx.x] = maths.l1_gradient(residual, weight)
    return loss


@cuda.jit(device=True)
def _sum_over_pixels(weights: Any, v_log_alphas: Any, by: Any, left: Real, top: Real) -> Any:
    """As entry number threadIdx.x, whose centre is `left` and `top` pixels from the tile's corner."""
    entry = cuda.threadIdx.x
    s0 = sx = sy = sxx = sxy = syy = v_red = v_green = v_blue = v_z = total = ZERO
    for lane in range(WARP):
        dx, dy = left + float32(lane % TILE_WIDTH), top + float32(lane // TILE_WIDTH)
        weight, v = weights[entry, lane], v_log_alphas[entry, lane]
        s0, sx, sy, total = s0 + v, sx + v * dx, sy + v * dy, total + weight
        sxx, sxy, syy = sxx + v * dx * dx, sxy + v * dx * dy, syy + v * dy * dy
        v_red, v_green = v_red + weight * by[0, lane], v_green + weight * by[1, lane]
        v_blue, v_z = v_blue + weight * by[2, lane], v_z + weight * by[3, lane]
    return total > ZERO, (s0, sx, sy, sxx, sxy, syy, v_red, v_green, v_blue, v_z)


@cuda.jit(device=True)
def backwards(
    batch: Any,
    by: Any,
    place: Any,
    ends: Any,
    behind: Real,
    splats: Any,
    spans: Any,
    slots: Any,
    own: Any,
    gradients: Any,
    filled: Any,
) -> None:
    """Write the gradient of each entry that was blended. `behind` is the value of what lies behind them all."""
    weights = cuda.shared.array((WARP, _PADDED), float32)
    v_log_alphas = cuda.shared.array((WARP, _PADDED), float32)
    lane, (view, column, row, x, y, _), (light, reach, last) = cuda.threadIdx.x, place, ends
    by_color, by_depth = (by[0, lane], by[1, lane], by[2, lane]), by[3, lane]
    while last > 0:
        count = min(WARP, last)
        last -= count
        index = _stage(batch, splats[view], own, last, count)
        for entry in range(count - 1, -1, -1):
            alpha = _alpha(batch, entry, x, y) if last + entry < reach else ZERO
            weight = v_log_alpha = ZERO
            if alpha > ZERO:
                light /= ONE - alpha
                weight = alpha * light
                color = (batch[rec.RED, entry], batch[rec.GREEN, entry], batch[rec.BLUE, entry])
                gain = maths.dot(by_color, color) + by_depth * batch[rec.DEPTH, entry] - behind
                behind += alpha * gain
                v_log_alpha = weight * gain if alpha < ALPHA_CAP else ZERO
            weights[entry, lane], v_log_alphas[entry, lane] = weight, v_log_alpha
        cuda.syncthreads()
        if lane < count:
            left = float32(column * TILE_WIDTH) - batch[rec.U, lane]
            top = float32(row * TILE_HEIGHT) - batch[rec.V, lane]
            blended, fields = _sum_over_pixels(weights, v_log_alphas, by, left, top)
            if blended:
                slot = slots[index] + spans[view, rec.FIRST_SLOT, index] + column - spans[view, rec.COLUMN, index]
                slot += (row - spans[view, rec.ROW, index]) * spans[view, rec.COLUMNS, index]
                filled[slot] = 1
                for field in range(rec.SLOT):
                    gradients[slot, field] = fields[field]
        cuda.syncthreads()


def train(
    views: Any,
    tile_views: Any,
    splats: Any,
    spans: Any,
    slots: Any,
    starts: Any,
    keys: Any,
    targets: Any,
    gradients: Any,
    filled: Any,
    losses: Any,
    step: int,
    status: Any,
) -> None:
    """Write the tile's loss, and the gradient of each entry that was blended."""
    batch = cuda.shared.array((SPLAT, WARP), float32)
    by = cuda.shared.array((5, WARP), float32)  # the loss's gradients by each pixel's sums, then its loss
    if status[rec.SHORTAGE]:
        return
    lane = cuda.threadIdx.x
    view, _, _, x, y, pixel = place = locate(views, tile_views)
    own = keys[starts[cuda.blockIdx.x] : starts[cuda.blockIdx.x + 1]]
    sums, _, ends = forwards(batch, splats[view], own, x, y, pixel < 0)
    by[4, lane] = _take_loss(by, sums, targets, pixel)
    cuda.syncthreads()
    if lane == 0:
        loss = ZERO
        for other in range(WARP):
            loss += by[4, other]
        losses[step, cuda.blockIdx.x] = loss

    backwards(batch, by, place, ends, ZERO, splats, spans, slots, own, gradients, filled)
