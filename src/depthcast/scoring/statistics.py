"""The paired bootstrap over venues, and its verdicts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

Verdict = Literal["SUPPORTED", "PARTIAL", "HARMFUL", "NOT_ESTABLISHED"]
Interval = Literal["studentised", "published"]
DRAWS = 10_000
SEED = 20260928
TIE = 1e-8
# With fewer venues, over 7% of cohorts give two equal arms a published verdict, for a skewness of up to 2.
LEAST_VENUES = 60
_AT_ONCE = 500


@dataclass(frozen=True)
class Comparison:
    """A − B over venues. Positive means that B is better. With no venue, the figures are None."""

    verdict: Verdict
    venues: int
    mean: float | None = None
    low: float | None = None
    high: float | None = None
    better: int = 0
    tied: int = 0
    least_leave_one_out_mean: float | None = None
    largest_share_of_gain: float | None = None


def _draws(venues: int) -> np.ndarray:
    return np.random.default_rng(SEED).integers(0, venues, (DRAWS, venues))


def bootstrap_interval(differences: np.ndarray, interval: Interval) -> tuple[float, float]:
    """The published one is the percentiles of the resampled means, which is too narrow where a few venues dominate.

    The studentised one takes, on each side, the wider of the equal-tailed and the symmetric bootstrap-t.
    """
    batches = np.split(_draws(len(differences)), DRAWS // _AT_ONCE)
    means = np.concatenate([differences[batch].mean(1) for batch in batches])
    if interval == "published":
        low, high = np.percentile(means, [2.5, 97.5])
        return float(low), float(high)
    mean, spread = differences.mean(), differences.std()
    pivots = _pivots(means - mean, np.concatenate([differences[batch].std(1) for batch in batches]))
    symmetric = np.percentile(np.abs(pivots), 95)
    reach = np.maximum(np.percentile(pivots, [97.5, 2.5]) * [1, -1], symmetric) * spread
    # Draws of one repeated value have no spread, and would put a bound anywhere.
    low, high = np.clip(mean + reach * [-1, 1], min(differences.min(), mean), max(differences.max(), mean))
    return float(low), float(high)


def _pivots(shifts: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    return shifts / np.maximum(spreads, TIE**2)


def compare(by_venue: Mapping[str, float], interval: Interval) -> Comparison:
    differences = np.array([by_venue[venue] for venue in sorted(by_venue)], np.float64)
    if not len(differences):
        return Comparison("NOT_ESTABLISHED", 0)
    return _judged(differences, *bootstrap_interval(differences, interval))


def simulated_verdicts(cohorts: np.ndarray, interval: Interval) -> np.ndarray:
    """The verdict on each row of (cohorts, venues) differences. It needs only whether the interval leaves out 0."""
    venues = cohorts.shape[1]
    weights = np.array([np.bincount(draw, minlength=venues) for draw in _draws(venues)], np.float32).T / venues
    verdicts = []
    for batch in np.array_split(cohorts, -(-len(cohorts) // _AT_ONCE)):
        signs = np.sign(batch.mean(1))
        rising = (batch * signs[:, None]).astype(np.float32)
        means = rising.mean(1, keepdims=True)
        shifts = (rising - means) @ weights
        if interval == "published":
            clear = (shifts <= -means).mean(1) <= 0.025
        else:
            pivots = _pivots(shifts, np.sqrt(np.maximum((rising - means) ** 2 @ weights - shifts**2, 0)))
            found = _pivots(means, rising.std(1, keepdims=True))
            clear = ((pivots >= found).mean(1) <= 0.025) & ((np.abs(pivots) >= found).mean(1) <= 0.05)
            clear |= rising.min(1) > 0
        verdicts += [
            _judged(row, sign, sign).verdict if is_clear else "NOT_ESTABLISHED"
            for row, sign, is_clear in zip(batch, signs, clear, strict=True)
        ]
    return np.array(verdicts)


def _judged(differences: np.ndarray, low: float, high: float) -> Comparison:
    count, mean = len(differences), float(differences.mean())
    better, tied = int((differences > TIE).sum()), int((np.abs(differences) <= TIE).sum())
    least_mean = float((differences.sum() - differences.max()) / (count - 1)) if count > 1 else None
    gains = differences[differences > 0]
    largest_share = float(gains.max() / gains.sum()) if len(gains) else None
    verdict: Verdict = "NOT_ESTABLISHED"
    if mean < 0 and high < 0:
        verdict = "HARMFUL"
    elif mean > 0 and low > 0:
        broad = better + tied >= 0.75 * count and (least_mean or 0) > 0 and (largest_share or 1) <= 0.5
        verdict = "SUPPORTED" if broad else "PARTIAL"
    return Comparison(verdict, count, mean, low, high, better, tied, least_mean, largest_share)
