"""A report's tables as CSV and LaTeX files."""

import csv
import io
from collections.abc import Mapping, Sequence

Rows = Sequence[Sequence[object]]  # the first holds the titles; None is an empty cell
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "≥": r"$\geq$", "[": "{[}", "*": "{*}", "\n": " ", "\r": " "}
)


def table_files(tables: Mapping[str, Rows]) -> dict[str, bytes]:
    """tables/NAME.csv and tables/NAME.tex for each table."""
    return {
        f"tables/{name}.{suffix}": write(rows).encode(errors="replace")
        for name, rows in tables.items()
        for suffix, write in (("csv", _csv), ("tex", _latex))
    }


def _csv(rows: Rows) -> str:
    """Numbers keep every digit. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    csv.writer(text := io.StringIO()).writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell for cell in row]
        for row in rows
    )
    return text.getvalue()


def _latex(rows: Rows) -> str:
    columns = [column[1:] for column in zip(*rows, strict=True)]
    aligned = "".join("l" if any(isinstance(cell, str) for cell in column) else "r" for column in columns)
    # Four decimals, or as many as show three digits of the column's largest value.
    largest = [max((abs(cell) for cell in column if isinstance(cell, float)), default=0) for column in columns]
    decimals = [next((count for count in range(4, 9) if value >= 10 ** (2 - count)), 4) for value in largest]
    titles, *body = (" & ".join(map(_latex_cell, row, decimals)) + r" \\" for row in rows)
    lines = [r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{{aligned}}}", r"\toprule", titles, r"\midrule"]
    return "\n".join([*lines, *body, r"\bottomrule", r"\end{tabular}", ""])


def _latex_cell(cell: object, decimals: int) -> str:
    if isinstance(cell, float):
        return f"${cell:.{decimals}f}$"
    return "--" if cell is None else str(cell).translate(_LATEX)
