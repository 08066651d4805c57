"""The maths of one Gaussian, written once for both back ends.

Only operators and a few functions of `math` appear here, with no branch on a Gaussian's values. So the same source
compiles for eight Gaussians in a CPU vector and for one in a CUDA thread. A comparison times a number selects it
or zero. Constants are float32, because a Python float would widen the arithmetic. `v_x` is the loss's gradient by x.
"""

import math
from typing import Any

from numba.extending import register_jitable
from numpy import float32

Real = Any  # a float32, or a vector of them
Reals = Any  # a tuple of those

ZERO, HALF, ONE, TWO = float32(0), float32(0.5), float32(1), float32(2)
BLUR_PX2 = float32(0.3)
NEAR_M, FAR_M = float32(0.01), float32(1e10)
ALPHA_CAP = float32(0.99)
LOG_ALPHA_MIN = float32(-math.log(255))
TRANSMITTANCE_STOP = float32(1e-4)
LOG2_E = float32(math.log2(math.e))
SH_C0 = float32(0.28209479177387814)
BETA1, BETA2, ADAM_EPS = 0.9, 0.999, 1e-15

shared = register_jitable(forceinline=True, error_model="numpy")


@shared
def dot(a: Reals, b: Reals) -> Real:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@shared
def combine(s: Real, a: Reals, t: Real, b: Reals) -> Reals:
    """s·a + t·b."""
    return s * a[0] + t * b[0], s * a[1] + t * b[1], s * a[2] + t * b[2]


@shared
def scaled(s: Real, a: Reals) -> Reals:
    return s * a[0], s * a[1], s * a[2]


@shared
def symmetric_times(m: Reals, a: Reals) -> Reals:
    """A symmetric matrix, given as xx, xy, xz, yy, yz, zz, times a vector."""
    return dot((m[0], m[1], m[2]), a), dot((m[1], m[3], m[4]), a), dot((m[2], m[4], m[5]), a)


@shared
def axes_of(quat_wxyz: Reals) -> Reals:
    """The rotation's three columns."""
    w, x, y, z = quat_wxyz
    return (
        (ONE - TWO * (y * y + z * z), TWO * (x * y + w * z), TWO * (x * z - w * y)),
        (TWO * (x * y - w * z), ONE - TWO * (x * x + z * z), TWO * (y * z + w * x)),
        (TWO * (x * z + w * y), TWO * (y * z - w * x), ONE - TWO * (x * x + y * y)),
    )


@shared
def scaled_axes(quat_wxyz: Reals, log_scale: Reals) -> Reals:
    a, b, c = axes_of(quat_wxyz)
    return scaled(math.exp(log_scale[0]), a), scaled(math.exp(log_scale[1]), b), scaled(math.exp(log_scale[2]), c)


@shared
def covariance_of(quat_wxyz: Reals, log_scale: Reals) -> Reals:
    a, b, c = scaled_axes(quat_wxyz, log_scale)
    x, y, z = (a[0], b[0], c[0]), (a[1], b[1], c[1]), (a[2], b[2], c[2])
    return dot(x, x), dot(x, y), dot(x, z), dot(y, y), dot(y, z), dot(z, z)


@shared
def log_scale_gradient(quat_wxyz: Reals, log_scale: Reals, v_covariance: Reals) -> Reals:
    """`v_covariance` is doubled, as `project_gradient` gives it."""
    a, b, c = scaled_axes(quat_wxyz, log_scale)
    return (
        dot(a, symmetric_times(v_covariance, a)),
        dot(b, symmetric_times(v_covariance, b)),
        dot(c, symmetric_times(v_covariance, c)),
    )


@shared
def log_opacity_of(logit: Real) -> Real:
    return min(logit, ZERO) - math.log(ONE + math.exp(-abs(logit)))


@shared
def logit_gradient(logit: Real, v_log_opacity: Real) -> Real:
    return v_log_opacity / (ONE + math.exp(logit))


@shared
def read_camera(row: Any) -> Reals:
    """Unpack a row of `layout.camera_row`."""
    return (
        ((row[0], row[1], row[2]), (row[3], row[4], row[5]), (row[6], row[7], row[8])),  # camera_from_world
        (row[9], row[10], row[11]),  # centre
        (row[12], row[13], row[14], row[15], row[16]),  # fx, skew, fy, cx, cy
        (row[17], row[18], row[19], row[20]),  # the Jacobian's limits on x/z and y/z
        (row[21], row[22]),  # the last column and row
    )


@shared
def offset_of(mean: Reals, camera: Reals) -> Reals:
    centre = camera[1]
    return mean[0] - centre[0], mean[1] - centre[1], mean[2] - centre[2]


@shared
def _linearise(mean: Reals, camera: Reals) -> Reals:
    """x/z, y/z, z, 1/z, and z times the rows of the Jacobian of the pixel by the world position."""
    right, down, forward = camera[0]
    fx, skew, fy, _, _ = camera[2]
    x_low, x_high, y_low, y_high = camera[3]
    offset = offset_of(mean, camera)
    z = dot(forward, offset)
    inverse_z = ONE / max(z, NEAR_M)
    x, y = dot(right, offset) * inverse_z, dot(down, offset) * inverse_z
    x_held, y_held = min(max(x, x_low), x_high), min(max(y, y_low), y_high)
    u_row = _less(combine(fx, right, skew, down), fx * x_held + skew * y_held, forward)
    return x, y, z, inverse_z, u_row, _less(scaled(fy, down), y_held, scaled(fy, forward))


