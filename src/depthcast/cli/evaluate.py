"""depthcast evaluate"""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from depthcast.cli.parsing import Overwrite
from depthcast.cli.reader_options import open_capture, with_reader_options
from depthcast.cli.terminal import counted, print_table, progress_bar, warn


@with_reader_options
def evaluate(
    captures: Annotated[list[Path], typer.Argument(metavar="CAPTURE...", help="The captures to score on.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the scores and the report here.")] = None,
    methods: Annotated[
        str | None,
        typer.Option(
            metavar="NAMES",
            help="With commas: auto, splat, reproject, cache, ttt, core-b, tsdf; your own MODULE:FUNCTION; or a "
            "folder of your predictions.  [default: auto,reproject, and tsdf if Open3D is installed]",
        ),
    ] = None,
    episodes: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="The most episodes a capture.  [default: all in episodes.json, or 8]"),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Steps of training for ttt, core-b and splat.")
    ] = None,
    device: Annotated[Literal["cpu", "cuda"], typer.Option(help="Where Gaussians are trained and rendered.")] = "cpu",
    regime: Annotated[
        Literal["near", "few", "far"],
        typer.Option(
            help="near: queries close to 7 inputs. few: only 3 inputs. far: inputs from a third of the capture."
        ),
    ] = "near",
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on Dask: the scheduler's address, or its .json file.")
    ] = None,
    export_inputs: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Score nothing; write each episode's inputs for a method that runs elsewhere."
        ),
    ] = None,
    overwrite: Overwrite = False,
    *,
    reader: dict[str, Any],
) -> None:
    """Compare methods on captures, by predicting frames that they were not given."""
    from depthcast.evaluation import report, run, tables
    from depthcast.scoring.episodes import poses_origin
    from depthcast.support.atomic import write_bytes
    from depthcast.support.guard import claim
    from depthcast.support.pools import Pool

    paths = list(dict.fromkeys(captures))
    if export_inputs is not None:
        if out or methods or scheduler:
            raise typer.BadParameter(
                "it scores nothing. Leave out --out, --methods and --scheduler.", param_hint="--export-inputs"
            )
        loaded = [open_capture(path, reader) for path in paths]
        return _export(run.exported_inputs(loaded, run.Settings([], episodes, regime=regime)), export_inputs, overwrite)
    settings = run.Settings(_methods(methods, steps), episodes, steps, device, regime, poses_origin(reader))
    for file in [out / name for name in report.FILES] if out else []:
        claim(file, overwrite)
    loaded = [] if scheduler else [open_capture(path, reader) for path in paths]
    with progress_bar() as progress:
        if scheduler:
            evaluation = run.evaluate_on(Pool(scheduler=scheduler, say=warn), paths, reader, settings, progress)
        else:
            evaluation = run.evaluate(loaded, settings, progress)
    for capture in evaluation.record["captures"]:
        warn(*(f"{capture['name']}: {message}" for message in capture["warnings"]))
    warn(*tables.pose_caution(settings.poses))
    print_table(tables.summary_rows(evaluation.record))
    print(tables.headline(evaluation.record))
    if out is None:
        print("Pass --out DIR for every score as JSON, CSV and LaTeX, and a report with error maps and plots.")
        return
    for name, data in report.report_files(evaluation).items():
        write_bytes(out / name, data, overwrite=overwrite)
    print(f"Wrote {out / 'evaluation.json'} and {out / 'report.html'}, and the tables in {out / 'tables'}")


def _export(episodes: Iterable[tuple[str, dict[str, bytes]]], folder: Path, overwrite: bool) -> None:
    from depthcast.support.atomic import write_bytes
    from depthcast.support.guard import claim

    written = set()
    for episode_id, files in episodes:
        for name, data in files.items():
            claim(path := folder / episode_id / name, overwrite or episode_id in written)
            write_bytes(path, data)
        written.add(episode_id)
    print(f"Wrote {counted(len(written), 'episode')} to {folder}. For each folder ID there, save your depths as")
    print("PREDICTIONS/ID.npy. Then evaluate with the same captures and flags, and --methods PREDICTIONS.")


def _methods(text: str | None, steps: int | None) -> list[str]:
    from depthcast.evaluation.methods import NAMES, TRAINED, default_methods, users_method
    from depthcast.support.errors import InputError

    methods, warnings = default_methods() if text is None else ([name.strip() for name in text.split(",")], [])
    warn(*warnings)
    for name in (name for name in methods if name not in NAMES):
        try:
            users_method(name, Path.cwd())
        except InputError as error:
            known = f"{name!r} is not one of {', '.join(NAMES)}, nor a folder or a MODULE:FUNCTION."
            raise typer.BadParameter(str(error) if ":" in name else known, param_hint="--methods") from None
    if steps is not None and not set(methods) & set(TRAINED):
        raise typer.BadParameter(f"it acts on {', '.join(TRAINED)} only. Name one in --methods.", param_hint="--steps")
    return list(dict.fromkeys(methods))
