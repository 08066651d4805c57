"""Hypersim: ray distance and HDR colour in HDF5, with tilt-shift cameras turned into exact pinholes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from depthcast.captures.io.entries import Entry
from depthcast.captures.io.images import Pixels, decoding
from depthcast.captures.io.text import read_columns
from depthcast.captures.lens import Lens, lens_of_matrix, whole_size
from depthcast.captures.listing import Listing, Streams, check_frame_count, wants_own_poses
from depthcast.captures.options import Options
from depthcast.geometry.camera import RIGID_TOLERANCE, checked_size
from depthcast.geometry.rigid import OPENCV_FROM_OPENGL, pose_of
from depthcast.support.errors import InputError
from depthcast.support.extras import require

_CAMERAS_TABLE = "metadata_camera_parameters.csv"
_RAY_COLUMNS = [f"m_cam_from_uv_{row}{column}" for row in range(3) for column in range(3)]
_SIZE_COLUMNS = ["settings_output_img_width", "settings_output_img_height"]
_SCALE_COLUMN = "settings_units_info_meters_scale"
_GAMMA = 2.2


@contextmanager
def _dataset(file: Entry) -> Iterator[Any]:
    h5py = require("h5py", "formats", "Reading Hypersim")
    with file.open() as stream, decoding(file, "Hypersim's HDF5"), h5py.File(stream, "r") as content:
        yield content["dataset"]


def _image(file: Entry, is_color: bool = False) -> Pixels:
    return Pixels(file, partial(_read_image, file, is_color), partial(_image_size, file, is_color))


def _image_size(file: Entry, is_color: bool) -> tuple[int, int]:
    with _dataset(file) as dataset:
        if dataset.shape[2:] != ((3,) if is_color else ()):
            raise InputError(f"It has the shape {dataset.shape}, which is not an image's. Download it again.")
        return checked_size(dataset.shape[1], dataset.shape[0])


def _read_image(file: Entry, is_color: bool) -> np.ndarray:
    _image_size(file, is_color)
    with _dataset(file) as dataset:
        values = dataset[()].astype(np.float32)
    return _tone_mapped(values) if is_color else values


def _tone_mapped(radiance: np.ndarray) -> np.ndarray:
    """The data set's own rule: the 90th percentile of brightness lands at 0.8."""
    radiance = np.nan_to_num(radiance, posinf=65504).clip(0, None)
    bright = float(np.percentile(radiance @ np.array([0.3, 0.59, 0.11], np.float32), 90))
    return np.clip(0.8 * (radiance / max(bright, 1e-4)) ** (1 / _GAMMA), 0, 1)


def matches(root: Entry) -> bool:
    return (root / "images").holds(r"scene_.+_(geometry_hdf5|final_hdf5|final_preview)")


def read(root: Entry, options: Options) -> Listing:
    lens, tilt, table_scale = (options.intrinsics, np.eye(4), None) if options.intrinsics else _camera_model(root)
    listing = Listing(
        records=[],
        depth_unit=1.0,
        depth_is_ray_distance=True,
        axes="opengl",
        pose_scale=options.pose_scale or (_metres_per_unit(root, table_scale) if wants_own_poses(options) else 1),
        body_from_camera=OPENCV_FROM_OPENGL @ tilt @ OPENCV_FROM_OPENGL,
        venue=root.name,
    )
    folders = (re.fullmatch(r"scene_(.+)_(geometry|final)_\w+", each.name) for each in (root / "images").folders())
    for camera in sorted({found[1] for found in folders if found}):
        _add_camera(listing, root / "images", root / "_detail" / camera, lens, wants_own_poses(options))
    return listing


