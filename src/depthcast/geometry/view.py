"""Frames as the methods use them: depth, colour and confidence on one pixel grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from depthcast.geometry.camera import Camera, project_points, relative_pose, resized_camera, world_points
from depthcast.geometry.fill import nearest_of
from depthcast.geometry.frame import Frame

# Neighbouring depths that differ by a larger share than this lie on two surfaces.
DEPTH_JUMP = 0.05


@dataclass(frozen=True, eq=False)
class Photo:
    jpeg: bytes
    camera: Camera

    def pixels(self) -> np.ndarray:
        """(h, w, 3) uint8 RGB."""
        return cv2.cvtColor(cv2.imdecode(np.frombuffer(self.jpeg, np.uint8), cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)


@dataclass(frozen=True, eq=False)
class View:
    camera: Camera
    depth_m: np.ndarray  # (H, W) float32; 0 is missing
    color: np.ndarray | None = None  # (H, W, 3) float32 in [0, 1]
    confidence: np.ndarray | None = None  # (H, W) float32 in [0, 1]
    name: str | None = None
    timestamp: float | None = None
    photo: Photo | None = None  # where the frame's was larger than `color`
    sensor: str | None = None
    up: tuple[float, float, float] | None = None


def view_of(frame: Frame, size: tuple[int, int] | None = None) -> View:
    """Resample a frame to `size` = (width, height), or leave it on its depth image's grid."""
    camera = resized_camera(frame.camera, *size) if size else frame.camera
    shape = (camera.height, camera.width)
    depth_m = np.zeros(shape, np.float32) if frame.depth is None else resized_depth(frame.depth, shape)
    confidence = None if frame.confidence is None else _nearest(frame.confidence, shape)
    color = _registered_color(frame, camera, depth_m)
    return View(camera, depth_m, color, confidence, frame.name, frame.timestamp, sensor=frame.sensor, up=frame.up)


def with_photo(view: View, frame: Frame) -> View:
    """The view, with a way back to its frame's photo at full size."""
    if frame.color is None or frame.color[..., 0].size <= view.depth_m.size:
        return view
    rgb = frame.color if frame.color.dtype == np.uint8 else np.rint(255 * frame.color).astype(np.uint8)
    jpeg = cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 92])[1].tobytes()
    return replace(view, photo=Photo(jpeg, frame.color_camera or resized_camera(frame.camera, *rgb.shape[1::-1])))


def posed_view(view: View, world_from_camera: np.ndarray) -> View:
    """The view at another pose. Its photo's camera moves with it."""
    camera, photo = replace(view.camera, world_from_camera=world_from_camera), view.photo
    if photo:
        pose = camera.world_from_camera @ relative_pose(view.camera, photo.camera)
        photo = replace(photo, camera=replace(photo.camera, world_from_camera=pose))
    return replace(view, camera=camera, photo=photo)


def capped_size(camera: Camera, pixels: int) -> tuple[int, int]:
    """The camera's size, or about `pixels` if it is well past that."""
    shrink = (pixels / (camera.width * camera.height)) ** 0.5
    if shrink >= 0.9:
        return camera.width, camera.height
    return max(round(camera.width * shrink), 1), max(round(camera.height * shrink), 1)


def resized_view(view: View, size: tuple[int, int]) -> View:
    if size == (view.camera.width, view.camera.height):
        return view
    frame = Frame(camera=view.camera, depth=view.depth_m, color=view.color, confidence=view.confidence)
    small = view_of(frame, size)
    return replace(view, camera=small.camera, depth_m=small.depth_m, color=small.color, confidence=small.confidence)


def median_depth_m(views: Sequence[View]) -> float:
    return float(np.median(np.concatenate([view.depth_m[view.depth_m > 0] for view in views])))


def _sample_positions(old: tuple[int, ...], new: tuple[int, int]) -> list[np.ndarray]:
    return [(np.arange(n) + 0.5) * o / n - 0.5 for o, n in zip(old, new, strict=False)]


