"""depthcast evaluate"""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from depthcast.cli.parsing import Overwrite
from depthcast.cli.reader_options import open_capture, with_reader_options
from depthcast.cli.terminal import print_table, progress_bar, warn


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
    device: Annotated[Literal["cpu", "cuda"], typer.Option(help="Where Gaussians are trained and rendered.")] = "cpu",
    overwrite: Overwrite = False,
    *,
    reader: dict[str, Any],
) -> None:
    """Compare methods on captures, by predicting frames that they were not given."""
    from depthcast.evaluation import run
    from depthcast.evaluation.report import report_html
    from depthcast.evaluation.tables import summary_rows
    from depthcast.export.folder import require_free_file
    from depthcast.support.atomic import write_bytes, write_json

    settings = run.Settings(_methods(methods, steps), episodes, steps, device)
    files = [] if out is None else [out / "evaluation.json", out / "report.html"]
    for file in files:
        require_free_file(file, overwrite, captures[0])
    loaded = [open_capture(path, reader) for path in dict.fromkeys(captures)]
    with progress_bar() as report:
        evaluation = run.evaluate(loaded, settings, report)
    for capture in evaluation.record["captures"]:
        warn(*(f"{capture['name']}: {message}" for message in capture["warnings"]))
    print_table(summary_rows(evaluation.record))
    if not files:
        print("Pass --out DIR for every score as JSON, and a report with error maps and plots.")
        return
    page = report_html(evaluation)
    write_json(files[0], evaluation.record, overwrite=overwrite)
    write_bytes(files[1], page, overwrite=overwrite)
    print(f"Wrote {files[0]} and {files[1]}")


def _methods(text: str | None, steps: int | None) -> list[str]:
    from depthcast.evaluation.methods import NAMES, TRAINED, default_methods

    methods, warnings = default_methods() if text is None else ([name.strip() for name in text.split(",")], [])
    warn(*warnings)
    if unknown := [name for name in methods if name not in NAMES]:
        raise typer.BadParameter(f"{unknown[0]!r} is not one of {', '.join(NAMES)}.", param_hint="--methods")
    if steps is not None and not set(methods) & set(TRAINED):
        raise typer.BadParameter(
            f"it acts on {' and '.join(TRAINED)} only. Name one in --methods.", param_hint="--steps"
        )
    return list(dict.fromkeys(methods))
