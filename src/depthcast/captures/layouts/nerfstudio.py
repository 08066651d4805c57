"""nerfstudio's and instant-ngp's transforms.json: as a capture, and as a list of cameras."""

import math
import os
import posixpath
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Annotated, Any

import numpy as np
from pydantic import AliasChoices, Field

from depthcast.captures.io.entries import Entry, entry_at, numeric_order
from depthcast.captures.io.fields import Fields, Side, flat, validated
from depthcast.captures.io.images import COLOR_SUFFIXES, DEPTH_SUFFIXES, Pixels, blaming, image_file
from depthcast.captures.io.text import read_json
from depthcast.captures.lens import Lens
from depthcast.captures.listing import Listing, Record, check_frame_count
from depthcast.captures.options import Options
from depthcast.geometry.camera import Camera
from depthcast.geometry.rigid import OPENCV_FROM_OPENGL, pose_of_values
from depthcast.support.errors import InputError

_MODELS = ("OPENCV", "OPENCV_FISHEYE", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL")
_OTHER_MODELS = ("latlong", "equirectangular", "ftheta_p0")  # instant-ngp's keys
_DEPTH_UNIT_KEYS = ("integer_depth_scale", "depth_unit_scale_factor")


class _Camera(Fields):
    camera_model: str = ""
    is_fisheye: bool = False
    depth_scale: float | None = None
    fl_x: float | None = None
    fl_y: float | None = None
    camera_angle_x: float | None = Field(None, ge=0, lt=np.pi)
    camera_angle_y: float | None = Field(None, ge=0, lt=np.pi)
    cx: float | None = None
    cy: float | None = None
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
    transform_matrix: Annotated[np.ndarray | None, flat(12, 16)] = None
    timestamp: float | None = None
    file_path: str = ""
    depth_file_path: str = Field("", validation_alias=AliasChoices("depth_file_path", "depth_path"))
    mask_path: str = ""


class _Scene(Fields):
    depth_unit: float | None = Field(None, gt=0, lt=1e9, validation_alias=AliasChoices(*_DEPTH_UNIT_KEYS))
    origin_m: Annotated[np.ndarray, flat(3)] = np.zeros(3)  # our exports store far-out poses about it
    train_filenames: list[str] | None = None
    val_filenames: Sequence[str] = ()
    test_filenames: Sequence[str] = ()

    def pose(self, frame: _Frame) -> np.ndarray | None:
        if frame.transform_matrix is None:
            return None
        pose = pose_of_values(frame.transform_matrix)
        pose[:3, 3] += self.origin_m
        return pose


def matches(root: Entry) -> bool:
    if root.is_file():
        return root.suffix == ".json" and root.name.lower() != "metadata.json"
    return (root / "transforms.json").is_file()


def read(root: Entry, options: Options) -> Listing:
    file = root if root.is_file() else root / "transforms.json"
    folder, (scene, frames), records = file.parent, _frames(file), []
    for name, fields in zip(_names(frames), frames, strict=True):
        where = f"{file}, frame {name}"
        frame = validated(_Frame, fields, where)
        color = _image(folder, frame.file_path, as_color=True)
        records.append(
            Record(
                name=name,
                lens=options.intrinsics or _lens(fields, where, color),
                pose=scene.pose(frame),
                pose_file=file,
                timestamp=frame.timestamp,
                color=color,
                depth=_image(folder, frame.depth_file_path),
                mask=_image(folder, frame.mask_path),
            )
        )
    warnings = _mark_held_out(records, frames, scene, file)
    if all(record.color or record.depth for record in records):
        records.sort(key=lambda record: numeric_order(record.name))
    if any("depth_path" in fields for fields in frames) and not (scene.depth_unit or options.depth_unit):
        warnings.append(
            f"{file} has no integer_depth_scale, so depth is assumed to be in mm. --depth-unit gives another."
        )
    if not any(record.depth for record in records) and (folder.first("depth", "depths")):
        warnings.append(f"{file} names no depth images. Give each frame a depth_file_path.")
    if not options.intrinsics and not all(fields.keys() >= {"cx", "cy"} for fields in frames):
        warnings.append(f"{file} gives no cx or cy, so the principal point is assumed to be the image's centre.")
    return Listing(records=records, axes="opengl", depth_unit=scene.depth_unit or 0.001, warnings=warnings)


def _mark_held_out(records: list[Record], frames: list[dict[str, Any]], scene: _Scene, file: Entry) -> list[str]:
    """Those that a list of training frames lacks, or else that another list has. Returns any warning."""
    paths = [_normal(fields.get("file_path") or fields.get("depth_file_path") or "") for fields in frames]
    train, others = (
        {*map(_normal, scene.train_filenames or ())},
        {*map(_normal, (*scene.val_filenames, *scene.test_filenames))},
    )
    names = [posixpath.basename(path) for path in paths]
    for record, path, name, fields in zip(records, paths, names, frames, strict=True):
        listed = not {path, name}.isdisjoint(train or others)
        record.is_held_out = fields.get("is_test_frame") is True or listed != bool(train)
    if unknown := sorted((train | others) - {*paths, *names}):
        return [f"{file} lists {unknown[0]:.100} for training or testing, but no frame has that file_path."]
    return []


def _normal(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/"))


def read_cameras(path: str | os.PathLike[str]) -> list[tuple[str, Camera]]:
    """Named pinhole cameras, in the file's order. The file needs no images, and any distortion is left out."""
    file = entry_at(path)
    file = file if file.is_file() else file / "transforms.json"
    (scene, frames), cameras = _frames(file), []
    for name, fields in zip(_names(frames), frames, strict=True):
        where = f"{file}, frame {name}"
        if (pose := scene.pose(validated(_Frame, fields, where))) is None:
            raise InputError(f"{where} has no 'transform_matrix'. Add it.")
        with blaming(where), np.errstate(invalid="ignore"):
            lens = replace(_lens(fields, where, None), distortion=(), fisheye=False)
            cameras.append((name, lens.camera(pose @ OPENCV_FROM_OPENGL)))
    return cameras


def _frames(file: Entry) -> tuple[_Scene, list[dict[str, Any]]]:
    """The top level's fields, and each frame's. Both may describe the camera, and nerfstudio lets the first win."""
    top = read_json(file)
    frames = top.pop("frames", None)
    if not isinstance(frames, list) or not frames or not all(isinstance(frame, dict) for frame in frames):
        raise InputError(f'{file} has no list of "frames". Pass a file in the form of nerfstudio\'s transforms.json.')
    if isinstance(test_frames := top.get("test_frames"), list):  # as in ScanNet++
        frames += [frame | {"is_test_frame": True} for frame in test_frames if isinstance(frame, dict)]
    check_frame_count(len(frames), file)
    shared = {key: top[key] for key in (*_Camera.model_fields, *_OTHER_MODELS) if top.get(key) is not None}
    is_instant_ngp = any("depth_path" in frame for frame in frames)  # where a frame's own camera wins
    return validated(_Scene, top, file), [shared | frame if is_instant_ngp else frame | shared for frame in frames]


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
    if not path:
        return None
    if (file := folder / path).suffix not in (*COLOR_SUFFIXES, *DEPTH_SUFFIXES):
        file = folder.first(path, f"{path}.png", f"{path}.jpg") or file
    return image_file(file, as_color)


def _lens(fields: dict[str, Any], where: str, color: Pixels | None) -> Lens:
    camera = validated(_Camera, fields, where)
    model = camera.camera_model.strip().upper() or ("OPENCV_FISHEYE" if camera.is_fisheye else "OPENCV")
    model = next((key for key in _OTHER_MODELS if fields.get(key) not in (None, False)), model)
    if model not in _MODELS:
        raise InputError(f"{where}: the camera model {model!r:.60} is not supported. Use OPENCV or OPENCV_FISHEYE.")
    size = (camera.w, camera.h) if camera.w and camera.h else color.size() if color else None
    named = [camera.k1, camera.k2, camera.k3, camera.k4, camera.p1, camera.p2]
    k1, k2, k3, k4, p1, p2 = named if camera.distortion_params is None else camera.distortion_params.tolist()
    fisheye = model == "OPENCV_FISHEYE"
    if k4 and not fisheye:
        raise InputError(f"{where}: k4 is {k4:g}, but only OPENCV_FISHEYE has one. Mend k4 or camera_model.")
    distortion = (k1, k2, k3, k4) if fisheye else (k1, k2, p1, p2, k3)
    fx, fy, cx, cy = _pinhole(camera, size, where)
    return Lens(
        fx, fy, cx - 0.5, cy - 0.5, size, distortion=distortion, fisheye=fisheye, depth_scale=camera.depth_scale
    )


def _pinhole(camera: _Camera, size: tuple[int, int] | None, where: str) -> tuple[float, float, float, float]:
    """instant-ngp may give angles of view for focal lengths, one for both, and no principal point."""
    fx, fy, cx, cy = camera.fl_x, camera.fl_y, camera.cx, camera.cy
    if size is not None:
        angles = (camera.camera_angle_x, camera.camera_angle_y)
        across, down = (
            side / 2 / math.tan(angle / 2) if angle else None for side, angle in zip(size, angles, strict=True)
        )
        fx, fy = across if fx is None else fx, down if fy is None else fy
        cx, cy = size[0] / 2 if cx is None else cx, size[1] / 2 if cy is None else cy
    fx, fy = fy if fx is None else fx, fx if fy is None else fy
    if fx is None or fy is None or cx is None or cy is None:
        raise InputError(f"{where} has no {'fl_x' if fx is None else 'cx or cy'}. Add it, or pass --intrinsics.")
    return fx, fy, cx, cy
