"""The first pass: each frame is aligned with the one before it, and with the latest keyframe."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from depthcast.geometry.rigid import invert_pose, separation
from depthcast.tracking.align import Match, Pair
from depthcast.tracking.graph import PoseGraph
from depthcast.tracking.pyramid import Pyramid
from depthcast.tracking.recording import Recording
from depthcast.tracking.search import search

_KEYFRAME_OVERLAP = 0.7
_KEYFRAME_SEPARATION = 0.25
_LONGEST_GAP = 10  # frames after which a run that was lost is left to be found by its looks


@dataclass(eq=False)
class _Run:
    """Frames that were followed one after another."""

    last: int
    pyramid: Pyramid  # of the last
    keyframe: int
    length: int = 1
    step: np.ndarray | None = None  # the latest motion


def follow(recording: Recording, progress: Callable[[float], None]) -> PoseGraph:
    """With no poses to start from. Where the camera is lost, a new part begins."""
    graph = PoseGraph(recording.count)
    runs: list[_Run] = []
    for index, pyramid in recording:
        progress(index / recording.count)
        reached = []
        for run in runs:
            match = search(pyramid, run.pyramid, run.step)
            if match is not None and (run is runs[0] or match.convincing):
                graph.link(index, run.last, match)
                run.step = match.pose if run is runs[0] else run.step
                reached.append(run)
        runs = [run for run in runs if run not in reached and index - run.last < _LONGEST_GAP]
        if reached:
            current = reached[0]
            current.length = sum(run.length for run in reached) + 1
            _advance(recording, graph, current, index, pyramid)
        else:
            current = _Run(index, pyramid, index)
            recording.add_keyframe(index, pyramid)
        # A few bad frames must not hide the long run before them.
        runs = [current, *sorted(runs, key=lambda run: run.length)[-1:]]
    return graph


def follow_stored(recording: Recording, stored: np.ndarray, progress: Callable[[float], None]) -> PoseGraph:
    """From stored poses, whose motion stands wherever the images say nothing. All frames are in one part."""
    graph = PoseGraph(recording.count)
    graph.poses, graph.parts = stored.copy(), np.zeros(recording.count, int)
    run = None
    for index, pyramid in recording:
        progress(index / recording.count)
        if run is None:
            run = _Run(index, pyramid, index)
            recording.add_keyframe(index, pyramid)
            continue
        step = invert_pose(stored[run.last]) @ stored[index]
        if found := Pair(pyramid, run.pyramid).confirmed(step) or search(pyramid, run.pyramid, step):
            graph.link(index, run.last, found)
            step = found.blended(step)
        graph.poses[run.last + 1 : index] = (
            graph.poses[run.last] @ invert_pose(stored[run.last]) @ stored[run.last + 1 : index]
        )
        graph.poses[index] = graph.poses[run.last] @ step
        _advance(recording, graph, run, index, pyramid)
    return graph


def _advance(recording: Recording, graph: PoseGraph, run: _Run, index: int, pyramid: Pyramid) -> None:
    """Tie a placed frame to the run's keyframe, which keeps small errors from adding up, or make it the next one."""
    pair, guess = Pair(pyramid, recording.pyramid(run.keyframe)), graph.relative(index, run.keyframe)
    if run.keyframe == run.last:
        match: Match | None = pair.match(guess)
    elif match := pair.confirmed(guess):
        graph.link(index, run.keyframe, match)
        graph.poses[index] = graph.poses[run.keyframe] @ match.blended(guess)
    moved = separation(guess, np.eye(4), pair.scale_m) > _KEYFRAME_SEPARATION
    if moved or match is None or not match.consistent() or match.overlap < _KEYFRAME_OVERLAP:
        recording.add_keyframe(index, pyramid)
        run.keyframe = index
    run.last, run.pyramid = index, pyramid
