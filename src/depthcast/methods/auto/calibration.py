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
    CHANGE,
    COVARIATE_COUNT,
    COVARIATES,
    DISTANCE,
    ERROR,
    IN_HOLE,
    OBSERVED,
    PIXELS_A_FRAME,
    REACHES,
    VIEWS,
)
from depthcast.methods.auto.prior import familiarity, least_errors_and_reaches, pull_forward
from depthcast.support.compiling import kernel

_KNOTS = np.log([0.003, 0.012, 0.05, 0.25])
_GRID = np.linspace(_KNOTS[0], _KNOTS[-1], 256)
_PRIOR_FACTOR = 1.25
# The prior counts as this many frames at each knot. Errors in holes come in large patches, so they teach slowly.
_PRIOR_FRAMES = np.array([0.1, 0.3, 1, 2])
_FACTOR_RANGE = (0.3, 30.0)
_GAINS = np.linspace(0, 1, 11, dtype=np.float32)
_RIDGE_FRAMES = 1.4
_FADE = 4.0  # at this many times the held-out frames' distance, they no longer narrow the bars
_GROWTH = 0.15
_OPTIMISM = 1.07  # of intervals that are judged on the frames that they were fitted to
_FEW_VIEWS = (2, 5)  # frames may agree by chance, so they narrow the bars from not at all to fully
_NINETY = LEVELS.index(0.9)
_SIDES = np.array([0] + [1] * len(LEVELS) + [2] * len(LEVELS))
_CURVES = np.array([0, *range(1, len(LEVELS) + 1), *range(1, len(LEVELS) + 1)])


