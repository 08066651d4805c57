"""One episode's work, as a worker does it. It sees the arrived frames and the queries' cameras, and no truth.

An episode has one *product* for each thing that is computed: "state" (R7, and the three actions of one TTT run),
"jepa" (log P), and "arm-NAME" for each arm that needs a computation of its own.
"""

import io
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from depthcast.geometry.camera import Camera
from depthcast.geometry.crop import published_frame
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import view_of
from depthcast.methods.published.shared_run import Layers, shared_layers
from depthcast.methods.settings import Settings
from depthcast.scene.scene import fit
from depthcast.splat.devices import Device
from depthcast.study.audit import audited
from depthcast.study.cohorts import Venue, reopen
from depthcast.study.gpus import claim_gpu
from depthcast.study.protocol import Arm, Source, StudySettings
from depthcast.study.provenance import arm_models, code_record, fit_options, jepa_of, load_function
from depthcast.study.records import IntegrityError, Record
from depthcast.study.sources import query_camera
from depthcast.support.costs import peak_memory_mb, timed
from depthcast.support.errors import DepthcastError, InputError, UnavailableError
from depthcast.support.extras import require

# The audit, the thread count and the peak memory all belong to the process.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Task:
    folder: Path
    cohort: str
    source: Source
    venue: Venue
    number: int
    settings: StudySettings
    products: dict[str, Arm | None]
    code: Record
    models: dict[str, str]
    device: Device = "cpu"

    @property
    def episode_id(self) -> str:
        return self.venue.episode_id(self.number)


@dataclass
class Product:
    data: bytes = b""  # an .npz with the arrays "QUERY.LAYER"
    costs: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    models: Record = field(default_factory=dict)


@dataclass
class Outcome:
    products: dict[str, Product] = field(default_factory=dict)
    audit: Record = field(default_factory=dict)
    failure: str | None = None


@dataclass(frozen=True, eq=False)
class _Inputs:
    native: list[Frame]
    frames: list[Frame]  # cropped, if the source says so
    cameras: list[Camera]


def run_episode(task: Task) -> Outcome:
    """An episode's own fault comes back as a failure. A broken rule or a missing device stops the whole run."""
    with _ONE_AT_A_TIME, _prepared_worker(task):
        outcome, step = Outcome(), "reading"
        try:
            scan, episode = reopen(task.source, task.folder, task.venue), task.venue.episodes[task.number]
            cameras = [query_camera(scan, task.source, index) for index in episode.queries]
            with audited(scan, episode, task.episode_id, task.folder / "truth") as audit:
                native = [scan[index] for index in episode.inputs]
                audit.bar_containers()
                outcome.audit = audit.record()
                frames = [published_frame(frame) for frame in native] if task.source.cropped else native
                inputs = _Inputs(native, frames, cameras)
                for step in task.products:
                    outcome.products[step] = _produce(step, task, inputs)
        except (IntegrityError, UnavailableError):
            raise
        except (Exception, SystemExit) as error:  # a user's arm may raise anything
            cause = str(error) if isinstance(error, DepthcastError) else f"{type(error).__name__}: {error}"
            outcome.failure = f"{step}: {cause}"
        return outcome


@contextmanager
def _prepared_worker(task: Task) -> Iterator[None]:
    if code_record() != task.code:
        raise IntegrityError(
            f"Changed code or model: a worker runs another depthcast ({Path(__file__).parents[1]}) than the locked "
            "one. Install the same version on every machine, and restart the workers."
        )
    if not task.folder.is_dir():
        raise UnavailableError(f"A worker cannot see {task.folder}. Keep the study and its data on a shared disk.")
    if task.device == "cuda":
        claim_gpu()
    # The order of a sum may depend on the number of threads, so that is the protocol's, whatever the machine.
    own_threads, opencv_threads = os.environ.get("DEPTHCAST_THREADS"), cv2.getNumThreads()
    os.environ["DEPTHCAST_THREADS"] = str(task.settings.threads)
    cv2.setNumThreads(task.settings.threads)
    try:
        yield
    finally:
        cv2.setNumThreads(opencv_threads)
        del os.environ["DEPTHCAST_THREADS"]
        os.environ.update({"DEPTHCAST_THREADS": own_threads} if own_threads else {})


