"""The network's outputs at each pixel, with the covariates by which a capture can correct its error bars."""

from typing import Any

import cv2
import numpy as np

from depthcast.geometry.sampling import even_sample
from depthcast.methods.auto.candidates import FILLS
from depthcast.methods.auto.features import Features
from depthcast.methods.auto.model import LEVELS

# The rows: the network's change to log depth, its predicted error, and its reaches below and above; whether the pixel
# was observed; how deep in a hole it lies, from 0 to 1; the unseen share of its ray; its depth, in typical depths;
# the count of views, and the distance to the nearest; then the covariates.
CHANGE, ERROR, REACHES = 0, 1, slice(2, 2 + 2 * len(LEVELS))
OBSERVED, IN_HOLE, UNSEEN, DEPTH, VIEWS, DISTANCE = range(REACHES.stop, REACHES.stop + 6)
COVARIATE_COUNT = 18
COVARIATES = slice(DISTANCE + 1, DISTANCE + 1 + COVARIATE_COUNT)
PIXELS_A_FRAME = 3000
_SQUARES = [np.ones((side, side), np.uint8) for side in (3, 7, 15)]


def outputs_of(maps: np.ndarray, features: Features, pixels: Any = slice(None)) -> np.ndarray:
    """(rows, N), at these flat indices."""
    log_depth = features["log_depth"] + maps[CHANGE]
    images = {name: features[name] for name in ("observed", "gap", "closeness", *FILLS)} | {
        "log_depth": log_depth,
        "spread": cv2.blur(features["spread"], (9, 9)),
        "unseen": features.unseen.share_before(np.exp(maps[CHANGE]) / features.at.base),
    }
    close_by = [
        extreme(log_depth, square).ravel()[pixels] for square in _SQUARES for extreme in (cv2.erode, cv2.dilate)
    ]
    at = {name: image.ravel()[pixels] for name, image in images.items()}
    return _rows(maps.reshape(len(maps), -1)[:, pixels], at, close_by, features.at.views.distances)


def _rows(maps: np.ndarray, at: dict[str, np.ndarray], close_by: list[np.ndarray], distances: np.ndarray) -> np.ndarray:
    rows, log_depth = np.empty((COVARIATES.stop, maps.shape[1]), np.float32), at["log_depth"]
    rows[: REACHES.stop], rows[OBSERVED], rows[UNSEEN] = maps, at["observed"], at["unseen"]
    rows[VIEWS], rows[DISTANCE] = len(distances), distances.min()
    rows[IN_HOLE], rows[DEPTH] = np.clip(at["gap"] / 0.8 - 1, 0, 1), np.exp(log_depth)  # from 4 to 24 px
    beyond = rows[IN_HOLE] * np.maximum(maps[CHANGE] - at["harmonic"], 0)  # how far behind a membrane it is put
    mean_fill = sum(at[name] for name in FILLS) / len(FILLS)
    logged = [
        *(maps[row] for row in (ERROR, 4, 5, 8, 9)),  # with the reaches of the two highest levels
        *(np.abs(extreme - log_depth) + 0.01 for extreme in close_by),
        np.sqrt(sum(np.square(at[name] - mean_fill) for name in FILLS) / len(FILLS)) + 0.01,
        np.abs(maps[CHANGE]) + 0.003,
    ]
    for row, values in zip(rows[COVARIATES], logged, strict=False):
        np.log(values, out=row)
    rows[COVARIATES][len(logged) :] = log_depth, np.maximum(log_depth, 0), at["closeness"], at["spread"], beyond
    return rows


def residuals_of(maps: np.ndarray, features: Features, truth_m: np.ndarray) -> np.ndarray:
    """For an even sample of a held-out frame's measured pixels: the outputs, and the true change in a last row."""
    valid = np.flatnonzero(truth_m)
    pixels = even_sample(valid, min(PIXELS_A_FRAME, len(valid)))
    return np.vstack([outputs_of(maps, features, pixels), np.log(truth_m.take(pixels) * features.at.base.take(pixels))])
