"""Small rigid motions, as twists: a translation in metres, then a rotation vector. Leading axes are batches."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from depthcast.geometry.rigid import pose_of

# `_CROSS @ t` is the matrix of the cross product with t.
_CROSS = np.cross(np.eye(3)[:, None], np.eye(3)).transpose(2, 1, 0)


def pose_of_twist(twist: np.ndarray) -> np.ndarray:
    """Of one twist."""
    return pose_of(cv2.Rodrigues(twist[3:])[0], twist[:3])


def twist_of(pose: np.ndarray) -> np.ndarray:
    return np.concatenate([pose[..., :3, 3], Rotation.from_matrix(pose[..., :3, :3]).as_rotvec()], -1)


def rigid(pose: np.ndarray) -> np.ndarray:
    """One pose without its rounding error, which a chain of products and inverses multiplies."""
    left, _, right = np.linalg.svd(pose[:3, :3])
    return pose_of(left @ right, pose[:3, 3])


def adjoint(b_from_a: np.ndarray) -> np.ndarray:
    """(..., 6, 6): takes a twist in frame a to the same motion in frame b."""
    rotation = b_from_a[..., :3, :3]
    matrix = np.zeros((*rotation.shape[:-2], 6, 6))
    matrix[..., :3, :3] = matrix[..., 3:, 3:] = rotation
    matrix[..., :3, 3:] = np.einsum("ijk,...k->...ij", _CROSS, b_from_a[..., :3, 3]) @ rotation
    return matrix


def twist_units(scale_m: float) -> np.ndarray:
    """A move of one scene depth changes a view about as much as a turn of one radian."""
    return np.array([scale_m, scale_m, scale_m, 1, 1, 1])


def separation(a: np.ndarray, b: np.ndarray, scale_m: float) -> np.ndarray:
    """How far apart two poses are, in scene depths and radians together."""
    cosine = (np.einsum("...ij,...ij->...", a[..., :3, :3], b[..., :3, :3]) - 1) / 2
    return np.hypot(np.linalg.norm(a[..., :3, 3] - b[..., :3, 3], axis=-1) / scale_m, np.arccos(cosine.clip(-1, 1)))
