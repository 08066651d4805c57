"""Frames as a nerfstudio data set with depth."""

import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from depthcast.export.images import as_bytes, millimetres, png_bytes
from depthcast.export.points import write_points
from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.geometry.rigid import OPENCV_FROM_OPENGL
from depthcast.splat.ply import local_origin_m
from depthcast.support.atomic import write_bytes

Entry = dict[str, Any]  # of one frame in transforms.json
Files = dict[str, bytes]  # by their paths in the data set


def write_dataset(folder: Path, frames: Iterable[Frame]) -> None:
    """Frames that have colour and depth, with no seed cloud."""
    entries = []
    for position, frame in enumerate(frames):
        assert frame.color is not None and frame.depth is not None
        entries.append(write_frame(folder, position, frame.camera, frame.color, frame.depth))
    write_bytes(folder / "transforms.json", transforms_json(entries))


def write_frame(folder: Path, position: int, camera: Camera, photo: np.ndarray | bytes, depth_m: np.ndarray) -> Entry:
    entry, files = frame_files(position, camera, photo, depth_m)
    write_files(folder, files)
    return entry


def frame_files(position: int, camera: Camera, photo: np.ndarray | bytes, depth_m: np.ndarray) -> tuple[Entry, Files]:
    """`photo` is RGB, or a JPEG or PNG file, at `camera`. Depth has the same field of view, at any size."""
    photo = photo if isinstance(photo, bytes) else png_bytes(as_bytes(photo))
    depth_mm, too_far = millimetres(depth_m)
    photo_path = f"images/{position:06d}.{'png' if photo[1:4] == b'PNG' else 'jpg'}"
    depth_path = f"depth/{position:06d}.{'npy' if too_far else 'png'}"
    if too_far:
        np.save(file := io.BytesIO(), depth_m * np.float32(1000))  # the layout's unit, even for floats
    files = {photo_path: photo, depth_path: file.getvalue() if too_far else png_bytes(depth_mm)}
    return {"file_path": photo_path, "depth_file_path": depth_path} | camera_entry(camera), files


def listing_files(entries: list[Entry], points_m: np.ndarray, colors: np.ndarray) -> Files:
    """The seed cloud and transforms.json. nerfstudio reads both as float32, so a far scene is moved near 0."""
    poses = np.array([entry["transform_matrix"] for entry in entries])
    origin_m = local_origin_m(poses[:, :3, 3])
    poses[:, :3, 3] -= origin_m
    entries = [entry | {"transform_matrix": pose} for entry, pose in zip(entries, poses.tolist(), strict=True)]
    write_points(cloud := io.BytesIO(), points_m - origin_m, colors)
    origin = {"origin_m": origin_m.tolist()} if origin_m.any() else {}
    listing = transforms_json(entries, ply_file_path="points.ply", **origin)
    return {"points.ply": cloud.getvalue(), "transforms.json": listing}


def write_files(folder: Path, files: Files) -> None:
    for name, data in files.items():
        write_bytes(folder / name, data)


def transforms_json(entries: list[Entry], **top_level: Any) -> bytes:
    return json.dumps({"camera_model": "OPENCV", **top_level, "frames": entries}, indent=1).encode() + b"\n"


def camera_entry(camera: Camera) -> Entry:
    """A camera without skew in nerfstudio's terms: OpenGL axes, and pixel centres at halves."""
    (fx, _, cx), (_, fy, cy), _ = camera.K.tolist()
    return {
        "w": camera.width,
        "h": camera.height,
        "fl_x": fx,
        "fl_y": fy,
        "cx": cx + 0.5,
        "cy": cy + 0.5,
        "transform_matrix": (camera.world_from_camera @ OPENCV_FROM_OPENGL).tolist(),
    }
