"""Polycam's raw export. Corrected cameras and images are used as a pair wherever the export has them."""

import numpy as np

from depthcast.captures.io.entries import Entry
from depthcast.captures.io.images import color_file, image_file
from depthcast.captures.io.text import number, read_json
from depthcast.captures.lens import Lens, whole_size
from depthcast.captures.listing import Listing, Record, check_frame_count
from depthcast.captures.options import Options
from depthcast.captures.pairing import in_number_order
from depthcast.captures.poses import pose_of_values

_CAMERA = r"([0-9]{1,30})\.json"
_POSE_KEYS = [f"t_{row}{column}" for row in range(3) for column in range(4)]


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
    records, skipped = [], []
    for key in in_number_order(cameras, depths):
        if (file := cameras.get(key)) is None:
            skipped.append((key, f"it has no file in {prefix}cameras"))
            continue
        fields = read_json(file)
        fx, fy, cx, cy, width, height = (number(fields, k, file) for k in ("fx", "fy", "cx", "cy", "width", "height"))
        records.append(
            Record(
                name=key,
                lens=Lens(fx, fy, cx, cy, whole_size(width, height, file)),
                pose=pose_of_values(np.array([number(fields, name, file) for name in _POSE_KEYS])),
                pose_file=file,
                timestamp=int(key) / 1e6,
                depth=image_file(depths.get(key)),
                color=color_file(colors.get(key)),
                confidence=image_file(confidences.get(key)),
            )
        )
    return Listing(records=records, axes="opengl", best_confidence=255, skipped=skipped)
