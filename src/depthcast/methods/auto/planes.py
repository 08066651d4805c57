"""Floors, walls and other large planes, to continue into holes. They need not be in the query's view."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from depthcast.geometry.camera import Camera, relative_pose
from depthcast.methods.auto.surfels import Surfels

_TRIALS, _MOST_PLANES = 160, 12
_LEAST_SHARE = 0.008
_NORMAL_COS = 0.9
_THICKNESS = 0.012  # as a share of range


@dataclass(frozen=True, eq=False)
class Planes:
    coefficients: np.ndarray  # (N, 3): along a query's ray, a plane's inverse depth is coefficients · ray
    shares: np.ndarray  # of the measured points that lie on each
    bounding: np.ndarray  # whether next to nothing lies behind it, as with a floor or a wall


def find_planes(sources: Sequence[Surfels], query: Camera) -> Planes:
    """Greedy consensus among oriented sample points. Planes that face away from the query are left out."""
    poses = [relative_pose(query, source.view.camera) for source in sources]
    points = np.concatenate([s.points_m @ pose[:3, :3].T + pose[:3, 3] for s, pose in zip(sources, poses, strict=True)])
    normals = np.concatenate([s.normals @ pose[:3, :3].T for s, pose in zip(sources, poses, strict=True)])
    slack_m = _THICKNESS * np.concatenate([np.linalg.norm(source.points_m, axis=1) for source in sources])
    points, normals = (np.ascontiguousarray(array.T, np.float32) for array in (points, normals))

    def heights_m(normal: np.ndarray, on_plane: np.ndarray) -> np.ndarray:
        return np.einsum("i...,in->...n", normal, points) - (normal * on_plane).sum(0)[..., None]

    def members(normal: np.ndarray, on_plane: np.ndarray, widening: float = 1) -> np.ndarray:
        aligned = np.einsum("i...,in->...n", normal, normals) > _NORMAL_COS
        return aligned & (np.abs(heights_m(normal, on_plane)) < widening * slack_m)

    seeds = np.linspace(0, len(slack_m), min(_TRIALS, len(slack_m)), endpoint=False).astype(int)
    trials, free = members(normals[:, seeds], points[:, seeds], 2), np.ones(len(slack_m), bool)
    least, found = max(_LEAST_SHARE * len(free), 12), []
    for _ in range(_MOST_PLANES if len(seeds) else 0):
        best = np.count_nonzero(trials & free, axis=1).argmax()
        own = trials[best] & free
        trials[best] = False
        for widening in (1.5, 1, 1):
            if own.sum() < least:
                break
            normal, on_plane = _fit(points[:, own], normals[:, own], slack_m[own] ** -2)
            own = members(normal, on_plane, widening) & free
        else:
            free &= ~members(normal, on_plane, 2.5)
            behind = np.mean(heights_m(normal, on_plane) < -7 * slack_m)
            if normal @ on_plane < -slack_m[own].mean():
                found.append([*(normal / (normal @ on_plane)), own.mean(), behind < 0.15 * own.mean()])
    table = np.array(found, np.float32).reshape(-1, 5)
    return Planes(table[:, :3], table[:, 3], table[:, 4] > 0)


def _fit(points: np.ndarray, normals: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points' own normals settle a strip too narrow to define a plane."""
    weights = weights / weights.sum()
    middle = np.einsum("in,n->i", points, weights)
    offsets, mean_normal = points - middle[:, None], np.einsum("in,n->i", normals, weights)
    scatter = np.einsum("in,jn->ij", offsets * weights, offsets)
    normal = np.linalg.eigh(scatter - 0.002 * np.trace(scatter) * np.outer(mean_normal, mean_normal))[1][:, 0]
    return (normal * np.sign(normal @ mean_normal)).astype(np.float32), middle.astype(np.float32)
