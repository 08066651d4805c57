"""The front end: each frame is aligned with its camera's latest keyframe, or else with the frame before it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from depthcast.geometry.rigid import invert_pose, rigid, separation
from depthcast.tracking.align import Match, Pair
from depthcast.tracking.graph import Edge, edge_of
from depthcast.tracking.pyramid import Pyramid
from depthcast.tracking.search import search

_KEYFRAME_OVERLAP = 0.7
_KEYFRAME_SEPARATION = 0.25
_LONGEST_GAP = 10  # frames after which a run that was lost is looked for only where it ended


class Place(NamedTuple):
    keyframe: int
    pose: np.ndarray  # keyframe_from_frame


@dataclass(eq=False)
class _Frame:
    number: int
    pyramid: Pyramid | None
    stored: np.ndarray | None  # its pose by odometry
    ties: list[Edge] = field(default_factory=list)  # to keyframes. The first places it; their source is not yet known


@dataclass(eq=False)
class _Run:
    """Frames of one camera that were followed one after another."""

    key: Pyramid
    last: _Frame
    length: int = 1
    missed: int = 0  # frames since the last
    step: np.ndarray | None = None  # the latest motion


class Odometry:
    def __init__(self, add_keyframe: Callable[[Pyramid | None, np.ndarray | None, list[Edge]], int]) -> None:
        self.places: dict[int, Place] = {}
        self.numbers: dict[int, int] = {}  # the frame that each keyframe is
        self._add_keyframe = add_keyframe
        self._runs: dict[str | None, list[_Run]] = {}
        self._latest: _Frame | None = None

    def track(self, number: int, pyramid: Pyramid, sensor: str | None) -> None:
        """With no pose to start from. Where the camera is lost, a new part begins."""
        frame, runs, reached = _Frame(number, pyramid, None), self._runs.get(sensor, []), []
        for run in runs:
            if match := self._followed(run, pyramid, run.step):
                frame.ties.append(edge_of(-1, self.places[run.last.number].keyframe, match))
                reached.append((run, match))
            else:
                run.missed += 1
        others = [run for run in runs if run.missed and all(run is not each for each, _ in reached)]
        if reached:
            (current, match), length = reached[0], sum(run.length for run, _ in reached)
            if not current.missed:
                current.step = rigid(invert_pose(self.places[current.last.number].pose) @ match.pose)
            current.length, current.missed = length + 1, 0
            self._advance(current, frame, pyramid, match)
        else:
            current = _Run(pyramid, frame)
            self._make_keyframe(frame)
        # A few bad frames must not hide the long run before them.
        self._runs[sensor] = [current, *sorted(others, key=lambda run: run.length)[-1:]]

    def refine(self, number: int, pyramid: Pyramid | None, sensor: str | None, stored: np.ndarray) -> None:
        """From odometry, whose motion stands wherever the images say nothing. All frames are in one part."""
        frame, latest = _Frame(number, pyramid, stored), self._latest
        self._latest = frame
        for run in self._runs.get(sensor, []) if pyramid else []:
            assert pyramid is not None and run.last.stored is not None
            step = invert_pose(run.last.stored) @ stored
            if match := self._followed(run, pyramid, step):
                keyframe, pose = self.places[run.last.number]
                match = replace(match, pose=match.blended(pose @ step))
                frame.ties.append(edge_of(-1, keyframe, match))
                return self._advance(run, frame, pyramid, match)
        if latest is not None and latest.stored is not None:
            keyframe, pose = self.places[latest.number]
            self.places[number] = Place(keyframe, rigid(pose @ invert_pose(latest.stored) @ stored))
            frame.ties.append(Edge(-1, *self.places[number], np.zeros((6, 6))))
        if pyramid is not None:
            self._runs[sensor] = [_Run(pyramid, frame)]
        if pyramid is not None or latest is None:
            self._make_keyframe(frame)

    def _followed(self, run: _Run, pyramid: Pyramid, step: np.ndarray | None) -> Match | None:
        """The match with the run's keyframe. If only its last frame can be matched, that becomes the keyframe."""
        last, pose, pair = run.last, self.places[run.last.number].pose, Pair(pyramid, run.key)
        assert last.pyramid is not None
        has_odometry = last.stored is not None
        if run.missed > _LONGEST_GAP:
            match = pair.confirmed(pose)
            return match if match and match.convincing else None
        if step is not None and (has_odometry or last.pyramid is not run.key):
            match = pair.confirmed(pose @ step)
            if match and (has_odometry or match.convincing):
                return match
        found = search(pyramid, last.pyramid, step)
        if found is None or (run.missed and not found.convincing):
            return None
        if last.pyramid is not run.key:
            match = pair.confirmed(pose @ found.pose)
            if match and match.firm:
                return match
            self._make_keyframe(last)
            run.key = last.pyramid
        return found

    def _advance(self, run: _Run, frame: _Frame, pyramid: Pyramid, match: Match) -> None:
        self.places[frame.number], run.last = Place(frame.ties[0].target, match.pose), frame
        moved = separation(match.pose, np.eye(4), match.scale_m) > _KEYFRAME_SEPARATION
        if moved or match.overlap < _KEYFRAME_OVERLAP or len(frame.ties) > 1:
            self._make_keyframe(frame)
            run.key = pyramid

    def _make_keyframe(self, frame: _Frame) -> None:
        index = self._add_keyframe(frame.pyramid, frame.stored, frame.ties)
        self.places[frame.number], self.numbers[index] = Place(index, np.eye(4)), frame.number
