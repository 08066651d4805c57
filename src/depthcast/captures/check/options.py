"""From a diagnosis to the options of `load` that mend the capture."""

from typing import Any

import numpy as np

from depthcast.captures.check.diagnosis import PLAUSIBLE_MEDIAN_M
from depthcast.captures.check.poses import Reading
from depthcast.captures.options import DEPTH_UNITS, flag

# Metres, centimetres, millimetres, RealSense L515, TUM, Replica, RealSense D405 and KITTI.
_KNOWN_DEPTH_UNITS = (1.0, 0.01, 0.001, 0.00025, 0.0002, 0.00015259, 0.0001, 1 / 256)
_KNOWN_POSE_UNITS = (1.0, 0.01, 0.001, 0.0254)
_TYPICAL_DEPTH_M = 2.0


def mending_options(conventions: dict[str, Any], reading: Reading, median_depth_m: float) -> dict[str, Any]:
    """Those of the four conventions that must change."""
    mended = dict(conventions)
    if reading.invert:
        mended["pose_direction"] = _other(conventions["pose_direction"], "camera-to-world", "world-to-camera")
        # Inverting moves any earlier change of axes to the world's side of the pose, where it does no harm.
        mended["axes"] = "opengl" if reading.flip_axes else "opencv"
    elif reading.flip_axes:
        mended["axes"] = _other(conventions["axes"], "opencv", "opengl")

    unit, pose_scale = conventions["depth_unit"], conventions["pose_scale"]
    mended["depth_unit"] = _depth_unit(unit, reading.scale, median_depth_m)
    if reading.scale != 1 or mended["depth_unit"] != unit:
        fitted = pose_scale * reading.scale * mended["depth_unit"] / unit
        mended["pose_scale"] = _near(fitted, (pose_scale, *_KNOWN_POSE_UNITS)) or float(f"{fitted:.3g}")
    return {name: value for name, value in mended.items() if value != conventions[name]}


def _depth_unit(unit: float, scale: float, median_m: float) -> float:
    """Geometry gives only the ratio of the two units. The usual units and the usual size of a room say which is off."""

    def oddness(other_unit: float) -> float:
        return abs(np.log(median_m * other_unit / unit / _TYPICAL_DEPTH_M))

    if not PLAUSIBLE_MEDIAN_M[0] <= median_m <= PLAUSIBLE_MEDIAN_M[1]:
        if oddness(unit / scale) < np.log(10):
            return _near(unit / scale, _KNOWN_DEPTH_UNITS) or float(f"{unit / scale:.3g}")
        return min((1.0, 0.001, unit * 1000, unit / 1000), key=oddness)
    known = _near(unit / scale, _KNOWN_DEPTH_UNITS)
    return known if known and oddness(known) < oddness(unit) else unit


def _near(value: float, known: tuple[float, ...]) -> float | None:
    nearest = min(known, key=lambda each: abs(np.log(each / value)))
    return nearest if abs(np.log(nearest / value)) < 0.08 else None


def _other(value: str, first: str, second: str) -> str:
    return second if value == first else first


def as_flags(options: dict[str, Any]) -> str:
    """The options as they are typed on the command line."""
    unit_names = {metres: name for name, metres in DEPTH_UNITS.items()}
    words = []
    for name, value in options.items():
        text = value if isinstance(value, str) else f"{value:.6g}"
        words += [flag(name), unit_names.get(value, text) if name == "depth_unit" else text]
    return " ".join(words)
