"""What real rooms hold away from the frames, which neither generated rooms nor held-out frames show well enough.

Lengths are in typical depths. docs/methods.md says how the constants were found.
"""

import numpy as np

from depthcast.methods.auto.model import LEVELS
from depthcast.methods.auto.outputs import DEPTH, DISTANCE, IN_HOLE, UNSEEN

_FREE_PATH, _FREE_PATH_POWER = 2.3, -0.22
_DRIFT = 0.03
_ERROR_A_REACH = 0.08
_TAILS = (1 - np.array(LEVELS, np.float32)[:, None]) / 2


def obstacle_reach(outputs: np.ndarray, chance: np.ndarray | float) -> np.ndarray:
    """How far in front, in log depth, an obstacle stands with this chance. A long unseen stretch is seldom empty."""
    nearness = np.exp(_FREE_PATH_POWER * np.log(np.maximum(outputs[DISTANCE], 0.02)))  # far quicker than a power
    free_share = np.sqrt(chance, dtype=np.float32) * (_FREE_PATH * nearness / outputs[DEPTH])
    return -np.log(np.clip(1 - outputs[UNSEEN] + free_share, 0.03, 1))


def familiarity(outputs: np.ndarray) -> np.ndarray:
    """From 1 to 0. The network never met a camera outside a room, so from there it may not move a measured surface."""
    return np.clip(2.5 - 2 * np.minimum(outputs[UNSEEN] * outputs[DEPTH], outputs[DISTANCE]), 0, 1)


def pull_forward(outputs: np.ndarray) -> np.ndarray:
    """Deep in a hole, the depth is no farther than where an obstacle is as likely as not. A measured surface stays."""
    return outputs[IN_HOLE] * obstacle_reach(outputs, 0.5)


def least_errors_and_reaches(outputs: np.ndarray) -> np.ndarray:
    """(1 + 2·levels, N): floors for the expected error, and for the reaches below and above."""
    pulled = pull_forward(outputs)
    # Surfaces that are carried far, or poses that are far apart, are seldom as true as they look from the frames.
    drift = _DRIFT * outputs[UNSEEN] * outputs[DISTANCE] / (outputs[DISTANCE] + 0.5)
    drifts, below = drift * np.log(2 * _TAILS) / np.float32(np.log(0.1)), obstacle_reach(outputs, _TAILS) - pulled
    error = 0.4 * drift + _ERROR_A_REACH * np.expm1(below[LEVELS.index(0.9)]) + 0.3 * pulled
    return np.vstack([error, np.maximum(below, drifts), drifts + pulled])


def of_one_reading(sigma: np.ndarray) -> np.ndarray:
    """(1 + 2·levels, H, W): the error and reaches of a sensor with this relative σ, and with Laplace's tails."""
    reaches = -np.log(2 * _TAILS)
    return np.vstack([np.ones_like(_TAILS[:1]), reaches, reaches])[..., None] * sigma
