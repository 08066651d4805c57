"""Gaussians as a file for splat viewers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from depthcast.geometry.frame import Frame
from depthcast.scene.scene import Scene, state_of, trusted_frames, views_of
from depthcast.splat.gaussians import Gaussians
from depthcast.splat.ply import local_origin_m, write_ply
from depthcast.splat.spz import write_spz
from depthcast.splat.training.album import frames_of
from depthcast.splat.turning import turned

# A PLY file has the axes of COLMAP's cameras, and an SPZ file those of OpenGL's.
_UP = {".ply": (0, -1, 0), ".spz": (0, 1, 0)}


def frames_to_train_on(scene: Scene, frames: Sequence[Frame] | None = None) -> Sequence[Frame] | None:
    """Of the frames that the scene was fitted to, or else its keyframes. None if it has Gaussians of its own."""
    if state_of(scene).gaussians() is not None:
        return None
    return frames_of(views_of(scene)) if frames is None else trusted_frames(scene, frames)


def write_splats(path: Path, gaussians: Gaussians, pad_sh: bool = False, up: np.ndarray | None = None) -> list[str]:
    """In the format that the suffix names. Given the world's `up`, it stands upright in viewers. Returns warnings."""
    suffix = path.suffix.lower() or ".ply"
    if pad_sh:
        gaussians = gaussians.with_degree(3)
    turn = None if up is None else Rotation.align_vectors([_UP[suffix]], [up])[0].as_matrix()
    if suffix == ".ply":
        write_ply(path, gaussians, overwrite=True, upright_from_world=turn)
    else:
        write_spz(path, gaussians if turn is None else turned(gaussians, turn), overwrite=True)
    origin_m = local_origin_m(gaussians.means_m if turn is None else gaussians.means_m @ turn.T)
    if not origin_m.any():
        return []
    return [
        f"The scene is too far from the origin for the file's positions, so {path} is centred on "
        f"{tuple(origin_m.tolist())} m. Only depthcast adds that back, and only from a PLY file."
    ]
