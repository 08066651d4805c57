"""The front end: each frame is aligned with its camera's latest keyframe, or else with the frame before it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from depthcast.geometry.rigid import invert_pose, pose_of_twist, rigid, separation, twist_of, twist_units
from depthcast.geometry.view import View
from depthcast.tracking.align import Match
from depthcast.tracking.graph import Edge, edge_of
from depthcast.tracking.movers import Fit, confirmed_among_movers
from depthcast.tracking.pyramid import Pyramid, image_of, pyramid_of
from depthcast.tracking.rig import Rig
from depthcast.tracking.search import search

_KEYFRAME_OVERLAP = 0.7
_KEYFRAME_SEPARATION = 0.25
_LONGEST_GAP = 10  # frames after which a run that was lost is looked for only where it ended
_LEAST_RIG_SIGMA, _RIG_SIGMA = 0.003, 0.5  # between two cameras' frames: in scene depths, and as a share of the motion
_LONGEST_RIG_STEPS = 2  # that one camera's motion is carried on for, to place another
_UNNUMBERED = -1  # the source of an edge, until its frame becomes a keyframe

AddKeyframe = Callable[[Pyramid | None, np.ndarray | None, list[Edge]], int]  # with its pose by odometry, and ties


class Place(NamedTuple):
    keyframe: int
    pose: np.ndarray  # keyframe_from_frame


@dataclass(eq=False)
class _Frame:
    number: int
    time: float  # in seconds, or in frames where there is no clock
    pyramid: Pyramid
    stored: np.ndarray | None  # its pose by odometry
    ties: list[Edge]  # to keyframes. The first places it


@dataclass(eq=False)
class _Run:
    """Frames of one camera that were followed one after another."""

    key: Pyramid
    last: _Frame
    length: int = 1
    missed: int = 0  # frames since the last
    step: np.ndarray | None = None  # the latest motion
    step_time: float = 0
    is_on_rig: bool = False


class Odometry:
    def __init__(self, add_keyframe: AddKeyframe, relative: Callable[[int, int], np.ndarray]) -> None:
        """`relative` gives target_from_source for two keyframes."""
        self.places: dict[int, Place] = {}
        self.numbers: dict[int, int] = {}  # the frame that each keyframe is
        self._add_keyframe, self._relative, self._rig = add_keyframe, relative, Rig()
        self._runs: dict[str | None, list[_Run]] = {}  # by sensor; the first is the one being followed
        self._latest: tuple[int, np.ndarray] | None = None  # a number, and its pose by odometry

    def track(self, number: int, view: View) -> None:
        """With no pose to start from. Where the camera is lost, a new part begins."""
        self._rig.note(view.sensor, view.camera.world_from_camera)
        if (pyramid := pyramid_of(image_of(view))) is None:
            return
        frame = _Frame(number, number if view.timestamp is None else view.timestamp, pyramid, None, [])
        reached, others = [], []
        for run in self._runs.get(view.sensor, []):
            if match := self._followed(run, frame, run.step):
                frame.ties.append(edge_of(_UNNUMBERED, self.places[run.last.number].keyframe, match))
                reached.append((run, match))
            else:
                run.missed += 1
                others.append(run)
        on_rig = self._rig_ties(frame, view.sensor)
        if reached:
            run, match = reached[0]
            if not run.missed:
                run.step = rigid(invert_pose(self.places[run.last.number].pose) @ match.pose)
                run.step_time = frame.time - run.last.time
            run.length, run.missed = 1 + sum(each.length for each, _ in reached), 0
            frame.ties += on_rig
            self._advance(run, frame, match, joins=len(reached) > 1 or (bool(on_rig) and not run.is_on_rig))
        else:
            run, frame.ties = _Run(pyramid, frame), on_rig
            self._make_keyframe(frame)
        run.is_on_rig |= bool(on_rig)
        # A few bad frames must not hide the long run before them. On a rig, the other cameras bridge the gap.
        self._runs[view.sensor] = [run, *([] if on_rig else sorted(others, key=lambda each: each.length)[-1:])]

    def refine(self, number: int, view: View) -> None:
        """From odometry, whose motion stands wherever the images say nothing. All frames are in one part."""
        stored, pyramid, ties = view.camera.world_from_camera, pyramid_of(image_of(view)), []
        if self._latest is not None:
            keyframe, pose = self.places[self._latest[0]]
            self.places[number] = Place(keyframe, rigid(pose @ (invert_pose(self._latest[1]) @ stored)))
            ties.append(Edge(_UNNUMBERED, *self.places[number], np.zeros((6, 6))))
        self._latest = number, stored
        if pyramid is None:
            if not ties:
                self._note_keyframe(number, self._add_keyframe(None, stored, []))
            return
        frame = _Frame(number, number, pyramid, stored, ties)
        for run in self._runs.get(view.sensor, []):
            # The latest frame may be another camera's, which has corrected the body's odometry since.
            keyframe, pose = self.places[run.last.number]
            step = invert_pose(pose) @ self._relative(ties[0].target, keyframe) @ ties[0].pose
            if match := self._followed(run, frame, step):
                keyframe, pose = self.places[run.last.number]
                match = replace(match, pose=match.blended(pose @ step))
                frame.ties = [edge_of(_UNNUMBERED, keyframe, match)]
                return self._advance(run, frame, match, joins=False)
        self._runs[view.sensor] = [_Run(pyramid, frame)]
        self._make_keyframe(frame)

    def _followed(self, run: _Run, frame: _Frame, step: np.ndarray | None) -> Match | None:
        """The match with the run's keyframe. If only its last frame can be matched, that becomes the keyframe."""
        pose, doubtful = self.places[run.last.number].pose, None
        # A camera that was lost has gone on as before, or stands where it did.
        step = None if step is None or run.missed > _LONGEST_GAP else np.linalg.matrix_power(step, run.missed + 1)
        for guess in ([] if step is None else [pose @ step]) + ([pose] if run.missed else []):
            if fit := confirmed_among_movers(frame.pyramid, run.key, guess):
                if fit.match.convincing or frame.stored is not None:
                    return _adopted(fit, run, frame)
                doubtful = None if run.missed else fit
        if run.missed > _LONGEST_GAP:
            return None
        is_keyframe = self.numbers[self.places[run.last.number].keyframe] == run.last.number
        if step is None:
            # A search would as soon follow a near thing that moves as hold on to the room behind it.
            fit = confirmed_among_movers(frame.pyramid, run.last.pyramid, np.eye(4))
            fit = fit if fit and fit.is_crowded and fit.match.convincing else None
        else:
            fit = doubtful if is_keyframe else confirmed_among_movers(frame.pyramid, run.last.pyramid, step)
        if fit is None or not fit.suffices:
            views = fit[:2] if fit else (frame.pyramid, run.last.pyramid)
            found = search(*views, step)
            if found is None or (run.missed and not found.convincing):
                return _adopted(doubtful, run, frame) if doubtful and doubtful.match.firm else None
            fit = None if is_keyframe else confirmed_among_movers(frame.pyramid, run.key, pose @ found.pose)
            if fit and fit.match.convincing:
                return _adopted(fit, run, frame)
            fit = confirmed_among_movers(*views, found.pose)
            fit = fit if fit and fit.match.firm else Fit(*views, found)
        if not is_keyframe:
            run.last.pyramid = fit.target
            self._make_keyframe(run.last)
        return _adopted(fit, run, frame)

    def _rig_ties(self, frame: _Frame, sensor: str | None) -> list[Edge]:
        """Where the other cameras that are being followed put this one, had the body gone on as it last moved."""
        ties = []
        for other, (run, *_) in self._runs.items():
            if other == sensor or run.step is None or run.step_time <= 0:
                continue
            mount, steps = self._rig.relative(sensor, other), (frame.time - run.last.time) / run.step_time
            if mount is not None and abs(steps) <= _LONGEST_RIG_STEPS:
                (keyframe, pose), onward = self.places[run.last.number], pose_of_twist(steps * twist_of(run.step))
                sigma = _LEAST_RIG_SIGMA + _RIG_SIGMA * separation(onward, np.eye(4), run.key.scale_m)
                information = np.diag((sigma * twist_units(run.key.scale_m)) ** -2)
                ties.append(Edge(_UNNUMBERED, keyframe, pose @ onward @ mount, information))
        return ties

    def _advance(self, run: _Run, frame: _Frame, match: Match, joins: bool) -> None:
        self.places[frame.number], run.last = Place(frame.ties[0].target, match.pose), frame
        moved = separation(match.pose, np.eye(4), match.scale_m) > _KEYFRAME_SEPARATION
        if joins or moved or match.overlap < _KEYFRAME_OVERLAP:
            self._make_keyframe(frame)
            run.key = frame.pyramid

    def _make_keyframe(self, frame: _Frame) -> None:
        self._note_keyframe(frame.number, self._add_keyframe(frame.pyramid, frame.stored, frame.ties))

    def _note_keyframe(self, number: int, index: int) -> None:
        self.places[number], self.numbers[index] = Place(index, np.eye(4)), number


def _adopted(fit: Fit, run: _Run, frame: _Frame) -> Match:
    """What has moved is left out of both views from now on."""
    frame.pyramid, run.key = fit.source, fit.target
    return fit.match
