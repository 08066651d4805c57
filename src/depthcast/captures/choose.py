"""Choose the frames to fit, out of a capture of any length.

Poses alone give a shortlist. Only its depth images are read, to see what each really shows of the query.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial.distance import cdist

from depthcast.captures.check.agreement import thumbnail
from depthcast.geometry.camera import Camera, centre, pixel_rays, project_points, resized_camera
from depthcast.geometry.sampling import evenly
from depthcast.support.errors import InputError

if TYPE_CHECKING:
    from depthcast.captures.capture import Capture

_GRID = (16, 12)  # cells of the query's image
_POINTS = 3000  # of each depth image
_SCOUTS = 4  # frames read first, to learn roughly what the query looks at
_SHORTLIST = 3  # frames read for each one chosen
_POOL = 600  # frames whose poses are weighed in full
# Queries share a fit within this `_pose_features` distance: about 9° of turn, or a step of 11% of the depth.
_SHARING = 0.16
# At this angle between a frame's ray and the query's, a view of a surface is worth half as much.
_HALF_WORTH_RAD = 0.6


def choose_inputs(capture: "Capture", camera: Camera, count: int = 7, barred: Collection[int] = ()) -> list[int]:
    """Up to `count` frames that best cover `camera`, in order. A frame at the camera's very pose is never one."""
    return plan_path(capture, [camera], count, [barred])[0][0]


def plan_path(
    capture: "Capture", cameras: Sequence[Camera], count: int = 7, barred: Sequence[Collection[int]] | None = None
) -> list[tuple[list[int], list[int]]]:
    """The fits that serve a path: (frames to fit, positions in `cameras`). Neighbours on the path share one.

    `barred` holds, for each camera, the frames that it must not be predicted from.
    """
    _require_count(count)
    if not cameras:
        return []
    bars = barred or [()] * len(cameras)
    chooser = _Chooser(capture, _allowed(capture, cameras[0], bars[0]))
    poses = np.stack([camera.world_from_camera for camera in cameras])
    features = _pose_features(poses, chooser.typical_depth_m)
    groups: list[tuple[list[int], np.ndarray]] = []
    for position, camera in enumerate(cameras):
        allowed = _allowed(capture, camera, bars[position])
        if groups:
            positions, shared = groups[-1]
            near = np.linalg.norm(features[position] - features[positions[0]]) < _SHARING
            if near and (shared & allowed).sum() >= min(2 * count, max(shared.sum(), allowed.sum())):
                positions.append(position)
                shared &= allowed
                continue
        groups.append(([position], allowed))

    plan: dict[tuple[int, ...], list[int]] = {}
    for positions, allowed in groups:
        inputs = chooser.choose([cameras[each] for each in evenly(np.array(positions), 3)], allowed, count)
        plan.setdefault(tuple(inputs), []).extend(positions)
    return [(list(inputs), positions) for inputs, positions in plan.items()]


def choose_for_capture(capture: "Capture", count: int) -> list[int]:
    """Up to `count` frames, in order, such that every frame of the capture has one that looks much like it."""
    _require_count(count)
    chooser = _Chooser(capture, capture.has_depth)
    pool = np.array(evenly(np.flatnonzero(capture.has_depth), max(_POOL, 2 * count)))
    features = _pose_features(chooser.poses[pool], chooser.typical_depth_m)
    likeness = chooser.appeal[pool, None] / (1 + cdist(features, features, "sqeuclidean") / 0.3**2)
    best, chosen = np.zeros(len(pool)), []
    untried = np.ones(len(pool), bool)
    for _ in range(min(len(pool), _SHORTLIST * count)):
        pick = int(np.where(untried, np.maximum(likeness - best, 0).sum(1), -1).argmax())
        untried[pick] = False
        if chooser.cloud(int(pool[pick])) is not None:
            chosen.append(int(pool[pick]))
            best = np.maximum(best, likeness[pick])
        if len(chosen) == count:
            break
    return sorted(chosen) or [chooser.scouted]


def _require_count(count: int) -> None:
    if count < 1:
        raise InputError(f"{count} frames cannot be fitted. Ask for at least 1.")


