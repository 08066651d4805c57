"""Normals of clean depth at its own size: smooth on a surface, and sharp at its outline."""

import numpy as np

from depthcast.geometry.camera import Camera, pixel_rays
from depthcast.geometry.normals import normals_of
from depthcast.geometry.view import DEPTH_JUMP
from depthcast.support.compiling import kernel
from depthcast.support.threads import parallel_map

_REACH = 0.004  # of the smoothing, as a share of the image's longer side. Finer slopes are mostly noise
# As tangents of incidence: a steeper step is an outline; and from here on it counts less, as it may be one's foot.
_OUTLINE_TAN, _STEEP_TAN = 25, 2


def normal_map(depth_m: np.ndarray, camera: Camera) -> np.ndarray:
    """(H, W, 3) float32 unit normals that face the camera, in its axes. The depth has no holes."""
    inverse, keep = 1 / depth_m, np.exp(-1 / (_REACH * max(depth_m.shape)))
    steps = [np.diff(inverse, axis=axis, append=np.float32(0)) for axis in (1, 0)]
    tangents = [np.abs(step) * depth_m * np.float32(camera.K[n, n]) for n, step in enumerate(steps)]
    links = [tangent < min(_OUTLINE_TAN, DEPTH_JUMP * camera.K[0, 0]) for tangent in tangents]

    def slope(axis: int) -> np.ndarray:
        weights = links[axis] / (1 + np.square(np.square(tangents[axis] / _STEEP_TAN)))
        sums = np.dstack([steps[axis] * weights, weights])
        _spread_along_links(sums, links[0], links[1], np.float32(keep))
        return sums[..., 0] / (sums[..., 1] + np.float32(1e-12)) * depth_m

    return -normals_of(camera, pixel_rays(camera).astype(np.float32), *parallel_map(slope, range(2)))


@kernel
def _spread_along_links(sums: np.ndarray, to_right: np.ndarray, to_below: np.ndarray, keep: float) -> None:
    """A recursive filter that stops at outlines (Gastal and Oliveira, 2011). A second round smooths its streaks."""
    height, width = to_right.shape
    for _ in range(2):
        for y in range(height):
            for step in (1, -1):
                for x in range(1, width) if step > 0 else range(width - 2, -1, -1):
                    share = keep * to_right[y, min(x, x - step)]
                    for plane in range(2):
                        sums[y, x, plane] += share * (sums[y, x - step, plane] - sums[y, x, plane])
        for step in (1, -1):
            for y in range(1, height) if step > 0 else range(height - 2, -1, -1):
                for x in range(width):
                    share = keep * to_below[min(y, y - step), x]
                    for plane in range(2):
                        sums[y, x, plane] += share * (sums[y - step, x, plane] - sums[y, x, plane])
