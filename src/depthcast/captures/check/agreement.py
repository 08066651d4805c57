"""How well posed depth images agree, measured on a few hundred points of each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from depthcast.geometry.camera import Camera
from depthcast.geometry.sampling import even_sample
from depthcast.support.compiling import kernel

# A point within this share of another view's depth agrees with it. One further in front floats in free space.
TOLERANCE = 0.04
_GROSS = 0.25  # more than a sensor's noise explains
_SIDE_PX = 160
_POINTS = 256
# Frames are compared with this many that follow them. Pairs further apart mostly measure the tracker's drift.
_REACH = 7


@dataclass(frozen=True, eq=False)
class Thumbnail:
    """Every n-th pixel of a depth image."""

    depth_m: np.ndarray
    K: np.ndarray

    def points(self, count: int) -> np.ndarray:
        """(count, 3) valid pixels in the camera's frame, spread over the image. There must be at least one."""
        valid = np.flatnonzero(self.depth_m)
        picked = even_sample(valid, count)
        row, column = np.divmod(picked, self.depth_m.shape[1])
        rays = np.c_[column, row, np.ones(count)] @ np.linalg.inv(self.K).T
        return rays * self.depth_m[row, column, None]


def thumbnail(depth_m: np.ndarray, camera: Camera) -> Thumbnail:
    stride = -(-max(depth_m.shape) // _SIDE_PX)
    return Thumbnail(depth_m[::stride, ::stride].astype(np.float32), np.diag([1 / stride, 1 / stride, 1]) @ camera.K)


@dataclass(frozen=True, eq=False)
class Agreement:
    """Counts for each ordered pair of frames. Points that are hidden or out of view say nothing, and are left out."""

    pairs: np.ndarray  # (P, 2): the frame that gives the points, and the frame that judges them
    agreeing: np.ndarray  # (P,)
    floating: np.ndarray  # (P,)
    closeness: np.ndarray  # (P,) like `agreeing`, but a point counts for more the closer it is
    gross: np.ndarray  # (P,) those of `floating` that are far off

    @property
    def share(self) -> float:
        """Of the points that can be judged, the share that agree."""
        return float(self.agreeing.sum() / max(self.agreeing.sum() + self.floating.sum(), 1))

    @property
    def gross_share(self) -> float:
        return float(self.gross.sum() / max(self.agreeing.sum() + self.floating.sum(), 1))

    @property
    def overlap(self) -> float:
        """For the average frame, how many whole frames' worth of points the others can judge."""
        return float((self.agreeing.sum() + self.floating.sum()) / (_POINTS * (self.pairs.max() + 1)))

    @property
    def merit(self) -> float:
        """Ranks readings of the poses.

        `share` alone would favour turning the views apart, and a plain count would favour huddling them together.
        """
        judged = max(self.agreeing.sum() + self.floating.sum(), 1)
        return float((self.closeness.sum() - 0.5 * self.floating.sum()) / judged * self.overlap**0.4)

    def by_frame(self) -> np.ndarray:
        """`share` over the pairs that each frame is in; NaN where they overlap too little to say."""
        agreeing, floating = (np.bincount(self.pairs.ravel(), np.repeat(n, 2)) for n in (self.agreeing, self.floating))
        judged = agreeing + floating
        return np.where(judged >= _POINTS / 2, agreeing / np.maximum(judged, 1), np.nan)


class Comparison:
    """Two or more depth images, none empty, ready to be compared under any poses."""

    def __init__(self, thumbnails: Sequence[Thumbnail]) -> None:
        self._depths_m = np.zeros((len(thumbnails), _SIDE_PX, _SIDE_PX), np.float32)
        for padded, each in zip(self._depths_m, thumbnails, strict=True):
            padded[: each.depth_m.shape[0], : each.depth_m.shape[1]] = each.depth_m
        self._K = np.stack([each.K for each in thumbnails])
        self._points = np.stack([each.points(_POINTS) for each in thumbnails])
        order = np.arange(len(thumbnails))
        apart = np.abs(order[:, None] - order)
        self.pairs = np.ascontiguousarray(np.argwhere((apart > 0) & (apart <= _REACH)))
        self.median_depth_m = float(np.median(self._points[..., 2]))

    def under(self, poses: np.ndarray, scales: Sequence[float] | np.ndarray = (1.0,)) -> list[Agreement]:
        """The agreement under (N, 4, 4) world_from_camera, for each factor on their translations."""
        source, target = poses[self.pairs[:, 0]], poses[self.pairs[:, 1]]
        pixel_from_world = self._K[self.pairs[:, 1]] @ target[:, :3, :3].transpose(0, 2, 1)
        turns = pixel_from_world @ source[:, :3, :3]
        shifts = (pixel_from_world @ (source[:, :3, 3:] - target[:, :3, 3:]))[..., 0]
        counts = np.zeros((len(scales), 4, len(self.pairs)))
        for scale, out in zip(scales, counts, strict=True):
            _count(self._points, self._depths_m, self.pairs, turns, scale * shifts, out)
        return [Agreement(self.pairs, *each) for each in counts]


@kernel
def _count(
    points: np.ndarray, depths_m: np.ndarray, pairs: np.ndarray, turns: np.ndarray, shifts: np.ndarray, out: np.ndarray
) -> None:
    for pair in range(len(pairs)):
        source, target, m, shift = pairs[pair, 0], pairs[pair, 1], turns[pair], shifts[pair]
        for point in range(points.shape[1]):
            a, b, c = points[source, point, 0], points[source, point, 1], points[source, point, 2]
            z = m[2, 0] * a + m[2, 1] * b + m[2, 2] * c + shift[2]
            if not z > 0:
                continue
            u = (m[0, 0] * a + m[0, 1] * b + m[0, 2] * c + shift[0]) / z + 0.5
            v = (m[1, 0] * a + m[1, 1] * b + m[1, 2] * c + shift[1]) / z + 0.5
            if not (0 <= u < _SIDE_PX and 0 <= v < _SIDE_PX):
                continue
            measured_m = depths_m[target, int(v), int(u)]
            if measured_m > 0:
                gap = (measured_m - z) / (TOLERANCE * max(measured_m, c))
                if gap > 1:
                    out[1, pair] += 1
                    out[3, pair] += gap * TOLERANCE > _GROSS
                elif gap > -1:
                    out[0, pair] += 1
                    out[2, pair] += (1 - gap * gap) ** 2
