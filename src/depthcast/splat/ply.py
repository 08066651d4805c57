"""The PLY file of 3D Gaussian Splatting, and the PLY plumbing that point clouds share with it."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from depthcast.splat.gaussians import Gaussians
from depthcast.splat.turning import turned
from depthcast.support.atomic import atomic_file
from depthcast.support.errors import InputError, require_known_format
from depthcast.support.limits import MAX_GAUSSIANS
from depthcast.support.ply import read_vertices, write_elements

# Viewers read float32, whose steps reach 0.06 mm at this distance and half a metre at UTM coordinates.
FAR_M = 1000.0
_COMMENT_VERSION = 2
# Opacities of exactly 0 or 1 and scales of 0 have no finite stored form. These stand in, and render the same.
_LOGIT_LIMIT = 20.0
_LEAST_LOG_SCALE = -30.0

_MEANS, _NORMALS = ("x", "y", "z"), ("nx", "ny", "nz")
_DC = ("f_dc_0", "f_dc_1", "f_dc_2")
_SCALES = ("scale_0", "scale_1", "scale_2")
_ROTATION = ("rot_0", "rot_1", "rot_2", "rot_3")


def local_origin_m(points_m: np.ndarray) -> np.ndarray:
    """What to subtract before points become float32: zero, or whole metres for a scene far from the origin."""
    middle_m = np.median(points_m, axis=0) if len(points_m) else np.zeros(3)
    return np.round(middle_m) if np.abs(middle_m).max() > FAR_M else np.zeros(3)


def write_vertices(
    path: Path, columns: Mapping[str, np.ndarray], origin_m: np.ndarray, overwrite: bool, turn: np.ndarray | None = None
) -> None:
    """Write a binary little-endian PLY file with one property a column, in the columns' own types."""
    # No comment unless it is needed, since the simplest viewers cannot skip one.
    comments = [f"depthcast 1 origin_m {' '.join(map(str, origin_m))}"] if origin_m.any() else []
    if turn is not None:
        comments.append(f"depthcast 2 upright_from_world {' '.join(map(str, turn.ravel()))}")
    with atomic_file(Path(path), overwrite=overwrite) as file:
        write_elements(file, {"vertex": columns}, comments)


def write_ply(
    path: str | Path, gaussians: Gaussians, overwrite: bool = False, upright_from_world: np.ndarray | None = None
) -> None:
    """Write the standard layout: turned, and then relative to `local_origin_m`. `read_ply` undoes both."""
    gaussians = tamed(gaussians, f"{path} cannot be written")
    if upright_from_world is not None:
        gaussians = turned(gaussians, upright_from_world)
    origin_m = local_origin_m(gaussians.means_m)
    rest_count = 3 * (gaussians.sh.shape[1] - 1)
    groups = {
        _MEANS: gaussians.means_m - origin_m,
        _NORMALS: np.zeros((len(gaussians), 3), np.float32),
        _DC: gaussians.sh[:, 0],
        _rest_names(rest_count): gaussians.sh[:, 1:].transpose(0, 2, 1).reshape(len(gaussians), rest_count),
        ("opacity",): gaussians.opacity_logits[:, None],
        _SCALES: gaussians.log_scales,
        _ROTATION: gaussians.quats_wxyz,
    }
    columns = {
        name: values[:, column].astype(np.float32, copy=False)
        for names, values in groups.items()
        for column, name in enumerate(names)
    }
    write_vertices(Path(path), columns, origin_m, overwrite, upright_from_world)


def read_ply(path: str | Path) -> Gaussians:
    """Read by property name: any order, byte order or number type, with or without normals."""
    rows, comments = read_vertices(Path(path), MAX_GAUSSIANS)
    present = set(rows.dtype.names or ())
    rest_count = sum(name.startswith("f_rest_") for name in present)
    rest = _rest_names(rest_count)
    if missing := [name for name in (*_MEANS, *_DC, *rest, "opacity", *_SCALES, *_ROTATION) if name not in present]:
        raise InputError(
            f"{path} is not a file of Gaussian splats: its vertices lack {', '.join(missing)}. "
            "Pass an uncompressed 3DGS PLY file, not a mesh or a point cloud."
        )
    if rest_count not in (0, 9, 24, 45):
        raise InputError(
            f"{path} has {rest_count} f_rest properties. Export it with harmonics of degree 0 to 3 (0, 9, 24 or 45)."
        )

    def stacked(names: tuple[str, ...], dtype: type = np.float32) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.stack([rows[name] for name in names], axis=1).astype(dtype)

    sh = stacked(_DC)[:, None]
    if rest:
        sh = np.concatenate([sh, stacked(rest).reshape(len(rows), 3, rest_count // 3).transpose(0, 2, 1)], axis=1)
    gaussians = Gaussians(
        means_m=stacked(_MEANS, np.float64) + _noted(comments, "origin_m", np.zeros(3), path),
        quats_wxyz=stacked(_ROTATION),
        log_scales=stacked(_SCALES),
        opacity_logits=stacked(("opacity",))[:, 0],
        sh=np.ascontiguousarray(sh),
    )
    turn = _noted(comments, "upright_from_world", np.eye(3), path)
    if not np.allclose(turn @ turn.T, np.eye(3), atol=1e-6) or np.linalg.det(turn) < 0:
        raise InputError(f"{path} has a damaged upright_from_world comment, which is no rotation. Export it again.")
    gaussians = tamed(gaussians, f"{path} cannot be used")
    return gaussians if np.array_equal(turn, np.eye(3)) else turned(gaussians, turn.T)


def _rest_names(count: int) -> tuple[str, ...]:
    return tuple(f"f_rest_{index}" for index in range(count))


def _noted(comments: list[str], name: str, default: np.ndarray, path: str | Path) -> np.ndarray:
    for comment in comments:
        if not (match := re.fullmatch(r"depthcast (\d{1,9}) (\S*)(.*)", comment)):
            continue
        require_known_format(path, int(match[1]), _COMMENT_VERSION)
        try:
            if match[2] not in ("origin_m", "upright_from_world"):
                raise ValueError
            if match[2] == name:
                return np.array(match[3].split(), float).reshape(default.shape)
        except ValueError:
            raise InputError(f"{path} has a damaged comment, {comment!r}. Export it again.") from None
    return default


def tamed(gaussians: Gaussians, complaint: str) -> Gaussians:
    """Give infinite logits and log scales finite stand-ins, and quaternions unit length. A zero one turns nothing."""
    quats = gaussians.quats_wxyz.astype(np.float64)
    quats[~quats.any(axis=1)] = (1, 0, 0, 0)
    lengths = np.linalg.norm(quats, axis=1, keepdims=True)
    with np.errstate(invalid="ignore"):
        quats /= np.where(np.abs(lengths - 1) < 1e-6, 1, lengths)  # unit ones come back bit for bit
    result = Gaussians(
        means_m=gaussians.means_m,
        quats_wxyz=quats.astype(np.float32),
        log_scales=np.maximum(gaussians.log_scales, np.float32(_LEAST_LOG_SCALE)),
        opacity_logits=np.clip(gaussians.opacity_logits, np.float32(-_LOGIT_LIMIT), np.float32(_LOGIT_LIMIT)),
        sh=gaussians.sh,
    )
    for name, values in result.arrays().items():
        if not np.isfinite(values).all():
            row = np.argwhere(~np.isfinite(values))[0, 0]
            raise InputError(f"{complaint}: {name} is not finite at Gaussian {row}. Remove such Gaussians first.")
    return result
