"""Error bars, corrected on the capture itself.

The network ranks errors well on any sensor, but their size depends on the sensor. So each of a few input frames is
predicted from the others, and the claims are scaled until they match. Small claims (a sensor's noise) and large ones
(holes) are off by different factors, so the factor is a curve over the claim's size.
"""

from dataclasses import dataclass

import numpy as np

from depthcast.models.auto import LEVELS

_KNOTS = np.log([0.003, 0.012, 0.05, 0.25])
_PIXELS_A_TRIAL = 3000
# With no trial, claims are widened by this much: the network has met generated sensors only.
_PRIOR_FACTOR = 1.3
# The prior counts as this many frames at each knot. Errors in holes come in large patches, so they teach slowly.
_PRIOR_FRAMES = np.array([0.05, 0.1, 0.2, 0.5])
_FACTOR_RANGE = (0.3, 30.0)


def trial_of(depth_m: np.ndarray, claims: np.ndarray, truth_m: np.ndarray) -> np.ndarray:
    """(2 + levels, N) for a sample of pixels: the claim, the error, and the factor that each interval needed."""
    valid = np.flatnonzero(truth_m)
    valid = valid[(np.arange(min(_PIXELS_A_TRIAL, len(valid))) * 0.6180339887498949 % 1 * len(valid)).astype(int)]
    claims, ratio = claims.reshape(len(claims), -1)[:, valid], depth_m.ravel()[valid] / truth_m.ravel()[valid]
    below, above = np.split(claims[1:], 2)
    return np.vstack([claims[0], np.abs(ratio - 1), np.maximum(np.log(ratio) / below, -np.log(ratio) / above)])


@dataclass(frozen=True, eq=False)
class Calibration:
    log_factors: np.ndarray  # (1 + levels, knots): for the expected error, then for each level's interval

    @classmethod
    def of(cls, trials: list[np.ndarray]) -> "Calibration":
        log_factors = np.full((1 + len(LEVELS), len(_KNOTS)), np.log(_PRIOR_FACTOR))
        if not trials:
            return cls(log_factors)
        claimed, errors, *needed = np.hstack(trials).astype(np.float64)
        for knot, hat in enumerate(np.eye(len(_KNOTS))):
            weights = np.interp(np.log(claimed), _KNOTS, hat) / _PIXELS_A_TRIAL
            if (frames := weights.sum()) > 0:
                found = [(weights * errors).sum() / (weights * claimed).sum()]
                found += [_quantile(values, weights, level) for values, level in zip(needed, LEVELS, strict=True)]
                trust = frames / (frames + _PRIOR_FRAMES[knot])
                log_factors[:, knot] += trust * (np.log(np.clip(found, *_FACTOR_RANGE)) - log_factors[:, knot])
        return cls(log_factors)

    def applied(self, claims: np.ndarray) -> np.ndarray:
        """The network's (1 + 2·levels, H, W) claims, corrected. A higher level never gets a shorter reach."""
        log_claim = np.log(claims[0])
        factors = np.exp([np.interp(log_claim, _KNOTS, row) for row in self.log_factors], dtype=np.float32)
        below, above = (np.maximum.accumulate(side * factors[1:]) for side in np.split(claims[1:], 2))
        return np.concatenate([claims[:1] * factors[:1], below, above])


def _quantile(values: np.ndarray, weights: np.ndarray, level: float) -> float:
    order = np.argsort(values, kind="stable")
    return float(values[order[np.searchsorted(weights[order].cumsum(), level * weights.sum())]])


def reaches_at(claims: np.ndarray, level: float) -> list[np.ndarray]:
    """How far below and above, in log depth, an interval reaches. Laplace tails are linear in −log(1 − level)."""
    knots, at = -np.log1p(-np.array([0, *LEVELS])), -np.log1p(-level)
    upper = int(np.clip(np.searchsorted(knots, at), 1, len(LEVELS)))
    share = np.float32((at - knots[upper - 1]) / (knots[upper] - knots[upper - 1]))
    sides = np.split(claims[1:], 2)
    return [np.minimum(share * s[upper - 1] + ((1 - share) * s[upper - 2] if upper > 1 else 0), 8) for s in sides]
