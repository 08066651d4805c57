"""Gaussians from another encoder, as TTT's starting state."""

import math
import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from depthcast.splat.gaussians import Gaussians
from depthcast.splat.ply import read_ply
from depthcast.support.arrays import npy_header, read_array
from depthcast.support.errors import InputError, LimitError
from depthcast.support.limits import MAX_GAUSSIANS

_SHAPES = {"means": "(N, 3)", "covariances": "(N, 3, 3)", "harmonics": "(N, 3, K)", "opacities": "(N,)"}
_LEAST_SCALE_M = 1e-10  # DepthSplat's own floor; a flat Gaussian has no finite log scale without one
_OPACITY_MARGIN = 1e-6
# Asymmetry and negative eigenvalues up to this share of the largest entry are rounding, as from bfloat16.
_ROUNDING = 0.02
_CHUNK = 1 << 18
_MAX_VALUES = MAX_GAUSSIANS * 3 * 16


def as_gaussians(source: Any) -> Gaussians:
    """Convert a mapping or an object with the fields below, a .npz file of them, or a 3DGS .ply file.

    Each field is a NumPy array or a torch tensor in the world frame, and may have a leading batch axis of 1.
        means: (N, 3) metres.
        covariances: (N, 3, 3) square metres. Their eigenvectors become the Gaussians' axes.
        harmonics: (N, 3, K) as DepthSplat has them, or (N, K, 3), with K = 1, 4, 9 or 16.
        opacities: (N,) or (N, 1) in [0, 1].
    """
    if isinstance(source, Gaussians):
        return source
    if not isinstance(source, str | os.PathLike):
        return _converted(source, "gaussians")
    path = Path(source)
    if path.suffix.lower() == ".npz":
        return _converted(_read_npz(path), str(path))
    if path.suffix.lower() != ".ply":
        raise InputError(f"{path} is not a .npz or .ply file. Save {', '.join(_SHAPES)} with numpy.savez.")
    gaussians = read_ply(path)
    _check_count(len(gaussians), str(path))
    return gaussians


def _converted(source: Any, label: str) -> Gaussians:
    found = {name: source.get(name) if isinstance(source, Mapping) else getattr(source, name, None) for name in _SHAPES}
    if missing := [f"{name} {_SHAPES[name]}" for name, value in found.items() if value is None]:
        raise InputError(f"{label} lacks {', '.join(missing)}. Pass all of {', '.join(_SHAPES)}.")
    arrays = _in_shape({name: _numbers(value, f"{label}: {name}") for name, value in found.items()}, label)
    for name, array in arrays.items():
        with np.errstate(over="ignore"):
            usable = np.isfinite(array.astype(np.float32, copy=False))
        if not usable.all():
            row = np.argwhere(~usable)[0, 0]
            raise InputError(f"{label}: {name} is not finite at Gaussian {row}. Remove such Gaussians first.")
    opacities = arrays["opacities"].astype(np.float64)
    if opacities.min() < -1e-3 or opacities.max() > 1 + 1e-3:
        raise InputError(
            f"{label}: opacities run from {opacities.min():.3g} to {opacities.max():.3g}, not within [0, 1]. "
            "If they are logits, apply the sigmoid."
        )
    opacities = opacities.clip(_OPACITY_MARGIN, 1 - _OPACITY_MARGIN)
    quats_wxyz, log_scales = _eigenbases(arrays["covariances"], label)
    return Gaussians(
        means_m=np.array(arrays["means"], np.float64, order="C"),
        quats_wxyz=quats_wxyz,
        log_scales=log_scales,
        opacity_logits=np.log(opacities / (1 - opacities)).astype(np.float32),
        sh=np.array(arrays["harmonics"].transpose(0, 2, 1), np.float32, order="C"),
    )


def _numbers(value: Any, label: str) -> np.ndarray:
    try:
        if hasattr(value, "detach"):  # a torch tensor, on any device; NumPy has no bfloat16
            value = value.detach().cpu()
            value = (value.float() if value.element_size() < 4 else value).numpy()
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        array = np.array(None)
    if array.dtype.kind not in "uif":
        raise InputError(f"{label} is not an array of real numbers. Pass a NumPy array or a dense torch tensor.")
    return array


