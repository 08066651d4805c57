"""Training samples for `auto`: the features at a held-out frame, and what that frame measured."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from multiprocessing import get_context
from os import environ
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from depthcast.captures import load
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import View, view_of
from depthcast.methods.auto.candidates import candidates_at
from depthcast.methods.auto.features import FEATURES, Features
from depthcast.methods.auto.surfels import surfels_of
from depthcast.support.threads import thread_count
from depthcast.synthetic.capture import GeneratedCapture

QUERIES = 5  # an episode
# A sample is the features, then the target's log depth less the base's, then each pixel's weight.
TARGET, WEIGHT, PLANES = range(len(FEATURES), len(FEATURES) + 3)
# Where the sensor measured nothing, a generated room's exact depth still teaches a little.
_UNMEASURED_WEIGHT = 0.15


@dataclass(frozen=True)
class Episode:
    seed: int  # also the generated room's, where there is no capture
    size: tuple[int, int]
    capture: Path | None = None
    reader: dict[str, Any] | None = None


def make_samples(episodes: Sequence[Episode]) -> Iterator[np.ndarray]:
    """Each episode's (QUERIES, PLANES, H, W) float16 samples, in order."""
    workers = min(thread_count(), len(episodes) // 16)
    if workers < 2:
        yield from map(_samples, episodes)
        return
    yield _samples(episodes[0])  # compiles the kernels once, for all workers
    with ProcessPoolExecutor(workers, get_context("spawn"), initializer=_use_one_thread) as pool:
        yield from pool.map(_samples, episodes[1:])


def _use_one_thread() -> None:
    environ["DEPTHCAST_THREADS"] = "1"
    cv2.setNumThreads(1)


def _samples(episode: Episode) -> np.ndarray:
    rng = np.random.default_rng([episode.seed, 2])
    frames: Sequence[Frame]
    if episode.capture is None:
        frames, usable = GeneratedCapture(episode.seed, 18, episode.size), np.arange(18)
    else:
        frames = capture = load(episode.capture, **(episode.reader or {}))
        usable = np.flatnonzero(capture.has_depth)
        stride = round(np.exp(rng.uniform(0, np.log(np.clip(len(usable) / 18, 1, 20)))))
        usable = usable[rng.integers(max(len(usable) - 17 * stride, 1)) :: stride][:18][:: rng.choice([-1, 1])]

    # Inputs come from the first 14 frames. Two queries lie ahead of them, and the others in between.
    count = min(
        int(rng.choice([1, 2, 3, 4, 5, 6, 7, 8], p=[0.04, 0.05, 0.05, 0.05, 0.07, 0.24, 0.4, 0.1])), len(usable) - 1
    )
    inputs = np.sort(rng.permutation(min(2 * count, 14, len(usable) - 1))[:count])
    between = rng.permutation(np.setdiff1d(np.arange(inputs[-1]), inputs))[: QUERIES - 2]
    ahead = inputs[-1] + np.array([1, 2, 3, 4, 4])
    queries = np.minimum([*between, *ahead], len(usable) - 1)[:QUERIES]
    if rng.random() < 0.15:  # users also ask at, or very near, an input's own camera
        queries[0] = rng.choice(inputs)

    shrink = rng.choice([1, 0.625, 0.4], p=[0.88, 0.09, 0.03])
    size = (round(episode.size[0] * shrink), round(episode.size[1] * shrink))
    views = [_view(frames[usable[index]], size) for index in inputs]
    if rng.random() < 0.6:  # many layouts store no confidence
        views = [replace(view, confidence=None) for view in views]
    sources = [surfels_of(view) for view in views if view.depth_m.any()]
    samples = np.zeros((QUERIES, PLANES, *episode.size[::-1]), np.float16)
    for sample, index in zip(samples if sources else [], queries, strict=False):
        query = _view(frames[usable[index]], episode.size)
        features, depth_m = Features(candidates_at(sources, query.camera)), query.depth_m
        weight = (depth_m > 0).astype(np.float32)
        if isinstance(frames, GeneratedCapture) and not weight.all():
            depth_m = np.where(depth_m > 0, depth_m, view_of(frames.truth(query.camera)).depth_m)
            weight = np.maximum(weight, _UNMEASURED_WEIGHT * (depth_m > 0))
        sample[:TARGET], sample[WEIGHT] = features.stacked(list(FEATURES)), weight
        sample[TARGET] = np.log(np.where(depth_m > 0, depth_m * features.at.base, 1))
    return samples


def _view(frame: Frame, size: tuple[int, int]) -> View:
    return view_of(replace(frame, color=None), size)
