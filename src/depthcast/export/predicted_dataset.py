"""What `export --nerfstudio` writes: predicted depth, beside the original photos wherever the cameras took some."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from depthcast.captures.capture import Capture
from depthcast.export.dataset import listing_files, write_files, write_frame
from depthcast.export.images import trusted
from depthcast.export.points import measured_points
from depthcast.export.queries import Query
from depthcast.geometry.camera import Camera, resized_camera
from depthcast.geometry.photos import deskewed, photo_camera, without_skew
from depthcast.geometry.view import View, resized_color
from depthcast.scene.scene import Scene, views_of

_SEED_POINTS = 1_000_000


@dataclass(frozen=True, eq=False)
class Picture:
    name: str
    camera: Camera  # the photo's
    depth_width: int
    pixels: np.ndarray | None = None  # None where there is no photo, and colour must be predicted
    file: bytes | None = None  # the same pixels, as they were stored


Pictures = list[Callable[[], Picture]]  # each is decoded in its turn


def pictures_at(queries: Sequence[Query]) -> Pictures:
    return [partial(Picture, query.name, query.camera, query.camera.width) for query in queries]


def pictures_of_scene(scene: Scene) -> Pictures:
    """Its frames that have a photo, or all of them if none has."""

    def picture(index: int, view: View) -> Picture:
        name, width = view.name or str(index), view.camera.width
        if view.photo:
            return Picture(name, view.photo.camera, width, view.photo.pixels())
        return Picture(name, view.camera, width, view.color)

    views = list(enumerate(views_of(scene)))
    return [partial(picture, *each) for each in [each for each in views if each[1].color is not None] or views]


def pictures_of_capture(capture: Capture, indices: Sequence[int]) -> Pictures:
    """Of these frames, the ones that have a photo, or all of them if none has."""

    def picture(index: int) -> Picture:
        frame, name = capture[index], capture.names[index]
        return Picture(name, photo_camera(frame), frame.camera.width, frame.color, capture.photo_bytes(index))

    return [partial(picture, index) for index in [index for index in indices if capture.has_color[index]] or indices]


def write_predicted_dataset(
    folder: Path,
    scene: Scene,
    pictures: Pictures,
    size: tuple[int, int] | Literal["color"] | None,
    observed_only: bool,
    report: Callable[[str, float], None],
) -> list[str]:
    """With no `size`, photos and depth each keep their own. Returns the frames' names."""
    names, entries = [], []
    for position, read in enumerate(pictures):
        report(f"Predicting {position + 1:,} of {len(pictures):,}", position / len(pictures))
        picture = read()
        camera = query = without_skew(picture.camera)
        if size is None:
            height = max(1, round(camera.height * picture.depth_width / camera.width))
            query = resized_camera(camera, picture.depth_width, height)
        elif size != "color":
            camera = query = resized_camera(camera, *size)
        prediction = scene.predict(query)
        photo = prediction.color if picture.pixels is None else _photo_at(camera, picture, picture.pixels)
        depth_m = trusted(prediction.depth, prediction, observed_only)
        entries.append(write_frame(folder, position, camera, photo, depth_m))
        names.append(picture.name)
    write_files(folder, listing_files(entries, *measured_points(views_of(scene), _SEED_POINTS)))
    return names


def _photo_at(camera: Camera, picture: Picture, pixels: np.ndarray) -> np.ndarray | bytes:
    if np.array_equal(camera.K, picture.camera.K):
        return picture.file or pixels
    skewed = resized_camera(picture.camera, camera.width, camera.height)
    return deskewed(resized_color(pixels, (camera.height, camera.width)), skewed)
