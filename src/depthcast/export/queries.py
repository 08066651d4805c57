"""The cameras at which to predict."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from depthcast.captures.capture import Capture
from depthcast.captures.layouts.nerfstudio import read_cameras
from depthcast.geometry.camera import Camera, relative_pose, resized_camera
from depthcast.geometry.frame import Frame
from depthcast.geometry.photos import photo_camera
from depthcast.scene.scene import Scene, views_of
from depthcast.support.errors import InputError


@dataclass(frozen=True, eq=False)
class Query:
    name: str
    camera: Camera
    index: int | None = None  # among the source's frames
    truth: Callable[[Camera], tuple[str, Frame]] | None = None  # its kind and frame, asked for after the prediction


def file_queries(path: Path) -> list[Query]:
    return [Query(name, camera) for name, camera in read_cameras(path)]


def scene_queries(scene: Scene, at_color: bool) -> list[Query]:
    """The scene's own frames. They are its inputs, so they give no score."""
    return [
        Query(view.name or str(index), view.photo.camera if at_color and view.photo else view.camera, index)
        for index, view in enumerate(views_of(scene))
    ]


def capture_queries(capture: Capture, indices: list[int], at_color: bool) -> list[Query]:
    camera_of = partial(_color_camera, capture) if at_color else capture.camera
    return [Query(capture.names[index], camera_of(index), index, partial(_truth, capture, index)) for index in indices]


def resized(queries: list[Query], size: tuple[int, int] | None) -> list[Query]:
    return [replace(query, camera=resized_camera(query.camera, *size)) for query in queries] if size else queries


def _color_camera(capture: Capture, index: int) -> Camera:
    """A frame with no colour borrows the lens of the nearest with some."""
    with_color = np.flatnonzero(capture.has_color)
    if not len(with_color):
        raise InputError(f"{capture.path} has no colour image to take a size from. Use --size WIDTHxHEIGHT.")
    camera, donor = capture.camera(index), capture[int(with_color[np.abs(with_color - index).argmin()])]
    lens = photo_camera(donor)
    if donor.color_camera is None:
        return resized_camera(camera, lens.width, lens.height)
    return replace(lens, world_from_camera=camera.world_from_camera @ relative_pose(donor.camera, lens))


def _truth(capture: Capture, index: int, _query: Camera) -> tuple[str, Frame]:
    if (frame := capture.truth(index)) is not None:
        return "reference", frame
    return "sensor", Frame(camera=capture.camera(index), depth=capture.depth(index))