def _pin_torch_threads(task: Task) -> None:
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(task.settings.threads)


def _produce(name: str, task: Task, inputs: _Inputs) -> Product:
    product, arm = Product(), task.products[name]
    if arm is not None:
        with timed(product.costs, "total_s"):
            depths = _arm_depths(arm, task, inputs, product)
        queries = [{name: depth_m} for depth_m in _checked_depths(depths, inputs.cameras)]
    elif name == "jepa":
        jepa, views = _locked_jepa(task), [view_of(frame) for frame in inputs.frames]
        with timed(product.costs, "log_p_s"):
            queries = [{"log_p": jepa.log_p(views, camera)} for camera in inputs.cameras]
    else:
        queries = _state_layers(task, inputs, product)
    product.data = packed(queries)
    product.costs["peak_memory_mb"] = peak_memory_mb()
    return product


def packed(queries: list[Layers]) -> bytes:
    arrays: dict[str, Any] = {}
    for query, layers in enumerate(queries):
        for name, array in layers.items():
            if not np.isfinite(array).all():
                raise InputError(f"{name} is not finite at query {query}. Give a finite value at every pixel.")
            arrays[f"{query}.{name}"] = np.ascontiguousarray(array, bool if array.dtype == bool else np.float32)
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def _require_locked(task: Task, model: str, found_sha256: str) -> None:
    if found_sha256 != task.models[model]:
        raise IntegrityError(
            f"Changed code or model: a worker's {model} is not the locked one. Give every machine the same file."
        )


def _locked_jepa(task: Task) -> Any:
    jepa = jepa_of(task.settings, task.folder)
    _require_locked(task, "H-JEPA", jepa.sha256)
    _pin_torch_threads(task)
    return jepa


def _state_layers(task: Task, inputs: _Inputs, product: Product) -> list[Layers]:
    locked = task.settings.model_dump(include=set(Settings.model_fields))
    settings = Settings(**locked, device=task.device, preset="published" if task.source.cropped else None)
    if settings.encoder == "depthsplat":
        require("torch", "depthsplat", "DepthSplat's encoder")
        _pin_torch_threads(task)
    jepa = _locked_jepa(task) if settings.gate else None
    queries, log = shared_layers(inputs.native, inputs.cameras, settings, task.settings.short_steps, jepa)
    product.costs, product.warnings, product.models = log.costs, log.warnings, log.models.get("depthsplat", {})
    if product.models:
        _require_locked(task, "DepthSplat", product.models["checkpoint_sha256"])
    return queries


def _arm_depths(arm: Arm, task: Task, inputs: _Inputs, product: Product) -> Any:
    if arm.predictions:
        path = task.folder / Path(arm.predictions).expanduser() / f"{task.episode_id}.npy"
        try:
            return np.load(path, mmap_mode="r", allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not a plain array"
            raise InputError(f"{path} cannot be read: {cause}. Save (queries, H, W) metres with numpy.save.") from None
    for model, found_sha256 in arm_models(arm, task.folder)[0].items():
        _require_locked(task, model, found_sha256)
    if arm.entry_point:
        function = load_function(arm.entry_point, task.folder)
        _pin_torch_threads(task)
        return list(function(list(inputs.frames), list(inputs.cameras), **arm.options))
    scene = fit(inputs.frames, str(arm.method), device=task.device, **fit_options(arm, task.folder))
    product.warnings += scene.warnings
    return [scene.predict(camera).depth for camera in inputs.cameras]


def _checked_depths(depths: Any, cameras: list[Camera]) -> list[np.ndarray]:
    found, wanted = [np.shape(depth) for depth in depths], [(camera.height, camera.width) for camera in cameras]
    if found != wanted:
        raise InputError(f"The depths have the shapes {found[:4]}, not {wanted}. Give one (H, W) map for each query.")
    return [np.asarray(depth, np.float32) for depth in depths]
