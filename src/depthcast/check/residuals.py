"""Point-to-plane residuals between pairs of depth images, and their normal equations.

A pair's nine unknowns are a twist of its motion, the logarithm of the focal length, and the
principal point in focal lengths.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from depthcast.check.agreement import SIDE_PX, Thumbnail, padded
from depthcast.sensing.sight import HIDDEN, sight
from depthcast.support.compiling import inlined, kernel

UNKNOWNS = 9
# As shares of depth. Residuals count as no less than the first, and no more than the second.
_FINEST, _COARSEST = 0.002, 0.25
_OCCLUDED = 0.15  # a point this far behind the surface is hidden
_CREASE = 0.03  # a pixel this far from its neighbours' mean lies on no plane


@dataclass(frozen=True, eq=False)
class Residuals:
    """For each pair."""

    judged: np.ndarray  # the share of its points
    log_sizes: np.ndarray  # summed over those, in the same unit
    hessians: np.ndarray
    gradients: np.ndarray

    @property
    def error(self) -> float:
        """The geometric mean, as a share of depth. A sensor's noise and a fault both scale it, whatever their size."""
        return float(np.exp(self.log_sizes.sum() / judged)) if (judged := self.judged.sum()) else _COARSEST


def surfaces_of(thumbnails: Sequence[Thumbnail]) -> np.ndarray:
    """(N, side, side, 4): depth, which is 0 at edges; its logarithm's slopes by column and row; and the slant.

    The slant turns a gap in depth into a distance from the plane. It assumes an ordinary lens and not the one being
    tried, or a longer lens would seem better just for making every surface look steeper.
    """
    surfaces = []
    for each in thumbnails:
        valid = (each.depth_m > 0).astype(np.float32)
        log_depth = np.log(np.where(valid, each.depth_m, 1))
        weight = cv2.blur(valid, (3, 3))
        smooth = cv2.blur(log_depth, (3, 3)) / np.maximum(weight, 0.01)
        is_rough = (valid * np.abs(smooth - log_depth) > _CREASE) | (weight < 0.01)
        is_edge = cv2.dilate(is_rough.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0
        by_u, by_v = (cv2.Sobel(smooth, -1, x, 1 - x, scale=1 / 8, borderType=cv2.BORDER_REPLICATE) for x in (1, 0))
        slant2 = 1 + (0.8 * max(valid.shape)) ** 2 * (by_u**2 + by_v**2)
        surfaces.append(np.dstack([np.where(is_edge, 0, each.depth_m), by_u, by_v, slant2]))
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
    """Residuals past `inlier` lose their say in the normal equations. With 0, those are not formed."""
    sums, systems = np.zeros((2, len(pairs))), np.zeros((len(pairs), UNKNOWNS, UNKNOWNS + 1))
    _accumulate(pixels, surfaces, pairs, motions, K, ray_power, float(inlier), sums, systems)
    return Residuals(sums[0] / pixels.shape[1], sums[1] / pixels.shape[1], systems[..., :-1], systems[..., -1])


@inlined
def _planar_share(ray2: float, ray_power: int) -> float:
    return 1.0 if ray_power == 0 else np.sqrt(1 / ray2 if ray_power > 0 else ray2)


@kernel
def _accumulate(
    pixels: np.ndarray,
    surfaces: np.ndarray,
    pairs: np.ndarray,
    motions: np.ndarray,
    K: np.ndarray,
    ray_power: int,
    inlier: float,
    sums: np.ndarray,
    systems: np.ndarray,
) -> None:
    row = np.zeros(UNKNOWNS + 1)
    for pair in range(len(pairs)):
        source, target, m = pairs[pair, 0], pairs[pair, 1], motions[pair]
        fx, fy, system = K[target, 0, 0], K[target, 1, 1], systems[pair]
        for point in range(pixels.shape[1]):
            # The point in the source is (a, b, 1) c, and in the target (x, y, 1) z.
            b = (pixels[source, point, 1] - K[source, 1, 2]) / K[source, 1, 1]
            a = (pixels[source, point, 0] - K[source, 0, 2] - K[source, 0, 1] * b) / K[source, 0, 0]
            source_ray2 = 1 + a * a + b * b
            c = pixels[source, point, 2] * _planar_share(source_ray2, ray_power)
            z = (m[2, 0] * a + m[2, 1] * b + m[2, 2]) * c + m[2, 3]
            if not z > 0:
                continue
            x = ((m[0, 0] * a + m[0, 1] * b + m[0, 2]) * c + m[0, 3]) / z
            y = ((m[1, 0] * a + m[1, 1] * b + m[1, 2]) * c + m[1, 3]) / z
            u, v = fx * x + K[target, 0, 1] * y + K[target, 0, 2] + 0.5, fy * y + K[target, 1, 2] + 0.5
            if not (0 <= u < SIDE_PX and 0 <= v < SIDE_PX and surfaces[target, int(v), int(u), 0] > 0):
                continue
            by_u, by_v = surfaces[target, int(v), int(u), 1], surfaces[target, int(v), int(u), 2]
            target_ray2 = 1 + x * x + y * y
            measured = surfaces[target, int(v), int(u), 0] * (1 + by_u * (u - int(u) - 0.5) + by_v * (v - int(v) - 0.5))
            measured *= _planar_share(target_ray2, ray_power)
            if sight(measured, z, _OCCLUDED * z) == HIDDEN:
                continue
            # The plane's normal, at a length that makes it the gradient of the gap, times z.
            nx, ny = by_u * fx - ray_power * x / target_ray2, by_v * fy - ray_power * y / target_ray2
            nz = -1 - nx * x - ny * y
            gap, slant2 = 2 * (measured - z) / (measured + z), surfaces[target, int(v), int(u), 3]
            size2 = gap * gap / slant2
            sums[0, pair] += 1
            sums[1, pair] += 0.5 * np.log(min(size2, _COARSEST**2) + _FINEST**2)
            if not inlier:
                continue

            row[0], row[1], row[2] = nx / z, ny / z, nz / z
            row[3], row[4], row[5] = y * nz - ny, nx - x * nz, x * ny - y * nx
            by_a = (m[0, 0] * nx + m[1, 0] * ny + m[2, 0] * nz) * c / z
            by_b = (m[0, 1] * nx + m[1, 1] * ny + m[2, 1] * nz) * c / z
            by_log_c = by_a * a + by_b * b + (m[0, 2] * nx + m[1, 2] * ny + m[2, 2] * nz) * c / z
            by_a, by_b = by_a - ray_power * by_log_c * a / source_ray2, by_b - ray_power * by_log_c * b / source_ray2
            row[6] = by_u * fx * x + by_v * fy * y - by_a * a - by_b * b
            row[7], row[8] = by_u * fx - by_a, by_v * fy - by_b
            row[UNKNOWNS] = gap
            weight = 1 / (slant2 * (1 + size2 / (inlier * inlier)) ** 2)
            for i in range(UNKNOWNS):
                weighted = weight * row[i]
                for j in range(UNKNOWNS + 1):
                    system[i, j] += weighted * row[j]
