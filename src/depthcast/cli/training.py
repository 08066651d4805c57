"""What the training commands share."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from depthcast.errors import InputError, OutputError


def check_output(out: Path, checkpoint: Path, resume: bool, overwrite: bool) -> None:
    from depthcast.atomic import write_bytes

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
