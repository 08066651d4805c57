"""The one training loop. It saves at intervals, stops when asked, and resumes to the same weights."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from depthcast.support.errors import InputError
from depthcast.support.torch_modes import changed
from depthcast.train.checkpoints import Run, load_checkpoint, save_checkpoint

_STEPS_A_ROUND = {"cpu": 1, "cuda": 50}  # the host waits for the device, and looks at the clock, once a round
_SAVE_EVERY_S = {"cpu": 120.0, "cuda": 30.0}
_LOSSES_A_MEAN = 100


class Training(ABC):
    """One network, and what it learns from."""

    network: torch.nn.Module
    optimiser: torch.optim.Optimizer
    steps: int
    identity: Mapping[str, Any]  # JSON-able: all that a resumed run must have in common with this one
    max_gradient_norm: float = 1.0

    @abstractmethod
    def learning_rate(self, step: int) -> float: ...

    @abstractmethod
    def loss(self, step: int, rng: np.random.Generator) -> torch.Tensor: ...

    @abstractmethod
    def save(self, run: Run, step: int, loss: float | None) -> Mapping[str, float | None]:
        """Write the model, and return its scores on what was held out."""

    def after_step(self) -> None:  # noqa: B027
        """For weights that follow others."""


def train(training: Training, seed: int, run: Run) -> int:
    """Go on until the last step or until `run.stop()`, and return the steps taken in all."""
    network, optimiser, device = training.network, training.optimiser, next(training.network.parameters()).device.type
    step = load_checkpoint(run.checkpoint, network, optimiser, training.identity) if run.resume else 0
    saved, losses = time.monotonic(), list[float]()
    with changed(torch.backends.cudnn, "benchmark", True):
        while True:
            steps = range(step, min(step + _STEPS_A_ROUND[device], training.steps))
            results = [_step(training, seed, each) for each in steps]
            step, results = steps.stop, [result.tolist() for result in results]
            if not np.isfinite(results).all():
                raise InputError(
                    f"The loss or its gradient was not finite by step {step}; the files last saved are untouched. "
                    "Run `depthcast check` on any captures, and try a lower learning rate or another --seed."
                )
            losses = [*losses, *(loss for loss, _ in results)][-_LOSSES_A_MEAN:]
            last = step == training.steps or run.stop()
            if last or time.monotonic() - saved > _SAVE_EVERY_S[device]:
                save_checkpoint(run.checkpoint, network, optimiser, step, training.identity)
                loss = float(np.mean(losses)) if losses else None
                scores = {"loss": loss, **training.save(run, step, loss)}
                shown = (f"{name} {value:.4f}" for name, value in scores.items() if value is not None)
                run.report("  ".join([f"step {step}/{training.steps}", *shown]))
                saved = time.monotonic()
            if last:
                return step


def trapezoid(step: int, steps: int, warm_up_steps: float, decaying_share: float) -> float:
    """A share of the peak learning rate, which rises, holds, and falls to 0."""
    return min((step + 1) / min(warm_up_steps, steps / 4), 1, (1 - step / steps) / decaying_share)


def _step(training: Training, seed: int, step: int) -> torch.Tensor:
    """The loss and the gradient's norm. Random numbers depend on no earlier step, so a checkpoint needs none."""
    (group,) = training.optimiser.param_groups
    group["lr"], loss = training.learning_rate(step), training.loss(step, np.random.default_rng([seed, step]))
    training.optimiser.zero_grad()
    loss.backward()
    norm = torch.nn.utils.clip_grad_norm_(group["params"], training.max_gradient_norm)
    training.optimiser.step()
    training.after_step()
    return torch.stack([loss.detach(), norm])
