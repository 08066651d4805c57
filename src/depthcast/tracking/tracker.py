"""The live tracker: odometry answers for each frame at once, while another thread closes loops."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Literal, NamedTuple

import numpy as np

from depthcast.geometry.view import View
from depthcast.tracking.graph import Edge, Layout
from depthcast.tracking.loops import Arrival, Loops
from depthcast.tracking.odometry import Odometry
from depthcast.tracking.pyramid import Pyramid, image_of, pyramid_of

Mode = Literal["tracked", "refined"]

# A keyframe's loops take effect this many frames after it, however soon they are ready. So timing changes no result.
_LAG_FRAMES = 16
_FALSE_START_FRAMES = 30  # a world of fewer frames is given up for a part that grows several times as long


class _Pending(NamedTuple):
    due: int
    arrival: Arrival
    layout: Future[Layout | None]


class Tracker:
    """Poses for frames as they come.

    With "tracked", the world is the first frame's camera. With "refined", each view's camera carries odometry, and
    the world is the odometry's at the first frame. With `known` views, the world is theirs, and they never move.

    Attributes:
        revision: Grows whenever earlier frames have moved, or have gained or lost their pose.
    """

    def __init__(self, mode: Mode, known: Iterable[View] = ()) -> None:
        self.mode, self.revision = mode, 0
        self.odometry, self.loops = Odometry(self._add_keyframe, lambda *ends: self.layout.relative(*ends)), Loops()
        for view in known:
            self.loops.add_known(view.camera.world_from_camera, pyramid_of(image_of(view)))
        self.layout = self.loops.layout
        self._has_known, self._world, self._frames = len(self.layout.parts) > 0, 0, 0
        self._pending: deque[_Pending] = deque()
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="depthcast-loops")

    def add(self, number: int, view: View) -> np.ndarray | None:
        """The view's world_from_camera, or None if the camera is lost. Each frame needs a number of its own."""
        self._frames += 1
        (self.odometry.refine if self.mode == "refined" else self.odometry.track)(number, view)
        self._take_loops(self._frames)
        if (place := self.odometry.places.get(number)) is None:
            return None
        if not self._in_world(place.keyframe):
            # A lost camera has nothing better to do than to wait for its place to be recognised.
            self._take_loops(self._frames + _LAG_FRAMES)
            self._restart_if_false_start(place.keyframe)
        return self.layout.poses[place.keyframe] @ place.pose if self._in_world(place.keyframe) else None

    def poses(self) -> dict[int, np.ndarray]:
        """By number, as now best known. Frames from while the camera was lost are here too, once it is found again."""
        places = {number: place for number, place in self.odometry.places.items() if self._in_world(place.keyframe)}
        if not places:
            return {}
        keyframes, relative = zip(*places.values(), strict=True)
        return dict(zip(places, self.layout.poses[list(keyframes)] @ np.array(relative), strict=True))

    def finish(self, progress: Callable[[float], None] = lambda share: None) -> None:
        """Do what there is time for only at the end: wait for every loop, and link what they have brought together."""
        self._take_loops(self._frames + _LAG_FRAMES)
        near_stored, keyframes = not self._has_known, list(self.loops.keyframes)
        self.loops.solve(near_stored)
        links = 0
        for done, index in enumerate(keyframes):
            progress(done / len(keyframes))
            links += self.loops.link_nearby(index) if index in self.odometry.numbers else 0
        if links:
            self.loops.solve(near_stored)
        self.layout = self.loops.layout
        self.revision += 1

    def _in_world(self, keyframe: int) -> bool:
        return bool(self.layout.parts[keyframe] == self.layout.parts[self._world])

    def _add_keyframe(self, pyramid: Pyramid | None, stored: np.ndarray | None, ties: list[Edge]) -> int:
        index = len(self.layout.parts)
        arrival = Arrival(pyramid, stored, [tie._replace(source=index) for tie in ties], self._world)
        self.revision += len({self.layout.parts[tie.target] for tie in ties}) > 1
        self.layout = arrival.added_to(self.layout)
        self._pending.append(
            _Pending(self._frames + _LAG_FRAMES, arrival, self._worker.submit(self.loops.add, arrival))
        )
        return index

    def _take_loops(self, until: int) -> None:
        while self._pending and self._pending[0].due <= until:
            if (layout := self._pending.popleft().layout.result()) is not None:
                for later in self._pending:
                    layout = later.arrival.added_to(layout)
                self.layout = layout
                self.revision += 1

    def _restart_if_false_start(self, keyframe: int) -> None:
        if self._has_known or self._frames > 10 * _FALSE_START_FRAMES:
            return
        parts = self.layout.parts[[place.keyframe for place in self.odometry.places.values()]]
        in_world, in_part = (np.count_nonzero(parts == self.layout.parts[each]) for each in (self._world, keyframe))
        if in_world < _FALSE_START_FRAMES and in_part > 4 * in_world:
            self._world = keyframe
            self.revision += 1
