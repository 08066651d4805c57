"""depthcast view."""

import io
from contextlib import redirect_stdout, suppress
from typing import Annotated, Any

import typer

from depthcast.cli.fit_options import INPUTS_A_SCENE, SceneInputCount, with_fit_options
from depthcast.cli.parsing import Inputs, Source, parse_inputs
from depthcast.cli.reader_options import with_reader_options
from depthcast.cli.terminal import warn


@with_reader_options
@with_fit_options
def view(
    source: Source,
    *,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="The port; 0 is any free one.")] = 8080,
    inputs: Inputs = None,
    input_count: SceneInputCount = None,
    settings: dict[str, Any],
    reader: dict[str, Any],
) -> None:
    """Explore a scene in the browser, with live depth at a camera that you move.

    Needs the view extra. A capture is fitted first.
    """
    spans = parse_inputs(inputs, input_count)

    from depthcast.cli import sources
    from depthcast.viewer.page import Viewer, import_viser, require_address

    import_viser()
    require_address(host, port)
    if host not in ("127.0.0.1", "::1", "localhost"):
        warn(f"The page has no password: anyone who can reach {host} can see the scene.")
    if sources.is_scene_file(source):
        scene = sources.open_scene(source, settings, reader | {"inputs": inputs, "input_count": input_count})
    else:
        scene, _ = sources.fit_capture(source, spans, input_count or INPUTS_A_SCENE, settings, reader)
    with redirect_stdout(io.StringIO()):  # viser prints a banner of its own
        viewer = Viewer(scene, source.resolve().name, host, port)
    with suppress(KeyboardInterrupt):
        print(f"Open {viewer.url} in a browser. Drag the orange camera's handles. Ctrl+C stops the viewer.", flush=True)
        viewer.serve()
