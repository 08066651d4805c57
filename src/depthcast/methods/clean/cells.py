"""The coarse depth that cleaning starts from: the frame's own, at its photo's camera, merged with the scene's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy import ndimage

from depthcast.geometry.camera import Camera, camera_distance, project_points, world_points
from depthcast.geometry.fill import nearest_of
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import View
from depthcast.geometry.visibility import SAME_SURFACE
from depthcast.methods.clean.alignment import shift_to_photo
from depthcast.methods.clean.guidance import FROM_SCENE, GUESSED, MEASURED
from depthcast.methods.prediction import Prediction

# No sensor is taken to be better than this. What of it does not show as noise is bias, which cannot be averaged out.
_LEAST_SENSOR_ERROR = 0.0035
_CHANCE_SCENE_IS_RIGHT = 0.3  # where it contradicts the frame, which has the photo on its side
_LEAST_TO_TYPICAL = 1.6  # the scene's least error nearby leaves out its doubt of outlines, but is too small
_WINDOW = np.ones((5, 5), np.uint8)


@dataclass(frozen=True, eq=False)
class Cells:
    log_depth: np.ndarray
    source: np.ndarray
    hidden_error: np.ndarray  # what the network cannot see in one image: bias, conflict, and the error of a fill
    scene: Prediction

    def error(self, noise: np.ndarray) -> np.ndarray:
        return np.maximum(self.hidden_error, np.sqrt(np.maximum(_LEAST_SENSOR_ERROR**2 - noise**2, 0)))


def cells_of(frame: Frame, camera: Camera, predict: Callable[[Camera], Prediction], views: Sequence[View]) -> Cells:
    own_m = _own_depth_m(frame, camera)
    scene = None if own_m.any() else predict(camera)
    x, y = 0, 0
    if frame.color is not None:
        x, y = shift_to_photo(scene.depth * scene.observed if scene else own_m, frame.color)
    if x or y or not scene:
        own_m = ndimage.shift(own_m, (y, x), order=0)
        scene = predict(replace(camera, K=camera.K + np.array([[0, 0, x], [0, 0, y], [0, 0, 0]])))
    measured, of_scene = own_m > 0, np.log(scene.depth)
    own = np.log(own_m, out=of_scene.copy(), where=measured)
    source = np.where(measured, MEASURED, np.where(scene.observed, FROM_SCENE, GUESSED)).astype(np.float32)
    scene_error = _guessed_error(scene) if scene.uncertainty is None else scene.uncertainty

    both = measured & scene.observed
    # Outlines never fall in just the same place, so only a depth outside the scene's range nearby is a conflict.
    apart = np.maximum(cv2.erode(of_scene, _WINDOW) - own, own - cv2.dilate(of_scene, _WINDOW))
    error = _CHANCE_SCENE_IS_RIGHT * np.where(both & (apart > SAME_SURFACE), apart, 0)
    scale_m = float(np.median(scene.depth))
    if any(camera_distance(view.camera, frame.camera, scale_m) > 1e-3 for view in views):
        # Half way to the scene, in smooth steps: that evens out bias, and keeps the frame's own outlines.
        agreeing = (both & (np.abs(of_scene - own) < SAME_SURFACE)).astype(np.float32)
        shift = _blurred(agreeing * (of_scene - own)) / (_blurred(agreeing) + 0.02)
        own += np.where(measured, shift, -shift) / 2
        error = np.maximum(error, _LEAST_TO_TYPICAL * _blurred(cv2.erode(scene_error, _WINDOW)))
    # The pose may be the photo's or the depth's, so on a slope either place may be the right one.
    moved = cv2.erode(np.abs(of_scene - ndimage.shift(of_scene, (-y, -x), order=0, mode="nearest")), _WINDOW)
    error = np.maximum(np.maximum(error, scene_error * ~measured), np.minimum(moved, SAME_SURFACE) / 2)
    return Cells(own, source, error.astype(np.float32), scene)


def _blurred(image: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), 1.5)


def _guessed_error(scene: Prediction) -> np.ndarray:
    """For the methods with no error bars: it grows with the way to measured surface, as a share of the image."""
    way = nearest_of(scene.observed)[0] / max(scene.depth.shape)
    return np.minimum(0.015 + 0.6 * np.sqrt(way), 0.5).astype(np.float32)


def _own_depth_m(frame: Frame, camera: Camera) -> np.ndarray:
    """0 where the frame measured nothing."""
    size = camera.width, camera.height
    if frame.depth is None:
        return np.zeros(size[::-1], np.float32)
    if frame.color is not None and frame.color_camera is not None:
        return _reprojected(frame.depth, frame.camera, camera)
    total, count = (
        cv2.resize(image.astype(np.float32), size, interpolation=cv2.INTER_AREA)
        for image in (frame.depth, frame.depth > 0)
    )
    return total / np.maximum(count, np.float32(1e-9))


def _reprojected(depth_m: np.ndarray, source: Camera, camera: Camera) -> np.ndarray:
    """The mean depth of the points that fall in each cell, less those that a nearer surface hides from `camera`."""
    # Flying pixels are left behind: from another place they spread out into a curtain.
    square, filled_m = np.ones((3, 3), np.uint8), depth_m.take(nearest_of(depth_m > 0)[1])
    flying = np.minimum(depth_m - cv2.erode(filled_m, square), cv2.dilate(filled_m, square) - depth_m) > 0.1 * depth_m
    u, v, z = project_points(camera, world_points(source, depth_m)[(depth_m > 0) & ~flying])
    shape = camera.height, camera.width
    front_m, total, count = np.full(shape, np.inf), np.zeros(shape), np.zeros(shape)
    # A point is spread a little, or a near surface would crack where it is stretched and let a far one through.
    spots = []
    for du, dv in ((-0.3, -0.3), (-0.3, 0.3), (0.3, -0.3), (0.3, 0.3)):
        column, row = np.rint(u + du), np.rint(v + dv)
        inside = (z > 0) & (column >= 0) & (column < shape[1]) & (row >= 0) & (row < shape[0])
        spots.append(((row[inside] * shape[1] + column[inside]).astype(int), z[inside]))
    cells, z = map(np.concatenate, zip(*spots, strict=True))
    np.minimum.at(front_m.ravel(), cells, z)
    seen = z < front_m.take(cells) * (1 + SAME_SURFACE)
    np.add.at(total.ravel(), cells[seen], z[seen])
    np.add.at(count.ravel(), cells[seen], 1.0)
    return (total / np.maximum(count, 1)).astype(np.float32)
