"""The network, corrected on the capture itself.

The network has met generated sensors only. So each of a few input frames is held out and predicted from the others.
The residuals settle how far to follow its changes to the consensus, and how to scale its error bars: first by curves
over the predicted error, since noise and holes are off by different factors, and then by regressions on covariates.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from depthcast.methods.auto.model import LEVELS
from depthcast.methods.auto.outputs import (
    BEYOND,
    CHANGE,
    COVARIATE_COUNT,
    COVARIATES,
    ERROR,
    IN_HOLE,
    OBSERVED,
    PIXELS_A_FRAME,
    REACHES,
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
    norms: np.ndarray  # (2, covariates): their means and spreads
    slopes: np.ndarray  # (3, 1 + covariates): of the log expected error, and of the log reaches below and above
    stretches: np.ndarray  # (levels,): what then makes each interval hold
    surface_error: np.ndarray  # (1,): the median relative error of a held-out frame's observed pixels

    @classmethod
    def of(cls, residuals: list[np.ndarray]) -> "Calibration":
        result = cls(
            gains=np.ones(len(_KNOTS)),
            clutter=np.full(1, _PRIOR_CLUTTER),
            log_factors=np.full((1 + len(LEVELS), len(_KNOTS)), np.log(_PRIOR_FACTOR)),
            norms=np.ones((2, COVARIATE_COUNT)),
            slopes=np.zeros((3, 1 + COVARIATE_COUNT)),
            stretches=np.ones(len(LEVELS)),
            surface_error=np.full(1, 0.01),
        )
        if residuals:
            rows = np.ascontiguousarray(
                np.hstack(residuals)
            )  # sums round by memory order, and a saved frame has its own
            hats = np.array([np.interp(np.log(rows[ERROR]), _KNOTS, hat) for hat in np.eye(len(_KNOTS))])
            result._fit_changes(rows, hats / PIXELS_A_FRAME)
            excess = result.change(rows) - rows[-1]
            result._fit_curves(rows, hats / PIXELS_A_FRAME, excess)
            result._fit_slopes(rows, excess)
            if (observed := rows[OBSERVED] > 0).any():
                result.surface_error[0] = np.median(np.abs(excess[observed]))
        return result

    def change(self, outputs: np.ndarray) -> np.ndarray:
        """What to add to the base's log depth."""
        gain = np.where(outputs[OBSERVED], np.interp(np.log(outputs[ERROR]), _KNOTS, self.gains), 1)
        return np.clip(gain * outputs[CHANGE] - self.clutter[0] * outputs[BEYOND], -4, 4).astype(np.float32)

    def errors_and_reaches(self, outputs: np.ndarray) -> np.ndarray:
        """(1 + 2·levels, ...): the expected error, and the reaches below and above, which grow with the level."""
        log_error = np.log(outputs[ERROR])
        factors = np.exp([np.interp(log_error, _KNOTS, row) for row in self.log_factors], dtype=np.float32)
        # Held-out frames have few large holes and edges, so they may widen the bars there, but hardly narrow them.
        tilts = np.einsum("ks,s...->k...", self.slopes.astype(np.float32), self._standardised(outputs))
        tilts = np.exp(np.clip(tilts, np.minimum(outputs[IN_HOLE] + 8 * outputs[ERROR], 1) - 1.3, 2.5))
        reaches = [
            np.maximum.accumulate((side.T * self.stretches).T * factors[1:] * tilt)
            for side, tilt in zip(np.split(outputs[REACHES], 2), tilts[1:], strict=True)
        ]
        return np.concatenate([outputs[ERROR] * factors[:1] * tilts[0], *reaches], dtype=np.float32)

    def _standardised(self, outputs: np.ndarray) -> np.ndarray:
        means, spreads = np.expand_dims(self.norms.astype(outputs.dtype), tuple(range(2, outputs.ndim + 1)))
        return np.concatenate([np.ones_like(outputs[:1]), np.clip((outputs[COVARIATES] - means) / spreads, -4, 4)])

    def _fit_changes(self, rows: np.ndarray, hats: np.ndarray) -> None:
        errors_by_gain = np.abs(np.expm1(_GAINS[:, None] * rows[CHANGE] - rows[-1]))
        for knot, weights in enumerate(hats * rows[OBSERVED]):
            best = _GAINS[(errors_by_gain * weights).sum(1).argmin()]
            self.gains[knot] += (best - 1) * weights.sum() / (weights.sum() + 0.1 * _PRIOR_FRAMES[knot])
        errors_by_clutter = np.abs(np.expm1(rows[CHANGE] - _GAINS[:, None] * rows[BEYOND] - rows[-1])).sum(1)
        penalties = _PRIOR_CLUTTER_WEIGHT * PIXELS_A_FRAME * (_GAINS - _PRIOR_CLUTTER) ** 2
        self.clutter[0] = _GAINS[(errors_by_clutter + penalties).argmin()]

    def _fit_curves(self, rows: np.ndarray, hats: np.ndarray, excess: np.ndarray) -> None:
        errors, needed = np.abs(np.expm1(excess)), _needed(excess, rows[REACHES])
        orders = np.argsort(needed, axis=1)
        for knot, weights in enumerate(hats):
            if (frames := weights.sum()) > 0:
                found = [(weights * errors).sum() / (weights * rows[ERROR]).sum()]
                for values, order, level in zip(needed, orders, LEVELS, strict=True):
                    found.append(values[order[np.searchsorted(weights[order].cumsum(), level * frames)]])
                steps = np.log(np.clip(found, *_FACTOR_RANGE)) - self.log_factors[:, knot]
                self.log_factors[:, knot] += steps * frames / (frames + _PRIOR_FRAMES[knot])

    def _fit_slopes(self, rows: np.ndarray, excess: np.ndarray) -> None:
        """The expected error by a gamma regression, and each bound by the 90% interval's score."""
        frames, predicted = len(excess) / PIXELS_A_FRAME, self.errors_and_reaches(rows)
        self.norms[:] = rows[COVARIATES].mean(1), rows[COVARIATES].std(1) + 0.05
        covariates, ridge = self._standardised(rows), _RIDGE_FRAMES / frames * np.r_[0.05, np.ones(COVARIATE_COUNT)]
        ratios = np.minimum(np.abs(np.expm1(excess)) / predicted[0], 20)
        below, above = predicted[1 + _NINETY], predicted[1 + len(LEVELS) + _NINETY]

        def objective(slopes: np.ndarray, target: int) -> tuple[float, np.ndarray]:
            tilts = np.clip(np.einsum("s,sn->n", slopes.astype(np.float32), covariates), -20, 20)
            if target == 0:
                scaled = ratios * np.exp(-tilts)
                losses, gradients = (scaled + tilts) / len(tilts), (1 - scaled) / len(tilts)
            else:
                reach, error = (below * np.exp(tilts), excess) if target == 1 else (above * np.exp(tilts), -excess)
                losses, gradients = reach + 20 * np.maximum(error - reach, 0), reach - 20 * reach * (error > reach)
                losses, gradients = losses / (below + above).sum(), gradients / (below + above).sum()
            total = losses.sum(dtype=np.float64) + (ridge * slopes**2).sum() / 2
            return total, np.einsum("sn,n->s", covariates, gradients) + ridge * slopes

        for target, slopes in enumerate(self.slopes):
            slopes[:] = minimize(objective, slopes, (target,), "L-BFGS-B", jac=True, options={"maxiter": 15}).x
        needed = _needed(excess, self.errors_and_reaches(rows)[1:])
        found = [np.quantile(values, level) for values, level in zip(needed, LEVELS, strict=True)]
        self.stretches[:] = np.clip(found, 0.5, 3) ** (frames / (frames + 0.3))


def _needed(excess: np.ndarray, reaches: np.ndarray) -> np.ndarray:
    """(levels, N): the factor by which each interval would just hold the truth."""
    below, above = np.split(reaches, 2)
    return np.maximum(excess / below, -excess / above)


def reaches_at(predicted: np.ndarray, level: float) -> list[np.ndarray]:
    """How far below and above, in log depth, an interval reaches. Laplace tails are linear in −log(1 − level)."""
    knots, at = -np.log1p(-np.array([0, *LEVELS])), -np.log1p(-level)
    upper = int(np.clip(np.searchsorted(knots, at), 1, len(LEVELS)))
    share = np.float32((at - knots[upper - 1]) / (knots[upper] - knots[upper - 1]))
    sides = np.split(predicted[1:], 2)
    return [np.minimum(share * s[upper - 1] + ((1 - share) * s[upper - 2] if upper > 1 else 0), 8) for s in sides]
