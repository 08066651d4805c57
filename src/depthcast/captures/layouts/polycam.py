"""Polycam's raw export. Corrected cameras and images are used as a pair wherever the export has them."""

from functools import partial
from typing import Any

import numpy as np
from pydantic import create_model

from depthcast.captures.io.entries import Entry
from depthcast.captures.io.fields import Fields, Side, validated
from depthcast.captures.io.images import Pixels, image_file
from depthcast.captures.io.text import read_json
from depthcast.captures.lens import Lens
from depthcast.captures.listing import Y_UP, Listing, Streams, check_frame_count, wants_own_poses
from depthcast.captures.options import Options
from depthcast.geometry.rigid import pose_of_values

_CAMERA = r"([0-9]{1,30})\.json"
_BLACK = 16  # of 255. JPEG does not keep black exactly, and smears it over the next pixels too.
_SMEAR_PX = 2
_WIDEST_BORDER = 0.06  # of the image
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
    photos = {key: _without_border(file) for key, file in colors.items()} if corrected else colors
    depths, confidences = ((keyframes / name).keyed(r"([0-9]{1,30})\.png") for name in ("depth", "confidence"))
    streams = Streams(keyframes, depth=depths, color=photos, confidence=confidences)
    records, skipped = [], []
    for key in streams.frames(cameras):
        if (file := cameras.get(key)) is None:
            skipped.append((key, f"it has no file in {prefix}cameras"))
            continue
        fields = read_json(file)
        camera = validated(_Camera, fields, file)
        lens = Lens(camera.fx, camera.fy, camera.cx, camera.cy, (camera.width, camera.height))
        has_pose = wants_own_poses(options) and fields.keys() & _POSE_FIELDS
        pose = pose_of_values(np.array([*validated(_Pose, fields, file).model_dump().values()])) if has_pose else None
        records.append(streams.record(key, key, lens, pose=pose, pose_file=file, timestamp=int(key) / 1e6))
    return Listing(records=records, axes="opengl", up=Y_UP, best_confidence=255, skipped=skipped)


def _without_border(file: Entry) -> Pixels:
    photo = image_file(file, as_color=True)
    return Pixels(file, partial(_filled, photo), photo.measure)


def _filled(photo: Pixels) -> np.ndarray:
    """Undistortion leaves black around a corrected image. There, each pixel takes the nearest colour further in."""
    color = photo.read().copy()
    for side in (np.rot90(color, turns) for turns in range(4)):
        rim = side[: max(round(_WIDEST_BORDER * len(side)), 1)]
        black = np.cumprod(rim.max(axis=2) <= _BLACK, axis=0).sum(axis=0)
        border = np.where(black > 0, np.minimum(black + _SMEAR_PX, len(side) - 1), 0)
        rows = np.maximum(np.arange(border.max())[:, None], border)
        side[: len(rows)] = side[rows, np.arange(side.shape[1])]
    return color