def _add_camera(listing: Listing, images: Entry, camera: Entry, lens: Lens, with_poses: bool) -> None:
    stem = f"scene_{camera.name}"
    depths = (images / f"{stem}_geometry_hdf5").keyed(r"frame\.([0-9]{1,9})\.depth_meters\.hdf5")
    previews = (images / f"{stem}_final_preview").keyed(r"frame\.([0-9]{1,9})\.tonemap\.jpg")
    radiances = (images / f"{stem}_final_hdf5").keyed(r"frame\.([0-9]{1,9})\.color\.hdf5")
    colors = {key: _image(file, is_color=True) for key, file in radiances.items()} | previews
    streams = Streams(images, depth={key: _image(file) for key, file in depths.items()}, color=colors)
    keys = streams.frames()
    has_poses = with_poses and keys and camera.holds(r"camera_keyframe_(orientations|positions)\.hdf5")
    poses = _poses(camera) if has_poses else np.empty((0, 4, 4))
    with np.errstate(all="ignore"):
        rotations = poses[:, :3, :3]
        skewed = np.abs(rotations.transpose(0, 2, 1) @ rotations - np.eye(3)).max(axis=(1, 2)) > RIGID_TOLERANCE
    for key in keys:
        record = streams.record(key, f"{camera.name}_{key}", lens)
        if int(key) < len(poses) and skewed[int(key)]:
            record.why_unposed = "its orientation is not a rotation"
        elif int(key) < len(poses):
            record.pose, record.pose_file = poses[int(key)], camera
        listing.records.append(record)


def _poses(camera: Entry) -> np.ndarray:
    arrays: list[np.ndarray] = []
    for name, shape in (("orientations", (3, 3)), ("positions", (3,))):
        with _dataset(camera / f"camera_keyframe_{name}.hdf5") as dataset:
            check_frame_count(len(dataset), camera)
            if dataset.shape[1:] != shape or (arrays and len(dataset) != len(arrays[0])):
                raise InputError(f"Its shape {dataset.shape} does not fit the camera's path. Download it again.")
            arrays.append(dataset[()].astype(np.float64))
    return pose_of(*arrays)


def _camera_model(root: Entry) -> tuple[Lens, np.ndarray, float]:
    """The pinhole, its pose in the stored camera (OpenCV axes), and the metres in an asset unit."""
    places = (folder.first(_CAMERAS_TABLE, f"contrib/mikeroberts3000/{_CAMERAS_TABLE}") for folder in root.ancestors(5))
    if (file := next(filter(None, places), None)) is None:
        raise InputError(
            f"{root} needs {_CAMERAS_TABLE}, because each Hypersim scene has its own camera. Copy it from "
            "contrib/mikeroberts3000/ of github.com/apple/ml-hypersim into this folder or one above it."
        )
    names = [*_SIZE_COLUMNS, _SCALE_COLUMN, *_RAY_COLUMNS]
    columns, rows = read_columns(file, "scene_name", *names)
    row = next((row for row in rows if row.cell(columns["scene_name"]) == root.name), None)
    if row is None:
        raise InputError(f"{file} has no scene named {root.name}. Give the folder its name back, such as ai_001_001.")
    width, height, scale, *rays = row.picked([columns[name] for name in names])
    size = whole_size(width, height, row)
    uv_from_pixel = np.array([[2 / width, 0, 1 / width - 1], [0, -2 / height, 1 - 1 / height], [0, 0, 1]])
    if not (np.abs(rays) < 1e6).all() or np.linalg.det(np.reshape(rays, (3, 3))) > -1e-9:
        raise InputError(f"{row}: M_cam_from_uv is not a camera. Copy the file again.")
    rotation, inverse_K = np.linalg.qr(OPENCV_FROM_OPENGL[:3, :3] @ np.reshape(rays, (3, 3)) @ uv_from_pixel)
    signs = np.sign(np.diag(inverse_K))
    K = np.linalg.inv(signs[:, None] * inverse_K)
    return lens_of_matrix(K / K[2, 2], row, size), pose_of(rotation * signs), scale


def _metres_per_unit(root: Entry, table_scale: float | None) -> float:
    file = root / "_detail/metadata_scene.csv"
    scale = table_scale
    if file.is_file() or scale is None:
        columns, rows = read_columns(file, "parameter_name", "parameter_value")
        named = (row for row in rows if row.cell(columns["parameter_name"]) == "meters_per_asset_unit")
        scale = next((row.number(columns["parameter_value"]) for row in named), None)
    if scale is None or not 0 < scale < 1e6:
        raise InputError(f"{file} has no usable meters_per_asset_unit. Download it again, or pass --pose-scale.")
    return scale
