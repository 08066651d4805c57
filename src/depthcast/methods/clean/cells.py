"""The coarse depth that cleaning starts from: the frame's own, at its photo's camera, merged with the scene's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy import ndimage

from depthcast.geometry.camera import Camera, camera_distance, pixel_transfer, project_points, world_points
from depthcast.geometry.fill import nearest_of
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import View
from depthcast.geometry.visibility import SAME_SURFACE
from depthcast.methods.clean.alignment import shift_to_photo
from depthcast.methods.clean.guidance import FROM_SCENE, GUESSED, MEASURED
from depthcast.methods.prediction import Prediction
from depthcast.sensing.noise import Noise

# The frame's own reading has the photo on its side, so a scene that contradicts it is seldom right.
_CHANCES_IT_IS_FALSE = (0.3, 0.08, 0.02)  # at the sensor's least, middle and greatest confidence
_UNSTATED_CONFIDENCE = 0.7
# What cleaning cannot average out, as a mean error: so many of the sensor's σ, and at least so many of the prior's,
# since frames share part of their bias and so hide it. Those from one place share all of it.
_BIAS, _SHARED_BIAS, _LONE_BIAS = 0.9, 0.6, 1.1
_WINDOW = np.ones((5, 5), np.uint8)


@dataclass(frozen=True, eq=False)
class Cells:
    log_depth: np.ndarray
    source: np.ndarray
    error: np.ndarray  # what the network cannot see in one image: bias, conflict, and the error of a fill
    scene: Prediction


def cells_of(
    frame: Frame, camera: Camera, predict: Callable[[Camera], Prediction], views: Sequence[View], noise: Noise
) -> Cells:
    own_m, confidence = _own_depth_m(frame, camera), _own_confidence(frame, camera)
    scene = None if own_m.any() else predict(camera)
    x, y = 0, 0
    if frame.color is not None:
        x, y = shift_to_photo(scene.depth * scene.observed if scene else own_m, frame.color)
    if x or y or not scene:
        own_m, confidence = (ndimage.shift(image, (y, x), order=0) for image in (own_m, confidence))
        scene = predict(replace(camera, K=camera.K + np.array([[0, 0, x], [0, 0, y], [0, 0, 0]])))
    measured, of_scene = own_m > 0, np.log(scene.depth)
    own = np.log(own_m, out=of_scene.copy(), where=measured)
    source = np.where(measured, MEASURED, np.where(scene.observed, FROM_SCENE, GUESSED)).astype(np.float32)
    scene_error = _guessed_error(scene) if scene.uncertainty is None else scene.uncertainty

    both, depth_m, scale_m = measured & scene.observed, np.exp(own), float(np.median(scene.depth))
    is_alone = all(camera_distance(view.camera, frame.camera, scale_m) < 1e-3 for view in views)
    stated, least = None if frame.confidence is None else confidence, _LONE_BIAS if is_alone else _SHARED_BIAS
    sigma_m, prior_m = (each.sigma_m(depth_m, confidence=stated) for each in (noise, Noise.prior(scale_m)))
    error = np.maximum(_BIAS * sigma_m, least * prior_m) / depth_m
    slack = np.maximum(noise.slack_m(depth_m, depth_m) / depth_m, SAME_SURFACE)
    # Outlines never fall in just the same place, so only a depth outside the scene's range nearby is a conflict.
    apart = np.maximum(cv2.erode(of_scene, _WINDOW) - own, own - cv2.dilate(of_scene, _WINDOW))
    chance = np.interp(confidence * (depth_m < noise.reach_m), (0, 0.5, 1), _CHANCES_IT_IS_FALSE)
    error = np.maximum(error, chance * np.where(both & (apart > slack), apart, 0))
    if not is_alone:
        # Half way to a scene that is as sure, in smooth steps: that evens out bias, and keeps the frame's outlines.
        agreeing = (both & (np.abs(of_scene - own) < slack)).astype(np.float32)
        trust = agreeing * np.minimum(2 * error / cv2.erode(scene_error, _WINDOW), 1) ** 2
        shift = _blurred(trust * (of_scene - own)) / (_blurred(agreeing) + 0.05)
        own += np.where(measured, shift, -shift) / 2
    # The pose may be the photo's or the depth's, so on a slope either place may be the right one.
    moved = cv2.erode(np.abs(of_scene - ndimage.shift(of_scene, (-y, -x), order=0, mode="nearest")), _WINDOW)
    error = np.maximum(np.maximum(error, scene_error * ~measured), np.minimum(moved, SAME_SURFACE) / 2)
    return Cells(own, source, error.astype(np.float32), scene)


def _blurred(image: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), 2)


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


def _own_confidence(frame: Frame, camera: Camera) -> np.ndarray:
    """It varies slowly, so the frame's median depth serves to carry it to another camera."""
    size = camera.width, camera.height
    if frame.confidence is None or frame.depth is None or not frame.depth.any():
        return np.full(size[::-1], _UNSTATED_CONFIDENCE, np.float32)
    m = pixel_transfer(camera, frame.camera)
    homography = m[:, :3] + np.outer(m[:, 3], (0, 0, 1 / np.median(frame.depth[frame.depth > 0])))
    return cv2.warpPerspective(frame.confidence, homography, size, borderMode=cv2.BORDER_REPLICATE)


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
