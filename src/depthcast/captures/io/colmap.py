"""COLMAP's sparse model, in its binary or its text form."""

import io
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from depthcast.captures.io.entries import Entry
from depthcast.captures.io.images import decoding
from depthcast.captures.io.text import read_text
from depthcast.captures.lens import Lens, whole_size, with_distortion
from depthcast.support.errors import InputError

# In the order of their ids: how many focal lengths each has, and how many values of distortion.
_MODELS = {
    "SIMPLE_PINHOLE": (1, 0),
    "PINHOLE": (2, 0),
    "SIMPLE_RADIAL": (1, 1),
    "RADIAL": (1, 2),
    "OPENCV": (2, 4),
    "OPENCV_FISHEYE": (2, 4),
    "FULL_OPENCV": (2, 8),
    "FOV": (2, 1),
    "SIMPLE_RADIAL_FISHEYE": (1, 1),
    "RADIAL_FISHEYE": (1, 2),
    "THIN_PRISM_FISHEYE": (2, 8),
}
_KIND = "a COLMAP model"
_POINT_BYTES = 24


def images_file(place: Entry) -> Entry | None:
    """That of the model which this file is, or this folder holds."""
    if place.is_file():
        is_model = place.name.lower() == "images.bin" or (place.stem.lower() == "images" and _cameras_file(place))
        return place if is_model or (place.suffix == ".txt" and "IMAGE_ID, QW" in read_text(place)[:200]) else None
    folders = ("", "0/", "sparse/", "sparse/0/", "colmap/sparse/0/")
    files = (place / f"{folder}images.{suffix}" for folder in folders for suffix in ("bin", "txt"))
    return next((file for file in files if file.is_file() and images_file(file)), None)


def _cameras_file(images: Entry) -> Entry | None:
    return images.parent.first("cameras" + images.suffix)


def read_images(file: Entry) -> tuple[list[str], np.ndarray, list[int]]:
    """Each image's name, its camera_from_world as x y z qx qy qz qw, and its camera's id."""
    with decoding(file, _KIND):
        rows = list(_binary_images(file) if file.suffix == ".bin" else _text_images(file))
        values = np.array([row[1:8] for row in rows], float).reshape(-1, 7)[:, [4, 5, 6, 1, 2, 3, 0]]
        return [row[9].strip() for row in rows], values, [int(row[8]) for row in rows]


def read_cameras(file: Entry) -> dict[int, Lens]:
    with decoding(file, _KIND):
        rows = _binary_cameras(file) if file.suffix == ".bin" else (line.split() for line in _lines(file) if line)
        return {int(row[0]): _lens(row[1], [float(value) for value in row[2:]], file) for row in rows}


def lenses_of_images(file: Entry, camera_ids: list[int]) -> list[Lens] | None:
    if (cameras := _cameras_file(file)) is None:
        return None
    lenses = read_cameras(cameras)
    if absent := set(camera_ids) - lenses.keys():
        raise InputError(f"{cameras} has no camera {min(absent)}, which {file.name} names. Export the model again.")
    return [lenses[camera_id] for camera_id in camera_ids]


def _lens(model: str, values: list[float], file: Entry) -> Lens:
    if model not in _MODELS or len(values) != 4 + sum(_MODELS[model]):
        raise InputError(f"The camera model {model!r:.40} is not known, or lacks values. Pass --intrinsics.")
    (width, height, *rest), focals = values, _MODELS[model][0]
    cx, cy, *distortion = rest[focals:]
    lens = Lens(rest[0], rest[focals - 1], cx - 0.5, cy - 0.5, whole_size(width, height, file))
    return with_distortion(lens, model, distortion, file)


def _lines(file: Entry) -> list[str]:
    return [line.strip() for line in read_text(file).splitlines() if not line.lstrip().startswith("#")]


def _text_images(file: Entry) -> Iterator[list[str]]:
    """Each image's line is followed by one of its points, which may be empty."""
    lines = iter(_lines(file))
    for line in lines:
        if line:
            yield line.split(maxsplit=9)
            points = next(lines, "").split()
            if points and (len(points) % 3 or not points[-1].lstrip("-").isdigit()):
                raise InputError(f"The image {line.split()[0]:.20} has no line of points below it. Add an empty one.")


def _take(stream: io.BytesIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack("<" + layout, stream.read(struct.calcsize("<" + layout)))


def _binary_images(file: Entry) -> Iterator[tuple[Any, ...]]:
    stream = io.BytesIO(data := file.read_bytes())
    for _ in range(_take(stream, "Q")[0]):
        numbers = _take(stream, "I7dI")
        name = stream.read(data.index(b"\0", stream.tell()) + 1 - stream.tell())[:-1].decode(errors="replace")
        if stream.seek(_POINT_BYTES * _take(stream, "Q")[0], io.SEEK_CUR) > len(data):
            raise EOFError("it ends early")
        yield *numbers, name


def _binary_cameras(file: Entry) -> Iterator[tuple[Any, ...]]:
    stream = io.BytesIO(file.read_bytes())
    for _ in range(_take(stream, "Q")[0]):
        camera_id, model_id, *size = _take(stream, "IIQQ")
        model = dict(enumerate(_MODELS)).get(model_id, str(model_id))
        yield camera_id, model, *size, *_take(stream, f"{2 + sum(_MODELS.get(model, ()))}d")
