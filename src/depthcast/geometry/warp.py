"""Points into an image, and pixels from one camera to another."""

import numpy as np

from depthcast.geometry.camera import Camera, project_points
from depthcast.support.compiling import inlined, lean_kernel


@inlined
def moved(transfer: np.ndarray, column: float, row: float, depth_m: float) -> tuple[float, float, float]:
    """A pixel's column, row and depth in another camera, by `pixel_transfer`. Check that the depth is positive."""
    m = transfer
    z = (m[2, 0] * column + m[2, 1] * row + m[2, 2]) * depth_m + m[2, 3]
    inverse = 1 / z
    u = ((m[0, 0] * column + m[0, 1] * row + m[0, 2]) * depth_m + m[0, 3]) * inverse
    return u, ((m[1, 0] * column + m[1, 1] * row + m[1, 2]) * depth_m + m[1, 3]) * inverse, z


def landing(camera: Camera, points_m: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray], np.ndarray]:
    """Which of (..., 3) points in the world fall in the image, and the (rows, columns) and depths of those."""
    u, v, z = project_points(camera, points_m)
    inside = (z > 1e-6) & (u > -0.5) & (u < camera.width - 0.5) & (v > -0.5) & (v < camera.height - 0.5)
    return inside, (np.rint(v[inside]).astype(int), np.rint(u[inside]).astype(int)), z[inside]


def z_buffer(camera: Camera, points_m: np.ndarray, radii_m: np.ndarray | float = 0) -> tuple[np.ndarray, np.ndarray]:
    """(H, W) twice: the depth and the index of the nearest of (N, 3) points in the world, or infinity and -1.

    Each is drawn as a square that faces the camera, and covers a pixel at least.
    """
    u, v, z = project_points(camera, points_m)
    depth_m = np.full((camera.height, camera.width), np.inf, np.float32)
    indices = np.full(depth_m.shape, -1, np.int32)
    _draw(u, v, z, radii_m * camera.K[0, 0] / np.maximum(z, 1e-9), depth_m, indices)
    return depth_m, indices


@inlined
def span(middle: float, radius: float, size: int) -> tuple[int, int]:
    """The first pixel that a stretch covers along one axis, and one past the last."""
    return int(min(max(middle - radius + 0.5, 0), size)), int(min(max(middle + radius + 1.5, 0), size))


@lean_kernel
def _draw(
    u: np.ndarray, v: np.ndarray, z: np.ndarray, radii_px: np.ndarray, depth_m: np.ndarray, indices: np.ndarray
) -> None:
    for index in range(len(z)):
        if z[index] > 1e-6:
            top, bottom = span(v[index], radii_px[index], depth_m.shape[0])
            left, right = span(u[index], radii_px[index], depth_m.shape[1])
            for row in range(top, bottom):
                for column in range(left, right):
                    if z[index] < depth_m[row, column]:
                        depth_m[row, column], indices[row, column] = z[index], index
