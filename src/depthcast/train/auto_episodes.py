"""Episodes to train `auto` on: a few input views, and frames to predict from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from depthcast.captures import load
from depthcast.geometry.frame import Frame
from depthcast.geometry.rigid import pose_of_twist
from depthcast.geometry.view import View, resized_view, view_of
from depthcast.synthetic.capture import GeneratedCapture
from depthcast.synthetic.photos import log_uniform
from depthcast.train.miscalibration import Miscalibration

QUERIES = 5  # an episode
_NEAR_FRAMES, _FAR_FRAMES = 18, 56
_INPUT_COUNT_CHANCES = (0.03, 0.06, 0.15, 0.06, 0.06, 0.14, 0.38, 0.12)


@dataclass(frozen=True)
class Recipe:
    """From which to draw one episode."""

    seed: int  # also the generated room's, where there is no capture
    size: tuple[int, int]
    capture: Path | None = None
    reader: dict[str, Any] | None = None


@dataclass(frozen=True, eq=False)
class Episode:
    inputs: list[View]
    queries: list[View]
    exact_m: list[np.ndarray]  # each query's depth where that is known, though the sensor may have measured nothing


def episode_of(recipe: Recipe) -> Episode:
    rng = np.random.default_rng([recipe.seed, 2])
    episode = _of_capture(recipe, recipe.capture, rng) if recipe.capture else _of_room(recipe, rng)
    shrink = rng.choice([1, 0.625, 0.4], p=[0.9, 0.07, 0.03])
    size = (round(recipe.size[0] * shrink), round(recipe.size[1] * shrink))
    views = [resized_view(view, size) for view in episode.inputs if view.depth_m.any()]
    if rng.random() < 0.6:  # many layouts store no confidence
        views = [replace(view, confidence=None) for view in views]
    if len(views) > 2 and rng.random() < 0.08:  # knocked by too little to be found out
        camera = views[index := rng.integers(len(views))].camera
        knocked = camera.world_from_camera @ pose_of_twist(rng.normal(0, 0.02, 6))
        views[index] = replace(views[index], camera=replace(camera, world_from_camera=knocked))
    return replace(episode, inputs=views)


def _of_room(recipe: Recipe, rng: Generator) -> Episode:
    """Some rooms are crowded, some sensors noisy or badly calibrated, and some cameras fast, with late poses."""
    room = GeneratedCapture(
        recipe.seed,
        _FAR_FRAMES + 1,
        recipe.size,
        noise=log_uniform(rng, 0.4, 4) if rng.random() < 0.4 else 1,
        clutter=rng.uniform(1, 3.5) if rng.random() < 0.6 else 1,
        pace=rng.uniform(2.5, 5) if rng.random() < 0.12 else None,
        lag=log_uniform(rng, 0.02, 0.2) if rng.random() < 0.4 else 0,
    )
    device = Miscalibration.drawn(rng, log_uniform(rng, 0.3, 1.8)) if rng.random() < 0.55 else None
    inputs, queries = _inputs_and_queries(_FAR_FRAMES, rng)
    views = _views(room, np.r_[inputs, queries], recipe.size)
    exact_m = [
        view_of(room.truth(view.camera)).depth_m if np.mean(view.depth_m == 0) > 0.1 else view.depth_m
        for view in (views[index] for index in queries)
    ]
    if device:
        views = {index: device.of(view, room.camera(index + 1), rng) for index, view in views.items()}
    return Episode([views[index] for index in inputs], [views[index] for index in queries], exact_m)


def _of_capture(recipe: Recipe, path: Path, rng: Generator) -> Episode:
    """From a run of its frames, at some stride and in either direction."""
    capture = load(path, **(recipe.reader or {}))
    usable = np.flatnonzero(capture.has_depth)[:: rng.choice([-1, 1])]
    stride = round(log_uniform(rng, 1, np.clip(len(usable) / _NEAR_FRAMES, 1, 20)))
    run = usable[rng.integers(max(len(usable) - (_NEAR_FRAMES - 1) * stride, 1)) :: stride][:_FAR_FRAMES]
    inputs, queries = (run[places] for places in _inputs_and_queries(len(run), rng))
    views = _views(capture, np.r_[inputs, queries], recipe.size)
    return Episode([views[i] for i in inputs], [views[i] for i in queries], [views[i].depth_m for i in queries])


def _inputs_and_queries(frames: int, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Inputs come from the first 14 frames. Queries lie between them, a little ahead, and far ahead."""
    count = min(int(rng.choice(len(_INPUT_COUNT_CHANCES), p=_INPUT_COUNT_CHANCES)) + 1, frames - 1)
    inputs = np.sort(rng.permutation(min(2 * count, 14, frames - 1))[:count])
    between = rng.permutation(np.setdiff1d(np.arange(inputs[-1]), inputs))[: rng.integers(1, 3)]
    ahead = inputs[-1] + np.array([*rng.integers((1, 3), (3, 6)), rng.integers(6, 30), rng.integers(1, 12), 10])
    queries = np.minimum([*between, *ahead], frames - 1)[:QUERIES]
    if rng.random() < 0.12:  # users also ask at, or very near, an input's own camera
        queries[0] = rng.choice(inputs)
    return inputs, queries


def _views(frames: Sequence[Frame], indices: np.ndarray, size: tuple[int, int]) -> dict[int, View]:
    return {index: view_of(replace(frames[index], color=None), size) for index in np.unique(indices).tolist()}
