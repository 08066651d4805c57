"""The options of `load`, checked. Each may also be text, as the command line gives it."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from depthcast.captures.io.entries import Entry, entry_at
from depthcast.captures.io.images import blaming
from depthcast.captures.io.lens_files import lens_of_values, read_lens
from depthcast.captures.io.text import read_numbers
from depthcast.captures.lens import Lens
from depthcast.captures.poses import AXES, AXES_NAMES, axes_name
from depthcast.geometry.camera import checked_pose
from depthcast.geometry.rigid import pose_of_values
from depthcast.support.errors import InputError

Numbers = Sequence[float] | np.ndarray | str | os.PathLike[str]
DEPTH_UNITS = {"m": 1.0, "mm": 0.001}
DEFAULT_MAX_GAP_S = 0.25


@dataclass(frozen=True, kw_only=True)
class Options:
    """None leaves the layout's own choice."""

    poses: str = "stored"
    depth_unit: float | None = None
    depth_kind: str | None = None
    missing_depth: tuple[float, ...] | None = None
    pose_scale: float | None = None
    pose_direction: str | None = None
    axes: str | None = None
    quaternion_order: str | None = None
    intrinsics: Lens | None = None
    distortion: tuple[float, ...] | None = None
    color_intrinsics: Lens | None = None
    color_from_depth: np.ndarray | None = None
    body_from_camera: np.ndarray | None = None
    trajectory: Entry | None = None
    clock_offset_s: float | None = None
    max_gap_s: float | None = None
    split: str | None = None
    depth_topic: str | None = None
    color_topic: str | None = None
    pose_topic: str | None = None
    world_frame: str | None = None

    @property
    def gap_s(self) -> float:
        return self.max_gap_s or DEFAULT_MAX_GAP_S


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def checked_options(given: dict[str, Any]) -> Options:
    checked = {}
    for option, value in given.items():
        if value is not None:
            with blaming(f"{flag(option)} ({option}=)"):
                checked[option] = _CHECKS[option](value)
    return Options(**checked)


def _finite(value: Any, cure: str = "Pass a number.") -> float:
    try:
        if math.isfinite(parsed := float(value)):
            return parsed
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{value!r} is not a finite number. {cure}")


def _positive(value: Any, cure: str = "Pass a number above 0.") -> float:
    if not 1e-12 <= (parsed := _finite(value, cure)) <= 1e12:
        raise InputError(f"{value!r} is not between 1e-12 and 1e12. {cure}")
    return parsed


def _depth_unit(value: Any) -> float:
    if isinstance(value, str) and value.lower() in DEPTH_UNITS:
        return DEPTH_UNITS[value.lower()]
    return _positive(value, "Pass m, mm, or the metres in one stored unit, such as 0.0002.")


def _one_of(value: Any, *choices: str) -> str:
    if not isinstance(value, str) or value.lower() not in choices:
        raise InputError(f"{value!r} is not known. Pass {', '.join(choices[:-1])} or {choices[-1]}.")
    return value.lower()


def _axes(value: Any) -> str:
    """By their name, where they have one."""
    letters = AXES_NAMES.get(str(value).lower(), str(value).lower())
    if letters not in AXES:
        raise InputError(
            f"{value!r} is not known. Pass opencv or opengl; ros or ned; or three letters that say where the camera's "
            "x, y and z point: r or l (right, left), d or u (down, up), f or b (forward, back). opencv is rdf."
        )
    return axes_name(letters)


def _is_path(value: Any) -> bool:
    return isinstance(value, os.PathLike) or (isinstance(value, str) and not re.fullmatch(r"[-+\d.eE,;\s\[\]]*", value))


def _values(value: Any, counts: Sequence[int], meaning: str) -> np.ndarray:
    if _is_path(value):
        values = read_numbers(entry_at(value), *counts)
    else:
        try:
            values = np.array(re.findall(r"[^,;\s\[\]]+", value) if isinstance(value, str) else value, float).ravel()
        except (TypeError, ValueError, OverflowError):
            values = np.empty(0)
    if len(values) not in counts or not np.isfinite(values).all():
        raise InputError(f"{value!r:.80} cannot be used. Pass {meaning}, or a file that holds them.")
    return values


def _lens(value: Any, camera: str = "depth") -> Lens:
    if _is_path(value):
        return read_lens(entry_at(value), camera)
    return lens_of_values(_values(value, (4, 6, 9), "fx,fy,cx,cy, those and width,height, or a 3×3 K"), "K")


def _transform(value: Any) -> np.ndarray:
    values = _values(value, (7, 12, 16), "x,y,z,qx,qy,qz,qw or the rows of a 4×4 matrix")
    return checked_pose(pose_of_values(values))


_CHECKS: dict[str, Any] = {
    "poses": lambda value: _one_of(value, "stored", "refined", "tracked"),
    "depth_unit": _depth_unit,
    "depth_kind": lambda value: _one_of(value, "planar", "ray"),
    "missing_depth": lambda value: tuple(
        _values(value, range(1, 65), "up to 64 stored values, such as 9,32768").tolist()
    ),
    "pose_scale": _positive,
    "pose_direction": lambda value: _one_of(value, "camera-to-world", "world-to-camera"),
    "axes": _axes,
    "quaternion_order": lambda value: _one_of(value, "xyzw", "wxyz"),
    "intrinsics": _lens,
    "distortion": lambda value: tuple(_values(value, (4, 5, 8), "k1,k2,p1,p2[,k3[,k4,k5,k6]]").tolist()),
    "color_intrinsics": lambda value: _lens(value, "color"),
    "color_from_depth": _transform,
    "body_from_camera": _transform,
    "trajectory": entry_at,
    "clock_offset_s": _finite,
    "max_gap_s": _positive,
    "split": lambda value: _one_of(value, "train", "test", "all"),
    "depth_topic": str,
    "color_topic": str,
    "pose_topic": str,
    "world_frame": str,
}
