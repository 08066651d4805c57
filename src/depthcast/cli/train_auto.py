"""depthcast train auto."""

import re
import time
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from depthcast.cli.reader_options import with_reader_options
from depthcast.cli.training import check_output, stop_requests


def register(app: typer.Typer) -> None:
    app.command("auto")(with_reader_options(train_auto))


def train_auto(
    out: Annotated[Path, Option(help="The ONNX file to write. Its checkpoint goes beside it.")],
    captures: Annotated[list[Path] | None, Argument(help="Captures to train on.", show_default=False)] = None,
    generated: Annotated[int, Option(min=0, max=100_000, help="Generated rooms to train on.")] = 200,
    episodes: Annotated[int, Option(min=1, max=10_000, help="Episodes drawn from each capture.")] = 20,
    fine_tune: Annotated[bool, Option("--fine-tune", help="Start from the model now in use.")] = False,
    steps: Annotated[int, Option(min=1, help="Steps in the whole run.")] = 2000,
    batch: Annotated[int, Option(min=1, max=256, help="Samples a step.")] = 4,
    learning_rate: Annotated[float, Option(min=0, max=1, help="The peak learning rate.")] = 5e-4,
    size: Annotated[str, Option(metavar="WxH", help="Frames are resized to this.")] = "256x192",
    crop: Annotated[int | None, Option(min=32, help="Train on squares of this side, a multiple of 32.")] = None,
    width: Annotated[int, Option(min=4, max=128, help="The network's channels; --fine-tune keeps its own.")] = 16,
    seed: Annotated[int, Option(min=0, max=2**32, help="Seeds the starting weights and the batches.")] = 0,
    device: Annotated[Literal["cpu", "cuda"], Option(help="Where to train.")] = "cpu",
    minutes: Annotated[float | None, Option(min=0, help="Save and stop after this long, loading included.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the checkpoint, with the same options.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing model and checkpoint.")] = False,
    *,
    reader: dict[str, Any],
) -> None:
    """Train the network of the method auto on generated rooms, captures, or both. Ctrl-C saves and stops."""
    deadline = float("inf") if minutes is None else time.monotonic() + 60 * minutes
    sides = re.fullmatch(r"([1-9]\d{1,3})[x×]([1-9]\d{1,3})", size)
    if not sides or any(int(side) % 32 for side in sides.groups()):
        raise typer.BadParameter("Give WIDTHxHEIGHT in multiples of 32, as in 256x192.", param_hint="--size")
    if crop and crop % 32:
        raise typer.BadParameter("Give a multiple of 32.", param_hint="--crop")
    if not generated and not captures:
        raise typer.BadParameter("With no capture named, it must be at least 1.", param_hint="--generated")
    if resume and overwrite:
        raise typer.BadParameter("It excludes --overwrite.", param_hint="--resume")

    from depthcast.extras import require
    from depthcast.models.torch_modes import require_torch

    require_torch(device, "Training")
    require("onnx", "torch", "Training")
    from depthcast.models.auto import load_auto_model
    from depthcast.train import auto

    checkpoint = out.with_name(f"{out.name}.checkpoint")
    check_output(out, checkpoint, resume, overwrite)
    start = load_auto_model() if fine_tune else None
    frame_size, width = (int(sides[1]), int(sides[2])), start.record["width"] if start else width
    settings = auto.AutoSettings(generated, episodes, steps, batch, seed, frame_size, learning_rate, width, crop)
    with stop_requests() as interrupted:
        taken = auto.train_auto(
            captures or [],
            reader,
            settings,
            out,
            checkpoint,
            start=start,
            device=device,
            resume=resume,
            stop=lambda: interrupted.is_set() or time.monotonic() > deadline,
            report=lambda line: print(line, flush=True),
        )
    print(f"Wrote {out}. To use it, set DEPTHCAST_AUTO to that path.")
    if taken < steps:
        print(f"Stopped at step {taken} of {steps}. To go on, run the same command with --resume.")
