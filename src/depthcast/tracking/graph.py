"""The pose graph, and the joint solve over it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial.transform import Rotation

from depthcast.geometry.rigid import adjoint, invert_pose, pose_of, rigid, separation, twist_of, twist_units
from depthcast.tracking.align import Match

_ITERATIONS = 12
_OUTLIER = 12.0  # the squared error, in standard deviations, at which an edge counts half


class Edge(NamedTuple):
    source: int
    target: int
    pose: np.ndarray  # target_from_source
    information: np.ndarray  # (6, 6), of a twist in the target's frame


class PoseGraph:
    """Frames in one part are tied to one another. Poses in different parts have nothing in common."""

    def __init__(self, count: int) -> None:
        self.poses = np.tile(np.eye(4), (count, 1, 1))
        self.parts = np.arange(count)
        self.edges: list[Edge] = []

    def relative(self, source: int, target: int) -> np.ndarray:
        return rigid(invert_pose(self.poses[target]) @ self.poses[source])

    def link(self, source: int, target: int, match: Match) -> None:
        """Add the match as an edge. Between two parts, it moves the source's onto the target's."""
        if self.parts[source] != self.parts[target]:
            moved = self.parts == self.parts[source]
            self.poses[moved] = (
                rigid(self.poses[target] @ match.pose @ invert_pose(self.poses[source])) @ self.poses[moved]
            )
            self.parts[moved] = self.parts[target]
        # Errors of calibration and timing grow with the motion, however many pixels agree.
        floor = (0.0005 + 0.01 * separation(match.pose, np.eye(4), match.scale_m)) * twist_units(match.scale_m)
        information = np.linalg.solve(np.eye(6) + match.information * floor**2, match.information)
        self.edges.append(Edge(source, target, match.pose, (information + information.T) / 2))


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
        poses = poses @ pose_of(Rotation.from_rotvec(steps[:, 3:]).as_matrix(), steps[:, :3])
        if iteration >= 2 and np.abs(steps).max() < 3e-4:
            break
    return poses
