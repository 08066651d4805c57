"""Training `auto`'s network."""

import math
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from depthcast.captures import load
from depthcast.methods.auto.candidates import CANDIDATES
from depthcast.methods.auto.features import FEATURES
from depthcast.methods.auto.model import LEVELS, AutoModel
from depthcast.methods.auto.network import AutoNetwork, export_onnx, load_weights
from depthcast.support.atomic import write_bytes
from depthcast.support.errors import InputError, UnavailableError
from depthcast.support.torch_modes import seeded
from depthcast.synthetic.capture import FIRST_TRAINING_SEED
from depthcast.train.auto_episodes import QUERIES, Recipe
from depthcast.train.auto_samples import PLANES, TARGET, WEIGHT, make_samples
from depthcast.train.checkpoints import Run
from depthcast.train.loop import Training, trapezoid
from depthcast.train.muon import Muon

_PLACE = {name: place for place, name in enumerate(FEATURES)}


@dataclass(frozen=True)
class AutoSettings:
    generated: int  # rooms, one episode each
    episodes_a_capture: int
    steps: int
    batch: int
    seed: int
    size: tuple[int, int]
    learning_rate: float
    width: int  # channels at full resolution
    crop: int | None  # the side of the square that a sample is cut to
    error_bars_only: bool


class AutoTraining(Training):
    max_gradient_norm = 0.05

    def __init__(
        self,
        captures: Sequence[Path],
        reader: dict[str, Any],
        settings: AutoSettings,
        start: AutoModel | None,
        device: str,
        run: Run,
    ) -> None:
        """A model that starts from another gets rooms that are new to it, and inherits its venues."""
        met = start.record["generated_seeds"][1] if start else 0
        held_out = min(max(settings.generated // 25, 1), 80)
        rooms = range(FIRST_TRAINING_SEED + met, FIRST_TRAINING_SEED + met + held_out + settings.generated)
        self.settings, self.steps, self.is_new = settings, settings.steps, start is None
        self.identity = asdict(settings) | {
            "features": list(FEATURES),
            "captures": [*(start.record["captures"] if start else []), *_venues(captures, reader)],
            "generated_seeds": [FIRST_TRAINING_SEED, met + len(rooms)],
            "start_sha256": start and start.sha256,
        }
        with seeded(settings.seed):
            self.network: AutoNetwork = AutoNetwork(list(FEATURES), settings.width)
        if start is not None:
            load_weights(self.network, start)
        self.network.to(device=device, memory_format=torch.channels_last)
        trained = self.network.by_sensor if settings.error_bars_only else self.network
        self.network.requires_grad_(False)
        self.optimiser = Muon(trained.requires_grad_().parameters(), weight_decay=0.05)

        episodes = [Recipe(room, settings.size) for room in rooms]
        for number, path in enumerate(captures):
            first = (settings.seed * len(captures) + number) * settings.episodes_a_capture
            episodes += [Recipe(first + n, settings.size, path, reader) for n in range(settings.episodes_a_capture)]
        run.report(f"Making {QUERIES * len(episodes):,} samples.")
        samples = _gather(episodes, device, run.out.parent)
        self.monitored, self.samples = samples[: QUERIES * held_out], samples[QUERIES * held_out :]
        # A sample is drawn more often the more of it is a hole, which its features tell the network too.
        chances = 0.2 + self.samples[:, 0, 0, _PLACE["unobserved_share"]].cpu().double().clamp(max=0.4).numpy()
        self.chances = chances / chances.sum()
        self.tails = torch.tensor([(1 - level) / 2 for level in LEVELS * 2], device=device)[:, None, None]

    def learning_rate(self, step: int) -> float:
        return self.settings.learning_rate * trapezoid(step, self.steps, warm_up_steps=200, decaying_share=2 / 3)

    def loss(self, step: int, rng: np.random.Generator) -> torch.Tensor:
        batch = _batch(self.samples, self.chances, self.settings, rng)
        # Neighbouring pixels teach much the same, so only a quarter are scored.
        scored = (..., slice(step % 2, None, 2), slice(step // 2 % 2, None, 2))
        (maps, logits), batch = _run(self.network, batch, scored), batch[scored]
        loss, tutoring = _loss(maps, batch, self.tails), self.is_new * max(1 - 3 * step / self.steps, 0)
        return loss + 0.002 * tutoring * _choice_loss(logits, batch) if tutoring else loss

    def save(self, run: Run, step: int, loss: float | None) -> dict[str, float]:
        scores = _scores(self.network, self.monitored, self.settings.batch)
        write_bytes(run.out, export_onnx(self.network, {**self.identity, "steps_taken": step, "monitoring": scores}))
        return scores


def _venues(captures: Sequence[Path], reader: dict[str, Any]) -> Iterator[str]:
    for path in captures:
        capture = load(path, **reader)
        if capture.has_depth.sum() < 2:
            raise InputError(f"{path} has fewer than 2 frames with depth. Leave it out of the training.")
        yield from filter(None, (capture.venue, path.resolve().name))


def _gather(recipes: Sequence[Recipe], device: str, folder: Path) -> torch.Tensor:
    """(N, H, W, PLANES) float16: in the GPU's memory, or in a nameless file that the system caches as it can."""
    shape = (QUERIES * len(recipes), *recipes[0].size[::-1], PLANES)
    folder.mkdir(parents=True, exist_ok=True)
    free = torch.cuda.mem_get_info()[0] if device == "cuda" else shutil.disk_usage(folder).free
    if 2 * math.prod(shape) > 0.85 * free:
        raise UnavailableError(
            f"The samples need {2 * math.prod(shape) / 2**30:.1f} GiB, and {'the GPU' if device == 'cuda' else folder} "
            f"has {free / 2**30:.1f} GiB free. Lower --generated, --episodes or --size."
        )
    if device == "cuda":
        samples = torch.empty(shape, dtype=torch.float16, device=device)
    else:
        with tempfile.TemporaryFile(dir=folder) as file:
            samples = torch.from_numpy(np.memmap(file, np.float16, "w+", shape=shape))
    for index, made in enumerate(make_samples(recipes)):
        samples[index * QUERIES : (index + 1) * QUERIES] = torch.from_numpy(made)
    return samples


def _batch(
    samples: torch.Tensor, chances: np.ndarray, settings: AutoSettings, rng: np.random.Generator
) -> torch.Tensor:
    """(B, PLANES, H, W). Mostly upright, but phones also store their frames on their side or upside down."""
    if settings.crop and rng.random() < 0.4 and not (samples.shape[1] % 64 or samples.shape[2] % 64):
        samples = samples[:, ::2, ::2]  # a crop then spans whole holes
    height, width = (min(settings.crop or side, side) for side in samples.shape[1:3])
    # Corners are clipped, not drawn within range, so that borders, where most holes are, get their share.
    spare = np.array([samples.shape[1] - height, samples.shape[2] - width])
    corners = (np.clip(rng.uniform(-0.5, 1.5, (settings.batch, 2)), 0, 1) * spare).astype(int).tolist()
    picks = zip(rng.choice(len(samples), settings.batch, p=chances).tolist(), corners, strict=True)
    batch = torch.stack([samples[index, top : top + height, left : left + width] for index, (top, left) in picks])
    for axis, slope, chance in ((2, _PLACE["slope_across"], 0.5), (1, _PLACE["slope_down"], 0.12)):
        if rng.random() < chance:
            batch = batch.flip(axis)
            batch[..., slope].neg_()
    if rng.random() < 0.2:
        batch = batch.transpose(1, 2).contiguous()
        for a, b in ((_PLACE[f"{name}_down"], _PLACE[f"{name}_across"]) for name in ("slope", "ray")):
            batch[..., a], batch[..., b] = batch[..., b].clone(), batch[..., a].clone()
    return _widened(batch)


def _widened(samples: torch.Tensor) -> torch.Tensor:
    return (samples if samples.is_cuda else samples.float()).permute(0, 3, 1, 2)


def _run(network: AutoNetwork, batch: torch.Tensor, scored: Any = ...) -> tuple[torch.Tensor, torch.Tensor]:
    with torch.autocast(batch.device.type, torch.bfloat16, enabled=batch.is_cuda):
        return network.maps_and_logits(batch[:, :TARGET].float(), scored)


def _relative_error(maps: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
    """AbsRel, which grows only linearly in log depth once a prediction is e times too far."""
    excess = maps[:, 0] - batch[:, TARGET]
    return excess.clamp(max=1).expm1().abs() + math.e * (excess - 1).clamp(min=0)


def _mean(values: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Each image counts the same, unless it has next to no truth."""
    return ((values * weights).mean((1, 2)) / weights.mean((1, 2)).clamp(min=0.1)).mean()


def _loss(maps: torch.Tensor, batch: torch.Tensor, tails: torch.Tensor) -> torch.Tensor:
    """AbsRel, a Laplace likelihood whose optimum is the expected error, and each bound's pinball loss."""
    error, predicted, reaches = _relative_error(maps, batch), maps[:, 1], maps[:, 2:]
    likelihood = error.detach() / predicted + predicted.log()
    excess = (maps[:, :1] - batch[:, TARGET, None]).detach().expand(-1, len(LEVELS), -1, -1)
    pinball = (tails * reaches + (torch.cat([excess, -excess], 1) - reaches).clamp(min=0)).sum(1)
    # An error that was bound to be large counts a little less, or holes would drown the measured surfaces.
    focus = (0.03 / (predicted.detach() + 0.01)) ** 0.25
    return _mean(
        focus * error + 0.006 * likelihood + pinball * (0.04 + 0.004 / (predicted.detach() + 0.003)),
        batch[:, WEIGHT].float(),
    )


def _choice_loss(logits: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
    """Points at the candidates that were right. Without it, early steps shut out each one that is often wrong."""
    batch = batch.float().contiguous()
    target = batch[:, TARGET, None]
    merit = (torch.cat([target, batch[:, : len(CANDIDATES)] - target], 1).abs() + 0.003) ** -3
    return _mean(-(merit * logits.log_softmax(1)).sum(1) / merit.sum(1), batch[:, WEIGHT])


@torch.no_grad()
def _scores(network: AutoNetwork, samples: torch.Tensor, size: int) -> dict[str, float]:
    rows = []
    for batch in map(_widened, samples.split(size)):
        maps, measured = _run(network, batch)[0], (batch[:, WEIGHT] == 1).float()
        values = _relative_error(maps, batch), _relative_error(0 * maps, batch), maps[:, 1]
        rows.append(torch.stack([_mean(value, measured) for value in values]) * len(batch) / len(samples))
    return dict(zip(("absrel", "absrel_of_base", "claimed"), torch.stack(rows).sum(0).tolist(), strict=True))
