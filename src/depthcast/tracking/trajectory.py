"""Poses for a whole recording: the live tracker, run to its end."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from depthcast.geometry.rigid import invert_pose
from depthcast.geometry.sampling import evenly
from depthcast.geometry.view import View
from depthcast.support.threads import parallel_map
from depthcast.tracking.align import Pair
from depthcast.tracking.graph import Layout
from depthcast.tracking.pyramid import Pyramid, image_of, pyramid_of
from depthcast.tracking.registration import Link, Registration, fit_registration
from depthcast.tracking.tracker import Mode, Tracker

Progress = Callable[[str, float], None]  # what is being done, and the share of the whole that is done
ViewAt = Callable[[int], View]  # threads call it side by side
Registrations = dict[str | None, Registration]  # by sensor, where its photos did not lie on its depth images

_READ_AHEAD = 16
_COMPARED_PAIRS, _REGISTERED_PAIRS = 120, 15
_LEAST_GAIN = 0.01  # in agreement; fitting the sensor's noise gains less
_FOLLOWING_SHARE = 0.9  # of the time


@dataclass(frozen=True, eq=False)
class Outcome:
    poses: np.ndarray  # (N, 4, 4) world_from_camera; NaN for a frame that has none
    start: np.ndarray  # the stored poses, or those of odometry alone
    compared: np.ndarray = field(default_factory=lambda: np.empty((0, 2), int))  # pairs that see the same things
    before: np.ndarray = field(default_factory=lambda: np.empty(0))  # their agreement under `start`
    after: np.ndarray = field(default_factory=lambda: np.empty(0))  # and under `poses`
    registrations: Registrations = field(default_factory=dict)
    parts: int = 1  # of two or more frames, which could not be joined to one another

    @property
    def improved(self) -> bool:
        return len(self.compared) > 0 and self.after.mean() > self.before.mean() + _LEAST_GAIN


def track(count: int, view_at: ViewAt, progress: Progress) -> Outcome:
    """Poses for the largest set of frames that are tied together. The first of them is the identity."""
    tracker, view_at, registrations = _registered_run("tracked", count, view_at, progress)
    poses, parts = _frames_in(tracker.layout, tracker, count)
    names, firsts, sizes = np.unique(parts, return_index=True, return_counts=True)
    sizes[names < 0] = 0
    if sizes.max() < min(count, 2):
        return Outcome(np.full_like(poses, np.nan), poses)
    first = firsts[sizes.argmax()]
    poses, start = (
        np.where((parts == parts[first])[:, None, None], invert_pose(each[first]) @ each, np.nan)
        for each in (poses, _frames_in(_unsolved(tracker), tracker, count)[0])
    )
    poses[first] = np.eye(4)
    compared, before, after = _compared(tracker, view_at, start, poses)
    return Outcome(poses, start, compared, before[0], after[0], registrations, int((sizes > 1).sum()))


def refine(stored: np.ndarray, view_at: ViewAt, progress: Progress) -> Outcome:
    """Better poses in the frame of the stored ones, which come back as they were if none agree better."""
    tracker, view_at, registrations = _registered_run("refined", len(stored), view_at, progress)
    poses, _ = _frames_in(tracker.layout, tracker, len(stored))
    compared, before, after = _compared(tracker, view_at, stored, poses)
    outcome = Outcome(poses, stored, compared, before[0], after[0], registrations)
    # Photos that are late or out of place can gain what the depth images lose.
    is_better = outcome.improved and after[1].mean() >= before[1].mean()
    return outcome if is_better else replace(outcome, poses=stored, after=outcome.before)


def _registered_run(
    mode: Mode, count: int, view_at: ViewAt, progress: Progress
) -> tuple[Tracker, ViewAt, Registrations]:
    """A run, and the views that it had. If it shows that a sensor's photos are out of place, it is made again."""
    tracker = _run_to_end(mode, count, view_at, progress)
    registrations = {
        sensor: found for sensor, links in _links(tracker, view_at).items() if (found := fit_registration(links))
    }
    if not registrations:
        return tracker, view_at, {}

    def registered_at(number: int) -> View:
        view = view_at(number)
        return registrations[view.sensor].applied(view) if view.sensor in registrations else view

    return _run_to_end(mode, count, registered_at, progress), registered_at, registrations


