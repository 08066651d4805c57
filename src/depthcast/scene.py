"""Fit and predict."""

import copy
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from depthcast import intake
from depthcast.captures.check import quick_warnings
from depthcast.costs import peak_memory_mb, timed
from depthcast.errors import InputError
from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import View, median_depth_m
from depthcast.limits import MAX_FIT_FRAMES
from depthcast.models.auto import load_auto_model
from depthcast.readout.auto import AutoReadout
from depthcast.readout.fusion import load_table
from depthcast.readout.methods import Fusion, predict_exactly
from depthcast.readout.neighbours import most_redundant
from depthcast.readout.prediction import Prediction
from depthcast.scene_file import read_scene, write_scene
from depthcast.scene_state import SceneState, encode, refine, with_arrival
from depthcast.settings import GAUSSIAN_METHODS, Method, checked_settings
from depthcast.splat.cuda import require_cuda
from depthcast.splat.devices import Device, Renderer, make_renderer
from depthcast.splat.gaussians import Gaussians
from depthcast.splat.lift import lift
from depthcast.splat.ttt import Progress

PathLike = str | os.PathLike[str]


def fit(
    frames: Iterable[Frame],
    method: Method = "auto",
    *,
    steps: int | None = None,
    device: Device | None = None,
    resolution: tuple[int, int] | None = None,
    lift_scale: Literal[1, 2] | None = None,
    sh_degree: int | None = None,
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
) -> "Scene":
    """Fit a scene to posed RGB-D frames. A setting left as None takes the default given here.

    Args:
        frames: Up to 256 frames, at least one with depth.
        method: "auto" is the most accurate, and has error bars. The others follow the CAJU-3D reports exactly.
        steps: Of test-time training, for "ttt" and "core-b": 100.
        device: Where Gaussians are trained and rendered: "cpu", or "cuda".
        resolution: (width, height) to resample every frame to: each depth image's own size.
        lift_scale: Make Gaussians at 1 or 2 times that size: 1.
        sh_degree: Of the lift's spherical harmonics, from 0 to 3: 0.
        near_px: How far from a hit the NEAR7 layer reaches: 8.
        no_hit_m: R7's ray distance where a query has no hit at all: 2.3736329.
        encoder: What makes the starting Gaussians: "lift", or "depthsplat".
        gaussians: Start from these instead: means, covariances, harmonics and opacities, or a .npz or .ply file.
        preset: "published" gives the reports' crop, sizes, harmonics and encoder.
        fusion: A study's fusion_tables.json, to use in place of Core B's equal weights.
        fusion_arm: Which table of that file: "KF_BASE".
        gate: Leave the tenth of the pixels that surprise H-JEPA most out of TTT's depth term.
        memory_budget_mb: What the frames and Gaussians may take, here and in `Scene.add`: 4096.
        progress: Called with the work done and the work in all.
    """
    settings = checked_settings(
        **{name: value for name, value in locals().items() if name not in ("frames", "progress")}
    )
    if settings.device == "cuda":
        require_cuda()
    table = None if fusion is None else Fusion(load_table(fusion, fusion_arm or "KF_BASE"), settings.device)
    arrivals, warnings = intake.take_frames(frames, settings)
    state = SceneState(settings, [arrival.view for arrival in arrivals], fusion=table)
    state.warnings = warnings + quick_warnings(
        [Frame(camera=v.camera, depth=v.depth_m, name=v.name) for v in state.views]
    )

    if settings.method == "auto":
        state.views = [view for view in state.views if view.depth_m.any()]
        with timed(state.costs, "encode_s"):
            state.auto = AutoReadout(load_auto_model(), state.views)
        with timed(state.costs, "calibrate_s"):
            state.auto.calibrate(progress)
        state.models["auto"] = {"sha256": state.auto.model.sha256}
    elif settings.method in GAUSSIAN_METHODS:
        encode(state, [arrival.to_lift for arrival in arrivals], gaussians)
        refine(state, settings.steps, progress)
    state.costs["peak_memory_mb"] = peak_memory_mb()
    return Scene(state)


def load_scene(path: PathLike, *, device: Device = "cpu") -> "Scene":
    """Open a file that `Scene.save` wrote. On the same machine and device it predicts exactly as it did before."""
    if checked_settings(device=device, gaussians=None, fusion=None, fusion_arm=None).device == "cuda":
        require_cuda()
    return Scene(read_scene(Path(path), device))


class Scene:
    """Fitted frames, ready to predict at any camera. `fit` and `load_scene` make one."""

    def __init__(self, state: SceneState) -> None:
        self._state = state
        self._rendering: tuple[Gaussians, Renderer] | None = None

    def predict(self, camera: Camera) -> Prediction:
        if not isinstance(camera, Camera):
            raise InputError(f"A query is a depthcast.Camera, not a {type(camera).__name__}. Of a frame, pass .camera.")
        state, settings = self._state, self._state.settings
        if state.auto is not None:
            return state.auto.predict(camera)
        renderer = None if state.gaussians is None else self._renderer(state.gaussians)
        return predict_exactly(
            settings.method, state.views, renderer, state.fusion, camera, settings.near_px, settings.no_hit_m
        )

    def add(self, frame: Frame) -> None:
        """Take one more frame. To stay within the memory budget, the frames most like another are dropped."""
        state, settings = self._state, self._state.settings
        arrival = intake.arrival_of(frame, settings)
        if not arrival.view.depth_m.any():
            raise InputError(f"Frame {frame.name or 'to add'} has no valid depth. Skip it; the scene is unchanged.")
        if (needed_mb := intake.memory_mb(arrival.view, settings)) > settings.memory_budget_mb:
            raise intake.over_budget("This frame alone", needed_mb, settings)
        sizes_mb = {index: intake.memory_mb(view, settings) for index, view in enumerate(state.views)}
        dropped = []
        while len(sizes_mb) >= MAX_FIT_FRAMES or sum(sizes_mb.values()) + needed_mb > settings.memory_budget_mb:
            cameras = [*(state.views[index].camera for index in sizes_mb), arrival.view.camera]
            dropped.append(list(sizes_mb)[most_redundant(cameras, median_depth_m([arrival.view]))])
            del sizes_mb[dropped[-1]]
        self._state = with_arrival(state, arrival, dropped)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write one self-contained file, atomically. By custom its name ends in .depthcast."""
        write_scene(Path(path), self._state, overwrite)

    @property
    def warnings(self) -> list[str]:
        """What looked wrong with the frames, or went wrong in the fit."""
        return list(self._state.warnings)

    @property
    def info(self) -> dict[str, Any]:
        """How the scene was made, and the cost log, as plain data."""
        state = self._state
        return {
            "version": state.version,
            "settings": state.settings.model_dump(mode="json"),
            "lift_version": state.lift_version,
            "models": copy.deepcopy(state.models) | ({"fusion": state.fusion.table.to_dict()} if state.fusion else {}),
            "frames": [view.name for view in state.views],
            "costs": dict(state.costs),
            "warnings": self.warnings,
        }

    def _renderer(self, gaussians: Gaussians) -> Renderer:
        held = self._rendering
        if held is None or held[0] is not gaussians:
            held = self._rendering = gaussians, make_renderer(gaussians, self._state.settings.device)
        return held[1]


def views_of(scene: Scene) -> list[View]:
    return list(scene._state.views)


def gaussians_of(scene: Scene) -> Gaussians:
    """For export. A method that keeps none gets a plain lift."""
    state = scene._state
    return lift(state.views, state.settings.sh_degree) if state.gaussians is None else state.gaussians
