"""Views in a scene file, without loss."""

import io
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from PIL import Image
from pydantic import BaseModel

from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import Photo, View
from depthcast.support.archives import Archive, Members
from depthcast.support.threads import parallel_map

_BYTE_LEVELS = np.arange(256, dtype=np.float32) / np.float32(255)


class _StoredCamera(BaseModel):
    K: list[list[float]]
    world_from_camera: list[list[float]]


class _StoredPhoto(_StoredCamera):
    width: int
    height: int


class StoredView(_StoredCamera):
    name: str | None
    timestamp: float | None = None
    photo: _StoredPhoto | None = None
    sensor: str | None = None
    up: tuple[float, float, float] | None = None


def stored_views(folder: str, views: Sequence[View]) -> tuple[list[StoredView], Members]:
    def members_of(index: int) -> Members:
        view = views[index]
        members = {"photo.jpg": view.photo.jpeg if view.photo else None}
        for part in ("depth_m", "color", "confidence"):
            members |= packed_image(part, getattr(view, part))  # type: ignore[arg-type]
        return {f"{folder}/{index}/{name}": member for name, member in members.items()}

    records = [
        plain_camera(view.camera)
        | {"name": view.name and str(view.name), "timestamp": view.timestamp, "sensor": view.sensor, "up": view.up}
        | {"photo": view.photo and plain_camera(view.photo.camera)}
        for view in views
    ]
    members = {name: each for some in parallel_map(members_of, range(len(views))) for name, each in some.items()}
    return [StoredView.model_validate(record) for record in records], members


def read_views(archive: Archive, folder: str, records: Sequence[StoredView]) -> list[View]:
    return [_read_view(archive, f"{folder}/{index}", record) for index, record in enumerate(records)]


def plain_camera(camera: Camera) -> dict[str, Any]:
    return {name: np.asarray(value).tolist() for name, value in vars(camera).items()}


def _read_view(archive: Archive, folder: str, stored: StoredView) -> View:
    depth_m = unpacked_image(archive, f"{folder}/depth_m", None, None)
    if depth_m is None:
        raise ValueError("a view has no depth image")
    height, width = depth_m.shape
    camera = Camera(**stored.model_dump(include={"K", "world_from_camera"}), width=width, height=height)
    color = unpacked_image(archive, f"{folder}/color", height, width, 3)
    confidence = unpacked_image(archive, f"{folder}/confidence", height, width)
    Frame(camera=camera, color=color, confidence=confidence, up=stored.up)  # checks their ranges
    photo = Photo(archive.read(f"{folder}/photo.jpg"), Camera(**stored.photo.model_dump())) if stored.photo else None
    return View(
        camera,
        np.maximum(depth_m, 0),
        color,
        confidence,
        stored.name,
        stored.timestamp,
        photo,
        stored.sensor,
        stored.up,
    )


def packed_image(name: str, image: np.ndarray | None) -> Members:
    """An image of few distinct values, as sensors give, is stored as those levels and a PNG of each pixel's rank."""
    if image is None:
        return {}
    if image.ndim == 3:
        levels, ranks = _BYTE_LEVELS, np.rint(255 * image).astype(np.uint8)
    else:
        levels, ranks = np.unique(image, return_inverse=True)
        ranks = ranks.reshape(image.shape).astype(np.uint8 if len(levels) <= 256 else np.uint16)
    if not np.array_equal(levels[ranks], image):
        return {name: image}
    png = cv2.imencode(".png", ranks[..., ::-1] if image.ndim == 3 else ranks, [cv2.IMWRITE_PNG_COMPRESSION, 3])[1]
    return {f"{name}.png": png.tobytes(), f"{name}.levels": levels}


def unpacked_image(archive: Archive, name: str, *shape: int | None) -> np.ndarray | None:
    if f"{name}.png" not in archive:
        return archive.array(name, np.float32, *shape) if name in archive else None
    with Image.open(io.BytesIO(archive.read(f"{name}.png")), formats=["PNG"]) as picture:
        archive.count_unpacked(4 * picture.width * picture.height * len(picture.getbands()))
        image: np.ndarray = archive.array(f"{name}.levels", np.float32, None)[np.asarray(picture)]
    if image.ndim != len(shape) or any(want not in (None, got) for want, got in zip(shape, image.shape, strict=True)):
        raise ValueError(f"{name} has the wrong shape")
    return image
