"""The report: one HTML file, with no scripts and no outside resources."""

import base64
import io
from html import escape
from typing import Any

import numpy as np
from PIL import Image

from depthcast.evaluation import tables
from depthcast.evaluation.examples import Example
from depthcast.evaluation.plots import charts
from depthcast.evaluation.run import Evaluation
from depthcast.export.panels import ERROR_SCALE, Panel, Scale
from depthcast.scoring.scores import Scores

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2328; background: #fff; max-width: 1180px; margin: 0 auto;
  padding: 24px; overflow-wrap: anywhere }
h1 { margin: 0 } h2 { margin: 40px 0 8px; border-bottom: 1px solid #d5dae0 } h3 { margin: 24px 0 4px; font-size: 16px }
p { max-width: 76ch; margin: 6px 0 } .note, figcaption { color: #59636e; font-size: 13px }
.warning { border-left: 4px solid #e0701a; background: #fff6ec; padding: 6px 12px }
.scroll { overflow-x: auto; margin: 10px 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 14px }
th, td { padding: 3px 10px; text-align: right; white-space: nowrap }
th { font-weight: 500 } thead th { color: #59636e } tbody { border-top: 1px solid #d5dae0 }
.name { text-align: left; vertical-align: top } .best { font-weight: 700; background: #eaf3fb }
.first { border-left: 1px solid #d5dae0 } th[colspan] { text-align: left; color: #1f2328; font-weight: 600 }
figure { margin: 0 } img { width: 100%; display: block }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(320px, 100%), 1fr)); gap: 20px }
.maps { display: grid; grid-template-columns: repeat(auto-fill, minmax(150px, 1fr)); gap: 4px 12px }
.maps figure { margin-bottom: 6px } .maps img { image-rendering: pixelated }
.scales { display: flex; flex-wrap: wrap; gap: 0 32px } .scale { width: 260px; position: relative; height: 54px }
.scale img { height: 10px } .scale span { position: absolute; transform: translateX(-50%); white-space: nowrap }
@media (min-width: 900px) { .maps { grid-template-columns: repeat(auto-fit, minmax(220px, 280px)) } }
"""
_ROLES = {"ahead": "the first query ahead", "between": "the first query between inputs", "worst": "the worst for {}"}


def report_html(evaluation: Evaluation) -> str:
    record = evaluation.record
    parts = [_heading(record), _overview(record), _regions(record), _uncertainty(record), _maps(evaluation)]
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>depthcast evaluation</title><style>{_STYLE}</style></head><body>\n"
        + "\n".join(parts)
        + "\n</body></html>\n"
    )


def _heading(record: dict[str, Any]) -> str:
    episodes = [episode for capture in record["captures"] for episode in capture["episodes"]]
    machine, settings = record["machine"], record["settings"]
    facts = (
        f"Captures: {len(record['captures'])}. Episodes: {len(episodes)}. "
        f"Queries: {sum(len(episode['queries']) for episode in episodes)}. depthcast {record['version']} on "
        f"{machine['system']} {machine['processor']}, device {settings['device']}, threads: {machine['threads']}."
        + ("" if settings["steps"] is None else f" Steps of test-time training: {settings['steps']}.")
    )
    warnings = "".join(
        f'<p class="warning"><b>{escape(capture["name"])}</b>: {escape(message)}</p>'
        for capture in record["captures"]
        for message in capture["warnings"]
    )
    return f'<h1>depthcast evaluation</h1><p class="note">{escape(facts)}</p>{warnings}'


def _overview(record: dict[str, Any]) -> str:
    return (
        "<h2>Accuracy and time</h2><p>Each method fits an episode's inputs, and predicts depth at cameras whose images "
        "it never sees. Truth is the sensor's own depth there, noise and pose error included. Pixels, queries, "
        "episodes and captures are averaged in turn. δ1, δ2 and δ3 are the shares within a factor of 1.25, 1.25² and "
        "1.25³. The best of each group is marked.</p>"
    ) + _table(
        record,
        {"All pixels": tables.accuracy_columns(), "AbsRel by query": tables.KIND_COLUMNS, "Time": tables.TIME_COLUMNS},
    )


def _regions(record: dict[str, Any]) -> str:
    share = next(iter(record["mean"].values()))["observed_share"]
    sections = {region.title(): tables.accuracy_columns(f"{region}_") for region in ("observed", "unobserved")}
    return (
        f"<h2>Observed and unobserved pixels</h2><p>A pixel is observed if an input point lands within "
        f"{record['settings']['observed_px']:g} px of it, as for {share:.1%} of those scored. All methods share this "
        "mask. Each query that has pixels in a region weighs the same there, however few they are.</p>"
    ) + _table(record, sections)


def _uncertainty(record: dict[str, Any]) -> str:
    figures = "".join(
        f"<figure><h3>{title}</h3>{_image(svg, 'svg+xml', title)}<figcaption>{caption}</figcaption></figure>"
        for title, caption, svg in charts(record)
    )
    if not figures:
        return "<h2>Uncertainty</h2><p>None of these methods gives one. The method auto does.</p>"
    note = " tsdf has no uncertainty, so its pixels are ranked by their distance from its mesh."
    return (
        "<h2>Uncertainty</h2><p><b>ause</b> says how well uncertainty ranks the errors: 0 is perfect and 1 is chance. "
        "<b>cover90</b> is the share of truth inside the 90% interval. <b>score90</b> is that interval's width in log "
        "depth plus 20 times any miss. <b>claimed</b> is the mean uncertainty, which should equal AbsRel."
        f'{note if "tsdf" in record["mean"] else ""}</p><div class="charts">{figures}</div>'
    ) + _table(record, {"": [tables.Column("absrel", "AbsRel"), *tables.UNCERTAINTY_COLUMNS]}, needs="ause")


def _table(record: dict[str, Any], sections: dict[str, list[tables.Column]], needs: str = "absrel") -> str:
    """One row for each capture and each method that has the score `needs`."""
    columns = [(column, place == 0) for section in sections.values() for place, column in enumerate(section)]
    head = "".join(f'<th class="first" colspan="{len(each)}">{title}</th>' for title, each in sections.items() if title)
    html = f"<thead><tr><td></td><td></td>{head}</tr>" if head else "<thead>"
    html += '<tr><th class="name">capture</th><th class="name">method</th>'
    html += "".join(f'<th class="{"first" * first}">{column.title}</th>' for column, first in columns) + "</tr></thead>"
    for name, by_method in tables.groups(record):
        rows = {method: each for method, each in by_method.items() if needs in each}
        html += "<tbody>"
        for place, (method, scores) in enumerate(rows.items()):
            html += f'<tr><th class="name" rowspan="{len(rows)}">{escape(name)}</th>' if place == 0 else "<tr>"
            html += f'<th class="name">{method}</th>'
            for column, first in columns:
                marks = "first " * first + "best" * _is_best(column, scores, list(rows.values()))
                html += f'<td class="{marks}">{column.text(scores)}</td>'
            html += "</tr>"
        html += "</tbody>"
    return f'<div class="scroll"><table>{html}</table></div>'


def _is_best(column: tables.Column, scores: Scores, rivals: list[Scores]) -> bool:
    """As printed, so that two equal figures are marked alike. Where all are equal, none is."""
    merits = {column.text(each): column.better * each[column.score] for each in rivals if column.score in each}
    return bool(column.better) and len(merits) > 1 and column.text(scores) == max(merits, key=merits.__getitem__)


def _maps(evaluation: Evaluation) -> str:
    html = "<h2>Error maps</h2><p>Grey: the sensor measured nothing. Orange over the photograph: unobserved.</p>"
    first_method = evaluation.record["settings"]["methods"][0]
    for capture, examples in zip(evaluation.record["captures"], evaluation.examples, strict=True):
        for index, example in {each.index: each for each in examples}.items():
            roles = ", and ".join(_ROLES[each.role].format(first_method) for each in examples if each.index == index)
            title = f"{capture['name']}, frame {index} ({example.name}): {roles}"
            html += f"<h3>{escape(title)}</h3>{_example(example)}"
    if not all(evaluation.examples):
        html += f'<p class="note">Maps are drawn for the first {sum(map(bool, evaluation.examples))} captures.</p>'
    return html


def _example(example: Example) -> str:
    columns = "".join(
        f"<div>{''.join(_panel(label, panel) for panel in panels)}</div>" for label, panels in example.rows.items()
    )
    scales = _scale("Depth", example.depth_scale) + _scale("Relative error and uncertainty", ERROR_SCALE)
    return f'<div class="maps">{columns}</div><div class="scales note">{scales}</div>'


def _panel(label: str, panel: Panel) -> str:
    caption = f"<b>{label}</b> · {panel.title}" + (f" · {panel.note}" if panel.note else "")
    return f"<figure><figcaption>{caption}</figcaption>{_picture(panel.rgb, f'{label}: {panel.title}')}</figure>"


def _scale(title: str, scale: Scale) -> str:
    ramp = scale.paint(np.geomspace(scale.low, scale.high, 256)[None])
    ticks = "".join(f'<span style="left:{scale.position(at):.1%}">{text}</span>' for at, text in scale.ticks.items())
    return f'<div class="scale">{title}{_picture(ramp, "colour scale")}{ticks}</div>'


def _picture(rgb: np.ndarray, description: str) -> str:
    png = io.BytesIO()
    # A colour map has 256 entries, so a palette loses next to nothing and halves the file.
    Image.fromarray(rgb).quantize(256).save(png, "PNG")
    return _image(png.getvalue(), "png", description)


def _image(data: bytes, kind: str, description: str) -> str:
    return f'<img alt="{escape(description)}" src="data:image/{kind};base64,{base64.b64encode(data).decode()}">'