def _nearest(image: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    if image.shape == shape:
        return image
    rows, columns = (np.floor(position + 0.5).astype(int) for position in _sample_positions(image.shape, shape))
    return image[np.ix_(rows, columns)]


def resized_depth(depth_m: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Interpolate inverse depth, which is exact on planes, among the neighbours on the nearest pixel's surface."""
    if depth_m.shape == shape:
        return depth_m
    nearest = _nearest(depth_m, shape)
    rows, columns = _sample_positions(depth_m.shape, shape)
    total, weight = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    for row in (np.floor(rows), np.floor(rows) + 1):
        for column in (np.floor(columns), np.floor(columns) + 1):
            corner = depth_m.take(row.astype(int), 0, mode="clip").take(column.astype(int), 1, mode="clip")
            share = np.outer(1 - np.abs(rows - row), 1 - np.abs(columns - column)).astype(np.float32)
            share *= np.abs(corner - nearest) < DEPTH_JUMP * nearest
            total += share / np.maximum(corner, 1e-12)
            weight += share
    return weight / np.maximum(total, np.float32(1e-30))


def resized_color(color: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Float colour in [0, 1] on another grid."""
    if color.shape[:2] != shape:
        shrinks = shape[1] < color.shape[1]
        color = cv2.resize(color, shape[::-1], interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)
    return color / np.float32(255) if color.dtype == np.uint8 else color


def _registered_color(frame: Frame, camera: Camera, depth_m: np.ndarray) -> np.ndarray | None:
    if frame.color is None:
        return None
    if frame.color_camera is None:
        return resized_color(frame.color, (camera.height, camera.width))
    # Shrink to the target's sampling rate first, against aliasing.
    source = frame.color_camera
    shrink = min(1.0, camera.K[0, 0] / source.K[0, 0])
    source = resized_camera(source, max(1, round(source.width * shrink)), max(1, round(source.height * shrink)))
    valid = depth_m > 0
    guess_m = np.where(valid, depth_m, np.median(depth_m[valid]) if valid.any() else 1e3)
    u, v, _ = project_points(source, world_points(camera, guess_m))
    u, v = (np.clip(axis, -1, 1e4).astype(np.float32) for axis in (u, v))
    color = resized_color(frame.color, (source.height, source.width))
    return cv2.remap(color, u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def color_or_borrowed(view: View, others: Sequence[View]) -> np.ndarray:
    """The view's colour, as the lift defines it: one that has none takes that of others, and is grey outside them."""
    return _seen_color(view.camera, view.depth_m, others)[0] if view.color is None else view.color


def borrowed_color(camera: Camera, depth_m: np.ndarray, views: Sequence[View]) -> np.ndarray:
    """The colour of a depth image, from the views that show it best. It is grey only if none shows any of it."""
    color, found = _seen_color(camera, depth_m, views)
    return color.reshape(-1, 3)[nearest_of(found)[1]]


def _seen_color(camera: Camera, depth_m: np.ndarray, others: Sequence[View]) -> tuple[np.ndarray, np.ndarray]:
    """Each point's colour in the view whose depth there is nearest to its own, and whether any has it in sight."""
    points = world_points(camera, depth_m)
    color = np.full((*depth_m.shape, 3), 0.5, np.float32)
    least_gap = np.full(depth_m.shape, np.inf)
    for other in others:
        if other.color is None:
            continue
        u, v, z = project_points(other.camera, points)
        column = np.rint(np.clip(u, 0, other.camera.width - 1)).astype(int)
        row = np.rint(np.clip(v, 0, other.camera.height - 1)).astype(int)
        inside = (z > 0) & (np.abs(u - column) <= 0.5) & (np.abs(v - row) <= 0.5)
        gap = np.where(inside, np.abs(other.depth_m[row, column] - z) / np.maximum(z, 1e-12), np.inf)
        better = gap < least_gap
        color[better], least_gap[better] = other.color[row[better], column[better]], gap[better]
    return color, np.isfinite(least_gap)
