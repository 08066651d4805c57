"""A scene that grows, and what the node tells of it, all in the map's frame."""

import time
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from depthcast.geometry.rigid import invert_pose, pose_of
from depthcast.geometry.sampling import evenly
from depthcast.mapping.floor_map import FloorMap
from depthcast.mapping.map import OCCUPIED
from depthcast.ros.intake import Arrival
from depthcast.ros.settings import Settings
from depthcast.scene.fitting import stream
from depthcast.scene.scene import Scene, obstacles_of

_PATH_POSES = 1000


class Fix(NamedTuple):
    """Where the odometry's frame is in the map or, with no odometry, the robot's."""

    child: str
    pose: np.ndarray  # of the child
    time_s: float
    is_correction: bool  # and so holds for a while


@dataclass(frozen=True)
class Chart:
    states: np.ndarray  # (rows, columns) int8, as in an OccupancyGrid
    cell_m: float
    corner_m: np.ndarray  # of the first cell. The grid lies along the map's axes, since Nav2 ignores a turn.
    obstacles_m: np.ndarray  # (N, 3)
    path: list[tuple[float, np.ndarray]]  # times, and map_from_body


class Mapper:
    """One thread adds frames, while others may chart the map and read the rest."""

    def __init__(self, settings: Settings, saved: Scene | None = None) -> None:
        self._settings, self._is_new = settings, saved is None
        self._poses: Any = "refined" if settings.poses == "auto" else settings.poses
        self.scene = self._stream(saved)
        self._in_world: Fix | None = None  # in the scene's world, and not yet the map
        self.placed = self.lost = 0
        self._run = time.strftime("%Y%m%d-%H%M%S")  # a saved scene has frames of its own
        self._bodies: dict[str, tuple[float, np.ndarray]] = {}  # by a frame's name: its time, and camera_from_body
        self._sees: dict[str | None, bool] = {}  # by sensor
        self._map_from_world = np.eye(4)
        self.chart()  # refuses a bad robot now, and finds the map's frame of a saved scene

    @property
    def fix(self) -> Fix | None:
        """None while the robot is lost."""
        return (fix := self._in_world) and fix._replace(pose=self._map_from_world @ fix.pose)

    def add(self, arrival: Arrival, poses: str) -> None:
        record = arrival.shot.record
        name, time_s = f"{self._run}-{record.name}", record.timestamp or 0
        frame = replace(arrival.shot, record=replace(record, name=name)).frame()
        if poses != self._poses:  # before the first frame, once odometry has been waited for in vain
            self._poses = poses
            self.scene = self._stream(None if self._is_new else self.scene)
        camera = self.scene.add(frame)
        self._bodies[name] = time_s, invert_pose(arrival.on_body.frame_from_camera)
        self._sees[frame.sensor] = camera is not None
        if camera is None:
            self.lost += 1
            self._in_world = self._in_world if any(self._sees.values()) else None
            return
        self.placed += 1
        if self.placed == 1 and self._is_new:
            self.chart()
        mount = arrival.in_odometry or arrival.on_body
        pose = camera.world_from_camera @ invert_pose(mount.frame_from_camera)
        self._in_world = Fix(mount.frame, pose, time_s, mount is arrival.in_odometry)

    def chart(self) -> Chart:
        """It also settles the map's frame: the scene's world, or that stood upright on its floor."""
        scene, settings = self.scene, self._settings
        plan = scene.floor_map(robot_height=settings.robot_height, step=settings.step, cell=settings.cell)
        map_from_world = pose_of(plan.world_from_map[:3, :3].T)
        if not np.allclose(map_from_world, np.eye(4)):
            map_from_world[2, 3] = -(map_from_world @ plan.world_from_map)[2, 3]
        self._map_from_world = map_from_world
        poses = scene.trajectory()
        names = [name for name in list(self._bodies) if name in poses]
        bodies = {names[index]: self._bodies[names[index]] for index in evenly(np.arange(len(names)), _PATH_POSES)}
        return Chart(
            plan.states,
            plan.cell,
            (map_from_world @ plan.world_from_map)[:3, 3],
            _moved(_blocking(obstacles_of(scene), plan, settings), map_from_world),
            [(time_s, map_from_world @ poses[name] @ body) for name, (time_s, body) in bodies.items()],
        )

    def _stream(self, earlier: Scene | None) -> Scene:
        budget = self._settings.model_dump(include={"memory_budget_mb"}, exclude_none=True)
        return stream(earlier, poses=self._poses, **budget)


def _moved(points_m: np.ndarray, pose: np.ndarray) -> np.ndarray:
    return points_m @ pose[:3, :3].T + pose[:3, 3]


def _blocking(points_m: np.ndarray, plan: FloorMap, settings: Settings) -> np.ndarray:
    """Those of the surface's points that stand in blocked cells, between the step and the robot's top."""
    x_m, y_m, z_m = _moved(points_m, invert_pose(plan.world_from_map)).T
    cells = np.floor(np.c_[y_m, x_m] / plan.cell).astype(int)
    inside = ((cells >= 0) & (cells < plan.states.shape)).all(axis=1)
    at = tuple(cells[inside].T)
    above_m = z_m[inside] - plan.heights_m[at]
    blocks = (plan.states[at] == OCCUPIED) & (above_m > settings.step) & (above_m < (settings.robot_height or np.inf))
    return points_m[inside][blocks]
