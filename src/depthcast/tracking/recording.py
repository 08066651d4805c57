"""The frames that are being placed, in bounded memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from depthcast.geometry.camera import Camera
from depthcast.geometry.sampling import even_sample
from depthcast.geometry.view import View
from depthcast.support.threads import parallel_map
from depthcast.tracking.features import Features
from depthcast.tracking.pyramid import Pyramid, pyramid_of

_KEPT_PYRAMIDS = 192  # of 2.5 MB at most; any other is made again from its frame
_READ_AHEAD = 16
_SAMPLED_POINTS = 64


@dataclass(frozen=True, eq=False)
class Keyframe:
    """What is kept of a frame to find it again."""

    features: Features
    points_m: np.ndarray  # a few, spread over the image
    camera: Camera  # its pose means nothing
    scale_m: float


def some_points(pyramid: Pyramid) -> np.ndarray:
    points_m = pyramid.levels[0].points[:3].T
    return points_m[even_sample(np.arange(len(points_m)), _SAMPLED_POINTS)]


def shared_view(points_m: np.ndarray, target: Camera, target_from_source: np.ndarray) -> float:
    """The share of a source's points that lie in the target's image, and are seen from about the same side."""
    turned = points_m @ target_from_source[:3, :3].T
    moved = turned + target_from_source[:3, 3]
    x, y, z = target.K @ moved.T
    cosines = (turned * moved).sum(1) / np.sqrt((turned**2).sum(1) * (moved**2).sum(1) + 1e-30)
    return float(np.mean((x > 0) & (x < z * target.width) & (y > 0) & (y < z * target.height) & (cosines > 0.5)))


class Recording:
    def __init__(self, count: int, view_at: Callable[[int], View | None]) -> None:
        """`view_at` gives None for a frame with no depth. Threads call it side by side."""
        self.count = count
        self.keyframes: dict[int, Keyframe] = {}
        self._view_at = view_at
        self._passing: dict[int, Pyramid] = {}
        self.pyramid = lru_cache(_KEPT_PYRAMIDS)(self._made)

    def __iter__(self) -> Iterator[tuple[int, Pyramid]]:
        """The frames with enough depth to align, in order."""
        for start in range(0, self.count, _READ_AHEAD):
            indices = range(start, min(start + _READ_AHEAD, self.count))
            pyramids = parallel_map(self._read, indices)
            yield from ((index, each) for index, each in zip(indices, pyramids, strict=True) if each is not None)

    def add_keyframe(self, index: int, pyramid: Pyramid) -> None:
        self.keyframes[index] = Keyframe(pyramid.features, some_points(pyramid), pyramid.camera, pyramid.scale_m)
        self._passing = {index: pyramid}
        self.pyramid(index)

    def _read(self, index: int) -> Pyramid | None:
        view = self._view_at(index)
        return None if view is None else pyramid_of(view)

    def _made(self, index: int) -> Pyramid:
        pyramid = self._passing.get(index) or self._read(index)
        assert pyramid is not None, "only a frame that had a pyramid is asked for again"
        return pyramid
