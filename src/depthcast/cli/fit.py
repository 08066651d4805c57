"""depthcast fit."""

from pathlib import Path
from typing import Annotated, Any

import typer

from depthcast.cli.fit_options import SceneInputCount, with_fit_options
from depthcast.cli.parsing import Inputs, Overwrite, parse_inputs
from depthcast.cli.reader_options import open_capture, with_reader_options
from depthcast.cli.terminal import counted


@with_reader_options
@with_fit_options
def fit(
    capture: Annotated[Path, typer.Argument(metavar="CAPTURE", help="A capture's folder or file.")],
    *,
    out: Annotated[Path, typer.Option(metavar="SCENE", help="The scene file to write, such as room.depthcast.")],
    inputs: Inputs = None,
    input_count: SceneInputCount = None,
    overwrite: Overwrite = False,
    settings: dict[str, Any],
    reader: dict[str, Any],
) -> None:
    """Fit a capture once, and save it as a scene for predict, export and view.

    \b
    Example:
      depthcast fit scan/ --out room.depthcast
    """
    spans = parse_inputs(inputs, input_count)

    from depthcast.export.folder import require_free_file

    require_free_file(out, overwrite, capture)

    from depthcast.cli.sources import fit_capture

    scene, fitted = fit_capture(open_capture(capture, reader), spans, input_count, settings)
    scene.save(out, overwrite=overwrite)
    print(
        f"Fitted {counted(len(fitted), 'frame')} with {scene.info['settings']['method']}: {','.join(map(str, fitted))}"
    )
    print(f"Wrote {out}")
