"""Training samples for `auto`: the features at a held-out frame, and what that frame measured."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from depthcast.captures import load
from depthcast.geometry.frame import Frame
from depthcast.geometry.rigid import pose_of
from depthcast.geometry.view import View, view_of
from depthcast.methods.auto.candidates import candidates_at
from depthcast.methods.auto.features import FEATURES, Features
from depthcast.methods.auto.surfels import surfels_of
from depthcast.support.pools import Pool
from depthcast.support.threads import thread_count
from depthcast.synthetic.capture import GeneratedCapture

QUERIES = 5  # an episode
# A sample is the features, then the target's log depth less the base's, then each pixel's weight.
TARGET, WEIGHT, PLANES = range(len(FEATURES), len(FEATURES) + 3)
# Where the sensor measured nothing, a generated room's exact depth still teaches a little.
_UNMEASURED_WEIGHT = 0.15
_NEAR_FRAMES, _FAR_FRAMES = 18, 56


@dataclass(frozen=True)
class Recipe:
    """From which to draw one episode."""

    seed: int  # also the generated room's, where there is no capture
    size: tuple[int, int]
    capture: Path | None = None
    reader: dict[str, Any] | None = None


def make_samples(recipes: Sequence[Recipe]) -> Iterator[np.ndarray]:
    """Each episode's (QUERIES, H, W, PLANES) float16 samples, in order."""
    workers = min(thread_count(), len(recipes) // 16)
    yield _samples(recipes[0])  # compiles the kernels once, for all workers
    yield from Pool(workers if workers > 1 else 0).map(_samples, recipes[1:])


def _samples(recipe: Recipe) -> np.ndarray:
    rng = np.random.default_rng([recipe.seed, 2])
    frames, usable = _frames(recipe, rng)
    inputs, queries = _inputs_and_queries(len(usable), rng)
    shrink = rng.choice([1, 0.625, 0.4], p=[0.9, 0.07, 0.03])
    size = (round(recipe.size[0] * shrink), round(recipe.size[1] * shrink))
    views = [_view(frames[usable[index]], size) for index in inputs]
    if rng.random() < 0.6:  # many layouts store no confidence
        views = [replace(view, confidence=None) for view in views]
    if len(views) > 2 and rng.random() < 0.08:
        index = rng.integers(len(views))
        views[index] = _knocked(views[index], rng)
    sources = [surfels_of(view) for view in views if view.depth_m.any()]
    samples = np.zeros((QUERIES, *recipe.size[::-1], PLANES), np.float16)
    for sample, index in zip(samples if sources else [], queries, strict=False):
        query = _view(frames[usable[index]], recipe.size)
        features, depth_m = Features(candidates_at(sources, query.camera)), query.depth_m
        weight = (depth_m > 0).astype(np.float32)
        if isinstance(frames, GeneratedCapture) and not weight.all():
            depth_m = np.where(depth_m > 0, depth_m, view_of(frames.truth(query.camera)).depth_m)
            weight = np.maximum(weight, _UNMEASURED_WEIGHT * (depth_m > 0))
        target = np.log(np.where(depth_m > 0, depth_m * features.at.base, 1))
        sample[:] = np.stack([*(features[name] for name in FEATURES), target, weight], -1)
    return samples


def _frames(recipe: Recipe, rng: Generator) -> tuple[Sequence[Frame], np.ndarray]:
    """A capture, and a run of its frames. Some rooms are crowded, some sensors noisy, and some poses late."""
    if recipe.capture is None:
        noise, clutter, lag = np.where(
            rng.random(3) < (0.25, 0.6, 0.25), rng.uniform((1, 1, 0), (4, 3.5, 0.12)), (1, 1, 0)
        ).tolist()
        room = GeneratedCapture(recipe.seed, _FAR_FRAMES, recipe.size, noise=noise, clutter=clutter, lag=lag)
        return room, np.arange(_FAR_FRAMES)
    capture = load(recipe.capture, **(recipe.reader or {}))
    usable = np.flatnonzero(capture.has_depth)[:: rng.choice([-1, 1])]
    stride = round(np.exp(rng.uniform(0, np.log(np.clip(len(usable) / _NEAR_FRAMES, 1, 20)))))
    return capture, usable[rng.integers(max(len(usable) - (_NEAR_FRAMES - 1) * stride, 1)) :: stride][:_FAR_FRAMES]


def _inputs_and_queries(frames: int, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Inputs come from the first 14 frames. Queries lie between them, a little ahead, and far ahead."""
    count = min(int(rng.choice(range(1, 9), p=[0.04, 0.08, 0.11, 0.07, 0.07, 0.2, 0.33, 0.1])), frames - 1)
    inputs = np.sort(rng.permutation(min(2 * count, 14, frames - 1))[:count])
    between = rng.permutation(np.setdiff1d(np.arange(inputs[-1]), inputs))[: rng.integers(1, 3)]
    ahead = inputs[-1] + np.array([*(rng.integers((1, 3), (3, 6))), rng.integers(6, 20), rng.integers(12, 42), 10])
    queries = np.minimum([*between, *ahead], frames - 1)[:QUERIES]
    if rng.random() < 0.12:  # users also ask at, or very near, an input's own camera
        queries[0] = rng.choice(inputs)
    return inputs, queries


def _knocked(view: View, rng: Generator) -> View:
    """By too little to be found out."""
    knock = pose_of(Rotation.from_rotvec(rng.normal(0, 0.02, 3)).as_matrix(), rng.normal(0, 0.02, 3))
    return replace(view, camera=replace(view.camera, world_from_camera=view.camera.world_from_camera @ knock))


def _view(frame: Frame, size: tuple[int, int]) -> View:
    return view_of(replace(frame, color=None), size)