def _in_shape(arrays: dict[str, np.ndarray], label: str) -> dict[str, np.ndarray]:
    """Drop the batch axis, and bring the other layouts that cannot be mistaken to the one in `_SHAPES`."""
    means = arrays["means"]
    if means.ndim not in (2, 3):
        raise InputError(f"{label}: means has the shape {means.shape}. Pass (N, 3).")
    if means.ndim == 3 and len(means) != 1:
        raise InputError(f"{label} holds a batch of {len(means)} scenes. Pass one, by indexing every field alike.")
    count = means.shape[-2]
    _check_count(count, label)
    shaped = {}
    for name, given in arrays.items():
        array = given[0] if means.ndim == 3 and given.shape[:1] == (1,) else given
        wanted = {"means": (count, 3), "covariances": (count, 3, 3), "opacities": (count,)}.get(name)
        if name == "opacities" and array.shape == (count, 1):
            array = array[:, 0]
        if name == "harmonics" and array.ndim == 3:
            array = array if array.shape[1] == 3 else array.transpose(0, 2, 1)
            wanted = (count, 3, array.shape[2])
        if array.shape != wanted:
            raise InputError(f"{label}: {name} has the shape {given.shape}. Pass {_SHAPES[name]}, with N = {count}.")
        shaped[name] = array
    if (terms := shaped["harmonics"].shape[2]) not in (1, 4, 9, 16):
        raise InputError(
            f"{label}: harmonics has {terms} terms a channel. Keep the first 1, 4, 9 or 16, which are degrees 0 to 3."
        )
    return shaped


def _check_count(count: int, label: str) -> None:
    if count == 0:
        raise InputError(f"{label} holds no Gaussians. Pass at least one.")
    if count > MAX_GAUSSIANS:
        raise LimitError(f"{label} holds {count:,} Gaussians, past the limit of {MAX_GAUSSIANS:,}. Crop the scene.")


def _eigenbases(covariances: np.ndarray, label: str) -> tuple[np.ndarray, np.ndarray]:
    """Unit quaternions and log standard deviations."""
    quats_wxyz, log_scales = np.empty((len(covariances), 4), np.float32), np.empty((len(covariances), 3), np.float32)
    for start in range(0, len(covariances), _CHUNK):
        rows = slice(start, start + _CHUNK)
        given = covariances[rows].astype(np.float64)
        symmetric = (given + given.transpose(0, 2, 1)) / 2
        variances, axes = np.linalg.eigh(symmetric)
        # The absolute term covers float16, whose least step is 6e-8.
        slack = _ROUNDING * np.abs(given).max(axis=(1, 2)) + 2e-7
        wrong = (variances[:, 0] < -slack) | (np.abs(given - symmetric).max(axis=(1, 2)) > slack)
        if wrong.any():
            raise InputError(
                f"{label}: the covariance of Gaussian {start + wrong.argmax()} is not symmetric and positive "
                "semi-definite. Pass R·diag(scale²)·Rᵀ, not a rotation or a factor of it."
            )
        axes[np.linalg.det(axes) < 0, :, 0] *= -1
        quats_wxyz[rows] = np.roll(Rotation.from_matrix(axes).as_quat(), 1, axis=1)
        log_scales[rows] = 0.5 * np.log(np.maximum(variances, _LEAST_SCALE_M**2))
    return quats_wxyz, log_scales


def _read_npz(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            present = [name for name in _SHAPES if f"{name}.npy" in archive.namelist()]
            return {name: _read_member(archive, name, path) for name in present}
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}. Check the path.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is damaged or not a .npz file ({error}). Save it again with numpy.savez.") from None


def _read_member(archive: zipfile.ZipFile, name: str, path: Path) -> np.ndarray:
    with archive.open(f"{name}.npy") as file:
        shape, dtype = npy_header(file)
        if dtype.kind not in "uif":
            raise InputError(f"{path}: {name} is not an array of real numbers. Save plain float arrays.")
        if max(shape, default=0) > MAX_GAUSSIANS or math.prod(shape) > _MAX_VALUES:
            raise LimitError(
                f"{path}: {name} has the shape {shape}, past the limit of {MAX_GAUSSIANS:,} Gaussians. Crop the scene."
            )
        return read_array(file, archive.getinfo(f"{name}.npy").file_size)