def _links(tracker: Tracker, view_at: ViewAt) -> dict[str | None, list[Link]]:
    """For each sensor, some pairs of its frames with photos that see the same things."""
    numbers, links = tracker.odometry.numbers, defaultdict(list)
    edges = [edge for edge in tracker.loops.edges.values() if edge.information.any()]
    pairs = [(numbers[edge.source], numbers[edge.target], edge.pose) for edge in edges]
    for at in evenly(np.arange(len(pairs)), _REGISTERED_PAIRS):
        source, target = parallel_map(view_at, pairs[at][:2])
        if source.sensor == target.sensor and source.color is not None and target.color is not None:
            links[source.sensor].append((source, target, pairs[at][2]))
    return links


def _run_to_end(mode: Mode, count: int, view_at: ViewAt, progress: Progress) -> Tracker:
    tracker, doing = Tracker(mode), "Tracking the camera" if mode == "tracked" else "Aligning the frames"
    for start in range(0, count, _READ_AHEAD):
        for number, view in enumerate(parallel_map(view_at, range(start, min(start + _READ_AHEAD, count))), start):
            progress(doing, _FOLLOWING_SHARE * number / count)
            tracker.add(number, view)
    tracker.finish(lambda share: progress("Closing loops", _FOLLOWING_SHARE + share * (1 - _FOLLOWING_SHARE)))
    return tracker


def _frames_in(layout: Layout, tracker: Tracker, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's pose and part: NaN and -1 for one that has too little depth."""
    poses, parts = np.full((count, 4, 4), np.nan), np.full(count, -1)
    for number, (keyframe, pose) in tracker.odometry.places.items():
        poses[number], parts[number] = layout.poses[keyframe] @ pose, layout.parts[keyframe]
    return poses, parts


def _unsolved(tracker: Tracker) -> Layout:
    """The keyframes as the first edge that reached each would have them."""
    layout = Layout(tracker.layout.poses, np.arange(len(tracker.layout.parts)))
    for edge in tracker.loops.edges.values():
        layout = layout.joined(edge, 0)
    return layout


def _compared(
    tracker: Tracker, view_at: ViewAt, before: np.ndarray, after: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A sample of linked pairs, of keyframes if there are enough, and how well they agree under both sets of poses.

    Each agreement is (2, pairs): in all, and of depth alone.
    """
    numbers, places, keyframes = tracker.odometry.numbers, tracker.odometry.places, tracker.loops.keyframes
    pairs = [(numbers[s], numbers[t]) for (s, t), edge in tracker.loops.edges.items() if edge.information.any()]
    if len(pairs) < _COMPARED_PAIRS // 4:
        others = np.setdiff1d(list(places), list(numbers.values()))
        pairs += [(number, numbers[places[number].keyframe]) for number in evenly(others, _COMPARED_PAIRS // 4)]

    @lru_cache(_READ_AHEAD)
    def pyramid_at(number: int) -> Pyramid | None:
        keyframe = places[number].keyframe
        is_kept = numbers[keyframe] == number and keyframe in keyframes
        return keyframes.pyramid(keyframe) if is_kept else pyramid_of(image_of(view_at(number)))

    rows = []
    pairs = sorted(pair for pair in pairs if np.isfinite(after[pair[0]]).all())
    for source, target in (pairs[at] for at in evenly(np.arange(len(pairs)), _COMPARED_PAIRS)):
        if (ours := pyramid_at(source)) and (theirs := pyramid_at(target)):
            matches = (Pair(ours, theirs).match(invert_pose(each[target]) @ each[source]) for each in (before, after))
            rows.append(
                (source, target, *(share for each in matches for share in (each.agreement, each.depth_agreement)))
            )
    table = np.reshape(rows, (-1, 6))
    table = table[table[:, 2:].any(1)]  # two cameras of a rig may be linked, and share nothing
    return table[:, :2].astype(int), table.T[2:4], table.T[4:]
