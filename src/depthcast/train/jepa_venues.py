"""The frames that H-JEPA learns from, and how samples are drawn from them. Worker processes import no torch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from depthcast.captures import load
from depthcast.captures.capture import Capture
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import color_or_borrowed, view_of
from depthcast.support.errors import InputError, LimitError
from depthcast.support.pools import Pool
from depthcast.support.threads import thread_count
from depthcast.synthetic.capture import FIRST_TRAINING_SEED, GeneratedCapture

SOURCES = 6
WINDOW = 16  # a sample's frames come from this many neighbours
MAX_FRAMES_A_VENUE = 512
_LEAST_TURN_RAD, _LEAST_MOVE_M = np.radians(3), 0.05
_PACES = (0.7, 6.0)  # from a slow scan to the wide steps of the reports' episodes
_VENUES_A_WORKER = 8  # fewer do not pay for starting a process


@dataclass(frozen=True, eq=False)
class Venue:
    """N frames of one place, in time order and of one size."""

    id: str
    scan: str
    color: np.ndarray  # (N, H, W, 3) uint8
    depth_m: np.ndarray  # (N, H, W) float32
    K: np.ndarray  # (N, 3, 3) float32
    world_from_camera: np.ndarray  # (N, 4, 4) float64


def _venue_of(name: str, scan: str, frames: Iterator[Frame], size: tuple[int, int]) -> Venue:
    views = [view_of(frame, size) for frame in frames]
    colors = [color_or_borrowed(view, views[max(0, at - 2) : at + 3]) for at, view in enumerate(views)]
    return Venue(
        name,
        scan,
        np.rint(np.stack(colors) * 255).astype(np.uint8),
        np.stack([view.depth_m for view in views]),
        np.stack([view.camera.K for view in views]).astype(np.float32),
        np.stack([view.camera.world_from_camera for view in views]),
    )


def generated_venue(seed: int, size: tuple[int, int]) -> Venue:
    pace = float(np.exp(np.random.default_rng([seed, 2]).uniform(*np.log(_PACES))))
    name = f"generated-{seed}"
    return _venue_of(name, name, iter(GeneratedCapture(seed, WINDOW, size, pace=pace)), size)


def generated_venues(seeds: Sequence[int], size: tuple[int, int]) -> list[Venue]:
    """The same venues on any number of processes."""
    make = partial(generated_venue, size=size)
    workers = min(thread_count(), len(seeds) // _VENUES_A_WORKER)
    if workers < 2:
        return [make(seed) for seed in seeds]
    return [make(seeds[0]), *Pool(workers).map(make, seeds[1:])]  # the first compiles the kernels for the workers


def captured_venue(capture: Capture, size: tuple[int, int]) -> Venue:
    """The frames of a `Capture` that have depth, without those that barely move from the one before."""
    usable = np.flatnonzero(capture.has_depth).tolist()
    if len(usable) <= SOURCES:
        raise InputError(
            f"{capture.path} has {len(usable)} frames with depth, and a sample takes {SOURCES + 1}. Leave it out."
        )
    poses, moving = capture.poses, usable[:1]
    for index in usable[1:]:
        last, pose = poses[moving[-1]], poses[index]
        turn_cos = (np.sum(last[:3, :3] * pose[:3, :3]) - 1) / 2
        if turn_cos < np.cos(_LEAST_TURN_RAD) or np.linalg.norm(pose[:3, 3] - last[:3, 3]) > _LEAST_MOVE_M:
            moving.append(index)
    chosen = moving if len(moving) >= WINDOW else usable
    chosen = chosen[:: -(-len(chosen) // MAX_FRAMES_A_VENUE)]
    scan = capture.path.resolve()
    scan = scan.parent if scan.suffix == ".json" else scan
    return _venue_of(capture.venue or scan.name, scan.name, (capture[index] for index in chosen), size)


def gather_venues(
    captures: Sequence[Path], monitored: Sequence[Path], rooms: int, size: tuple[int, int], reader: Mapping[str, Any]
) -> tuple[list[Venue], list[Venue]]:
    """The training and the monitoring venues. With no capture to monitor on, further generated rooms serve."""
    opened = [load(path, **reader) for path in (*captures, *monitored)]
    held_out = 0 if monitored else min(max(rooms // 10, 2), 32)
    seeds = range(FIRST_TRAINING_SEED, FIRST_TRAINING_SEED + rooms + held_out)
    frames = WINDOW * len(seeds) + sum(min(len(capture), MAX_FRAMES_A_VENUE) for capture in opened)
    # Colour takes 3 bytes a pixel and depth 4, and joining the venues copies them once.
    needed, free = 2 * 7 * frames * size[0] * size[1], psutil.virtual_memory().available
    if needed > free:
        raise LimitError(
            f"{frames:,} frames of {size[0]}×{size[1]} need {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB "
            "is free. Lower --size, or train on fewer venues."
        )
    real, made = [captured_venue(capture, size) for capture in opened], generated_venues(seeds, size)
    return real[: len(captures)] + made[:rooms], real[len(captures) :] + made[rooms:]


def draw_samples(lengths: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, 1 + SOURCES) distinct frames of one venue each, target first, counted through all the venues.

    Half of the targets lie beyond their sources in time, as a query does, and the others lie anywhere among them.
    """
    venue = rng.integers(len(lengths), size=count)
    length = lengths[venue]
    window = np.minimum(length, WINDOW)
    stride = rng.integers(1, np.clip(length // WINDOW, 1, 4) + 1)
    start = rng.integers(length - (window - 1) * stride)
    lots = rng.random((count, WINDOW)) + (np.arange(WINDOW) >= window[:, None])
    picks = np.argsort(lots, axis=1)[:, : 1 + SOURCES]
    in_order = np.sort(picks, axis=1)
    kind = rng.integers(4, size=(count, 1))
    picks = np.where(kind == 0, in_order, np.where(kind == 1, in_order[:, ::-1], picks))
    return ((np.cumsum(lengths) - lengths)[venue] + start)[:, None] + picks * stride[:, None]
