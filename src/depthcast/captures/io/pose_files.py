"""Files of poses: tables with or without a header, stacked matrices, arrays, COLMAP's models, and our own."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from depthcast.captures.io import colmap
from depthcast.captures.io.entries import Entry
from depthcast.captures.io.images import read_npy
from depthcast.captures.io.pose_columns import UNITS, PoseTable, names_pose_part
from depthcast.captures.io.text import Row, as_number, data_rows, lines_above, read_json_value, read_rows
from depthcast.captures.lens import Lens
from depthcast.geometry.rigid import pose_of_values, values_of_pose
from depthcast.support.errors import InputError, require_known_format

POSE_SUFFIXES = (".txt", ".csv", ".tsv", ".tum", ".npy", ".json")
_WIDTHS = (7, 8, 12, 13, 16, 17)
_FORMS = "time x y z qx qy qz qw; those without the time; or a 3×4 or 4×4 matrix row by row, with or without a time"
_OWN_VERSION = 1


@dataclass(frozen=True)
class PoseFile:
    file: Entry
    poses: np.ndarray  # (N, 4, 4) as stored
    stamps: np.ndarray | None = None  # each pose's time, or the number of its frame
    stamps_a_second: float | None = None  # where the file says
    labels: list[str] | None = None  # each pose's image or frame number, where that has a column of its own
    conventions: dict[str, float | str] = field(default_factory=dict)  # those of `Listing` that the file states
    lenses: Callable[[], list[Lens] | None] = lambda: None
    is_own: bool = False  # `depthcast track` wrote it: a frame that it does not list has no pose
    warnings: list[str] = field(default_factory=list)


def trajectory_text(stamps: np.ndarray, poses: np.ndarray) -> str:
    """TUM's form, from a capture's stamps and poses. `--trajectory` gives those poses back, in any layout."""
    lines = [f"# depthcast trajectory {_OWN_VERSION}", "# timestamp tx ty tz qx qy qz qw"]
    lines += [" ".join(map(repr, row)) for row in np.c_[stamps, values_of_pose(poses)].tolist()]
    return "\n".join(lines) + "\n"


def read_pose(file: Entry) -> np.ndarray:
    """A file of one pose."""
    if file.suffix not in (".npy", ".json"):
        values = [as_number(cell) for row in data_rows(file) for cell in row.cells]
        if len(values) in (12, 16) and None not in values:
            return pose_of_values(np.array(values))
    if len(poses := read_pose_file(file).poses) != 1:
        raise InputError(f"{file} holds {len(poses)} poses, where one frame's is expected. Mend it.")
    return poses[0]


def read_pose_file(place: Entry) -> PoseFile:
    """A file, or a folder with one for each frame."""
    if images := colmap.images_file(place):
        return _colmap_model(images)
    if place.is_folder():
        files = place.files(POSE_SUFFIXES)
        files = [file for file in files if re.search("[0-9]", file.stem)] or files
        poses = np.array([read_pose(file) for file in files]).reshape(-1, 4, 4)
        return PoseFile(place, poses, labels=[file.name for file in files])
    if place.suffix == ".npy":
        return _of_array(place, read_npy(place))
    return _of_array(place, _json_array(place)) if place.suffix == ".json" else _of_text(place)


def _colmap_model(file: Entry) -> PoseFile:
    names, values, camera_ids = colmap.read_images(file)
    warning = f"{file} is COLMAP's, whose unit is arbitrary. It is assumed to be the metre: see --pose-scale."
    return PoseFile(
        file,
        pose_of_values(values),
        labels=names,
        conventions={"pose_direction": "world-to-camera", "quaternion_order": "wxyz"},
        lenses=partial(colmap.lenses_of_images, file, camera_ids),
        warnings=[warning],
    )


def _json_array(file: Entry) -> np.ndarray:
    value = read_json_value(file)
    while (
        isinstance(value, dict)
        and len(value) == 1
        and re.search("pose|traj|transform|matrix", key := next(iter(value)))
    ):
        value = value[key]
    try:
        return np.array(value, float)
    except (TypeError, ValueError, OverflowError):
        raise InputError(
            f"{file} does not hold a list of poses. Give each as a matrix, or as a row: {_FORMS}."
        ) from None


def _of_array(file: Entry, array: np.ndarray) -> PoseFile:
    if array.ndim == 2 and array.shape[1] == 4:
        array = _stacked(file, array)
    table = (
        array.reshape(len(array), -1) if array.shape[1:] in ((3, 4), (4, 4)) and array.size else np.atleast_2d(array)
    )
    if table.ndim != 2 or table.shape[1] not in _WIDTHS or not len(table):
        raise InputError(f"{file} holds an array of the shape {array.shape}. Save (N, 4, 4), or rows of: {_FORMS}.")
    has_stamps, table = table.shape[1] in (8, 13, 17), table.astype(float)
    return PoseFile(file, pose_of_values(table[:, int(has_stamps) :]), table[:, 0] if has_stamps else None)


def _stacked(file: Entry, rows: np.ndarray) -> np.ndarray:
    """Matrices of four rows, or of three: then the fourth row does not end in 1, nor begin with zeros."""
    fourths = rows[3::4]
    has_four = (np.abs(fourths[:, 3] - 1) < 1e-4).any() or (~fourths[:, :3].any(axis=1)).any()
    height = 4 if has_four or len(rows) % 3 else 3
    if len(rows) % height:
        raise InputError(f"{file} ends inside a 4×4 matrix. Copy it again.")
    return rows.reshape(-1, height, 4)


def _of_text(file: Entry) -> PoseFile:
    rows = data_rows(file)
    above = lines_above(rows[0])
    notes = "\n".join(" ".join(line.cells) for line, _ in above)
    headers = (_header_in(line, is_comment, len(rows[0].cells)) for line, is_comment in above)
    header = next(filter(None, headers), None)
    found = _under_header(header, rows, above) if header else _without_header(rows, above)
    if own := re.search(r"^depthcast trajectory ([0-9]{1,9})", notes, re.MULTILINE):
        require_known_format(file, int(own[1]), _OWN_VERSION)
    if re.search(r"world[-_ ]?(to|2)[-_ ]?cam|w2c", f"{notes} {file.stem}", re.IGNORECASE):
        found.warnings.append(
            f"{file} speaks of world-to-camera. If its poses are such, pass --pose-direction world-to-camera."
        )
    return replace(found, is_own=bool(own))


def _header_in(line: Row, is_comment: bool, width: int) -> Row | None:
    """A comment may have other words around the names. Over stacked matrices, it may say anything."""
    is_part = [names_pose_part(cell) for cell in line.cells[:200]]
    if sum(is_part) < 5 or (is_comment and width <= 4):
        return None
    end = len(is_part) - is_part[::-1].index(True)
    start = max(end - width, 0) if is_comment and end - width <= is_part.index(True) else 0
    return replace(line, cells=line.cells[start:])


def _under_header(header: Row, rows: list[Row], above: list[tuple[Row, bool]]) -> PoseFile:
    # Where tabs end the cells, some may be empty. But tabs may also only indent them or line them up.
    tabbed = {line.line: line for line, _ in lines_above(rows[0], tab_separated=True)}
    tabbed_rows = [row for row in read_rows(header.file, tab_separated=True) if row.line >= rows[0].line]
    if len(names := tabbed[header.line].cells) >= len(tabbed_rows[0].cells) and "" in names + tabbed_rows[0].cells:
        header, rows, above = tabbed[header.line], tabbed_rows, [(line, False) for line in tabbed.values()]
    rows = [row for row in rows if row.cells != header.cells]
    if long := next((row for row in rows if len(row.cells) > len(header.cells)), None):
        raise InputError(
            f"{long} holds {len(long.cells)} values under {len(header.cells)} names. Mend it, or the header."
        )
    for line, _ in above:
        units = [cell.strip("[]()-").lower() for cell in line.cells]
        if line.line > header.line and any(unit in UNITS for unit in units):
            units += [""] * len(header.cells)
            names = [f"{name}[{unit}]" if unit else name for name, unit in zip(header.cells, units, strict=False)]
            header = replace(header, cells=names)
    table = PoseTable(header, rows)
    (poses, metres), (stamps, a_second) = table.poses(), table.times() or (None, None)
    conventions: dict[str, float | str] = {"pose_scale": metres, "quaternion_order": table.quaternion_order}
    return PoseFile(
        header.file, poses, stamps, a_second, table.labels(), conventions, table.lenses, False, table.warnings
    )


def _without_header(rows: list[Row], above: list[tuple[Row, bool]]) -> PoseFile:
    file, width = rows[0].file, len(rows[0].cells)
    for line, is_comment in above[:1]:
        if not is_comment and len(line.cells) == width > 4:
            raise InputError(
                f"{line}: the header {' '.join(line.cells)!r:.100} is not understood. Name the columns time, x, y, z, "
                "qx, qy, qz and qw, in any order, or remove it."
            )
    if width == 3:
        return _redwood_log(file, rows)
    for end in (0, -1):
        if width - 1 in _WIDTHS and all(re.search(r"\.[a-z]{3,4}$", row.cells[end], re.IGNORECASE) for row in rows):
            labels = [row.cells.pop(end) for row in rows]
            return replace(_without_header(rows, []), labels=labels)
    if width == 9:  # a frame's number and a time: RTAB-Map puts the number last, and others first
        table = np.array([row.numbers(9, "as the first pose has") for row in rows])
        for end in (8, 0):
            if re.fullmatch("[0-9]+", "".join(labels := [row.cells[end] for row in rows])) and len(set(labels)) == len(
                rows
            ):
                return replace(_of_array(file, np.delete(table, end, axis=1)), labels=labels)
    meaning = "as the first pose has" if width in (4, *_WIDTHS) else _FORMS
    return _of_array(file, np.array([row.numbers(width if width in (4, *_WIDTHS) else 8, meaning) for row in rows]))


def _redwood_log(file: Entry, rows: list[Row]) -> PoseFile:
    labels = np.array([row.numbers(3, "the integers before a pose in a Redwood log") for row in rows[::5]])
    if len(rows) % 5:
        raise InputError(f"{file} ends inside a pose, at line {rows[-1].line}. Copy it again.")
    if len(np.unique(labels[:, 0])) < len(labels) and len(np.unique(labels[:, :2], axis=0)) > 1:
        raise InputError(f"{file} relates pairs of fragments, and is no camera path. Pass the path with --trajectory.")
    matrices = [row.numbers(4, "a row of a 4×4 matrix") for position, row in enumerate(rows) if position % 5]
    return PoseFile(file, np.reshape(matrices, (-1, 4, 4)))
