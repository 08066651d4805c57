"""Which of a scene's views serve a query, and which one a full scene misses least."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from depthcast.geometry.camera import Camera, camera_distance, pixel_rays, relative_pose
from depthcast.geometry.sampling import even_sample
from depthcast.geometry.view import View

_GRID, _SAMPLES = 10, 700
_POINTS: WeakKeyDictionary[View, np.ndarray] = WeakKeyDictionary()


def _points_m(view: View) -> np.ndarray:
    """(N, 3) an even sample of the view's surface, in its camera's frame."""
    if view not in _POINTS:
        measured = np.flatnonzero(view.depth_m)
        at = np.unravel_index(even_sample(measured, min(_SAMPLES, len(measured))), view.depth_m.shape)
        _POINTS[view] = pixel_rays(view.camera)[at] * view.depth_m[at][:, None]
    return _POINTS[view]


def best_views(views: Sequence[View], query: Camera, count: int) -> list[View]:
    """`count` views, in their own order: each in turn the one that adds most to what the query sees."""
    if len(views) <= count:
        return list(views)
    worth = np.zeros((len(views), _GRID, _GRID))
    for cells, view in zip(worth, views, strict=True):
        pose, points_m = relative_pose(query, view.camera), _points_m(view)
        points = (points_m @ pose[:3, :3].T + pose[:3, 3]) @ query.K.T
        points = points[points[:, 2] > 0]
        at = np.floor((points[:, :2] / points[:, 2:] + 0.5) / (query.width, query.height) * _GRID)
        columns, rows = at[((at >= 0) & (at < _GRID)).all(1)].astype(int).T
        cells[rows, columns] = 1
        cells[:] = (cells + 1e-3) / (0.3 + camera_distance(query, view.camera, float(points_m[:, 2].mean())))
    need = np.ones((_GRID, _GRID))
    chosen: list[int] = []
    for _ in range(count):
        gains = (worth * need).sum((1, 2))
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        need[worth[chosen[-1]] > 0.01] *= 0.25
    return [views[index] for index in sorted(chosen)]


def most_redundant(cameras: Sequence[Camera], scale_m: float) -> int:
    """The older of the two cameras that are most alike."""
    poses = np.array([camera.world_from_camera for camera in cameras])
    places = np.c_[(poses[:, :3, 3] - poses[0, :3, 3]) / scale_m, poses[:, :3, 2]]
    gaps = ((places[:, None] - places) ** 2).sum(-1)
    gaps[np.tril_indices(len(gaps))] = np.inf
    return int(gaps.argmin()) // len(gaps)
