"""The scene file: a ZIP of scene.json, the views, and what the method adds. docs/api.md has the layout."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

from PIL.Image import DecompressionBombError
from pydantic import BaseModel

from depthcast.mapping.stored import StoredView, read_views, stored_views
from depthcast.methods.interface import Log, State
from depthcast.methods.settings import Settings
from depthcast.methods.table import method_named
from depthcast.support.archives import Archive, write_archive
from depthcast.support.errors import DepthcastError, InputError, UnavailableError, require_known_format
from depthcast.support.limits import MAX_KEYFRAMES

FORMAT, FORMAT_VERSION = "depthcast scene", 2


class _StoredSettings(BaseModel):
    """Apart from the live `Settings`, so that a change there cannot alter the format unnoticed."""

    method: str
    steps: int
    device: str
    resolution: tuple[int, int] | None
    lift_scale: int
    sh_degree: int
    near_px: float
    no_hit_m: float
    encoder: str
    preset: str | None
    gate: bool
    memory_budget_mb: float


class _Record(BaseModel):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    version: str
    settings: _StoredSettings
    lift_version: int | None
    models: dict[str, Any]
    costs: dict[str, float]
    warnings: list[str]
    views: list[StoredView]


def write_state(file: IO[bytes], state: State) -> None:
    views, members = stored_views("views", state.views)
    own = {"settings": state.settings.model_dump(), "views": views, "warnings": state.lasting_warnings}
    record = json.dumps(_Record.model_validate(vars(state.log) | own).model_dump(), indent=1)
    write_archive(file, {"scene.json": record.encode(), **members, **state.members()})


def read_scene(path: Path, device: str) -> State:
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(
            f"{path} cannot be opened: {error.strerror}. Give a file that `depthcast fit` wrote."
        ) from None
    try:
        with file:
            return read_state(file, device)
    except UnavailableError:
        raise
    except DepthcastError as error:
        raise type(error)(f"{path}: {error}") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        OSError,
        EOFError,
        LookupError,
        ValueError,
        TypeError,
        RuntimeError,
        DecompressionBombError,
    ) as error:
        raise InputError(
            f"{path} is truncated or damaged, or is not a depthcast scene. Copy it again, or fit the scene anew."
        ) from error


def read_state(file: IO[bytes], device: str) -> State:
    archive = Archive(file)
    stored = json.loads(archive.read("scene.json"))
    if stored["format"] != FORMAT:
        raise ValueError("it holds something else")
    require_known_format("it", stored["format_version"], FORMAT_VERSION)
    if stored.get("fusion"):  # version 1 kept the table apart from the other models
        stored["models"]["fusion"] = stored["fusion"]
    record = _Record.model_validate(stored)
    if not 0 < len(record.views) <= MAX_KEYFRAMES:
        raise ValueError("it has no frames, or too many")
    settings = Settings.model_validate(record.settings.model_dump() | {"device": device})
    views = read_views(archive, "views", record.views)
    log = Log(record.version, record.lift_version, record.models, record.costs, record.warnings)
    return method_named(settings.method).load(archive, views, settings, log)
