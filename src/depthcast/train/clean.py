"""Training `clean`'s network. Each round of steps has fresh generated photos, so no data set is stored."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from depthcast.methods.clean.features import CELL_FEATURES, PIXEL_FEATURES
from depthcast.methods.clean.model import MULTIPLE_PX, CleanModel
from depthcast.methods.clean.network import CleanNetwork
from depthcast.support.atomic import write_bytes
from depthcast.support.networks import model_file
from depthcast.support.torch_modes import seeded
from depthcast.synthetic.capture import FIRST_TRAINING_SEED
from depthcast.train.checkpoints import Run
from depthcast.train.clean_samples import SIDE_PX, sample
from depthcast.train.loop import Training, trapezoid
from depthcast.train.muon import Muon

_CROP_PX = 80
_STEPS_A_ROUND = 1000
_SPAN = list(CELL_FEATURES).index("span")
Batch = tuple[torch.Tensor, ...]  # as `sample` gives them, with a leading axis


@dataclass(frozen=True)
class CleanSettings:
    steps: int
    batch: int
    photos_a_round: int
    learning_rate: float
    seed: int


class CleanTraining(Training):
    def __init__(self, settings: CleanSettings) -> None:
        self.settings, self.steps, self.identity = settings, settings.steps, asdict(settings)
        with seeded(settings.seed):
            self.network: CleanNetwork = CleanNetwork().to(memory_format=torch.channels_last)
        self.optimiser = Muon(self.network.parameters(), weight_decay=0.02)
        self._seeds, self._samples = range(0), list[list[np.ndarray]]()

    def learning_rate(self, step: int) -> float:
        return self.settings.learning_rate * trapezoid(step, self.steps, warm_up_steps=100, decaying_share=1 / 1.3)

    def loss(self, step: int, rng: np.random.Generator) -> torch.Tensor:
        if self._seeds != (seeds := self._seeds_at(step)):
            self._seeds, self._samples = seeds, []  # the last round's memory is freed first
            self._samples = [_channels_last(sample(seed)) for seed in seeds]
        return _loss(self.network, _batch(self._samples, self.settings.batch, rng))

    def save(self, run: Run, step: int, loss: float | None) -> dict[str, float]:
        seeds = [FIRST_TRAINING_SEED, self._seeds_at(step - 1).stop - FIRST_TRAINING_SEED]
        write_bytes(run.out, _exported(self.network, {**self.identity, "steps_taken": step, "generated_seeds": seeds}))
        return {}

    def _seeds_at(self, step: int) -> range:
        first = FIRST_TRAINING_SEED + step // _STEPS_A_ROUND * self.settings.photos_a_round
        return range(first, first + self.settings.photos_a_round)


def _exported(network: CleanNetwork, record: dict[str, Any]) -> bytes:
    copy = CleanNetwork()
    copy.load_state_dict(network.state_dict())
    inputs = {
        "pixels": torch.ones(1, len(PIXEL_FEATURES), MULTIPLE_PX, MULTIPLE_PX),
        "cells": torch.ones(1, len(CELL_FEATURES), MULTIPLE_PX // 2, MULTIPLE_PX // 2),
    }
    takes = {"pixel_features": list(PIXEL_FEATURES), "cell_features": list(CELL_FEATURES)}
    return model_file(
        copy.eval(), inputs, ["surfaces", "log_odds"], {"format_version": CleanModel.format_version} | takes | record
    )


def _channels_last(planes: tuple[np.ndarray, ...]) -> list[np.ndarray]:
    pixels, cells, target = planes
    return [np.ascontiguousarray(stack.transpose(1, 2, 0)) for stack in (pixels, cells, target[None])]


def _batch(samples: list[list[np.ndarray]], size: int, rng: np.random.Generator) -> Batch:
    """Crops, turned and mirrored at random. Of two that are drawn, the one with more outline is kept."""
    crops = []
    for _ in range(size):
        drawn = [_crop(samples[rng.integers(len(samples))], rng) for _ in range(2)]
        crop = max(drawn, key=lambda each: np.minimum(each[1][::4, ::4, _SPAN], 0.1).sum() * rng.uniform(0.5, 1))
        (down, across), turned = rng.choice([-1, 1], 2), rng.random() < 0.5
        crops.append([(stack.swapaxes(0, 1) if turned else stack)[::down, ::across] for stack in crop])
    batch = (np.ascontiguousarray(np.stack(stacks)) for stacks in zip(*crops, strict=True))
    return tuple(torch.from_numpy(stack).permute(0, 3, 1, 2) for stack in batch)


def _crop(stacks: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    # Corners are clipped, not drawn within range, so that the photo's borders get their share.
    top, left = 2 * (np.clip(rng.uniform(-0.1, 1.1, 2), 0, 1) * (SIDE_PX - _CROP_PX) // 2).astype(int)
    shrinks = (SIDE_PX // len(stack) for stack in stacks)
    return [
        stack[top // by : (top + _CROP_PX) // by, left // by : (left + _CROP_PX) // by]
        for stack, by in zip(stacks, shrinks, strict=True)
    ]


def _loss(network: CleanNetwork, batch: Batch) -> torch.Tensor:
    """The truth's likelihood under two Laplace distributions, and the error to expect from the choice between them.

    Pixels near outlines count more. The weights depend on the inputs alone, and so do not bias the error bars.
    """
    pixels, cells, target = batch
    surfaces, log_odds = network(pixels, cells)
    surfaces = functional.interpolate(surfaces.contiguous(), scale_factor=2.0, mode="bilinear")
    near, far, log_near_error, log_far_error = surfaces.unbind(1)
    span = functional.interpolate(cells[:, _SPAN, None].contiguous(), scale_factor=2.0)[:, 0]
    log_odds, target = log_odds[:, 0], target[:, 0]
    off_near, off_far = (near - target).abs(), (far - target).abs()
    on_near = -off_near * (-log_near_error).exp() - log_near_error
    on_far = log_odds - off_far * (-log_far_error).exp() - log_far_error
    surprise = functional.softplus(log_odds) - on_near - functional.softplus(on_far - on_near)
    error = torch.lerp(off_near, off_far, (2 * log_odds).sigmoid())
    return ((span / 0.1).clamp(max=1) * (surprise + error / (0.003 + 0.06 * span))).mean()
