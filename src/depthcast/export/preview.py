"""preview.png. It is drawn with Pillow, which is quick enough for a path of a thousand queries."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from depthcast.export import panels
from depthcast.export.comparison import Comparison
from depthcast.export.images import as_bytes
from depthcast.export.panels import Panel, Scale
from depthcast.geometry.camera import Camera
from depthcast.geometry.view import View
from depthcast.methods.prediction import Prediction

_INK, _FAINT_INK, _PAPER = (24, 28, 36), (96, 104, 118), (255, 255, 255)
_MARGIN_PX, _GAP_PX, _HEADING_PX = 28, 20, 104
_TITLE_PX, _LEGEND_PX = 36, 54
_PANEL_BOX_PX = (512, 512)
_LEAST_COLUMN_PX = 384
_THUMBNAIL_BOX_PX = (104, 78)
_MAX_THUMBNAILS = 7


def preview(
    prediction: Prediction,
    camera: Camera,
    comparison: Comparison | None,
    title: str,
    subtitle: str,
    inputs: Sequence[View],
    up: np.ndarray,
    observed_only: bool,
) -> Image.Image:
    """Colour, depth and truth above; coverage, expected error and actual error below."""
    scale = panels.depth_scale(prediction.depth, *([comparison.truth_m] if comparison else []))
    above = [panels.color_panel(prediction), panels.depth_panel(prediction, scale, observed_only)]
    below = [panels.coverage_panel(prediction)]
    if prediction.uncertainty is not None:
        below.append(panels.error_panel("Expected error", prediction.uncertainty))
    if comparison is not None:
        above.append(Panel("True depth", scale.paint(comparison.truth_m), "", scale))
        below.append(panels.error_panel("Actual error", comparison.relative_error))
    rows = [above, below] if len(below) > 1 else [above + below]
    if turns := panels.upright_turns(camera, up):
        rows, subtitle = [[panels.turned(panel, turns) for panel in row] for row in rows], f"{subtitle} · shown upright"

    size = _fitted(rows[0][0].rgb, _PANEL_BOX_PX)
    column_px, row_px = max(size[0], _LEAST_COLUMN_PX) + _GAP_PX, _TITLE_PX + size[1] + _LEGEND_PX
    width = 2 * _MARGIN_PX + len(rows[0]) * column_px - _GAP_PX
    sheet = Image.new("RGB", (width, _MARGIN_PX + _HEADING_PX + len(rows) * row_px + 8), _PAPER)
    text_px = _draw_inputs(sheet, inputs, up, scale) - _MARGIN_PX - _GAP_PX
    _write(sheet, (_MARGIN_PX, _MARGIN_PX + 26), title, 28, bold=True, room_px=text_px)
    _write(sheet, (_MARGIN_PX, _MARGIN_PX + 62), subtitle, 19, ink=_FAINT_INK, room_px=text_px)
    for row, row_panels in enumerate(rows):
        for column, panel in enumerate(row_panels):
            corner = (_MARGIN_PX + column * column_px, _MARGIN_PX + _HEADING_PX + row * row_px)
            _draw_panel(sheet, panel, corner, (column_px - _GAP_PX, size[1]))
    return sheet


def sheet_of(columns: Mapping[str, Sequence[Panel]]) -> Image.Image:
    """Columns of panels, each under its heading."""
    box_px, top = (_LEAST_COLUMN_PX, 3 * _LEAST_COLUMN_PX // 4), _MARGIN_PX + _TITLE_PX
    column_px, row_px = box_px[0] + 2 * _GAP_PX, _TITLE_PX + box_px[1] + _LEGEND_PX
    rows = max(map(len, columns.values()))
    sheet = Image.new("RGB", (2 * (_MARGIN_PX - _GAP_PX) + len(columns) * column_px, top + rows * row_px), _PAPER)
    for column, (heading, column_panels) in enumerate(columns.items()):
        left = _MARGIN_PX + column * column_px
        _write(sheet, (left, _MARGIN_PX + 20), heading, 26, bold=True)
        for row, panel in enumerate(column_panels):
            _draw_panel(sheet, panel, (left, top + row * row_px), box_px)
    return sheet


def panel_picture(panel: Panel) -> np.ndarray:
    """One panel with its title and legend."""
    size = _fitted(panel.rgb, (_LEAST_COLUMN_PX, 3 * _LEAST_COLUMN_PX // 4))
    sheet = Image.new("RGB", (_LEAST_COLUMN_PX, _TITLE_PX + size[1] + _LEGEND_PX - 12), _PAPER)
    _draw_panel(sheet, panel, (0, 0), (_LEAST_COLUMN_PX, size[1]))
    return np.asarray(sheet)


def scale_picture(scale: Scale) -> np.ndarray:
    sheet = Image.new("RGB", (_LEAST_COLUMN_PX, _LEGEND_PX - 18), _PAPER)
    _draw_scale(sheet, scale, (0, 0), _LEAST_COLUMN_PX)
    return np.asarray(sheet)


@cache
def _font(size_px: int, bold: bool) -> ImageFont.FreeTypeFont:
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", name), size_px)


def _write(
    sheet: Image.Image,
    baseline: tuple[float, float],
    text: str,
    size_px: int,
    *,
    bold: bool = False,
    ink: tuple[int, int, int] = _INK,
    align: str = "l",
    room_px: float = np.inf,
) -> None:
    font, text = _font(size_px, bold), "".join(letter if letter.isprintable() else "?" for letter in text[:200])
    while len(text) > 1 and font.getlength(text) > room_px:
        text = text[:-2] + "…"
    ImageDraw.Draw(sheet).text(baseline, text, ink, font, anchor=f"{align}s")


def _fitted(rgb: np.ndarray, box_px: tuple[int, int]) -> tuple[int, int]:
    zoom = min(box_px[0] / rgb.shape[1], box_px[1] / rgb.shape[0])
    return max(1, round(zoom * rgb.shape[1])), max(1, round(zoom * rgb.shape[0]))


def _picture(rgb: np.ndarray, box_px: tuple[int, int]) -> Image.Image:
    """Small maps keep their square pixels: smoothing would draw depths that were never predicted."""
    size = _fitted(rgb, box_px)
    return Image.fromarray(rgb).resize(
        size, Image.Resampling.NEAREST if size[0] >= rgb.shape[1] else Image.Resampling.HAMMING
    )


def _draw_inputs(sheet: Image.Image, inputs: Sequence[View], up: np.ndarray, scale: Scale) -> int:
    """Thumbnails in the top right corner. Returns their left edge."""
    pitch_px = _THUMBNAIL_BOX_PX[0] + 6
    count = min(len(inputs), _MAX_THUMBNAILS, sheet.width // 2 // pitch_px)
    left = sheet.width - _MARGIN_PX - count * pitch_px + 6
    for place, position in enumerate(np.linspace(0, len(inputs) - 1, count).round().astype(int)):
        view = inputs[position]
        if view.color is None:
            rgb = scale.paint(np.where(view.depth_m > 0, view.depth_m, np.nan))
        else:
            rgb = as_bytes(view.color)
        rgb = np.rot90(rgb, panels.upright_turns(view.camera, up))
        thumbnail = ImageOps.pad(_picture(rgb, _THUMBNAIL_BOX_PX), _THUMBNAIL_BOX_PX, color=_PAPER)
        sheet.paste(thumbnail, (left + place * pitch_px, _MARGIN_PX + 12))
    label = "Input frames" if count == len(inputs) else f"{count} of the {len(inputs)} input frames"
    _write(sheet, (left, _MARGIN_PX + 4), label, 16, ink=_FAINT_INK)
    return left


def _draw_panel(sheet: Image.Image, panel: Panel, corner: tuple[int, int], box_px: tuple[int, int]) -> None:
    left, top = corner
    _write(sheet, (left, top + 26), panel.title, 20, bold=True)
    room_px = box_px[0] - _font(20, True).getlength(panel.title) - _GAP_PX
    _write(sheet, (left + box_px[0], top + 26), panel.note, 19, ink=_FAINT_INK, align="r", room_px=room_px)
    picture = _picture(panel.rgb, box_px)
    sheet.paste(picture, (left + (box_px[0] - picture.width) // 2, top + _TITLE_PX))
    top += _TITLE_PX + box_px[1] + 7
    if panel.scale is not None:
        _draw_scale(sheet, panel.scale, (left, top), box_px[0])
    for place, (rgb, label) in enumerate(panel.swatches):
        ImageDraw.Draw(sheet).rectangle((left + 130 * place, top + 3, left + 130 * place + 15, top + 18), rgb)
        _write(sheet, (left + 130 * place + 23, top + 17), label, 16, ink=_FAINT_INK)


def _draw_scale(sheet: Image.Image, scale: Scale, corner: tuple[int, int], width_px: int) -> None:
    left, top = corner
    ramp = np.tile(np.geomspace(scale.low, scale.high, width_px), (9, 1))
    sheet.paste(Image.fromarray(scale.paint(ramp)), corner)
    free_from = -np.inf
    for value, label in scale.ticks.items():
        x, half_px = left + float(scale.position(value)) * (width_px - 1), _font(16, False).getlength(label) / 2
        middle = min(max(x, left + half_px), left + width_px - half_px)
        if middle - half_px > free_from:
            ImageDraw.Draw(sheet).line((x, top + 9, x, top + 13), _FAINT_INK)
            _write(sheet, (middle, top + 30), label, 16, ink=_FAINT_INK, align="m")
            free_from = middle + half_px + 8
