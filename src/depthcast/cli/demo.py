"""depthcast demo."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from depthcast.cli.fit_options import with_fit_options
from depthcast.cli.parsing import Overwrite
from depthcast.cli.predict import print_summary
from depthcast.cli.terminal import progress_bar, warn

# A living room, with a depth camera's noise and shadows and a tracker's drift. No shipped model has trained on it.
_ROOM: dict[str, Any] = {
    "seed": 72,
    "length": 24,
    "size": (256, 192),
    "sensor": "structured-light",
    "pace": 3.0,
    "drift": 0.3,
}
_INPUTS = [0, 2, 4, 7, 10, 14, 20]
_QUERIES = [5, 22]
_DEPTH_SHARE = 0.2  # of the progress bar


@with_fit_options
def demo(
    *,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets the capture and the results.")] = Path(
        "depthcast-demo"
    ),
    depth_only: Annotated[
        bool, typer.Option("--depth-only", help="Leave out the splat, the mesh and the map.")
    ] = False,
    overwrite: Overwrite = False,
    settings: dict[str, Any],
) -> None:
    """Make depth with error bars, a splat, a textured mesh and a floor map of a generated room.

    The depth, which the fit's flags shape, is scored against exact truth. The room is also saved as a capture, for
    trying the other commands.
    """
    from depthcast.export.folder import staged_folder

    record: dict[str, Any] = {"command": "demo", "source": str(out / "capture"), "room": _ROOM}
    with staged_folder(out, overwrite, record) as folder, progress_bar() as report:
        from depthcast.captures import load
        from depthcast.export.dataset import write_dataset
        from depthcast.export.queries import Query
        from depthcast.export.run import Run
        from depthcast.export.showcase import MAP, MESH, PICTURE, SPLAT, write_showcase
        from depthcast.synthetic.capture import GeneratedCapture

        room, first = GeneratedCapture(**_ROOM), 1.0 if depth_only else _DEPTH_SHARE
        write_dataset(folder / "capture", room)
        capture = load(folder / "capture")  # so that `predict` on the saved capture gives the same depth
        queries = [
            Query(capture.names[i], capture.camera(i), i, lambda at: ("exact", room.truth(at))) for i in _QUERIES
        ]
        run = Run(folder, record, warn, lambda doing, share: report(doing, first * share), queries)
        run.from_capture(capture, settings, _INPUTS)
        if not depth_only:
            rest = capture._part([index for index in range(len(capture)) if index not in _QUERIES])
            write_showcase(
                folder, rest, queries[0].camera, lambda doing, share: report(doing, first + (1 - first) * share)
            )
    print_summary(record, out)
    if not depth_only:
        print(f"Wrote {SPLAT}, {MESH} and {MAP} there too")
    picture = Path(record["queries"][0]["folder"], "preview.png") if depth_only else PICTURE
    saved = shlex.quote(str(out / "capture"))
    print(
        f"\nLook at {out / picture}. Then try:\n"
        f"  depthcast view {saved}\n"
        f"  depthcast check {saved}\n"
        f"  depthcast predict {saved} --queries 10 --out my-run\n"
        f"  depthcast export {saved} --splats sharper.ply"
    )