@dataclass(frozen=True, eq=False)
class Calibration:
    gains: np.ndarray  # (knots,): the share of the network's change that an observed pixel takes
    log_factors: np.ndarray  # (1 + levels, knots): for the expected error, then for each level's interval
    norms: np.ndarray  # (2, covariates): their means and spreads
    slopes: np.ndarray  # (3, 1 + covariates): of the log expected error, and of the log reaches below and above
    stretches: np.ndarray  # (levels,): what then makes each interval hold
    distance: np.ndarray  # (1,): the held-out frames' from their nearest view, in typical depths
    surface_error: np.ndarray  # (1,): the median relative error of a held-out frame's observed pixels

    @classmethod
    def of(cls, residuals: list[np.ndarray]) -> "Calibration":
        result = cls(
            gains=np.ones(len(_KNOTS)),
            log_factors=np.full((1 + len(LEVELS), len(_KNOTS)), np.log(_PRIOR_FACTOR)),
            norms=np.ones((2, COVARIATE_COUNT)),
            slopes=np.zeros((3, 1 + COVARIATE_COUNT)),
            stretches=np.ones(len(LEVELS)),
            distance=np.full(1, 0.1),
            surface_error=np.full(1, 0.01),
        )
        if residuals:
            rows = np.ascontiguousarray(np.hstack(residuals), np.float32)
            hats = _on_curves(np.eye(len(_KNOTS)) / PIXELS_A_FRAME, rows)
            result.distance[0] = max(np.quantile([each[DISTANCE, 0] for each in residuals], 0.75), 1e-3)
            result._fit_gains(rows, hats)
            excess, floors = result.change(rows) - rows[-1], least_errors_and_reaches(rows)
            result._fit_curves(rows, hats, excess, floors)
            result._fit_slopes(rows, excess, floors)
            if (observed := rows[OBSERVED] > 0).any():
                result.surface_error[0] = np.median(np.abs(excess[observed]))
        return result

    def change(self, outputs: np.ndarray) -> np.ndarray:
        """What to add to the base's log depth."""
        gain = np.where(
            outputs[OBSERVED], _on_curves(self.gains[None], outputs)[0] * familiarity(outputs), np.float32(1)
        )
        return np.clip(gain * outputs[CHANGE] - pull_forward(outputs), -4, 4)

    def errors_and_reaches(self, outputs: np.ndarray) -> np.ndarray:
        """(1 + 2·levels, N): the expected error, and the reaches below and above, which grow with the level."""
        predicted = self._scaled(outputs)
        np.maximum(predicted, least_errors_and_reaches(outputs), out=predicted)
        for row in range(2, len(predicted)):
            if row != 1 + len(LEVELS):
                np.maximum(predicted[row], predicted[row - 1], out=predicted[row])
        return predicted

    def _scaled(self, outputs: np.ndarray) -> np.ndarray:
        """The network's error and reaches, times what the capture has shown of them."""
        # Held-out frames have few large holes and edges, so they may widen the bars there, but hardly narrow them.
        least_tilts = np.minimum(outputs[IN_HOLE] + 8 * outputs[ERROR], 1) - 1.3
        tilts = _tilts(outputs[COVARIATES], self.norms.astype(np.float32), self.slopes.astype(np.float32))
        curves = _on_curves(self.log_factors + np.log([1, *self.stretches])[:, None] - np.log(_PRIOR_FACTOR), outputs)
        # Nor can they narrow the bars of a query that is much farther from the views than they were.
        farther = np.log(np.clip(outputs[DISTANCE] / np.float32(self.distance[0]), 1, 8))
        enough = np.clip((outputs[VIEWS] - _FEW_VIEWS[0]) / (_FEW_VIEWS[1] - _FEW_VIEWS[0]), 0, 1)
        narrowing = enough * np.maximum(1 - farther / np.float32(np.log(_FADE)), 0)
        prior = np.float32(np.log(_PRIOR_FACTOR)) + _GROWTH * (farther + (1 - enough) * outputs[OBSERVED])
        factors = _log_factors(curves, np.clip(tilts, least_tilts, 2.5), narrowing, prior)
        return np.multiply(np.exp(factors, out=factors), outputs[ERROR : REACHES.stop], out=factors)

    def _fit_gains(self, rows: np.ndarray, hats: np.ndarray) -> None:
        errors_by_gain = np.abs(np.exp(_GAINS[:, None] * rows[CHANGE] - rows[-1]) - 1)
        for knot, weights in enumerate(hats * rows[OBSERVED]):
            best = _GAINS[(errors_by_gain * weights).sum(1).argmin()]
            self.gains[knot] += (best - 1) * weights.sum() / (weights.sum() + 0.04 * _PRIOR_FRAMES[knot])

    def _fit_curves(self, rows: np.ndarray, hats: np.ndarray, excess: np.ndarray, floors: np.ndarray) -> None:
        errors, needed = np.abs(np.expm1(excess)), _needed(excess, rows[REACHES], floors)
        orders = np.argsort(needed, axis=1)
        for knot, weights in enumerate(hats):
            if (frames := weights.sum()) > 0:
                found = [(weights * errors).sum() / (weights * rows[ERROR]).sum()]
                for values, order, level in zip(needed, orders, LEVELS, strict=True):
                    found.append(values[order[np.searchsorted(weights[order].cumsum(dtype=float), level * frames)]])
                steps = np.log(np.clip(found, *_FACTOR_RANGE)) - self.log_factors[:, knot]
                self.log_factors[:, knot] += steps * frames / (frames + _PRIOR_FRAMES[knot])

    def _fit_slopes(self, rows: np.ndarray, excess: np.ndarray, floors: np.ndarray) -> None:
        """The expected error by a gamma regression, and each bound by the 90% interval's score."""
        frames, predicted = len(excess) / PIXELS_A_FRAME, self._scaled(rows)
        self.norms[:] = rows[COVARIATES].mean(1), rows[COVARIATES].std(1) + 0.05
        covariates = np.vstack(
            [np.ones_like(excess), np.clip((rows[COVARIATES].T - self.norms[0]) / self.norms[1], -4, 4).T],
            dtype=np.float32,
        )
        ridge = _RIDGE_FRAMES / frames * np.r_[0.05, np.ones(COVARIATE_COUNT)]
        ratios = np.minimum(np.abs(np.expm1(excess)) / predicted[0], 20)
        places = [1 + _NINETY, 1 + len(LEVELS) + _NINETY]
        reaches, width = predicted[places], predicted[places].sum()
        misses = np.array([excess, -excess])
        misses *= misses > floors[places]

        def objective(slopes: np.ndarray, target: int) -> tuple[float, np.ndarray]:
            tilts = np.clip(np.einsum("s,sn->n", slopes.astype(np.float32), covariates), -20, 20)
            if target == 0:
                scaled = ratios * np.exp(-tilts)
                loss, gradients, count = (scaled + tilts).sum(), 1 - scaled, len(tilts)
            else:
                reach, miss, count = reaches[target - 1] * np.exp(tilts), misses[target - 1], width
                loss, gradients = (reach + 20 * np.maximum(miss - reach, 0)).sum(), reach - 20 * reach * (miss > reach)
            total = float(loss / count) + (ridge * slopes**2).sum() / 2
            return total, np.einsum("sn,n->s", covariates, gradients) / count + ridge * slopes

        for target, slopes in enumerate(self.slopes):
            slopes[:] = minimize(objective, slopes, (target,), "L-BFGS-B", jac=True, options={"maxiter": 10}).x
        needed = _needed(excess, self._scaled(rows)[1:], floors)
        found = [np.quantile(values, level) for values, level in zip(needed, LEVELS, strict=True)]
        self.stretches[:] = np.clip(_OPTIMISM * np.array(found), 0.5, 3) ** (frames / (frames + 0.3))


