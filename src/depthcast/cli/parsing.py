"""The values of flags that several commands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from depthcast.support.errors import FrameIndexError

Source = Annotated[
    Path, typer.Argument(metavar="CAPTURE|SCENE", help="A capture, or a scene file from `depthcast fit`.")
]
Inputs = Annotated[
    str | None,
    typer.Option(metavar="INDICES", help="The frames to fit, such as 0,1,5-9 or 0-90:10. [default: chosen for you]"),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier output.")]
ObservedOnly = Annotated[bool, typer.Option("--observed-only", help="Write 0 where depth was filled in.")]


def parse_indices(text: str, flag: str) -> list[range]:
    """Ranges include both ends, and stay unexpanded until the number of frames is known."""
    spans = []
    for part in text.split(","):
        match = re.fullmatch(r"(\d{1,12})(?:\s*-\s*(\d{1,12})(?::([1-9]\d{0,11}))?)?", part.strip())
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise typer.BadParameter(
                f"{part!r} is not a frame index or a rising range. Write them as in 0,1,5-9 or 0-90:10.",
                param_hint=flag,
            )
        spans.append(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    return spans


def checked_indices(spans: list[range], flag: str, frame_count: int, source: Path) -> list[int]:
    """Each index once, in the order given."""
    if (last := max(span[-1] for span in spans)) >= frame_count:
        raise FrameIndexError(
            f"{flag} names frame {last}, but {source} has frames 0 to {frame_count - 1}. "
            "`depthcast check` lists a capture's indices beside their names."
        )
    return list(dict.fromkeys(index for span in spans for index in span))


def parse_size(text: str, flag: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d{0,8})[xX×]([1-9]\d{0,8})", text.strip())):
        raise typer.BadParameter(f"{text!r} is not a size. Write WIDTHxHEIGHT, as in 640x480.", param_hint=flag)
    return int(match[1]), int(match[2])


def parse_inputs(inputs: str | None, input_count: int | None) -> list[range] | None:
    if inputs is not None and input_count is not None:
        raise typer.BadParameter("--inputs names the frames already. Leave one out.", param_hint="--input-count")
    return None if inputs is None else parse_indices(inputs, "--inputs")
