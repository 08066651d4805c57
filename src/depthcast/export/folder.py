"""Output folders. Each has a record of the files that depthcast wrote in it, and no others are ever replaced."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from depthcast.support.errors import OutputError, require_known_format, unwritable
from depthcast.support.guard import require_unread
from depthcast.support.locks import is_scrap, locked, sweep
from depthcast.version import __version__

RECORD_NAME = "run.json"
RECORD_VERSION = 1
_FILE_SUFFIXES = ".csv .depthcast .exr .glb .html .jpg .json .mp4 .npy .npz .obj .pdf .ply .png .spz .tar .txt .zip"


class FolderRecord(BaseModel):
    format: str
    format_version: int
    files: list[str] = []


class _RunRecord(FolderRecord):
    format: Literal["depthcast-run"]


Kind = TypeVar("Kind", bound=FolderRecord)


def earlier_record(path: Path, kind: type[Kind], newest: int) -> Kind | None:
    """The record at `path`, or None if its folder is new or empty. A folder that holds something else is refused."""
    out = path.parent
    if not out.exists():
        if out.suffix.lower() in _FILE_SUFFIXES.split():
            raise OutputError(f"{out} would be a folder, and not a {out.suffix} file. Give the name of a folder.")
        return None
    if not out.is_dir():
        raise OutputError(f"{out} is a file. Give the name of a folder to write.")
    if all(is_scrap(each.name) or each.name == ".DS_Store" for each in out.iterdir()):
        return None
    try:
        record = kind.model_validate(
            json.loads(path.read_bytes())
        )  # pydantic's parser refuses names that are not UTF-8
    except (OSError, ValueError, RecursionError):
        raise OutputError(
            f"{out} already exists and is not an earlier output of this kind, so not even --overwrite replaces it. "
            "Choose a new or empty folder."
        ) from None
    require_known_format(path, record.format_version, newest)
    return record


def own_files(out: Path, names: Iterable[str]) -> list[Path]:
    """Those of a record's files that are still there, and are not behind a link."""
    place = out.resolve()
    return [out / name for name in names if (path := place / name).is_file() and path.resolve() == path]


def in_the_way(path: Path) -> OutputError:
    return OutputError(f"{path} was not written by depthcast, and this run would replace it. Move it away.")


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
    try:
        with locked(place) as stage:
            sweep(place.parent)
            _settle(earlier := stage.with_suffix(".earlier"), place)
            replaceable_files(out, overwrite)
            _require_swappable(out, place, source)
            stage.mkdir()
            yield stage
            _write_record(stage, record)
            ours = replaceable_files(out, overwrite)  # again, since the run has read, and others may have written
            try:
                if place.exists():
                    _carry_over(place, stage, ours)
                    shutil.copymode(place, stage)
                    place.rename(earlier)
                stage.rename(place)
            finally:
                with suppress(OSError):
                    _settle(earlier, place)
    except OSError as error:
        raise unwritable(out, error) from error


def _require_swappable(out: Path, place: Path, source: Path | None) -> None:
    if Path.cwd().is_relative_to(place) or os.path.ismount(place):
        raise OutputError(
            f"{out} is a mount point or holds the working folder, so it cannot be swapped for the finished output. "
            f"Name a new folder inside it, such as {out / 'run'}."
        )
    if source is not None and source.resolve().is_relative_to(place):
        raise OutputError(f"{out} holds the input {source}, which replacing it could destroy. Choose another path.")


def replaceable_files(out: Path, overwrite: bool) -> set[str]:
    """The files that an earlier run wrote in `out`."""
    if (earlier := earlier_record(out / RECORD_NAME, _RunRecord, RECORD_VERSION)) is None:
        return set()
    if not overwrite:
        raise OutputError(f"{out} already exists. Choose another path, or pass --overwrite.")
    require_unread(own_files(out, earlier.files))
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
            raise in_the_way(path)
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
