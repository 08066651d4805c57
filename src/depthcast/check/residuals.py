"""Point-to-plane residuals between many pairs of depth images, and their normal equations, by tracking's kernel.

A pair's nine unknowns are a twist of its motion, the logarithm of the focal length, and the principal point in focal
lengths.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from depthcast.check.agreement import Thumbnail, lifted, padded
from depthcast.sensing.sight import HIDDEN, sights
from depthcast.tracking import residuals as rows
from depthcast.tracking.blocks import camera_rows
from depthcast.tracking.pyramid import lens_of

UNKNOWNS = 9
# As shares of depth. Residuals count as no less than the first, and no more than the second.
_FINEST, _COARSEST = 0.002, 0.25
_OCCLUDED = 0.15  # a point this far behind the surface is hidden
_CREASE = 0.03  # a pixel this far from its neighbours' mean lies on no plane
_USUAL_FOCAL = 0.8  # in lengths of the image's longer side


@dataclass(frozen=True, eq=False)
class Residuals:
    """For each pair."""

    judged: np.ndarray  # the share of its points
    log_sizes: np.ndarray  # summed over those, in the same unit
    systems: np.ndarray  # (P, UNKNOWNS, UNKNOWNS + 1): the Hessian, then the gradient

    @property
    def error(self) -> float:
        """The geometric mean, as a share of depth. A sensor's noise and a fault both scale it, whatever their size."""
        return float(np.exp(self.log_sizes.sum() / judged)) if (judged := self.judged.sum()) else _COARSEST


def surfaces_of(thumbnails: Sequence[Thumbnail]) -> np.ndarray:
    """Texels with no variance or contrast, and no depth at edges. Unlike tracking's, they keep the sensor's noise."""
    surfaces = []
    for each in thumbnails:
        valid = (each.depth_m > 0).astype(np.float32)
        log_depth = np.log(np.where(valid, each.depth_m, 1))
        weight = cv2.blur(valid, (3, 3))
        smooth = cv2.blur(log_depth, (3, 3)) / np.maximum(weight, 0.01)
        is_rough = (valid * np.abs(smooth - log_depth) > _CREASE) | (weight < 0.01)
        has_depth = 1 - cv2.dilate(is_rough.astype(np.float32), np.ones((3, 3), np.uint8))
        inverse, blank = np.exp(-np.where(valid, log_depth, smooth)), np.zeros_like(valid)
        slopes = (cv2.Sobel(smooth, -1, x, 1 - x, scale=-1 / 8, borderType=cv2.BORDER_REPLICATE) for x in (1, 0))
        surfaces.append(cv2.merge([inverse, *(inverse * slope for slope in slopes), *[blank] * 4, has_depth]))
    return padded(surfaces)


def residuals_of(
    pixels: np.ndarray,
    surfaces: np.ndarray,
    pairs: np.ndarray,
    motions: np.ndarray,
    K: np.ndarray,
    ray_power: int = 0,
    inlier: float = 0,
) -> Residuals:
    """`pixels` fill whole vectors. Residuals past `inlier` lose their say; with 0, no normal equations are formed."""
    sources, targets = pairs.T
    points_m = lifted(pixels, K).swapaxes(1, 2).astype(np.float32)
    points = np.zeros((len(pairs), rows.POINT_ROWS, pixels.shape[1]), np.float32)
    points[:, :3], points[:, rows.POINT_RATIO] = (points_m * _planar_shares(points_m, ray_power))[sources], 1
    # The kernel's σ over that of a facing surface is the slant, which turns a gap in depth into a distance from the
    # plane. It assumes a usual lens, or a longer one would seem better just for making every surface look steeper.
    facing_sigma = rows.PIXEL_SIGMA / (_USUAL_FOCAL * max(surfaces.shape[1:3]))
    points[:, rows.POINT_VARIANCE] = facing_sigma**2
    if ray_power:  # the ratio that a point's depth should then have to the target's reading
        points[:, [rows.POINT_RATIO]] = _planar_shares(
            motions[:, :3, :3] @ points[:, :3] + motions[:, :3, 3:], ray_power
        )
    tables = rows.depth_tables(points, surfaces, lens_of(K), targets, motions, (inlier or 1) / facing_sigma)

    expected, ratios = tables[:, rows.SOURCE], tables[:, rows.TARGET]
    judged = (tables[:, rows.COUNTED] > 0) & (sights(expected, ratios, _OCCLUDED * ratios) != HIDDEN)
    sizes2 = (2 * facing_sigma * tables[:, rows.ERROR] / ((expected + ratios) * tables[:, rows.SIGMA] + 1e-12)) ** 2
    log_sizes = judged * np.log(np.minimum(sizes2, _COARSEST**2) + _FINEST**2) / 2
    systems = np.zeros((len(pairs), UNKNOWNS, UNKNOWNS + 1))
    if inlier:
        twist = 2 * tables[:, rows.MEAN_JACOBIAN : rows.RESIDUAL]  # a lone point has no gradient to add to the mean
        lens = camera_rows(twist[:, :3], points[:, :3], motions)[:, :3]
        jacobians = np.concatenate([twist, lens, tables[:, rows.RESIDUAL, None]], 1)
        # A misreading leaves more outliers than tracking meets, so they fade faster than by the kernel's weights.
        weights = judged * (inlier**4 / 4 / (inlier**2 + sizes2))
        systems[:] = (jacobians[:, :-1] * weights[:, None]) @ jacobians.swapaxes(1, 2)
    return Residuals(judged.mean(1), log_sizes.mean(1, np.float64), systems)


def _planar_shares(points_m: np.ndarray, ray_power: int) -> np.ndarray:
    """(N, 1, n), for (N, 3, n) points: what turns a reading in their direction into planar depth."""
    cosines2 = (points_m[:, 2:] ** 2 + 1e-12) / (points_m**2 + 1e-12).sum(1, keepdims=True)
    return cosines2 ** (ray_power / 2)
