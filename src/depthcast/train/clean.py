"""Training `clean`'s network. Each round of steps has fresh generated photos, so no data set is stored."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from depthcast.methods.clean.features import CELL_FEATURES, PIXEL_FEATURES
from depthcast.methods.clean.model import FORMAT_VERSION, MULTIPLE_PX
from depthcast.methods.clean.network import CleanNetwork
from depthcast.support.atomic import write_bytes
from depthcast.support.errors import InputError
from depthcast.support.networks import model_file
from depthcast.support.torch_modes import seeded
from depthcast.synthetic.capture import FIRST_TRAINING_SEED
from depthcast.train.checkpoints import checkpoint_path, load_checkpoint, save_checkpoint, step_rng
from depthcast.train.clean_samples import SIDE_PX, sample
from depthcast.train.muon import Muon

_CROP_PX = 80
_STEPS_A_ROUND = 1000
_WARM_UP_STEPS = 100
_SPAN = list(CELL_FEATURES).index("span")
Batch = tuple[torch.Tensor, ...]  # as `sample` gives them, with a leading axis


@dataclass(frozen=True)
class CleanSettings:
    steps: int
    batch: int
    photos_a_round: int
    learning_rate: float
    seed: int


def train_clean(
    settings: CleanSettings,
    out: Path,
    *,
    resume: bool = False,
    stop: Callable[[], bool] = lambda: False,
    report: Callable[[str], None] = lambda _: None,
) -> int:
    """Write the model to `out`, and return the steps taken in all."""
    with seeded(settings.seed):
        network = CleanNetwork().to(memory_format=torch.channels_last)
    torch.set_flush_denormal(True)  # tiny gradients otherwise slow a CPU many times over
    optimiser = Muon(network.parameters(), weight_decay=0.02)
    step = load_checkpoint(checkpoint_path(out), network, optimiser, asdict(settings)) if resume else 0
    stopping = False
    while step < settings.steps and not stopping:
        rounds_done, losses = step // _STEPS_A_ROUND, []
        first_seed = FIRST_TRAINING_SEED + rounds_done * settings.photos_a_round
        samples = [_channels_last(sample(first_seed + number)) for number in range(settings.photos_a_round)]
        while step < min((rounds_done + 1) * _STEPS_A_ROUND, settings.steps) and not stopping:
            rate = min((step + 1) / _WARM_UP_STEPS, 1, 1.3 * (1 - step / settings.steps))
            optimiser.param_groups[0]["lr"] = settings.learning_rate * rate
            optimiser.zero_grad()
            loss = _loss(network, _batch(samples, settings.batch, step_rng(settings.seed, step)))
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()
            losses.append(loss.item())
            step, stopping = step + 1, stop()
        del samples
        if not math.isfinite(sum(losses)):
            raise InputError("Training diverged, and the last good model was kept. Lower --learning-rate.")
        report(f"step {step}/{settings.steps}  loss {np.mean(losses):.4f}")
        save_checkpoint(checkpoint_path(out), network, optimiser, step, asdict(settings))
        seeds = [FIRST_TRAINING_SEED, (rounds_done + 1) * settings.photos_a_round]
        write_bytes(out, _exported(network, asdict(settings) | {"steps_taken": step, "generated_seeds": seeds}))
    return step


def _exported(network: CleanNetwork, record: dict[str, Any]) -> bytes:
    copy = CleanNetwork()
    copy.load_state_dict(network.state_dict())
    inputs = {
        "pixels": torch.ones(1, len(PIXEL_FEATURES), MULTIPLE_PX, MULTIPLE_PX),
        "cells": torch.ones(1, len(CELL_FEATURES), MULTIPLE_PX // 2, MULTIPLE_PX // 2),
    }
    takes = {"pixel_features": list(PIXEL_FEATURES), "cell_features": list(CELL_FEATURES)}
    return model_file(
        copy.eval(), inputs, ["surfaces", "log_odds"], {"format_version": FORMAT_VERSION} | takes | record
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
