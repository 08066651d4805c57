"""The paired bootstrap over venues, and its verdicts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

Verdict = Literal["SUPPORTED", "PARTIAL", "HARMFUL", "NOT_ESTABLISHED"]
DRAWS = 10_000
SEED = 20260928
TIE = 1e-8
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


def bootstrap_interval(differences: np.ndarray) -> tuple[float, float]:
    indices = np.random.default_rng(SEED).integers(0, len(differences), (DRAWS, len(differences)))
    means = [differences[indices[at : at + _DRAWS_AT_ONCE]].mean(1) for at in range(0, DRAWS, _DRAWS_AT_ONCE)]
    low, high = np.percentile(np.concatenate(means), [2.5, 97.5])
    return float(low), float(high)


def compare(by_venue: Mapping[str, float]) -> Comparison:
    differences = np.array([by_venue[venue] for venue in sorted(by_venue)], np.float64)
    count = len(differences)
    if not count:
        return Comparison("NOT_ESTABLISHED", 0)
    mean, (low, high) = float(differences.mean()), bootstrap_interval(differences)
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
