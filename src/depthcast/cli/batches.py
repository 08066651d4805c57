"""What the commands that take many captures share: where each one's output goes, and where the work runs."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from depthcast.support.pools import Pool

_HEADING = "Many captures"
Workers = Annotated[
    int,
    typer.Option(
        min=0,
        max=1024,
        metavar="N",
        help="Captures at a time, in local processes; 0 stays in this one.",
        rich_help_panel=_HEADING,
    ),
]
Scheduler = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS", help="Run on Dask: the scheduler's address, or its .json file.", rich_help_panel=_HEADING
    ),
]


def pool_of(workers: int, scheduler: str | None) -> "Pool":
    from depthcast.support.pools import Pool
    from depthcast.support.threads import thread_count

    if scheduler is not None and workers:
        raise typer.BadParameter("It sets local processes, so it cannot go with --scheduler.", param_hint="--workers")
    return Pool(workers, scheduler, max(thread_count() // max(workers, 1), 1), partial(print, file=sys.stderr))


def folder_of_each(captures: list[Path]) -> dict[Path, str]:
    """A folder's name for each capture, or "" if there is only one. Namesakes are told apart by the folders above."""
    given = {Path(os.path.normpath(path.absolute())): path for path in captures}
    if len(given) == 1:
        return {captures[0]: ""}

    from depthcast.export.images import folder_names

    paths = sorted(given)
    names = [path.stem if path.is_file() else path.name for path in paths]
    if len(set(names)) < len(names):
        names = ["-".join(path.relative_to(os.path.commonpath(paths)).parts) for path in paths]
    return {given[path]: name for path, name in zip(paths, folder_names(names), strict=True)}


def with_absolute_paths(flags: dict[str, Any]) -> dict[str, Any]:
    """For Dask's workers, which start in other folders."""
    files = {name: value for name, value in flags.items() if isinstance(value, str | Path)}
    files = {name: value for name, value in files.items() if os.path.isfile(value)}  # noqa: PTH113 (never raises)
    return flags | {name: type(value)(Path(value).absolute()) for name, value in files.items()}
