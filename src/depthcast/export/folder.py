"""Output folders. One is built beside its place and swapped in whole, and its run.json lists what it holds."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import psutil
from pydantic import BaseModel, ValidationError

from depthcast.support.atomic import unwritable
from depthcast.support.errors import OutputError, require_known_format
from depthcast.version import __version__

RECORD_NAME = "run.json"
RECORD_VERSION = 1


class _Listing(BaseModel):
    """The part of run.json that every output folder has."""

    format: Literal["depthcast-run"]
    format_version: int
    files: list[str] = []


def require_free_file(path: Path, overwrite: bool, source: Path) -> None:
    """Refuse now, before any computing, a file that could not be written later."""
    try:
        if path.is_dir():
            raise OutputError(f"{path} is a folder. Give the name of a file to write.")
        if path.resolve() == source.resolve():
            raise OutputError(f"{path} is the input itself. Choose another path.")
        if path.exists() and not overwrite:
            raise OutputError(f"{path} already exists. Choose another path, or pass --overwrite.")
        parent = next(folder for folder in path.absolute().parents if folder.exists())
    except OSError as error:
        raise unwritable(path, error) from None
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise OutputError(f"{path} cannot be written, since {parent} is not a writable folder. Choose another path.")


@contextmanager
def staged_folder(out: Path, overwrite: bool, record: dict[str, Any], source: Path | None = None) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `out` once the block ends without an error.

    Args:
        out: The final place. One that cannot be used is refused on entry.
        overwrite: Whether to replace an earlier output. Files that others put in it are kept.
        record: Saved as run.json when the block ends, so the block may add to it.
        source: What the run reads. An output that holds it is never replaced.
    """
    place = Path(os.path.realpath(out))  # a link to a folder stays a link
    stage, earlier = (place.parent / f".{place.name}.{os.getpid()}.{role}" for role in ("partial", "earlier"))
    try:
        _tidy_after_killed_runs(place)
        _replaceable_files(out, overwrite)
        _require_swappable(out, place, source)
        stage.mkdir(parents=True)
        yield stage
        _write_record(stage, record)
        ours = _replaceable_files(out, overwrite)  # again, since a long run gives others time to write there
        if place.exists():
            _carry_over(place, stage, ours)
            shutil.copymode(place, stage)
            place.rename(earlier)
        stage.rename(place)
    except OSError as error:
        raise unwritable(out, error) from error
    finally:
        shutil.rmtree(stage, ignore_errors=True)
        with suppress(OSError):
            _settle(earlier, place)


def _require_swappable(out: Path, place: Path, source: Path | None) -> None:
    if Path.cwd().is_relative_to(place) or os.path.ismount(place):
        raise OutputError(
            f"{out} is a mount point or holds the working folder, so it cannot be swapped for the finished output. "
            f"Name a new folder inside it, such as {out / 'run'}."
        )
    if source is not None and source.resolve().is_relative_to(place):
        raise OutputError(f"{out} holds the input {source}, which replacing it could destroy. Choose another path.")


def _replaceable_files(out: Path, overwrite: bool) -> set[str]:
    """The files that an earlier run wrote in `out`."""
    if not out.exists():
        return set()
    if not out.is_dir():
        raise OutputError(f"{out} is a file. Give the name of a folder to write.")
    if not any(out.iterdir()):
        return set()
    try:
        earlier = _Listing.model_validate_json((out / RECORD_NAME).read_bytes())
    except (OSError, ValidationError):
        raise OutputError(
            f"{out} already exists and is not an earlier output of this kind, so not even --overwrite replaces it. "
            "Choose a new or empty folder."
        ) from None
    require_known_format(out / RECORD_NAME, earlier.format_version, RECORD_VERSION)
    if not overwrite:
        raise OutputError(f"{out} already exists. Choose another path, or pass --overwrite.")
    return {RECORD_NAME, *earlier.files}


def _write_record(stage: Path, record: dict[str, Any]) -> None:
    files = sorted(path.relative_to(stage).as_posix() for path in stage.rglob("*") if path.is_file())
    heading = {"format": "depthcast-run", "format_version": RECORD_VERSION, "version": __version__}
    text = json.dumps(heading | record | {"files": files}, indent=1, allow_nan=False)
    # Rows of numbers read better on one line. JSON strings hold no raw line break, so none can match.
    text = re.sub(r"\[\n[-+.,\de\s]+\]", lambda row: json.dumps(json.loads(row[0])), text)
    (stage / RECORD_NAME).write_text(text + "\n", encoding="utf-8")


def _carry_over(place: Path, stage: Path, ours: set[str]) -> None:
    """Put everything that is not ours into the new folder too, while leaving the earlier one untouched."""
    our_folders = {parent.as_posix() for name in ours for parent in Path(name).parents}
    for path in list(place.rglob("*")):
        name = path.relative_to(place).as_posix()
        is_folder = path.is_dir() and not path.is_symlink()
        if not path.is_symlink() and name in (our_folders if is_folder else ours):
            continue
        if is_folder:
            (stage / name).mkdir(parents=True, exist_ok=True)
            continue
        if (stage / name).exists():
            raise OutputError(f"{path} was not written by depthcast, and this run would replace it. Move it away.")
        (stage / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(path, stage / name, follow_symlinks=False)
        except (OSError, NotImplementedError):  # a file system without hard links
            shutil.copy2(path, stage / name, follow_symlinks=False)


def _settle(earlier: Path, place: Path) -> None:
    """End a swap: drop the earlier output if the new one is in place, or else put it back."""
    if earlier.exists() and place.exists():
        shutil.rmtree(earlier)
    elif earlier.exists():
        earlier.rename(place)


def _tidy_after_killed_runs(place: Path) -> None:
    for path in list(place.parent.iterdir()) if place.parent.is_dir() else []:
        match = re.fullmatch(rf"\.{re.escape(place.name)}\.(\d{{1,9}})\.(partial|earlier)", path.name)
        # In containers every run has the same process id.
        if not match or (int(match[1]) != os.getpid() and psutil.pid_exists(int(match[1]))):
            continue
        if match[2] == "partial":
            shutil.rmtree(path, ignore_errors=True)
        else:
            _settle(path, place)
