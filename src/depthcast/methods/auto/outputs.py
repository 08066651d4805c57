"""The network's outputs at each pixel, with the covariates by which a capture can correct its error bars."""

import cv2
import numpy as np

from depthcast.geometry.sampling import even_sample
from depthcast.methods.auto.candidates import FILLS
from depthcast.methods.auto.features import Features
from depthcast.methods.auto.model import LEVELS

# The planes: the network's change to log depth, its predicted error, and its reaches below and above; whether the pixel
# was observed; how deep in a hole it lies, from 0 to 1; how far beyond a membrane it is put there; then the covariates.
CHANGE, ERROR, REACHES = 0, 1, slice(2, 2 + 2 * len(LEVELS))
OBSERVED, IN_HOLE, BEYOND = range(REACHES.stop, REACHES.stop + 3)
COVARIATE_COUNT = 18
COVARIATES = slice(BEYOND + 1, BEYOND + 1 + COVARIATE_COUNT)
RESIDUAL_ROWS = COVARIATES.stop + 1  # the outputs, then the true log depth less the base's
PIXELS_A_FRAME = 3000


def outputs_of(maps: np.ndarray, features: Features) -> np.ndarray:
    in_hole = np.clip(features["gap"] / 0.8 - 1, 0, 1)  # from 4 to 24 px
    beyond = in_hole * np.maximum(maps[CHANGE] - features["harmonic"], 0)
    log_depth = features["log_depth"] + maps[CHANGE]
    squares = [np.ones((side, side), np.uint8) for side in (3, 7, 15)]
    close_by = [extreme(log_depth, square) for square in squares for extreme in (cv2.erode, cv2.dilate)]
    covariates = [
        *np.log(maps[[ERROR, 4, 5, 8, 9]]),  # with the reaches of the two highest levels
        *(np.log(np.abs(extreme - log_depth) + 0.01) for extreme in close_by),
        log_depth,
        np.maximum(log_depth, 0),
        features["closeness"],
        cv2.blur(features["spread"], (9, 9)),
        np.log(features.stacked(FILLS).std(0) + 0.01),
        np.log(np.abs(maps[CHANGE]) + 0.003),
        beyond,
    ]
    return np.array([*maps, features["observed"], in_hole, beyond, *covariates], np.float32)


def residuals_of(outputs: np.ndarray, base: np.ndarray, truth_m: np.ndarray) -> np.ndarray:
    """(RESIDUAL_ROWS, N), for an even sample of a held-out frame's measured pixels."""
    valid = np.flatnonzero(truth_m)
    at = np.unravel_index(even_sample(valid, min(PIXELS_A_FRAME, len(valid))), truth_m.shape)
    return np.vstack([outputs[:, at[0], at[1]], np.log(truth_m[at] * base[at])], dtype=np.float32)
