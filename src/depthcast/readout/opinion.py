"""The network's opinion of each pixel, with the signs from which a capture can correct its error bars."""

import cv2
import numpy as np

from depthcast.geometry.sampling import even_sample
from depthcast.models.auto import LEVELS
from depthcast.readout.guesses import DEPTH_CUE, GAP_CUE, GUESSES, SPREAD_CUE, TRUST_CUE, Guesses

# An opinion's planes: the network's change to log depth, its claim, and its reaches below and above; whether the pixel
# was observed; how deep in a hole it lies, from 0 to 1; how far beyond a membrane it is put there; then the signs.
CHANGE, CLAIM, REACHES = 0, 1, slice(2, 2 + 2 * len(LEVELS))
OBSERVED, IN_HOLE, BEYOND = range(REACHES.stop, REACHES.stop + 3)
SIGN_COUNT = 18
SIGNS = slice(BEYOND + 1, BEYOND + 1 + SIGN_COUNT)
TRIAL_ROWS = SIGNS.stop + 1  # an opinion, then the true log depth less the base's
PIXELS_A_TRIAL = 3000
_FIRST_FILL = GUESSES.index("harmonic")


def opinion_of(maps: np.ndarray, guesses: Guesses) -> np.ndarray:
    cues = guesses.cues
    in_hole = np.clip(cues[GAP_CUE] / 0.8 - 1, 0, 1)  # from 4 to 24 px
    beyond = in_hole * np.maximum(maps[CHANGE] - cues[_FIRST_FILL], 0)
    log_depth = cues[DEPTH_CUE] + maps[CHANGE]
    squares = [np.ones((side, side), np.uint8) for side in (3, 7, 15)]
    extremes = [extreme(log_depth, square) for square in squares for extreme in (cv2.erode, cv2.dilate)]
    signs = [
        *np.log(maps[[CLAIM, 4, 5, 8, 9]]),  # the claim, and the reaches of the two highest levels
        *(
            np.log(np.abs(extreme - log_depth) + 0.01) for extreme in extremes
        ),  # the nearest and the farthest surface close by
        log_depth,
        np.maximum(log_depth, 0),
        cues[TRUST_CUE],
        cv2.blur(cues[SPREAD_CUE], (9, 9)),
        np.log(cues[_FIRST_FILL : len(GUESSES)].std(0) + 0.01),
        np.log(np.abs(maps[CHANGE]) + 0.003),
        beyond,
    ]
    return np.array([*maps, guesses.observed, in_hole, beyond, *signs], np.float32)


def trial_of(opinion: np.ndarray, base_m: np.ndarray, truth_m: np.ndarray) -> np.ndarray:
    """(TRIAL_ROWS, N), for an even sample of the pixels with truth."""
    valid = np.flatnonzero(truth_m)
    at = np.unravel_index(even_sample(valid, min(PIXELS_A_TRIAL, len(valid))), truth_m.shape)
    return np.vstack([opinion[:, at[0], at[1]], np.log(truth_m[at] / base_m[at])], dtype=np.float32)
