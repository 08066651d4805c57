"""depthcast check"""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from depthcast.cli.parsing import Overwrite, claim_output
from depthcast.cli.reader_options import open_capture, with_reader_options
from depthcast.cli.terminal import progress_bar


@with_reader_options
def check(
    capture: Annotated[Path, typer.Argument(metavar="CAPTURE", help="The capture to check.")],
    picture: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Draw the camera path over the measured points.")
    ] = None,
    every_frame: Annotated[bool, typer.Option("--all", help="Decode and list every frame, not a sample.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON, for scripts.")] = False,
    overwrite: Overwrite = False,
    *,
    reader: dict[str, Any],
) -> None:
    """Describe a capture, and find what is misread in its poses, depth or intrinsics.

    Where an option mends the fault, it is tried and then printed. Exits with 1 if the check fails, and
    with 0 if it passes or cannot decide.
    """
    from depthcast.check.capture import check_capture
    from depthcast.check.picture import path_as_png
    from depthcast.check.text import report_text
    from depthcast.support.atomic import write_bytes

    if picture is not None:
        claim_output(picture, "--picture", [".png"], overwrite)
    loaded = open_capture(capture, reader)
    if every_frame:
        with progress_bar() as progress:
            report = check_capture(loaded, reader, True, lambda share: progress("Reading every frame", share))
    else:
        report = check_capture(loaded, reader)
    print(json.dumps(report.as_json(), indent=2) if as_json else report_text(report, every_frame))
    if picture is not None:
        write_bytes(picture, path_as_png(report), overwrite=overwrite)
        print(f"Wrote {picture}", file=sys.stderr if as_json else sys.stdout)
    if report.verdict == "failed":
        raise typer.Exit(1)
