"""A scene: the survey of its frames, and what one method has made of them."""

import copy
import io
import math
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import View
from depthcast.mapping.floor_map import FloorMap, Robot, Upright, floor_maps
from depthcast.mapping.pictures import Pictures
from depthcast.mapping.surface import MISSES
from depthcast.mapping.upright import AXES, up_of
from depthcast.methods.intake import checked_frame, require_depth_to_add
from depthcast.methods.interface import FrameMethod, FrameState, KeyframeState, Log, State
from depthcast.methods.prediction import Prediction
from depthcast.methods.table import method_named
from depthcast.scene.arrivals import arrival, without_suspects
from depthcast.scene.file import Contents, read_scene, write_scene
from depthcast.scene.survey import Survey
from depthcast.sensing.noise import Noise, Noises
from depthcast.support.atomic import atomic_file
from depthcast.support.errors import InputError
from depthcast.support.limits import within_memory

if TYPE_CHECKING:
    from depthcast.mapping.mesh import Mesh
    from depthcast.splat.gaussians import Gaussians

PathLike = str | os.PathLike[str]
_NOTHING_SUPPLIED = dict.fromkeys(("gaussians", "fusion", "fusion_arm"))


class Scene:
    """Frames, ready for any question. `fit`, `stream` and `load_scene` make one.

    Threads may share a scene, and it can be sent to another process.
    """

    def __init__(self, contents: Contents) -> None:
        self._settings, self._state, self._survey = contents.settings, contents.state, contents.survey
        self._method, self._has_grown = method_named(contents.settings.method), contents.survey is not None
        self._locks: dict[int, threading.RLock] = {}

    @within_memory("The prediction")
    def predict(self, camera: Camera) -> Prediction:
        if not isinstance(camera, Camera):
            raise InputError(f"A query is a depthcast.Camera, not a {type(camera).__name__}. Of a frame, pass .camera.")
        return state_of(self).predict(camera)

    @within_memory("Adding the frame")
    def add(self, frame: Frame) -> Camera | None:
        """Take one more frame. Returns its camera as it was placed, or None if it could not be."""
        view = arrival(frame, self._settings) if not isinstance(self._method, FrameMethod) else None
        with survey_of(self) as survey:
            if view is None:
                view = self._held(checked_frame(frame))
            elif survey.poses == "stored":
                require_depth_to_add(view)
            survey.remarks.note(frame.notes)
            pose, self._has_grown = survey.add(view), True
        if isinstance(self._method, FrameMethod) or pose is view.camera.world_from_camera:
            return frame.camera
        return None if pose is None else replace(frame.camera, world_from_camera=pose)

    def trajectory(self) -> dict[str, np.ndarray]:
        """The (4, 4) world_from_camera of each placed frame as now best known, by its name or else its number."""
        with survey_of(self) as survey:
            return survey.trajectory()

    @within_memory("The test of space")
    def occupancy(self, points: ArrayLike, radius: float = 0.0) -> np.ndarray:
        """(N,) int8 for (N, 3) points in the world, as in ROS: 0 is free, 100 occupied and -1 unknown.

        A point is free only if the whole ball of `radius` metres about it is. It is occupied if a surface passes
        through that ball, or within the surface's own error.
        """
        if not isinstance(radius, Real) or not 0 <= radius < math.inf:
            raise InputError(f"The radius is {radius!r}. Give a finite number of metres, 0 or more.")
        points_m = _checked_points(points)
        with survey_of(self) as survey:
            return survey.map.occupancy(points_m, float(radius))

    @within_memory("The distances")
    def distance(self, points: ArrayLike, unknown_blocks: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """For (N, 3) points: (N,) metres to the nearest surface, up to 2, and (N, 3) unit vectors away from it.

        With `unknown_blocks`, it is to the nearest place that is not known to be free. A vector is zero at 0 and 2 m.
        """
        points_m = _checked_points(points)
        with survey_of(self) as survey:
            return survey.map.distance(points_m, bool(unknown_blocks))

    @within_memory("The floor map")
    def floor_map(self, robot_height: float | None = None, step: float = 0.05, cell: float = 0.05) -> FloorMap:
        """Where a robot can drive, on the storey of the latest frame.

        Args:
            robot_height: In metres. By default 1.8, but the air need then be seen empty only as high as the camera.
            step: The highest edge that the robot can cross.
            cell: The side of a cell.
        """
        robot = Robot(robot_height, step, cell)
        return floor_maps(upright_of(self, step), robot, latest_only=True)[0]

    @within_memory("The floor maps")
    def floor_maps(self, robot_height: float | None = None, step: float = 0.05, cell: float = 0.05) -> list[FloorMap]:
        """The `floor_map` of each storey, from the lowest."""
        robot = Robot(robot_height, step, cell)
        return floor_maps(upright_of(self, step), robot)

    @within_memory("Locating the frame")
    def locate(self, frame: Frame) -> Camera:
        """The frame's camera, aligned to the scene. `frame.camera` is the first guess."""
        from depthcast.tracking.locate import locate

        return locate(pictures_of(self).views, checked_frame(frame))

    @within_memory("Cleaning the frame")
    def clean(self, frame: Frame) -> Prediction:
        """Depth on the grid of the frame's photo: from its own depth if it has any, the photo, and the scene."""
        from depthcast.methods.clean.clean import cleaned

        pictures = pictures_of(self)
        noise = pictures.noises.get(checked_frame(frame).sensor) or Noise.prior()
        return cleaned(frame, state_of(self).predict, pictures.views, noise)

    @within_memory("The mesh")
    def mesh(self, faces: int | None = None, crop: ArrayLike | None = None) -> "Mesh":
        """The measured surface as triangles, with a colour and an error in metres at each vertex.

        It has at most `faces`, or else as few as stay within its error. `crop` is two opposite corners of a box.
        """
        from depthcast.mapping.mesh import mesh_of

        pictures = pictures_of(self)
        return mesh_of(pictures.views, pictures.noises, faces, crop)

    @within_memory("Saving the scene")
    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write one self-contained file, atomically. By custom its name ends in .depthcast."""
        with atomic_file(Path(path), overwrite=overwrite) as file:
            self._write(file)

    @property
    def warnings(self) -> list[str]:
        """What looked wrong with the frames, or went wrong in the fit."""
        advice = "Such a frame has no say in the scene."
        if isinstance(self._method, FrameMethod):
            advice = "This method uses every frame that it is given: leave such frames out, or use auto."
        with survey_of(self) as survey:
            passing = survey.remarks.passing(len(survey.names), survey.screen.suspects, survey.bodies, advice)
            return [*self._lasting_warnings(survey), *passing]

    @property
    def info(self) -> dict[str, Any]:
        """How the scene was made, and the cost log, as plain data."""
        with survey_of(self) as survey:
            views = self._state.views if isinstance(self._state, FrameState) else survey.pictures().views
            return copy.deepcopy(vars(self._state.log if self._state else Log())) | {
                "settings": self._settings.model_dump(mode="json"),
                "warnings": self.warnings,
                "frames": [view.name for view in views],
                "noise": [{"sensor": sensor, **vars(noise)} for sensor, noise in survey.sensors.noises.items()],
            }

    def __reduce__(self) -> tuple[Any, ...]:
        self._write(file := io.BytesIO())
        return _received, (file.getvalue(), getattr(self._settings, "device", "cpu"))

    def _lock(self) -> threading.RLock:
        return self._locks.setdefault(os.getpid(), threading.RLock())  # a forked child may inherit one that is held

    def _held(self, frame: Frame) -> View:
        """Give a frame to a method that holds them as they came."""
        assert isinstance(self._method, FrameMethod)
        if isinstance(self._state, FrameState):
            self._state = state = self._state.added(frame)
        else:
            self._state = state = self._method.fit([frame], self._settings, _NOTHING_SUPPLIED, None)
        return state.views[-1]

    def _lasting_warnings(self, survey: Survey) -> list[str]:
        own = self._state.log.warnings if self._state else []
        return list(
            dict.fromkeys([*own, *survey.remarks.lasting(len(survey.names), survey.screen.suspects, survey.bodies)])
        )

    def _write(self, file: Any) -> None:
        with survey_of(self) as survey:
            contents = Contents(self._settings, self._state, survey if self._has_grown else None)
            write_scene(file, contents, self._lasting_warnings(survey))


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


def _received(data: bytes, device: str) -> Scene:
    return Scene(read_scene(io.BytesIO(data), device))


@contextmanager
def survey_of(scene: Scene) -> Iterator[Survey]:
    """Under the scene's lock. The exact methods need none to predict, so theirs is made when it is first asked for."""
    with scene._lock():
        if scene._survey is None:
            assert isinstance(scene._state, FrameState)
            scene._survey = Survey.of(scene._state.views, scene._settings.memory_budget_mb)
        yield scene._survey


def pictures_of(scene: Scene) -> Pictures:
    with survey_of(scene) as survey:
        if not (pictures := survey.pictures()).views:
            raise InputError("The scene has no frames yet. Add one with depth first.")
        return pictures


def state_of(scene: Scene) -> State:
    """The method's, for the frames so far."""
    if isinstance(state := scene._state, FrameState):
        return state
    with scene._lock():
        pictures, state = pictures_of(scene), scene._state
        if isinstance(state, KeyframeState):
            scene._state = state.following(pictures)
        elif not isinstance(scene._method, FrameMethod):
            scene._state = scene._method.fit(pictures, None, scene._settings, None)
        assert scene._state is not None
        return scene._state


def views_of(scene: Scene) -> list[View]:
    """Those that the method works from."""
    return list(scene._state.views if isinstance(scene._state, FrameState) else pictures_of(scene).views)


def trusted_frames(scene: Scene, frames: Sequence[Frame]) -> Sequence[Frame]:
    """Of the frames that the scene was fitted to, those that have a say in it."""
    with survey_of(scene) as survey:
        return without_suspects(frames, survey.screen.suspects)


def noises_of(scene: Scene) -> Noises:
    return pictures_of(scene).noises


def gaussians_of(scene: Scene) -> "Gaussians":
    """The method's own, or else a plain lift."""
    from depthcast.splat.lift import lift

    own = state_of(scene).gaussians()
    return lift(views_of(scene), getattr(scene._settings, "sh_degree", 0)) if own is None else own


def obstacles_of(scene: Scene) -> np.ndarray:
    """(N, 3) float32 points of the map's surface, the floor too."""
    with survey_of(scene) as survey:
        places = survey.map.surface.places()
        return survey.map.points_m(places[survey.map.surface.field(MISSES, places) == 0]).astype(np.float32)


def upright_of(scene: Scene, step_m: float, up: np.ndarray | None = None) -> Upright:
    """The map as it now is, with its floors found. It holds a copy, so frames may arrive while it is used."""
    with survey_of(scene) as survey:
        views, world = [frame.view for frame in survey.keyframes.frames], survey.map.snapshot()
        way_m = np.array([pose[:3, 3] for _, pose in sorted(survey.placed.items())]).reshape(-1, 3)
    return Upright(world, way_m, (up_of(views) if views else AXES["z"]) if up is None else up, step_m)
