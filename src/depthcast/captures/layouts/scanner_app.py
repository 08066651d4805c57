"""3D Scanner App's "All Data" export: one flat folder, with colour for only some frames."""

from typing import Annotated

import numpy as np

from depthcast.captures.io.entries import Entry
from depthcast.captures.io.fields import Fields, flat, validated
from depthcast.captures.io.images import image_file
from depthcast.captures.io.text import read_json
from depthcast.captures.layouts.arkit import sized_for_color
from depthcast.captures.lens import lens_of_matrix
from depthcast.captures.listing import Y_UP, Listing, Streams, check_frame_count, wants_own_poses
from depthcast.captures.options import Options
from depthcast.geometry.rigid import pose_of_values

_CAMERA = r"frame_([0-9]+)\.json"


class _Camera(Fields):
    intrinsics: Annotated[np.ndarray, flat(9)]
    cameraPoseARFrame: Annotated[np.ndarray | None, flat(16)] = None
    time: float | None = None


def matches(root: Entry) -> bool:
    return root.holds(_CAMERA) and not (root / "depth").is_folder()


def read(root: Entry, options: Options) -> Listing:
    cameras = root.keyed(_CAMERA)
    check_frame_count(len(cameras), root)
    colors, depths = root.keyed(r"frame_([0-9]+)\.jpe?g"), root.keyed(r"depth_([0-9]+)\.png")
    streams = Streams(root, depth=depths, color=colors, confidence=root.keyed(r"conf_([0-9]+)\.png"))
    color_size = next((image_file(file).size() for file in colors.values()), None)
    records = []
    for key, file in cameras.items():
        camera = validated(_Camera, read_json(file), file)
        lens = options.intrinsics or sized_for_color(lens_of_matrix(camera.intrinsics, file), color_size, file)
        pose = None if camera.cameraPoseARFrame is None else pose_of_values(camera.cameraPoseARFrame)
        records.append(streams.record(key, f"frame_{key}", lens, pose=pose, pose_file=file, timestamp=camera.time))
    unposed = [(f"frame_{key}", f"frame_{key}.json is missing") for key in depths | colors if key not in cameras]
    unread = (root / "optimized_poses").is_folder() and wants_own_poses(options)
    warnings = ["optimized_poses/ is not read, so the poses are ARKit's own. --poses refined improves them."] * unread
    return Listing(records=records, axes="opengl", up=Y_UP, skipped=unposed, warnings=warnings)
