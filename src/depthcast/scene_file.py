"""The scene file: a ZIP of scene.json, NumPy arrays and, for `auto`, its network. docs/api.md has the layout."""

import io
import json
import math
import zipfile
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from depthcast.atomic import atomic_file
from depthcast.errors import DepthcastError, InputError, LimitError, UnavailableError, require_known_format
from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import View
from depthcast.limits import MAX_FIT_FRAMES, MAX_SCENE_BYTES
from depthcast.models.auto import auto_model_from
from depthcast.readout.auto import AutoReadout
from depthcast.readout.calibration import Calibration
from depthcast.readout.fusion import FusionTable
from depthcast.readout.methods import Fusion
from depthcast.readout.opinion import TRIAL_ROWS
from depthcast.scene_state import SceneState
from depthcast.settings import GAUSSIAN_METHODS, Settings
from depthcast.splat.gaussians import Gaussians

FORMAT, FORMAT_VERSION = "depthcast scene", 1


class _ViewRecord(BaseModel):
    name: str | None
    K: list[list[float]]
    world_from_camera: list[list[float]]


class _Record(BaseModel):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    version: str
    settings: Settings
    lift_version: int | None
    models: dict[str, Any]
    costs: dict[str, float]
    warnings: list[str]
    views: list[_ViewRecord]
    fusion: dict[str, Any] | None
    trials: int


_COPIED = ("version", "lift_version", "models", "costs", "warnings")


def write_scene(path: Path, state: SceneState, overwrite: bool) -> None:
    arrays: dict[str, np.ndarray | None] = {}
    views = []
    for index, view in enumerate(state.views):
        pose, name = view.camera.world_from_camera.tolist(), view.name and str(view.name)
        views.append(_ViewRecord(name=name, K=view.camera.K.tolist(), world_from_camera=pose))
        arrays |= {f"views/{index}/{part}": getattr(view, part) for part in ("depth_m", "color", "confidence")}
    if state.gaussians is not None:
        arrays |= {f"gaussians/{name}": array for name, array in state.gaussians.arrays().items()}
        arrays["gaussians/owners"] = state.owners
    if state.auto is not None:
        arrays |= {f"auto/trials/{index}": trial for index, trial in enumerate(state.auto.trials)}
        arrays |= {f"auto/{name}": curve for name, curve in asdict(state.auto.calibration).items()}
    record = _Record(
        **{name: getattr(state, name) for name in _COPIED},
        settings=state.settings,
        views=views,
        fusion=None if state.fusion is None else state.fusion.table.to_dict(),
        trials=0 if state.auto is None else len(state.auto.trials),
    )
    with atomic_file(path, overwrite=overwrite) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("scene.json", json.dumps(record.model_dump(), indent=1))
        if state.auto is not None:
            archive.writestr("auto/model.onnx", state.auto.model.file)
        for name, array in arrays.items():
            if array is not None:
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, np.ascontiguousarray(array), (1, 0), allow_pickle=False)


def read_scene(path: Path, device: str) -> SceneState:
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(
            f"{path} cannot be opened: {error.strerror}. Give a file that `depthcast fit` wrote."
        ) from None
    try:
        with file, zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_SCENE_BYTES:
                raise LimitError(f"it unpacks to over the limit of {MAX_SCENE_BYTES >> 30} GiB. Fit a smaller scene.")
            stored = json.loads(archive.read("scene.json"))
            if stored["format"] != FORMAT:
                raise ValueError("it holds something else")
            require_known_format("it", stored["format_version"], FORMAT_VERSION)
            return _state(archive, _Record.model_validate(stored), device)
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


def _array(archive: zipfile.ZipFile, name: str, dtype: type, *shape: int | None) -> np.ndarray:
    """The kernels check no bounds, so nothing reaches them with another type or shape. None is any length."""
    data = archive.read(f"{name}.npy")  # checks the CRC
    header = io.BytesIO(data)
    np.lib.format.read_magic(header)
    found, column_major, found_dtype = np.lib.format.read_array_header_1_0(header)
    fits = len(found) == len(shape) and all(want in (None, got) for want, got in zip(shape, found, strict=True))
    if column_major or found_dtype != dtype or not fits:
        raise ValueError(f"{name} has the wrong type or shape")
    array: np.ndarray = np.frombuffer(data, dtype, math.prod(found), header.tell()).reshape(found).copy()
    if not np.isfinite(array).all():
        raise ValueError(f"{name} is not finite")
    return array


def _view(archive: zipfile.ZipFile, index: int, record: _ViewRecord) -> View:
    depth_m = _array(archive, f"views/{index}/depth_m", np.float32, None, None)
    height, width = depth_m.shape
    camera = Camera(
        K=np.array(record.K), world_from_camera=np.array(record.world_from_camera), width=width, height=height
    )
    color, confidence = (
        _array(archive, name, np.float32, height, width, *channels) if f"{name}.npy" in archive.namelist() else None
        for name, channels in ((f"views/{index}/color", (3,)), (f"views/{index}/confidence", ()))
    )
    Frame(camera=camera, color=color, confidence=confidence)  # checks their ranges
    return View(camera, np.maximum(depth_m, 0), color, confidence, record.name)


def _state(archive: zipfile.ZipFile, record: _Record, device: str) -> SceneState:
    if not 0 < len(record.views) <= MAX_FIT_FRAMES:
        raise ValueError("it has no frames, or too many")
    settings = record.settings.model_copy(update={"device": device})
    views = [_view(archive, index, view) for index, view in enumerate(record.views)]
    state = SceneState(settings, views, **{name: getattr(record, name) for name in _COPIED})
    if settings.method in GAUSSIAN_METHODS:
        state.owners = _array(archive, "gaussians/owners", np.int32, None)
        count = len(state.owners)
        state.gaussians = Gaussians(
            _array(archive, "gaussians/means_m", np.float64, count, 3),
            _array(archive, "gaussians/quats_wxyz", np.float32, count, 4),
            _array(archive, "gaussians/log_scales", np.float32, count, 3),
            _array(archive, "gaussians/opacity_logits", np.float32, count),
            _array(archive, "gaussians/sh", np.float32, count, None, 3),
        )
        if state.gaussians.sh.shape[1] not in (1, 4, 9, 16):
            raise ValueError("its harmonics have no whole degree")
    if settings.method == "auto":
        state.auto = auto = AutoReadout(auto_model_from(archive.read("auto/model.onnx"), "its network"), views)
        auto.trials = [_array(archive, f"auto/trials/{n}", np.float32, TRIAL_ROWS, None) for n in range(record.trials)]
        curves = asdict(auto.calibration).items()
        auto.calibration = Calibration(*(_array(archive, f"auto/{name}", np.float64, *a.shape) for name, a in curves))
    if record.fusion is not None:
        state.fusion = Fusion(FusionTable.from_dict(record.fusion), device)
    return state
