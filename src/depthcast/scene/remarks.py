"""What a scene warns of."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from depthcast.check.diagnosis import quick_warnings
from depthcast.check.findings import listed
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import View
from depthcast.mapping.body import Body

_SAMPLE = 32


@dataclass
class Remarks:
    notes: list[str] = field(default_factory=list)
    repeats: int = 0
    is_coarse: bool = False
    _views: dict[int, View] = field(default_factory=dict)  # depth as it came, evenly from a stream of any length
    _stride: int = 1
    _diagnosis: tuple[object, list[str]] = (None, [])

    def note(self, messages: tuple[str, ...] | list[str]) -> None:
        self.notes += [message for message in dict.fromkeys(messages) if message not in self.notes]

    def sample(self, number: int, view: View, parked_counts: bool) -> None:
        """A fixed camera repeats its pose, and is no capture that lacks poses."""
        last = next(reversed(self._views.values()), None)
        is_parked = last and np.array_equal(last.camera.world_from_camera, view.camera.world_from_camera)
        if number % self._stride == 0 and (parked_counts or not is_parked):
            self._stride *= 1 if len(self._views) < _SAMPLE else 2
            views = self._views | {number: View(view.camera, view.depth_m, name=view.name, sensor=view.sensor)}
            self._views = {each: views[each] for each in views if each % self._stride == 0}

    def lasting(self, seen: int, suspects: Mapping[int, str], bodies: Mapping[str | None, Body]) -> list[str]:
        """The notes, and what looks wrong with the frames as a whole."""
        is_whole_capture = 4 * len(suspects) > seen
        views = {number: view for number, view in self._views.items() if is_whole_capture or number not in suspects}
        if self._diagnosis[0] != list(views):
            views = {n: bodies[v.sensor].left_out_of(v) if v.sensor in bodies else v for n, v in views.items()}
            frames = [Frame(camera=v.camera, depth=v.depth_m, name=v.name or str(n)) for n, v in views.items()]
            self._diagnosis = list(views), quick_warnings(frames)
        return list(dict.fromkeys([*self.notes, *self._diagnosis[1]]))

    def passing(
        self, seen: int, suspects: Mapping[int, str], bodies: Mapping[str | None, Body], advice: str
    ) -> list[str]:
        """What later frames may change. `advice` says what becomes of a bad frame."""
        messages = [
            f"Something moves with the camera{f' {sensor}' if sensor else ''} and fills {body.share:.0%} of its image, "
            "as a part of a robot would. It is left out of the scene."
            for sensor, body in bodies.items()
            if body.share
        ]
        if self.is_coarse:
            messages.append(
                "The scene is full, so it holds its parts more coarsely. For finer, raise memory_budget_mb."
            )
        if labels := list(suspects.values()):
            which = f"Frame {labels[0]} contradicts" if len(labels) == 1 else f"Frames {listed(labels, 20)} contradict"
            if len(labels) > 2 and 4 * len(labels) > seen:
                advice = "So many point to a fault of the whole capture, which `depthcast check` looks for."
            messages.append(f"{which} the others, as with a wrong pose or depth unit. {advice}")
        return messages
