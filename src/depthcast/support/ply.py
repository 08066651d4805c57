"""PLY files: tables of numbers under a header of text."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np

from depthcast.support.errors import InputError, LimitError

_MAX_HEADER_BYTES = 65536
_NAMES = {"i1": "char", "u1": "uchar", "i2": "short", "u2": "ushort", "i4": "int", "u4": "uint"}
_NAMES |= {"f4": "float", "f8": "double"}
_TYPES = {name: code for code, short in _NAMES.items() for name in (short, np.dtype(code).name)}
_BYTE_ORDERS = {"binary_little_endian": "<", "binary_big_endian": ">", "ascii": "="}


def write_elements(
    file: BinaryIO, elements: Mapping[str, Mapping[str, np.ndarray]], comments: Sequence[str] = ()
) -> None:
    """Binary and little-endian, with each property in its own type. One of shape (rows, N) is a list of N."""
    header, tables = ["ply", "format binary_little_endian 1.0", *(f"comment {text}" for text in comments)], []
    for element, properties in elements.items():
        header.append(f"element {element} {(count := len(next(iter(properties.values()))))}")
        columns = {}
        for name, values in properties.items():
            header.append(f"property {'list uchar ' * (values.ndim - 1)}{_NAMES[values.dtype.str[1:]]} {name}")
            if values.ndim == 2:
                columns[f"length of {name}"] = np.full(count, values.shape[1], np.uint8)
            columns[name] = values
        fields = [(name, values.dtype.newbyteorder("<"), values.shape[1:]) for name, values in columns.items()]
        tables.append(np.rec.fromarrays(list(columns.values()), dtype=fields, shape=(count,)))
    file.write("\n".join([*header, "end_header\n"]).encode())
    file.writelines(table.view(np.uint8).data for table in tables)


@dataclass
class _Element:
    name: str
    count: int
    properties: list[list[str]] = field(default_factory=list)  # the words after "property"


def read_vertices(path: Path, max_rows: int) -> tuple[np.ndarray, list[str]]:
    """The vertices as a structured array, and the header's comments. Later elements, such as faces, are not read."""
    try:
        with path.open("rb") as file:
            byte_order, elements, comments = _header(file)
            for element in elements:
                if element.count > max_rows:
                    raise LimitError(
                        f"{path} lists {element.count:,} rows, past the limit of {max_rows:,}. Crop the scene."
                    )
                rows = _rows(file, element, byte_order, path.stat().st_size)
                if element.name == "vertex":
                    return rows, comments
        raise ValueError("it has no vertices")
    except LimitError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}. Check the path.") from None
    except (ValueError, OverflowError) as error:
        raise InputError(f"{path} is truncated or not a PLY file ({error}). Copy or export it again.") from None


def _header(file: BinaryIO) -> tuple[str, list[_Element], list[str]]:
    if file.readline(8).strip() != b"ply":
        raise ValueError("it has no PLY header")
    byte_order, elements, comments = None, list[_Element](), []
    while file.tell() < _MAX_HEADER_BYTES and (line := file.readline(_MAX_HEADER_BYTES)):
        match line.decode(errors="replace").split():
            case ["format", encoding, _] if encoding in _BYTE_ORDERS:
                byte_order = _BYTE_ORDERS[encoding]
            case ["element", name, count] if count.isdecimal():
                elements.append(_Element(name, int(count)))
            case ["property", *words] if elements:
                elements[-1].properties.append(words)
            case ["comment", *words]:
                comments.append(" ".join(words))
            case ["end_header"] if byte_order:
                return byte_order, elements, comments
            case [] | ["obj_info", *_]:
                pass
            case _:
                raise ValueError(f"its header has the line {line.strip()[:60]!r}")
    raise ValueError("its header has no end")


def _rows(file: BinaryIO, element: _Element, byte_order: str, file_size: int) -> np.ndarray:
    if not element.properties or any(len(words) != 2 or words[0] not in _TYPES for words in element.properties):
        raise ValueError(f"its {element.name} rows are not plain numbers")
    dtype = np.dtype([(name, byte_order + _TYPES[kind]) for kind, name in element.properties])
    is_text = byte_order == _BYTE_ORDERS["ascii"]
    # NumPy allocates whatever the header claims, before it reads a row.
    if element.count * (len(element.properties) if is_text else dtype.itemsize) <= file_size - file.tell():
        with warnings.catch_warnings(action="ignore"):  # of empty lines
            rows = (
                np.loadtxt(file, dtype, max_rows=element.count, ndmin=1)
                if is_text
                else np.fromfile(file, dtype, element.count)
            )
        if len(rows) == element.count:
            return rows
    raise ValueError(f"it is too short for its {element.count:,} rows")
