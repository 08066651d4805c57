"""depthcast track"""

from pathlib import Path
from typing import Annotated, Any

import typer

from depthcast.cli.parsing import Overwrite, claim_output
from depthcast.cli.reader_options import open_capture, with_reader_options
from depthcast.cli.terminal import counted, warn


@with_reader_options
def track(
    capture: Annotated[Path, typer.Argument(metavar="CAPTURE", help="The capture whose poses are wanted.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The trajectory to write, in TUM's format.")],
    picture: Annotated[
        Path | None,
        typer.Option(metavar="FILE.png", help="Where to draw the path and the agreement. [default: beside --out]"),
    ] = None,
    overwrite: Overwrite = False,
    *,
    reader: dict[str, Any],
) -> None:
    """Find a capture's poses from its images, and write them for --trajectory to read.

    It tracks from nothing, unless --poses refined starts it from the stored poses.
    """
    from depthcast.captures.io.pose_files import trajectory_text
    from depthcast.captures.reposing import ReposedCapture
    from depthcast.export.trajectory import trajectory_png
    from depthcast.support.atomic import write_bytes

    reader = {"poses": "tracked"} | reader
    if reader["poses"].lower() == "stored":
        raise typer.BadParameter("there would be nothing to find. Pass tracked or refined.", param_hint="--poses")
    picture = picture or out.parent / f"{out.stem}.png"
    claim_output(out, "--out", (".txt", ".tum", ""), overwrite)
    claim_output(picture, "--picture", [".png"], overwrite)

    found = open_capture(capture, reader)
    assert isinstance(found, ReposedCapture)
    write_bytes(out, trajectory_text(found.stamps, found.poses).encode(), overwrite=overwrite)
    outcome, start = found.outcome, "odometry alone" if reader["poses"].lower() == "tracked" else "the stored poses"
    write_bytes(picture, trajectory_png(found, start), overwrite=overwrite)
    warn(*found.warnings)
    print(f"{len(found):,} of {counted(len(outcome.poses), 'frame')} have a pose.")
    if len(outcome.compared):
        print(f"Agreement between frames: {outcome.before.mean():.1%} with {start}, {outcome.after.mean():.1%} now.")
    print(f"Wrote {out} and {picture}. To use these poses, pass --trajectory {out}")
