"""depthcast view."""

import io
import shlex
from contextlib import redirect_stdout, suppress
from typing import Annotated, Any

import typer

from depthcast.cli.exports.splats import SplatsOutput
from depthcast.cli.fit_options import SceneInputCount, with_fit_options
from depthcast.cli.parsing import Inputs, Source, flag_words, indices_text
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
    """Explore a scene in the browser, measure on it, and see live depth at a camera that you move.

    Needs the view extra. A capture is fitted first, with refined poses unless --poses is given.
    """
    from depthcast.cli.sources import LazySource
    from depthcast.methods.arguments import checked_settings
    from depthcast.methods.splat.method import SplatSettings
    from depthcast.viewer.page import Viewer, import_viser, require_address

    import_viser()
    require_address(host, port)
    if host not in ("127.0.0.1", "::1", "localhost"):
        warn(f"The page has no password: anyone who can reach {host} can see the scene.")
    spare = set(SplatsOutput.settings)
    training = checked_settings("splat", **{name: settings[name] for name in settings.keys() & {*spare, "device"}})
    assert isinstance(training, SplatSettings)
    fitted = LazySource(source, inputs, input_count, settings, reader, refines_poses=True, spare_settings=spare)
    scene, capture, flags = fitted.scene, fitted.capture, settings | reader
    if capture is None:
        flags = {name: value for name, value in flags.items() if name not in spare}
    else:
        flags = {"poses": "refined"} | flags | {"inputs": indices_text(fitted.indices(settings))}
        capture = capture._part(fitted.chosen) if fitted.chosen else capture
    same_scene = shlex.join([str(source.resolve()), *flag_words(flags)])
    with redirect_stdout(io.StringIO()):  # viser prints a banner of its own
        viewer = Viewer(scene, capture, training, source.resolve().name, same_scene, host, port)
    with suppress(KeyboardInterrupt):
        print(f"Open {viewer.url} in a browser. Drag the orange camera's handles. Ctrl+C stops the viewer.", flush=True)
        viewer.serve()
