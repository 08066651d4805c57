"""depthcast export."""

from pathlib import Path
from typing import Annotated, Any

import typer

from depthcast.cli.batches import Scheduler, Workers, folder_of_each, pool_of, with_absolute_paths
from depthcast.cli.exports.jobs import Job, write_all
from depthcast.cli.exports.mesh import MeshOutput
from depthcast.cli.exports.nerfstudio import NerfstudioOutput
from depthcast.cli.exports.occupancy import OccupancyOutput
from depthcast.cli.exports.output import Output
from depthcast.cli.exports.points import PointsOutput
from depthcast.cli.exports.splats import SplatsOutput
from depthcast.cli.fit_options import SceneInputCount, with_fit_options
from depthcast.cli.parsing import Flag, Inputs, Overwrite, flag_group, flag_of, require_suffix
from depthcast.cli.reader_options import with_reader_options

# The folder comes first, so that the files may be written inside it.
OUTPUTS: tuple[type[Output], ...] = (NerfstudioOutput, MeshOutput, SplatsOutput, PointsOutput, OccupancyOutput)


def _takers(flag: str) -> str:
    return " or ".join(flag_of(kind.name) for kind in OUTPUTS if flag in kind.flags)


def _asking_flag(kind: type[Output]) -> Flag:
    suffixes = ", ".join(filter(None, kind.suffixes))
    return (Path, "FILE", f"{kind.help}  [{suffixes}]") if suffixes else (Path, "DIR", kind.help)


_FLAGS = {name: flag for kind in OUTPUTS for name, flag in kind.flags.items()}
_PARSERS = {name: parse for kind in OUTPUTS for name, parse in kind.parsers.items()}


@with_reader_options
@with_fit_options
@flag_group("options", _FLAGS, lambda flag: f"With {_takers(flag)}", **_PARSERS)
@flag_group("paths", {kind.name: _asking_flag(kind) for kind in OUTPUTS}, "What to write")
def export(
    sources: Annotated[
        list[Path], typer.Argument(metavar="CAPTURE|SCENE...", help="Captures, or scene files from `depthcast fit`.")
    ],
    *,
    inputs: Inputs = None,
    input_count: SceneInputCount = None,
    overwrite: Overwrite = False,
    workers: Workers = 0,
    scheduler: Scheduler = None,
    paths: dict[str, Path],
    options: dict[str, Any],
    settings: dict[str, Any],
    reader: dict[str, Any],
) -> None:
    """Write a capture or a scene in formats that other programs read.

    With several, each gets a folder of its name: --mesh out/room.glb writes out/NAME/room.glb.

    \b
    Examples:
      depthcast export scan/ --mesh room.glb
      depthcast export room.depthcast --splats room.ply --points cloud.ply
      depthcast export room.depthcast --nerfstudio data/ --cameras path.json
    """
    pool, folders = pool_of(workers, scheduler), folder_of_each(sources)
    if scheduler:
        folders = {source.absolute(): name for source, name in folders.items()}
        paths = {name: path.absolute() for name, path in paths.items()}
        options, settings, reader = map(with_absolute_paths, (options, settings, reader))
    jobs = []
    for source, folder in folders.items():
        outputs = _asked({name: path.parent / folder / path.name for name, path in paths.items()}, options, overwrite)
        jobs.append(Job(source, outputs, inputs, input_count, settings, reader))
    if len(jobs) == 1 and not scheduler:
        jobs[0].write()
    elif not write_all(jobs, pool):
        raise typer.Exit(1)


def _asked(paths: dict[str, Path], options: dict[str, Any], overwrite: bool) -> list[Output]:
    if not paths or len({path.resolve() for path in paths.values()}) < len(paths):
        raise typer.BadParameter("give at least one, each with its own path.", param_hint="the files to write")
    kinds = [kind for kind in OUTPUTS if kind.name in paths]
    for flag in options:
        if not any(flag in kind.flags for kind in kinds):
            raise typer.BadParameter(f"it needs {_takers(flag)}.", param_hint=flag_of(flag))
    for kind in kinds:
        if kind.suffixes:
            require_suffix(paths[kind.name], flag_of(kind.name), kind.suffixes)
    return [
        kind(paths[kind.name], {flag: options[flag] for flag in kind.flags if flag in options}, overwrite)
        for kind in kinds
    ]
