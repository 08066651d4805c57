"""No method can predict the noise of a frame that it never saw. A score far under that noise has seen the truth."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from depthcast.methods.published.shared_run import Layers
from depthcast.study.records import IntegrityError

_SHARE_OF_NOISE = 0.25  # a perfect method's error is about the noise itself
_ROUNDING = 1e-5
_LEAST_PIXELS = 100


class Floor(NamedTuple):
    """AbsRels that an honest method stays above."""

    always: float  # in this one query
    on_average: float  # in the mean over a cohort's


def floor_of(layers: Layers, truth_m: np.ndarray) -> Floor:
    """From two measures of the noise, since a plane is smooth, and a camera that stands still repeats itself."""
    seen = layers.get("hit", layers["NEAR7"]) & (truth_m > 0)
    if seen.sum() < _LEAST_PIXELS:
        return Floor(0.0, 0.0)
    disagreement = np.median(np.abs(layers["R7"][seen] / truth_m[seen] - 1))
    left, middle, right = truth_m[:, :-2], truth_m[:, 1:-1], truth_m[:, 2:]
    whole = (left > 0) & (middle > 0) & (right > 0)
    bends = np.abs(middle[whole] / left[whole] + middle[whole] / right[whole] - 2) / 2  # 0 on any plane
    roughness = np.median(bends) if len(bends) >= _LEAST_PIXELS else 0
    return Floor(
        *(float(_SHARE_OF_NOISE * noise) - _ROUNDING for noise in (min(roughness, disagreement), disagreement))
    )


def require_above_noise(arm: str, queries: Sequence[tuple[str, float, Floor]]) -> None:
    """Each query has its venue, the arm's AbsRel and its floor."""
    found = [(f"a query of {venue}", error, floor.always) for venue, error, floor in queries]
    if queries:
        means = np.mean([(error, floor.on_average) for _, error, floor in queries], axis=0)
        found.append((f"{len(queries)} queries", means[0], means[1]))
    for where, error, floor in found:
        if error < floor:
            raise IntegrityError(
                f"Under the sensor's noise: the arm {arm} has an AbsRel of {error:.2g} on {where}, where the truth's "
                f"own noise is {floor / _SHARE_OF_NOISE:.2g}. Only a method that has seen the truth can do that, so "
                "nothing is scored. Find how it got there. These venues are spent."
            )
