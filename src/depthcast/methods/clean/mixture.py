"""Each pixel's log depth as a mixture of two Laplace distributions: one for a near surface, and one for a far."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from depthcast.support.compiling import kernel
from depthcast.support.threads import parallel_map

_BLEND_GAP = 0.01  # surfaces closer than this are blended, and between others a pixel must choose
_NETWORK_GAIN = 0.8  # its errors come out this much smaller on real photos than it claims
_BAND_PIXELS = 50_000  # keeps NumPy's temporary arrays in the cache


@dataclass(frozen=True, eq=False)
class Mixture:
    near: np.ndarray
    far: np.ndarray
    near_error: np.ndarray
    far_error: np.ndarray
    log_odds: np.ndarray  # of the far surface

    @classmethod
    def of(cls, surfaces: np.ndarray, log_odds: np.ndarray, more_error: np.ndarray, size: tuple[int, int]) -> "Mixture":
        """From the network's outputs, and an error that is independent of theirs. All may be on other grids."""
        variance = cv2.resize(more_error**2, surfaces.shape[:0:-1])
        errors = np.sqrt(_NETWORK_GAIN**2 * np.exp(2 * surfaces[2:]) + variance)
        return cls(*parallel_map(lambda plane: cv2.resize(plane, size), [*surfaces[:2], *errors, log_odds]))

    def pin(self, pixels: np.ndarray, depth_m: np.ndarray) -> None:
        """Put both surfaces at a depth that is known."""
        self.near[pixels] = self.far[pixels] = np.log(depth_m[pixels])

    @property
    def size(self) -> tuple[int, int]:
        return self.near.shape[1], self.near.shape[0]

    def depth_and_uncertainty(self) -> tuple[np.ndarray, np.ndarray]:
        return self._in_bands(_depth_and_uncertainty)

    def bounds(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        """The central interval, widened where need be to hold the depth."""

        def of_band(near: np.ndarray, far: np.ndarray, *rest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            tail, depth_m = (1 - level) / 2, _depth_and_uncertainty(near, far, *rest)[0]
            low, high = _low_quantile(near, far, *rest, tail), -_low_quantile(-near, -far, *rest, tail)
            return np.minimum(np.exp(low.clip(-80)), depth_m), np.maximum(np.exp(high.clip(None, 80)), depth_m)

        return self._in_bands(of_band)

    def _in_bands(self, function: Callable[..., tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
        first, second, rows = np.empty_like(self.near), np.empty_like(self.near), _BAND_PIXELS // self.size[0] + 1

        def work(band: slice) -> None:
            first[band], second[band] = function(*(plane[band] for plane in vars(self).values()))

        parallel_map(work, [slice(top, top + rows) for top in range(0, len(first), rows)])
        return first, second


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def _depth_and_uncertainty(
    near: np.ndarray, far: np.ndarray, near_error: np.ndarray, far_error: np.ndarray, log_odds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    gap = far - near
    past_near = gap * _sigmoid(log_odds * (1 + (gap / _BLEND_GAP) ** 2))
    if_near = np.sqrt((np.exp(past_near) - 1) ** 2 + near_error**2)
    if_far = np.sqrt((np.exp(past_near - gap) - 1) ** 2 + far_error**2)
    return np.exp(near + past_near), if_near + _sigmoid(log_odds) * (if_far - if_near)


@kernel
def _laplace_below(z: float) -> float:
    return 0.5 * math.exp(z) if z < 0 else 1 - 0.5 * math.exp(-z)


@kernel
def _low_quantile(
    near: np.ndarray, far: np.ndarray, near_error: np.ndarray, far_error: np.ndarray, log_odds: np.ndarray, tail: float
) -> np.ndarray:
    """By bisection between the two surfaces' own quantiles."""
    quantiles, reach = np.empty_like(near), math.log(2 * tail)
    for y in range(near.shape[0]):
        for x in range(near.shape[1]):
            a, b, a_error, b_error = near[y, x], far[y, x], near_error[y, x], far_error[y, x]
            low, high = min(a + reach * a_error, b + reach * b_error), max(a + reach * a_error, b + reach * b_error)
            chance = 1 / (1 + math.exp(-log_odds[y, x]))
            while high - low > 0.1 * min(a_error, b_error):
                at = (low + high) / 2
                below = (1 - chance) * _laplace_below((at - a) / a_error) + chance * _laplace_below((at - b) / b_error)
                low, high = (at, high) if below < tail else (low, at)
            quantiles[y, x] = (low + high) / 2
    return quantiles
