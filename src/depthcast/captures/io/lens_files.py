"""Files of intrinsics: bare numbers, or named ones in text, JSON or YAML."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from depthcast.captures.io import colmap
from depthcast.captures.io.entries import Entry
from depthcast.captures.io.fields import Fields, Side, flat, validated
from depthcast.captures.io.images import decoding, read_npy
from depthcast.captures.io.text import as_number, data_rows, lines_above, read_json_value, read_numbers, read_text
from depthcast.captures.lens import Lens, lens_of_matrix, whole_size, with_distortion
from depthcast.support.errors import InputError, LimitError

LENS_SUFFIXES = (".txt", ".csv", ".json", ".yaml", ".yml", ".npy", ".ini")
MAX_LENS_FILE_BYTES = 2**20
_COUNTS = (4, 6, 9, 12, 16)
_COEFFICIENTS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
# What each field may be called, in lower case and without punctuation.
_NAMES = {
    "fx": "flx focalx focallengthx fu",
    "fy": "fly focaly focallengthy fv",
    "f": "focal focallength",
    "cx": "ppx px u0 cu principalpointx",
    "cy": "ppy py v0 cv principalpointy",
    "centre": "principalpoint pp",
    "skew": "",
    "matrix": "k intrinsicmatrix intrinsicsmatrix cameramatrix intrinsics intrinsic camk cameraintrinsics mtx",
    "width": "w imagewidth imgwidth",
    "height": "h imageheight imgheight",
    "size": "resolution imagesize",
    "distortion": "d dist coeffs distcoeffs distortioncoeffs distortioncoefficients distortionparameters",
    "model": "cameramodel",
    "distortion_model": "distortionmodel",
    "depth_scale": "depthscale pngdepthscale depthmapfactor depthfactor depthshift depthunit depthunits scale",
    **dict.fromkeys(_COEFFICIENTS, ""),
}
_FIELD_OF = {name: field for field, names in _NAMES.items() for name in (field, *names.split())}
_STREAM_NAMES = {"depth": r"depth|(^|/)(d|ir)($|/)", "color": r"colou?r|rgb"}

Named = dict[tuple[str, str], Any]  # by the group that a field stands in, and the field


class _Calibration(Fields):
    matrix: Annotated[np.ndarray | None, flat(*_COUNTS)] = None
    f: Annotated[np.ndarray | None, flat(1, 2)] = None
    centre: Annotated[np.ndarray | None, flat(2)] = None
    size: Annotated[np.ndarray | None, flat(2)] = None
    width: Side | None = None
    height: Side | None = None
    distortion: Annotated[np.ndarray | None, flat(*range(15))] = None
    model: str | int = ""
    distortion_model: str = ""
    depth_scale: float | None = None


class _Pinhole(Fields):
    fx: float
    fy: float
    cx: float
    cy: float
    skew: float = 0


class _Coefficients(Fields):
    k1: float = 0
    k2: float = 0
    p1: float = 0
    p2: float = 0
    k3: float = 0
    k4: float = 0
    k5: float = 0
    k6: float = 0


def read_lens(file: Entry, stream: str = "depth") -> Lens:
    """The file's one camera, or that of the stream: "depth" or "color"."""
    lenses = read_lenses(file)
    return lenses.get(stream) or next(iter(lenses.values()))


def read_lenses(file: Entry) -> dict[str, Lens]:
    """One camera, under any key; or two, under "depth" and "color"."""
    if file.stem.lower() == "cameras" and (
        file.suffix == ".bin" or re.search("PINHOLE|RADIAL|OPENCV", read_text(file))
    ):
        lenses = {str(camera_id): lens for camera_id, lens in colmap.read_cameras(file).items()}
    elif isinstance(content := _content(file), dict):
        lenses = _named_lenses(dict(_flattened(content)), file)
    else:
        lenses = {"": _lens({"matrix": content}, file)}
    if len(set(lenses.values())) == 1:
        return dict([next(iter(lenses.items()))])
    streams = {
        stream: [lens for group, lens in lenses.items() if re.search(pattern, group)]
        for stream, pattern in _STREAM_NAMES.items()
    }
    if any(len(found) != 1 for found in streams.values()):
        raise InputError(
            f"{file} describes {len(lenses)} cameras ({', '.join(lenses):.100}), and does not say which took the "
            "depth. Pass --intrinsics fx,fy,cx,cy."
        )
    return {stream: lens for stream, [lens] in streams.items()}


def lens_of_values(values: np.ndarray, where: object) -> Lens:
    """From fx fy cx cy [width height], or from a matrix."""
    if len(values) >= 9:
        return lens_of_matrix(values, where)
    fx, fy, cx, cy, *size = values.tolist()
    return Lens(fx, fy, cx, cy, whole_size(size[0], size[1], where) if size else None)


def named_values(text: str) -> dict[str, Any]:
    """Each name that numbers follow, as in "fx=525, fy=525" or "K = [525 0 319.5; …]"; and a named model."""
    values: dict[str, Any] = {}
    name = section = ""
    for token in re.findall(r"\[[A-Za-z]\w*\]|[^\s=:,;\[\]()\"']+", re.sub(r"#.*", "", text).replace("−", "-")):
        if token.startswith("["):
            section = token[1:-1] + "."
        elif _FIELD_OF.get(_plain(name)) in ("model", "distortion_model") and not values.get(section + name):
            values[section + name] = [token]
        elif as_number(token) is not None:
            values.setdefault(section + name, []).append(token)
        else:
            name = token
            values[section + name] = values.get(section + name) or []
    return {name: each[0] if len(each) == 1 else each for name, each in values.items() if each}


