"""While the latest frame disputes the scene, either may be right, so the interval spans both."""

from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from depthcast.geometry.camera import Camera, resized_camera, world_points
from depthcast.geometry.view import View, capped_size, resized_view
from depthcast.geometry.visibility import SAME_SURFACE
from depthcast.geometry.warp import landing
from depthcast.mapping.readings import square
from depthcast.methods.prediction import Prediction

_PIXELS = 128 * 96
_CHANCE = 0.5  # that the frame is right


def widened(prediction: Prediction, query: Camera, disputed: View) -> Prediction:
    """`disputed` has depth only where it differs from the scene."""
    depth_m, claims = prediction.depth.copy(), resized_view(disputed, capped_size(disputed.camera, _PIXELS))
    grid = resized_camera(query, *capped_size(query, _PIXELS))
    own_m = cv2.resize(depth_m, (grid.width, grid.height), interpolation=cv2.INTER_NEAREST_EXACT)

    front_m = np.full(own_m.shape, np.inf, np.float32)
    inside, pixels, z = landing(grid, world_points(claims.camera, claims.depth_m)[claims.depth_m > 0])
    np.minimum.at(front_m, pixels, z)
    zoom = np.median(claims.depth_m[claims.depth_m > 0][inside] / z) if len(z) else 0
    front_m = cv2.erode(front_m, square(int(min(zoom * grid.K[0, 0] / claims.camera.K[0, 0] / 2 + 1, 16))))

    back_m = np.zeros_like(own_m)
    inside, pixels, z = landing(claims.camera, world_points(grid, own_m))
    back_m[inside] = np.where(claims.depth_m[pixels] > (1 + 2 * SAME_SURFACE) * z, claims.depth_m[pixels] / z, 0)
    back_m = cv2.dilate(back_m * own_m, square(1))

    front_m, back_m = (
        cv2.resize(m, depth_m.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT) for m in (front_m, back_m)
    )
    nearer, further = front_m < depth_m / (1 + 2 * SAME_SURFACE), back_m > depth_m * (1 + 2 * SAME_SURFACE)
    front_m, back_m = np.where(nearer, front_m, depth_m), np.where(further, back_m, depth_m)

    least_m, most_m = np.where(nearer, front_m * (1 - SAME_SURFACE), np.inf), further * back_m * (1 + SAME_SURFACE)
    bounds = partial(_spanning, prediction, least_m, most_m.astype(np.float32))
    assert prediction.uncertainty is not None
    error_if_right = np.maximum(depth_m / front_m - 1, 1 - depth_m / back_m)
    return replace(prediction, uncertainty=np.maximum(prediction.uncertainty, _CHANCE * error_if_right), _bounds=bounds)


def _spanning(
    prediction: Prediction, least_m: np.ndarray, most_m: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray]:
    low_m, high_m = prediction.interval(level)
    return (low_m, high_m) if level < _CHANCE else (np.minimum(low_m, least_m), np.maximum(high_m, most_m))
