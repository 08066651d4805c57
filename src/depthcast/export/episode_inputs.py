"""An episode's inputs as plain files, for a method that runs elsewhere. Of a query, they hold the camera alone."""

import io
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from depthcast.export.images import as_bytes
from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame

FORMAT, FORMAT_VERSION = "depthcast-episode", 1


def camera_record(camera: Camera) -> dict[str, Any]:
    matrices = {"K": camera.K.tolist(), "world_from_camera": camera.world_from_camera.tolist()}
    return matrices | {"width": camera.width, "height": camera.height}


def episode_files(inputs: Sequence[Frame], queries: Sequence[Camera]) -> dict[str, bytes]:
    """By name. episode.json comes last, so a folder that has it is whole."""
    files, listed = {}, []
    for number, frame in enumerate(inputs):
        entry = camera_record(frame.camera)
        for kind, image in (("depth", frame.depth), ("confidence", frame.confidence), ("color", frame.color)):
            if image is None:
                continue
            file = io.BytesIO()
            if kind == "color":
                Image.fromarray(as_bytes(image)).save(file, "PNG", compress_level=3)
            else:
                np.save(file, image)
            entry[kind] = f"{number}.{kind}.{'png' if kind == 'color' else 'npy'}"
            files[entry[kind]] = file.getvalue()
        listed.append(entry | ({"color_camera": camera_record(frame.color_camera)} if frame.color_camera else {}))
    heading = {"format": FORMAT, "format_version": FORMAT_VERSION}
    listing = heading | {"inputs": listed, "queries": [camera_record(camera) for camera in queries]}
    return files | {"episode.json": (json.dumps(listing, indent=1) + "\n").encode()}
