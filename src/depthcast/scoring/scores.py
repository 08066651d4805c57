"""The scores of one query, and their averages. docs/evaluate.md defines each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Scores = dict[str, Any]  # numbers, and lists of numbers for the curves

LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
KEPT_SHARES = tuple(step / 20 for step in range(1, 21))
_BINS = 10


@dataclass(frozen=True, eq=False)
class Estimate:
    depth_m: np.ndarray
    doubt: np.ndarray | None = None  # ranks the pixels; where there is an interval, it is the expected relative error
    interval: Callable[[float], tuple[np.ndarray, np.ndarray]] | None = None


def score_query(estimate: Estimate, truth_m: np.ndarray, observed: np.ndarray) -> Scores:
    """Over the pixels with valid truth, of which there must be some. A region with none has no scores."""
    valid = truth_m > 0
    depth_m, true_m, seen = estimate.depth_m[valid].astype(np.float64), truth_m[valid], observed[valid]
    scores: Scores = _accuracy(depth_m, true_m) | {"observed_share": float(seen.mean())}
    for region, mask in (("observed", seen), ("unobserved", ~seen)):
        if mask.any():
            scores |= {f"{region}_{name}": value for name, value in _accuracy(depth_m[mask], true_m[mask]).items()}
    if estimate.doubt is None:
        return scores

    errors, doubt = np.abs(depth_m - true_m) / true_m, estimate.doubt[valid]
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
    scores["coverage"] = []
    for level in LEVELS:
        low_m, high_m = (bound[valid].astype(np.float64) for bound in estimate.interval(level))
        miss = np.log(np.clip(true_m, low_m, high_m) / true_m)
        scores["coverage"].append(float(np.mean(miss == 0)))
        if level == 0.9:
            scores["cover90"] = scores["coverage"][-1]
            scores["score90"] = float(np.mean(np.log(high_m / low_m) + 20 * np.abs(miss)))
    return scores


def _accuracy(depth_m: np.ndarray, true_m: np.ndarray) -> Scores:
    errors, ratios = np.abs(depth_m - true_m) / true_m, np.maximum(depth_m / true_m, true_m / depth_m)
    return {
        "absrel": float(errors.mean()),
        "rmse_m": float(np.sqrt(np.mean((depth_m - true_m) ** 2))),
        "within5": float(np.mean(errors < 0.05)),
        **{f"delta{power}": float(np.mean(ratios < 1.25**power)) for power in (1, 2, 3)},
    }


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
    mean = {name: np.mean([row[name] for row in rows if name in row], axis=0).tolist() for name in names}
    if mean.get("ause_chance_area", 0) > 0:
        mean["ause"] = mean["ause_area"] / mean["ause_chance_area"]
    return mean


def episode_scores(by_kind: dict[str, list[Scores]]) -> Scores:
    means = {kind: average(rows) for kind, rows in by_kind.items()}
    return average(list(means.values())) | {kind: mean["absrel"] for kind, mean in means.items()}


def numbers_only(scores: Scores) -> Scores:
    return {name: value for name, value in scores.items() if not isinstance(value, list)}
