"""The network, corrected on the capture itself.

The network has met generated sensors only. So each of a few input frames is predicted from the others, and those trials
settle how far to follow its changes to the consensus, and how to scale its error bars: first by curves over the claim's
size, since noise and holes are off by different factors, and then by regressions on what else shows at a pixel.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from depthcast.models.auto import LEVELS
from depthcast.readout.opinion import (
    BEYOND,
    CHANGE,
    CLAIM,
    IN_HOLE,
    OBSERVED,
    PIXELS_A_TRIAL,
    REACHES,
    SIGN_COUNT,
    SIGNS,
)

_KNOTS = np.log([0.003, 0.012, 0.05, 0.25])
_PRIOR_FACTOR = 1.3
# The prior counts as this many frames at each knot. Errors in holes come in large patches, so they teach slowly.
_PRIOR_FRAMES = np.array([0.05, 0.1, 0.2, 0.5])
_FACTOR_RANGE = (0.3, 30.0)
_GAINS = np.linspace(0, 1, 11)
_PRIOR_CLUTTER, _PRIOR_CLUTTER_WEIGHT = 0.5, 0.02
_RIDGE_FRAMES = 1.4
_NINETY = LEVELS.index(0.9)


@dataclass(frozen=True, eq=False)
class Calibration:
    gains: np.ndarray  # (knots,): the share of the network's change that an observed pixel takes
    clutter: np.ndarray  # (1,): 0 where floors and walls run on into holes, 1 where things tend to stand before them
    log_factors: np.ndarray  # (1 + levels, knots): for the expected error, then for each level's interval
    norms: np.ndarray  # (2, signs): their means and spreads
    slopes: np.ndarray  # (3, 1 + signs): of the log expected error, and of the log reaches below and above
    stretches: np.ndarray  # (levels,): what then makes each interval hold

    @classmethod
    def of(cls, trials: list[np.ndarray]) -> "Calibration":
        result = cls(
            gains=np.ones(len(_KNOTS)),
            clutter=np.full(1, _PRIOR_CLUTTER),
            log_factors=np.full((1 + len(LEVELS), len(_KNOTS)), np.log(_PRIOR_FACTOR)),
            norms=np.ones((2, SIGN_COUNT)),
            slopes=np.zeros((3, 1 + SIGN_COUNT)),
            stretches=np.ones(len(LEVELS)),
        )
        if trials:
            rows = np.ascontiguousarray(np.hstack(trials))  # sums round by memory order, and a saved trial has its own
            hats = np.array([np.interp(np.log(rows[CLAIM]), _KNOTS, hat) for hat in np.eye(len(_KNOTS))])
            result._fit_changes(rows, hats / PIXELS_A_TRIAL)
            excess = result.change(rows) - rows[-1]
            result._fit_curves(rows, hats / PIXELS_A_TRIAL, excess)
            result._fit_slopes(rows, excess)
        return result

    def change(self, opinion: np.ndarray) -> np.ndarray:
        """What to add to the base's log depth."""
        gain = np.where(opinion[OBSERVED], np.interp(np.log(opinion[CLAIM]), _KNOTS, self.gains), 1)
        return np.clip(gain * opinion[CHANGE] - self.clutter[0] * opinion[BEYOND], -4, 4).astype(np.float32)

    def claims(self, opinion: np.ndarray) -> np.ndarray:
        """(1 + 2·levels, ...): the expected error, and the reaches below and above, which grow with the level."""
        log_claim = np.log(opinion[CLAIM])
        factors = np.exp([np.interp(log_claim, _KNOTS, row) for row in self.log_factors], dtype=np.float32)
        # Trials have few large holes and edges, so they may widen the bars there, but hardly narrow them.
        tilts = np.einsum("ks,s...->k...", self.slopes.astype(np.float32), self._standardised(opinion))
        tilts = np.exp(np.clip(tilts, np.minimum(opinion[IN_HOLE] + 8 * opinion[CLAIM], 1) - 1.3, 2.5))
        reaches = [
            np.maximum.accumulate((side.T * self.stretches).T * factors[1:] * tilt)
            for side, tilt in zip(np.split(opinion[REACHES], 2), tilts[1:], strict=True)
        ]
        return np.concatenate([opinion[CLAIM] * factors[:1] * tilts[0], *reaches], dtype=np.float32)

    def _standardised(self, opinion: np.ndarray) -> np.ndarray:
        means, spreads = np.expand_dims(self.norms.astype(opinion.dtype), tuple(range(2, opinion.ndim + 1)))
        return np.concatenate([np.ones_like(opinion[:1]), np.clip((opinion[SIGNS] - means) / spreads, -4, 4)])

    def _fit_changes(self, rows: np.ndarray, hats: np.ndarray) -> None:
        errors_by_gain = np.abs(np.expm1(_GAINS[:, None] * rows[CHANGE] - rows[-1]))
        for knot, weights in enumerate(hats * rows[OBSERVED]):
            best = _GAINS[(errors_by_gain * weights).sum(1).argmin()]
            self.gains[knot] += (best - 1) * weights.sum() / (weights.sum() + 0.1 * _PRIOR_FRAMES[knot])
        errors_by_clutter = np.abs(np.expm1(rows[CHANGE] - _GAINS[:, None] * rows[BEYOND] - rows[-1])).sum(1)
        penalties = _PRIOR_CLUTTER_WEIGHT * PIXELS_A_TRIAL * (_GAINS - _PRIOR_CLUTTER) ** 2
        self.clutter[0] = _GAINS[(errors_by_clutter + penalties).argmin()]

    def _fit_curves(self, rows: np.ndarray, hats: np.ndarray, excess: np.ndarray) -> None:
        errors, needed = np.abs(np.expm1(excess)), _needed(excess, rows[REACHES])
        orders = np.argsort(needed, axis=1)
        for knot, weights in enumerate(hats):
            if (frames := weights.sum()) > 0:
                found = [(weights * errors).sum() / (weights * rows[CLAIM]).sum()]
                for values, order, level in zip(needed, orders, LEVELS, strict=True):
                    found.append(values[order[np.searchsorted(weights[order].cumsum(), level * frames)]])
                steps = np.log(np.clip(found, *_FACTOR_RANGE)) - self.log_factors[:, knot]
                self.log_factors[:, knot] += steps * frames / (frames + _PRIOR_FRAMES[knot])

    def _fit_slopes(self, rows: np.ndarray, excess: np.ndarray) -> None:
        """The expected error by a gamma regression, and each bound by the 90% interval's score."""
        frames, claims = len(excess) / PIXELS_A_TRIAL, self.claims(rows)
        self.norms[:] = rows[SIGNS].mean(1), rows[SIGNS].std(1) + 0.05
        signs, ridge = self._standardised(rows), _RIDGE_FRAMES / frames * np.r_[0.05, np.ones(SIGN_COUNT)]
        ratios = np.minimum(np.abs(np.expm1(excess)) / claims[0], 20)
        below, above = claims[1 + _NINETY], claims[1 + len(LEVELS) + _NINETY]

        def objective(slopes: np.ndarray, target: int) -> tuple[float, np.ndarray]:
            tilts = np.clip(np.einsum("s,sn->n", slopes.astype(np.float32), signs), -20, 20)
            if target == 0:
                scaled = ratios * np.exp(-tilts)
                losses, gradients = (scaled + tilts) / len(tilts), (1 - scaled) / len(tilts)
            else:
                reach, error = (below * np.exp(tilts), excess) if target == 1 else (above * np.exp(tilts), -excess)
                losses, gradients = reach + 20 * np.maximum(error - reach, 0), reach - 20 * reach * (error > reach)
                losses, gradients = losses / (below + above).sum(), gradients / (below + above).sum()
            total = losses.sum(dtype=np.float64) + (ridge * slopes**2).sum() / 2
            return total, np.einsum("sn,n->s", signs, gradients) + ridge * slopes

        for target, slopes in enumerate(self.slopes):
            slopes[:] = minimize(objective, slopes, (target,), "L-BFGS-B", jac=True, options={"maxiter": 15}).x
        needed = _needed(excess, self.claims(rows)[1:])
        found = [np.quantile(values, level) for values, level in zip(needed, LEVELS, strict=True)]
        self.stretches[:] = np.clip(found, 0.5, 3) ** (frames / (frames + 0.3))


def _needed(excess: np.ndarray, reaches: np.ndarray) -> np.ndarray:
    """(levels, N): the factor by which each interval would just hold the truth."""
    below, above = np.split(reaches, 2)
    return np.maximum(excess / below, -excess / above)


def reaches_at(claims: np.ndarray, level: float) -> list[np.ndarray]:
    """How far below and above, in log depth, an interval reaches. Laplace tails are linear in −log(1 − level)."""
    knots, at = -np.log1p(-np.array([0, *LEVELS])), -np.log1p(-level)
    upper = int(np.clip(np.searchsorted(knots, at), 1, len(LEVELS)))
    share = np.float32((at - knots[upper - 1]) / (knots[upper] - knots[upper - 1]))
    sides = np.split(claims[1:], 2)
    return [np.minimum(share * s[upper - 1] + ((1 - share) * s[upper - 2] if upper > 1 else 0), 8) for s in sides]
