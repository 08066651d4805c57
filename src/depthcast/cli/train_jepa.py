"""depthcast train jepa."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from depthcast.cli import training
from depthcast.cli.reader_options import with_reader_options

_DEFAULT_ROOMS = 200


def register(app: typer.Typer) -> None:
    app.command("jepa")(with_reader_options(train_jepa))


def train_jepa(
    out: Annotated[Path, Option(help="The model file to write. Its checkpoint goes beside it.")],
    captures: training.Captures = None,
    generated: Annotated[
        int | None, Option(min=0, max=100_000, help="Generated rooms to train on: 200 if no capture is named.")
    ] = None,
    monitor: Annotated[
        list[Path] | None, Option(help="A held-out capture to report scores on; repeatable. Default: generated rooms.")
    ] = None,
    steps: training.Steps = 30_000,
    batch: Annotated[int, Option(min=1, max=256, help="Samples a step, each of 1 target and 6 sources.")] = 8,
    size: training.Size = "160x128",
    seed: training.Seed = 0,
    device: training.Device = "cpu",
    minutes: training.Minutes = None,
    decay_in_time: Annotated[
        bool, Option("--decay-in-time", help="Finish the learning rate's decay within --minutes. Not repeatable.")
    ] = False,
    resume: training.Resume = False,
    overwrite: training.Restart = False,
    *,
    reader: dict[str, Any],
) -> None:
    """Train H-JEPA on captures, generated rooms, or both. Ctrl-C saves and stops."""
    deadline = time.monotonic() + 60 * minutes if decay_in_time and minutes is not None else None
    frame_size = training.training_size(size, 8)
    if decay_in_time and minutes is None:
        raise typer.BadParameter("It needs --minutes.", param_hint="--decay-in-time")
    run = training.checked_run(out, ".safetensors", minutes, resume, overwrite, device)

    from depthcast.train.jepa import JepaSettings, JepaTraining
    from depthcast.train.jepa_venues import gather_venues

    rooms = (0 if captures else _DEFAULT_ROOMS) if generated is None else generated
    run.report(f"Loading {len(captures or [])} captures and generating {rooms} rooms.")
    venues, monitoring = gather_venues(captures or [], monitor or [], rooms, frame_size, reader)
    run.report(f"Training on {len(venues)} venues, and monitoring on {len(monitoring)}.")
    settings = JepaSettings(steps=steps, batch=batch, seed=seed)
    training.carry_out(
        lambda: JepaTraining(venues, monitoring, settings, device, deadline), seed, run, "DEPTHCAST_JEPA"
    )