def _allowed(capture: "Capture", camera: Camera, barred: Collection[int]) -> np.ndarray:
    # The allowance is for a pose that has been through a text file.
    allowed = capture.has_depth & (np.abs(capture.poses - camera.world_from_camera).max((1, 2)) > 1e-5)
    allowed &= ~np.isin(np.arange(len(allowed)), list(barred))
    if not allowed.any():
        raise InputError(
            f"{capture.path} has no frame to predict from: each lacks depth, is barred, or has the query's own pose. "
            "Name the frames to fit with --inputs."
        )
    return allowed


def _pose_features(poses: np.ndarray, depth_m: float) -> np.ndarray:
    """Where each camera stands and what it looks at, in depths. Cameras that see alike lie close together."""
    places = poses[:, :3, 3] / depth_m
    return np.c_[places, places + poses[:, :3, 2]]


@dataclass(frozen=True, eq=False)
class _Cloud:
    points_m: np.ndarray  # (_POINTS, 3) in the world
    areas_m2: np.ndarray  # of measured surface that each point stands for, facing its camera
    median_depth_m: float


class _Chooser:
    """Holds what has been read of a capture, for as long as one plan takes."""

    def __init__(self, capture: "Capture", readable: np.ndarray) -> None:
        self._capture, self.poses = capture, np.asarray(capture.poses)
        self.appeal = np.where(capture.has_color, 1.0, 0.8)
        self.cloud = lru_cache(256)(self._read_cloud)
        with_depth = np.flatnonzero(readable)
        for tries in (3, 16):
            clouds = {index: cloud for index in evenly(with_depth, tries) if (cloud := self.cloud(index))}
            if clouds:
                break
        else:
            raise InputError(f"{capture.path} has no frame with valid depth to fit. `depthcast check` says more.")
        self.scouted = next(iter(clouds))
        self.typical_depth_m = float(np.median([cloud.median_depth_m for cloud in clouds.values()]))
        self._features = _pose_features(self.poses, self.typical_depth_m)

    def choose(self, cameras: Sequence[Camera], allowed: np.ndarray, count: int) -> list[int]:
        grids = [resized_camera(camera, *_GRID) for camera in cameras]
        wanted = _pose_features(np.stack([grid.world_from_camera for grid in grids]), self.typical_depth_m)
        candidates = np.flatnonzero(allowed)
        candidates = candidates[np.argsort(cdist(self._features[candidates], wanted).mean(1), kind="stable")]
        # The nearest all count. The rest are thinned, so that a long pause cannot crowd out every other view.
        pool = np.r_[candidates[: _POOL // 2], evenly(candidates[_POOL // 2 :], _POOL // 2)].astype(int)

        scouts = self._with_depth(pool[:_SCOUTS])
        hopes = np.hstack([self._hoped_worth(grid, pool, scouts) for grid in grids])
        shortlist = self._with_depth(pool[_cover(hopes, _SHORTLIST * count)]) | scouts
        shortlist = shortlist or self._with_depth(np.array(evenly(candidates, _SHORTLIST * count)))
        if not shortlist:
            raise InputError(
                f"{self._capture.path} has no valid depth in the frames around the query. "
                "Name the frames to fit with --inputs."
            )
        indices = pool[np.isin(pool, list(shortlist))] if scouts else np.array(list(shortlist))
        worth = np.hstack([self._seen_worth(grid, indices, [shortlist[i] for i in indices]) for grid in grids])
        return sorted(indices[_cover(worth, count)].tolist())

    def _read_cloud(self, index: int) -> _Cloud | None:
        depth_m = self._capture.depth(index)
        if depth_m is None:
            return None
        small = thumbnail(depth_m, self._capture.camera(index))
        if not small.depth_m.any():
            return None
        points_m, pose = small.points(_POINTS), self.poses[index]
        areas_m2 = points_m[:, 2] ** 2 * np.count_nonzero(small.depth_m) / (_POINTS * small.K[0, 0] * small.K[1, 1])
        return _Cloud(points_m @ pose[:3, :3].T + pose[:3, 3], areas_m2, float(np.median(points_m[:, 2])))

    def _with_depth(self, indices: np.ndarray) -> dict[int, _Cloud]:
        return {index: cloud for index in indices.tolist() if (cloud := self.cloud(index))}

    def _hoped_worth(self, grid: Camera, pool: np.ndarray, scouts: dict[int, _Cloud]) -> np.ndarray:
        """(frames, cells) worth if nothing were hidden, with one frame's intrinsics standing for all."""
        depths_m = np.full(grid.width * grid.height, np.inf)
        for cloud in scouts.values():
            depths_m = np.minimum(depths_m, _cells(cloud, grid)[1])
        known = np.isfinite(depths_m)
        depths_m[~known] = np.median(depths_m[known]) if known.any() else self.typical_depth_m
        points_m = _cell_points(grid, depths_m)
        lens = self._capture.camera(int(pool[0]))
        scaled = (points_m - self.poses[pool, None, :3, 3]) @ (self.poses[pool, :3, :3] @ lens.K.T)
        u, v, z = scaled.transpose(2, 0, 1)
        return ((u > 0) & (u < lens.width * z) & (v > 0) & (v < lens.height * z)) * self._worth(grid, pool, points_m)

    def _seen_worth(self, grid: Camera, indices: np.ndarray, clouds: Sequence[_Cloud]) -> np.ndarray:
        """(frames, cells) worth of what each frame has measured of the surface nearest the query."""
        filled, depths_m = (np.stack(each) for each in zip(*(_cells(cloud, grid) for cloud in clouds), strict=True))
        front_m = np.where(filled > 0.5 * filled.max(0), depths_m, np.inf).min(0)
        front_m[np.isinf(front_m)] = self.typical_depth_m
        return filled * (depths_m < 1.3 * front_m) * self._worth(grid, indices, _cell_points(grid, front_m))

    def _worth(self, grid: Camera, indices: np.ndarray, points_m: np.ndarray) -> np.ndarray:
        """A view is worth less from another direction, and much less from further off, where sensors err most."""
        places_m, ranges_m = self.poses[indices, :3, 3], np.linalg.norm(points_m - centre(grid), axis=1)
        angles_rad = np.linalg.norm(places_m - centre(grid), axis=1)[:, None] / ranges_m
        nearness = ranges_m / np.maximum(cdist(places_m, points_m), ranges_m)
        return self.appeal[indices, None] * nearness**3 / (1 + (angles_rad / _HALF_WORTH_RAD) ** 2)


def _cell_points(grid: Camera, depths_m: np.ndarray) -> np.ndarray:
    return (pixel_rays(grid).reshape(-1, 3) * depths_m[:, None]) @ grid.world_from_camera[:3, :3].T + centre(grid)


def _cells(cloud: _Cloud, grid: Camera) -> tuple[np.ndarray, np.ndarray]:
    """For each cell of the query: the share that the cloud fills, and its depth there (infinite where it has none)."""
    u, v, z = project_points(grid, cloud.points_m)
    inside = (z > 1e-9) & (u > -0.5) & (u < grid.width - 0.5) & (v > -0.5) & (v < grid.height - 0.5)
    cells, z = (np.rint(v[inside]) * grid.width + np.rint(u[inside])).astype(int), z[inside]
    areas = cloud.areas_m2[inside] * grid.K[0, 0] * grid.K[1, 1] / z**2
    filled, hits, total_m = (np.bincount(cells, each, grid.width * grid.height) for each in (areas, None, z))
    return np.minimum(filled, 1), np.where(hits > 0, total_m / np.maximum(hits, 1), np.inf)


def _cover(worth: np.ndarray, count: int) -> list[int]:
    """Greedily take rows of (frames, cells) `worth`. A cell gains less from each further view. Ties take the first."""
    held = np.zeros(worth.shape[1])
    taken: list[int] = []
    for _ in range(min(count, len(worth))):
        gains = np.log(held + worth + 0.05).sum(1)
        gains[taken] = -np.inf
        taken.append(int(gains.argmax()))
        held += worth[taken[-1]]
    return taken
