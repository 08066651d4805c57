"""Gaussians as a file for splat viewers."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from depthcast.splat.gaussians import Gaussians
from depthcast.splat.ply import local_origin_m, write_ply


def write_splats(path: Path, gaussians: Gaussians, pad_sh: bool = False) -> list[str]:
    """Returns warnings."""
    if pad_sh:
        gaussians = replace(gaussians, sh=np.pad(gaussians.sh, ((0, 0), (0, 16 - gaussians.sh.shape[1]), (0, 0))))
    write_ply(path, gaussians, overwrite=True)
    origin_m = local_origin_m(gaussians.means_m)
    warning = (
        f"The scene is too far from the origin for the PLY file's 32-bit positions, so {path} is centred on "
        f"{tuple(origin_m.tolist())} m. depthcast adds that back when it reads the file; other programs do not."
    )
    return [warning] if origin_m.any() else []
