"""The scene file: a ZIP of scene.json, the views, the survey, and what the method adds. docs/api.md has the layout."""

import json
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from PIL.Image import DecompressionBombError
from pydantic import BaseModel

from depthcast.methods.interface import FrameMethod, FrameState, Log, State
from depthcast.methods.settings import Settings
from depthcast.methods.table import method_named
from depthcast.scene.stored_survey import has_survey, migrated_survey, read_survey, survey_members
from depthcast.scene.stored_views import StoredView, read_views, stored_views
from depthcast.scene.survey import Survey
from depthcast.support.archives import Archive, write_archive
from depthcast.support.errors import DepthcastError, InputError, UnavailableError, require_known_format
from depthcast.support.limits import MAX_KEYFRAMES

FORMAT, FORMAT_VERSION = "depthcast scene", 3


@dataclass
class Contents:
    settings: Settings
    state: State | None  # none yet in a stream
    survey: Survey | None  # none where it follows from a `FrameState`'s views


class _Record(BaseModel):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    version: str
    settings: dict[str, Any]
    is_fitted: bool = True
    lift_version: int | None
    models: dict[str, Any]
    costs: dict[str, float]
    warnings: list[str]
    views: list[StoredView]


def write_scene(file: IO[bytes], contents: Contents, warnings: list[str]) -> None:
    state, survey = contents.state, contents.survey
    keyframes = [frame.view for frame in survey.keyframes.frames] if survey else []
    views, members = stored_views("views", state.views if isinstance(state, FrameState) else keyframes)
    own = {"settings": contents.settings.model_dump(), "is_fitted": bool(state), "views": views, "warnings": warnings}
    record = json.dumps(_Record.model_validate(vars(state.log if state else Log()) | own).model_dump(), indent=1)
    surveyed = survey_members(survey, isinstance(state, FrameState)) if survey else {}
    write_archive(file, {"scene.json": record.encode(), **members, **surveyed, **(state.members() if state else {})})


def open_scene_file(path: Path, device: str) -> Contents:
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(
            f"{path} cannot be opened: {error.strerror}. Give a file that `depthcast fit` wrote."
        ) from None
    try:
        with file:
            return read_scene(file, device)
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


def read_scene(file: IO[bytes], device: str) -> Contents:
    archive = Archive(file)
    stored = json.loads(archive.read("scene.json"))
    if stored["format"] != FORMAT:
        raise ValueError("it holds something else")
    require_known_format("it", stored["format_version"], FORMAT_VERSION)
    if stored.get("fusion"):  # version 1 kept the table apart from the other models
        stored["models"]["fusion"] = stored["fusion"]
    record = _Record.model_validate(stored)
    if not record.is_fitted <= len(record.views) <= MAX_KEYFRAMES:
        raise ValueError("it has no frames, or too many")
    method = method_named(record.settings["method"])
    settings = method.settings_type.model_validate(record.settings | {"device": device})
    settings.require_device()
    views, budget_mb = read_views(archive, "views", record.views), settings.memory_budget_mb
    log = Log(record.version, record.lift_version, record.models, record.costs, record.warnings)
    if isinstance(method, FrameMethod) and record.is_fitted:
        survey = read_survey(archive, [], budget_mb) if has_survey(archive) else None
        return Contents(settings, method.load(archive, views, settings, log), survey)
    survey = (read_survey if has_survey(archive) else migrated_survey)(archive, views, budget_mb)
    survey.remarks.note(record.warnings)
    if isinstance(method, FrameMethod) or not record.is_fitted:
        return Contents(settings, None, survey)
    return Contents(settings, method.load(archive, survey.pictures(), settings, log), survey)
