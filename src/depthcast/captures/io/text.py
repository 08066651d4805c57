"""Text files as people save them: JSON, and tables of numbers or words."""

import codecs
import csv
import json
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from depthcast.captures.io.entries import Entry
from depthcast.support.errors import InputError


def read_text(file: Entry) -> str:
    data = file.read_bytes()
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    return data.decode(encoding, errors="replace")  # a stray byte in a comment does no harm


def read_json_value(file: Entry) -> Any:
    text = read_text(file)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not whole, valid JSON ({error}). Mend it, or export it again.") from None


def read_json(file: Entry) -> dict[str, Any]:
    if not isinstance(value := read_json_value(file), dict):
        raise InputError(f"{file} does not hold a JSON object. Check that it is the right file.")
    return value


@dataclass(frozen=True, slots=True)
class Row:
    file: Entry
    line: int
    cells: list[str]

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def number(self, column: int) -> float:
        cell = self.cell(column)
        value = as_number(cell)
        if value is None:
            cure = "Write decimals with a point." if re.fullmatch(r"[-+\d.,eE]*,[-+\deE]+", cell) else "Mend that line."
            raise InputError(f"{self}: column {column + 1} is {cell[:40]!r}, which is not a number. {cure}")
        return value

    def numbers(self, count: int, meaning: str) -> list[float]:
        try:
            values = [float(cell) for cell in self.cells]
        except ValueError:
            values = [self.number(column) for column in range(len(self.cells))]
        if len(values) != count:
            raise InputError(f"{self} holds {len(values)} numbers, not {count} ({meaning}). Mend or remove that line.")
        return values

    def picked(self, columns: list[int]) -> list[float]:
        try:
            return [float(self.cells[column]) for column in columns]
        except (ValueError, IndexError):
            return [self.number(column) for column in columns]

    def is_data(self) -> bool:
        """A title may hold a number or two."""
        numeric = sum(as_number(cell) is not None for cell in self.cells)
        return 2 * numeric > len(self.cells) or bool(re.fullmatch(r"[-+]?\d[-+\d.,eE]*", self.cells[0]))


def as_number(cell: str) -> float | None:
    try:
        # Microsoft's C library prints infinity and NaN as 1.#INF and 1.#QNAN.
        return float("nan") if "1.#" in cell else float(unicodedata.normalize("NFKC", cell).replace("−", "-"))
    except ValueError:
        return None


_COMMENT = re.compile(r"(^|\s)(#(?!DIV/0!|N/A|VALUE!|REF!|NUM!|NAME\?)|//).*")  # a spreadsheet's errors are no comments
_WITH_COMMA = re.compile(r"[-+]?(\d+|\d{1,3}([.\s]\d{3})+),\d+([eE][-+]?\d+)?")
_WITH_POINT = re.compile(r"[-+]?(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?([eE][-+]?\d+)?")
_QUOTED = re.compile(r'"[^"]*"')
_DECIMAL_COMMAS = re.compile(r"\d,\d\S*\s+[-+]?\d")


def _cells(line: str, tab_separated: bool = False) -> list[str]:
    bare = _QUOTED.sub("", line) if '"' in line else line
    if tab_separated and "\t" in bare:
        separator = "\t"
    elif ";" in bare:
        separator = ";"
    elif "," in bare and not _DECIMAL_COMMAS.search(bare):
        separator = ","
    elif bare is line:
        return line.split()
    else:
        separator, line = " ", " ".join(line.split())
    cells = line.split(separator)
    if '"' in line:
        with suppress(csv.Error):  # a cell too long for it, which is then refused as no number
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def read_rows(file: Entry, *, tab_separated: bool = False) -> list[Row]:
    """Cells split at blanks, commas or semicolons, without comments, blank lines and empty trailing cells.

    With `tab_separated`, each tab ends a cell, so that cells may be empty or hold blanks.
    """
    rows, text = [], read_text(file)
    for line_number, line in enumerate(text.splitlines(), 1):
        if "#" in line or "//" in line:
            line = _COMMENT.sub("", line)
        if cells := _cells(line, tab_separated):
            rows.append(Row(file, line_number, cells))
    if "," in text and any("," in cell for row in rows for cell in row.cells):
        _remove_commas(rows)
    return rows


