"""The methods that can be compared: depthcast's, the baselines, and a user's function or folder of files."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from depthcast.captures.capture import Capture
from depthcast.evaluation.episodes import Regime
from depthcast.evaluation.tsdf import load_open3d, tsdf
from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.methods import table
from depthcast.scene.fitting import fit
from depthcast.scoring.answers import checked_answers, estimate_of, read_answers, require_metres
from depthcast.scoring.barred import barred_places
from depthcast.scoring.entry_points import EntryPoint, find_entry_point
from depthcast.scoring.own_process import Setup, own_process
from depthcast.scoring.scores import Estimate
from depthcast.support.costs import timed
from depthcast.support.errors import InputError, UnavailableError

_BASELINES = {"tsdf": tsdf}
NAMES = (*table.NAMES, *_BASELINES)
TRAINED = ("ttt", "core-b", "splat")
_warm: set[tuple[str, str]] = set()  # the methods that this process has run, with their devices


@dataclass(frozen=True)
class Settings:
    methods: list[str]
    episodes: int | None = None  # the most of a capture
    steps: int | None = None
    device: str = "cpu"
    regime: Regime = "near"
    poses: str = "stored"
    folder: Path = field(default_factory=Path.cwd)  # where a user's methods are looked for
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)


@dataclass(frozen=True)
class Run:
    estimates: list[Estimate]
    times: dict[str, float]
    warnings: list[str]


def default_methods() -> tuple[list[str], list[str]]:
    """The methods to compare when none are named, and a warning if Open3D is there but broken."""
    methods = [table.DEFAULT, "reproject"]
    try:
        return methods + ["tsdf"] * bool(find_spec("open3d") and load_open3d()), []
    except UnavailableError as error:
        return methods, [f"Leaving out tsdf. {error}"]


def users_method(method: str, folder: Path) -> Path | EntryPoint:
    path = folder / Path(method).expanduser()
    return path if method and path.is_dir() else find_entry_point(method, folder)


def has_depth(frame: Frame) -> bool:
    return frame.depth is not None and bool(frame.depth.any())


def run_method(
    method: str, inputs: list[Frame], cameras: list[Camera], episode_id: str, settings: Settings, capture: Capture
) -> Run:
    if method not in NAMES:
        return _run_users(method, inputs, cameras, episode_id, settings, capture)
    if (method, settings.device) not in _warm:  # imports and compiling stay out of the times
        fitted(method, list(filter(has_depth, inputs))[:3], 1, settings.device)[0](cameras[0])
        _warm.add((method, settings.device))
    costs: dict[str, float] = {}
    with timed(costs, "fit"):
        predict, warnings = fitted(method, inputs, settings.steps, settings.device)
    with timed(costs, "queries"):
        estimates = [predict(camera) for camera in cameras]
        for estimate in estimates:
            if estimate.interval is not None:  # an error bar is part of the answer
                estimate.interval(0.9)
    return Run(estimates, {"seconds": sum(costs.values()), "query_s": costs["queries"] / len(cameras)}, warnings)


def fitted(
    method: str, frames: Sequence[Frame], steps: int | None, device: Any
) -> tuple[Callable[[Camera], Estimate], list[str]]:
    """What predicts from these frames, and the fit's warnings."""
    if method in _BASELINES:
        return _BASELINES[method](frames), []
    scene = fit(frames, method, steps=steps, device=device)

    def predict(camera: Camera) -> Estimate:
        prediction = scene.predict(camera)
        interval = None if prediction.uncertainty is None else prediction.interval
        return Estimate(prediction.depth, prediction.uncertainty, interval)

    return predict, scene.warnings


def _run_users(
    method: str, inputs: list[Frame], cameras: list[Camera], episode_id: str, settings: Settings, capture: Capture
) -> Run:
    own = users_method(method, settings.folder)
    try:
        if isinstance(own, Path):
            answers, times = checked_answers(read_answers(own, episode_id, cameras), cameras), {}
        else:
            barred = barred_places(capture, [capture.path], [settings.folder, own.file])
            reply = own_process(method, Setup(own, settings.run_id, barred)).call(inputs, cameras, {})
            if reply.leak:
                raise InputError(
                    f"It tried to read {reply.leak}, of the capture. Use only the frames that it is given."
                )
            if reply.failure:
                raise InputError(
                    f"Mend what it raised:\n{reply.traceback}".rstrip() if reply.traceback else reply.failure
                )
            answers, times = reply.answers, {"seconds": reply.seconds}
        warnings = [f"{method}: {text}" for text in require_metres(answers, inputs)]
    except InputError as error:
        raise InputError(f"{method} failed on the episode {episode_id}. {error}") from None
    return Run([estimate_of(answer) for answer in answers], times, warnings)
