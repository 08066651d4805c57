"""How well posed depth images agree, counted on a few hundred points of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from depthcast.geometry.camera import Camera
from depthcast.geometry.rigid import invert_pose
from depthcast.geometry.sampling import even_sample
from depthcast.geometry.visibility import SAME_SURFACE
from depthcast.sensing.sight import SEES_THROUGH, SUPPORTS, sight
from depthcast.support.compiling import kernel

_SIDE_PX = 160
# With less overlap than this, the share of points that agree says little.
ENOUGH_OVERLAP = 0.3


@dataclass(frozen=True, eq=False)
class Thumbnail:
    """Every n-th pixel of a depth image."""

    depth_m: np.ndarray
    camera: Camera  # of the whole image
    stride: int

    @property
    def K(self) -> np.ndarray:
        return np.diag([1 / self.stride, 1 / self.stride, 1]) @ self.camera.K

    def pixels(self, count: int) -> np.ndarray:
        """(count, 3) column, row and depth of valid pixels, spread over the image. There must be at least one."""
        row, column = np.divmod(even_sample(np.flatnonzero(self.depth_m), count), self.depth_m.shape[1])
        return np.stack([column, row, self.depth_m[row, column]], axis=1)

    def points(self, count: int) -> np.ndarray:
        """The same pixels in the camera's frame."""
        return lifted(self.pixels(count), self.K)