@kernel
def _tilts(covariates: np.ndarray, norms: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """(3, N): the regressions, on covariates that are standardised and held within four spreads."""
    tilts = np.empty((3, covariates.shape[1]), np.float32)
    for target in range(3):
        tilts[target] = slopes[target, 0]
    for row in range(len(covariates)):
        mean, scale, limit = norms[0, row], np.float32(1) / norms[1, row], np.float32(4)
        error, below, above = slopes[0, 1 + row], slopes[1, 1 + row], slopes[2, 1 + row]
        for n in range(covariates.shape[1]):
            value = min(max((covariates[row, n] - mean) * scale, -limit), limit)
            tilts[0, n] += error * value
            tilts[1, n] += below * value
            tilts[2, n] += above * value
    return tilts


@kernel
def _log_factors(curves: np.ndarray, tilts: np.ndarray, narrowing: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """(1 + 2·levels, N): the prior, and what was learnt. What would narrow a bar counts by the share `narrowing`."""
    factors = np.empty((len(_SIDES), len(prior)), np.float32)
    for row in range(len(factors)):
        curve, tilt = curves[_CURVES[row]], tilts[_SIDES[row]]
        for n in range(len(prior)):
            learnt = curve[n] + tilt[n]
            factors[row, n] = prior[n] + max(learnt, narrowing[n] * learnt)
    return factors


def _on_curves(curves: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """(curves, N): those with these values at the knots, at each pixel's predicted error."""
    table = np.array([np.interp(_GRID, _KNOTS, curve) for curve in curves], np.float32)
    places = (np.log(outputs[ERROR]) - np.float32(_GRID[0])) / np.float32(_GRID[1] - _GRID[0]) + 0.5
    return table.take(places.astype(np.intp), 1, mode="clip")


def _needed(excess: np.ndarray, reaches: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """(levels, N): the factor by which each interval would just hold the truth, or 0 where its floor does."""
    (below, above), (least_below, least_above) = np.split(reaches, 2), np.split(floors[1:], 2)
    return np.maximum((excess > least_below) * excess / below, (-excess > least_above) * -excess / above)


def reaches_at(predicted: np.ndarray, level: float) -> list[np.ndarray]:
    """How far below and above, in log depth, an interval reaches. Laplace tails are linear in −log(1 − level)."""
    knots, at = -np.log1p(-np.array([0, *LEVELS])), -np.log1p(-level)
    upper = int(np.clip(np.searchsorted(knots, at), 1, len(LEVELS)))
    share = np.float32((at - knots[upper - 1]) / (knots[upper] - knots[upper - 1]))
    sides = np.split(predicted[1:], 2)
    return [np.minimum(share * s[upper - 1] + ((1 - share) * s[upper - 2] if upper > 1 else 0), 8) for s in sides]
