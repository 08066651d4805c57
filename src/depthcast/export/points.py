"""A scene as a coloured point cloud."""

from collections.abc import Callable, Sequence
from typing import BinaryIO

import numpy as np

from depthcast.export.images import as_bytes
from depthcast.geometry.camera import world_points
from depthcast.geometry.sampling import even_sample
from depthcast.geometry.view import View, color_or_borrowed
from depthcast.splat.ply import local_origin_m
from depthcast.support.ply import write_elements


def measured_points(
    views: Sequence[View], limit: int | None = None, progress: Callable[[float], None] = lambda share: None
) -> tuple[np.ndarray, np.ndarray]:
    """The position and uint8 colour of each valid pixel, or of an even sample of about `limit`."""
    share = min(1, limit / sum(np.count_nonzero(view.depth_m) for view in views)) if limit else 1
    points_m, colors = [], []
    for done, view in enumerate(views):
        progress(done / len(views))
        at = np.flatnonzero(view.depth_m)
        at = at if share == 1 else even_sample(at, int(share * len(at)))
        points_m.append(world_points(view.camera, view.depth_m).reshape(-1, 3)[at])
        colors.append(as_bytes(color_or_borrowed(view, views).reshape(-1, 3)[at]))
    return np.concatenate(points_m), np.concatenate(colors)


def write_points(file: BinaryIO, points_m: np.ndarray, colors: np.ndarray) -> None:
    # Point-cloud tools read doubles, so a far scene needs no shift.
    points_m = points_m if local_origin_m(points_m).any() else points_m.astype(np.float32)
    columns = dict(zip(("x", "y", "z", "red", "green", "blue"), (*points_m.T, *as_bytes(colors).T), strict=True))
    write_elements(file, {"vertex": columns})
