"""Square cells seen from above, and masks on them whose sizes are in metres."""

import cv2
import numpy as np

from depthcast.support.errors import LimitError
from depthcast.support.limits import MAX_MAP_CELLS

_BORDER_M = 0.3


class Grid:
    """Rows run along y, and columns along x."""

    def __init__(self, places_m: np.ndarray, cell_m: float) -> None:
        """Around these (N, 2) places."""
        self.cell_m, self.corner_m = cell_m, (np.floor((places_m.min(0) - _BORDER_M) / cell_m) - 1) * cell_m
        width, height = np.ceil((places_m.max(0) + _BORDER_M - self.corner_m) / cell_m) + 1
        if width * height > MAX_MAP_CELLS:
            raise LimitError(
                f"The map would take {width:,.0f}×{height:,.0f} cells, past the limit of {MAX_MAP_CELLS:,}. "
                "Give a larger cell."
            )
        self.shape = int(height), int(width)

    def marked(self, points_m: np.ndarray, radius_m: float = 0) -> np.ndarray:
        cells = np.floor((points_m[:, :2] - self.corner_m) / self.cell_m)
        columns, rows = cells[((cells >= 0) & (cells < self.shape[::-1])).all(1)].astype(int).T
        marks = np.zeros(self.shape, bool)
        marks[rows, columns] = True
        return self.grown(marks, radius_m)

    def middles_m(self, cells: np.ndarray) -> np.ndarray:
        middles_m: np.ndarray = self.corner_m + (np.argwhere(cells)[:, ::-1] + 0.5) * self.cell_m
        return middles_m

    def grown(self, cells: np.ndarray, radius_m: float) -> np.ndarray:
        if radius_m < self.cell_m or not cells.any():
            return cells
        return cv2.distanceTransform((~cells).view(np.uint8), cv2.DIST_L2, 5) <= radius_m / self.cell_m + 0.01

    def closed(self, cells: np.ndarray, radius_m: float) -> np.ndarray:
        return ~self.grown(~self.grown(cells, radius_m), radius_m) | cells
