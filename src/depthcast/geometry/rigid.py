"""Rigid motion. A pose is a 4×4 matrix, and every function takes any leading batch axes.

A twist is a small motion as six numbers: a translation in metres, then a rotation vector.
"""

import numpy as np

# Right-multiplied, it turns a camera's pose from either of these axes to the other.
OPENCV_FROM_OPENGL = np.diag([1.0, -1, -1, 1])
# `_CROSS @ t` is the matrix of the cross product with t.
_CROSS = np.cross(np.eye(3)[:, None], np.eye(3)).transpose(2, 1, 0)


def pose_of(rotation: np.ndarray, translation: np.ndarray | float = 0) -> np.ndarray:
    pose = np.zeros((*rotation.shape[:-2], 4, 4))
    pose[..., :3, :3], pose[..., :3, 3], pose[..., 3, 3] = rotation, translation, 1
    return pose


def invert_pose(b_from_a: np.ndarray) -> np.ndarray:
    rotation = np.swapaxes(b_from_a[..., :3, :3], -1, -2)
    return pose_of(rotation, (-rotation @ b_from_a[..., :3, 3:])[..., 0])


def rigid(pose: np.ndarray) -> np.ndarray:
    """Without its rounding error, which a chain of products and inverses multiplies."""
    left, _, right = np.linalg.svd(pose[..., :3, :3])
    return pose_of(left @ right, pose[..., :3, 3])


def pose_of_twist(twist: np.ndarray) -> np.ndarray:
    cross = _cross_matrix(twist[..., 3:])
    half_rad = np.sqrt((twist[..., 3:] ** 2).sum(-1))[..., None, None] / 2 + 1e-30
    sinc = np.sin(half_rad) / half_rad
    return pose_of(np.eye(3) + sinc * np.cos(half_rad) * cross + sinc * sinc / 2 * cross @ cross, twist[..., :3])


def twist_of(pose: np.ndarray) -> np.ndarray:
    quaternion = _quaternion_of(pose)
    sine = np.sqrt((quaternion[..., :3] ** 2).sum(-1, keepdims=True)) + 1e-30
    return np.concatenate(
        [pose[..., :3, 3], quaternion[..., :3] * (2 * np.arctan2(sine, quaternion[..., 3:]) / sine)], -1
    )


def _quaternion_of(pose: np.ndarray) -> np.ndarray:
    """x y z w, with w not negative. SciPy's takes ten times as long, and tracking asks for several a frame."""
    rotation = pose[..., :3, :3]
    trace, products = np.einsum("...ii", rotation), np.empty(pose.shape)  # of its parts, times four
    products[..., :3, :3] = rotation + np.swapaxes(rotation, -1, -2) + (1 - trace)[..., None, None] * np.eye(3)
    products[..., 3, :3] = products[..., :3, 3] = np.einsum("ijk,...ij->...k", _CROSS, rotation)
    products[..., 3, 3] = 1 + trace
    row = np.take_along_axis(products, np.einsum("...ii->...i", products).argmax(-1)[..., None, None], -2)[..., 0, :]
    return row / np.copysign(np.sqrt((row**2).sum(-1, keepdims=True)), row[..., 3:])


def adjoint(b_from_a: np.ndarray) -> np.ndarray:
    """(..., 6, 6): takes a twist in frame a to the same motion in frame b."""
    rotation = b_from_a[..., :3, :3]
    matrix = np.zeros((*rotation.shape[:-2], 6, 6))
    matrix[..., :3, :3] = matrix[..., 3:, 3:] = rotation
    matrix[..., :3, 3:] = _cross_matrix(b_from_a[..., :3, 3]) @ rotation
    return matrix


def _cross_matrix(vector: np.ndarray) -> np.ndarray:
    return np.einsum("ijk,...k->...ij", _CROSS, vector)


def twist_units(scale_m: float) -> np.ndarray:
    """A move of one scene depth changes a view about as much as a turn of one radian."""
    return np.array([scale_m, scale_m, scale_m, 1, 1, 1])


def turn_rad(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The angle between two poses."""
    cosine = (np.einsum("...ij,...ij->...", a[..., :3, :3], b[..., :3, :3]) - 1) / 2
    return np.arccos(np.clip(cosine, -1, 1))


def separation(a: np.ndarray, b: np.ndarray, scale_m: float) -> np.ndarray:
    """How far apart two poses are, in scene depths and radians together."""
    return np.hypot(np.linalg.norm(a[..., :3, 3] - b[..., :3, 3], axis=-1) / scale_m, turn_rad(a, b))


def pose_of_values(values: np.ndarray) -> np.ndarray:
    """From a last axis of x y z qx qy qz qw, or of the 12 or 16 values of a matrix, row by row.

    A zero or non-finite quaternion gives NaN, and one far from unit length a pose that is not rigid.
    """
    if values.shape[-1] != 7:
        rows = values.reshape(*values.shape[:-1], values.shape[-1] // 4, 4)
        return rows if values.shape[-1] == 16 else pose_of(rows[..., :3], rows[..., 3])
    from scipy.spatial.transform import Rotation  # slow to import, and most captures open without it

    with np.errstate(all="ignore"):
        lengths = np.linalg.norm(values[..., 3:], axis=-1, keepdims=True)
    usable = (np.isfinite(lengths) & (lengths > 1e-6))[..., 0]
    rotation = np.full((*usable.shape, 3, 3), np.nan)
    if usable.any():
        stretch = np.where(np.abs(lengths - 1) < 0.02, 1, lengths)[usable]
        rotation[usable] = Rotation.from_quat(values[usable][:, 3:]).as_matrix() * stretch[..., None]
    return pose_of(rotation, values[..., :3])


def values_of_pose(pose: np.ndarray) -> np.ndarray:
    """x y z qx qy qz qw."""
    from scipy.spatial.transform import Rotation

    quaternions = Rotation.from_matrix(np.array(pose[..., :3, :3]).reshape(-1, 3, 3)).as_quat()
    return np.concatenate([pose[..., :3, 3], quaternions.reshape(*pose.shape[:-2], 4)], axis=-1)
