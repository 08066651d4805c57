"""Floors, walls and other large planes, to continue into holes. They need not be in the query's view."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from depthcast.geometry.camera import Camera, relative_pose
from depthcast.methods.auto.surfels import Surfels
from depthcast.support.compiling import kernel

_TRIALS, _MOST_PLANES = 160, 12
_LEAST_SHARE = 0.008
_NORMAL_COS = 0.9
_THICKNESS = 0.012  # as a share of range


@dataclass(frozen=True, eq=False)
class Planes:
    camera: Camera
    equations: np.ndarray  # (N, 4): times a point (x, y, z, 1) in that camera's frame, its height over each
    thicknesses_m: np.ndarray
    shares: np.ndarray  # of the measured points that lie on each
    bounding: np.ndarray  # whether next to nothing lies behind it, as with a floor or a wall

    def facing(self, query: Camera) -> tuple[np.ndarray, np.ndarray]:
        """Which of them face it, and (N, 3) for those: along a ray, a plane's inverse depth is this times the ray."""
        equations = self.equations @ relative_pose(self.camera, query)
        faces = equations[:, 3] > self.thicknesses_m
        return faces, (-equations[faces, :3] / equations[faces, 3:]).astype(np.float32)


def find_planes(sources: Sequence[Surfels]) -> Planes:
    """Greedy consensus among oriented sample points."""
    camera = sources[0].view.camera
    poses = [relative_pose(camera, source.view.camera) for source in sources]
    points = np.concatenate([s.points_m @ pose[:3, :3].T + pose[:3, 3] for s, pose in zip(sources, poses, strict=True)])
    normals = np.concatenate([s.normals @ pose[:3, :3].T for s, pose in zip(sources, poses, strict=True)])
    slack_m = _THICKNESS * np.concatenate([np.linalg.norm(source.points_m, axis=1) for source in sources])
    samples = np.ascontiguousarray(np.c_[points, normals, slack_m].T, np.float32)
    seeds = samples[:, np.linspace(0, len(slack_m), min(_TRIALS, len(slack_m)), endpoint=False).astype(int)]
    trials, free = _members(samples, np.ascontiguousarray(seeds[:6].T), 2.0), np.ones(len(slack_m), bool)
    least, found = max(_LEAST_SHARE * len(free), 12), []
    for _ in range(_MOST_PLANES if len(trials) else 0):
        best = _overlaps(trials, free).argmax()
        own = trials[best] & free
        trials[best] = False
        for widening in (1.5, 1.0, 1.0):
            if np.count_nonzero(own) < least:
                break
            plane = _fit(samples, own)
            own = _members(samples, plane, widening)[0] & free
        else:
            free &= ~_members(samples, plane, 2.5)[0]
            normal, share = plane[0, 3:], np.count_nonzero(own) / len(own)
            offset_m = normal @ plane[0, :3]
            bounding = np.count_nonzero(points @ normal - offset_m < -7 * slack_m) < 0.15 * share * len(own)
            if share:
                found.append([*normal, -offset_m, slack_m[own].mean(), share, bounding])
    table = np.array(found, float).reshape(-1, 7)
    return Planes(camera, table[:, :4], table[:, 4], table[:, 5], table[:, 6] > 0)


def _fit(samples: np.ndarray, own: np.ndarray) -> np.ndarray:
    """(1, 6): a point and a normal. The points' own normals settle a strip too narrow to define a plane."""
    mean, scatter = _moments(samples, own)
    normal = np.linalg.eigh(scatter - 0.002 * np.trace(scatter) * np.outer(mean[3:], mean[3:]))[1][:, 0]
    return np.array([[*mean[:3], *(normal * np.sign(normal @ mean[3:]))]], np.float32)


@kernel
def _members(samples: np.ndarray, planes: np.ndarray, widening: float) -> np.ndarray:
    """(planes, N): which samples lie on each. A sample is a point, a normal, and the slack that its range allows."""
    members, factor = np.empty((len(planes), samples.shape[1]), np.bool_), np.float32(widening)
    for index in range(len(planes)):
        x, y, z, a, b, c = planes[index]
        for n in range(samples.shape[1]):
            height_m = a * (samples[0, n] - x) + b * (samples[1, n] - y) + c * (samples[2, n] - z)
            aligned = a * samples[3, n] + b * samples[4, n] + c * samples[5, n] > np.float32(_NORMAL_COS)
            members[index, n] = aligned & (abs(height_m) < factor * samples[6, n])
    return members


@kernel
def _overlaps(trials: np.ndarray, free: np.ndarray) -> np.ndarray:
    counts = np.zeros(len(trials), np.int64)
    for index in range(len(trials)):
        count = 0
        for n in range(len(free)):
            count += trials[index, n] & free[n]
        counts[index] = count
    return counts


@kernel
def _moments(samples: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean point and normal, and the points' scatter, weighted by their precision."""
    mean, scatter, total = np.zeros(6), np.zeros((3, 3)), 0.0
    for n in range(len(own)):
        if own[n]:
            weight = 1 / np.float64(samples[6, n]) ** 2
            total += weight
            for i in range(6):
                mean[i] += weight * samples[i, n]
            for i in range(3):
                for j in range(3):
                    scatter[i, j] += weight * samples[i, n] * samples[j, n]
    for i in range(6):
        mean[i] /= total
    for i in range(3):
        for j in range(3):
            scatter[i, j] = scatter[i, j] / total - mean[i] * mean[j]
    return mean, scatter
