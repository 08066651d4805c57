"""From flags to the cameras at which to predict."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from depthcast.captures.capture import Capture
from depthcast.captures.layouts.nerfstudio import read_cameras
from depthcast.export.run import Query
from depthcast.geometry.camera import Camera, relative_pose, resized_camera
from depthcast.geometry.frame import Frame
from depthcast.scene.scene import Scene, views_of
from depthcast.support.errors import InputError

Size = tuple[int, int]


def file_queries(path: Path) -> list[Query]:
    return [Query(name, camera) for name, camera in read_cameras(path)]


def scene_queries(scene: Scene) -> list[Query]:
    """The scene's own frames. They are its inputs, so they give no score."""
    return [Query(view.name or str(index), view.camera, index) for index, view in enumerate(views_of(scene))]


def capture_queries(capture: Capture, indices: list[int]) -> list[Query]:
    names = capture.names
    return [Query(names[index], capture.camera(index), index, partial(_truth, capture, index)) for index in indices]


def resized(queries: list[Query], size: Size | None) -> list[Query]:
    return [replace(query, camera=resized_camera(query.camera, *size)) for query in queries] if size else queries


def at_color_cameras(capture: Capture, queries: list[Query]) -> list[Query]:
    """The same queries at their colour cameras. A frame with no colour borrows the lens of the nearest with some."""
    with_color = np.flatnonzero(capture.has_color)
    if not len(with_color):
        raise InputError(f"{capture.path} has no colour image to take a size from. Use --size WIDTHxHEIGHT.")
    moved = []
    for query in queries:
        donor = capture[int(with_color[np.abs(with_color - cast(int, query.index)).argmin()])]
        moved.append(replace(query, camera=_color_camera(query.camera, donor)))
    return moved


def _color_camera(camera: Camera, donor: Frame) -> Camera:
    if donor.color_camera is not None:
        depth_from_color = relative_pose(donor.camera, donor.color_camera)
        return replace(donor.color_camera, world_from_camera=camera.world_from_camera @ depth_from_color)
    if donor.color is None:
        return camera
    return resized_camera(camera, donor.color.shape[1], donor.color.shape[0])


def _truth(capture: Capture, index: int) -> tuple[str, Frame]:
    if (frame := capture.truth(index)) is not None:
        return "reference", frame
    return "sensor", Frame(camera=capture.camera(index), depth=capture.depth(index))
