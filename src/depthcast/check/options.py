"""From a reading to the options of `load` that give it, and those as flags."""

from typing import Any

import numpy as np

from depthcast.captures.capture import Capture
from depthcast.captures.options import DEPTH_UNITS, flag
from depthcast.check.changes import CONVENTIONS, changes
from depthcast.check.model import Reading, Sample
from depthcast.geometry.rigid import values_of_pose


def mending_options(reading: Reading, sample: Sample, capture: Capture, reader: dict[str, Any]) -> dict[str, Any]:
    """Those that must change. `reader` holds the options that the capture was loaded with."""
    changed, poses, options = changes(reading, sample), reading.poses, dict[str, Any]()
    if reading.depth_factor != 1:
        options["depth_unit"] = float(f"{capture.conventions['depth_unit'] * reading.depth_factor:.6g}")
    if "ray" in changed:
        options["depth_kind"] = "ray" if reading.ray_power > 0 else "planar"
    if poses.pose_scale != sample.given.poses.pose_scale:
        options["pose_scale"] = poses.pose_scale
    options |= {name: getattr(poses, name) for name in CONVENTIONS if name in changed}
    if "mount" in changed:
        options["body_from_camera"] = _rounded(values_of_pose(poses.mount), 4)
    if "clock" in changed:
        options["clock_offset_s"] = round(float(reader.get("clock_offset_s") or 0) + float(reading.clock_s), 3)
    if reading.changes_lens:
        options["intrinsics"] = _rounded(sample.lens(reading) * (1, -1 if poses.mirrored else 1, 1, 1), 2)
        stored = capture._shots[int(capture.has_depth.argmax())].stored_lens()
        if any(stored.distortion) and not stored.fisheye:  # new intrinsics replace the files' distortion too
            options["distortion"] = (*stored.distortion, *[0.0] * 8)[: 8 if len(stored.distortion) > 5 else 5]
    return options


def _rounded(values: np.ndarray, digits: int) -> tuple[float, ...]:
    return tuple((values.round(digits) + 0).tolist())


def as_arguments(options: dict[str, Any]) -> list[str]:
    """The options as they are typed on the command line."""
    unit_names = {metres: name for name, metres in DEPTH_UNITS.items()}
    words = []
    for name, value in options.items():
        text = value if isinstance(value, str) else ",".join(f"{each:.15g}" for each in np.atleast_1d(value))
        words += [flag(name), unit_names.get(value, text) if name == "depth_unit" else text]
    return words


def as_flags(options: dict[str, Any]) -> str:
    return " ".join(as_arguments(options))
