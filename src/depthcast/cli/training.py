"""What the training commands share."""

import math
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, BadParameter, Option

from depthcast.cli.parsing import parse_size, require_suffix
from depthcast.support.errors import InputError, OutputError
from depthcast.support.guard import claim
from depthcast.support.limits import MAX_IMAGE_SIDE_PX
from depthcast.support.locks import locked

if TYPE_CHECKING:
    from depthcast.train.checkpoints import Run
    from depthcast.train.loop import Training

_stopping = partial(Option, rich_help_panel="Stopping and resuming")
of_samples = partial(Option, rich_help_panel="Samples")
Captures = Annotated[list[Path] | None, Argument(help="Captures to train on.", show_default=False)]
Steps = Annotated[int, Option(min=1, help="Steps in the whole run.")]
Size = Annotated[str, of_samples(metavar="WxH", help="Frames are resized to this.")]
Seed = Annotated[int, Option(min=0, max=2**32, help="Seeds the starting weights and the batches.")]
Device = Annotated[Literal["cpu", "cuda"], Option(help="Where to train.")]
Minutes = Annotated[float | None, _stopping(min=0, help="Save and stop after this long, loading included.")]
Resume = Annotated[bool, _stopping("--resume", help="Go on from the checkpoint, with the same options.")]
Restart = Annotated[bool, _stopping("--overwrite", help="Replace an existing model and checkpoint.")]


def training_size(text: str, least_px: int) -> tuple[int, int]:
    size = parse_size(text, "--size")
    if min(size) < least_px or max(size) > MAX_IMAGE_SIDE_PX:
        raise BadParameter(f"Give sides from {least_px} to {MAX_IMAGE_SIDE_PX}.", param_hint="--size")
    return size


def checked_run(
    out: Path, suffix: str, minutes: float | None, resume: bool, overwrite: bool, device: str = "cpu"
) -> "Run":
    """All that can be refused before the work begins. The minutes count from here."""
    deadline = time.monotonic() + 60 * (math.inf if minutes is None else minutes)
    require_suffix(out, "--out", [suffix, ""])
    if resume and overwrite:
        raise BadParameter("It excludes --overwrite.", param_hint="--resume")

    from depthcast.support.torch_modes import require_torch
    from depthcast.train.checkpoints import Run

    require_torch(device, "Training")
    run = Run(out, resume, lambda: time.monotonic() > deadline, partial(print, flush=True))
    if resume and not run.checkpoint.is_file():
        raise InputError(f"{run.checkpoint} does not exist, so there is nothing to resume. Leave out --resume.")
    for path in (out, run.checkpoint):
        if path.is_file() and not (resume or overwrite):
            raise OutputError(f"{path} already exists. Pass --resume to go on, or --overwrite to start again.")
    for path in (out,) if resume else (out, run.checkpoint):
        claim(path, resume or overwrite)
    return run


def carry_out(prepare: Callable[[], "Training"], seed: int, run: "Run", variable: str) -> None:
    """Once it is prepared, Ctrl-C or a scheduler's SIGTERM lets the step end and the files be saved."""
    from depthcast.support.torch_modes import enough_gpu_memory
    from depthcast.train.loop import train

    with locked(run.out), enough_gpu_memory("Training", "Lower --batch or --size, or train on fewer venues."):
        training, asked = prepare(), threading.Event()
        before = {number: signal.signal(number, lambda *_: asked.set()) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            taken = train(training, seed, replace(run, stop=lambda: asked.is_set() or run.stop()))
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
    print(f"Wrote {run.out}. To use it, set {variable} to that path.")
    if taken < training.steps:
        print(f"Stopped at step {taken} of {training.steps}. To go on, run the same command with --resume.")
