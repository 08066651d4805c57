"""From a user's frames to the views that a scene holds, within its limits on frames and memory."""

import hashlib
from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass
from typing import Any

from depthcast.geometry.frame import Frame
from depthcast.geometry.view import View, median_depth_m
from depthcast.mapping.selection import most_redundant
from depthcast.methods.settings import Settings
from depthcast.support.errors import InputError, LimitError
from depthcast.support.limits import MAX_FIT_FRAMES

VIEW_BYTES_A_PIXEL = 20


@dataclass(frozen=True, eq=False)
class Arrival:
    view: View  # what the methods fit and reproject
    to_lift: View  # the same, or finer


@dataclass(frozen=True)
class Intake:
    settings: Settings
    arrival_of: Callable[[Frame, Any], Arrival]
    bytes_of: Callable[[View, Any], int]  # what holding and fitting one view takes

    def take(self, frames: Iterable[Frame]) -> tuple[list[Arrival], list[str]]:
        """Read the frames one at a time. Returns them, less exact repeats, and warnings."""
        too_many = f"This method fits at most {MAX_FIT_FRAMES} frames. Pass fewer, or use the method auto."
        if isinstance(frames, Sized) and len(frames) > MAX_FIT_FRAMES:
            raise LimitError(f"{len(frames):,} frames are too many. {too_many}")
        arrivals: dict[bytes, Arrival] = {}
        notes: list[str] = []
        count, used_mb = 0, 0.0
        for count, frame in enumerate(frames, 1):
            if count > MAX_FIT_FRAMES:
                raise LimitError(too_many)
            arrival = self.arrival_of(checked_frame(frame), self.settings)
            notes += frame.notes
            if (key := _fingerprint(arrival.view)) not in arrivals:
                arrivals[key] = arrival
                used_mb += self._mb(arrival.view)
            require_room(f"The first {count} frames", used_mb, self.settings)
        require_some_depth(count, any(arrival.view.depth_m.any() for arrival in arrivals.values()))
        return list(arrivals.values()), [*repeats_warning(count - len(arrivals), count), *dict.fromkeys(notes)]

    def take_one(self, frame: Frame, views: Sequence[View]) -> tuple[Arrival, list[int]]:
        """The frame, and the indices of the views to drop for it: those most like another."""
        arrival = self.arrival_of(checked_frame(frame), self.settings)
        require_depth_to_add(arrival.view)
        require_room("This frame alone", needed_mb := self._mb(arrival.view), self.settings)
        sizes_mb, dropped = dict(enumerate(map(self._mb, views))), []
        while len(sizes_mb) >= MAX_FIT_FRAMES or sum(sizes_mb.values()) + needed_mb > self.settings.memory_budget_mb:
            cameras = [*(views[index].camera for index in sizes_mb), arrival.view.camera]
            dropped.append(list(sizes_mb)[most_redundant(cameras, median_depth_m([arrival.view]))])
            del sizes_mb[dropped[-1]]
        return arrival, dropped

    def _mb(self, view: View) -> float:
        return self.bytes_of(view, self.settings) / 2**20


def require_room(what: str, needed_mb: float, settings: Settings) -> None:
    if needed_mb > settings.memory_budget_mb:
        raise LimitError(
            f"{what} would take {needed_mb:,.1f} MB, past the memory budget of {settings.memory_budget_mb:,g} MB. "
            "Use fewer frames or a lower resolution, or raise memory_budget_mb."
        )


def require_some_depth(frame_count: int, has_depth: bool) -> None:
    if not frame_count:
        raise InputError("There are no frames to fit. Pass at least one frame with depth.")
    if not has_depth:
        raise InputError("No frame has any valid depth. Pass frames with positive, finite depth in metres.")


def require_depth_to_add(view: View) -> None:
    if not view.depth_m.any():
        raise InputError(f"Frame {view.name or 'to add'} has no valid depth. Skip it; the scene is unchanged.")


def repeats_warning(repeats: int, frame_count: int) -> list[str]:
    return [f"{repeats} of the {frame_count} frames repeat an earlier one exactly, and were left out."] * (repeats > 0)


def checked_frame(frame: object) -> Frame:
    if not isinstance(frame, Frame):
        raise InputError(f"A frame must be a depthcast.Frame, not a {type(frame).__name__}.")
    return frame


def _fingerprint(view: View) -> bytes:
    digest = hashlib.sha256()
    for array in (view.camera.K, view.camera.world_from_camera, view.depth_m, view.color):
        digest.update(b"" if array is None else array.tobytes())
    return digest.digest()
