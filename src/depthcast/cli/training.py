"""What the training commands share."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

from depthcast.cli.parsing import parse_size
from depthcast.support.errors import InputError, OutputError
from depthcast.support.limits import MAX_IMAGE_SIDE_PX

Captures = Annotated[list[Path] | None, Argument(help="Captures to train on.", show_default=False)]
Steps = Annotated[int, Option(min=1, help="Steps in the whole run.")]
Size = Annotated[str, Option(metavar="WxH", help="Frames are resized to this.")]
Seed = Annotated[int, Option(min=0, max=2**32, help="Seeds the starting weights and the batches.")]
Device = Annotated[Literal["cpu", "cuda"], Option(help="Where to train.")]
Minutes = Annotated[float | None, Option(min=0, help="Save and stop after this long, loading included.")]
Resume = Annotated[bool, Option("--resume", help="Go on from the checkpoint, with the same options.")]
Restart = Annotated[bool, Option("--overwrite", help="Replace an existing model and checkpoint.")]


def training_size(text: str, least_px: int) -> tuple[int, int]:
    size = parse_size(text, "--size")
    if min(size) < least_px or max(size) > MAX_IMAGE_SIDE_PX:
        raise BadParameter(f"Give sides from {least_px} to {MAX_IMAGE_SIDE_PX}.", param_hint="--size")
    return size


def check_resume_flags(resume: bool, overwrite: bool) -> None:
    if resume and overwrite:
        raise BadParameter("It excludes --overwrite.", param_hint="--resume")


def check_output(out: Path, resume: bool, overwrite: bool) -> None:
    from depthcast.support.atomic import write_bytes
    from depthcast.train.checkpoints import checkpoint_path

    checkpoint = checkpoint_path(out)
    if resume and not checkpoint.is_file():
        raise InputError(f"{checkpoint} does not exist, so there is nothing to resume. Leave out --resume.")
    for path in (out, checkpoint):
        if path.is_dir():
            raise OutputError(f"{path} is a folder. Give --out the name of a file.")
        if path.exists() and not (resume or overwrite):
            raise OutputError(f"{path} already exists. Pass --resume to go on, or --overwrite to start again.")
    if not out.exists():  # find an unwritable place now, not after the training
        write_bytes(out, b"")
        out.unlink()


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Ctrl-C, or a scheduler's SIGTERM, lets the step end and the files be saved."""
    asked = threading.Event()
    before = {number: signal.signal(number, lambda *_: asked.set()) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def say_written(out: Path, variable: str, steps_taken: int, steps: int) -> None:
    print(f"Wrote {out}. To use it, set {variable} to that path.")
    if steps_taken < steps:
        print(f"Stopped at step {steps_taken} of {steps}. To go on, run the same command with --resume.")
