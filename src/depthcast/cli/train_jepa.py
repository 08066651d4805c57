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
    deadline = None if minutes is None else time.monotonic() + 60 * minutes
    frame_size = training.training_size(size, 8)
    if decay_in_time and minutes is None:
        raise typer.BadParameter("It needs --minutes.", param_hint="--decay-in-time")
    training.check_resume_flags(resume, overwrite)

    from depthcast.support.torch_modes import require_torch

    require_torch(device, "Training H-JEPA")
    from depthcast.train import jepa
    from depthcast.train.jepa_venues import gather_venues

    training.check_output(out, resume, overwrite)
    rooms = (0 if captures else _DEFAULT_ROOMS) if generated is None else generated
    print(f"Loading {len(captures or [])} captures and generating {rooms} rooms.", flush=True)
    venues, monitoring = gather_venues(captures or [], monitor or [], rooms, frame_size, reader)
    print(f"Training on {len(venues)} venues, and monitoring on {len(monitoring)}.", flush=True)
    with training.stop_requests() as interrupted:
        record = jepa.train_jepa(
            venues,
            monitoring,
            out,
            jepa.JepaSettings(steps=steps, batch=batch, seed=seed),
            device=device,
            resume=resume,
            stop=lambda: interrupted.is_set() or (deadline is not None and time.monotonic() > deadline),
            deadline=deadline if decay_in_time else None,
            report=_print_progress,
        )
    training.say_written(out, "DEPTHCAST_JEPA", record["steps_taken"], steps)


def _print_progress(record: dict[str, Any]) -> None:
    scores = {"loss": record["loss"], **(record["monitoring"] or {})}
    names = ("loss", "corr", "corr_hit", "latent_std_mean", "effective_rank")
    shown = "  ".join(f"{name} {scores[name]:.3f}" for name in names if scores.get(name) is not None)
    print(f"step {record['steps_taken']}/{record['settings']['steps']}  {shown}", flush=True)
