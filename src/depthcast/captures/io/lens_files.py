"""Files of intrinsics."""

from typing import Annotated, Any

import numpy as np
from pydantic import AliasChoices, Field

from depthcast.captures.io.entries import Entry
from depthcast.captures.io.fields import Fields, Side, flat, validated
from depthcast.captures.io.text import data_rows, header_cells, read_json, read_numbers
from depthcast.captures.lens import Lens, lens_of_matrix, whole_size


class _Size(Fields):
    width: Side = Field(validation_alias=AliasChoices("w", "width"))
    height: Side = Field(validation_alias=AliasChoices("h", "height"))


class _Open3d(Fields):
    intrinsic_matrix: Annotated[np.ndarray, flat(9)]


class _Pinhole(Fields):
    fx: float
    fy: float
    cx: float = Field(validation_alias=AliasChoices("ppx", "cx"))
    cy: float = Field(validation_alias=AliasChoices("ppy", "cy"))


def read_lens(file: Entry) -> Lens:
    """From Open3D's JSON, JSON with fx, fy, cx and cy, or text with those four or a matrix."""
    if file.suffix != ".json":
        rows = data_rows(file)
        header = [name.lower() for name in header_cells(file, rows[0])]
        if len(rows) > 1 or not {"fx", "fy", "cx", "cy"} <= set(header):
            return lens_of_values(read_numbers(file, 4, 6, 9, 16), file)
    fields: Any = read_json(file) if file.suffix == ".json" else dict(zip(header, rows[0].cells, strict=False))
    fields = fields["camera"] if isinstance(fields.get("camera"), dict) else fields
    size = tuple(validated(_Size, fields, file).model_dump().values()) if fields.keys() & {"w", "width"} else None
    if "intrinsic_matrix" in fields:
        return lens_of_matrix(validated(_Open3d, fields, file).intrinsic_matrix.reshape(3, 3).T, file, size)
    return Lens(**validated(_Pinhole, fields, file).model_dump(), size=size)


def lens_of_values(values: np.ndarray, where: object) -> Lens:
    """From fx fy cx cy [width height], or from a matrix."""
    if len(values) >= 9:
        return lens_of_matrix(values, where)
    fx, fy, cx, cy, *size = values.tolist()
    return Lens(fx, fy, cx, cy, whole_size(size[0], size[1], where) if size else None)