@shared
def _less(a: Reals, t: Real, b: Reals) -> Reals:
    """a − t·b."""
    return a[0] - t * b[0], a[1] - t * b[1], a[2] - t * b[2]


@shared
def _conic(xx: Real, xy: Real, yy: Real) -> Reals:
    # Blurring makes the determinant at least this large; rounding may not.
    inverse = ONE / max(xx * yy - xy * xy, HALF * BLUR_PX2 * (xx + yy))
    return yy * inverse, -xy * inverse, xx * inverse


@shared
def project(mean: Reals, covariance: Reals, log_opacity: Real, camera: Reals) -> Reals:
    """Whether the splat reaches a pixel; its (u, v, z); its conic; and its box, as first and last column and row."""
    fx, skew, fy, cx, cy = camera[2]
    x, y, z, inverse_z, u_row, v_row = _linearise(mean, camera)
    along_u = symmetric_times(covariance, u_row)
    along_v = symmetric_times(covariance, v_row)
    shrink = inverse_z * inverse_z
    xx, xy = shrink * dot(u_row, along_u) + BLUR_PX2, shrink * dot(v_row, along_u)
    yy = shrink * dot(v_row, along_v) + BLUR_PX2
    u, v = fx * x + (skew * y + cx), fy * y + cy
    # Outside this box alpha is under 1/255, so a wider one would change nothing.
    reach2 = TWO * max(log_opacity - LOG_ALPHA_MIN, ZERO)
    half_width, half_height = math.sqrt(reach2 * xx), math.sqrt(reach2 * yy)
    left, right = max(_ceil(u - half_width), ZERO), min(-_ceil(-u - half_width), camera[4][0])
    top, bottom = max(_ceil(v - half_height), ZERO), min(-_ceil(-v - half_height), camera[4][1])
    in_range = (z >= NEAR_M) & (z <= FAR_M) & (reach2 > ZERO) & (half_width + half_height + abs(u) + abs(v) < FAR_M)
    return in_range & (left <= right) & (top <= bottom), (u, v, z), _conic(xx, xy, yy), (left, right, top, bottom)


_ROUNDER = float32(1.5 * 2**23)


@shared
def _ceil(x: Real) -> Real:
    """`math.ceil` gives an integer type. This stays a float, and is exact below 2²²."""
    nearest = (x + _ROUNDER) - _ROUNDER
    return nearest + (nearest < x) * ONE


@shared
def project_gradient(mean: Reals, covariance: Reals, camera: Reals, moments: Reals, v_z: Real) -> Reals:
    """v_mean, and twice v_covariance. `moments` sums v_log_alpha times dx, dy, dx², dx·dy and dy² over the pixels."""
    right, down, forward = camera[0]
    fx, skew, fy, _, _ = camera[2]
    x_low, x_high, y_low, y_high = camera[3]
    x, y, _, inverse_z, u_row, v_row = _linearise(mean, camera)
    along_u = symmetric_times(covariance, u_row)
    along_v = symmetric_times(covariance, v_row)
    shrink = inverse_z * inverse_z
    xx, xy, yy = dot(u_row, along_u), dot(v_row, along_u), dot(v_row, along_v)
    a, b, c = _conic(shrink * xx + BLUR_PX2, shrink * xy, shrink * yy + BLUR_PX2)
    sx, sy, sxx, sxy, syy = moments
    v_u, v_v = a * sx + b * sy, b * sx + c * sy

    # Twice the gradient by the 2D covariance is conic · second moments · conic.
    p, q, r, s = a * sxx + b * sxy, a * sxy + b * syy, b * sxx + c * sxy, b * sxy + c * syy
    g_xx, g_xy, g_yy = scaled(shrink, (p * a + q * b, p * b + q * c, r * b + s * c))
    first, second = combine(g_xx, u_row, g_xy, v_row), combine(g_xy, u_row, g_yy, v_row)
    top = combine(u_row[0], first, v_row[0], second)
    middle = combine(u_row[1], first, v_row[1], second)
    v_covariance = (top[0], top[1], top[2], middle[1], middle[2], u_row[2] * first[2] + v_row[2] * second[2])

    u_ahead, v_ahead = dot(along_u, forward), dot(along_v, forward)
    u_tilt, v_tilt = g_xx * u_ahead + g_xy * v_ahead, g_xy * u_ahead + g_yy * v_ahead
    v_x = fx * (v_u - ((x >= x_low) & (x <= x_high)) * u_tilt)
    v_y = skew * v_u + fy * v_v - ((y >= y_low) & (y <= y_high)) * (skew * u_tilt + fy * v_tilt)
    v_depth = v_z - inverse_z * (v_x * x + v_y * y + (g_xx * xx + g_xy * (xy + xy) + g_yy * yy))
    sideways = combine(v_x * inverse_z, right, v_y * inverse_z, down)
    return combine(ONE, sideways, v_depth, forward), v_covariance


