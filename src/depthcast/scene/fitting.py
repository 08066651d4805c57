"""The three ways to a scene: fit a recording, start a stream, or open a file."""

import copy
import inspect
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any, Literal, get_args

from depthcast.geometry.frame import Frame
from depthcast.methods.arguments import checked_settings
from depthcast.methods.intake import repeats_warning, require_some_depth
from depthcast.methods.interface import FrameMethod, KeyframeMethod, Progress
from depthcast.methods.settings import Settings
from depthcast.methods.table import DEFAULT, method_named
from depthcast.scene.arrivals import arrivals, without_suspects
from depthcast.scene.file import Contents, open_scene_file
from depthcast.scene.scene import PathLike, Scene, survey_of
from depthcast.scene.survey import Poses, Survey
from depthcast.support.costs import peak_memory_mb, timed
from depthcast.support.errors import InputError
from depthcast.support.limits import within_memory

Device = Literal["cpu", "cuda"]
_ONLY_OF_FIT = {"frames", "progress", "gaussians", "fusion", "fusion_arm"}
STREAM_BUDGET_MB = 768  # less than a fit's, since a robot shares its computer


@within_memory("The fit")
def fit(
    frames: Iterable[Frame],
    method: str = DEFAULT,
    *,
    steps: int | None = None,
    device: Device | None = None,
    resolution: tuple[int, int] | None = None,
    lift_scale: Literal[1, 2] | None = None,
    sh_degree: int | None = None,
    max_gaussians: int | None = None,
    near_px: float | None = None,
    no_hit_m: float | None = None,
    encoder: Literal["lift", "depthsplat"] | None = None,
    gaussians: Mapping[str, Any] | PathLike | None = None,
    preset: Literal["published"] | None = None,
    fusion: PathLike | None = None,
    fusion_arm: str | None = None,
    gate: bool = False,
    memory_budget_mb: float | None = None,
    progress: Progress | None = None,
) -> Scene:
    """Fit a scene to posed RGB-D frames. A setting left as None takes the default given here.

    Args:
        frames: At least one with depth. "auto" and "splat" read any number; the exact methods take up to 256.
        method: "auto" is the most accurate, and has error bars. "splat" is photo-real. The others are exactly
            those of the CAJU-3D reports.
        steps: Of test-time training, for "ttt" and "core-b": 100. "splat" takes as many as the capture needs.
        device: Where Gaussians are trained and rendered: "cpu", or "cuda".
        resolution: (width, height) to resample every frame to: each depth image's own size.
        lift_scale: Make Gaussians at 1 or 2 times that size: 1.
        sh_degree: Of the lift's spherical harmonics, from 0 to 3: 0.
        max_gaussians: The most in a splat.
        near_px: How far from a hit the NEAR7 layer reaches: 8.
        no_hit_m: R7's ray distance where a query has no hit at all: 2.3736329.
        encoder: What makes the starting Gaussians: "lift", or "depthsplat".
        gaussians: Start from these instead: means, covariances, harmonics and opacities, or a .npz or .ply file.
        preset: "published" gives the reports' crop, sizes, harmonics and encoder.
        fusion: A study's fusion_tables.json, to use in place of Core B's equal weights.
        fusion_arm: Which table of that file: "KF_BASE".
        gate: Leave the tenth of the pixels that surprise H-JEPA most out of TTT's depth term.
        memory_budget_mb: What the frames, the map and the Gaussians may take, here and in `Scene.add`: 4096.
        progress: Called with the work done and the work in all.
    """
    settings = checked_settings(
        **{name: value for name, value in locals().items() if name not in ("frames", "progress")}
    )
    settings.require_device()
    if not isinstance(frames, Iterable) or isinstance(frames, str):
        raise InputError(f"frames is a {type(frames).__name__}. Pass a list of Frame, or a slice of depthcast.load().")
    if isinstance(chosen := method_named(method), FrameMethod):
        supplied = {"gaussians": gaussians, "fusion": fusion, "fusion_arm": fusion_arm}
        contents = Contents(settings, chosen.fit(frames, settings, supplied, progress), None)
    else:
        contents = _fitted_to_keyframes(chosen, frames, settings, progress)
    assert contents.state is not None
    contents.state.log.costs["peak_memory_mb"] = peak_memory_mb()
    return Scene(contents)


