"""A prediction beside the truth."""

from dataclasses import dataclass

import numpy as np

from depthcast.export.images import INTERVAL_LEVEL
from depthcast.geometry.camera import Camera, project_points, world_points
from depthcast.geometry.frame import Frame
from depthcast.methods.prediction import Prediction
from depthcast.scoring.scores import Estimate, Scores, interval_scores, score_query

# run.json's names for the scorer's figures.
_SCORES = {"absrel": "absrel", "absrel_observed": "observed_absrel", "absrel_filled": "unobserved_absrel"}


@dataclass(frozen=True, eq=False)
class Comparison:
    """Maps on the truth's own pixel grid, so that truth is never resampled. They are NaN where it is missing."""

    truth_m: np.ndarray
    relative_error: np.ndarray
    score: Scores


def compare(prediction: Prediction, camera: Camera, truth: Frame) -> Comparison | None:
    """Score each true point against the predicted pixel that it falls in. None if there is no such point."""
    if truth.depth is None:
        return None
    u, v, truth_m = project_points(camera, world_points(truth.camera, truth.depth))
    column, row = np.floor(u + 0.5), np.floor(v + 0.5)
    valid = (truth.depth > 0) & (truth_m > 0) & (column >= 0) & (column < camera.width)
    valid &= (row >= 0) & (row < camera.height)
    if not valid.any():
        return None
    pixels, true_m = (row[valid].astype(int), column[valid].astype(int)), truth_m[valid]
    depth_m = prediction.depth[pixels]
    scores = score_query(Estimate(depth_m), true_m, prediction.observed[pixels])
    score: Scores = {"pixels": len(true_m), "interval_coverage": None}
    score |= {ours: scores.get(theirs) for ours, theirs in _SCORES.items()}
    if prediction.uncertainty is not None:
        low_m, high_m = (bound[pixels] for bound in prediction.interval(INTERVAL_LEVEL))
        score["interval_coverage"] = interval_scores(low_m, high_m, true_m)["cover90"]
    relative_error = np.full(valid.shape, np.nan)
    relative_error[valid] = np.abs(depth_m / true_m - 1)
    return Comparison(np.where(valid, truth_m, np.nan), relative_error, score)
