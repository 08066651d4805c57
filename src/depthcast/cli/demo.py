"""depthcast demo."""

import shlex
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from depthcast.cli.fit_options import with_fit_options
from depthcast.cli.parsing import Overwrite
from depthcast.cli.terminal import warn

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


def register(app: typer.Typer) -> None:
    app.command()(demo)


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
    with staged_folder(out, overwrite, record) as folder:
        from depthcast.captures import load
        from depthcast.cli.serving import print_summary, serve
        from depthcast.cli.sources import fit_inputs
        from depthcast.export.dataset import write_dataset
        from depthcast.export.run import Query, Run
        from depthcast.geometry.frame import Frame
        from depthcast.synthetic.capture import GeneratedCapture

        room = GeneratedCapture(**_ROOM)
        write_dataset(folder / "capture", room)
        capture = load(folder / "capture")  # so that `predict` on the saved capture gives the same depth

        def truth(index: int) -> tuple[str, Frame]:
            return "exact", room.truth(capture.camera(index))

        queries = [Query(capture.names[i], capture.camera(i), i, partial(truth, i)) for i in _QUERIES]
        plan = [(_INPUTS, list(range(len(queries))))]
        serve(Run(folder, record, warn), queries, plan, partial(fit_inputs, capture, settings))
    print_summary(record, out)
    saved = shlex.quote(str(out / "capture"))
    print(
        f"\nLook at {out / record['queries'][0]['folder'] / 'preview.png'}. Then try:\n"
        f"  depthcast check {saved}\n"
        f"  depthcast predict {saved} --queries 10 --out my-run\n"
        f"  depthcast view {saved}"
    )
