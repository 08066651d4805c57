"""The scores of one query, and their averages. docs/evaluate.md defines each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Scores = dict[str, Any]  # numbers, and lists of numbers for the curves

LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
KEPT_SHARES = tuple(step / 20 for step in range(1, 21))
# One mask serves all methods. The margin closes the cracks between points when the query moves closer.
OBSERVED_PX = 2.0
MEANINGS = {
    "absrel": "|prediction − truth| / truth, as a mean over pixels: 0.03 is an error of 3%. Lower is better.",
    "rmse_m": "The root mean square error, in metres. Lower is better.",
    "within5": "The share of pixels within 5% of the truth. Higher is better.",
    "delta1": "The share of pixels within a factor of 1.25 of the truth. Higher is better.",
    "delta2": "The share within a factor of 1.25². Higher is better.",
    "delta3": "The share within a factor of 1.25³. Higher is better.",
    "ause": "How well uncertainty ranks the errors: 0 is perfect, and 1 is chance.",
    "cover90": "The share of truth inside the 90% interval. Nearer to 0.9 is better.",
    "score90": "The 90% interval's width in log depth, plus 20 times any miss. Lower is better.",
    "claimed": "The error that the method expects of itself. Nearer to its AbsRel is better.",
}
ERROR_BAR_SCORES = ("ause", "cover90", "score90", "claimed")
_BINS = 10


@dataclass(frozen=True, eq=False)
class Estimate:
    depth_m: np.ndarray
    doubt: np.ndarray | None = None  # ranks the pixels; where there is an interval, it is the expected relative error
    interval: Callable[[float], tuple[np.ndarray, np.ndarray]] | None = None
    levels: tuple[float, ...] = LEVELS  # those at which the interval is known; 0.9 is always one


class Regions:
    """The pixels with valid truth, split in two by each mask. A split's key names its true side, then its false one."""

    def __init__(self, truth_m: np.ndarray, splits: Mapping[tuple[str, str], np.ndarray]) -> None:
        self.valid = truth_m > 0
        self.true_m = truth_m[self.valid].astype(np.float64)
        # A pixel's class has one bit for each mask, so that one pass over the pixels serves every region.
        self._classes, every = np.zeros(len(self.true_m), np.intp), np.arange(2 ** len(splits))
        self._members = {"": every >= 0}
        for bit, ((inside, outside), mask) in zip(reversed(range(len(splits))), splits.items(), strict=True):
            self._classes += mask[self.valid] * 2**bit
            self._members |= {f"{inside}_": every & 2**bit > 0, f"{outside}_": every & 2**bit == 0}
        self._counts = np.bincount(self._classes, minlength=len(every))

    def means(self, name: str, values: np.ndarray) -> Scores:
        """As NAME over all pixels, and as REGION_NAME over each region that has some."""
        sums = np.bincount(self._classes, values, len(self._counts))
        return {
            region + name: float((sums * member).sum() / count)
            for region, member in self._members.items()
            if (count := self._counts[member].sum())
        }

    def relative_errors(self, depth_m: np.ndarray) -> np.ndarray:
        return np.abs(depth_m[self.valid] - self.true_m) / self.true_m


def score_query(estimate: Estimate, truth_m: np.ndarray, observed: np.ndarray) -> Scores:
    """Over the pixels with valid truth, of which there must be some. A region with none has no scores."""
    regions = Regions(truth_m, {("observed", "unobserved"): observed})
    valid, true_m, errors = regions.valid, regions.true_m, regions.relative_errors(estimate.depth_m)
    scores = regions.means("absrel", errors) | {"observed_share": float(observed[valid].mean())}
    scores |= {name: mean**0.5 for name, mean in regions.means("rmse_m", (errors * true_m) ** 2).items()}
    scores |= regions.means("within5", errors < 0.05)
    ratios = estimate.depth_m[valid] / true_m
    for power in (1, 2, 3):
        scores |= regions.means(f"delta{power}", (ratios < 1.25**power) & (ratios > 1.25**-power))
    if estimate.doubt is None:
        return scores

    doubt = estimate.doubt[valid]
    # Equal doubts are taken in a fixed random order, so that their place in the image earns nothing.
    chance = np.random.default_rng(0).permutation(len(errors))
    ranked = chance[np.argsort(doubt[chance], kind="stable")]
    scores |= _sparsification(errors, ranked, chance)
    if estimate.interval is None:
        return scores

    for name, values in (("claimed_by_tenth", doubt), ("absrel_by_tenth", errors)):
        if len(ranked) >= _BINS:
            scores[name] = [float(values[tenth].mean()) for tenth in np.array_split(ranked, _BINS)]
    scores["claimed"] = float(doubt.mean())
    bounds_m = {level: [bound[valid] for bound in estimate.interval(level)] for level in estimate.levels}
    if estimate.levels == LEVELS:
        scores["coverage"] = [
            float(np.mean((low_m <= true_m) & (true_m <= high_m))) for low_m, high_m in bounds_m.values()
        ]
    return scores | interval_scores(bounds_m[0.9][0], bounds_m[0.9][1], true_m)


def interval_scores(low_m: np.ndarray, high_m: np.ndarray, true_m: np.ndarray) -> Scores:
    """Of a 90% interval, at pixels that all have truth."""
    miss = np.log(np.clip(true_m, low_m, high_m) / true_m)
    width = np.log(high_m / low_m, dtype=np.float64)
    return {"cover90": float(np.mean(miss == 0)), "score90": float(np.mean(width + 20 * np.abs(miss)))}


def _sparsification(errors: np.ndarray, ranked: np.ndarray, chance: np.ndarray) -> Scores:
    counts = np.arange(1, len(errors) + 1)
    method, oracle, random = (np.cumsum(each) / counts for each in (errors[ranked], np.sort(errors), errors[chance]))
    at = np.ceil(np.array(KEPT_SHARES) * len(errors)).astype(int) - 1
    return {
        "ause_area": float(np.mean(method - oracle)),
        "ause_chance_area": float(np.mean(random - oracle)),
        "sparsification": method[at].tolist(),
        "sparsification_oracle": oracle[at].tolist(),
    }


def average(rows: Sequence[Scores]) -> Scores:
    """With equal weights, each score over the rows that have it. `ause` is the ratio of the averaged areas."""
    names = dict.fromkeys(name for row in rows for name in row if name != "ause")
    columns = {name: [row[name] for row in rows if name in row] for name in names}
    # Summed strictly in order: stored studies must give the same bytes again.
    mean = {name: (np.cumsum(values, axis=0)[-1] / len(values)).tolist() for name, values in columns.items()}
    if mean.get("ause_chance_area", 0) > 0:
        mean["ause"] = mean["ause_area"] / mean["ause_chance_area"]
    return mean


def loss(name: str, scores: Scores) -> float:
    """One of MEANINGS, turned so that lower is better."""
    if name in ("cover90", "claimed"):
        return float(abs(scores[name] - (0.9 if name == "cover90" else scores["absrel"])))
    return float(-scores[name] if name.startswith(("within", "delta")) else scores[name])


def episode_scores(by_kind: dict[str, list[Scores]]) -> Scores:
    means = {kind: average(rows) for kind, rows in by_kind.items()}
    return average(list(means.values())) | {kind: mean["absrel"] for kind, mean in means.items()}


def numbers_only(scores: Scores) -> Scores:
    return {name: value for name, value in scores.items() if not isinstance(value, list)}
