"""What a scene makes of its frames, whatever the method: poses, each sensor's noise, the map and the keyframes."""

import itertools
import math
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from depthcast.geometry.camera import centre
from depthcast.geometry.view import View, posed_view
from depthcast.mapping.body import Body
from depthcast.mapping.keyframes import KEPT_WHOLE, NEAR, Keyframe, Keyframes
from depthcast.mapping.map import Map, cell_for
from depthcast.mapping.pictures import Changes, Pictures, without
from depthcast.mapping.readings import Readings
from depthcast.mapping.screening import FIT_PATIENCE, LIVE_PATIENCE, Ruling, Screen
from depthcast.scene.remarks import Remarks
from depthcast.sensing.fitting import PARTNERS, Gaps, gaps_of
from depthcast.sensing.noise import Noise

if TYPE_CHECKING:
    from depthcast.tracking.tracker import Tracker

Poses = Literal["stored", "refined", "tracked"]
_MAP_SHARE = 0.25  # of the budget. The keyframes have what the map leaves
_NOISE_EVERY = 7  # frames, once a stream is under way. A prime, so that each camera of a rig has its turn
_BODY_TRAIL = 64  # the frames that are mended when a body is found


class Survey:
    """It changes in place, so its scene holds a lock around it."""

    def __init__(self, budget_mb: float, poses: Poses = "stored") -> None:
        self.budget_mb, self.poses = budget_mb, poses
        self.names: list[str] = []  # of every frame that came
        self.placed: dict[int, np.ndarray] = {}  # world_from_camera, by number
        self.gaps: dict[str | None, Gaps] = {}  # by sensor, as are the next two
        self.noises: dict[str | None, Noise] = {}
        self.bodies: dict[str | None, Body] = {}
        self.screen, self.keyframes, self.remarks = Screen(), Keyframes(), Remarks()
        self.map = Map(np.zeros(3), 1)
        self._tracker: Tracker | None = None
        self._revision = self._first_tracked = self._noise_known_to = 0
        self._pictures: Pictures | None = None
        self._shown: dict[Keyframe, View] = {}  # each keyframe as it was last given out
        self._looked_from: list[np.ndarray] = []  # the cameras since then

    @classmethod
    def of(cls, views: Iterable[View], budget_mb: float) -> "Survey":
        """Of a recording, which is read once. Its first frames give the noise before any is mapped."""
        views = iter(views)
        first = list(itertools.islice(views, KEPT_WHOLE))

        def begun(suspects: Container[int]) -> Survey:
            survey = cls(budget_mb)
            survey.learn_noise([view for number, view in enumerate(first) if number not in suspects])
            survey._noise_known_to = len(first)
            for view in first:
                survey.add(view, FIT_PATIENCE)
            return survey

        if 0 < len(suspects := (survey := begun(())).screen.suspects) < len(first) / 2:
            survey = begun(suspects)
        for view in views:
            survey.add(view, FIT_PATIENCE)
        if survey.screen.held:
            survey._apply(survey.screen.settle(survey.keyframes, survey._noise(survey.screen.held[-1].view)))
        return survey

    def learn_noise(self, views: Sequence[View]) -> None:
        for sensor in dict.fromkeys(view.sensor for view in views):
            self.gaps[sensor] = gaps_of([view for view in views if view.sensor == sensor])
            self.noises[sensor] = self.gaps[sensor].noise()

    def add(self, view: View, patience: int = LIVE_PATIENCE) -> np.ndarray | None:
        """The frame's world_from_camera, or None if it has no say."""
        number, self._pictures = len(self.names), None
        self.names.append(str(view.name or number))
        if self.poses != "stored":
            if (pose := self._tracked(number, view)) is None:
                return None
            view = posed_view(view if self.poses == "refined" else replace(view, up=None), pose)
        self.remarks.sample(number, view, patience == FIT_PATIENCE)
        body = self.bodies.get(view.sensor)
        frame = Keyframe(body.left_out_of(view) if body else view, number, number)
        if not frame.view.depth_m.any():
            return self._place(frame)
        self._apply(ruling := self.screen.rule(frame, self.keyframes, noise := self._noise(view), patience))
        if frame in ruling.believed:
            self._watch_body(view, noise)
        elif ruling.blocks_view:
            self.map_frame(frame, clears=False)
        else:
            return None
        return self._place(frame)

    def trajectory(self) -> dict[str, np.ndarray]:
        return {self.names[number]: pose.copy() for number, pose in sorted(self.placed.items())}

    def pictures(self) -> Pictures:
        if self._pictures is None:
            self._pictures = self._new_pictures()
        return self._pictures

    def map_frame(self, frame: Keyframe, clears: bool = True) -> bool:
        """Returns whether it shows a change."""
        view, noise = frame.view, self._noise(frame.view)
        cell_m = cell_for(max(noise.typical_m, frame.sketch.median_depth_m / 2))
        if not self.map.nbytes:
            self.map = Map(centre(view.camera), cell_m)
        elif cell_m > self.map.cell_m:
            self.map.coarsen(cell_m)
        changed = self.map.add(Readings.of(view, noise, clears), frame.number, self.poses != "stored")
        while self.map.nbytes > max(_MAP_SHARE * self.budget_mb, 1) * 2**20:
            self.map.coarsen(2 * self.map.cell_m)
            self.remarks.is_coarse = True
            self._shown.clear()
        self._looked_from = [*self._looked_from[-KEPT_WHOLE:], centre(view.camera)]
        return changed

    def map_anew(self) -> None:
        """From the keyframes alone."""
        self.map, self._shown = Map(np.zeros(3), 1), {}
        for frame in self.keyframes.frames:
            self.map_frame(frame)

    def believe(self, frame: Keyframe) -> None:
        if self._repeats(frame):  # it adds nothing to the pictures, but it is another look
            self.remarks.repeats += 1
            self.map_frame(frame)
            self._place(frame)
            return
        self._count_gaps(frame)
        frame, noise = replace(frame, shows_change=True) if self.map_frame(frame) else frame, self._noise(frame.view)
        self._place(frame)
        if frame.number < KEPT_WHOLE:
            self.keyframes.append(frame)
        else:
            if all(each.latest < KEPT_WHOLE for each in reversed(self.keyframes.frames)):  # no small scene after all
                whole, self.keyframes = self.keyframes.frames, Keyframes()
                for each in whole:
                    self.keyframes.place(each, noise)
            self.keyframes.place(frame, noise)
        room_mb = max(self.budget_mb - self.map.nbytes / 2**20, (1 - _MAP_SHARE) * self.budget_mb)
        self.remarks.is_coarse |= self.keyframes.shrink_to(room_mb, noise, frame.number)

    def _noise(self, view: View) -> Noise:
        if view.sensor not in self.noises:
            self.gaps[view.sensor] = Gaps()
            self.noises[view.sensor] = gaps_of([view]).noise()
        return self.noises[view.sensor]

    def _count_gaps(self, frame: Keyframe) -> None:
        view = frame.view
        is_due = frame.number < KEPT_WHOLE or frame.number % _NOISE_EVERY == 0
        if frame.number >= self._noise_known_to and is_due:
            others = [
                each.view
                for each in self.keyframes.nearest(frame, 2 * PARTNERS[-1])[0]
                if each.view.sensor == view.sensor
            ]
            self.gaps[view.sensor].count(view, [others[rank] for rank in PARTNERS if rank < len(others)])
            self.noises[view.sensor] = self.gaps[view.sensor].noise()

    def _apply(self, ruling: Ruling) -> None:
        if ruling.disproved:
            self._drop({frame.number for frame in ruling.disproved}, [frame.view for frame in ruling.believed])
        for frame in ruling.believed:
            self.believe(frame)
        for number in self.screen.rejected.keys() & self.placed.keys() if ruling.believed else ():
            del self.placed[number]

    def _drop(self, numbers: set[int], others: Sequence[View] = ()) -> None:
        """These frames had a say that they should not have had."""
        self.keyframes = Keyframes([frame for frame in self.keyframes.frames if frame.number not in numbers])
        if len(self.names) > self._noise_known_to:
            self.learn_noise([*(frame.view for frame in self.keyframes.frames), *others])
        self.map_anew()

    def _place(self, frame: Keyframe) -> np.ndarray:
        return self.placed.setdefault(frame.number, frame.view.camera.world_from_camera)

    def _repeats(self, frame: Keyframe) -> bool:
        def parts(view: View) -> tuple[np.ndarray | None, ...]:
            return view.camera.world_from_camera, view.camera.K, view.depth_m, view.color

        others = self.keyframes.nearest(frame, KEPT_WHOLE if frame.number < KEPT_WHOLE else 1)[0]
        return any(all(map(np.array_equal, parts(frame.view), parts(each.view))) for each in others)  # type: ignore[arg-type]

    def _watch_body(self, view: View, noise: Noise) -> None:
        body = self.bodies.get(view.sensor)
        if body is None or not body.suits(view):
            self.bodies[view.sensor] = Body.before(view)
        elif body.watch(view, noise):
            # Until now it has left a trail, at the poses since it was first seen.
            start, (low_m, high_m) = len(self.names) - _BODY_TRAIL, body.bounds_m()
            high_m = np.minimum(high_m, 1.5 * low_m)
            for frame in [
                each for each in self.keyframes.frames if each.latest >= start and each.view.sensor == view.sensor
            ]:
                self.keyframes.swap(frame, replace(frame, view=body.left_out_of(frame.view)))
            poses = [
                view.camera.world_from_camera,
                *(self.placed[each] for each in range(start, len(self.names)) if each in self.placed),
            ]
            for pose in poses:
                self.map.erase(replace(body.camera, world_from_camera=pose), low_m, high_m)

    def _tracked(self, number: int, view: View) -> np.ndarray | None:
        if self._tracker is None:
            from depthcast.tracking.tracker import Tracker

            assert self.poses != "stored"
            self._tracker = Tracker(self.poses, [frame.view for frame in self.keyframes.frames])
            self._first_tracked = number
        pose = self._tracker.add(number, view)
        if self._tracker.revision != self._revision:
            self._revision, poses = self._tracker.revision, self._tracker.poses()
            poses = {each: poses[each] for each in poses.keys() - self.screen.suspects.keys() - {number}}
            lost = {
                each
                for each in self.placed.keys() - poses.keys() - self.screen.suspects.keys()
                if each >= self._first_tracked
            }
            self.placed = {each: self.placed[each] for each in self.placed.keys() - lost} | poses
            self.keyframes, self.screen.previous = self.keyframes.moved(poses), None
            self.map.move(poses)
            self._shown.clear()
            if lost:
                self._drop(lost)
        return pose

    def _new_pictures(self) -> Pictures:
        if not self.keyframes.frames:
            return Pictures([], {}, [], {})
        changes, reach_m = Changes(self.map), 2 * max(noise.reach_m for noise in self.noises.values())
        looks, shown = self._looked_from, {}
        for frame in self.keyframes.frames:
            view = self._shown.get(frame)
            if (
                view is None
                or len(looks) > KEPT_WHOLE
                or any(math.dist(each, centre(view.camera)) < reach_m for each in looks)
            ):
                fresh = without(frame.view, changes.stale_in(frame))
                view = view if view and (view is fresh or np.array_equal(view.depth_m, fresh.depth_m)) else fresh
            shown[frame] = view
        self._shown, self._looked_from, disputed = dict(shown), [], []
        # If the camera has hardly moved, its pose is not to blame, and something large may have come or gone.
        if self.screen.held and self.keyframes.nearest(self.screen.held[-1], 1)[1][0] < NEAR:
            disputed = [self.screen.held[-1].view]
        elif latest := self.screen.previous:
            (pixels, disputed), last = changes.dispute(latest), self.keyframes.frames[-1]
            if last.number == latest.number and last.view.depth_m.shape == latest.view.depth_m.shape:
                shown[last] = without(shown[last], pixels)
        unfolded_m = {view: frame.unfolded_m for frame, view in shown.items() if frame.unfolded_m is not None}
        views = [view for view in shown.values() if view.depth_m.any()]
        return Pictures(views or [self.keyframes.frames[-1].view], dict(self.noises), disputed, unfolded_m)
