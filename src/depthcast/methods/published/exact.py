"""The read-outs that the CAJU-3D reports define: R7, NEAR7, F7 and Core B. All depths are planar."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from depthcast.geometry.camera import Camera, pixel_rays, ray_lengths, relative_pose
from depthcast.geometry.fill import harmonic_fill
from depthcast.geometry.view import View, borrowed_color
from depthcast.methods.published.settings import NEAR_PX, NO_HIT_M
from depthcast.splat.gaussians import Rendering
from depthcast.support.compiling import kernel

COVERED_ALPHA = 0.5


@dataclass(frozen=True, eq=False)
class Reprojection:
    depth_m: np.ndarray  # R7
    hit: np.ndarray
    near: np.ndarray  # NEAR7
    color: np.ndarray  # of the nearest hit that has some; grey if none has


def reproject(
    views: Sequence[View], query: Camera, near_px: float = NEAR_PX, no_hit_m: float = NO_HIT_M
) -> Reprojection:
    shape = (query.height, query.width)
    distance2_m2, color = np.full(shape, np.inf), np.full((*shape, 3), np.nan, np.float32)
    for view in views:
        points = pixel_rays(view.camera) * view.depth_m[..., None]
        source_color = np.full(points.shape, np.nan, np.float32) if view.color is None else view.color.copy()
        _keep_nearest(points, source_color, relative_pose(query, view.camera), query.K, distance2_m2, color)
    hit, lengths = np.isfinite(distance2_m2), ray_lengths(query)
    if not hit.any():
        return Reprojection((no_hit_m / lengths).astype(np.float32), hit, hit.copy(), np.nan_to_num(color, nan=0.5))
    depth_m = (1 / harmonic_fill(lengths / np.sqrt(distance2_m2), hit)).astype(np.float32)
    gap_px, nearest = ndimage.distance_transform_edt(~hit, return_indices=True)
    color = color[tuple(nearest)]
    if (missing := np.isnan(color[..., 0])).any():
        color[missing] = borrowed_color(query, depth_m, views)[missing]
    return Reprojection(depth_m, hit, gap_px <= near_px, color)


@kernel
def _keep_nearest(
    points: np.ndarray,
    source_color: np.ndarray,
    query_from_source: np.ndarray,
    K: np.ndarray,
    distance2_m2: np.ndarray,
    color: np.ndarray,
) -> None:
    height, width = distance2_m2.shape
    m = query_from_source
    for row in range(points.shape[0]):
        for column in range(points.shape[1]):
            a, b, c = points[row, column, 0], points[row, column, 1], points[row, column, 2]
            z = m[2, 0] * a + m[2, 1] * b + m[2, 2] * c + m[2, 3]
            if c <= 0 or z <= 1e-6:
                continue
            x = m[0, 0] * a + m[0, 1] * b + m[0, 2] * c + m[0, 3]
            y = m[1, 0] * a + m[1, 1] * b + m[1, 2] * c + m[1, 3]
            u, v = (K[0, 0] * x + K[0, 1] * y) / z + K[0, 2], K[1, 1] * y / z + K[1, 2]
            # The allowance is for rounding, which would else drop a frame's border from its own camera.
            if -1e-9 <= u <= width - 1 + 1e-9 and -1e-9 <= v <= height - 1 + 1e-9:
                i, j = int(np.rint(v)), int(np.rint(u))
                if x * x + y * y + z * z < distance2_m2[i, j]:
                    distance2_m2[i, j] = x * x + y * y + z * z
                    for channel in range(3):
                        color[i, j, channel] = source_color[row, column, channel]


def covered_by(rendering: Rendering) -> np.ndarray:
    return rendering.alpha >= COVERED_ALPHA


def state_depth(rendering: Rendering, r7_m: np.ndarray) -> np.ndarray:
    """F7."""
    return np.where(covered_by(rendering), rendering.raw_depth_m / np.maximum(rendering.alpha, 1e-12), r7_m)


def state_color(rendering: Rendering, fallback: np.ndarray) -> np.ndarray:
    color = rendering.color / np.maximum(rendering.alpha, 1e-12)[..., None]
    return np.where(covered_by(rendering)[..., None], np.clip(color, 0, 1), fallback)


def core_b(r7_m: np.ndarray, f7_m: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(r7_m, 1e-6).astype(np.float64) * np.maximum(f7_m, 1e-6)).astype(np.float32)
