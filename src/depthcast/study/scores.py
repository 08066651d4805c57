"""AbsRel by region, averaged with equal weights: pixel, query, episode, venue, cohort."""

from collections.abc import Sequence

import numpy as np

REGIONS = ("all", "near", "far", "covered", "uncovered")
# A pixel's class is 2·near + covered. Each row marks the classes of one region.
_CLASSES_OF_REGIONS = np.array([[1, 1, 1, 1], [0, 0, 1, 1], [1, 1, 0, 0], [0, 1, 0, 1], [1, 0, 1, 0]])


def query_scores(
    depths_m: Sequence[np.ndarray], truth_m: np.ndarray, near: np.ndarray, covered: np.ndarray
) -> np.ndarray:
    """(arms, regions) AbsRel over pixels with valid truth; NaN where a region has none."""
    valid = truth_m > 0
    classes, true_m = (2 * near.astype(np.intp) + covered)[valid], truth_m[valid].astype(np.float64)
    sums = np.stack([np.bincount(classes, np.abs(depth_m[valid] - true_m) / true_m, 4) for depth_m in depths_m])
    pixels = (np.bincount(classes, minlength=4) * _CLASSES_OF_REGIONS).sum(-1)
    return _ratio((sums[:, None] * _CLASSES_OF_REGIONS).sum(-1), pixels)


def mean_of(scores: Sequence[np.ndarray]) -> np.ndarray:
    """The next level up. A member with no pixel in a region is left out of that region's mean."""
    stacked = np.stack(scores)
    return _ratio(np.nansum(stacked, 0), (~np.isnan(stacked)).sum(0))


def _ratio(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)
