"""`auto`'s error bars at a query: the calibrated errors and reaches, held to what the geometry allows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from depthcast.geometry.camera import Camera
from depthcast.methods.auto.calibration import reaches_at
from depthcast.methods.auto.enlarge import Enlarged

# A bound passes the range of depths that the views measured by a factor of at most (1 − level)^−leeway.
_LEEWAYS = (0.1, 0.6)  # beside measured surface, and deep in a hole or in unseen space
# The network never sees where an outline falls among the fine pixels, so one beside it may lie on the other surface.
_OTHER_SURFACE_CHANCE = 0.2
_OUTLINE_RATIO, _MAX_OUTLINE_PX = 1.1, 32


@dataclass(frozen=True, eq=False)
class ErrorBars:
    # On the network's grid:
    predicted: np.ndarray
    spans: np.ndarray  # (2, h, w) log depth down to the nearest measurement, and up to the farthest
    leeway: np.ndarray
    # On the query's:
    origins: np.ndarray  # flat indices into the network's grid
    depth_m: np.ndarray
    front_m: np.ndarray  # the nearer surface across an outline; the pixel's own depth where there is none
    back_m: np.ndarray

    @classmethod
    def of(
        cls, depth_m: np.ndarray, predicted: np.ndarray, unknown: np.ndarray, nearest_m: float, farthest_m: float
    ) -> "ErrorBars":
        spans = np.maximum(np.log([depth_m / nearest_m, farthest_m / depth_m]), 0)
        leeway = _LEEWAYS[0] + (_LEEWAYS[1] - _LEEWAYS[0]) * unknown
        kept_m = depth_m.copy()  # the caller may write to its own
        return cls(predicted, spans, leeway, np.arange(depth_m.size).reshape(depth_m.shape), kept_m, kept_m, kept_m)

    def enlarged(self, large: Enlarged, query: Camera, frames: Sequence[Camera]) -> "ErrorBars":
        """An outline is known to half a pixel of the frames."""
        zoom = query.K[0, 0] / max(frame.K[0, 0] for frame in frames)
        side_px = 2 * min(math.ceil(zoom / 2), _MAX_OUTLINE_PX) + 1
        depth_m, square = large.depth_m.copy(), np.ones((side_px, side_px), np.uint8)
        front_m, back_m = cv2.erode(depth_m, square), cv2.dilate(depth_m, square)
        front_m = np.where(depth_m > _OUTLINE_RATIO * front_m, front_m, depth_m)
        back_m = np.where(back_m > _OUTLINE_RATIO * depth_m, back_m, depth_m)
        return replace(self, origins=large.origins, depth_m=depth_m, front_m=front_m, back_m=back_m)

    def uncertainty(self) -> np.ndarray:
        error_if_other = np.maximum(self.depth_m / self.front_m - 1, 1 - self.depth_m / self.back_m)
        return np.maximum(self.predicted[0].take(self.origins), _OTHER_SURFACE_CHANCE * error_if_other)

    def bounds(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        # The network's reaches are exponentials, which run away at a few pixels.
        below, above = np.minimum(reaches_at(self.predicted, level), self.spans - self.leeway * math.log1p(-level))
        low_m, high_m = (self.depth_m * np.exp(reach).take(self.origins) for reach in (-below, above))
        if level < 1 - _OTHER_SURFACE_CHANCE:
            return low_m, high_m
        return np.minimum(low_m, self.front_m), np.maximum(high_m, self.back_m)
