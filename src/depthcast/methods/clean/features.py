"""The network's inputs, by name. None depends on the scene's scale, or on which way up the photo is."""

from collections.abc import Callable, Sequence
from functools import cached_property

import cv2
import numpy as np

from depthcast.methods.clean.guidance import Guidance, cell_positions
from depthcast.support.compiling import kernel

# On the cells. An offset is a candidate's log depth less the cell's own; the network mixes them into two surfaces.
OFFSETS: dict[str, Callable[[Guidance], np.ndarray]] = {
    "denoised": lambda g: g.denoised - g.log_depth,
    "smoothed": lambda g: g.smoothed - g.log_depth,
    "blurred": lambda g: cv2.GaussianBlur(g.log_depth, (0, 0), 1) - g.log_depth,
    "nearest_3": lambda g: g.nearest(3) - g.log_depth,
    "farthest_3": lambda g: g.farthest(3) - g.log_depth,
    "nearest_5": lambda g: g.nearest(5) - g.log_depth,
    "farthest_5": lambda g: g.farthest(5) - g.log_depth,
    "nearest_9": lambda g: g.nearest(9) - g.log_depth,
    "farthest_9": lambda g: g.farthest(9) - g.log_depth,
    "span": lambda g: g.span,
}
CELL_FEATURES: dict[str, Callable[[Guidance], np.ndarray]] = OFFSETS | {
    "log_span": lambda g: np.log(g.span / 0.1),
    "source": lambda g: 2 - 2 * g.source,
    "noise": lambda g: np.log(g.noise / 0.002 + 0.1),
    "misfit": lambda g: 20 * g.misfit - 1,
    "contrast": lambda g: np.log(g.contrast / 0.06),
    "cell_size": lambda g: np.full_like(g.span, np.log2(g.photo.shape[1] / g.span.shape[1]) - 2),
}


class Tile:
    """A part of the photo, whose corners are at even pixels."""

    def __init__(self, guidance: Guidance, rows: slice, columns: slice) -> None:
        self.guidance, self.window = guidance, (rows, columns)
        along = map(cell_positions, guidance.photo.shape[:2], guidance.span.shape)
        self._positions = [positions[part] for positions, part in zip(along, self.window, strict=True)]

    def interpolated(self, cells: np.ndarray) -> np.ndarray:
        return _interpolated(np.ascontiguousarray(cells)[None], *self._positions)[0]

    def of_own_cell(self, cells: np.ndarray) -> np.ndarray:
        rows, columns = (np.rint(positions).astype(int) for positions in self._positions)
        return cells[rows[0] : rows[-1] + 1].take(columns, 1).take(rows - rows[0], 0)

    def at_half_size(self, planes: np.ndarray) -> np.ndarray:
        """(N, H/2, W/2), from (N, h, w) on the cells."""
        return _interpolated(planes, *((positions[::2] + positions[1::2]) / 2 for positions in self._positions))

    def stacked(self, names: Sequence[str]) -> np.ndarray:
        return np.stack([PIXEL_FEATURES[name](self) for name in names])

    @cached_property
    def color(self) -> np.ndarray:
        return np.multiply(self.guidance.photo[self.window].transpose(2, 0, 1), np.float32(1 / 255), order="C")

    @cached_property
    def detail(self) -> np.ndarray:
        """The colour that the cells' means leave out."""
        return self.color - _interpolated(self.guidance.cell_color.transpose(2, 0, 1).copy(), *self._positions)

    @cached_property
    def log_depth(self) -> np.ndarray:
        return self.interpolated(self.guidance.log_depth)

    @cached_property
    def per_span(self) -> np.ndarray:
        return 4 / self.interpolated(self.guidance.span)

    @cached_property
    def per_contrast(self) -> np.ndarray:
        return 1 / self.interpolated(self.guidance.contrast)


def _color_edge(t: Tile) -> np.ndarray:
    steps = (cv2.Sobel(channel, -1, dx, 1 - dx, ksize=1) for channel in t.color for dx in (0, 1))
    return np.sqrt(sum(step * step for step in steps)) * t.per_contrast * 0.5


def _guided(t: Tile) -> np.ndarray:
    change = sum(
        t.interpolated(slope) * detail for slope, detail in zip(t.guidance.depth_by_color, t.detail, strict=True)
    )
    return np.clip(change * t.per_span, -4, 4)


PIXEL_FEATURES: dict[str, Callable[[Tile], np.ndarray]] = {
    "joint_bilateral": lambda t: (t.guidance.by_color[t.window] - t.log_depth) * t.per_span,
    "guided": _guided,
    "own_cell": lambda t: (t.of_own_cell(t.guidance.log_depth) - t.log_depth) * t.per_span,
    "shortfall": lambda t: 6 * t.of_own_cell(t.guidance.shortfall),
    "brightness": lambda t: t.detail.sum(0) * t.per_contrast * (1 / 3),
    "redness": lambda t: (t.detail[0] - t.detail[1]) * t.per_contrast,
    "blueness": lambda t: (t.detail[2] - t.detail[1]) * t.per_contrast,
    "color_edge": _color_edge,
}


def cell_features(guidance: Guidance, names: Sequence[str]) -> np.ndarray:
    return np.stack([CELL_FEATURES[name](guidance) for name in names], dtype=np.float32)


@kernel
def _interpolated(planes: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Bilinear, at rising positions that lie within the planes."""
    count, height, width = planes.shape
    first, last = int(rows[0]), min(int(rows[-1]) + 1, height - 1)
    result = np.empty((count, len(rows), len(columns)), np.float32)
    wide = np.empty((last + 1 - first, len(columns)), np.float32)
    for plane in range(count):
        for row in range(first, last + 1):
            line = planes[plane, row]
            for x in range(len(columns)):
                left = int(columns[x])
                wide[row - first, x] = line[left] + (columns[x] - left) * (line[min(left + 1, width - 1)] - line[left])
        for y in range(len(rows)):
            top = int(rows[y])
            above, below, share = wide[top - first], wide[min(top + 1, last) - first], np.float32(rows[y] - top)
            for x in range(len(columns)):
                result[plane, y, x] = above[x] + share * (below[x] - above[x])
    return result
