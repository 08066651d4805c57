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
    "pace": 1.0,
    "drift": 0.5,
}
_INPUTS = [0, 2, 4, 12, 15, 18, 21]
_QUERIES = [8, 23]


@with_fit_options
def demo(
    *,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets the capture and the predictions.")] = Path(
        "depthcast-demo"
    ),
    overwrite: Overwrite = False,
    settings: dict[str, Any],
) -> None:
    """Predict depth in a generated room, and score it against exact truth.

    The room is also saved as a capture, for trying the other commands.
    """
    from depthcast.export.folder import staged_folder

    record: dict[str, Any] = {"command": "demo", "source": str(out / "capture"), "room": _ROOM}
    with staged_folder(out, overwrite, record) as folder, progress_bar() as report:
        from depthcast.captures import load
        from depthcast.export.dataset import write_dataset
        from depthcast.export.queries import Query
        from depthcast.export.run import Run
        from depthcast.synthetic.capture import GeneratedCapture

        room = GeneratedCapture(**_ROOM)
        write_dataset(folder / "capture", room)
        capture = load(folder / "capture")  # so that `predict` on the saved capture gives the same depth
        queries = [
            Query(capture.names[i], capture.camera(i), i, lambda at: ("exact", room.truth(at))) for i in _QUERIES
        ]
        Run(folder, record, warn, report, queries).from_capture(capture, settings, _INPUTS)
    print_summary(record, out)
    saved = shlex.quote(str(out / "capture"))
    print(
        f"\nLook at {out / record['queries'][0]['folder'] / 'preview.png'}. Then try:\n"
        f"  depthcast check {saved}\n"
        f"  depthcast predict {saved} --queries 10 --out my-run\n"
        f"  depthcast view {saved}"
    )
