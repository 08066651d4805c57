"""A scene as a coloured point cloud, or as splats."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from depthcast.export.images import as_bytes
from depthcast.geometry.camera import world_points
from depthcast.geometry.sampling import even_sample
from depthcast.geometry.view import View, color_or_borrowed
from depthcast.splat.gaussians import Gaussians
from depthcast.splat.ply import local_origin_m, write_ply, write_vertices


def measured_points(views: Sequence[View], limit: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The position and uint8 colour of each valid pixel, or of an even sample of about `limit`."""
    share = min(1, limit / sum(np.count_nonzero(view.depth_m) for view in views)) if limit else 1
    points_m, colors = [], []
    for view in views:
        at = np.flatnonzero(view.depth_m)
        at = at if share == 1 else even_sample(at, int(share * len(at)))
        points_m.append(world_points(view.camera, view.depth_m).reshape(-1, 3)[at])
        colors.append(as_bytes(color_or_borrowed(view, views).reshape(-1, 3)[at]))
    return np.concatenate(points_m), np.concatenate(colors)


def write_points(path: Path, points_m: np.ndarray, colors: np.ndarray, overwrite: bool) -> None:
    # Point-cloud tools read doubles, so a far scene needs no shift.
    points_m = points_m if local_origin_m(points_m).any() else points_m.astype(np.float32)
    columns = dict(zip(("x", "y", "z", "red", "green", "blue"), (*points_m.T, *as_bytes(colors).T), strict=True))
    write_vertices(path, columns, np.zeros(3), overwrite)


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
