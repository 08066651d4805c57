"""The values of flags that several commands share."""

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from depthcast.support.errors import FrameIndexError
from depthcast.support.guard import claim

Command = Callable[..., Any]
Flag = tuple[Any, str | None, str]  # its type, placeholder and help
Source = Annotated[
    Path, typer.Argument(metavar="CAPTURE|SCENE", help="A capture, or a scene file from `depthcast fit`.")
]
Inputs = Annotated[
    str | None,
    typer.Option(metavar="INDICES", help="The frames to fit, such as 0,1,5-9 or 0-90:10. [default: chosen for you]"),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier output.")]
ObservedOnly = Annotated[bool, typer.Option("--observed-only", help="Write 0 where depth was filled in.")]


class GroupedHelp(TyperCommand):
    """Lists flags under their headings. Typer itself does so only through Rich, which is slow to import."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if row := parameter.get_help_record(ctx):
                plain = "Arguments" if parameter.param_type_name == "argument" else "Options"
                sections.setdefault(getattr(parameter, "rich_help_panel", None) or plain, []).append(row)
        for heading in filter(sections.get, sections):
            with formatter.section(heading):
                formatter.write_dl(sections[heading])


def flag_group(
    group: str,
    flags: dict[str, Flag],
    heading: str | Callable[[str], str] | None = None,
    **parsers: Callable[[Any, str], Any],
) -> Callable[[Command], Command]:
    """A decorator that adds flags to a command. Those that were given arrive as one dictionary, named `group`.

    `heading` is what --help lists them under, or gives that for each flag's name.
    """

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command, eval_str=True)
        parameters = [parameter for parameter in signature.parameters.values() if parameter.name != group]
        for name, (kind, metavar, help) in flags.items():
            under = heading(name) if callable(heading) else heading
            info = typer.Option(flag_of(name), metavar=metavar, help=help, rich_help_panel=under)
            option: Any = Annotated[kind | None, info]
            keyword = inspect.Parameter.KEYWORD_ONLY
            parameters.append(inspect.Parameter(f"{group}_{name}", keyword, default=None, annotation=option))

        @functools.wraps(command)
        def wrapper(**keywords: Any) -> Any:
            given = {name: value for name in flags if (value := keywords.pop(f"{group}_{name}")) is not None}
            given |= {name: parse(given[name], flag_of(name)) for name, parse in parsers.items() if name in given}
            return command(**keywords, **{group: given})

        wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate


def claim_output(path: Path, flag: str, suffixes: Sequence[str], overwrite: bool) -> None:
    """Call it before any work, for each file that a flag names. Among `suffixes`, "" allows a name with none."""
    require_suffix(path, flag, suffixes)
    claim(path, overwrite)


def require_suffix(path: Path, flag: str, suffixes: Sequence[str]) -> None:
    if path.suffix.lower() not in suffixes:
        raise typer.BadParameter(f"its name must end in {' or '.join(filter(None, suffixes))}.", param_hint=flag)


def flag_of(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def flag_words(values: dict[str, Any]) -> list[str]:
    """The flags that would give these values of a `flag_group`."""
    texts = {name: "x".join(map(str, value)) if isinstance(value, tuple) else value for name, value in values.items()}
    return [flag_of(name) + ("" if text is True else f"={text}") for name, text in texts.items()]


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


def indices_text(indices: Sequence[int]) -> str:
    """As `parse_indices` reads them."""
    runs = [[index for _, index in run] for _, run in groupby(enumerate(indices), lambda pair: pair[1] - pair[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ",".join(map(str, run)) for run in runs)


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


def parse_output_size(text: str | None, cameras: Path | None) -> tuple[int, int] | None:
    """Of --size. `color` is no size yet."""
    if text == "color" and cameras:
        raise typer.BadParameter("the cameras of a file took no photos. Give WIDTHxHEIGHT.", param_hint="--size")
    return None if text in (None, "color") else parse_size(str(text), "--size")


def parse_inputs(inputs: str | None, input_count: int | None) -> list[range] | None:
    if inputs is not None and input_count is not None:
        raise typer.BadParameter("--inputs names the frames already. Leave one out.", param_hint="--input-count")
    return None if inputs is None else parse_indices(inputs, "--inputs")
