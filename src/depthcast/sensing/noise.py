"""One noise model a sensor. `sensing.fitting` finds it from how a capture's own frames agree."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from depthcast.geometry.view import View
from depthcast.sensing.sight import SIGMAS
from depthcast.support.compiling import inlined, lean_kernel

_ROOM_M = 2.0  # the depth that the prior is stated for; larger scenes are filmed with other sensors
_REACH_IN_DEPTHS = 3
STEEPEST, _TINY_M = np.float32(10), np.float32(1e-9)


@dataclass(frozen=True)
class Noise:
    """The σ of one reading along its ray, as other frames see it, so with the error of its pose.

    σ² = pose_m² + (share·z)² + (inverse_depth·z²)² + (pose_rad·z·slope)², where slope is the tangent of incidence.
    """

    pose_m: float  # the same at any range
    share: float  # of the depth, as time of flight errs
    inverse_depth: float  # in 1/m, as triangulation errs
    pose_rad: float  # how far aside a reading lies, by its pose and its pixel's width
    unsure_gain: float  # σ is so many times as large at a confidence of 0
    reach_m: float  # past this the sensor invents surfaces
    typical_m: float  # the median depth of the frames that it was fitted to
    overshoot: float = 0.05  # a share of the depth. Errors have long tails: a reading is seldom too far by more

    @classmethod
    def prior(cls, typical_m: float = _ROOM_M) -> "Noise":
        """For a sensor of which nothing is known but the size of its scene."""
        size_m = max(typical_m, _ROOM_M)
        return cls(0.0015 * typical_m, 0.005, 0.005 / size_m, 0.004, 3.0, _REACH_IN_DEPTHS * size_m, typical_m)

    def sigma_m(self, depth_m: Any, slope: Any = 0.0, confidence: Any = None) -> Any:
        """Of numbers or arrays."""
        relative2 = self.share**2 + (self.inverse_depth * depth_m) ** 2 + (self.pose_rad * slope) ** 2
        sigma_m = np.sqrt(self.pose_m**2 + relative2 * depth_m**2)
        return sigma_m if confidence is None else sigma_m * (1 + (self.unsure_gain - 1) * (1 - confidence))

    def slack_m(self, depth_m: Any, other_m: Any, slope: Any = 0.0) -> Any:
        """For `sights`: how far apart two readings of one surface may lie, taken from these two ranges."""
        return SIGMAS * np.hypot(self.sigma_m(depth_m, slope), self.sigma_m(other_m, slope))

    def __post_init__(self) -> None:
        if not all(0 <= value < math.inf for value in vars(self).values()) or not self.typical_m:
            raise ValueError("a noise model's numbers are finite, and not negative")


Noises = Mapping[str | None, Noise]  # by `View.sensor`


def sigma_image_m(view: View, noise: Noise) -> np.ndarray:
    """(H, W) float32 σ of each reading, by its range, incidence and confidence."""
    sigma_m: np.ndarray = noise.sigma_m(view.depth_m, slopes_of(view), view.confidence)
    return sigma_m


def slopes_of(view: View) -> np.ndarray:
    """(H, W) float32 tangents of incidence. Along each axis the gentler side counts, so an outline is no slope."""
    slopes, focal_px = np.empty(view.depth_m.shape, np.float32), view.camera.K[0, 0]
    reach = slope_reach_px(focal_px)
    _slopes(np.pad(view.depth_m, reach), reach, np.float32(focal_px / reach), slopes)
    return slopes


def slope_reach_px(focal_px: float) -> int:
    """Slopes are taken over about 1.5°, as between neighbouring pixels they would be noise."""
    return min(max(round(0.025 * focal_px), 1), 32)


@inlined
def gentler_step(own_m: Any, before_m: Any, after_m: Any) -> Any:
    """As a share of the depth. It is vast where both sides are missing."""
    return min(abs(own_m - before_m) / (before_m + _TINY_M), abs(own_m - after_m) / (after_m + _TINY_M))


@lean_kernel
def _slopes(padded_m: np.ndarray, reach: int, steps_a_radian: Any, slopes: np.ndarray) -> None:
    for y in range(slopes.shape[0]):
        above, level, below, row = padded_m[y, reach:], padded_m[y + reach], padded_m[y + 2 * reach, reach:], slopes[y]
        own, right = level[reach:], level[2 * reach :]
        for x in range(len(row)):
            across, down = gentler_step(own[x], level[x], right[x]), gentler_step(own[x], above[x], below[x])
            row[x] = min(np.sqrt(across * across + down * down) * steps_a_radian, STEEPEST) * np.float32(own[x] > 0)
