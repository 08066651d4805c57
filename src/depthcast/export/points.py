"""A scene as a coloured point cloud, or as splats."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from depthcast.export.images import as_bytes
from depthcast.geometry.camera import world_points
from depthcast.geometry.view import View, color_or_borrowed
from depthcast.splat.gaussians import Gaussians
from depthcast.splat.ply import local_origin_m, write_ply, write_vertices


def write_points(path: Path, views: Sequence[View], overwrite: bool = False) -> int:
    """Write one point for each valid pixel, in the capture's own frame, and return how many."""
    points_m = np.concatenate([world_points(view.camera, view.depth_m)[view.depth_m > 0] for view in views])
    colors = np.concatenate([as_bytes(color_or_borrowed(view, views))[view.depth_m > 0] for view in views])
    # Point-cloud tools read doubles, so a far scene needs no shift.
    points_m = points_m if local_origin_m(points_m).any() else points_m.astype(np.float32)
    columns = dict(zip(("x", "y", "z", "red", "green", "blue"), (*points_m.T, *colors.T), strict=True))
    write_vertices(path, columns, np.zeros(3), overwrite)
    return len(points_m)


def write_splats(path: Path, gaussians: Gaussians, pad_sh: bool, overwrite: bool) -> list[str]:
    """Returns warnings."""
    if pad_sh:
        gaussians = replace(gaussians, sh=np.pad(gaussians.sh, ((0, 0), (0, 16 - gaussians.sh.shape[1]), (0, 0))))
    write_ply(path, gaussians, overwrite)
    origin_m = local_origin_m(gaussians.means_m)
    warning = (
        f"The scene is too far from the origin for the PLY file's 32-bit positions, so {path} is centred on "
        f"{tuple(origin_m.tolist())} m. depthcast adds that back when it reads the file; other programs do not."
    )
    return [warning] if origin_m.any() else []
