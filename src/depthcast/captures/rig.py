"""Several cameras of one body, as one capture."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from depthcast.captures.assemble import assemble
from depthcast.captures.capture import Capture
from depthcast.captures.io.pose_files import read_pose_file
from depthcast.captures.listing import Listing, check_frame_count
from depthcast.captures.options import Options, flag
from depthcast.support.errors import InputError

_OF_ONE_CAMERA = ("intrinsics", "distortion", "color_intrinsics", "color_from_depth", "body_from_camera")
_APART_S = 1e-5  # so that a frame's time names it in a file of poses


def assemble_rig(cameras: dict[str, Listing], options: Options, path: Path, format: str) -> Capture:
    """`cameras` are by sensor. Their frames have times, on one clock."""
    for option in _OF_ONE_CAMERA:
        if getattr(options, option) is not None:
            raise InputError(f"{flag(option)} describes one camera, and {len(cameras)} are named. Leave it out.")
    if options.trajectory is not None and not read_pose_file(options.trajectory).is_own:
        raise InputError(
            f"{options.trajectory} places one camera, and {len(cameras)} are named. A rig takes its poses from the "
            "recording, or from a file that `depthcast track` wrote for it."
        )
    check_frame_count(sum(len(listing.records) for listing in cameras.values()), path)
    _tell_apart(cameras)
    parts = [assemble(listing, options, path, format) for listing in cameras.values()]
    shots = sorted((shot for part in parts for shot in part._shots), key=lambda shot: shot.record.timestamp or 0)
    return replace(
        parts[0],
        skipped=[frame for part in parts for frame in part.skipped],
        warnings=list(dict.fromkeys(warning for part in parts for warning in part.warnings)),
        counts={"interpolated_poses": sum(part.counts["interpolated_poses"] for part in parts)},
        _shots=shots,
        _stamps=np.array([shot.record.timestamp for shot in shots]),
        _reading=replace(parts[0]._reading, body_from_camera=None),
        _trajectory=None,
    ).counted([])


def _tell_apart(cameras: dict[str, Listing]) -> None:
    """By their names and by their times, though the cameras may be triggered together."""
    frames = [(record, sensor) for sensor, listing in cameras.items() for record in listing.records]
    latest_s = -np.inf
    for record, sensor in sorted(frames, key=lambda frame: frame[0].timestamp or 0):
        record.sensor, record.name = sensor, f"{sensor}_{record.name}"
        record.timestamp = latest_s = max(record.timestamp or 0, latest_s + _APART_S)
