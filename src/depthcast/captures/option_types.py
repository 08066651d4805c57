"""What each option of `load` accepts. Any of them may also be text, as the command line gives it."""

import os
import re
import sys
from collections.abc import Sequence
from typing import Annotated, Any, Literal, get_type_hints

import numpy as np
from pydantic import BeforeValidator, Field, PlainValidator, TypeAdapter, ValidationError

from depthcast.captures.io.entries import Entry, entry_at
from depthcast.captures.io.images import blaming
from depthcast.captures.io.lens_files import lens_of_values, read_lens
from depthcast.captures.io.text import read_numbers
from depthcast.captures.lens import Lens
from depthcast.captures.options import DEPTH_UNITS, Options, flag
from depthcast.captures.poses import AXES, AXES_NAMES, axes_name
from depthcast.geometry.camera import checked_pose
from depthcast.geometry.rigid import pose_of_values
from depthcast.support.errors import InputError


def checked_options(given: dict[str, Any]) -> Options:
    kinds, checked = get_type_hints(Options, {"types": sys.modules[__name__]}, include_extras=True), {}
    for option, value in given.items():
        if option not in kinds:
            raise TypeError(f"load() got an unexpected keyword argument {option!r}")
        if value is not None:
            with blaming(f"{flag(option)} ({option}=)"):
                checked[option] = _checked(kinds[option], value)
    return Options(**checked)


def _checked(kind: Any, value: Any) -> Any:
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as errors:
        error = errors.errors()[0]
    if isinstance(cause := error.get("ctx", {}).get("error"), InputError):
        raise cause
    raise InputError(f"{value!r:.80} cannot be used. {error['msg'].replace('Input should', 'It should')}.")


def _metres(unit: Any) -> Any:
    if isinstance(unit, str) and unit.isalpha() and unit.lower() not in DEPTH_UNITS:
        raise InputError(f"{unit!r} is not known. Pass m, mm, or the metres in one stored unit, such as 0.0002.")
    return DEPTH_UNITS.get(str(unit).lower(), unit)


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


def _numbers(counts: Sequence[int], meaning: str) -> PlainValidator:
    return PlainValidator(lambda value: tuple(_values(value, counts, meaning).tolist()))


def _lens(value: Any, camera: str) -> Lens:
    if _is_path(value):
        return read_lens(entry_at(value), camera)
    return lens_of_values(_values(value, (4, 6, 9), "fx,fy,cx,cy, those and width,height, or a 3×3 K"), "K")


def _pose(value: Any) -> np.ndarray:
    return checked_pose(pose_of_values(_values(value, (7, 12, 16), "x,y,z,qx,qy,qz,qw or the rows of a 4×4 matrix")))


_ANY_CASE = BeforeValidator(lambda value: str(value).lower())
_BY_COMMAS = BeforeValidator(lambda value: re.split(r"\s*,\s*", value.strip()) if isinstance(value, str) else value)

Word = Annotated[str, _ANY_CASE]
Poses = Annotated[Literal["stored", "refined", "tracked"], _ANY_CASE]
DepthKind = Annotated[Literal["planar", "ray"], _ANY_CASE]
Direction = Annotated[Literal["camera-to-world", "world-to-camera"], _ANY_CASE]
Order = Annotated[Literal["xyzw", "wxyz"], _ANY_CASE]
Split = Annotated[Literal["train", "test", "all"], _ANY_CASE]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[Finite, Field(ge=1e-12, le=1e12)]
DepthUnit = Annotated[Positive, BeforeValidator(_metres)]
Axes = Annotated[str, PlainValidator(_axes)]
Codes = Annotated[tuple[float, ...], _numbers(range(1, 65), "up to 64 stored values, such as 9,32768")]
Distortion = Annotated[tuple[float, ...], _numbers((4, 5, 8), "k1,k2,p1,p2[,k3[,k4,k5,k6]]")]
DepthLens = Annotated[Lens, PlainValidator(lambda value: _lens(value, "depth"))]
ColorLens = Annotated[Lens, PlainValidator(lambda value: _lens(value, "color"))]
Pose = Annotated[np.ndarray, PlainValidator(_pose)]
File = Annotated[Entry, PlainValidator(lambda value: entry_at(value))]
Topics = Annotated[tuple[str, ...], Field(min_length=1), _BY_COMMAS]
