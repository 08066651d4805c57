"""Niantic's SPZ file, in version 3: one gzip stream, which readers of version 4 open too."""

import gzip
import struct
import zlib
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import expit, logit

from depthcast.splat.gaussians import Gaussians, spatial_order
from depthcast.splat.lift import quats_of
from depthcast.splat.ply import local_origin_m, tamed
from depthcast.support.atomic import write_bytes
from depthcast.support.errors import InputError, LimitError
from depthcast.support.limits import MAX_GAUSSIANS

_HEADER = struct.Struct("<4sIIBBBx")  # magic, version, count, SH degree, a position's fractional bits, flags
_MAGIC, _VERSION = b"NGSP", 3
_COLOR_SCALE = 0.15
_MOST_FRACTIONAL_BITS = 16
_QUAT_STEPS = 511 * 2**0.5
_OTHERS = np.array([[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]])  # by the largest of x, y, z and w
_HALF_TURNS = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])

# Values are rounded more coarsely than the format needs, as far as no picture shows it, so that gzip can shorten them.
_POSITION_STEP = 0.3  # in the Gaussian's middle σ
_QUAT_STEP, _NEEDLE = (32, 64), np.log(3)  # for one that is so much longer than it is wide, and for the others
_SCALE_STEP, _ALPHA_STEP, _SH_STEP = 4, 17, 4


def write_spz(path: str | Path, gaussians: Gaussians, overwrite: bool = False) -> None:
    """Means are stored relative to `local_origin_m`, which the format cannot record. Their order is not kept."""
    gaussians = tamed(gaussians, f"{path} cannot be written")
    gaussians = gaussians.subset(spatial_order(gaussians.means_m))
    (bits, positions), (log_scales, rotations) = _packed_positions(gaussians), _packed_shapes(gaussians)
    parts = (
        _HEADER.pack(_MAGIC, _VERSION, len(gaussians), round(gaussians.sh.shape[1] ** 0.5) - 1, bits, 0),
        positions.tobytes(),
        _bytes(255 * expit(gaussians.opacity_logits), np.where(gaussians.opacity_logits > -1, _ALPHA_STEP, 4)),
        _bytes(255 * (0.5 + _COLOR_SCALE * gaussians.sh[:, 0])),
        _bytes(16 * (log_scales + 10), _SCALE_STEP),
        rotations.tobytes(),
        _bytes(128 * (gaussians.sh[:, 1:] + 1), _SH_STEP),
    )
    write_bytes(Path(path), gzip.compress(b"".join(parts), 7, mtime=0), overwrite=overwrite)


def _bytes(values: np.ndarray, step: np.ndarray | int = 1) -> bytes:
    return np.clip(np.rint(values / step) * step, 0, 255).astype(np.uint8).tobytes()


def _packed_positions(gaussians: Gaussians) -> tuple[int, np.ndarray]:
    """The fractional bits, and (N, 3, 3) bytes of 24-bit fixed point."""
    means_m = gaussians.means_m - local_origin_m(gaussians.means_m)
    steps_m = _POSITION_STEP * np.exp(np.median(gaussians.log_scales, 1))
    finest_m = max(np.quantile(np.append(steps_m, 1), 0.05), np.abs(means_m).max(initial=0) / 2**21)
    bits = int(np.clip(np.ceil(-np.log2(finest_m)), 0, _MOST_FRACTIONAL_BITS))
    steps = 2 ** np.clip(np.floor(np.log2(steps_m) + bits), 0, 8)[:, None]
    fixed = np.clip(np.rint(means_m * 2**bits / steps) * steps, -(2**23), 2**23 - 1).astype("<i4")
    return bits, fixed.view(np.uint8).reshape(-1, 3, 4)[..., :3]


def _packed_shapes(gaussians: Gaussians) -> tuple[np.ndarray, np.ndarray]:
    """The log scales in falling order, which makes them more alike, and the rotations that go with that order.

    A rotation is which of x, y, z and w is largest, and then a sign and nine bits for each of the others.
    """
    order = np.argsort(-gaussians.log_scales, 1, kind="stable")
    log_scales = np.take_along_axis(gaussians.log_scales, order, 1)
    axes = np.take_along_axis(Rotation.from_quat(gaussians.quats_wxyz[:, [1, 2, 3, 0]]).as_matrix(), order[:, None], 2)
    axes[..., 2] = np.cross(axes[..., 0], axes[..., 1])
    # Half a turn about an axis changes nothing, and the one that gives the largest trace makes w the largest.
    axes *= _HALF_TURNS[(np.diagonal(axes, 0, 1, 2) @ _HALF_TURNS.T).argmax(1), None]
    quats, step = quats_of(axes), np.where(log_scales[:, :1] - log_scales[:, 1:2] > _NEEDLE, *_QUAT_STEP)
    steps = np.rint(quats[:, 1:] * np.sign(quats[:, :1]) * _QUAT_STEPS / step).astype(int) * step
    fields = (steps < 0) << 9 | np.minimum(np.abs(steps), 511)
    return log_scales, (3 << 30 | fields @ [1 << 20, 1 << 10, 1]).astype("<u4")


def read_spz(path: str | Path) -> Gaussians:
    """In the file's own axes."""
    try:
        with gzip.open(path) as file:
            magic, version, count, degree, bits, _ = _HEADER.unpack(file.read(_HEADER.size))
            if (magic, version) != (_MAGIC, _VERSION) or degree > 3:
                raise gzip.BadGzipFile(f"it has version {version} and degree {degree}")
            if count > MAX_GAUSSIANS:
                raise LimitError(f"{path} has {count:,} Gaussians, past the limit of {MAX_GAUSSIANS:,}. Crop it.")
            widths = 9, 1, 3, 3, 4, 3 * degree * (degree + 2)
            parts = [np.frombuffer(file.read(count * width), np.uint8).reshape(count, width) for width in widths]
            file.read(1)  # checks the CRC
    except LimitError:
        raise
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise InputError(
            f"{path} cannot be read as an SPZ file of version 3 and degree 0 to 3 ({error}). Convert it to PLY."
        ) from None
    positions, alphas, colors, scales, rotations, rest = parts
    fixed = np.pad(positions.reshape(count, 3, 3), [(0, 0), (0, 0), (1, 0)]).view("<i4")[..., 0] >> 8
    packed = rotations.view("<u4").astype(int)
    fields = packed >> [20, 10, 0]
    others = np.where(fields & 512, -1, 1) * (fields & 511) / _QUAT_STEPS
    quats = np.repeat(np.sqrt(np.maximum(1 - (others**2).sum(1, keepdims=True), 0)), 4, 1)
    np.put_along_axis(quats, _OTHERS[packed[:, 0] >> 30], others, 1)
    sh = np.c_[(colors / 255 - 0.5) / _COLOR_SCALE, rest / 128 - 1].reshape(count, (degree + 1) ** 2, 3)
    arrays = quats[:, [3, 0, 1, 2]], scales / 16 - 10, logit(alphas[:, 0] / 255), sh
    return tamed(Gaussians(fixed / 2.0**bits, *(array.astype(np.float32) for array in arrays)), f"{path} is damaged")
