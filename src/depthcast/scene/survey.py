"""What a scene makes of its frames, whatever the method: poses, each sensor's noise, the map and the keyframes."""

import itertools
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from depthcast.geometry.camera import centre
from depthcast.geometry.view import View, posed_view
from depthcast.mapping.body import Body
from depthcast.mapping.gallery import Gallery
from depthcast.mapping.keyframes import KEPT_WHOLE, Keyframe, Keyframes
from depthcast.mapping.map import Map, cell_for
from depthcast.mapping.pictures import Pictures
from depthcast.mapping.readings import Readings
from depthcast.mapping.screening import FIT_PATIENCE, LIVE_PATIENCE, Ruling, Screen
from depthcast.scene.remarks import Remarks
from depthcast.sensing.sensors import Sensors

if TYPE_CHECKING:
    from depthcast.tracking.tracker import Tracker

Poses = Literal["stored", "refined", "tracked"]
_MAP_SHARE = 1 / 3  # of the budget. The keyframes have what the map leaves
_NOISE_EVERY = 7  # frames, once a stream is under way. A prime, so that each camera of a rig has its turn
_BODY_TRAIL = 64  # the frames that are mended when a body is found


class Survey:
    """It changes in place, so its scene holds a lock around it."""

    def __init__(self, budget_mb: float, poses: Poses = "stored") -> None:
        self.budget_mb, self.poses = budget_mb, poses
        self.names: list[str] = []  # of every frame that came
        self.placed: dict[int, np.ndarray] = {}  # world_from_camera, by number
        self.bodies: dict[str | None, Body] = {}  # by sensor
        self.sensors, self.screen, self.keyframes, self.remarks = Sensors(), Screen(), Keyframes(), Remarks()
        self.map, self._gallery = Map(np.zeros(3), 1), Gallery()
        self._pictures: Pictures | None = None
        self._tracker: Tracker | None = None
        self._revision = self._first_tracked = self._noise_known_to = 0

    @classmethod
    def of(cls, views: Iterable[View], budget_mb: float) -> "Survey":
        """Of a recording, which is read once. Its first frames give the noise before any is mapped."""
        views = iter(views)
        first = list(itertools.islice(views, KEPT_WHOLE))

        def begun(suspects: Container[int]) -> Survey:
            survey = cls(budget_mb)
            survey.sensors.learn_anew([view for number, view in enumerate(first) if number not in suspects])
            survey._noise_known_to = len(first)
            for view in first:
                survey.add(view, FIT_PATIENCE)
            return survey

        if 0 < len(suspects := (survey := begun(())).screen.suspects) < len(first) / 2:
            survey = begun(suspects)
        for view in views:
            survey.add(view, FIT_PATIENCE)
        if survey.screen.held:
            survey._obey(survey.screen.settle(survey.keyframes, survey.sensors.noise_of(survey.screen.held[-1].view)))
        return survey

    def add(self, view: View, patience: int = LIVE_PATIENCE) -> np.ndarray | None:
        """The frame's world_from_camera, or None if it has no say."""
        number, self._pictures = len(self.names), None
        self.names.append(str(view.name or number))
        if self.poses != "stored":
            if (pose := self._tracked(number, view)) is None:
                return None
            view = posed_view(view if self.poses == "refined" else replace(view, up=None), pose)
        self.remarks.sample(number, view, parked_counts=patience == FIT_PATIENCE)
        body = self.bodies.get(view.sensor)
        frame = Keyframe(body.left_out_of(view) if body else view, number, number)
        if frame.view.depth_m.any():
            self._obey(ruling := self.screen.rule(frame, self.keyframes, self.sensors.noise_of(view), patience))
            if frame in ruling.believed:
                self._watch_body(view)
            elif ruling.blocks_view:
                self.map_frame(frame, clears=False)
            else:
                return None
        return self.placed.setdefault(number, view.camera.world_from_camera)

    def believe(self, frame: Keyframe) -> None:
        self.placed[frame.number] = frame.view.camera.world_from_camera
        is_repeat = self.keyframes.has_twin_of(frame)
        if (
            not is_repeat
            and frame.number >= self._noise_known_to
            and (frame.number < KEPT_WHOLE or frame.number % _NOISE_EVERY == 0)
        ):
            self.sensors.learn(frame.view, [each.view for each in self.keyframes.nearest(frame, KEPT_WHOLE)[0]])
        self.map_frame(frame)
        if frame.number <= self.map.last_change:
            frame = replace(frame, shows_change=True)
        if is_repeat:  # it was another look, but it is no other picture
            self.remarks.repeats += 1
            return
        noise = self.sensors.noise_of(frame.view)
        self.keyframes.add(frame, noise)
        room_mb = max(self.budget_mb - self.map.nbytes / 2**20, (1 - _MAP_SHARE) * self.budget_mb)
        self.remarks.is_coarse |= self.keyframes.shrink_to(room_mb, noise, frame.number)

    def map_frame(self, frame: Keyframe, clears: bool = True) -> None:
        view, noise = frame.view, self.sensors.noise_of(frame.view)
        cell_m = cell_for(max(noise.typical_m, frame.sketch.median_depth_m / 2))
        if not self.map.nbytes:
            self.map = Map(centre(view.camera), cell_m)
        elif cell_m > self.map.cell_m:
            self._coarsen(cell_m)
        self.map.add(Readings.of(view, noise, clears), frame.number, self.poses != "stored")
        while self.map.nbytes > max(_MAP_SHARE * self.budget_mb, 1) * 2**20:
            self._coarsen(2 * self.map.cell_m)
            self.remarks.is_coarse = True
        self._gallery.note_look(view)

    def map_anew(self) -> None:
        """From the keyframes alone."""
        self.map, self._gallery = Map(np.zeros(3), 1), Gallery()
        for frame in self.keyframes.frames:
            self.map_frame(frame)

    def trajectory(self) -> dict[str, np.ndarray]:
        return {self.names[number]: pose.copy() for number, pose in sorted(self.placed.items())}

    def pictures(self) -> Pictures:
        if self._pictures is None:
            self._pictures = self._gallery.pictures(self.keyframes, self.map, self.screen, self.sensors.noises)
        return self._pictures

    def _coarsen(self, cell_m: float) -> None:
        self.map.coarsen(cell_m)
        self._gallery = Gallery()

    def _obey(self, ruling: Ruling) -> None:
        if ruling.disproved:
            self._drop({frame.number for frame in ruling.disproved}, ruling.believed)
        for frame in ruling.believed:
            self.believe(frame)
        for number in self.screen.rejected.keys() & self.placed.keys():
            del self.placed[number]

    def _drop(self, numbers: Container[int], coming: Sequence[Keyframe] = ()) -> None:
        """These frames had a say that they should not have had."""
        self.keyframes = Keyframes([frame for frame in self.keyframes.frames if frame.number not in numbers])
        if len(self.names) > self._noise_known_to:
            self.sensors.learn_anew([frame.view for frame in (*self.keyframes.frames, *coming)])
        self.map_anew()

    def _watch_body(self, view: View) -> None:
        body = self.bodies.get(view.sensor)
        if body is None or not body.suits(view):
            self.bodies[view.sensor] = Body.before(view)
        elif body.watch(view, self.sensors.noise_of(view)):  # until now it has left a trail
            trail, (low_m, high_m) = range(len(self.names))[-_BODY_TRAIL:], body.bounds_m()
            for frame in list(self.keyframes.frames):
                if frame.latest in trail and frame.view.sensor == view.sensor:
                    self.keyframes.swap(frame, replace(frame, view=body.left_out_of(frame.view)))
            for number in self.placed.keys() & set(trail):
                camera = replace(body.camera, world_from_camera=self.placed[number])
                self.map.erase(camera, low_m, np.minimum(high_m, 1.5 * low_m))

    def _tracked(self, number: int, view: View) -> np.ndarray | None:
        if self._tracker is None:
            from depthcast.tracking.tracker import Tracker

            assert self.poses != "stored"
            self._tracker = Tracker(self.poses, [each.view for each in self.keyframes.frames])
            self._first_tracked = number
        pose = self._tracker.add(number, view)
        if self._tracker.revision != self._revision:
            self._revision = self._tracker.revision
            self._follow({each: at for each, at in self._tracker.poses().items() if each != number})
        return pose

    def _follow(self, poses: dict[int, np.ndarray]) -> None:
        """The tracker has moved earlier frames, or has placed some, or has given up a false start."""
        lost = {number for number in self.placed if number >= self._first_tracked and number not in poses}
        without_say = lost | self.screen.suspects.keys() - self.placed.keys()
        self.placed = {number: pose for number, pose in (self.placed | poses).items() if number not in without_say}
        self.keyframes, self._gallery = Keyframes([frame.at(poses) for frame in self.keyframes.frames]), Gallery()
        self.screen.held = [frame.at(poses) for frame in self.screen.held]
        self.screen.previous = self.screen.previous.at(poses) if self.screen.previous and not lost else None
        self.map.move(poses)
        if lost:
            self._drop(lost)
