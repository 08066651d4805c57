"""The rasteriser and TTT in plain float64 NumPy: slow, readable, and sharing no maths with the kernels.

Every Gaussian is evaluated at every pixel, so keep scenes tiny. Gradients come from the complex step: for an
analytic f, Im f(x + ih) / h is f'(x) to rounding. Each decision looks at real parts only, which holds it fixed.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.polynomial import Legendre
from scipy.spatial.transform import Rotation
from scipy.special import factorial

from depthcast.geometry.camera import Camera
from depthcast.geometry.view import View, median_depth_m
from depthcast.splat.gaussians import Gaussians, Rendering

TRAINED = ("means_m", "log_scales", "opacity_logits", "sh")


def _sh_basis(directions: np.ndarray, terms: int) -> np.ndarray:
    """(N, terms) real spherical harmonics, with the Condon-Shortley phase."""
    x, y, z = directions.T
    cosines, sines = [np.ones_like(x)], [np.zeros_like(x)]  # the two parts of (x + iy)^m
    for _ in range(3):
        cosines, sines = [*cosines, x * cosines[-1] - y * sines[-1]], [*sines, x * sines[-1] + y * cosines[-1]]
    columns = []
    for degree in range(round(terms**0.5)):
        for order in range(-degree, degree + 1):
            m = abs(order)
            norm = np.sqrt(
                (2 - (m == 0)) * (2 * degree + 1) / (4 * np.pi) * factorial(degree - m) / factorial(degree + m)
            )
            columns.append((-1) ** m * norm * Legendre.basis(degree).deriv(m)(z) * (sines if order < 0 else cosines)[m])
    return np.stack(columns, 1)


def _clip(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return np.where(values.real < low, low, np.where(values.real > high, high, values))


def render(gaussians: Gaussians, camera: Camera) -> Rendering:
    return render_moved(gaussians, camera, np.zeros((len(gaussians), 3)), np.zeros((len(gaussians), 3)))[0]


def render_moved(
    gaussians: Gaussians, camera: Camera, shifts_m: np.ndarray, turns: np.ndarray
) -> tuple[Rendering, np.ndarray]:
    """Also gives the light that passes all, which is 0 where a pixel stopped.

    Each is drawn shifted, but keeps its depth and colour; and turned about its own axes, to first order.
    """
    gaussians = _widened(gaussians)
    camera_from_world = camera.world_from_camera[:3, :3].T
    offsets = gaussians.means_m - camera.world_from_camera[:3, 3]
    depths_m, shown = offsets @ camera_from_world[2], (offsets + shifts_m) @ camera_from_world.T
    order = [index for index in np.argsort(depths_m.real, kind="stable") if 0.01 <= shown[index, 2].real <= 1e10]
    gaussians, offsets, depths_m = gaussians.subset(np.array(order, int)), offsets[order], depths_m[order]
    height, width, z = camera.height, camera.width, shown[order, 2]
    if not order:
        nothing = np.zeros((height, width))
        return Rendering(np.zeros((height, width, 3)), nothing, nothing), 1 - nothing

    slopes = shown[order, :2] / z[:, None]
    jacobians = np.zeros((len(z), 2, 3), z.dtype)
    for axis, size in enumerate((width, height)):
        focal, middle = camera.K[axis, axis], camera.K[axis, 2] + 0.5
        margin = 0.3 * size / (2 * focal)
        jacobians[:, axis, axis] = 1 / z
        jacobians[:, axis, 2] = -_clip(slopes[:, axis], -middle / focal - margin, (size - middle) / focal + margin) / z
    turned = np.eye(3) + np.cross(np.eye(3), turns[order, None])
    axes = Rotation.from_quat(gaussians.quats_wxyz[:, [1, 2, 3, 0]]).as_matrix() @ turned
    axes = axes * np.exp(gaussians.log_scales)[:, None]
    axes_px = camera.K[:2, :2] @ jacobians @ camera_from_world @ axes
    conics = np.linalg.inv(axes_px @ axes_px.transpose(0, 2, 1) + 0.3 * np.eye(2))
    centres_px = slopes @ camera.K[:2, :2].T + camera.K[:2, 2]

    directions = offsets / np.sqrt((offsets**2).sum(1, keepdims=True))
    basis = _sh_basis(directions, gaussians.sh.shape[1])
    colors = _clip(0.5 + np.einsum("nk,nkc->nc", basis, gaussians.sh), 0, np.inf)

    dx = np.arange(width) - centres_px[:, 0, None, None]
    dy = np.arange(height)[:, None] - centres_px[:, 1, None, None]
    xx, xy, yy = (conics[:, row, column, None, None] for row, column in ((0, 0), (0, 1), (1, 1)))
    opacities = 1 / (1 + np.exp(-gaussians.opacity_logits))
    alphas = _clip(opacities[:, None, None] * np.exp(-0.5 * (xx * dx**2 + 2 * xy * dx * dy + yy * dy**2)), 0, 0.99)
    alphas = np.where(alphas.real < 1 / 255, 0, alphas)
    after = np.cumprod(1 - alphas, 0)
    weights = np.where(after.real > 1e-4, alphas * after / (1 - alphas), 0)
    color, raw_depth_m = np.einsum("nhw,nc->hwc", weights, colors), np.einsum("nhw,n->hw", weights, depths_m)
    return Rendering(color, weights.sum(0), raw_depth_m), np.where(after[-1].real > 1e-4, after[-1], 0)


def loss(gaussians: Gaussians, views: Sequence[View]) -> complex:
    depth_errors, color_errors = [], []
    for view in views:
        rendering, valid = render(gaussians, view.camera), view.depth_m > 0
        depth_errors.append((rendering.raw_depth_m[valid] - view.depth_m[valid]) / view.depth_m[valid])
        if view.color is not None:
            color_errors.append((rendering.color - view.color).ravel())
    depth, color = np.concatenate(depth_errors), np.concatenate(color_errors or [np.zeros(1)])
    return (np.sign(depth.real) * depth).mean() + 0.5 * (np.sign(color.real) * color).mean()


def gradients(gaussians: Gaussians, views: Sequence[View]) -> dict[str, np.ndarray]:
    result = {}
    for name in TRAINED:
        values = getattr(gaussians, name)
        result[name] = np.zeros(values.shape)
        for index in np.ndindex(values.shape):
            nudged = {key: getattr(gaussians, key).astype(complex) for key in TRAINED}
            nudged[name][index] += 1e-30j
            result[name][index] = loss(replace(gaussians, **nudged), views).imag / 1e-30
    return result


def train(gaussians: Gaussians, views: Sequence[View], steps: int) -> Gaussians:
    sh_rates = np.where(np.arange(gaussians.sh.shape[1]) == 0, 2.5e-3, 1.25e-4)[:, None]
    rates: dict[str, Any] = dict(zip(TRAINED, (1.6e-4 * median_depth_m(views), 5e-3, 2.5e-2, sh_rates), strict=True))
    first = {name: np.zeros(getattr(gaussians, name).shape) for name in TRAINED}
    second = dict(first)
    for step in range(1, steps + 1):
        stepped = {}
        for name, gradient in gradients(gaussians, views).items():
            first[name] = 0.9 * first[name] + 0.1 * gradient
            second[name] = 0.999 * second[name] + 0.001 * gradient**2
            direction = first[name] / (1 - 0.9**step) / (np.sqrt(second[name] / (1 - 0.999**step)) + 1e-15)
            stepped[name] = getattr(gaussians, name) - rates[name] * direction
        gaussians = replace(gaussians, **stepped)
    return gaussians


def _widened(gaussians: Gaussians) -> Gaussians:
    return Gaussians(**{name: a.astype(np.result_type(a, np.float64)) for name, a in gaussians.arrays().items()})
