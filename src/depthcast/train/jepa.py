"""Training H-JEPA."""

import hashlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from depthcast.methods.published.jepa import save_jepa
from depthcast.methods.published.jepa_network import JepaNetwork, jepa_loss
from depthcast.support.errors import InputError
from depthcast.support.torch_modes import changed, enough_gpu_memory, seeded
from depthcast.train.checkpoints import checkpoint_path, load_checkpoint, save_checkpoint, step_rng
from depthcast.train.jepa_batches import FrameStore, quality
from depthcast.train.jepa_venues import Venue, draw_samples
from depthcast.version import __version__

_STEPS_A_ROUND = {"cpu": 1, "cuda": 50}  # the host waits for the device, and looks at the clock, once a round
_MONITOR_SAMPLES = {"cpu": 16, "cuda": 128}
_SAVE_EVERY_S = {"cpu": 120.0, "cuda": 30.0}
_MAX_GRADIENT_NORM = 1.0


@dataclass(frozen=True)
class JepaSettings:
    """The defaults are those of the CAJU-3D reports."""

    steps: int = 30_000
    batch: int = 8
    seed: int = 0
    learning_rate: float = 1e-3
    channels: int = 64
    width: int = 128


def train_jepa(
    training: Sequence[Venue],
    monitoring: Sequence[Venue],
    out: Path,
    settings: JepaSettings,
    *,
    device: str = "cpu",
    resume: bool = False,
    stop: Callable[[], bool] = lambda: False,
    deadline: float | None = None,
    report: Callable[[dict[str, Any]], None] = lambda record: None,
) -> dict[str, Any]:
    """Train until the last step or until `stop()`, and return the model's record.

    The model and its checkpoint are saved, and `report` is given the record, at intervals and at the end. With a
    `deadline` (by `time.monotonic`), the learning rate decays by the clock wherever that is ahead of the steps.
    """
    _require_disjoint(training, monitoring)
    shared = asdict(settings) | {"size": training[0].depth_m.shape[:0:-1], "training_frames": _digest(training)}
    record: dict[str, Any] = {
        "depthcast": __version__,
        "device": device,
        "settings": shared,
        "decayed_by_clock": deadline is not None,
        "training_venues": [{"id": venue.id, "scan": venue.scan} for venue in training],
        "monitoring_venues": [{"id": venue.id, "scan": venue.scan} for venue in monitoring],
    }
    cure = "Lower --batch or --size, or train on fewer venues."
    with enough_gpu_memory("Training H-JEPA", cure), changed(torch.backends.cudnn, "benchmark", True):
        network, optimiser = _new_network(settings, device)
        step = load_checkpoint(checkpoint_path(out), network, optimiser, shared) if resume else 0
        store, held_out = FrameStore(training, device), FrameStore(monitoring, device) if monitoring else None
        started = saved = time.monotonic()
        losses: list[float] = []
        while True:
            steps = range(step, min(step + _STEPS_A_ROUND[device], settings.steps))
            by_clock = 0.0 if deadline is None else (time.monotonic() - started) / max(deadline - started, 1e-9)
            losses += _take_steps(network, optimiser, store, settings, steps, by_clock)
            step = steps.stop
            last = step == settings.steps or stop()
            if last or time.monotonic() - saved > _SAVE_EVERY_S[device]:
                save_checkpoint(checkpoint_path(out), network, optimiser, step, shared)
                record["steps_taken"], record["loss"] = step, float(np.mean(losses[-100:])) if losses else None
                record["monitoring"] = quality(network, held_out, _MONITOR_SAMPLES[device]) if held_out else None
                save_jepa(out, network, record)
                report(record)
                saved = time.monotonic()
            if last:
                return record


def _new_network(settings: JepaSettings, device: str) -> tuple[JepaNetwork, torch.optim.Optimizer]:
    with seeded(settings.seed):
        network = JepaNetwork(settings.channels, settings.width)
    network.to(device, memory_format=torch.channels_last)
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    return network, torch.optim.AdamW(trained, settings.learning_rate, fused=device == "cuda")


def _take_steps(
    network: JepaNetwork,
    optimiser: torch.optim.Optimizer,
    store: FrameStore,
    settings: JepaSettings,
    steps: range,
    least_progress: float,
) -> list[float]:
    """Queue the steps without waiting for the device, then wait once for their losses."""
    if not steps:
        return []
    drawn = np.stack([draw_samples(store.lengths, settings.batch, step_rng(settings.seed, step)) for step in steps])
    group, queued = optimiser.param_groups[0], []
    for step, samples in zip(steps, torch.from_numpy(drawn).to(store.device), strict=True):
        progress = min(max(step / settings.steps, least_progress), 1.0)
        group["lr"] = settings.learning_rate * (1 + math.cos(math.pi * progress)) / 2
        with torch.autocast(store.device, torch.bfloat16, enabled=store.device == "cuda"):
            outcome = network(*store.batch(samples))
        loss = jepa_loss(outcome)
        optimiser.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(group["params"], _MAX_GRADIENT_NORM)
        optimiser.step()
        network.update_target()
        queued.append(torch.stack([loss.detach(), norm]))
    results = torch.stack(queued).cpu().numpy()
    if not np.isfinite(results).all():
        raise InputError(
            f"H-JEPA's loss or gradient was not finite by step {steps.stop}; the files last saved are untouched. "
            "Run `depthcast check` on the captures, or try another --seed."
        )
    return results[:, 0].tolist()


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
