"""The inner loop: warp one view's points into another, and linearise their depth and contrast residuals.

Each residual has two gradients, one from each image. Their mean drives the solver. Their difference is what noise or
a wrong match makes, so it tells real constraints from apparent ones.
"""

import math
from typing import Any

import numpy as np

from depthcast.support.compiling import inlined, lean_kernel
from depthcast.support.vector import LANES, floor, get, load, spread, store, sums, transpose

# Rows of a table, which has a column for each point. The Jacobians and the residual are weighted.
MEAN_JACOBIAN, RESIDUAL, COUNTED, JACOBIAN_GAP = 0, 6, 7, 8
ERROR, SIGMA, SOURCE, TARGET, IGNORED = range(14, 19)
TABLE_ROWS = 19
DEPTH, CONTRAST = 0, 1
# Rows of the points, after the three of their position. Each value's gradient follows it.
POINT_RATIO, POINT_VARIANCE, POINT_CONTRAST, POINT_ROWS = 3, 7, 8, 12
PIXEL_SIGMA = 0.5

_f = np.float32
_CONTRAST_VARIANCE = _f(0.02**2)
_PIXEL_VARIANCE = _f(PIXEL_SIGMA**2)
_OCCLUSION = _f(0.1)  # a point this far from the other view's surface is probably not what that view shows
_FREEDOM = _f(3)  # of the Student t that weights the residuals


@inlined
def _texel(texels: np.ndarray, scratch: np.ndarray, lane: int) -> Any:
    at, row = int(get(scratch, lane)) * 8, texels.shape[1] * 8
    across, down = get(scratch, LANES + lane), get(scratch, 2 * LANES + lane)
    top, bottom = load(texels, at), load(texels, at + row)
    top += (load(texels, at + 8) - top) * across
    bottom += (load(texels, at + row + 8) - bottom) * across
    return top + (bottom - top) * down


@inlined
def _rotated(pose: np.ndarray, points: np.ndarray, at: int) -> Any:
    count = points.shape[1]
    x, y, z = load(points, at), load(points, at + count), load(points, at + 2 * count)
    return (
        x * get(pose, 0) + y * get(pose, 1) + z * get(pose, 2),
        x * get(pose, 4) + y * get(pose, 5) + z * get(pose, 6),
        x * get(pose, 8) + y * get(pose, 9) + z * get(pose, 10),
    )


@inlined
def _store_jacobian(tables: np.ndarray, at: int, p: Any, x: Any, y: Any, z: Any) -> None:
    count = tables.shape[2]
    store(tables, at, x)
    store(tables, at + count, y)
    store(tables, at + 2 * count, z)
    store(tables, at + 3 * count, p[1] * z - p[2] * y)
    store(tables, at + 4 * count, p[2] * x - p[0] * z)
    store(tables, at + 5 * count, p[0] * y - p[1] * x)


@inlined
def _store_term(
    tables: np.ndarray, at: int, p: Any, values: Any, a: Any, b: Any, variance: Any, noise: Any, counted: Any
) -> None:
    """`values` are the source's and the target's, and `a` and `b` their gradients. `counted` scales the row."""
    count, error = tables.shape[2], values[1] - values[0]
    root = counted * math.sqrt((_FREEDOM + _f(1)) / (variance * (_FREEDOM * noise) + error * error))
    half = root * _f(0.5)
    _store_jacobian(tables, at, p, half * (a[0] + b[0]), half * (a[1] + b[1]), half * (a[2] + b[2]))
    _store_jacobian(
        tables, at + JACOBIAN_GAP * count, p, half * (a[0] - b[0]), half * (a[1] - b[1]), half * (a[2] - b[2])
    )
    store(tables, at + RESIDUAL * count, root * error)
    store(tables, at + COUNTED * count, counted)
    store(tables, at + ERROR * count, error)
    store(tables, at + SIGMA * count, math.sqrt(variance))
    store(tables, at + SOURCE * count, values[0])
    store(tables, at + TARGET * count, values[1])


