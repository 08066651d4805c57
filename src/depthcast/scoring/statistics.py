"""The paired bootstrap over venues, and its verdicts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

Verdict = Literal["SUPPORTED", "PARTIAL", "HARMFUL", "NOT_ESTABLISHED"]
DRAWS = 10_000
SEED = 20260928
TIE = 1e-8
# With fewer venues, over 7% of cohorts give two equal arms a verdict, for differences with a skewness of up to 2.
LEAST_VENUES = 60
_DRAWS_AT_ONCE = 500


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


def bootstrap_interval(differences: np.ndarray) -> tuple[float, float]:
    indices = _draws(len(differences))
    means = [differences[indices[at : at + _DRAWS_AT_ONCE]].mean(1) for at in range(0, DRAWS, _DRAWS_AT_ONCE)]
    low, high = np.percentile(np.concatenate(means), [2.5, 97.5])
    return float(low), float(high)


def compare(by_venue: Mapping[str, float]) -> Comparison:
    differences = np.array([by_venue[venue] for venue in sorted(by_venue)], np.float64)
    if not len(differences):
        return Comparison("NOT_ESTABLISHED", 0)
    return _judged(differences, *bootstrap_interval(differences))


def simulated_verdicts(cohorts: np.ndarray) -> np.ndarray:
    """The verdict on each row of (cohorts, venues) differences. A verdict needs only the signs of the bounds."""
    venues = cohorts.shape[1]
    counts = np.array([np.bincount(draw, minlength=venues) for draw in _draws(venues)], np.float32).T
    verdicts = []
    for batch in np.array_split(cohorts, -(-len(cohorts) // _DRAWS_AT_ONCE)):
        sums = batch.astype(np.float32) @ counts
        lows, highs = (np.count_nonzero(side, axis=1) >= 0.975 * DRAWS for side in (sums > 0, sums < 0))
        verdicts += [
            _judged(row, low=1 if above else -1, high=-1 if below else 1).verdict
            if above or below
            else "NOT_ESTABLISHED"
            for row, above, below in zip(batch, lows, highs, strict=True)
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
