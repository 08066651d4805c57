"""What training a whole capture adds to splat/maths.py, under the same rules, and for both back ends."""

import math
from typing import Any

from numpy import float32, int32

from depthcast.splat.maths import (
    HALF,
    NEAR_M,
    ONE,
    TWO,
    Real,
    Reals,
    axes_of,
    combine,
    dot,
    offset_of,
    scaled,
    shared,
    symmetric_times,
)
from depthcast.splat.training.lesson import COLOR_WEIGHT, DEPTH_WEIGHT, KNEE, SSIM_WEIGHT, TO_DEPTH

_SSIM_C1, _SSIM_C2 = float32(1e-4), float32(9e-4)
WINDOW = 4  # SSIM's are blocks of this side. Each step lays them elsewhere, so on average they slide.
SHARE = float32(1 / WINDOW**2)
_BURNT_OUT = float32(250)
_KEEP1, _KEEP2, _EPS = float32(0.8), float32(0.99), float32(1e-12)


@shared
def _affine(row: Any, first: int, p: Reals) -> Reals:
    """A 3×4 matrix, stored column by column, times (p, 1)."""
    x, y = (row[first], row[first + 1], row[first + 2]), (row[first + 3], row[first + 4], row[first + 5])
    z = row[first + 6], row[first + 7], row[first + 8]
    moved = combine(ONE, combine(p[0], x, p[1], y), p[2], z)
    return moved[0] + row[first + 9], moved[1] + row[first + 10], moved[2] + row[first + 11]


@shared
def _transposed(row: Any, first: int, v: Reals) -> Reals:
    x, y = (row[first], row[first + 1], row[first + 2]), (row[first + 3], row[first + 4], row[first + 5])
    return dot(x, v), dot(y, v), dot((row[first + 6], row[first + 7], row[first + 8]), v)


@shared
def warped(mean: Reals, camera: Reals, warp: Any) -> Reals:
    """Where the photo shows the mean; its planar depth before that; and when the shutter reached it, as y/z."""
    offset = offset_of(mean, camera)
    z = max(dot(camera[0][2], offset), NEAR_M)
    time = min(max(dot(camera[0][1], offset) / z, camera[3][2]), camera[3][3])
    return combine(ONE, mean, ONE, combine(ONE, _affine(warp, 0, offset), time, _affine(warp, 12, offset))), z, time


@shared
def warp_gradient(mean: Reals, camera: Reals, warp: Any, v_warped: Reals, v_z: Real) -> Reals:
    """v_mean."""
    _, down, forward = camera[0]
    _, z, time = warped(mean, camera, warp)
    rolling = (time > camera[3][2]) & (time < camera[3][3])
    v_y = rolling * (dot(_affine(warp, 12, offset_of(mean, camera)), v_warped) / z)
    bent = combine(ONE, _transposed(warp, 0, v_warped), time, _transposed(warp, 12, v_warped))
    return combine(ONE, combine(ONE, v_warped, ONE, bent), ONE, combine(v_y, down, v_z - v_y * time, forward))


@shared
def turn_gradient(quat_wxyz: Reals, log_scale: Reals, v_covariance: Reals) -> Reals:
    """By a turn about each of the Gaussian's own axes. `v_covariance` is doubled, as `project_gradient` gives it."""
    a, b, c = axes_of(quat_wxyz)
    aa, bb, cc = math.exp(TWO * log_scale[0]), math.exp(TWO * log_scale[1]), math.exp(TWO * log_scale[2])
    by_a, by_b = symmetric_times(v_covariance, a), symmetric_times(v_covariance, b)
    return (bb - cc) * dot(by_b, c), (cc - aa) * dot(by_a, c), (aa - bb) * dot(by_a, b)


@shared
def turned(quat_wxyz: Reals, turn: Reals) -> Reals:
    """After a small turn about its own axes."""
    (w, x, y, z), (a, b, c) = quat_wxyz, scaled(HALF, turn)
    w, x, y, z = (
        w - x * a - y * b - z * c,
        x + w * a + y * c - z * b,
        y + w * b + z * a - x * c,
        z + w * c + x * b - y * a,
    )
    shrink = ONE / math.sqrt(w * w + x * x + y * y + z * z)
    return shrink * w, shrink * x, shrink * y, shrink * z


@shared
def size_of(covariance: Reals) -> Real:
    """A disc's σ."""
    return math.sqrt(HALF * (covariance[0] + covariance[3] + covariance[5]))


@shared
def ageing(age: Real) -> Real:
    """The growth of Adam's bias correction. Each Gaussian has its own, since only those in sight take a step."""
    return (ONE - _KEEP2) * (ONE - age)


@shared
def adam_change(gradient: Real, first: Real, second: Real, step_size: Real) -> Reals:
    """The change and the new moments. Its memory is shorter than the published one, as a run has few steps."""
    first = first + (ONE - _KEEP1) * (gradient - first)
    second = second + (ONE - _KEEP2) * (gradient * gradient - second)
    return -step_size * first / (math.sqrt(second) + _EPS), first, second


@shared
def depth_pixel(row: Any, x: Real, y: Real, shape: Any) -> Any:
    """The column and row of the depth image that a pixel of the window shows."""
    u = row[TO_DEPTH] * x + (row[TO_DEPTH + 1] * y + row[TO_DEPTH + 2] + HALF)
    v = row[TO_DEPTH + 3] * x + (row[TO_DEPTH + 4] * y + row[TO_DEPTH + 5] + HALF)
    return min(max(int32(u), 0), shape[1] - 1), min(max(int32(v), 0), shape[0] - 1)


@shared
def _soft_l1(residual: Real, knee: Real) -> Reals:
    """A loss that is a square inside the knee and a line outside, and its slope."""
    length = math.sqrt(residual * residual + knee * knee)
    return length - knee, residual / length


@shared
def depth_loss(row: Any, residual_m: Real, precision: Real) -> Reals:
    """A pixel's loss, and its gradient."""
    loss, slope = _soft_l1(residual_m * precision, ONE)
    return row[DEPTH_WEIGHT] * loss, row[DEPTH_WEIGHT] * slope * precision


@shared
def compared(drawn: Real, byte: Real, gain: Real) -> Reals:
    """The drawn colour, the photo's, and whether the first counts: a burnt-out pixel may be any brighter."""
    photo = byte * gain
    live = (byte < _BURNT_OUT) | (drawn < photo)
    return photo + live * (drawn - photo), photo, live


@shared
def color_loss(row: Any, x: Real, y: Real, window: Reals) -> Reals:
    """The loss of a pixel that is `x` and should be `y`, and the gradient of its whole window's loss by `x`.

    `window` holds the means of both, the sum of their variances, and their covariance.
    """
    mean_x, mean_y, variances, covariance = window
    by_means, by_variances = ONE / (mean_x * mean_x + mean_y * mean_y + _SSIM_C1), ONE / (variances + _SSIM_C2)
    light, structure = (TWO * mean_x * mean_y + _SSIM_C1) * by_means, (TWO * covariance + _SSIM_C2) * by_variances
    v_ssim = structure * by_means * (mean_y - light * mean_x)
    v_ssim += light * by_variances * (y - mean_y - structure * (x - mean_x))
    loss, slope = _soft_l1(x - y, row[KNEE])
    weight, ssim_weight = row[COLOR_WEIGHT], row[SSIM_WEIGHT]
    return weight * loss + ssim_weight * (ONE - light * structure), weight * slope - TWO * ssim_weight * v_ssim
