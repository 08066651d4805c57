"""From keyframes and the map to the `Pictures` that a method is given. It looks again only near the latest frames."""

import math

import numpy as np

from depthcast.geometry.camera import centre
from depthcast.geometry.view import View
from depthcast.mapping.keyframes import NEAR, Keyframe, Keyframes
from depthcast.mapping.map import Map
from depthcast.mapping.pictures import Changes, Pictures, without
from depthcast.mapping.screening import Screen
from depthcast.sensing.noise import Noises

_MOST_LOOKS = 32  # after more frames than this, every keyframe is looked at again


class Gallery:
    def __init__(self) -> None:
        self._shown: dict[Keyframe, View] = {}  # each keyframe as it was last given out
        self._looks: list[np.ndarray] = []  # where the frames since then were taken
        self._last_change = -1

    def note_look(self, view: View) -> None:
        self._looks = [*self._looks[-_MOST_LOOKS:], centre(view.camera)]

    def pictures(self, keyframes: Keyframes, world: Map, screen: Screen, noises: Noises) -> Pictures:
        if not keyframes.frames:
            return Pictures([], {}, [], {})
        changes, reach_m = Changes(world), 2 * max(noise.reach_m for noise in noises.values())
        if world.last_change != self._last_change or len(self._looks) > _MOST_LOOKS:
            reach_m = math.inf
        self._shown, self._looks = {frame: self._view(frame, changes, reach_m) for frame in keyframes.frames}, []
        self._last_change = world.last_change
        shown, last, disputed = dict(self._shown), keyframes.frames[-1], []
        # If the camera has hardly moved, its pose is not to blame, and something large may have come or gone.
        if screen.held and keyframes.nearest(screen.held[-1], 1)[1][0] < NEAR:
            disputed = [screen.held[-1].view]
        elif latest := screen.previous:
            pixels, disputed = changes.dispute(latest)
            if last.number == latest.number and last.view.depth_m.shape == latest.view.depth_m.shape:
                shown[last] = without(shown[last], pixels)
        unfolded_m = {view: frame.unfolded_m for frame, view in shown.items() if frame.unfolded_m is not None}
        return Pictures(
            [view for view in shown.values() if view.depth_m.any()] or [last.view], dict(noises), disputed, unfolded_m
        )

    def _view(self, frame: Keyframe, changes: Changes, reach_m: float) -> View:
        """The same object as before if nothing has changed, since methods cache their work by it."""
        before, place_m = self._shown.get(frame), centre(frame.view.camera)
        if before and min((math.dist(at, place_m) for at in self._looks), default=math.inf) > reach_m:
            return before
        view = without(frame.view, changes.stale_in(frame))
        return before if before and (before is view or np.array_equal(before.depth_m, view.depth_m)) else view
