"""Polycam's raw export. Corrected cameras and images are used as a pair wherever the export has them."""

from typing import Any

import numpy as np
from pydantic import create_model

from depthcast.captures.io.entries import Entry
from depthcast.captures.io.fields import Fields, Side, validated
from depthcast.captures.io.text import read_json
from depthcast.captures.lens import Lens
from depthcast.captures.listing import Listing, Streams, check_frame_count
from depthcast.captures.options import Options
from depthcast.geometry.rigid import pose_of_values

_CAMERA = r"([0-9]{1,30})\.json"
_POSE_FIELDS: dict[str, Any] = {f"t_{row}{column}": (float, ...) for row in range(3) for column in range(4)}
_Pose = create_model("_Pose", __base__=Fields, **_POSE_FIELDS)


class _Camera(Fields):
    fx: float
    fy: float
    cx: float
    cy: float
    width: Side
    height: Side


def _keyframes(root: Entry) -> Entry:
    return root.first("keyframes") or root


def matches(root: Entry) -> bool:
    keyframes = _keyframes(root)
    has_cameras = keyframes.first("cameras", "corrected_cameras") is not None
    return keyframes.name.lower() == "keyframes" and has_cameras


def read(root: Entry, options: Options) -> Listing:
    keyframes = _keyframes(root)
    corrected = (keyframes / "corrected_cameras").holds(_CAMERA) and (keyframes / "corrected_images").is_folder()
    prefix = "corrected_" if corrected else ""
    cameras = (keyframes / f"{prefix}cameras").keyed(_CAMERA)
    check_frame_count(len(cameras), keyframes)
    colors = (keyframes / f"{prefix}images").keyed(r"([0-9]{1,30})\.jpe?g")
    depths, confidences = ((keyframes / name).keyed(r"([0-9]{1,30})\.png") for name in ("depth", "confidence"))
    streams = Streams(keyframes, depth=depths, color=colors, confidence=confidences)
    records, skipped = [], []
    for key in streams.frames(cameras):
        if (file := cameras.get(key)) is None:
            skipped.append((key, f"it has no file in {prefix}cameras"))
            continue
        fields = read_json(file)
        camera = validated(_Camera, fields, file)
        lens = Lens(camera.fx, camera.fy, camera.cx, camera.cy, (camera.width, camera.height))
        pose = pose_of_values(np.array(list(validated(_Pose, fields, file).model_dump().values())))
        records.append(streams.record(key, key, lens, pose=pose, pose_file=file, timestamp=int(key) / 1e6))
    return Listing(records=records, axes="opengl", best_confidence=255, skipped=skipped)
