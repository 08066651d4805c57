"""depthcast fit."""

from pathlib import Path
from typing import Annotated, Any

import typer

from depthcast.cli.fit_options import SceneInputCount, with_fit_options
from depthcast.cli.parsing import Inputs, Overwrite, claim_output, indices_text
from depthcast.cli.reader_options import with_reader_options
from depthcast.cli.terminal import counted
from depthcast.support.errors import InputError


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
    claim_output(out, "--out", (".depthcast", ".scene", ""), overwrite)

    from depthcast.cli.sources import LazySource

    fitted = LazySource(capture, inputs, input_count, settings, reader)
    if fitted.capture is None:
        raise InputError(f"{capture} is not a capture, and a scene is fitted already. Pass a capture's folder or file.")
    fitted.scene.save(out, overwrite=overwrite)
    info, indices = fitted.scene.info, fitted.indices(settings)
    print(f"Fitted {counted(len(indices), 'frame')} with {info['settings']['method']}: {indices_text(indices)}")
    print(f"Wrote {out}, which holds {counted(len(info['frames']), 'keyframe')}")
