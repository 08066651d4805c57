"""While the latest frame disputes the scene, either may be right, so the interval spans both."""

from dataclasses import replace

import cv2
import numpy as np

from depthcast.geometry.camera import Camera, project_points, resized_camera, world_points
from depthcast.geometry.view import View, capped_size, resized_view
from depthcast.geometry.visibility import SAME_SURFACE
from depthcast.mapping.sketch import SEEN_THROUGH_BEYOND, square
from depthcast.methods.prediction import Prediction

_PIXELS = 128 * 96
_CHANCE = 0.5  # that the frame is right


def widened(prediction: Prediction, query: Camera, disputed: View) -> Prediction:
    """`disputed` has depth only where it differs from the scene."""
    depth_m, claims = prediction.depth.copy(), resized_view(disputed, capped_size(disputed.camera, _PIXELS))
    grid = resized_camera(query, *capped_size(query, _PIXELS))
    own_m = cv2.resize(depth_m, (grid.width, grid.height), interpolation=cv2.INTER_NEAREST_EXACT)

    front_m = np.full(own_m.shape, np.inf, np.float32)
    inside, pixels, z = _landing(grid, world_points(claims.camera, claims.depth_m)[claims.depth_m > 0])
    np.minimum.at(front_m, pixels, z)
    zoom = np.median(claims.depth_m[claims.depth_m > 0][inside] / z) if len(z) else 0
    front_m = cv2.erode(front_m, square(int(min(zoom * grid.K[0, 0] / claims.camera.K[0, 0] / 2 + 1, 16))))

    back_m = np.zeros_like(own_m)
    inside, pixels, z = _landing(claims.camera, world_points(grid, own_m))
    back_m[inside] = np.where(claims.depth_m[pixels] > (1 + SEEN_THROUGH_BEYOND) * z, claims.depth_m[pixels] / z, 0)
    back_m = cv2.dilate(back_m * own_m, square(1))

    front_m, back_m = (
        cv2.resize(m, depth_m.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT) for m in (front_m, back_m)
    )
    nearer, further = front_m < depth_m / (1 + SEEN_THROUGH_BEYOND), back_m > depth_m * (1 + SEEN_THROUGH_BEYOND)
    front_m, back_m = np.where(nearer, front_m, depth_m), np.where(further, back_m, depth_m)

    def bounds(level: float) -> tuple[np.ndarray, np.ndarray]:
        low_m, high_m = prediction.interval(level)
        if level < _CHANCE:
            return low_m, high_m
        low_m = np.where(nearer, np.minimum(low_m, front_m * (1 - SAME_SURFACE)), low_m)
        return low_m, np.where(further, np.maximum(high_m, back_m * (1 + SAME_SURFACE)), high_m)

    assert prediction.uncertainty is not None
    error_if_right = np.maximum(depth_m / front_m - 1, 1 - depth_m / back_m)
    return replace(prediction, uncertainty=np.maximum(prediction.uncertainty, _CHANCE * error_if_right), _bounds=bounds)


def _landing(camera: Camera, points_m: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray], np.ndarray]:
    """Which points fall in the image, and the pixels and depths of those."""
    u, v, z = project_points(camera, points_m)
    inside = (z > 1e-6) & (u > -0.5) & (u < camera.width - 0.5) & (v > -0.5) & (v < camera.height - 0.5)
    return inside, (np.rint(v[inside]).astype(int), np.rint(u[inside]).astype(int)), z[inside]