def _content(file: Entry) -> Any:
    """A dictionary of named values, or bare numbers."""
    if len(file.read_bytes()) > MAX_LENS_FILE_BYTES:
        raise LimitError(f"{file} is past the limit of 1 MiB for a file of intrinsics. Check that it is the right one.")
    if file.suffix == ".npy":
        return read_npy(file)
    if file.suffix == ".json":
        return read_json_value(file)
    if file.suffix in (".yaml", ".yml"):
        return _yaml(file)
    named = named_values(read_text(file))
    found = {field for (_, field), _ in _flattened(named)}
    if {"cx", "cy"} <= found or "matrix" in found or {"f", "centre"} <= found:
        return named
    rows = data_rows(file)
    for header, _ in lines_above(rows[0]):
        names = [re.sub(r"[\[(].*", "", name) for name in header.cells]
        if {"cx", "cy"} <= {field for (_, field), _ in _flattened(dict.fromkeys(names, 0))}:
            if len(rows) > 1 and (len(rows[0].cells) < 4 or as_number(rows[1].cells[0]) == 0):
                break  # the line only describes a matrix, or one number a line
            if odd := next((row for row in rows if row.cells != rows[0].cells or len(row.cells) > len(names)), None):
                raise InputError(f"{odd} is not the one row that {file.name}'s header names. Pass --intrinsics.")
            cells = [cell if (number := as_number(cell)) is None else number for cell in rows[0].cells]
            return dict(zip(names, cells, strict=False))
    values = read_numbers(file, *_COUNTS)
    # ARKitScenes' order is width height fx fy cx cy, and shows in the principal point.
    if len(values) == 6 and (np.abs(2 * values[4:] - values[:2]) < 0.2 * values[:2]).all():
        return np.roll(values, -2)
    return values


def _yaml(file: Entry) -> Any:
    import yaml

    # OpenCV's first line is not valid YAML. BaseLoader passes over its tags, and builds nothing but text.
    text = re.sub(r"^%.*", "", read_text(file), flags=re.MULTILINE)
    with decoding(file, "YAML"):
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.BaseLoader)):
            raise InputError("It holds aliases, which may stand for any amount of data. Write the values out.")
        return next((document for document in yaml.load_all(text, yaml.BaseLoader) if document), None)


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _flattened(content: dict[str, Any], group: str = "") -> Iterator[tuple[tuple[str, str], Any]]:
    """{"depth": {"fx": 1}}, "Depth.fx", "depth_fx" and "fx_depth" are all the field fx of the group /depth."""
    for key, value in content.items():
        value = value["data"] if isinstance(value, dict) and "data" in value else value
        if isinstance(value, dict):
            if group.count("/") < 8:
                yield from _flattened(value, f"{group}/{_plain(key)}")
            continue
        *path, name = key.lower().strip().split(".")
        if _plain(name) not in _FIELD_OF:
            if found := re.fullmatch(r"(depth|colou?r|rgb|ir|camera)_?(.+)", name):
                path, name = [*path, found[1]], found[2]
            elif found := re.fullmatch(r"(.+)_(depth|d|colou?r|rgb|ir)", name):
                path, name = [*path, found[2]], found[1]
        if (field := _FIELD_OF.get(_plain(name))) and value is not None:
            yield ("/".join([group, *path]), field), value


def _named_lenses(named: Named, file: Entry) -> dict[str, Lens]:
    """A camera is a group with a focal length. It also has every field that stands in no other camera."""
    cameras = [group for group, field in named if field in ("fx", "f", "matrix")] or [""]

    def nearest_cameras(group: str) -> list[str]:
        shared = [len(posixpath.commonprefix([group.split("/"), camera.split("/")])) for camera in cameras]
        return [camera for camera, count in zip(cameras, shared, strict=True) if count == max(shared)]

    if len(set(cameras)) > 16:
        raise InputError(f"{file} describes {len(set(cameras))} cameras. Pass --intrinsics fx,fy,cx,cy.")
    fields: dict[str, dict[str, Any]] = {camera: {} for camera in cameras}
    for (group, field), value in named.items():
        for camera in nearest_cameras(group):
            if group == camera or field not in fields[camera]:
                fields[camera][field] = value
    return {camera: _lens(own, file) for camera, own in fields.items()}


def _lens(fields: dict[str, Any], file: Entry) -> Lens:
    stated = validated(_Calibration, fields, file)
    if stated.matrix is not None:
        lens = lens_of_values(stated.matrix, file)
    else:
        pairs = (("fx", "fy", stated.f), ("cx", "cy", stated.centre))
        implied = {name: pair[end] for x, y, pair in pairs if pair is not None for name, end in ((x, 0), (y, -1))}
        lens = Lens(**validated(_Pinhole, implied | fields, file).model_dump())
    width, height = (stated.width, stated.height) if stated.size is None else stated.size.tolist()
    if (width is None) != (height is None):
        raise InputError(f"{file} gives only one of the image's width and height. Add the other.")
    lens = replace(
        lens, size=whole_size(width, height, file) if width and height else lens.size, depth_scale=stated.depth_scale
    )
    if not np.isfinite(lens.K).all():
        raise InputError(f"{file}: the intrinsics {lens.K.ravel().tolist()} are not all finite. Mend them.")
    model = stated.distortion_model or str(stated.model)
    if stated.distortion is not None:
        return with_distortion(lens, model, stated.distortion.tolist(), file)
    named = validated(_Coefficients, fields, file).model_dump()
    order = ("k1", "k2", "k3", "k4") if with_distortion(lens, model, [], file).fisheye else _COEFFICIENTS
    return with_distortion(lens, model, [named[name] for name in order], file)