def thumbnail(depth_m: np.ndarray, camera: Camera) -> Thumbnail:
    stride = -(-max(depth_m.shape) // _SIDE_PX)
    return Thumbnail(depth_m[::stride, ::stride].astype(np.float32), camera, stride)


def lifted(pixels: np.ndarray, K: np.ndarray) -> np.ndarray:
    """From (..., N, 3) column, row and depth to the camera's frame."""
    scaled = np.concatenate([pixels[..., :2] * pixels[..., 2:], pixels[..., 2:]], axis=-1)
    return scaled @ np.swapaxes(np.linalg.inv(K), -1, -2)


def padded(images: Sequence[np.ndarray]) -> np.ndarray:
    """Images of thumbnails' sizes as one array, with zeros around them."""
    stack = np.zeros((len(images), *np.max([image.shape for image in images], 0)), np.float32)
    for room, image in zip(stack, images, strict=True):
        room[: image.shape[0], : image.shape[1]] = image
    return stack


def pairs_apart(count: int, gaps: Sequence[int]) -> np.ndarray:
    """(P, 2) ordered pairs of frames: the one that gives points, and the one that judges them."""
    order = np.arange(count)
    return np.ascontiguousarray(np.argwhere(np.isin(np.abs(order[:, None] - order), gaps)))


@dataclass(frozen=True, eq=False)
class Agreement:
    """Counts for each pair, as shares of a frame's points. Points that are hidden or out of view say nothing."""

    pairs: np.ndarray
    frames: int
    counts: np.ndarray  # (3, P): agreeing; floating in seen free space; agreeing, by closeness

    @property
    def judged(self) -> np.ndarray:
        return self.counts[0] + self.counts[1]

    @property
    def share(self) -> float:
        """Of the points that can be judged, the share that agree."""
        return float(self.counts[0].sum() / max(self.judged.sum(), 1e-9))

    @property
    def overlap(self) -> float:
        """For the average frame, how many whole frames' worth of points the others can judge."""
        return float(self.judged.sum() / self.frames)

    @property
    def merit(self) -> float:
        return float(_merit(self.counts, self.frames))

    def by_frame(self) -> np.ndarray:
        """`share` over the pairs that each frame is in; NaN where they overlap too little to say."""
        agreeing, judged = (
            np.bincount(self.pairs.ravel(), np.repeat(each, 2), self.frames) for each in (self.counts[0], self.judged)
        )
        return np.where(judged >= 0.5, agreeing / np.maximum(judged, 0.5), np.nan)


def _merit(counts: np.ndarray, frames: int) -> np.ndarray:
    """Ranks readings. A share alone would favour turning the views apart, and a count huddling them together."""
    agreeing, floating, closeness = np.moveaxis(counts.sum(-1), -1, 0)
    judged = np.maximum(agreeing + floating, 1e-9)
    return (closeness - 0.5 * floating) / judged * (judged / frames) ** 0.4


@dataclass(frozen=True, eq=False)
class Comparison:
    """Two or more depth images, none empty, ready to be compared under any poses and intrinsics."""

    depths_m: np.ndarray
    pixels: np.ndarray
    K: np.ndarray
    pairs: np.ndarray
    tolerance: float = SAME_SURFACE

    @classmethod
    def of(cls, thumbnails: Sequence[Thumbnail]) -> "Comparison":
        """Each frame with the 7 either side. Pairs further apart mostly measure the tracker's drift."""
        return cls(
            padded([each.depth_m for each in thumbnails]),
            np.stack([each.pixels(256) for each in thumbnails]),
            np.stack([each.K for each in thumbnails]),
            pairs_apart(len(thumbnails), range(1, 8)),
        )

    @cached_property
    def median_depth_m(self) -> float:
        return float(np.median(self.pixels[..., 2]))

    @cached_property
    def _points(self) -> np.ndarray:
        return lifted(self.pixels, self.K)

    def under(self, poses: np.ndarray) -> Agreement:
        """Under (N, 4, 4) world_from_camera."""
        return self.under_motions(motions_of(poses, self.pairs))

    def under_motions(self, motions: np.ndarray) -> Agreement:
        """Under (P, 4, 4) target_from_source."""
        return Agreement(self.pairs, len(self.K), self._counts(motions, np.ones(1))[0])

    def merits(self, poses: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """For each factor on the poses' translations."""
        return _merit(self._counts(motions_of(poses, self.pairs), scales), len(self.K))

    def _counts(self, motions: np.ndarray, scales: np.ndarray) -> np.ndarray:
        counts = np.zeros((len(scales), 3, len(self.pairs)))
        projections = self.K[self.pairs[:, 1]] @ motions[:, :3]
        _count(self._points, self.depths_m, self.pairs, projections, scales, self.tolerance, counts)
        return counts / self.pixels.shape[1]


def motions_of(poses: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """(P, 4, 4) target_from_source."""
    return invert_pose(poses)[pairs[:, 1]] @ poses[pairs[:, 0]]


@kernel
def _count(
    points: np.ndarray,
    depths_m: np.ndarray,
    pairs: np.ndarray,
    projections: np.ndarray,
    scales: np.ndarray,
    tolerance: float,
    counts: np.ndarray,
) -> None:
    for pair in range(len(pairs)):
        source, target, m = pairs[pair, 0], pairs[pair, 1], projections[pair]
        for point in range(points.shape[1]):
            a, b, c = points[source, point, 0], points[source, point, 1], points[source, point, 2]
            turned_x = m[0, 0] * a + m[0, 1] * b + m[0, 2] * c
            turned_y = m[1, 0] * a + m[1, 1] * b + m[1, 2] * c
            turned_z = m[2, 0] * a + m[2, 1] * b + m[2, 2] * c
            for trial in range(len(scales)):
                z = turned_z + scales[trial] * m[2, 3]
                if not z > 0:
                    continue
                u, v = (turned_x + scales[trial] * m[0, 3]) / z + 0.5, (turned_y + scales[trial] * m[1, 3]) / z + 0.5
                if not (0 <= u < depths_m.shape[2] and 0 <= v < depths_m.shape[1]):
                    continue
                measured_m = np.float64(depths_m[target, int(v), int(u)])
                if measured_m > 0:
                    further_m = max(measured_m, c)
                    verdict = sight(measured_m, z, tolerance * further_m)
                    if verdict == SUPPORTS:
                        counts[trial, 0, pair] += 1
                        counts[trial, 2, pair] += (1 - ((measured_m - z) / (tolerance * further_m)) ** 2) ** 2
                    elif verdict == SEES_THROUGH:
                        counts[trial, 1, pair] += 1
