"""The front end: each frame is aligned with its camera's latest keyframe, or else with the frame before it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from depthcast.geometry.rigid import invert_pose, rigid, separation
from depthcast.tracking.align import Match
from depthcast.tracking.graph import Edge, edge_of
from depthcast.tracking.movers import Fit, confirmed_among_movers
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
            if match := self._followed(run, frame, run.step):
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
            self._advance(current, frame, match)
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
            assert run.last.stored is not None
            step = invert_pose(run.last.stored) @ stored
            if match := self._followed(run, frame, step):
                keyframe, pose = self.places[run.last.number]
                match = replace(match, pose=match.blended(pose @ step))
                frame.ties.append(edge_of(-1, keyframe, match))
                return self._advance(run, frame, match)
        if latest is not None and latest.stored is not None:
            keyframe, pose = self.places[latest.number]
            self.places[number] = Place(keyframe, rigid(pose @ invert_pose(latest.stored) @ stored))
            frame.ties.append(Edge(-1, *self.places[number], np.zeros((6, 6))))
        if pyramid is not None:
            self._runs[sensor] = [_Run(pyramid, frame)]
        if pyramid is not None or latest is None:
            self._make_keyframe(frame)

    def _followed(self, run: _Run, frame: _Frame, step: np.ndarray | None) -> Match | None:
        """The match with the run's keyframe. If only its last frame can be matched, that becomes the keyframe."""
        last, pose = run.last, self.places[run.last.number].pose
        assert last.pyramid is not None and frame.pyramid is not None
        is_keyframe = self.numbers[self.places[last.number].keyframe] == last.number
        # A camera that was lost has gone on as before, or stands where it did.
        steps = [np.eye(4)] * (run.missed > 0)
        if step is not None and run.missed <= _LONGEST_GAP:
            steps.insert(0, np.linalg.matrix_power(step, run.missed + 1))
        doubtful = None
        for each in steps:
            if fit := confirmed_among_movers(frame.pyramid, run.key, pose @ each):
                if fit.match.convincing or frame.stored is not None:
                    return _adopted(fit, run, frame)
                doubtful = None if run.missed else fit
        if run.missed > _LONGEST_GAP:
            return None

        fit = doubtful
        if not is_keyframe:
            fit = None if step is None else confirmed_among_movers(frame.pyramid, last.pyramid, steps[0])
        if fit is None or not fit.suffices:
            source, target = (fit.source, fit.target) if fit else (frame.pyramid, last.pyramid)
            found = search(source, target, None if step is None else steps[0])
            if found is None or (run.missed and not found.convincing):
                return _adopted(doubtful, run, frame) if doubtful and doubtful.match.firm else None
            fit = None if is_keyframe else confirmed_among_movers(frame.pyramid, run.key, pose @ found.pose)
            if fit and fit.match.convincing:
                return _adopted(fit, run, frame)
            fit = confirmed_among_movers(source, target, found.pose)
            if fit is None or not fit.match.firm:
                fit = Fit(source, target, found)
        if not is_keyframe:
            last.pyramid = fit.target
            self._make_keyframe(last)
        return _adopted(fit, run, frame)

    def _advance(self, run: _Run, frame: _Frame, match: Match) -> None:
        assert frame.pyramid is not None
        self.places[frame.number], run.last = Place(frame.ties[0].target, match.pose), frame
        moved = separation(match.pose, np.eye(4), match.scale_m) > _KEYFRAME_SEPARATION
        if moved or match.overlap < _KEYFRAME_OVERLAP or len(frame.ties) > 1:
            self._make_keyframe(frame)
            run.key = frame.pyramid

    def _make_keyframe(self, frame: _Frame) -> None:
        index = self._add_keyframe(frame.pyramid, frame.stored, frame.ties)
        self.places[frame.number], self.numbers[index] = Place(index, np.eye(4)), frame.number


def _adopted(fit: Fit, run: _Run, frame: _Frame) -> Match:
    """What has moved is left out of both views from now on."""
    frame.pyramid, run.key = fit.source, fit.target
    return fit.match
