"""Training H-JEPA."""

import hashlib
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch

from depthcast.methods.published.jepa import save_jepa
from depthcast.methods.published.jepa_network import JepaNetwork, jepa_loss
from depthcast.support.errors import InputError
from depthcast.support.torch_modes import seeded
from depthcast.train.checkpoints import Run
from depthcast.train.jepa_batches import FrameStore, quality
from depthcast.train.jepa_venues import Venue, draw_samples
from depthcast.train.loop import Training
from depthcast.version import __version__

_MONITOR_SAMPLES = {"cpu": 16, "cuda": 128}
_SHOWN = ("corr", "corr_hit", "latent_std_mean", "effective_rank")


@dataclass(frozen=True)
class JepaSettings:
    """The defaults are those of the CAJU-3D reports."""

    steps: int = 30_000
    batch: int = 8
    seed: int = 0
    learning_rate: float = 1e-3
    channels: int = 64
    width: int = 128


class JepaTraining(Training):
    def __init__(
        self,
        training: Sequence[Venue],
        monitoring: Sequence[Venue],
        settings: JepaSettings,
        device: str = "cpu",
        deadline: float | None = None,
    ) -> None:
        """With a `deadline` by `time.monotonic`, the rate decays by the clock wherever that is ahead of the steps."""
        _require_disjoint(training, monitoring)
        self.settings, self.steps, self.deadline = settings, settings.steps, deadline
        frames = {"size": training[0].depth_m.shape[:0:-1], "training_frames": _digest(training)}
        self.identity = asdict(settings) | frames
        self.record: dict[str, Any] = {
            "depthcast": __version__,
            "device": device,
            "settings": self.identity,
            "decayed_by_clock": deadline is not None,
            "training_venues": [{"id": venue.id, "scan": venue.scan} for venue in training],
            "monitoring_venues": [{"id": venue.id, "scan": venue.scan} for venue in monitoring],
        }
        with seeded(settings.seed):
            self.network: JepaNetwork = JepaNetwork(settings.channels, settings.width)
        self.network.to(device, memory_format=torch.channels_last)
        trained = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        self.optimiser = torch.optim.AdamW(trained, settings.learning_rate, fused=device == "cuda")
        self.store, self.held_out = FrameStore(training, device), FrameStore(monitoring, device) if monitoring else None
        self.started = time.monotonic()

    def learning_rate(self, step: int) -> float:
        progress = step / self.steps
        if self.deadline is not None:
            progress = max(progress, (time.monotonic() - self.started) / max(self.deadline - self.started, 1e-9))
        return self.settings.learning_rate * (1 + math.cos(math.pi * min(progress, 1))) / 2

    def loss(self, step: int, rng: np.random.Generator) -> torch.Tensor:
        drawn, device = torch.from_numpy(draw_samples(self.store.lengths, self.settings.batch, rng)), self.store.device
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            outcome = self.network(*self.store.batch(drawn.to(device, non_blocking=True)))
        return jepa_loss(outcome)

    def after_step(self) -> None:
        self.network.update_target()

    def save(self, run: Run, step: int, loss: float | None) -> dict[str, float | None]:
        scores = self.held_out and quality(self.network, self.held_out, _MONITOR_SAMPLES[self.store.device])
        save_jepa(run.out, self.network, self.record | {"steps_taken": step, "loss": loss, "monitoring": scores})
        return {name: scores[name] for name in _SHOWN} if scores else {}


def _require_disjoint(training: Sequence[Venue], monitoring: Sequence[Venue]) -> None:
    if not training:
        raise InputError("There is nothing to train on. Name some captures, or pass --generated.")
    if both := {venue.id for venue in training} & {venue.id for venue in monitoring}:
        raise InputError(f"The venue {min(both)} is in both training and monitoring. Monitor on other venues.")


def _digest(venues: Sequence[Venue]) -> str:
    """Tells a resumed run whether it has the same frames. Rounding lets it move between machines."""
    digest = hashlib.sha256()
    for venue in venues:
        digest.update(venue.id.encode() + np.rint(venue.world_from_camera * 1e3).astype(np.int64).tobytes())
    return digest.hexdigest()
