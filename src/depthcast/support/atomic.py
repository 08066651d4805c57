"""Writes that leave either the old file or the whole new one. Every output goes through here, and past the guard."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from depthcast.support.errors import OutputError, unwritable
from depthcast.support.guard import replacing
from depthcast.support.locks import locked

_WAIT_S = 60  # for another's write of the same file


@contextmanager
def atomic_file(path: Path, *, overwrite: bool = True) -> Iterator[BinaryIO]:
    """Yield a binary file that takes the place of `path` once the block ends without an error."""
    try:
        with locked(path, _WAIT_S, "write") as partial:
            if not overwrite and os.path.lexists(path):
                raise OutputError(f"{path} already exists. Choose another path, or ask to overwrite it.")
            with partial.open("x+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            with replacing(path):
                partial.replace(path)
    except OSError as error:
        raise unwritable(path, error) from error


def write_bytes(path: Path, data: bytes, *, overwrite: bool = True) -> None:
    with atomic_file(path, overwrite=overwrite) as file:
        file.write(data)


def write_json(path: Path, value: Any, *, overwrite: bool = True) -> None:
    write_bytes(path, (json.dumps(value, indent=1, allow_nan=False) + "\n").encode(), overwrite=overwrite)
