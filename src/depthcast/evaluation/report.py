"""The report, with its pictures inside it."""

import base64
import io
import json

import numpy as np
from PIL import Image

from depthcast.evaluation import tables
from depthcast.evaluation.plots import charts
from depthcast.evaluation.run import Evaluation
from depthcast.export.panels import ERROR_SCALE, Scale
from depthcast.scoring.words import method_text
from depthcast.support.pages import render
from depthcast.support.tables import table_files

FILES = (
    "evaluation.json",
    "report.html",
    *(f"tables/{name}.{kind}" for name in tables.SECTIONS for kind in ("csv", "tex")),
)


def report_files(evaluation: Evaluation) -> dict[str, bytes]:
    """By the names in FILES."""
    record = (json.dumps(evaluation.record, indent=1, allow_nan=False) + "\n").encode()
    return {"evaluation.json": record, "report.html": _page(evaluation)} | table_files(
        tables.report_tables(evaluation.record)
    )


def _page(evaluation: Evaluation) -> bytes:
    urls = {"data_url": _data_url, "picture_url": _picture_url, "ramp_url": _ramp_url}
    contents = vars(evaluation) | {"charts": charts(evaluation.record), "error_scale": ERROR_SCALE}
    return render("evaluation/report.html", tables=tables, method_text=method_text, **contents, **urls)


def _ramp_url(scale: Scale) -> str:
    return _picture_url(scale.paint(np.geomspace(scale.low, scale.high, 256)[None]))


def _picture_url(rgb: np.ndarray) -> str:
    # A colour map has 256 entries, so a palette loses next to nothing and halves the file.
    Image.fromarray(rgb).quantize(256).save(png := io.BytesIO(), "PNG")
    return _data_url(png.getvalue(), "png")


def _data_url(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
