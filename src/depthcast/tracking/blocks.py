"""Blocks of parameters beside the pose, for a camera that both views share. Leading axes are batches.

A change of that camera moves the place where each image shows a point, just as a small move of the point would. So
the gradients that the kernel has found for the pose serve here too.
"""

import numpy as np

# Of a camera: the logarithm of its focal length, its principal point in focal lengths, and a step aside in metres.
CAMERA_UNKNOWNS = 5


def camera_rows(gradients: np.ndarray, points_m: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """(CAMERA_UNKNOWNS, N) Jacobians, from the source's (3, N) points and their gradients in the target's frame."""
    rotation = pose[..., :3, :3].astype(np.float32)
    moved_m = rotation @ points_m + pose[..., :3, 3:].astype(np.float32)
    return _in_one(gradients, moved_m) - _in_one(np.swapaxes(rotation, -1, -2) @ gradients, points_m)


def _in_one(gradients: np.ndarray, points_m: np.ndarray) -> np.ndarray:
    aside = gradients[..., :2, :]
    zoom = (aside * points_m[..., :2, :]).sum(-2, keepdims=True)
    return np.concatenate([zoom, aside * points_m[..., 2:, :], aside], -2)
