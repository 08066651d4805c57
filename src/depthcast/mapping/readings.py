"""A frame as the map takes it: where it measured a surface, how well, and how far each ray is surely clear."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from depthcast.geometry.camera import Camera, resized_camera
from depthcast.geometry.view import DEPTH_JUMP, View, capped_size
from depthcast.sensing.noise import Noise, slopes_of
from depthcast.sensing.sight import SIGMAS
from depthcast.support.compiling import lean_kernel

_PIXELS = 320 * 240
# Planes, in metres. DEPTH is 0 where there is no surface to believe. A reading within SCATTER of a known surface is
# that surface again. A pixel's ray and those next to it pass up to THROUGH. With the widest margins, it is CLEAR.
DEPTH, SIGMA, SCATTER, THROUGH, CLEAR = range(5)
_SCATTER_SIGMAS = 3.5
_LEAST_MARGIN, _MOST_MARGIN = 0.03, 0.19  # of the depth
_SPECKLE_RAD = 0.012  # half the width of a gap in the depth that is speckle. A wider one may be a dark thing
_ASIDE_RAD = (0.015, 0.04)  # the least and the most
_OUTLINE_RAD = 0.022  # how far a sensor smears an outline
_OUTLINE_STEEPNESS = 1.8  # it is so many times as steep as a plane with the same rise


@dataclass(frozen=True, eq=False)
class Readings:
    camera: Camera
    planes: np.ndarray  # (5, H, W) float32
    depth_m: np.ndarray  # all that was read
    reach_m: float

    @classmethod
    def of(cls, view: View, noise: Noise, clears: bool = True) -> "Readings":
        view = _shrunk(view)
        depth_m, focal_px = np.array(view.depth_m), view.camera.K[0, 0]

        def pixels(angle_rad: float, least: int = 1) -> int:
            return min(max(round(angle_rad * focal_px), least), 32)

        planes, facing_m = np.empty((5, *depth_m.shape), np.float32), noise.sigma_m(depth_m, confidence=view.confidence)
        # The map looks a point up at its nearest pixel, which on a slope is at another depth.
        limits = np.array(
            [math.hypot(noise.pose_rad, 0.3 / focal_px), noise.overshoot, noise.typical_m, noise.reach_m], np.float32
        )
        _weigh(depth_m, facing_m, slopes_of(view), *_around(depth_m, pixels(_OUTLINE_RAD, 2)), *limits, planes)
        planes[THROUGH] = _least(planes[THROUGH], 1)
        planes[CLEAR] = _least(planes[CLEAR], pixels(min(max(SIGMAS * noise.pose_rad, _ASIDE_RAD[0]), _ASIDE_RAD[1])))
        sure = depth_m > 0 if view.confidence is None else (depth_m > 0) & (view.confidence > 0)
        if not (clears and sure.all()):
            sure = cv2.morphologyEx(sure.view(np.uint8), cv2.MORPH_CLOSE, square(pixels(_SPECKLE_RAD))) * clears
            np.copyto(planes[THROUGH:], 0, where=(sure == 0) | np.isinf(planes[THROUGH:]))
        return cls(view.camera, planes, depth_m, noise.reach_m)


def square(reach: int) -> np.ndarray:
    return np.ones((2 * reach + 1, 2 * reach + 1), np.uint8)


def least_near(depth_m: np.ndarray, reach: int) -> np.ndarray:
    """The least depth within so many pixels, or infinity. 0 is missing."""
    return _least(np.where(depth_m > 0, depth_m, np.inf), reach)


def _least(image: np.ndarray, reach: int) -> np.ndarray:
    least: np.ndarray = cv2.erode(image, square(reach), borderType=cv2.BORDER_REPLICATE)
    return least


def _around(depth_m: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The least and greatest depth near each pixel, and the rise in inverse depth if all were as its steepest step."""
    least_m, most_m = least_near(depth_m, 1), cv2.dilate(depth_m, square(1))
    rest = square(reach - 1)
    steepest = cv2.dilate(1 / least_m - 1 / np.maximum(most_m, least_m), rest)
    return _least(least_m, reach - 1), cv2.dilate(most_m, rest), steepest * np.float32(reach)


def _shrunk(view: View) -> View:
    """Each pixel keeps its middle reading, unless a thin thing stands in front of that."""
    size = capped_size(view.camera, _PIXELS)
    if size == (view.camera.width, view.camera.height):
        return view

    def sampled(image: np.ndarray) -> np.ndarray:
        small: np.ndarray = cv2.resize(image, size, interpolation=cv2.INTER_NEAREST_EXACT)
        return small

    depth_m = sampled(view.depth_m)
    nearest_m = sampled(least_near(view.depth_m, round(view.camera.width / size[0] / 2)))
    depth_m = np.where(nearest_m < (1 - 2 * DEPTH_JUMP) * np.where(depth_m, depth_m, np.inf), nearest_m, depth_m)
    confidence = None if view.confidence is None else sampled(view.confidence)
    return View(resized_camera(view.camera, *size), depth_m, confidence=confidence)


@lean_kernel
def _weigh(
    depth_m: np.ndarray,
    facing_m: np.ndarray,
    slopes: np.ndarray,
    least_m: np.ndarray,
    most_m: np.ndarray,
    steepest: np.ndarray,
    aside_rad: Any,
    overshoot: Any,
    typical_m: Any,
    reach_m: Any,
    planes: np.ndarray,
) -> None:
    """A flying pixel lies at an outline, and is neither the nearest there nor the farthest."""
    one, half = np.float32(1), np.float32(0.5)
    for y in range(depth_m.shape[0]):
        for x in range(depth_m.shape[1]):
            own, sigma, slope, least, most = depth_m[y, x], facing_m[y, x], slopes[y, x], least_m[y, x], most_m[y, x]
            margin = max(np.float32(SIGMAS) * sigma, np.float32(_LEAST_MARGIN) * own)
            at_outline = steepest[y, x] * least * most > np.float32(_OUTLINE_STEEPNESS) * (most - least)
            flies = at_outline & (least < own - margin) & (most > own + margin)
            planes[DEPTH, y, x] = np.float32(0) if flies | (own > reach_m) else own
            planes[SIGMA, y, x] = np.sqrt(sigma * sigma + (aside_rad * slope * own) * (aside_rad * slope * own))
            planes[SCATTER, y, x] = np.float32(_SCATTER_SIGMAS) * sigma / max(half * slope, one)
            planes[THROUGH, y, x] = min(own - margin, reach_m) if own > 0 else np.float32(np.inf)
            margin = max(margin, min(overshoot * max(own / typical_m, one), np.float32(_MOST_MARGIN)) * own)
            planes[CLEAR, y, x] = min(own - margin, reach_m) if own > 0 else np.float32(np.inf)
