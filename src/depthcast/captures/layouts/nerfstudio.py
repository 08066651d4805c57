"""nerfstudio's transforms.json: as a capture, and as a list of cameras."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from depthcast.captures.io.entries import Entry, entry_at, numeric_order
from depthcast.captures.io.images import ImageFile, blaming, color_file, image_file
from depthcast.captures.io.text import number, numbers, read_json
from depthcast.captures.lens import Lens, whole_size
from depthcast.captures.listing import Listing, Record, check_frame_count
from depthcast.captures.options import Options
from depthcast.captures.poses import OPENCV_FROM_OPENGL, pose_of_values
from depthcast.geometry.camera import Camera
from depthcast.support.errors import InputError

_PINHOLE_MODELS = ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL")
_COEFFICIENTS = ("k1", "k2", "k3", "k4", "p1", "p2")  # the order of `distortion_params`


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
        color = color_file(_named_file(folder, fields, "file_path", where))
        records.append(
            Record(
                name=name,
                lens=options.intrinsics or _lens(fields, where, color),
                pose=_pose(fields, where),
                pose_file=file,
                timestamp=number(fields, "timestamp", where) if fields.get("timestamp") is not None else None,
                color=color,
                depth=image_file(_named_file(folder, fields, "depth_file_path", where)),
                mask=image_file(_named_file(folder, fields, "mask_path", where)),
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
        with blaming(where):
            size = whole_size(number(fields, "w", where), number(fields, "h", where), where)
            lens = replace(_lens(fields, where, None), size=size)
            with np.errstate(invalid="ignore"):
                cameras.append((name, lens.camera(_pose(fields, where) @ OPENCV_FROM_OPENGL)))
    return cameras


def _frames(file: Entry) -> list[dict[str, Any]]:
    """Each frame's fields, with those at the top level laid over them, as nerfstudio does."""
    top = read_json(file)
    frames = top.pop("frames", None)
    if not isinstance(frames, list) or not frames or not all(isinstance(frame, dict) for frame in frames):
        raise InputError(f'{file} has no list of "frames". Pass a file in the form of nerfstudio\'s transforms.json.')
    check_frame_count(len(frames), file)
    camera_keys = ("fl_x", "fl_y", "cx", "cy", "w", "h", "camera_model", "distortion_params", *_COEFFICIENTS)
    shared = {key: top[key] for key in camera_keys if top.get(key) is not None}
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


def _named_file(folder: Entry, fields: dict[str, Any], key: str, where: str) -> Entry | None:
    if not fields.get(key):
        return None
    if not isinstance(fields[key], str):
        raise InputError(f"{where}: {key!r} is {fields[key]!r:.60}, which is not a path. Mend it.")
    file = folder / fields[key]
    return file if file.suffix else folder.first(fields[key] + ".png", fields[key] + ".jpg") or file


def _pose(fields: dict[str, Any], where: str) -> np.ndarray:
    values = numbers(fields, "transform_matrix", None, where)
    if len(values) not in (12, 16):
        raise InputError(f"{where}: 'transform_matrix' holds {len(values)} numbers. Give a 4×4 matrix.")
    return pose_of_values(values)


def _lens(fields: dict[str, Any], where: str, color: ImageFile | None) -> Lens:
    model = str(fields.get("camera_model") or "OPENCV").strip().upper()
    if model not in (*_PINHOLE_MODELS, "OPENCV_FISHEYE"):
        raise InputError(f"{where}: the camera model {model!r:.60} is not supported. Use OPENCV or OPENCV_FISHEYE.")
    fx, fy, cx, cy = (number(fields, key, where) for key in ("fl_x", "fl_y", "cx", "cy"))
    size: tuple[int, int] | None
    if "w" in fields or "h" in fields:
        size = whole_size(number(fields, "w", where), number(fields, "h", where), where)
    else:
        size = color.size() if color else None
    if fields.get("distortion_params") is not None:
        k1, k2, k3, k4, p1, p2 = numbers(fields, "distortion_params", 6, where).tolist()
    else:
        k1, k2, k3, k4, p1, p2 = (number(fields, key, where) if fields.get(key) else 0.0 for key in _COEFFICIENTS)
    fisheye = model == "OPENCV_FISHEYE"
    if k4 and not fisheye:
        raise InputError(f"{where}: k4 is {k4:g}, but only OPENCV_FISHEYE has one. Mend k4 or camera_model.")
    distortion = (k1, k2, k3, k4) if fisheye else (k1, k2, p1, p2, k3)
    return Lens(fx, fy, cx - 0.5, cy - 0.5, size, distortion=distortion, fisheye=fisheye)
