"""The folder of a cleaned data set. Its clean.json says what it is made from, so that a stopped run can go on."""

import re
import shutil
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from depthcast.support.atomic import write_json
from depthcast.support.errors import OutputError, require_known_format
from depthcast.version import __version__

RECORD_NAME = "clean.json"
FORMAT_VERSION = 1
UNFINISHED = ".unfinished"  # holds the scene, and a file for each frame that is done
NORMALS = "normals_from_pretrain"  # DN-Splatter looks for this name
_FRAME_FOLDERS = ("images", "depth", "masks", "errors", NORMALS)
_FRAME_FILE = re.compile(r"\d{6,}\.(png|jpg|npy)")


class Record(BaseModel):
    format: Literal["depthcast-clean"]
    format_version: int
    version: str = __version__
    capture: str = ""
    made_from: dict[str, Any] = {}  # a run goes on only if all of this is as it was
    frames: int = 0
    warnings: list[str] = []
    finished: bool = False


def earlier_record(out: Path, source: Path) -> Record | None:
    """None for a new or empty folder. One that holds anything but a cleaned data set is refused."""
    if source.resolve().is_relative_to(out.resolve()):
        raise OutputError(f"{out} holds the capture {source}, which cleaning could destroy. Choose another --out.")
    if not out.exists() or (out.is_dir() and not any(_is_content(path) for path in out.iterdir())):
        return None
    try:
        record = Record.model_validate_json((out / RECORD_NAME).read_bytes())
    except (OSError, ValidationError):
        raise OutputError(
            f"{out} already exists and is not a cleaned data set, so not even --overwrite replaces it. "
            "Choose a new or empty folder."
        ) from None
    require_known_format(out / RECORD_NAME, record.format_version, FORMAT_VERSION)
    return record


def begin(out: Path, source: Path, made_from: dict[str, Any], overwrite: bool) -> Record:
    """The record to go on from: an earlier run's, or a new one in a folder that holds none of our files."""
    earlier = earlier_record(out, source)
    if earlier and not overwrite:
        if differing := [key for key, value in made_from.items() if earlier.made_from.get(key) != value]:
            raise OutputError(
                f"{out} comes from a run that differs in: {', '.join(differing)}. "
                "Choose another --out, or pass --overwrite to start again."
            )
        return earlier
    record = Record(format="depthcast-clean", format_version=FORMAT_VERSION, capture=str(source))
    if earlier:
        save(out, record)  # so that, after a kill from here on, no run takes the old files for its own
        shutil.rmtree(out / UNFINISHED, ignore_errors=True)
        frames = [path for name in _FRAME_FOLDERS for path in out.glob(f"{name}/*") if _FRAME_FILE.fullmatch(path.name)]
        for path in (out / "transforms.json", out / "points.ply", *frames):
            path.unlink(missing_ok=True)
    record.made_from = made_from
    save(out, record)
    return record


def save(out: Path, record: Record) -> None:
    write_json(out / RECORD_NAME, record.model_dump())


def tidy(out: Path) -> None:
    """Remove the work in progress, and the half-written files of runs that were killed."""
    shutil.rmtree(out / UNFINISHED, ignore_errors=True)
    for folder in (".", *_FRAME_FOLDERS):
        for path in (out / folder).glob(".*.partial"):
            path.unlink()


def _is_content(path: Path) -> bool:
    return path.suffix != ".partial" and path.name != ".DS_Store"
