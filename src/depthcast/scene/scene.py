"""Fit and predict."""

import copy
import io
import math
import os
import threading
from collections.abc import Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import View
from depthcast.mapping.keyframes import Keyframes
from depthcast.methods.intake import checked_frame
from depthcast.methods.interface import State
from depthcast.methods.prediction import Prediction
from depthcast.methods.settings import checked_settings
from depthcast.methods.table import DEFAULT, method_named
from depthcast.scene.file import read_scene, read_state, write_state
from depthcast.sensing.fitting import fit_noise
from depthcast.splat.cuda import require_cuda
from depthcast.splat.devices import Device
from depthcast.splat.gaussians import Gaussians
from depthcast.splat.ttt import Progress
from depthcast.support.atomic import atomic_file
from depthcast.support.costs import peak_memory_mb
from depthcast.support.errors import InputError
from depthcast.support.limits import within_memory

if TYPE_CHECKING:
    from depthcast.mapping.mesh import Mesh

PathLike = str | os.PathLike[str]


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
        frames: At least one with depth. "auto" reads any number, once; the other methods take up to 256.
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
    if not isinstance(frames, Iterable) or isinstance(frames, str):
        raise InputError(f"frames is a {type(frames).__name__}. Pass a list of Frame, or a slice of depthcast.load().")
    supplied = {"gaussians": gaussians, "fusion": fusion, "fusion_arm": fusion_arm}
    state = method_named(settings.method).fit(frames, settings, supplied, progress)
    state.log.costs["peak_memory_mb"] = peak_memory_mb()
    return Scene(state)


@within_memory("Opening the scene")
def load_scene(path: PathLike, *, device: Device = "cpu") -> "Scene":
    """Open a file that `Scene.save` wrote, in this release or an earlier one."""
    if checked_settings(device=device).device == "cuda":
        require_cuda()
    return Scene(read_scene(Path(path), device))


class Scene:
    """Fitted frames, ready to predict at any camera. `fit` and `load_scene` make one.

    Threads may share a scene, and it can be sent to another process.
    """

    def __init__(self, state: State) -> None:
        self._state = state
        self._adding: dict[int, threading.Lock] = {}

    @within_memory("The prediction")
    def predict(self, camera: Camera) -> Prediction:
        if not isinstance(camera, Camera):
            raise InputError(f"A query is a depthcast.Camera, not a {type(camera).__name__}. Of a frame, pass .camera.")
        return self._state.predict(camera)

    @within_memory("Adding the frame")
    def add(self, frame: Frame) -> None:
        """Take one more frame. To stay within the memory budget, the frames most like another are dropped."""
        with self._adding.setdefault(os.getpid(), threading.Lock()):  # a forked child may inherit one that is held
            self._state = self._state.added(frame)

    @within_memory("The test of space")
    def occupancy(self, points: ArrayLike, radius: float = 0.0) -> np.ndarray:
        """(N,) int8 for (N, 3) points in the world, as in ROS: 0 is free, 100 occupied and -1 unknown.

        A point is free only if the whole ball of `radius` metres about it is. It is occupied if a surface passes
        through that ball, or within the surface's own error.
        """
        if not isinstance(radius, Real) or not 0 <= radius < math.inf:
            raise InputError(f"The radius is {radius!r}. Give a finite number of metres, 0 or more.")
        return self._state.occupancy(_checked_points(points), float(radius))

    @within_memory("Locating the frame")
    def locate(self, frame: Frame) -> Camera:
        """The frame's camera, aligned to the scene. `frame.camera` is the first guess."""
        from depthcast.tracking.locate import locate

        return locate(self._state.keyframes.views, checked_frame(frame))

    @within_memory("Cleaning the frame")
    def clean(self, frame: Frame) -> Prediction:
        """Depth on the grid of the frame's photo: from its own depth if it has any, the photo, and the scene."""
        from depthcast.methods.clean.clean import cleaned

        state, frame, views = self._state, checked_frame(frame), self._state.keyframes.views
        return cleaned(frame, state.predict, views, fit_noise([view for view in views if view.sensor == frame.sensor]))

    @within_memory("The mesh")
    def mesh(self, faces: int | None = None, crop: ArrayLike | None = None) -> "Mesh":
        """The measured surface as triangles, with a colour and an error in metres at each vertex.

        It has at most `faces`, or else as few as stay within its error. `crop` is two opposite corners of a box.
        """
        from depthcast.mapping.mesh import mesh_of
        from depthcast.sensing.fitting import fit_noises

        views = self._state.keyframes.views
        return mesh_of(views, fit_noises(views), faces, crop)

    @within_memory("Saving the scene")
    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write one self-contained file, atomically. By custom its name ends in .depthcast."""
        with atomic_file(Path(path), overwrite=overwrite) as file:
            write_state(file, self._state)

    @property
    def warnings(self) -> list[str]:
        """What looked wrong with the frames, or went wrong in the fit."""
        return self._state.warnings

    @property
    def info(self) -> dict[str, Any]:
        """How the scene was made, and the cost log, as plain data."""
        state = self._state
        return copy.deepcopy(vars(state.log)) | {
            "settings": state.settings.model_dump(mode="json"),
            "warnings": state.warnings,
            "frames": [view.name for view in state.views],
        }

    def __reduce__(self) -> tuple[Any, ...]:
        state, file = self._state, io.BytesIO()
        write_state(file, state)
        return _received, (file.getvalue(), state.settings.device)


def _checked_points(points: ArrayLike) -> np.ndarray:
    try:
        points_m = np.array(points, np.float64, order="C")
    except (TypeError, ValueError):
        raise InputError("points is not an array of numbers. Pass (N, 3) positions in metres.") from None
    if points_m.shape[1:] != (3,) and points_m.shape != (0,):
        raise InputError(f"points has the shape {points_m.shape}. Pass (N, 3) positions in metres.")
    if not np.isfinite(points_m).all():
        raise InputError("points holds values that are not finite. Leave those points out.")
    return points_m.reshape(-1, 3)


def _received(data: bytes, device: Device) -> Scene:
    return Scene(read_state(io.BytesIO(data), device))


def views_of(scene: Scene) -> list[View]:
    return list(scene._state.views)


def keyframes_of(scene: Scene) -> Keyframes:
    return scene._state.keyframes


def gaussians_of(scene: Scene) -> Gaussians:
    return scene._state.gaussians()
