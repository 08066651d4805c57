"""depthcast evaluate"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from depthcast.cli.parsing import Overwrite
from depthcast.cli.reader_options import with_reader_options
from depthcast.cli.terminal import progress_bar, warn


class _Device(StrEnum):
    cpu = "cpu"
    cuda = "cuda"


def register(app: typer.Typer) -> None:
    app.command()(evaluate)


@with_reader_options
def evaluate(
    captures: Annotated[list[Path], typer.Argument(metavar="CAPTURE...", help="The captures to score on.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write evaluation.json and report.html here.")] = None,
    methods: Annotated[
        str | None,
        typer.Option(
            metavar="NAMES",
            help="Of auto, reproject, cache, ttt, core-b and tsdf, with commas.  "
            "[default: auto,reproject, and tsdf if Open3D is installed]",
        ),
    ] = None,
    episodes: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="The most episodes a capture.  [default: all in episodes.json, or 8]"),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Steps of training for ttt and core-b.  [default: 100]")
    ] = None,
    device: Annotated[_Device, typer.Option(help="Where Gaussians are trained and rendered.")] = _Device.cpu,
    overwrite: Overwrite = False,
    *,
    reader: dict[str, Any],
) -> None:
    """Compare methods on captures, by predicting frames that they were not given."""
    from depthcast.captures import load
    from depthcast.evaluation import run
    from depthcast.evaluation.report import report_html
    from depthcast.evaluation.tables import terminal_table
    from depthcast.export.folder import require_free_file
    from depthcast.support.atomic import write_bytes, write_json

    settings = run.Settings(_methods(methods, steps), episodes, steps, device.value)
    files = [] if out is None else [out / "evaluation.json", out / "report.html"]
    for file in files:
        require_free_file(file, overwrite, captures[0])
    loaded = [load(path, **reader) for path in dict.fromkeys(captures)]
    with progress_bar() as report:
        evaluation = run.evaluate(loaded, settings, report)
    for capture in evaluation.record["captures"]:
        for message in capture["warnings"]:
            warn(f"{capture['name']}: {message}")
    print(terminal_table(evaluation.record))
    if not files:
        print("Pass --out DIR for every score as JSON, and a report with error maps and plots.")
        return
    page = report_html(evaluation).encode(errors="replace")  # a file name need not be valid Unicode
    write_json(files[0], evaluation.record, overwrite=overwrite)
    write_bytes(files[1], page, overwrite=overwrite)
    print(f"Wrote {files[0]} and {files[1]}")


def _methods(text: str | None, steps: int | None) -> list[str]:
    from depthcast.evaluation.methods import NAMES, TRAINED, default_methods

    methods, warnings = default_methods() if text is None else ([name.strip() for name in text.split(",")], [])
    for message in warnings:
        warn(message)
    if unknown := [name for name in methods if name not in NAMES]:
        raise typer.BadParameter(f"{unknown[0]!r} is not one of {', '.join(NAMES)}.", param_hint="--methods")
    if steps is not None and not set(methods) & set(TRAINED):
        raise typer.BadParameter("it acts on ttt and core-b only. Name one in --methods.", param_hint="--steps")
    return list(dict.fromkeys(methods))
