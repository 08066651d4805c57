"""Which columns of a table of poses hold what, from the names in its header."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from depthcast.captures.io.text import Row, as_number
from depthcast.captures.lens import Lens
from depthcast.geometry.rigid import pose_of, pose_of_values
from depthcast.support.errors import InputError


def _units(**sizes: tuple[float, str]) -> dict[str, float]:
    return {word: size for short, (size, others) in sizes.items() for word in (short, *others.split())}


_METRES = _units(
    m=(1, "meter meters metre metres"),
    cm=(0.01, "centimeters centimetres"),
    mm=(0.001, "millimeters millimetres"),
    km=(1000, ""),
    inch=(0.0254, "in inches"),
    ft=(0.3048, "feet"),
)
_PER_SECOND = _units(
    s=(1, "sec secs seconds"),
    ms=(1e3, "msec millis milliseconds"),
    us=(1e6, "μs µs usec micros microseconds"),
    ns=(1e9, "nsec nsecs nanos nanosec nanoseconds"),
)
_RADIANS = _units(rad=(1, "radians"), deg=(np.pi / 180, "degrees °"))
UNITS = _METRES | _PER_SECOND | _RADIANS
_PLACE = {"t", "p", "c", "pos", "position", "trans", "translation", "loc", "location", "center", "centre", "origin"}
_TURN = {"q", "r", "o", "quat", "quaternion", "rot", "rotation", "ori", "orient", "orientation", "att", "attitude"}
_OTHER = {
    "v",
    "a",
    "b",
    "vel",
    "velocity",
    "twist",
    "acc",
    "accel",
    "gyro",
    "bias",
    "std",
    "sigma",
    "cov",
    "covariance",
}
_TIME = {"t", "ts", "time", "times", "stamp", "timestamp", "timestamps"}
_LABELS = ("image img file filename name path rgb color colour depth", "frame", "id idx index no num number")
_NAMING = "Name them time, x, y, z, qx, qy, qz and qw, in any order, or remove the header."


@dataclass(frozen=True)
class _Column:
    index: int
    words: tuple[str, ...]  # without the part and the unit
    part: str  # x, y, z or w; the digits of an element; or nothing
    unit: str


def _column(index: int, name: str) -> _Column:
    """p_RS_R_x [m], posX, x_m and tx are all the part x."""
    bracket = re.search(r"[\[(]\s*([^\])\d][^\])]*)?[\])]\s*$", name)
    name, unit = (name[: bracket.start()], (bracket[1] or "").strip().lower()) if bracket else (name, "")
    words = re.findall(r"[^\W\d_]+|[0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    if words and not unit and words[-1] in UNITS and (len(words) > 1 or words[0] in _PER_SECOND):
        unit = words.pop()
    if words and words[-1][-1] in "xyzw" and words[-1][:-1] in _PLACE | _TURN | _OTHER:
        words[-1:] = words[-1][:-1], words[-1][-1]
    for place in (-1, 0):
        if words and words[place] in ("x", "y", "z", "w"):
            part = words.pop(place)
            return _Column(index, tuple(words), part, unit)
    return _Column(index, tuple(w for w in words if not w.isdigit()), "".join(filter(str.isdigit, words)), unit)


def names_pose_part(name: str) -> bool:
    column = _column(0, name)
    return bool(column.part and column.words) or column.part.isalpha() or _is_angle(column)


def _is_angle(column: _Column) -> bool:
    return column.words[-1:] in (("roll",), ("pitch",), ("yaw",))


class PoseTable:
    """The rows below a header. Columns that say nothing of a pose, its time or its frame are passed over."""

    def __init__(self, header: Row, rows: list[Row]) -> None:
        self._header, self._rows = header, rows
        self._columns = [_column(index, name) for index, name in enumerate(header.cells)]
        self.warnings: list[str] = []
        self.quaternion_order = "xyzw"
        # Columns by their words and part. A name that comes again starts another group.
        groups: dict[tuple[tuple[str, ...], int], dict[str, _Column]] = defaultdict(dict)
        for column in self._columns:
            if column.part and not _OTHER & {*column.words[:1], *column.words[-1:]} and "twist" not in column.words:
                groups[column.words, int(column.part in groups[column.words, 0])][column.part] = column
        self._triples = [[group[axis] for axis in "xyz"] for group in groups.values() if group.keys() >= set("xyz")]
        self._scalars = [group["w"] for group in groups.values() if "w" in group]
        # Both m00, m01, … m33 and p0, p1, … p15 run row by row.
        numbered = ([part for part in group if re.fullmatch("[0-9]{1,2}", part)] for group in groups.values())
        self._arrays = [
            [g[part] for part in sorted(parts, key=int)] for g, parts in zip(groups.values(), numbered, strict=True)
        ]

    def poses(self) -> tuple[np.ndarray, float]:
        """(N, 4, 4) as stored, and the metres in a unit of their translations."""
        if whole := self._arrays_of(12, 16):
            return pose_of_values(self._values(whole)), self._metres(whole[3:12:4])
        rotation = self._rotation()
        named = [t for t in self._triples if all(word.isdigit() for word in t[0].words) or _PLACE & set(t[0].words)]
        places = named or [t for t in self._triples if not _TURN & set(t[0].words)]
        places = places or [array for array in self._arrays if len(array) == 3 and _PLACE & set(array[0].words)]
        if len(places) != 1:
            raise self._refusal("has several positions" if places else f"has no column named {self._absent('xyz')}")
        return pose_of(rotation, self._values(places[0])), self._metres(places[0])

    def times(self) -> tuple[np.ndarray, float | None] | None:
        """As stored, and how many make a second if the header says."""
        found = [c for c in self._columns if not c.part and (_TIME & set(c.words) or (c.unit and not c.words))]
        found = [c for c in found if "stamp" in c.words] or found  # a ROS message's own, and not when it was logged
        found = [c for c in found if set(c.words) <= _TIME] or found  # and not an exposure_time
        if not found or (as_number(self._rows[0].cell(found[0].index)) is None and self.labels()):
            return None  # dates, say, which the labels make needless
        if [_PER_SECOND.get(column.unit) for column in found] == [1, 1e9]:
            seconds, rest = self._values(found).T
            if not (rest >= 1e9).any():
                return seconds + rest / 1e9, 1
        return self._values(found[:1])[:, 0], _PER_SECOND.get(found[0].unit)

    def labels(self) -> list[str] | None:
        """What tells each row's frame: the name of an image, or a number."""
        for words in _LABELS:
            for column in self._columns:
                if not column.part and set(words.split()) & set(column.words) and not _TIME & set(column.words):
                    cells = [row.cell(column.index) for row in self._rows]
                    if 2 * len(set(cells)) > len(cells):  # ROS's frame_id is the same on every row
                        return cells
        return None

    def lenses(self) -> list[Lens] | None:
        by_name = {"".join(column.words) + column.part: column for column in self._columns}
        if not by_name.keys() >= {"fx", "fy", "cx", "cy"}:
            return None
        return [Lens(*row) for row in self._values([by_name[name] for name in ("fx", "fy", "cx", "cy")]).tolist()]

    def _rotation(self) -> np.ndarray:
        if len(self._scalars) > 1:
            raise self._refusal("has several rotations")
        if quaternion := self._named_quaternion() or self._numbered_quaternion():
            self.quaternion_order = "wxyz" if quaternion[3].index < quaternion[0].index else "xyzw"
            return pose_of_values(np.pad(self._values(quaternion), ((0, 0), (3, 0))))[:, :3, :3]
        if matrix := self._arrays_of(9):
            return self._values(matrix).reshape(-1, 3, 3)
        angles = {column.words[-1]: column for column in self._columns if _is_angle(column)}
        if len(angles) == 3:
            return self._turned([angles[name] for name in ("roll", "pitch", "yaw")])
        raise self._refusal(f"has no column named {self._absent(('qx', 'qy', 'qz', 'qw'))}")

    def _named_quaternion(self) -> list[_Column] | None:
        """A bare w may stand beside two triples. It belongs to the one that it makes a unit quaternion with."""
        for scalar in self._scalars:
            triples = [t for t in self._triples if t[0].words == scalar.words or not scalar.words]
            if triples:
                triple = min(triples, key=lambda triple: self._unlike_unit([*triple, scalar]))
                self._triples.remove(triple)
                return [*triple, scalar]
        return None

    def _unlike_unit(self, columns: list[_Column]) -> tuple[int, bool]:
        with np.errstate(all="ignore"):
            unit = np.abs(np.linalg.norm(self._values(columns), axis=1) - 1) < 0.002
        return -int(unit.sum()), not _TURN & set(columns[0].words)

    def _numbered_quaternion(self) -> list[_Column] | None:
        if not (parts := self._arrays_of(4)):
            return None
        scalar = parts.pop(0 if int(parts[0].part) == 0 else 3)
        self.warnings.append(
            f"{self._header}: {self._header.cells[scalar.index]} is assumed to be the quaternion's w. If it is not, "
            "pass --quaternion-order."
        )
        return [*parts, scalar]

    def _turned(self, columns: list[_Column]) -> np.ndarray:
        from scipy.spatial.transform import Rotation

        angles = self._values(columns)
        lost = ~(np.abs(angles) < 1e6).all(axis=1)
        angles[lost] = 0
        unit = columns[0].unit if columns[0].unit in _RADIANS else "deg" if np.abs(angles).max() > 6.3 else "rad"
        self.warnings.append(
            f"{self._header}: roll, pitch and yaw are assumed to be in {unit}, about the fixed x, y and z axes in "
            "that order, as in ROS. If they are not, name the unit, as in yaw_deg, or give quaternions."
        )
        return np.where(lost[:, None, None], np.nan, Rotation.from_euler("xyz", angles * _RADIANS[unit]).as_matrix())

    def _arrays_of(self, *lengths: int) -> list[_Column] | None:
        found = [array for array in self._arrays if len(array) in lengths]
        if len(found) > 1:
            raise self._refusal("has several matrices")
        return found[0] if found else None

    def _metres(self, columns: list[_Column]) -> float:
        sizes = {_METRES.get(column.unit) for column in columns if column.unit} or {1}
        if len(sizes) > 1 or (size := sizes.pop()) is None:
            raise InputError(f"{self._header}: the position's units differ, or are not known. Give m, cm or mm.")
        return size

    def _values(self, columns: list[_Column]) -> np.ndarray:
        indices = [column.index for column in columns]
        return np.array([row.picked(indices) for row in self._rows])

    def _absent(self, names: str | tuple[str, ...]) -> str:
        present = {cell.lower() for cell in self._header.cells}
        return ", ".join(name for name in names if name not in present) or ", ".join(names)

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"{self._header}: the header {cause}, so its columns cannot be told apart. {_NAMING}")
