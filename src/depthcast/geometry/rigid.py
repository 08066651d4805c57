"""Rigid motion. A pose is a 4×4 matrix, and every function takes any leading batch axes."""

import numpy as np

# Right-multiplied, it turns a camera's pose from either of these axes to the other.
OPENCV_FROM_OPENGL = np.diag([1.0, -1, -1, 1])


def pose_of(rotation: np.ndarray, translation: np.ndarray | float = 0) -> np.ndarray:
    pose = np.zeros((*rotation.shape[:-2], 4, 4))
    pose[..., :3, :3], pose[..., :3, 3], pose[..., 3, 3] = rotation, translation, 1
    return pose


def invert_pose(b_from_a: np.ndarray) -> np.ndarray:
    rotation = np.swapaxes(b_from_a[..., :3, :3], -1, -2)
    return pose_of(rotation, (-rotation @ b_from_a[..., :3, 3:])[..., 0])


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
