"""Beside a large jump the network places a surface only to a few percent. The cells that lie on it know better."""

import numpy as np

from depthcast.support.compiling import kernel
from depthcast.support.threads import parallel_map

_SURE = 0.003  # a surface with less error than this is left alone
_OWN_WEIGHT = 0.3  # of the surface as it is, where the nearest cell has up to 1


def snap_to_cells(surfaces: np.ndarray, log_depth: np.ndarray) -> None:
    """Move the two surfaces, in place and within their errors, towards the tangent planes of the cells nearby."""
    (slope_down, bend_down), (slope_across, bend_across) = _tangents(log_depth), (a.T for a in _tangents(log_depth.T))
    cells = np.dstack([log_depth, slope_down, slope_across, bend_down**2 + bend_across**2])
    parallel_map(lambda side: _snap(surfaces[side], np.exp(surfaces[2 + side]), cells), range(2))


def _tangents(log_depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Down the columns: the slope and the bend of the straightest three cells in a row that include each cell."""
    padded = np.pad(log_depth, ((2, 2), (0, 0)), constant_values=np.nan)
    slopes, bends = (padded[2:] - padded[:-2]) / 2, np.abs(np.diff(padded, 2, axis=0))
    slopes, bends = (np.array([each[:-2], each[1:-1], each[2:]]) for each in (slopes, bends))
    slopes, bends = np.nan_to_num(slopes), np.nan_to_num(bends, nan=1)
    return np.take_along_axis(slopes, bends.argmin(0)[None], 0)[0], bends.min(0)


@kernel
def _snap(surface: np.ndarray, errors: np.ndarray, cells: np.ndarray) -> None:
    """A cell counts less the farther away it is, the more it is bent, and the less it agrees with the surface."""
    height, width = cells.shape[:2]
    for y in range(surface.shape[0]):
        v = (y + 0.5) * height / surface.shape[0] - 0.5
        for x in range(surface.shape[1]):
            if errors[y, x] < _SURE:
                continue
            u, variance = (x + 0.5) * width / surface.shape[1] - 0.5, errors[y, x] ** 2
            total, weights = 0.0, _OWN_WEIGHT
            for i in range(max(round(v) - 2, 0), min(round(v) + 3, height)):
                for j in range(max(round(u) - 2, 0), min(round(u) + 3, width)):
                    apart = (v - i) ** 2 + (u - j) ** 2
                    off = cells[i, j, 0] + (v - i) * cells[i, j, 1] + (u - j) * cells[i, j, 2] - surface[y, x]
                    doubt = (_SURE**2 + cells[i, j, 3]) * (1 + apart / 2)
                    say = variance / (variance + doubt)
                    weight = say / ((1 + apart) * (1 + off * off / (4 * variance)) ** 2)
                    total, weights = total + weight * say * off, weights + weight
            surface[y, x] += total / weights * (1 - _SURE / errors[y, x])
