"""A frame as the map takes it: where it measured a surface, how well, and how far each ray is surely clear."""

from dataclasses import dataclass

import cv2
import numpy as np

from depthcast.geometry.camera import Camera, resized_camera
from depthcast.geometry.view import DEPTH_JUMP, View, capped_size
from depthcast.sensing.noise import Noise, slopes_of
from depthcast.sensing.sight import SIGMAS
from depthcast.support.compiling import lean_kernel

_PIXELS = 320 * 240
# Planes, in metres. DEPTH is 0 where there is no surface to believe, and CLEAR where a ray proves nothing.
# A reading within SCATTER of a known surface is that surface again.
DEPTH, SIGMA, SCATTER, CLEAR = range(4)
_SCATTER_SIGMAS = 3.5
# Sensors' errors have long tails, so free space ends at least this share of the depth before a surface,
_LEAST_MARGIN = 0.03
_LEAST_ASIDE_RAD, _MOST_ASIDE_RAD = 0.018, 0.04  # and keeps aside from an outline


@dataclass(frozen=True, eq=False)
class Readings:
    camera: Camera
    planes: np.ndarray  # (4, H, W) float32

    @classmethod
    def of(cls, view: View, noise: Noise, clears: bool = True) -> "Readings":
        view = _shrunk(view)
        depth_m, focal_px = view.depth_m, view.camera.K[0, 0]
        planes, slopes = np.zeros((4, *depth_m.shape), np.float32), slopes_of(view)
        facing_m = noise.sigma_m(depth_m, confidence=view.confidence)
        planes[DEPTH] = depth_m * (depth_m <= noise.reach_m)
        # The map looks a point up at its nearest pixel, which on a slope is another depth.
        planes[SIGMA] = np.sqrt(
            facing_m**2 + (np.float32(np.hypot(noise.pose_rad, 0.3 / focal_px)) * slopes * depth_m) ** 2
        )
        planes[SCATTER] = _SCATTER_SIGMAS * facing_m / np.maximum(slopes / 2, 1)
        _drop_flying(depth_m.copy(), facing_m, planes[DEPTH])
        if clears:
            aside_rad = np.clip(SIGMAS * noise.pose_rad, _LEAST_ASIDE_RAD, _MOST_ASIDE_RAD)
            ends_m = np.minimum(depth_m - np.maximum(SIGMAS * facing_m, _LEAST_MARGIN * depth_m), noise.reach_m)
            sure = depth_m > 0 if view.confidence is None else (depth_m > 0) & (view.confidence > 0)
            # A gap of a pixel or two is speckle. A wider one may be a dark thing.
            sure = cv2.morphologyEx(sure.view(np.uint8), cv2.MORPH_CLOSE, square(1)).view(bool)
            np.copyto(
                planes[CLEAR],
                least_near(ends_m * (depth_m > 0), int(np.clip(aside_rad * focal_px + 0.5, 1, 32))),
                where=sure,
            )
        return cls(view.camera, planes)


def square(reach: int) -> np.ndarray:
    return np.ones((2 * reach + 1, 2 * reach + 1), np.uint8)


def least_near(depth_m: np.ndarray, reach: int) -> np.ndarray:
    """The least depth within so many pixels, or infinity. 0 is missing."""
    least_m: np.ndarray = cv2.erode(
        np.where(depth_m != 0, depth_m, np.inf), square(reach), borderType=cv2.BORDER_REPLICATE
    )
    return least_m


def _shrunk(view: View) -> View:
    """Each pixel keeps its middle reading, unless a thin thing stands in front of that."""
    size = capped_size(view.camera, _PIXELS)
    if size == (view.camera.width, view.camera.height):
        return view
    nearest_m = least_near(view.depth_m, round(view.camera.width / size[0] / 2))
    depth_m, nearest_m, confidence = (
        None if image is None else cv2.resize(image, size, interpolation=cv2.INTER_NEAREST_EXACT)
        for image in (view.depth_m, nearest_m, view.confidence)
    )
    depth_m = np.where(nearest_m < (1 - 2 * DEPTH_JUMP) * np.where(depth_m, depth_m, np.inf), nearest_m, depth_m)
    return View(resized_camera(view.camera, *size), depth_m, confidence=confidence)


@lean_kernel
def _drop_flying(depth_m: np.ndarray, sigma_m: np.ndarray, kept_m: np.ndarray) -> None:
    """A flying pixel hangs between two surfaces, on a slope far steeper than either. A thin thing has no such slope."""
    height, width = depth_m.shape
    for down, across in ((0, 1), (1, 0)):
        for y in range(down, height - down):
            for x in range(across, width - across):
                own, before, after = depth_m[y, x], depth_m[y - down, x - across], depth_m[y + down, x + across]
                if (own - before) * (after - own) <= 0 or min(abs(own - before), abs(after - own)) < sigma_m[y, x]:
                    continue
                if own == 0 or before == 0 or after == 0:
                    continue
                outer = 0.0
                for side in (-1, 1):
                    a = depth_m[
                        min(max(y + 3 * side * down, 0), height - 1), min(max(x + 3 * side * across, 0), width - 1)
                    ]
                    b = depth_m[
                        min(max(y + 4 * side * down, 0), height - 1), min(max(x + 4 * side * across, 0), width - 1)
                    ]
                    outer = max(outer, abs(1 / a - 1 / b) if a > 0 and b > 0 else 0.0)
                if min(abs(1 / own - 1 / before), abs(1 / after - 1 / own)) > 2 * outer + 1.5 * sigma_m[y, x] / own**2:
                    kept_m[y, x] = 0
