"""The network, corrected on the capture itself.

The network has met generated sensors only. So each of a few input frames is predicted from the others, and those trials
settle how far to follow its changes to the consensus, and how to scale its error bars. Small claims (a sensor's noise)
and large ones (edges and holes) need different answers, so each answer is a curve over the claim's size.
"""

from dataclasses import dataclass

import numpy as np

from depthcast.models.auto import GAP_CUE, LEVELS
from depthcast.readout.guesses import GUESSES, Guesses

_KNOTS = np.log([0.003, 0.012, 0.05, 0.25])
_PIXELS_A_TRIAL = 3000
_PRIOR_FACTOR = 1.3
# The prior counts as this many frames at each knot. Errors in holes come in large patches, so they teach slowly.
_PRIOR_FRAMES = np.array([0.05, 0.1, 0.2, 0.5])
_FACTOR_RANGE = (0.3, 30.0)
_GAINS = np.linspace(0, 1, 11)
_PRIOR_CLUTTER, _PRIOR_CLUTTER_WEIGHT = 0.5, 0.02
# An opinion's planes: the network's change to log depth, its claim, and its reaches below and above; then whether the
# pixel was observed, and how far the network puts it beyond a membrane, deep in a hole.
CHANGE, CLAIM, REACHES, OBSERVED, BEYOND = 0, 1, slice(2, 2 + 2 * len(LEVELS)), 2 + 2 * len(LEVELS), 3 + 2 * len(LEVELS)
TRIAL_ROWS = BEYOND + 2  # an opinion, then the true log depth less the base's


def opinion_of(maps: np.ndarray, guesses: Guesses) -> np.ndarray:
    depth_in_hole = np.clip(guesses.cues[GAP_CUE] / 0.8 - 1, 0, 1)  # from 4 to 24 px
    beyond = depth_in_hole * np.maximum(maps[CHANGE] - guesses.cues[GUESSES.index("harmonic")], 0)
    return np.concatenate([maps, [guesses.observed, beyond]], dtype=np.float32)


def trial_of(opinion: np.ndarray, base_m: np.ndarray, truth_m: np.ndarray) -> np.ndarray:
    """(TRIAL_ROWS, N), for an even sample of the pixels with truth."""
    valid = np.flatnonzero(truth_m)
    shares = np.arange(min(_PIXELS_A_TRIAL, len(valid))) * 0.6180339887498949 % 1
    at = np.unravel_index(valid[(shares * len(valid)).astype(int)], truth_m.shape)
    return np.vstack([opinion[:, *at], np.log(truth_m[at] / base_m[at])], dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Calibration:
    gains: np.ndarray  # (knots,): the share of the network's change that an observed pixel takes
    clutter: np.ndarray  # (1,): 0 where floors and walls run on into holes, 1 where things tend to stand before them
    log_factors: np.ndarray  # (1 + levels, knots): for the expected error, then for each level's interval

    @classmethod
    def of(cls, trials: list[np.ndarray]) -> "Calibration":
        log_factors = np.full((1 + len(LEVELS), len(_KNOTS)), np.log(_PRIOR_FACTOR))
        result = cls(np.ones(len(_KNOTS)), np.full(1, _PRIOR_CLUTTER), log_factors)
        if not trials:
            return result
        rows = np.hstack(trials).astype(np.float64)
        truth = rows[-1]
        hats = np.array([np.interp(np.log(rows[CLAIM]), _KNOTS, hat) for hat in np.eye(len(_KNOTS))]) / _PIXELS_A_TRIAL
        errors_by_gain = np.abs(np.expm1(_GAINS[:, None] * rows[CHANGE] - truth))
        for knot, weights in enumerate(hats * rows[OBSERVED]):
            best = _GAINS[(errors_by_gain * weights).sum(1).argmin()]
            result.gains[knot] += (best - 1) * weights.sum() / (weights.sum() + 0.1 * _PRIOR_FRAMES[knot])
        errors_by_clutter = np.abs(np.expm1(rows[CHANGE] - _GAINS[:, None] * rows[BEYOND] - truth)).sum(1)
        penalties = _PRIOR_CLUTTER_WEIGHT * _PIXELS_A_TRIAL * (_GAINS - _PRIOR_CLUTTER) ** 2
        result.clutter[0] = _GAINS[(errors_by_clutter + penalties).argmin()]

        excess, (below, above) = result.change(rows) - truth, np.split(rows[REACHES], 2)
        errors, needed = np.abs(np.expm1(excess)), np.maximum(excess / below, -excess / above)
        for knot, weights in enumerate(hats):
            if (frames := weights.sum()) > 0:
                found = [(weights * errors).sum() / (weights * rows[CLAIM]).sum()]
                found += [_quantile(values, weights, level) for values, level in zip(needed, LEVELS, strict=True)]
                steps = np.log(np.clip(found, *_FACTOR_RANGE)) - result.log_factors[:, knot]
                result.log_factors[:, knot] += steps * frames / (frames + _PRIOR_FRAMES[knot])
        return result

    def change(self, opinion: np.ndarray) -> np.ndarray:
        """What to add to the base's log depth."""
        gain = np.where(opinion[OBSERVED], np.interp(np.log(opinion[CLAIM]), _KNOTS, self.gains), 1)
        return np.clip(gain * opinion[CHANGE] - self.clutter[0] * opinion[BEYOND], -4, 4).astype(np.float32)

    def claims(self, opinion: np.ndarray) -> np.ndarray:
        """(1 + 2·levels, H, W): the expected error, and the reaches below and above, which grow with the level."""
        log_claim = np.log(opinion[CLAIM])
        factors = np.exp([np.interp(log_claim, _KNOTS, row) for row in self.log_factors], dtype=np.float32)
        below, above = (np.maximum.accumulate(side * factors[1:]) for side in np.split(opinion[REACHES], 2))
        return np.concatenate([opinion[CLAIM] * factors[:1], below, above])


def _quantile(values: np.ndarray, weights: np.ndarray, level: float) -> float:
    order = np.argsort(values, kind="stable")
    return float(values[order[np.searchsorted(weights[order].cumsum(), level * weights.sum())]])


def reaches_at(claims: np.ndarray, level: float) -> list[np.ndarray]:
    """How far below and above, in log depth, an interval reaches. Laplace tails are linear in −log(1 − level)."""
    knots, at = -np.log1p(-np.array([0, *LEVELS])), -np.log1p(-level)
    upper = int(np.clip(np.searchsorted(knots, at), 1, len(LEVELS)))
    share = np.float32((at - knots[upper - 1]) / (knots[upper] - knots[upper - 1]))
    sides = np.split(claims[1:], 2)
    return [np.minimum(share * s[upper - 1] + ((1 - share) * s[upper - 2] if upper > 1 else 0), 8) for s in sides]
