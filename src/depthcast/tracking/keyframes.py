"""What is kept of keyframes to find them again, and which of them look alike."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from depthcast.geometry.camera import Camera
from depthcast.geometry.sampling import even_sample
from depthcast.tracking.features import Features, unit_descriptors
from depthcast.tracking.pyramid import Image, Pyramid, pyramid_of

_KEPT_PYRAMIDS = 96  # of 2.5 MB at most; any other is made again from its image
_SAMPLED_POINTS = 64
_WORDS = 2048
_VOCABULARY_KEYFRAMES = 128  # words drawn from this many serve any later place


@dataclass(eq=False)
class Keyframe:
    image: Image
    features: Features
    points_m: np.ndarray  # a few, spread over the image
    scale_m: float
    words: np.ndarray  # the visual words that it shows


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


class Keyframes:
    """By their index in the pose graph, which also has nodes with no image."""

    def __init__(self) -> None:
        self._kept: dict[int, Keyframe] = {}
        self._pyramids: dict[int, Pyramid] = {}  # the latest used is last
        self._vocabulary, self._drawn_from = np.empty((0, 128), np.float32), 0

    def __getitem__(self, index: int) -> Keyframe:
        return self._kept[index]

    def __contains__(self, index: int) -> bool:
        return index in self._kept

    def __iter__(self) -> Iterator[int]:
        return iter(self._kept)

    def add(self, index: int, pyramid: Pyramid) -> None:
        features = pyramid.features
        self._kept[index] = Keyframe(
            pyramid.image, features, some_points(pyramid), pyramid.scale_m, self._words(features)
        )
        self._hold(index, pyramid)
        if 4 * self._drawn_from <= len(self._kept) and self._drawn_from < _VOCABULARY_KEYFRAMES / 2:
            self._draw_vocabulary()

    def forget(self, index: int) -> None:
        self._kept.pop(index, None)
        self._pyramids.pop(index, None)

    def pyramid(self, index: int) -> Pyramid:
        pyramid = self._pyramids.pop(index, None) or pyramid_of(self._kept[index].image)
        assert pyramid is not None, "this image gave a pyramid before"
        self._hold(index, pyramid)
        return pyramid

    def look_alikes(self, index: int) -> list[int]:
        """The others that share a word with it, the likest first, by the cosine of their tf-idf vectors."""
        indices, shown = np.array(list(self._kept)), [keyframe.words for keyframe in self._kept.values()]
        rows, words = np.repeat(np.arange(len(shown)), [len(each) for each in shown]), np.concatenate(shown)
        weights = np.log((len(shown) + 1) / np.maximum(np.bincount(words, minlength=_WORDS), 1)) ** 2
        own = np.bincount(self._kept[index].words, minlength=_WORDS) * weights
        lengths = np.sqrt(np.bincount(rows, weights[words], len(shown))) + 1e-9
        likeness = np.bincount(rows, own[words], len(shown)) / lengths * (indices != index)
        return indices[np.argsort(-likeness, kind="stable")[: np.count_nonzero(likeness)]].tolist()

    def _hold(self, index: int, pyramid: Pyramid) -> None:
        self._pyramids[index] = pyramid
        if len(self._pyramids) > _KEPT_PYRAMIDS:
            del self._pyramids[next(iter(self._pyramids))]

    def _draw_vocabulary(self) -> None:
        """A sample of the keyframes' own descriptors."""
        pool = np.concatenate([keyframe.features.descriptors for keyframe in self._kept.values()])
        if len(pool):
            drawn = even_sample(np.arange(len(pool)), min(_WORDS, len(pool) // 3 + 1))
            self._vocabulary, self._drawn_from = unit_descriptors(pool[drawn]), len(self._kept)
            for keyframe in self._kept.values():
                keyframe.words = self._words(keyframe.features)

    def _words(self, features: Features) -> np.ndarray:
        if not len(self._vocabulary):
            return np.empty(0, int)
        return np.unique((unit_descriptors(features.descriptors) @ self._vocabulary.T).argmax(1))
