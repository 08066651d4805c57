"""Which of a scene's views serve a query, and which one a full scene misses least."""

from collections.abc import Sequence

import numpy as np

from depthcast.geometry.camera import Camera, relative_pose
from depthcast.readout.consensus import Weighting, camera_distance
from depthcast.readout.surfels import Surfels

_GRID = 10


def serving(sources: Sequence[Surfels], query: Camera, count: int) -> list[int]:
    """The indices of `count` views, in order: each in turn the one that adds most to what the query sees."""
    if len(sources) <= count:
        return list(range(len(sources)))
    worth = np.zeros((len(sources), _GRID, _GRID))
    for cells, source in zip(worth, sources, strict=True):
        if not len(source.points_m):
            continue
        pose = relative_pose(query, source.view.camera)
        points = (source.points_m @ pose[:3, :3].T + pose[:3, 3]) @ query.K.T
        points = points[points[:, 2] > 0]
        at = np.floor((points[:, :2] / points[:, 2:] + 0.5) / (query.width, query.height) * _GRID)
        columns, rows = at[((at >= 0) & (at < _GRID)).all(1)].astype(int).T
        cells[rows, columns] = 1
        scale_m = float(source.points_m[:, 2].mean())
        cells[:] = (cells + 1e-3) / (0.3 + camera_distance(query, source.view.camera, scale_m, Weighting()))
    need = np.ones((_GRID, _GRID))
    chosen: list[int] = []
    for _ in range(count):
        gains = (worth * need).sum((1, 2))
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        need[worth[chosen[-1]] > 0.01] *= 0.25
    return sorted(chosen)


def most_redundant(cameras: Sequence[Camera], scale_m: float) -> int:
    """The older of the two cameras that are most alike."""
    poses = np.array([camera.world_from_camera for camera in cameras])
    places = np.c_[(poses[:, :3, 3] - poses[0, :3, 3]) / scale_m, poses[:, :3, 2]]
    gaps = ((places[:, None] - places) ** 2).sum(-1)
    gaps[np.tril_indices(len(gaps))] = np.inf
    return int(gaps.argmin()) // len(gaps)
