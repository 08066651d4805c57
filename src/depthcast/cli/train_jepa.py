"""depthcast train jepa."""

import re
import time
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from depthcast.cli.reader_options import with_reader_options
from depthcast.cli.training import check_output, stop_requests

_DEFAULT_ROOMS = 200


def register(app: typer.Typer) -> None:
    app.command("jepa")(with_reader_options(train_jepa))


def train_jepa(
    out: Annotated[Path, Option(help="The model file to write. Its checkpoint goes beside it.")],
    captures: Annotated[list[Path] | None, Argument(help="Captures to train on.", show_default=False)] = None,
    generated: Annotated[
        int | None, Option(min=0, max=100_000, help="Generated rooms to train on: 200 if no capture is named.")
    ] = None,
    monitor: Annotated[
        list[Path] | None, Option(help="A held-out capture to report scores on; repeatable. Default: generated rooms.")
    ] = None,
    steps: Annotated[int, Option(min=1, help="Steps in the whole run.")] = 30_000,
    batch: Annotated[int, Option(min=1, max=256, help="Samples a step, each of 1 target and 6 sources.")] = 8,
    size: Annotated[str, Option(metavar="WxH", help="Frames are resized to this.")] = "160x128",
    seed: Annotated[int, Option(min=0, max=2**32, help="Seeds the starting weights and the samples.")] = 0,
    device: Annotated[Literal["cpu", "cuda"], Option(help="Where to train.")] = "cpu",
    minutes: Annotated[float | None, Option(min=0, help="Save and stop after this long, loading included.")] = None,
    decay_in_time: Annotated[
        bool, Option("--decay-in-time", help="Finish the learning rate's decay within --minutes. Not repeatable.")
    ] = False,
    resume: Annotated[bool, Option("--resume", help="Go on from the checkpoint, with the same options.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing model and checkpoint.")] = False,
    *,
    reader: dict[str, Any],
) -> None:
    """Train H-JEPA on captures, generated rooms, or both. Ctrl-C saves and stops."""
    deadline = None if minutes is None else time.monotonic() + 60 * minutes
    if not (sides := re.fullmatch(r"(\d{1,4})[x×](\d{1,4})", size)) or min(map(int, sides.groups())) < 8:
        raise typer.BadParameter("Give WIDTHxHEIGHT, each at least 8, as in 160x128.", param_hint="--size")
    if decay_in_time and minutes is None:
        raise typer.BadParameter("It needs --minutes.", param_hint="--decay-in-time")
    if resume and overwrite:
        raise typer.BadParameter("It excludes --overwrite.", param_hint="--resume")

    from depthcast.models.torch_modes import require_torch

    require_torch(device, "Training H-JEPA")
    from depthcast.train import jepa
    from depthcast.train.jepa_venues import gather_venues

    check_output(out, jepa.checkpoint_path(out), resume, overwrite)
    rooms = (0 if captures else _DEFAULT_ROOMS) if generated is None else generated
    print(f"Loading {len(captures or [])} captures and generating {rooms} rooms.", flush=True)
    training, monitoring = gather_venues(captures or [], monitor or [], rooms, (int(sides[1]), int(sides[2])), reader)
    print(f"Training on {len(training)} venues, and monitoring on {len(monitoring)}.", flush=True)
    with stop_requests() as interrupted:
        record = jepa.train_jepa(
            training,
            monitoring,
            out,
            jepa.JepaSettings(steps=steps, batch=batch, seed=seed),
            device=device,
            resume=resume,
            stop=lambda: interrupted.is_set() or (deadline is not None and time.monotonic() > deadline),
            deadline=deadline if decay_in_time else None,
            report=_print_progress,
        )
    print(f"Wrote {out}. To use it, set DEPTHCAST_JEPA to that path.")
    if record["steps_taken"] < steps:
        print(f"Stopped at step {record['steps_taken']} of {steps}. To go on, run the same command with --resume.")


def _print_progress(record: dict[str, Any]) -> None:
    scores = {"loss": record["loss"], **(record["monitoring"] or {})}
    names = ("loss", "corr", "corr_hit", "latent_std_mean", "effective_rank")
    shown = "  ".join(f"{name} {scores[name]:.3f}" for name in names if scores.get(name) is not None)
    print(f"step {record['steps_taken']}/{record['settings']['steps']}  {shown}", flush=True)
