"""The cubes of a grid, each named by one positive int64."""

from typing import Any

import numpy as np

from depthcast.support.compiling import inlined

HALF_SPAN = 1 << 20  # cubes from the origin to the grid's end
_MASK = 2 * HALF_SPAN - 1


def _packed(x: Any, y: Any, z: Any) -> Any:
    return (x + HALF_SPAN) << 42 | (y + HALF_SPAN) << 21 | (z + HALF_SPAN)


def _unpacked(key: Any) -> tuple[Any, Any, Any]:
    return (key >> 42) - HALF_SPAN, (key >> 21 & _MASK) - HALF_SPAN, (key & _MASK) - HALF_SPAN


key_of, cube_of = inlined(_packed), inlined(_unpacked)  # for kernels


def keys_of(points_m: np.ndarray, side_m: float) -> np.ndarray:
    """Of the cubes that hold (N, 3) points. Those past the grid's end get its last cube."""
    keys: np.ndarray = _packed(*np.clip(np.floor(points_m / side_m), 1 - HALF_SPAN, HALF_SPAN - 1).astype(np.int64).T)
    return keys


def first_in_each(points_m: np.ndarray, side_m: float) -> np.ndarray:
    """The index of the first point in each cube that holds any."""
    return np.unique(keys_of(points_m, side_m), return_index=True)[1]


def corners_of(keys: np.ndarray, side_m: float) -> np.ndarray:
    """(N, 3) lowest corners."""
    return np.stack(_unpacked(keys), -1) * side_m


def ranks_in_runs(keys: np.ndarray) -> np.ndarray:
    """Each sorted key's place among its equals."""
    return np.arange(len(keys)) - np.searchsorted(keys, keys)
