"""One episode's work, as a worker does it. It sees the arrived frames and the queries' cameras, and no truth."""

import io
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from llvmlite.binding import get_host_cpu_name

from depthcast.captures.capture import Capture
from depthcast.geometry.camera import Camera
from depthcast.geometry.crop import published_frame
from depthcast.geometry.view import view_of
from depthcast.methods.published.settings import PublishedSettings
from depthcast.methods.published.shared_run import Layers, shared_layers
from depthcast.scene.fitting import fit
from depthcast.scoring.answers import Answer, checked_answers, read_answers, require_metres
from depthcast.scoring.entry_points import users_traceback
from depthcast.scoring.own_process import OwnFailure
from depthcast.study.audit import audited
from depthcast.study.cohorts import reopen
from depthcast.study.content import file_sha256, inputs_sha256
from depthcast.study.gpus import claim_gpu
from depthcast.study.memory import peak_memory
from depthcast.study.own_arms import own_answers
from depthcast.study.protocol import Arm
from depthcast.study.provenance import arm_models, code_record, fit_options, jepa_of, listed_files
from depthcast.study.records import IntegrityError
from depthcast.study.sources import query_camera
from depthcast.study.tasks import Inputs, Outcome, Product, Task
from depthcast.support.costs import timed
from depthcast.support.errors import DepthcastError, InputError, UnavailableError
from depthcast.support.extras import require

# The audit, the thread count and the peak memory all belong to the process.
_ONE_AT_A_TIME = threading.Lock()


def run_episode(task: Task) -> Outcome:
    """An episode's own fault comes back as a failure. A broken rule or a missing device stops the whole run."""
    with _ONE_AT_A_TIME, _prepared_worker(task):
        outcome, step = Outcome(), "reading"
        try:
            scan = reopen(task.source, task.folder, task.venue)
            cameras = [query_camera(scan, task.source, index) for index in task.episode.queries]
            with audited(scan, task.episode, task.episode_id) as outcome.audit:
                inputs = read_inputs(task, scan, cameras)
                for step in task.products:
                    outcome.products[step] = _produce(step, task, scan, inputs)
        except (IntegrityError, UnavailableError):
            raise
        except (Exception, SystemExit) as error:  # a user's arm may raise anything
            cause = str(error) if isinstance(error, DepthcastError) else f"{type(error).__name__}: {error}"
            outcome.failure = f"{step}: {cause}"
            outcome.traceback = error.traceback if isinstance(error, OwnFailure) else users_traceback(error)
        return outcome


def read_inputs(task: Task, scan: Capture, cameras: list[Camera] | None = None) -> Inputs:
    cameras = cameras or [query_camera(scan, task.source, index) for index in task.episode.queries]
    native = [scan[index] for index in task.episode.inputs]
    if task.venue.inputs_sha256 and inputs_sha256(native, cameras) != task.venue.inputs_sha256[task.number]:
        raise IntegrityError(
            f"Changed data: the scan {task.venue.location} has other pixels or intrinsics than at the lock. "
            "Restore it, or exclude its venue by an amendment."
        )
    return Inputs(native, [published_frame(frame) for frame in native] if task.source.cropped else native, cameras)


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
    os.environ["DEPTHCAST_THREADS"] = str(task.protocol.settings.threads)
    cv2.setNumThreads(task.protocol.settings.threads)
    try:
        yield
    finally:
        cv2.setNumThreads(opencv_threads)
        del os.environ["DEPTHCAST_THREADS"]
        os.environ.update({"DEPTHCAST_THREADS": own_threads} if own_threads else {})


def _pin_torch_threads(task: Task) -> None:
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(task.protocol.settings.threads)


def _produce(name: str, task: Task, scan: Capture, inputs: Inputs) -> Product:
    product, arm = Product(processor=get_host_cpu_name()), task.products[name]
    with nullcontext() if arm and arm.is_users else peak_memory(product.costs, task.device == "cuda"):
        if arm is not None:
            answers = _arm_answers(arm, task, scan, inputs, product)
            queries = [{layer_name(arm, kind): values for kind, values in answer.items()} for answer in answers]
        elif name == "jepa":
            jepa, views = _locked_jepa(task), [view_of(frame) for frame in inputs.frames]
            with timed(product.costs, "log_p_s"):
                queries = [{"log_p": jepa.log_p(views, camera)} for camera in inputs.cameras]
        else:
            queries = _state_layers(task, inputs, product)
    product.data, product.layers = packed(queries), list(queries[0])
    return product


def layer_name(arm: Arm, kind: str) -> str:
    """Of one of the maps that an arm answers with."""
    return f"arm-{arm.name}" + ("" if kind == "depth" else f"+{kind}")


def unpacked(data: bytes, queries: list[Layers]) -> None:
    """Add a product's layers to each query's."""
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        for key in arrays.files:
            query, layer = key.split(".")
            queries[int(query)][layer] = arrays[key]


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
    if found_sha256 != task.models.get(model):
        raise IntegrityError(
            f"Changed code or model: a worker's {model} is not the locked one. Give every machine the same file."
        )


def _locked_jepa(task: Task) -> Any:
    jepa = jepa_of(task.protocol.settings, task.folder)
    _require_locked(task, "H-JEPA", jepa.sha256)
    _pin_torch_threads(task)
    return jepa


def _state_layers(task: Task, inputs: Inputs, product: Product) -> list[Layers]:
    locked = task.protocol.settings.model_dump(include=set(PublishedSettings.model_fields))
    settings = PublishedSettings(
        method="ttt", **locked, device=task.device, preset="published" if task.source.cropped else None
    )
    if settings.encoder == "depthsplat":
        require("torch", "depthsplat", "DepthSplat's encoder")
        _pin_torch_threads(task)
    jepa = _locked_jepa(task) if settings.gate else None
    queries, log = shared_layers(inputs.native, inputs.cameras, settings, task.protocol.settings.short_steps, jepa)
    product.costs |= log.costs
    if not task.source.seeds:  # a generated room cannot have been misread
        log.warnings += fit(inputs.native, "reproject", preset=settings.preset).warnings
    product.warnings, product.models = list(dict.fromkeys(log.warnings)), log.models.get("depthsplat", {})
    if product.models:
        _require_locked(task, "DepthSplat", product.models["checkpoint_sha256"])
        _require_locked(task, "DINOv2", product.models["dinov2_source_sha256"])
    return queries


def _arm_answers(arm: Arm, task: Task, scan: Capture, inputs: Inputs, product: Product) -> list[Answer]:
    shared = listed_files(task.protocol.files, task.folder)
    found = arm_models(arm, task.folder)[0] | {f"file {name}": file_sha256(path) for name, path in shared.items()}
    for model, found_sha256 in found.items():
        _require_locked(task, model, found_sha256)
    if arm.method:
        with timed(product.costs, "total_s"):
            scene = fit(inputs.frames, arm.method, device=task.device, **fit_options(arm, task.folder))
            answers = checked_answers([scene.predict(camera) for camera in inputs.cameras], inputs.cameras)
        product.warnings += scene.warnings
        return answers
    if arm.entry_point:
        answers = own_answers(arm, task, scan, inputs, product)
    else:
        folder = task.folder / Path(str(arm.predictions)).expanduser()
        answers = checked_answers(read_answers(folder, task.episode_id, inputs.cameras), inputs.cameras)
    product.warnings += require_metres(answers, inputs.frames)
    if arm.name in task.protocol.arms_with_error_bars and len(answers[0]) == 1:
        raise InputError("A contrast scores its error bars, and it gave none. Give uncertainty, or low and high.")
    return answers