def _remove_commas(rows: list[Row]) -> None:
    """From numbers, if some number shows whether they mark decimals or thousands, and none shows the opposite."""
    cells = [cell for row in rows for cell in row.cells]
    marks_decimals = any(_WITH_COMMA.fullmatch(cell) and not _WITH_POINT.fullmatch(cell) for cell in cells)
    marks_thousands = any("." in cell and _WITH_POINT.fullmatch(cell) for cell in cells)
    if marks_decimals != marks_thousands:
        form, grouping = (_WITH_COMMA, r"[.\s]") if marks_decimals else (_WITH_POINT, ",")
        for row in rows:
            row.cells[:] = [re.sub(grouping, "", c).replace(",", ".") if form.fullmatch(c) else c for c in row.cells]


def starts_with(file: Entry, pattern: str) -> bool:
    """Whether the first line that is not blank or a comment matches."""
    return any(re.fullmatch(pattern, " ".join(row.cells)) for row in read_rows(file)[:1])


def data_rows(file: Entry) -> list[Row]:
    """The rows below any header of words."""
    rows = read_rows(file)
    for start, row in enumerate(rows):
        if row.is_data():
            return rows[start:]
    raise InputError(f"{file} holds no numbers. Check that it is the right file, or copy it again.")


def lines_above(first: Row, *, tab_separated: bool = False) -> list[tuple[Row, bool]]:
    """The lines of words above the first row of data, nearest first, and whether each is a comment."""
    lines = []
    for number, line in list(enumerate(read_text(first.file).splitlines()[: first.line - 1], 1))[:-50:-1]:
        is_comment = line.lstrip().startswith(("#", "//", "%"))
        if is_comment:
            line = re.sub(r"^[\s#/%]+([\w ]{1,40}[:=]\s)?", "", line)  # as in "# columns: t x y z"
        if not re.search(r"[,;\t]", line):
            line = re.sub(r"[\[(]([^\])]* [^\])]*)[\])]", r" \1 ", line[:10_000])  # a remark, or a group of names
        line = re.sub(r" +(?=[\[(])", "", re.sub(r"\s#\s.*", "", line))  # a unit stays with its name
        if cells := _cells(line, tab_separated):
            lines.append((Row(first.file, number, cells), is_comment))
    return lines


def read_numbers(file: Entry, *counts: int) -> np.ndarray:
    """Every number in a small file, such as one matrix. There must be one of `counts` of them."""
    values = [value for row in data_rows(file) for value in row.numbers(len(row.cells), "")]
    if len(values) not in counts:
        expected = " or ".join(map(str, counts))
        raise InputError(f"{file} holds {len(values)} numbers, not {expected}. Mend it, or copy it again.")
    return np.array(values)


def read_columns(file: Entry, *needed: str) -> tuple[dict[str, int], list[Row]]:
    """The position of each column by its lower-case name, and the rows below the header that names all of `needed`."""
    rows = read_rows(file, tab_separated=True)
    for start, row in enumerate(rows[:20]):
        names = [re.sub(r"[ -]", "_", cell.lower()) for cell in row.cells]
        if all(name in names for name in needed):
            if twice := [name for name in needed if names.count(name) > 1]:
                raise InputError(f"{row} names the column {twice[0]!r} twice. Remove one.")
            columns = {name: position for position, name in enumerate(names)}
            rows = [below for below in rows[start + 1 :] if below.cells != row.cells]
            has_units = bool(rows) and not any(re.search(r"\d", cell) for cell in rows[0].cells)
            return columns, rows[has_units:]
    raise InputError(f"{file} has no header line with the columns {', '.join(needed)}. Restore the header.")