def stream(scene: Scene | PathLike | None = None, *, poses: Poses | None = None, **settings: Any) -> Scene:
    """A scene that grows by `add`: an empty one, or a copy of an earlier scene or its file.

    Args:
        poses: "stored" takes each frame's pose as it is. "refined" takes it for odometry, which the images correct.
            "tracked" ignores it. Those two find their place in an earlier scene. By default, as that scene's,
            or else "stored".
        settings: Those of `fit`, for an empty scene. `memory_budget_mb` is 768.
    """
    if poses not in (None, *get_args(Poses)):
        raise InputError(f"poses is {poses!r}. Choose one of {', '.join(get_args(Poses))}.")
    for name in settings.keys() - (inspect.signature(fit).parameters.keys() - _ONLY_OF_FIT):
        raise InputError(
            f"A stream has no setting {name}. It takes those of fit, but for {', '.join(sorted(_ONLY_OF_FIT))}."
        )
    if scene is None:
        if settings.get("memory_budget_mb") is None:
            settings["memory_budget_mb"] = STREAM_BUDGET_MB
        checked = checked_settings(**settings)
        checked.require_device()
        scene = Scene(Contents(checked, None, Survey(checked.memory_budget_mb)))
    elif settings:
        raise InputError(f"The scene has its settings already. Leave out {', '.join(settings)}.")
    elif isinstance(scene, Scene | str | os.PathLike):
        scene = copy.copy(scene) if isinstance(scene, Scene) else load_scene(scene)
    else:
        raise InputError(
            f"A stream goes on from a Scene or its file, not a {type(scene).__name__}. To fit frames, use fit."
        )
    if poses and poses != "stored" and isinstance(method_named(name := scene.info["settings"]["method"]), FrameMethod):
        raise InputError(
            f"The method {name} keeps each frame at the pose that it came with. Use auto, or stored poses."
        )
    with survey_of(scene) as survey:
        survey.poses = poses or survey.poses
    return scene


@within_memory("Opening the scene")
def load_scene(path: PathLike, *, device: Device = "cpu") -> Scene:
    """Open a file that `Scene.save` wrote, in this release or an earlier one."""
    if device not in get_args(Device):
        raise InputError(f"The setting device cannot be {device!r}. Choose cpu or cuda.")
    return Scene(open_scene_file(Path(path), device))


def _fitted_to_keyframes(
    method: KeyframeMethod[Any], frames: Iterable[Frame], settings: Settings, progress: Progress | None
) -> Contents:
    length, read = len(frames) if isinstance(frames, Sized) else 0, itertools.count(1)
    notes: dict[str, None] = {}
    costs: dict[str, float] = {}

    def report(done: int, total: int = 1, frames_done: int = length) -> None:
        if progress:
            progress(frames_done + method.work_in_frames * done // total, length + max(method.work_in_frames, 1))

    def on_frame(own: Sequence[str]) -> None:
        notes.update(dict.fromkeys(own))
        if length:
            report(0, frames_done=next(read))

    with timed(costs, "encode_s"):
        survey = Survey.of(arrivals(frames, settings, on_frame), settings.memory_budget_mb)
        require_some_depth(len(survey.names), bool(survey.keyframes.frames))
        pictures = survey.pictures()
    survey.remarks.note([*repeats_warning(survey.remarks.repeats, len(survey.names)), *notes])
    trusted = without_suspects(frames, survey.screen.suspects) if isinstance(frames, Sequence) else ()
    state = method.fit(pictures, trusted, settings, report)
    state.log.costs |= costs
    report(1, frames_done=length + (not method.work_in_frames))
    return Contents(settings, state, survey)
