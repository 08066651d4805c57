"""The flags of every command that opens a capture."""

import re
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from depthcast.captures import load
from depthcast.captures.options import Options
from depthcast.cli.parsing import flag_group
from depthcast.cli.terminal import progress_bar

if TYPE_CHECKING:
    from depthcast.captures.capture import Capture

# An option is listed under the first whose words are in its name.
_HEADINGS = {
    "Reading a bag": "topic|world_frame",
    "Reading the lenses": "intrinsics|distortion|color",
    "Reading the frames": "format|split|depth",
    "Reading the poses": "",
}


def open_capture(path: Path, reader: dict[str, Any]) -> "Capture":
    """`load`, with a progress bar while poses are refined or tracked. Call it outside any other bar."""
    if reader.get("poses", "stored") == "stored":
        return load(path, **reader)
    with progress_bar() as progress:
        return load(path, **reader, progress=progress)


def _heading(option: str) -> str:
    return next(heading for heading, words in _HEADINGS.items() if re.search(words, option))


def _with_commas(topics: Any, flag: str) -> str:
    return ",".join(topics)


_FLAGS = {option.name: option.metadata["flag"] for option in fields(Options)}
with_reader_options = flag_group("reader", _FLAGS, _heading, depth_topic=_with_commas, color_topic=_with_commas)
