"""nerfstudio's transforms.json: as a capture, and as a list of cameras."""

import os
from collections import Counter
from pathlib import PurePosixPath
from typing import Annotated, Any

import numpy as np

from depthcast.captures.io.entries import Entry, entry_at, numeric_order
from depthcast.captures.io.fields import Fields, Side, flat, validated
from depthcast.captures.io.images import Pixels, blaming, image_file
from depthcast.captures.io.text import read_json
from depthcast.captures.lens import Lens
from depthcast.captures.listing import Listing, Record, check_frame_count
from depthcast.captures.options import Options
from depthcast.geometry.camera import Camera
from depthcast.geometry.rigid import OPENCV_FROM_OPENGL, pose_of_values
from depthcast.support.errors import InputError

_MODELS = ("OPENCV", "OPENCV_FISHEYE", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL")


class _Camera(Fields):
    camera_model: str = ""
    fl_x: float
    fl_y: float
    cx: float
    cy: float
    w: Side | None = None
    h: Side | None = None
    distortion_params: Annotated[np.ndarray | None, flat(6)] = None  # the next six
    k1: float = 0
    k2: float = 0
    k3: float = 0
    k4: float = 0
    p1: float = 0
    p2: float = 0


class _Frame(Fields):
    transform_matrix: Annotated[np.ndarray, flat(12, 16)]
    timestamp: float | None = None
    file_path: str = ""
    depth_file_path: str = ""
    mask_path: str = ""


def matches(root: Entry) -> bool:
    if root.is_file():
        return root.suffix == ".json" and root.name.lower() != "metadata.json"
    return (root / "transforms.json").is_file()


def read(root: Entry, options: Options) -> Listing:
    file = root if root.is_file() else root / "transforms.json"
    folder, frames = file.parent, _frames(file)
    records = []
    for name, fields in zip(_names(frames), frames, strict=True):
        where = f"{file}, frame {name}"
        frame = validated(_Frame, fields, where)
        color = _image(folder, frame.file_path, as_color=True)
        records.append(
            Record(
                name=name,
                lens=options.intrinsics or _lens(fields, where, color),
                pose=pose_of_values(frame.transform_matrix),
                pose_file=file,
                timestamp=frame.timestamp,
                color=color,
                depth=_image(folder, frame.depth_file_path),
                mask=_image(folder, frame.mask_path),
            )
        )
    if all(fields.get("file_path") or fields.get("depth_file_path") for fields in frames):
        records.sort(key=lambda record: numeric_order(record.name))
    return Listing(records=records, axes="opengl")


def read_cameras(path: str | os.PathLike[str]) -> list[tuple[str, Camera]]:
    """Named pinhole cameras, in the file's order. The file needs no images, and any distortion is left out."""
    file = entry_at(path)
    file = file if file.is_file() else file / "transforms.json"
    frames, cameras = _frames(file), []
    for name, fields in zip(_names(frames), frames, strict=True):
        where = f"{file}, frame {name}"
        pose = pose_of_values(validated(_Frame, fields, where).transform_matrix)
        with blaming(where), np.errstate(invalid="ignore"):
            cameras.append((name, _lens(fields, where, None).camera(pose @ OPENCV_FROM_OPENGL)))
    return cameras


def _frames(file: Entry) -> list[dict[str, Any]]:
    """Each frame's fields, with those at the top level laid over them, as nerfstudio does."""
    top = read_json(file)
    frames = top.pop("frames", None)
    if not isinstance(frames, list) or not frames or not all(isinstance(frame, dict) for frame in frames):
        raise InputError(f'{file} has no list of "frames". Pass a file in the form of nerfstudio\'s transforms.json.')
    check_frame_count(len(frames), file)
    shared = {key: top[key] for key in _Camera.model_fields if top.get(key) is not None}
    return [frame | shared for frame in frames]


def _names(frames: list[dict[str, Any]]) -> list[str]:
    """File stems where those tell the frames apart, and else with the folder or the position."""
    paths = [
        PurePosixPath(str(frame.get("file_path") or frame.get("depth_file_path") or f"{index:05d}").replace("\\", "/"))
        for index, frame in enumerate(frames)
    ]
    names = [str(frame.get("name") or path.stem) for frame, path in zip(frames, paths, strict=True)]
    if len(set(names)) < len(names):
        names = [f"{path.parent.name}_{name}".lstrip("_") for path, name in zip(paths, names, strict=True)]
    uses = Counter(names)
    return [name if uses[name] == 1 else f"{name}_{index}" for index, name in enumerate(names)]


def _image(folder: Entry, path: str, as_color: bool = False) -> Pixels | None:
    file = folder / path
    return (
        image_file(file if file.suffix else folder.first(path + ".png", path + ".jpg") or file, as_color)
        if path
        else None
    )


def _lens(fields: dict[str, Any], where: str, color: Pixels | None) -> Lens:
    camera = validated(_Camera, fields, where)
    model = camera.camera_model.strip().upper() or "OPENCV"
    if model not in _MODELS:
        raise InputError(f"{where}: the camera model {model!r:.60} is not supported. Use OPENCV or OPENCV_FISHEYE.")
    size = (camera.w, camera.h) if camera.w and camera.h else color.size() if color else None
    named = [camera.k1, camera.k2, camera.k3, camera.k4, camera.p1, camera.p2]
    k1, k2, k3, k4, p1, p2 = named if camera.distortion_params is None else camera.distortion_params.tolist()
    fisheye = model == "OPENCV_FISHEYE"
    if k4 and not fisheye:
        raise InputError(f"{where}: k4 is {k4:g}, but only OPENCV_FISHEYE has one. Mend k4 or camera_model.")
    distortion = (k1, k2, k3, k4) if fisheye else (k1, k2, p1, p2, k3)
    return Lens(
        camera.fl_x, camera.fl_y, camera.cx - 0.5, camera.cy - 0.5, size, distortion=distortion, fisheye=fisheye
    )
