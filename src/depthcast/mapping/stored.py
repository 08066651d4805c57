"""Views and keyframes in a scene file, without loss."""

import io
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from PIL import Image
from pydantic import BaseModel, NonNegativeInt

from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import Photo, View
from depthcast.mapping.keyframes import Keyframe, Keyframes
from depthcast.mapping.sketch import Sketch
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


class _StoredKeyframe(BaseModel):
    number: NonNegativeInt
    backers: NonNegativeInt


class _StoredKeyframes(BaseModel):
    seen: NonNegativeInt
    rejected: list[tuple[int, str]]
    kept: list[_StoredKeyframe]  # one for each of the scene's views
    recent: list[_StoredKeyframe]  # the previous frame, then those that are held
    recent_views: list[StoredView]  # theirs, then what is disputed, if anything is


def stored_views(folder: str, views: Sequence[View]) -> tuple[list[StoredView], Members]:
    def members_of(index: int) -> Members:
        view = views[index]
        members = {"photo.jpg": view.photo.jpeg if view.photo else None}
        for part in ("depth_m", "color", "confidence"):
            members |= _packed(part, getattr(view, part))  # type: ignore[arg-type]
        return {f"{folder}/{index}/{name}": member for name, member in members.items()}

    records = [
        _plain(view.camera)
        | {"name": view.name and str(view.name), "timestamp": view.timestamp}
        | {"photo": view.photo and _plain(view.photo.camera)}
        for view in views
    ]
    members = {name: each for some in parallel_map(members_of, range(len(views))) for name, each in some.items()}
    return [StoredView.model_validate(record) for record in records], members


def read_views(archive: Archive, folder: str, records: Sequence[StoredView]) -> list[View]:
    return [_read_view(archive, f"{folder}/{index}", record) for index, record in enumerate(records)]


def keyframe_members(keyframes: Keyframes) -> Members:
    """All but the kept views, which the file holds already."""
    assert keyframes.previous is not None
    recent = [keyframes.previous, *keyframes.held]
    views = [frame.view for frame in recent] + ([keyframes.disputed] if keyframes.disputed else [])
    records, members = stored_views("keyframes/recent", views)
    record = _StoredKeyframes.model_validate(
        vars(keyframes) | {"kept": keyframes.frames, "recent": recent, "recent_views": records},
        from_attributes=True,
    )
    arrays: dict[str, Any] = {}
    for index, frame in enumerate(keyframes.frames):
        arrays |= {
            f"keyframes/{index}/counts": frame.counts,
            **_packed(f"keyframes/{index}/unfolded_m", frame.unfolded_m),
        }
    return {"keyframes/record.json": record.model_dump_json().encode(), **members, **arrays}


def read_keyframes(archive: Archive, views: Sequence[View]) -> Keyframes:
    keyframes = Keyframes()
    if "keyframes/record.json" not in archive:  # format 1, which kept every frame as it came
        keyframes.kept = {number: _keyframe(view, number, len(views) - 1) for number, view in enumerate(views)}
        keyframes.seen, keyframes.previous = len(views), keyframes.kept[len(views) - 1]
        return keyframes
    record = _StoredKeyframes.model_validate_json(archive.read("keyframes/record.json"))
    for index, (view, stored) in enumerate(zip(views, record.kept, strict=True)):
        name, shape = f"keyframes/{index}/counts", view.depth_m.shape
        keyframes.kept[stored.number] = replace(
            _keyframe(view, stored.number, stored.backers),
            counts=archive.array(name, np.uint8, *shape) if name in archive else None,
            unfolded_m=_unpacked(archive, f"keyframes/{index}/unfolded_m", *shape),
        )
    recent = read_views(archive, "keyframes/recent", record.recent_views)
    keyframes.previous, *held = (
        _keyframe(recent[i], each.number, each.backers) for i, each in enumerate(record.recent)
    )
    keyframes.held, keyframes.rejected, keyframes.seen = tuple(held), tuple(record.rejected), record.seen
    if len(recent) > len(record.recent):
        keyframes.disputed = _keyframe(recent[-1], 0, 0).view
    return keyframes


def _keyframe(view: View, number: int, backers: int) -> Keyframe:
    if not view.depth_m.any():
        raise ValueError("a view has no depth")
    return Keyframe(view, Sketch.of(view), number, backers)


def _plain(camera: Camera) -> dict[str, Any]:
    return {name: np.asarray(value).tolist() for name, value in vars(camera).items()}


def _read_view(archive: Archive, folder: str, stored: StoredView) -> View:
    depth_m = _unpacked(archive, f"{folder}/depth_m", None, None)
    if depth_m is None:
        raise ValueError("a view has no depth image")
    height, width = depth_m.shape
    camera = Camera(**stored.model_dump(include={"K", "world_from_camera"}), width=width, height=height)
    color = _unpacked(archive, f"{folder}/color", height, width, 3)
    confidence = _unpacked(archive, f"{folder}/confidence", height, width)
    Frame(camera=camera, color=color, confidence=confidence)  # checks their ranges
    photo = Photo(archive.read(f"{folder}/photo.jpg"), Camera(**stored.photo.model_dump())) if stored.photo else None
    return View(camera, np.maximum(depth_m, 0), color, confidence, stored.name, stored.timestamp, photo)


def _packed(name: str, image: np.ndarray | None) -> Members:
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


def _unpacked(archive: Archive, name: str, *shape: int | None) -> np.ndarray | None:
    if f"{name}.png" not in archive:
        return archive.array(name, np.float32, *shape) if name in archive else None
    with Image.open(io.BytesIO(archive.read(f"{name}.png")), formats=["PNG"]) as picture:
        archive.count_unpacked(4 * picture.width * picture.height * len(picture.getbands()))
        image: np.ndarray = archive.array(f"{name}.levels", np.float32, None)[np.asarray(picture)]
    if image.ndim != len(shape) or any(want not in (None, got) for want, got in zip(shape, image.shape, strict=True)):
        raise ValueError(f"{name} has the wrong shape")
    return image
