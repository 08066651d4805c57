"""Frames as a nerfstudio data set with depth."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from depthcast.export.images import as_bytes, millimetres, trusted, write_png
from depthcast.export.points import write_points
from depthcast.export.queries import Query
from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.geometry.rigid import OPENCV_FROM_OPENGL
from depthcast.scene.scene import Scene, views_of


def write_predictions(
    folder: Path, scene: Scene, queries: list[Query], observed_only: bool, report: Callable[[str, float], None]
) -> None:
    def predicted(position: int) -> Frame:
        report(f"Predicting {position + 1} of {len(queries)}", position / len(queries))
        prediction = scene.predict(camera := without_skew(queries[position].camera))
        return Frame(camera=camera, color=prediction.color, depth=trusted(prediction.depth, prediction, observed_only))

    write_points(folder / "points.ply", views_of(scene))
    write_dataset(folder, map(predicted, range(len(queries))), ply_file_path="points.ply")


def without_skew(camera: Camera) -> Camera:
    """The layout cannot hold skew."""
    return replace(camera, K=camera.K * [[1, 0, 1], [0, 1, 1], [0, 0, 1]])


def camera_entry(camera: Camera) -> dict[str, Any]:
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


def transforms_json(entries: list[dict[str, Any]], **top_level: str) -> bytes:
    return json.dumps({"camera_model": "OPENCV", **top_level, "frames": entries}, indent=1).encode() + b"\n"


def write_dataset(folder: Path, frames: Iterable[Frame], **top_level: str) -> None:
    """Write frames one at a time, numbered from 0. Each has colour and depth of one size."""
    for part in ("images", "depth"):
        (folder / part).mkdir(parents=True)
    entries = []
    for position, frame in enumerate(frames):
        if frame.color is None or frame.depth is None:
            raise ValueError("a data set's frames need both colour and depth")
        depth_mm, too_far = millimetres(frame.depth)
        color_path, depth_path = f"images/{position:06d}.png", f"depth/{position:06d}.{'npy' if too_far else 'png'}"
        write_png(folder / color_path, as_bytes(frame.color))
        if too_far:
            np.save(folder / depth_path, frame.depth * np.float32(1000))  # the layout's unit, even for floats
        else:
            write_png(folder / depth_path, depth_mm)
        entries.append({"file_path": color_path, "depth_file_path": depth_path} | camera_entry(frame.camera))
    (folder / "transforms.json").write_bytes(transforms_json(entries, **top_level))
