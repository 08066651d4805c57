"""A scene's measured pixels as a coloured point cloud."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from depthcast.export.images import as_bytes
from depthcast.geometry.camera import world_points
from depthcast.geometry.view import View, color_or_borrowed
from depthcast.splat.ply import local_origin_m, write_vertices


def write_points(path: Path, views: Sequence[View], overwrite: bool = False) -> int:
    """Write one point for each valid pixel, in the capture's own frame, and return how many."""
    points_m = np.concatenate([world_points(view.camera, view.depth_m)[view.depth_m > 0] for view in views])
    colors = np.concatenate([as_bytes(color_or_borrowed(view, views))[view.depth_m > 0] for view in views])
    # Point-cloud tools read doubles, so a far scene needs no shift.
    points_m = points_m if local_origin_m(points_m).any() else points_m.astype(np.float32)
    columns = dict(zip(("x", "y", "z", "red", "green", "blue"), (*points_m.T, *colors.T), strict=True))
    write_vertices(path, columns, np.zeros(3), overwrite)
    return len(points_m)
