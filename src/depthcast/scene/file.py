"""The scene file: a ZIP of scene.json, the views, and what the method adds. docs/api.md has the layout."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np
from pydantic import BaseModel

from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import Photo, View
from depthcast.methods.interface import Log, State
from depthcast.methods.settings import Settings
from depthcast.methods.table import method_named
from depthcast.support.archives import Archive, write_archive
from depthcast.support.errors import DepthcastError, InputError, LimitError, UnavailableError, require_known_format
from depthcast.support.limits import MAX_FIT_FRAMES, MAX_SCENE_BYTES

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


class _StoredCamera(BaseModel):
    K: list[list[float]]
    world_from_camera: list[list[float]]


class _StoredPhoto(_StoredCamera):
    width: int
    height: int


class _StoredView(_StoredCamera):
    name: str | None
    timestamp: float | None = None
    photo: _StoredPhoto | None = None


class _Record(BaseModel):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    version: str
    settings: _StoredSettings
    lift_version: int | None
    models: dict[str, Any]
    costs: dict[str, float]
    warnings: list[str]
    views: list[_StoredView]


def write_state(file: IO[bytes], state: State) -> None:
    members: dict[str, np.ndarray | bytes | None] = {}
    views = []
    for index, view in enumerate(state.views):
        photo = view.photo and _plain(view.photo.camera)
        views.append(
            _plain(view.camera) | {"name": view.name and str(view.name), "timestamp": view.timestamp, "photo": photo}
        )
        members |= {f"views/{index}/{part}": getattr(view, part) for part in ("depth_m", "color", "confidence")}
        members[f"views/{index}/photo.jpg"] = view.photo.jpeg if view.photo else None
    record = _Record.model_validate(vars(state.log) | {"settings": state.settings.model_dump(), "views": views})
    write_archive(
        file, {"scene.json": json.dumps(record.model_dump(), indent=1).encode(), **members, **state.members()}
    )


def _plain(camera: Camera) -> dict[str, Any]:
    return {name: np.asarray(value).tolist() for name, value in vars(camera).items()}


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
    ) as error:
        raise InputError(
            f"{path} is truncated or damaged, or is not a depthcast scene. Copy it again, or fit the scene anew."
        ) from error


def read_state(file: IO[bytes], device: str) -> State:
    archive = Archive(file)
    if archive.unpacked_bytes > MAX_SCENE_BYTES:
        raise LimitError(f"it unpacks to over the limit of {MAX_SCENE_BYTES >> 30} GiB. Fit a smaller scene.")
    stored = json.loads(archive.read("scene.json"))
    if stored["format"] != FORMAT:
        raise ValueError("it holds something else")
    require_known_format("it", stored["format_version"], FORMAT_VERSION)
    if stored.get("fusion"):  # version 1 kept the table apart from the other models
        stored["models"]["fusion"] = stored["fusion"]
    record = _Record.model_validate(stored)
    if not 0 < len(record.views) <= MAX_FIT_FRAMES:
        raise ValueError("it has no frames, or too many")
    settings = Settings.model_validate(record.settings.model_dump() | {"device": device})
    views = [_view(archive, f"views/{index}", view) for index, view in enumerate(record.views)]
    log = Log(record.version, record.lift_version, record.models, record.costs, record.warnings)
    return method_named(settings.method).load(archive, views, settings, log)


def _view(archive: Archive, folder: str, stored: _StoredView) -> View:
    depth_m = archive.array(f"{folder}/depth_m", np.float32, None, None)
    height, width = depth_m.shape
    camera = Camera(**stored.model_dump(include={"K", "world_from_camera"}), width=width, height=height)
    color, confidence = (
        archive.array(name, np.float32, height, width, *channels) if name in archive else None
        for name, channels in ((f"{folder}/color", (3,)), (f"{folder}/confidence", ()))
    )
    Frame(camera=camera, color=color, confidence=confidence)  # checks their ranges
    photo = Photo(archive.read(f"{folder}/photo.jpg"), Camera(**stored.photo.model_dump())) if stored.photo else None
    return View(camera, np.maximum(depth_m, 0), color, confidence, stored.name, stored.timestamp, photo)
