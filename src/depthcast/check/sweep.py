"""The scale of the poses under which the views agree best."""

import numpy as np

from depthcast.check.agreement import Comparison

# The distance between neighbouring cameras over the median depth: every ratio that a usable capture can have.
_BASELINES = np.geomspace(0.002, 2.0, 18)


def likely_scales(comparison: Comparison, poses: np.ndarray) -> np.ndarray:
    """Factors on the translations, 1 first."""
    steps = np.linalg.norm(np.diff(poses[:, :3, 3], axis=0), axis=1)
    if not (moved := steps[steps > 1e-9]).size:
        return np.ones(1)
    return np.r_[1, _BASELINES * comparison.median_depth_m / np.sort(moved)[len(moved) // 2]]


def best_scale(comparison: Comparison, poses: np.ndarray, rounds: int) -> tuple[float, float]:
    """The factor on the translations, and its merit. Each round after the first makes it four times as exact."""
    scales, spread = likely_scales(comparison, poses), _BASELINES[1] / _BASELINES[0]
    for _ in range(rounds):
        merits = comparison.merits(poses, scales)
        best = scales[merits.argmax()]
        scales, spread = best * spread ** (np.array([0, -3, -2, -1, 1, 2, 3]) / 4), spread**0.25
    return float(best), float(merits.max())
