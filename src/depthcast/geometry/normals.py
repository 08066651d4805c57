"""Slopes and normals of a depth image. A plane's inverse depth is linear in the pixel, so both come from that."""

import numpy as np

from depthcast.geometry.camera import Camera


def steps_of(inverse: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """The differences from the previous pixel and to the next. NaN where either is missing."""
    gap = inverse.dtype.type(np.nan)
    steps = np.diff(np.where(inverse > 0, inverse, gap), axis=axis, prepend=gap, append=gap)
    return np.delete(steps, -1, axis), np.delete(steps, 0, axis)


def normals_of(camera: Camera, rays: np.ndarray, by_u: np.ndarray, by_v: np.ndarray) -> np.ndarray:
    """(..., 3) unit normals that point away from the camera, from inverse depth's slopes as shares of itself."""
    (fx, skew, _), (_, fy, _), _ = camera.K.astype(rays.dtype)
    x, y = by_u * fx, by_u * skew + by_v * fy
    return unit(np.stack([x, y, 1 - x * rays[..., 0] - y * rays[..., 1]], -1))


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.einsum("...i,...i->...", vectors, vectors))[..., None]
