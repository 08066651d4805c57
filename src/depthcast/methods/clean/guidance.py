"""What coarse depth and a photo say of each other before any network sees them. Depth is in logarithms throughout."""

from functools import cached_property

import cv2
import numpy as np

from depthcast.support.compiling import kernel
from depthcast.support.threads import parallel_map

# Where a cell's depth comes from.
GUESSED, FROM_SCENE, MEASURED = 0.0, 0.5, 1.0
_LEAST_SPAN = 0.02


class Guidance:
    """One frame. A cell is a pixel of the coarse depth, and the photo has 2 to 8 pixels along each of its sides.

    Args:
        log_depth: (h, w) float32, with no holes.
        source: (h, w) float32: GUESSED, FROM_SCENE or MEASURED.
        photo: (H, W, 3) uint8, with the same field of view.
    """

    def __init__(self, log_depth: np.ndarray, source: np.ndarray, photo: np.ndarray) -> None:
        self.log_depth, self.source, self.photo = log_depth, source, photo
        self.cell_color = self._cell_means(photo).astype(np.float32) / 255
        self.denoised = _bilateral(log_depth, 2, 1.2)
        self.smoothed = _bilateral(self.denoised, 4, 2.5)
        self.span = self.farthest(5) - self.nearest(5) + _LEAST_SPAN
        self.by_color = self._joint_bilateral()
        # A cell that is farther than the mean of its pixels holds more of the far surface than colour gave it.
        self.shortfall = (log_depth - self._cell_means(self.by_color)) / self.span

    def nearest(self, side: int) -> np.ndarray:
        return cv2.erode(self.denoised, np.ones((side, side), np.uint8))

    def farthest(self, side: int) -> np.ndarray:
        return cv2.dilate(self.denoised, np.ones((side, side), np.uint8))

    @cached_property
    def contrast(self) -> np.ndarray:
        """The local standard deviation of colour, with a floor."""
        variance = _blurred(self.cell_color**2, 1.2) - _blurred(self.cell_color, 1.2) ** 2
        return np.sqrt(np.maximum(variance.mean(-1), 0)) + 0.025

    @cached_property
    def depth_by_color(self) -> np.ndarray:
        """(3, h, w): how depth changes with each channel nearby, as in the guided filter (He et al., 2010).

        A cell that straddles an outline mixes the two colours as it mixes the two depths, so it fits the same line.
        """
        planes = [*self.cell_color.transpose(2, 0, 1).astype(float), self.log_depth.astype(float)]
        means = [_blurred(plane, 1) for plane in planes]
        rows = np.array(
            [[_blurred(planes[i] * planes[j], 1) - means[i] * means[j] for j in range(4)] for i in range(3)]
        )
        r, g, b = rows[:, :3] + 1e-4 * np.eye(3)[..., None, None]
        adjugate = np.array([np.cross(g, b, axis=0), np.cross(b, r, axis=0), np.cross(r, g, axis=0)])
        return ((adjugate * rows[:, 3]).sum(1) / (adjugate[0] * r).sum(0)).astype(np.float32)

    @cached_property
    def noise(self) -> np.ndarray:
        return _blurred(cv2.medianBlur(roughness(self.log_depth), 5), 3)

    @cached_property
    def misfit(self) -> np.ndarray:
        """How badly the outlines around here agree with the photo's."""
        on_outline = np.minimum(self.span - _LEAST_SPAN, 0.2) ** 2 + 1e-6
        return _blurred(on_outline * np.abs(self.shortfall), 6) / _blurred(on_outline, 6)

    def _cell_means(self, image: np.ndarray) -> np.ndarray:
        return cv2.resize(image, self.log_depth.shape[::-1], interpolation=cv2.INTER_AREA)

    def _joint_bilateral(self) -> np.ndarray:
        """Joint bilateral upsampling (Kopf et al., 2007), in which cells that hang between surfaces count little."""
        hanging = np.minimum(self.denoised - self.nearest(3), self.farthest(3) - self.denoised) / self.span
        weight = (0.2 + self.source) / (1 + (hanging / 0.08) ** 2)
        cells = np.pad(np.dstack([255 * self.cell_color, self.denoised, weight]), ((2, 2), (2, 2), (0, 0)), "edge")
        rows, columns = map(cell_positions, self.photo.shape[:2], self.log_depth.shape)
        result = np.empty(self.photo.shape[:2], np.float32)
        bands = [np.s_[top : top + 128] for top in range(0, len(rows), 128)]
        parallel_map(lambda band: _average_by_color(cells, self.photo[band], rows[band], columns, result[band]), bands)
        return result


def cell_positions(pixels: int, cells: int) -> np.ndarray:
    """Where the pixels' centres lie along one axis of the cells."""
    return np.clip((np.arange(pixels) + 0.5) * cells / pixels - 0.5, 0, cells - 1).astype(np.float32)


def roughness(log_depth: np.ndarray) -> np.ndarray:
    """A mixed fourth difference, which planes and straight outlines leave at zero (Immerkær, 1996)."""
    second = np.array([1, -2, 1], np.float32)
    return np.abs(cv2.sepFilter2D(log_depth, -1, second, second)) / 6


def _blurred(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def _bilateral(log_depth: np.ndarray, radius: int, sigma: float) -> np.ndarray:
    """Slopes run on past the border, which would otherwise bend them."""
    padded = np.pad(log_depth, radius, "reflect", reflect_type="odd")
    return cv2.bilateralFilter(padded, 2 * radius + 1, 0.014, sigma)[radius:-radius, radius:-radius].copy()


@kernel
def _average_by_color(
    cells: np.ndarray, photo: np.ndarray, rows: np.ndarray, columns: np.ndarray, result: np.ndarray
) -> None:
    """Over 4×4 cells. Each row of cells is first spread out to the pixels, so that the inner loop is vectorised."""
    width, one = len(columns), np.float32(1)
    spread = np.empty((4, 4, 5, width), np.float32)
    color, sums = np.empty((3, width), np.float32), np.empty((2, width), np.float32)
    spread_row = -1
    for y in range(len(rows)):
        row = int(rows[y])
        if row != spread_row:
            spread_row = row
            for i in range(4):
                for j in range(4):
                    for x in range(width):
                        column = int(columns[x])
                        for plane in range(5):
                            spread[i, j, plane, x] = cells[row + i + 1, column + j + 1, plane]
                        spread[i, j, 4, x] *= (1.001 - (column + j - 1 - columns[x]) ** 2 / 4) ** 3
        for x in range(width):
            sums[0, x] = sums[1, x] = 0
            for channel in range(3):
                color[channel, x] = photo[y, x, channel]
        for i in range(4):
            upright = np.float32((1.001 - (row + i - 1 - rows[y]) ** 2 / 4) ** 3)
            for j in range(4):
                cell = spread[i, j]
                for x in range(width):
                    r, g, b = cell[0, x] - color[0, x], cell[1, x] - color[1, x], cell[2, x] - color[2, x]
                    unlike = one + (r * r + g * g + b * b) * np.float32(1 / 150)
                    weight = upright * cell[4, x] / (unlike * unlike)
                    sums[0, x] += weight * cell[3, x]
                    sums[1, x] += weight
        for x in range(width):
            result[y, x] = sums[0, x] / sums[1, x]
