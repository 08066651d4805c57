"""Choose the frames to fit, out of a capture of any length.

Poses alone give a shortlist. Only its depth images are read, to see what each really shows of the query.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial.distance import cdist

from depthcast.geometry.camera import Camera, resized_camera
from depthcast.geometry.sampling import evenly
from depthcast.mapping.coverage import GRID, Cloud, cell_points, cells, cover, seen_worth, viewpoints, worth
from depthcast.support.errors import InputError

if TYPE_CHECKING:
    from depthcast.captures.capture import Capture

_SCOUTS = 4  # frames read first, to learn roughly what the query looks at
_SHORTLIST = 3  # frames read for each one chosen
_POOL = 600  # frames whose poses are weighed in full
# Queries share a fit within this `viewpoints` distance: about 9° of turn, or a step of 11% of the depth.
_SHARING = 0.16
_NEIGHBOURS = 2  # of the frames that near, so many are always among a query's inputs
_OPEN_GROUPS = 3  # the latest, so that a video's even frames can share its odd ones
# Poses drift, so a frame from another time than the query's is worth less: down to this share, over so many frames.
_OTHER_TIME, _SAME_TIME_FRAMES = 0.1, 5


def plan_path(
    capture: "Capture", cameras: Sequence[Camera], count: int = 7, barred: Sequence[Collection[int]] | None = None
) -> list[tuple[list[int], list[int]]]:
    """The fits that serve a path: (frames to fit, positions in `cameras`). Neighbours on the path share one.

    `barred` holds, for each camera, the frames that it must not be predicted from. A frame at a camera's very pose
    is never among its inputs.
    """
    _require_count(count)
    if not cameras:
        return []
    bars = barred or [()] * len(cameras)
    chooser = _Chooser(capture, _allowed(capture, cameras[0], bars[0]))
    poses = np.stack([camera.world_from_camera for camera in cameras])
    features = viewpoints(poses, chooser.typical_depth_m)
    groups: list[_Group] = []
    for position, camera in enumerate(cameras):
        allowed = _allowed(capture, camera, bars[position])
        own = _Group([position], allowed, chooser.neighbours(camera, allowed, min(count // 2, _NEIGHBOURS)))
        for group in groups[-_OPEN_GROUPS:]:
            if np.linalg.norm(features[position] - features[group.positions[0]]) < _SHARING and group.take(own, count):
                break
        else:
            groups.append(own)

    plan: dict[tuple[int, ...], list[int]] = {}
    for group in groups:
        inputs = chooser.choose([cameras[each] for each in evenly(np.array(group.positions), 3)], group, count)
        plan.setdefault(tuple(inputs), []).extend(group.positions)
    return [(list(inputs), sorted(positions)) for inputs, positions in plan.items()]


def choose_for_capture(capture: "Capture", count: int) -> list[int]:
    """Up to `count` frames, in order, such that every frame of the capture has one that looks much like it."""
    _require_count(count)
    chooser = _Chooser(capture, capture.has_depth)
    pool = np.array(evenly(np.flatnonzero(capture.has_depth), max(_POOL, 2 * count)))
    features = viewpoints(chooser.poses[pool], chooser.typical_depth_m)
    likeness = 1 / (1 + cdist(features, features, "sqeuclidean") / 0.3**2)
    best = np.zeros(len(pool))
    chosen: list[int] = []
    untried = np.ones(len(pool), bool)
    for _ in range(min(len(pool), _SHORTLIST * count)):
        gains = chooser.appeal[pool] * np.maximum(likeness - best, 0).sum(1)
        # Where a fixed camera leaves nothing to gain, the frame furthest in time from those chosen is next.
        gains += 1e-9 * np.abs(pool[:, None] - np.array(chosen or [0])).min(1)
        pick = int(np.where(untried, gains, -1).argmax())
        untried[pick] = False
        if chooser.cloud(int(pool[pick])) is not None:
            chosen.append(int(pool[pick]))
            best = np.maximum(best, likeness[pick])
        if len(chosen) == count:
            break
    return sorted(chosen) or [chooser.scouted]


@dataclass
class _Group:
    """Queries that share a fit."""

    positions: list[int]
    allowed: np.ndarray
    needed: set[int]  # each query's nearest frames

    def take(self, other: "_Group", count: int) -> bool:
        """Merge, unless that would cost a query its nearest frames, or leave too few to choose from."""
        allowed, needed = self.allowed & other.allowed, self.needed | other.needed
        enough = allowed.sum() >= min(2 * count, max(self.allowed.sum(), other.allowed.sum()))
        if not enough or len(needed) > count - count // 3 or not allowed[list(needed)].all():
            return False
        self.positions, self.allowed, self.needed = self.positions + other.positions, allowed, needed
        return True


def _require_count(count: int) -> None:
    if count < 1:
        raise InputError(f"{count} frames cannot be fitted. Ask for at least 1.")


def _at_pose(poses: np.ndarray, camera: Camera) -> np.ndarray:
    """The allowance is for a pose that has been through a text file."""
    return np.abs(poses - camera.world_from_camera).max((1, 2)) <= 1e-5


def _allowed(capture: "Capture", camera: Camera, barred: Collection[int]) -> np.ndarray:
    allowed = capture.has_depth & ~_at_pose(capture.poses, camera)
    allowed &= ~np.isin(np.arange(len(allowed)), list(barred))
    if not allowed.any():
        raise InputError(
            f"{capture.path} has no frame to predict from: each lacks depth, is barred, or has the query's own pose. "
            "Name the frames to fit with --inputs."
        )
    return allowed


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
        self._features = viewpoints(self.poses, self.typical_depth_m)

    def neighbours(self, camera: Camera, allowed: np.ndarray, count: int) -> set[int]:
        """The nearest frames, if they are near at all. For a frame's own camera, those are the nearest in time."""
        distances = np.linalg.norm(self._features - viewpoints(camera.world_from_camera, self.typical_depth_m), axis=1)
        near = np.flatnonzero(allowed & (distances < _SHARING))
        order = np.lexsort((distances[near], self._frames_apart(camera)[near]))
        return set(near[order[:count]].tolist())

    def _frames_apart(self, camera: Camera) -> np.ndarray:
        """Each frame's distance in the capture from the one with this camera; 0 if there is none."""
        own = np.flatnonzero(_at_pose(self.poses, camera))
        return np.abs(np.arange(len(self.poses)) - own[0]) if len(own) else np.zeros(len(self.poses), int)

    def choose(self, cameras: Sequence[Camera], group: _Group, count: int) -> list[int]:
        apart = np.min([self._frames_apart(camera) for camera in cameras], axis=0)
        appeal = self.appeal * (_OTHER_TIME + (1 - _OTHER_TIME) / (1 + (apart / _SAME_TIME_FRAMES) ** 2))
        grids = [resized_camera(camera, *GRID) for camera in cameras]
        wanted = viewpoints(np.stack([grid.world_from_camera for grid in grids]), self.typical_depth_m)
        candidates = np.flatnonzero(group.allowed)
        candidates = candidates[np.argsort(cdist(self._features[candidates], wanted).mean(1), kind="stable")]
        # The nearest all count. The rest are thinned, so that a long pause cannot crowd out every other view.
        pool = np.r_[candidates[: _POOL // 2], evenly(candidates[_POOL // 2 :], _POOL // 2)].astype(int)

        scouts = self._with_depth(pool[:_SCOUTS])
        hopes = np.hstack([self._hoped_worth(grid, pool, scouts) for grid in grids])
        shortlist = self._with_depth(pool[cover(appeal[pool, None] * hopes, _SHORTLIST * count)]) | scouts
        shortlist |= self._with_depth(np.array(sorted(group.needed), int))
        shortlist = shortlist or self._with_depth(np.array(evenly(candidates, _SHORTLIST * count)))
        if not shortlist:
            raise InputError(
                f"{self._capture.path} has no valid depth in the frames around the query. "
                "Name the frames to fit with --inputs."
            )
        indices = candidates[np.isin(candidates, list(shortlist))]
        seen = np.hstack([seen_worth([shortlist[i] for i in indices], grid) for grid in grids])
        needed = np.flatnonzero(np.isin(indices, list(group.needed))).tolist()
        return sorted(indices[cover(appeal[indices, None] * seen, count, needed)].tolist())

    def _read_cloud(self, index: int) -> Cloud | None:
        depth_m = self._capture.depth(index)
        return Cloud.of(depth_m, self._capture.camera(index)) if depth_m is not None and depth_m.any() else None

    def _with_depth(self, indices: np.ndarray) -> dict[int, Cloud]:
        return {index: cloud for index in indices.tolist() if (cloud := self.cloud(index))}

    def _hoped_worth(self, grid: Camera, pool: np.ndarray, scouts: dict[int, Cloud]) -> np.ndarray:
        """(frames, cells) worth if nothing were hidden, with one frame's intrinsics standing for all."""
        depths_m = cells([*scouts.values()], grid)[1].min(0) if scouts else np.full(grid.width * grid.height, np.inf)
        known = np.isfinite(depths_m)
        depths_m[~known] = np.median(depths_m[known]) if known.any() else self.typical_depth_m
        points_m = cell_points(grid, depths_m)
        lens = self._capture.camera(int(pool[0]))
        scaled = (points_m - self.poses[pool, None, :3, 3]) @ (self.poses[pool, :3, :3] @ lens.K.T)
        u, v, z = scaled.transpose(2, 0, 1)
        in_view = (u > 0) & (u < lens.width * z) & (v > 0) & (v < lens.height * z)
        return in_view * worth(self.poses[pool], grid, points_m)
