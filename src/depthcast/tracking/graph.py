"""The pose graph, and the joint solve over it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from depthcast.geometry.rigid import adjoint, invert_pose, pose_of_twist, rigid, separation, twist_of, twist_units
from depthcast.tracking.align import Match

_ITERATIONS = 12
_OUTLIER = 12.0  # the squared error, in standard deviations, at which an edge counts half
_ODD_ONE_OUT, _MOST_SLIDE_RAD = 2.5, 0.06  # a direction is loose if its σ is so many times an edge's usual one
_SURE_CONSTRAINT, _LOOSEST_CONSTRAINT = 0.008, 0.02  # in scene depths and radians, as are the two below
_LEAST_STEP_SIGMA, _LEAST_DRIFT_SIGMA = 0.002, 0.02


class Edge(NamedTuple):
    source: int
    target: int
    pose: np.ndarray  # target_from_source
    information: np.ndarray  # (6, 6), of a twist in the target's frame


def edge_of(source: int, target: int, match: Match) -> Edge:
    # Errors of calibration and timing grow with the motion, however many pixels agree.
    floor = (0.0005 + 0.01 * separation(match.pose, np.eye(4), match.scale_m)) * twist_units(match.scale_m)
    information = np.linalg.solve(np.eye(6) + match.information * floor**2, match.information)
    return Edge(source, target, match.pose, (information + information.T) / 2)


@dataclass(frozen=True, eq=False)
class Layout:
    """Where the keyframes are. Those in one part are tied together, and different parts have nothing in common."""

    poses: np.ndarray = field(default_factory=lambda: np.empty((0, 4, 4)))
    parts: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # each is named after the keyframe it rests on

    def relative(self, source: int, target: int) -> np.ndarray:
        return rigid(invert_pose(self.poses[target]) @ self.poses[source])

    def grown(self, pose: np.ndarray, edges: Sequence[Edge], world: int) -> "Layout":
        """With one more keyframe, which lies at `pose` unless edges tie it to others."""
        layout = Layout(np.concatenate([self.poses, pose[None]]), np.append(self.parts, len(self.parts)))
        for edge in edges:
            layout = layout.joined(edge, world)
        return layout

    def joined(self, edge: Edge, world: int) -> "Layout":
        """With the edge's two parts as one. That of the keyframe `world` stays put, or else the older."""
        source, target, pose, _ = edge
        if self.parts[source] == self.parts[target]:
            return self
        ends = self.parts[[source, target]]
        if (self.parts[world] if self.parts[world] in ends else ends.min()) == ends[0]:
            source, target, pose = target, source, invert_pose(pose)
        moved, poses = self.parts == self.parts[source], self.poses.copy()
        poses[moved] = rigid(poses[target] @ pose @ invert_pose(poses[source])) @ poses[moved]
        return Layout(poses, np.where(moved, self.parts[target], self.parts))


def solved(poses: np.ndarray, edges: Sequence[Edge], anchors: np.ndarray, anchor_weights: np.ndarray) -> np.ndarray:
    """The poses that best satisfy the edges, by robust Gauss-Newton.

    Each is also drawn towards its anchor, with (N, 6) weights on the twist between the two.
    """
    if not edges:
        return poses
    sources, targets, measured, information = (np.array(column) for column in zip(*edges, strict=True))
    undone, unanchored = invert_pose(measured), invert_pose(anchors)
    columns = (6 * np.c_[targets, sources][..., None] + np.arange(6)).reshape(-1, 12)
    cells = np.repeat(columns, 12, 1).ravel(), np.tile(columns, 12).ravel()
    for iteration in range(_ITERATIONS):
        relative = invert_pose(poses[targets]) @ poses[sources]
        errors = twist_of(relative @ undone)
        jacobians = np.concatenate([np.broadcast_to(-np.eye(6), (len(edges), 6, 6)), adjoint(relative)], 2)
        weighted = jacobians.swapaxes(1, 2) @ information
        if iteration >= 2:  # a true loop looks like an outlier until the graph has bent to it
            squares = np.einsum("ni,nij,nj->n", errors, information, errors)
            weighted /= (1 + squares / max(_OUTLIER, 4 * np.median(squares)))[:, None, None]
        gradient = np.bincount(columns.ravel(), (weighted @ errors[..., None]).ravel(), anchor_weights.size)
        gradient += (anchor_weights * twist_of(unanchored @ poses)).ravel()
        hessian = sparse.csc_array(((weighted @ jacobians).ravel(), cells), (anchor_weights.size,) * 2)
        hessian += sparse.diags_array(anchor_weights.ravel())
        factors = splu(hessian.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        steps = -factors.solve(gradient).reshape(-1, 6)
        poses = poses @ pose_of_twist(steps)
        if iteration >= 2 and np.abs(steps).max() < 3e-4:
            break
    return poses


def with_odometry(edges: Sequence[Edge], stored: np.ndarray, scale_m: float) -> tuple[list[Edge], np.ndarray]:
    """The edges, and one for each step of the stored poses, which is as loose as the images show them to be wrong.

    Also the weights that would draw a pose towards its stored one. Keyframes that have none are NaN, and come first.
    """
    units, first = twist_units(scale_m), int(np.isnan(stored[:, 0, 0]).sum())
    sources, targets, measured, information = (np.array(column) for column in zip(*edges, strict=True))
    # A sensor's own distortion of depth gives a bare wall a little shape, which must not outvote the stored poses.
    strengths, directions = np.linalg.eigh(information * np.outer(units, units))
    least = np.clip(np.median(strengths, 1) / _ODD_ONE_OUT**2, _LOOSEST_CONSTRAINT**-2, _SURE_CONSTRAINT**-2)
    errors = np.zeros((len(edges), 6))
    have = np.minimum(sources, targets) >= first
    errors[have] = (
        twist_of(invert_pose(stored[targets[have]]) @ stored[sources[have]] @ invert_pose(measured[have])) / units
    )
    loose = directions * (strengths <= least[:, None])[:, None]
    # A match that has turned far along such a direction is no longer right in the others.
    turns_rad = np.linalg.norm((errors[:, None] @ loose @ loose.swapaxes(1, 2))[:, 0, 3:], axis=1)
    directions = (directions - loose) * (turns_rad < _MOST_SLIDE_RAD)[:, None, None]
    information = directions * strengths[:, None] @ directions.swapaxes(1, 2) / np.outer(units, units)
    firm = [edge._replace(information=each) for edge, each in zip(edges, information, strict=True)]
    telling = have & directions.any((1, 2))
    gaps = np.linalg.norm(errors[:, None] @ directions, axis=(1, 2))[telling] if telling.any() else np.zeros(1)
    step_sigma, drift_sigma = max(np.median(gaps), _LEAST_STEP_SIGMA), max(3 * gaps.max(), _LEAST_DRIFT_SIGMA)
    steps, weights = invert_pose(stored[first:-1]) @ stored[first + 1 :], np.diag(1 / (step_sigma * units) ** 2)
    priors = [Edge(index + 1, index, step, weights) for index, step in enumerate(steps, first)]
    return firm + priors, 1 / (drift_sigma * units) ** 2
