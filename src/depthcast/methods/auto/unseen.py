"""The stretches of a query's rays that no view saw to be empty. Anything may stand there."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from depthcast.methods.auto.consensus import SourceViews
from depthcast.methods.auto.images import DepthImages, measured_m, projected
from depthcast.methods.auto.surfels import DEPTH, in_whole_vectors
from depthcast.support.compiling import kernel, lean_kernel
from depthcast.support.vector import LANES, lane_bits, lane_numbers, load, spread, store, where

# Where a ray's stretches begin and end, as shares of the base's depth. Two lie behind the base.
ENDS = np.array([0, 1 / 6, 2 / 6, 3 / 6, 4 / 6, 5 / 6, 1, 1.4, 2.6], np.float32)
STRETCHES = len(ENDS) - 1
# The planes: each stretch's unseen share; its share that lies behind a measured surface; the deepest point seen empty.
UNSEEN, HIDDEN, DEEPEST = 0, STRETCHES, 2 * STRETCHES
_SAMPLES, _STRIDE_PX = 4, 2  # in a stretch; between rays
_0, _1 = np.float32(0), np.float32(1)


@dataclass(frozen=True, eq=False)
class UnseenSpace:
    base: np.ndarray  # the inverse depths of every second row and column
    planes: np.ndarray  # on those rays
    shape: tuple[int, ...]  # the query's
    slack: np.float32

    @classmethod
    def of(cls, views: SourceViews, base: np.ndarray) -> "UnseenSpace":
        coarse = base[::_STRIDE_PX, ::_STRIDE_PX]
        coarse = np.pad(coarse, ((0, 0), (0, in_whole_vectors(coarse.shape[1]) - coarse.shape[1])), mode="edge")
        planes = np.empty((DEEPEST + 1, *coarse.shape), np.float32)
        _march(views.images, views.slack, np.argsort(views.distances), coarse, planes)
        return cls(coarse, planes, base.shape, views.slack)

    def at_full_size(self, image: np.ndarray) -> np.ndarray:
        enlarged = cv2.resize(image, None, fx=_STRIDE_PX, fy=_STRIDE_PX, interpolation=cv2.INTER_NEAREST)
        return enlarged[: self.shape[0], : self.shape[1]]

    def share_before(self, depth_m: np.ndarray) -> np.ndarray:
        """(H, W): the share of each ray, from the camera to this depth, that is unseen."""
        return _share_before(self.base, self.planes, self.slack, depth_m)


@lean_kernel
def _march(images: DepthImages, slack: Any, order: np.ndarray, base: np.ndarray, planes: np.ndarray) -> None:
    """`order` has the nearest views first, since one that saw a point empty is enough."""
    each = np.float32(1 / _SAMPLES)
    for row in range(base.shape[0]):
        for first in range(0, base.shape[1], LANES):
            at, y = row * base.shape[1] + first, np.float32(_STRIDE_PX * row)
            x, deepest = (lane_numbers() + np.float32(first)) * np.float32(_STRIDE_PX), spread(_0)
            for stretch in range(STRETCHES):
                unseen_share = hidden_share = spread(_0)
                for sample in range(_SAMPLES):
                    along = np.float32(ENDS[stretch] + (ENDS[stretch + 1] - ENDS[stretch]) * (sample + 0.5) * each)
                    inverse = load(base, at) * (_1 / along)
                    unseen, hidden = inverse > _0, inverse < _0
                    for view in order:
                        inside, pixels, there = projected(images, view, x, y, inverse)
                        if lane_bits(inside & unseen):
                            beyond = measured_m(images, view, DEPTH, pixels) * there
                            unseen, hidden = unseen & (beyond < _1 - slack), hidden | (beyond > _0)
                            if not lane_bits(unseen):
                                break
                    unseen_share, hidden_share = unseen_share + unseen * each, hidden_share + (unseen & hidden) * each
                    deepest = where(unseen, deepest, spread(along))
                store(planes, (UNSEEN + stretch) * base.size + at, unseen_share)
                store(planes, (HIDDEN + stretch) * base.size + at, hidden_share)
            store(planes, DEEPEST * base.size + at, deepest)


@kernel
def _share_before(base: np.ndarray, planes: np.ndarray, slack: Any, depth_m: np.ndarray) -> np.ndarray:
    shares = np.empty(depth_m.shape, np.float32)
    for y in range(depth_m.shape[0]):
        for x in range(depth_m.shape[1]):
            # Of the marched rays about this pixel, take the one that ends on its surface.
            row, column = y // _STRIDE_PX, x // _STRIDE_PX
            if abs(depth_m[y, x] * base[row, column] - 1) > slack:
                for v in (y // _STRIDE_PX, min((y + 1) // _STRIDE_PX, base.shape[0] - 1)):
                    for u in (x // _STRIDE_PX, min((x + 1) // _STRIDE_PX, base.shape[1] - 1)):
                        if abs(depth_m[y, x] * base[v, u] - 1) < abs(depth_m[y, x] * base[row, column] - 1):
                            row, column = v, u
            end = depth_m[y, x] * base[row, column]
            end = min(end, _1) if end < _1 + slack else end  # within that, it is the base's own surface
            unseen = max(end - ENDS[-1], _0)
            for stretch in range(STRETCHES):
                unseen += planes[UNSEEN + stretch, row, column] * max(min(end, ENDS[stretch + 1]) - ENDS[stretch], _0)
            shares[y, x] = unseen / end
    return shares
