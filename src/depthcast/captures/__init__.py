"""Reading captures. `load` is the way in, and layouts/ holds one reader a file."""

import inspect
import os
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from depthcast.captures.options import Options
from depthcast.support.guard import reading

if TYPE_CHECKING:
    from depthcast.captures.capture import Capture


def load(
    path: str | os.PathLike[str], *, progress: Callable[[str, float], None] | None = None, **options: Any
) -> "Capture":
    """Open a capture as a lazy sequence of frames. Each option says what the files hold; None trusts the layout.

    Args:
        path: A folder, a ZIP archive of one, a transforms.json, a Record3D file or a ROS bag.
        progress: While poses are refined or tracked, it is called with what is being done and the share that is done.
    """
    from depthcast.captures.assemble import assemble
    from depthcast.captures.io.entries import entry_at
    from depthcast.captures.layouts import find_layout
    from depthcast.captures.option_types import checked_options
    from depthcast.captures.rig import assemble_rig

    checked = checked_options(options)
    layout, root = find_layout(entry_at(path), checked.format)
    layout.refuse_foreign_options(checked)
    found = layout.read(root, checked)
    if isinstance(found, dict):
        capture = assemble_rig(found, checked, Path(path), layout.name)
    else:
        capture = assemble(found, checked, Path(path), layout.name)
    reading(path, (file for index in range(len(capture)) for file in capture.files(index)))
    if checked.poses != "stored":
        from depthcast.captures.reposing import reposed

        capture = reposed(capture, checked.poses, progress)
        capture.conventions = capture.conventions | {"poses": checked.poses}
    return capture


def _spell_out_options() -> None:
    """So that `help(load)` and completion list them."""
    signature, keyword = inspect.signature(load), inspect.Parameter.KEYWORD_ONLY
    path, progress, _ = signature.parameters.values()
    options = [inspect.Parameter(option.name, keyword, default=None) for option in fields(Options)]
    load.__signature__ = signature.replace(parameters=[path, *options, progress])  # type: ignore[attr-defined]
    meanings = "".join(f"\n    {option.name}: {option.metadata['flag'][2]}" for option in fields(Options))
    load.__doc__ = f"{inspect.getdoc(load)}{meanings}"


_spell_out_options()