@lean_kernel
def linearise(
    points: np.ndarray,
    texels: np.ndarray,
    lens: np.ndarray,
    pose: np.ndarray,
    scale_m: float,
    noise: np.ndarray,
    scratch: np.ndarray,
    tables: np.ndarray,
) -> None:
    """Fill (2, TABLE_ROWS, N) `tables`, for a twist applied after `pose` = target_from_source.

    `noise` holds a factor on each term's variance, and `scratch` has room for three vectors.
    """
    count, (height, width, _) = points.shape[1], texels.shape
    fx, skew, cx, fy, cy = lens[0], lens[1], lens[2], lens[3], lens[4]
    zero, half, one, jitter = _f(0), _f(0.5), _f(1), _PIXEL_VARIANCE / (fx * fy)
    for at in range(0, count, LANES):
        px, py, pz = _rotated(pose, points, at)
        p = (px + get(pose, 3), py + get(pose, 7), pz + get(pose, 11))
        ahead = p[2] > _f(0.02 * scale_m)
        inverse = ahead * (one / p[2])
        x, y = p[0] * inverse, p[1] * inverse
        u, v = x * fx + y * skew + cx, y * fy + cy
        inside = ahead & (u >= zero) & (u < _f(width - 1)) & (v >= zero) & (v < _f(height - 1))
        u, v, x, y = inside * u, inside * v, inside * x, inside * y
        store(scratch, 0, floor(v) * _f(width) + floor(u))
        store(scratch, LANES, u - floor(u))
        store(scratch, 2 * LANES, v - floor(v))
        t, s = texels, scratch
        first = (_texel(t, s, 0), _texel(t, s, 1), _texel(t, s, 2), _texel(t, s, 3))
        last = (_texel(t, s, 4), _texel(t, s, 5), _texel(t, s, 6), _texel(t, s, 7))
        seen, by_u, by_v, variance, contrast, right, down, has_depth = transpose(first + last)
        by_x, by_y, right, down = by_u * fx, by_u * skew + by_v * fy, right * fx, right * skew + down * fy

        store(tables, at + IGNORED * count, (inside & (has_depth < zero)) * one)
        inside &= has_depth >= zero
        measured = inside & (has_depth > _f(0.999))
        variance += load(points, at + POINT_VARIANCE * count) + (by_x * by_x + by_y * by_y) * p[2] * p[2] * jitter
        ratios = (load(points, at + POINT_RATIO * count), seen * p[2])
        gradients = _rotated(pose, points, at + (POINT_RATIO + 1) * count), (by_x, by_y, seen - by_x * x - by_y * y)
        hidden = measured * ((ratios[1] - ratios[0]) / _OCCLUSION)
        counted = inside * (one / math.sqrt(hidden * hidden + one))
        _store_term(tables, at, p, ratios, gradients[0], gradients[1], variance, noise[DEPTH], measured * counted)

        a = _rotated(pose, points, at + (POINT_CONTRAST + 1) * count)
        b = (right * inverse, down * inverse, -(right * x + down * y) * inverse)
        steepness = right * right + down * down + (a[0] * a[0] + a[1] * a[1]) * p[2] * p[2]
        variance = steepness * (half * jitter) + _CONTRAST_VARIANCE
        contrasts = (load(points, at + POINT_CONTRAST * count), contrast)
        _store_term(tables, at + TABLE_ROWS * count, p, contrasts, a, b, variance, noise[CONTRAST], counted)


def depth_tables(
    points: np.ndarray, texels: np.ndarray, lenses: np.ndarray, targets: np.ndarray, poses: np.ndarray, sigmas: float
) -> np.ndarray:
    """The depth term for many pairs: each has its own points and pose, and names its target among the images.

    A residual of so many `sigmas` counts half.
    """
    tables, noise = np.empty((len(points), 2, TABLE_ROWS, points.shape[2]), _f), np.full(2, sigmas**2 / _FREEDOM, _f)
    _linearise_each(points, texels, lenses, targets.copy(), poses.astype(_f), noise, np.empty(3 * LANES, _f), tables)
    return tables[:, DEPTH]


@lean_kernel
def _linearise_each(
    points: np.ndarray,
    texels: np.ndarray,
    lenses: np.ndarray,
    targets: np.ndarray,
    poses: np.ndarray,
    noise: np.ndarray,
    scratch: np.ndarray,
    tables: np.ndarray,
) -> None:
    for pair, target in enumerate(targets):
        linearise(points[pair], texels[target], lenses[target], poses[pair], 0.0, noise, scratch, tables[pair])


@lean_kernel
def inner_products(tables: np.ndarray, first_row: int, products: np.ndarray) -> None:
    """Fill (terms, 8, 8) `products` from eight rows of each term's table. BLAS is slow on so thin a matrix."""
    count = tables.shape[2]
    for term in range(len(products)):
        start = (term * TABLE_ROWS + first_row) * count
        for row in range(8):
            a = b = c = d = e = f = g = h = spread(_f(0))
            for at in range(start, start + count, LANES):
                value = load(tables, at + row * count)
                a, b = a + value * load(tables, at), b + value * load(tables, at + count)
                c, d = c + value * load(tables, at + 2 * count), d + value * load(tables, at + 3 * count)
                e, f = e + value * load(tables, at + 4 * count), f + value * load(tables, at + 5 * count)
                g, h = g + value * load(tables, at + 6 * count), h + value * load(tables, at + 7 * count)
            store(products, (term * 8 + row) * 8, sums((a, b, c, d, e, f, g, h)))