@shared
def view_direction(mean: Reals, camera: Reals) -> Reals:
    """The unit vector from the camera to the mean, and the inverse of the distance."""
    offset = offset_of(mean, camera)
    distance: Real = math.sqrt(dot(offset, offset))
    inverse_distance = ONE / max(distance, NEAR_M)
    return scaled(inverse_distance, offset), inverse_distance


@shared
def view_direction_gradient(direction: Reals, inverse_distance: Real, v_direction: Reals) -> Reals:
    return combine(inverse_distance, v_direction, -inverse_distance * dot(direction, v_direction), direction)


_C1 = float32(math.sqrt(3 / (4 * math.pi)))
_C2_MIXED, _C2_ZONAL = float32(math.sqrt(15 / (4 * math.pi))), float32(math.sqrt(5 / (16 * math.pi)))
_C3_SECTORAL, _C3_XYZ = float32(math.sqrt(35 / (32 * math.pi))), float32(math.sqrt(105 / (4 * math.pi)))
_C3_TESSERAL, _C3_ZONAL = float32(math.sqrt(21 / (32 * math.pi))), float32(math.sqrt(7 / (16 * math.pi)))
_THREE, _FIVE = float32(3), float32(5)


@shared
def sh_term(index: int, direction: Reals) -> Reals:
    """Real spherical harmonic 1 to 15 in 3DGS's order and signs, and its gradient up to a radial part."""
    x, y, z = direction
    zero = ZERO * x
    one = zero + ONE
    if index == 1:
        factor, value, gradient = -_C1, y, (zero, one, zero)
    elif index == 2:
        factor, value, gradient = _C1, z, (zero, zero, one)
    elif index == 3:
        factor, value, gradient = -_C1, x, (one, zero, zero)
    elif index == 4:
        factor, value, gradient = _C2_MIXED, x * y, (y, x, zero)
    elif index == 5:
        factor, value, gradient = -_C2_MIXED, y * z, (zero, z, y)
    elif index == 6:
        factor, value, gradient = _C2_ZONAL, _THREE * z * z - ONE, (zero, zero, TWO * _THREE * z)
    elif index == 7:
        factor, value, gradient = -_C2_MIXED, x * z, (z, zero, x)
    elif index == 8:
        factor, value, gradient = _C2_MIXED, HALF * (x * x - y * y), (x, -y, zero)
    elif index == 9:
        factor, value = -_C3_SECTORAL, y * (_THREE * x * x - y * y)
        gradient = (TWO * _THREE * x * y, _THREE * (x * x - y * y), zero)
    elif index == 10:
        factor, value, gradient = _C3_XYZ, x * y * z, (y * z, x * z, x * y)
    elif index == 11:
        band = _FIVE * z * z - ONE
        factor, value, gradient = -_C3_TESSERAL, y * band, (zero, band, TWO * _FIVE * y * z)
    elif index == 12:
        factor, value = _C3_ZONAL, z * (_FIVE * z * z - _THREE)
        gradient = (zero, zero, _THREE * (_FIVE * z * z - ONE))
    elif index == 13:
        band = _FIVE * z * z - ONE
        factor, value, gradient = -_C3_TESSERAL, x * band, (band, zero, TWO * _FIVE * x * z)
    elif index == 14:
        spread = HALF * (x * x - y * y)
        factor, value, gradient = _C3_XYZ, z * spread, (x * z, -y * z, spread)
    else:
        factor, value = -_C3_SECTORAL, x * (x * x - _THREE * y * y)
        gradient = (_THREE * (x * x - y * y), -TWO * _THREE * x * y, zero)
    return factor * value, scaled(factor, gradient)


@shared
def base_color(sh_dc: Reals) -> Reals:
    """Colour from the constant term, before higher terms are added and the sum is clamped at zero."""
    return HALF + SH_C0 * sh_dc[0], HALF + SH_C0 * sh_dc[1], HALF + SH_C0 * sh_dc[2]


@shared
def where_positive(unclamped: Reals, values: Reals) -> Reals:
    """The clamp of a colour at zero, applied to that colour or to its gradient."""
    return (unclamped[0] > ZERO) * values[0], (unclamped[1] > ZERO) * values[1], (unclamped[2] > ZERO) * values[2]


@shared
def l1_gradient(residual: Real, weight: Real) -> Real:
    return (residual > ZERO) * weight - (residual < ZERO) * weight


_KEEP1, _TAKE1, _KEEP2, _TAKE2 = float32(BETA1), float32(1 - BETA1), float32(BETA2), float32(1 - BETA2)


@shared
def adam(value: Real, gradient: Real, first: Real, second: Real, step_size: Real, eps: Real) -> Reals:
    """The new value and moments. `layout.adam_schedule` folds both bias corrections into `step_size` and `eps`."""
    first = _KEEP1 * first + _TAKE1 * gradient
    second = _KEEP2 * second + _TAKE2 * gradient * gradient
    return value - step_size * first / (math.sqrt(second) + eps), first, second
