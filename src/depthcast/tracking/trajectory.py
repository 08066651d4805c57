"""Poses for a whole recording: odometry, then loops, then one joint solve."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from depthcast.geometry.rigid import invert_pose, twist_of, twist_units
from depthcast.geometry.sampling import evenly
from depthcast.tracking.align import Pair
from depthcast.tracking.graph import Edge, PoseGraph, solved
from depthcast.tracking.loops import Loops
from depthcast.tracking.odometry import follow, follow_stored
from depthcast.tracking.recording import Recording

Progress = Callable[[str, float], None]  # what is being done, and the share of the whole that is done

_COMPARED_PAIRS = 120
_LOOSEST_CONSTRAINT = 0.02  # in scene depths and radians
_LEAST_GAIN = 0.01  # in agreement; fitting the sensor's noise gains less


@dataclass(frozen=True, eq=False)
class Outcome:
    poses: np.ndarray  # (N, 4, 4) world_from_camera; NaN for a frame that has none
    start: np.ndarray  # the stored poses, or those of odometry alone
    compared: np.ndarray = field(default_factory=lambda: np.empty((0, 2), int))  # pairs that see the same things
    before: np.ndarray = field(default_factory=lambda: np.empty(0))  # their agreement under `start`
    after: np.ndarray = field(default_factory=lambda: np.empty(0))  # and under `poses`
    parts: int = 1  # of two or more frames, which could not be joined to one another

    @property
    def improved(self) -> bool:
        return len(self.compared) > 0 and self.after.mean() > self.before.mean() + _LEAST_GAIN


def track(recording: Recording, progress: Progress) -> Outcome:
    """Poses for the largest set of frames that are tied together. The first of them is the identity."""
    graph = follow(recording, _stage(progress, "Tracking the camera", 0, 0.65))
    if not recording.keyframes or (not graph.edges and recording.count > 1):
        return Outcome(np.full_like(graph.poses, np.nan), graph.poses)
    loops = Loops(recording, graph)
    loops.recognise(_stage(progress, "Recognising places", 0.65, 0.75))
    odometry, weights = graph.poses.copy(), np.zeros((recording.count, 6))
    _, firsts, sizes = np.unique(graph.parts, return_index=True, return_counts=True)
    weights[firsts] = 1e6
    _close_loops(graph, loops, lambda: solved(graph.poses, graph.edges, odometry, weights), progress)

    first = firsts[sizes.argmax()]
    placed = graph.parts == graph.parts[first]
    poses, odometry = (
        np.where(placed[:, None, None], invert_pose(each[first]) @ each, np.nan) for each in (graph.poses, odometry)
    )
    poses[first] = np.eye(4)
    edges = [edge for edge in graph.edges if placed[edge.source]]
    return Outcome(poses, odometry, *_compared(recording, edges, odometry, poses), parts=int((sizes > 1).sum()))


def refine(recording: Recording, stored: np.ndarray, progress: Progress) -> Outcome:
    """Better poses in the frame of the stored ones, which come back as they were if none agree better."""
    graph = follow_stored(recording, stored, _stage(progress, "Aligning the frames", 0, 0.65))
    if not graph.edges:
        return Outcome(stored, stored)
    loops = Loops(recording, graph)
    loops.recognise(_stage(progress, "Recognising places", 0.65, 0.75))
    _close_loops(graph, loops, lambda: _solved_near(stored, graph, loops.scale_m), progress)
    outcome = Outcome(graph.poses, stored, *_compared(recording, graph.edges, stored, graph.poses))
    return outcome if outcome.improved else replace(outcome, poses=stored, after=outcome.before)


def _stage(progress: Progress, doing: str, start: float, end: float) -> Callable[[float], None]:
    return lambda share: progress(doing, start + share * (end - start))


def _close_loops(graph: PoseGraph, loops: Loops, solve: Callable[[], np.ndarray], progress: Progress) -> None:
    """Each solve brings more keyframes near enough to be linked."""
    graph.poses = solve()
    for start, end in ((0.75, 0.95), (0.95, 1)):
        if loops.link_nearby(_stage(progress, "Closing loops", start, end)):
            graph.poses = solve()


def _solved_near(stored: np.ndarray, graph: PoseGraph, scale_m: float) -> np.ndarray:
    """Solve with the stored poses as a prior, which is as loose as the images show them to be wrong."""
    units = twist_units(scale_m)
    sources, targets, measured, information = (np.array(column) for column in zip(*graph.edges, strict=True))
    # A sensor's own distortion of depth gives a bare wall a little shape, which must not outvote the stored poses.
    strengths, directions = np.linalg.eigh(information * np.outer(units, units))
    directions = directions * (strengths > _LOOSEST_CONSTRAINT**-2)[:, None]
    information = directions * strengths[:, None] @ directions.swapaxes(1, 2) / np.outer(units, units)
    edges = [edge._replace(information=each) for edge, each in zip(graph.edges, information, strict=True)]
    errors = twist_of(invert_pose(stored[targets]) @ stored[sources] @ invert_pose(measured)) / units
    gaps = np.linalg.norm(errors[:, None] @ directions, axis=(1, 2))
    step_sigma, drift_sigma = max(np.median(gaps), 0.002), max(3 * gaps.max(), 0.02)
    steps, step_information = invert_pose(stored[:-1]) @ stored[1:], np.diag(1 / (step_sigma * units) ** 2)
    priors = [Edge(index + 1, index, step, step_information) for index, step in enumerate(steps)]
    return solved(graph.poses, edges + priors, stored, np.tile(1 / (drift_sigma * units) ** 2, (len(stored), 1)))


def _compared(
    recording: Recording, edges: list[Edge], before: np.ndarray, after: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A sample of linked pairs, of keyframes if there are enough, and how well they agree under both sets of poses."""
    pairs = sorted({(edge.source, edge.target) for edge in edges})
    keyed = [pair for pair in pairs if all(index in recording.keyframes for index in pair)]
    pairs = keyed if len(keyed) >= _COMPARED_PAIRS // 4 else pairs
    compared = np.array(pairs, int).reshape(-1, 2)[evenly(np.arange(len(pairs)), _COMPARED_PAIRS)]
    agreement = np.empty((2, len(compared)))
    for at, (source, target) in enumerate(compared.tolist()):
        pair = Pair(recording.pyramid(source), recording.pyramid(target))
        agreement[:, at] = [pair.match(invert_pose(each[target]) @ each[source]).agreement for each in (before, after)]
    return compared, agreement[0], agreement[1]
