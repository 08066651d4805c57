"""A checked capture, in words."""

import textwrap
from collections import defaultdict

import numpy as np
from rich.columns import Columns
from rich.console import Console, RenderableType
from rich.table import Column, Table

from depthcast.captures.capture import Capture
from depthcast.check.findings import listed
from depthcast.check.options import as_flags
from depthcast.check.picture import path_as_text
from depthcast.check.report import Report

_WIDTH = 100
_WRAPPER = textwrap.TextWrapper(_WIDTH, break_long_words=False, break_on_hyphens=False)
_MOST_FRAMES_LISTED = 400
_LABELS = {"warning": "warning", "undecided": "unsure", "fail": "FAIL"}
_VERDICTS = {"passed": "The check passed.", "undecided": "The check cannot decide.", "failed": "The check failed."}


def report_text(report: Report, every_frame: bool) -> str:
    """The long lists come first, so that the verdict is what stays on the screen."""
    capture, summary = report.capture, _labelled(_summary(report))
    sections = (_frames(capture, every_frame), _skipped(capture, every_frame), path_as_text(report), summary)
    lines = [line for section in sections if section for line in (*section, "")] + _verdict(report)
    return "\n".join(_printable(line) for line in lines)


def _printable(text: str) -> str:
    """Names come from the user's files, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def _lines(table: RenderableType, width: int) -> list[str]:
    console = Console(width=width, markup=False, emoji=False, highlight=False)
    return ["".join(part.text for part in line).rstrip() for line in console.render_lines(table, pad=False)]


def _labelled(rows: list[tuple[str, str]]) -> list[str]:
    """Nothing is cut or folded, so that paths and flags can be copied."""
    table = Table.grid(Column(width=12), Column())
    for label, text in rows:
        table.add_row(label, _printable(text))
    return _lines(table, width=10_000)


def _frames(capture: Capture, every_frame: bool) -> list[str]:
    shown = list(range(len(capture)))
    title = "Frames: index and name."
    if len(shown) > _MOST_FRAMES_LISTED and not every_frame:
        shown = shown[:10] + shown[-10:]
        title += " These are the first and last 10; --all lists every one."
    if not (capture.has_depth.all() and capture.has_color.all()):
        title += " -d has no depth, and -c no colour."
    cells = [
        f"{index:>{len(str(shown[-1]))}} {_printable(capture.names[index])}"
        + ("" if capture.has_depth[index] else " -d")
        + ("" if capture.has_color[index] else " -c")
        for index in shown
    ]
    return [title, *(f"  {line}" for line in _lines(Columns(cells, padding=(0, 3), column_first=True), _WIDTH))]


def _skipped(capture: Capture, every_frame: bool) -> list[str]:
    by_reason = defaultdict(list)
    for name, reason in capture.skipped:
        by_reason[reason].append(name)
    most = len(capture.skipped) if every_frame else 20
    lines = [f"  {listed(names, most)}: {reason}" for reason, names in by_reason.items()]
    if len(lines) > most:
        lines[most:] = ["  --all lists the rest."]
    return ["Skipped, and so without an index:", *lines] if lines else []


def _summary(report: Report) -> list[tuple[str, str]]:
    capture, standing = report.capture, report.standing
    frames = f"{len(capture):,}: {capture.has_depth.sum():,} with depth, {capture.has_color.sum():,} with colour"
    frames += f"; {len(capture.skipped):,} skipped"
    if interpolated := capture.counts.get("interpolated_poses"):
        frames += f"; {interpolated:,} with an interpolated pose"
    rows = [
        ("Capture", f"{capture.path} ({capture.format}" + (f", venue {capture.venue})" if capture.venue else ")")),
        ("Read as", as_flags(capture.conventions)),
        ("Frames", frames),
    ]
    if capture.timestamps is not None and (span_s := np.ptp(capture.timestamps)) > 0:
        rows.append(("Time", f"{span_s:,.1f} s, at {(len(capture) - 1) / span_s:.3g} frames a second"))
    if report.thumbnails:
        rows += _sensor(report)
    steps_m = np.linalg.norm(np.diff(capture.poses[:, :3, 3], axis=0), axis=1)
    if len(steps_m):
        steps = f"steps of {np.median(steps_m):.3g} m in the median and {steps_m.max():.4g} m at most"
        rows.append(("Path", f"{steps_m.sum():,.2f} m long, in {steps}"))
    if standing is not None and standing.agreement.overlap > 0:
        sample = f"{len(report.compared)} frames compared with their neighbours"
        rows.append(("Agreement", f"{standing.agreement.share:.0%} of shared points lie within 4% in depth ({sample})"))
    if standing is not None and standing.allowed_share is not None:
        rows.append(("Noise", f"allows about {standing.allowed_share:.0%}, as each pair aligned on its own shows"))
    return rows


def _sensor(report: Report) -> list[tuple[str, str]]:
    cameras = [report.capture.camera(index) for index in report.thumbnails]
    sizes = listed(list(dict.fromkeys(f"{camera.width}x{camera.height}" for camera in cameras)))
    values = np.array([camera.K[(0, 1, 0, 1), (0, 1, 2, 2)] for camera in cameras])
    spans = ("-".join(dict.fromkeys(f"{end:.1f}" for end in (each.min(), each.max()))) for each in values.T)
    intrinsics = ", ".join(f"{name} {span}" for name, span in zip(("fx", "fy", "cx", "cy"), spans, strict=True))
    rows = [("Camera", f"{sizes}; {intrinsics}")]
    depths_m = np.concatenate([each.depth_m.ravel() for each in report.thumbnails.values()])
    if (valid := depths_m > 0).any():
        low, middle, high = np.percentile(depths_m[valid], (0.1, 50, 99.9))
        rows.append(("Depth", f"{low:.3g} to {high:.3g} m, median {middle:.3g} m; {valid.mean():.0%} of pixels valid"))
    return rows


def _verdict(report: Report) -> list[str]:
    entries = [("warning", message) for message in report.capture.warnings]
    entries += [(_LABELS[finding.level], finding.message) for finding in report.findings]
    rows = [("" if n else label, line) for label, message in entries for n, line in enumerate(_WRAPPER.wrap(message))]
    if report.cure is not None:
        rows.append(("cure", f"Pass {as_flags(report.cure.options)}"))
        rows += [("", line) for line in _WRAPPER.wrap(report.cure.outcome)]
    return [*_labelled(rows), _VERDICTS[report.verdict]]
