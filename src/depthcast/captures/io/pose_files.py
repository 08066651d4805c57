"""Text files of poses: TUM, KITTI, EuRoC, Redwood logs, stacked matrices, and tables with named columns."""

import re
from dataclasses import dataclass

import numpy as np

from depthcast.captures.io.entries import Entry
from depthcast.captures.io.text import Row, data_rows, header_cells, read_numbers
from depthcast.geometry.rigid import pose_of_values
from depthcast.support.errors import InputError

_POSE_COLUMNS = ("x", "y", "z", "qx", "qy", "qz", "qw")
_FORMS = "time x y z qx qy qz qw; those without the time; or a 3×4 or 4×4 matrix row by row, with or without a time"


@dataclass(frozen=True)
class PoseFile:
    file: Entry
    poses: np.ndarray
    stamps: np.ndarray | None  # each pose's time or frame number, where the file has them


def as_seconds(stamps: np.ndarray) -> np.ndarray:
    """Unix times come in seconds, or in milli-, micro- or nanoseconds, and their size says which."""
    finite = stamps[np.isfinite(stamps)]
    typical = np.median(finite) if len(finite) else 0
    return stamps / next((unit for unit in (1e9, 1e6, 1e3) if typical > 1e8 * unit), 1)


def read_pose(file: Entry) -> np.ndarray:
    """A file of one matrix."""
    return pose_of_values(read_numbers(file, 16, 12))


def read_pose_file(file: Entry) -> PoseFile:
    rows = data_rows(file)
    width = len(rows[0].cells)
    columns = {_plain_name(name): position for position, name in enumerate(header_cells(file, rows[0]))}
    if all(name in columns for name in _POSE_COLUMNS):
        names = [name for name in ("time", "frame") if name in columns][:1] + list(_POSE_COLUMNS)
        table = np.array([row.picked([columns[name] for name in names]) for row in rows])
        if len(columns) in (7, 8) and (odd := next((row for row in rows if len(row.cells) != len(columns)), None)):
            odd.numbers(len(columns), " ".join(columns))
    elif sum(name in columns for name in _POSE_COLUMNS) >= 5:
        absent = ", ".join(name for name in _POSE_COLUMNS if name not in columns)
        raise InputError(f"{file} has no column named {absent}. Add it, or mend the header.")
    elif width == 3:
        return _redwood_log(file, rows)
    elif width == 4:
        return PoseFile(file, _stacked(file, rows), None)
    elif width in (7, 8, 12, 13, 16, 17):
        table = np.array([row.numbers(width, "as the first pose has") for row in rows])
    else:
        rows[0].numbers(8, _FORMS)
    stamps = table[:, 0] if table.shape[1] in (8, 13, 17) else None
    return PoseFile(file, pose_of_values(table if stamps is None else table[:, 1:]), stamps)


def _plain_name(header: str) -> str:
    """timestamp [ns] is time, tx and p_RS_R_x are x, and q_RS_w and orientation.w are qw."""
    name = re.sub(r"\s*[\[(].*", "", header.lower())
    if re.fullmatch(r"t|ts|stamp|%?time.*", name):
        return "time"
    if found := re.fullmatch(r"(q|quat|q_rs|.*orientation|rot|rotation)[._ ]?([xyzw])", name):
        return "q" + found[2]
    if found := re.fullmatch(r"(t|p|pos|p_rs_r|.*position|translation)?[._ ]?([xyz])", name):
        return found[2]
    return name


def _stacked(file: Entry, rows: list[Row]) -> np.ndarray:
    if len(rows) % 4:
        raise InputError(f"{file} ends inside a 4×4 matrix, at line {rows[-1].line}. Copy it again.")
    return np.array([row.numbers(4, "a row of a 4×4 matrix") for row in rows]).reshape(-1, 4, 4)


def _redwood_log(file: Entry, rows: list[Row]) -> PoseFile:
    labels = np.array([row.numbers(3, "the integers before a pose in a Redwood log") for row in rows[::5]])
    if len(rows) % 5:
        raise InputError(f"{file} ends inside a pose, at line {rows[-1].line}. Copy it again.")
    if len(np.unique(labels[:, 0])) < len(labels) and len(np.unique(labels[:, :2], axis=0)) > 1:
        raise InputError(f"{file} relates pairs of fragments, and is no camera path. Pass the path with --trajectory.")
    return PoseFile(file, _stacked(file, [row for position, row in enumerate(rows) if position % 5]), None)
