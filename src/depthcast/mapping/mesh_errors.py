"""How wrong a mesh is expected to be. The factors were fitted on generated rooms."""

from collections.abc import Iterable

import numpy as np

from depthcast.mapping.mesh_field import DEPTH, SIGMA, SQUARED
from depthcast.sensing.noise import Noise

_OF_THE_SPREAD, _SHARED, _UNSHARED = 0.7, 0.1, 0.6  # shares of variances
_OF_A_CELL, _OF_A_PATCH = 0.003, 0.25  # shares of their widths
_LEAST_REAL_SPREAD, _LEAST_NOISINESS = 3e-4, 0.015  # the first as a share of depth
_SCALE_ERROR, _OF_DISPARITY_ERROR = 0.004, 1.2


def noisiness_of(means: np.ndarray, counts: np.ndarray) -> float:
    """1 for a real sensor, which has errors that its frames share. Less where they agree as only a renderer's can."""
    means = means[counts > 2]
    spread = np.median(np.sqrt(means[:, SQUARED]) / means[:, DEPTH]) if len(means) else np.inf
    return float(np.clip(spread / _LEAST_REAL_SPREAD, _LEAST_NOISINESS, 1))


def vertex_errors_m(means: np.ndarray, counts: np.ndarray, cells_m: np.ndarray, noisiness: float) -> np.ndarray:
    """The views' spread about the vertex, their own error, which averages out only in part, and the cell's size."""
    own_m2 = (noisiness * means[:, SIGMA]) ** 2 * (_SHARED + _UNSHARED / np.maximum(counts, 1))
    return np.sqrt(_OF_THE_SPREAD * means[:, SQUARED] + own_m2 + (_OF_A_CELL * cells_m) ** 2).astype(np.float32)


def with_patch_errors(errors_m: np.ndarray, patches: np.ndarray, areas_m2: np.ndarray) -> np.ndarray:
    """A patch has no vertices of its own, so its error goes to its corners."""
    errors_m = errors_m.copy()
    np.maximum.at(errors_m, patches.ravel(), (_OF_A_PATCH * 2 * np.sqrt(areas_m2)).repeat(3))
    return errors_m


def scale_error_of(noises: Iterable[Noise], depth_m: float, noisiness: float) -> float:
    """An allowance for a bias, which no frame reveals. Sensors that triangulate have the most."""
    disparity_error = depth_m * max(noise.inverse_depth for noise in noises)
    return noisiness * float(np.hypot(_SCALE_ERROR, _OF_DISPARITY_ERROR * disparity_error))
