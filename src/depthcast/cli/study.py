"""depthcast study: init, lock, run, amend, verify and report."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from depthcast.study.folder import Study

Folder = Annotated[Path, typer.Argument(metavar="STUDY", help="The study's folder, which holds protocol.toml.")]
Template = StrEnum("Template", {name: name for name in ("small", "kfuse", "kfuse-generated")})  # type: ignore[misc]
Until = StrEnum("Until", ("predict", "fit", "confirm"))
DeviceName = StrEnum("DeviceName", ("cpu", "cuda"))


def register(app: typer.Typer) -> None:
    study = typer.Typer(
        no_args_is_help=True,
        rich_markup_mode=None,
        help="Compare methods on many venues, under a protocol that is locked before any result.",
    )
    for command in (init, lock, run, amend, verify, report):
        study.command()(command)
    app.add_typer(study, name="study")


def init(
    folder: Folder,
    template: Annotated[
        Template,
        typer.Option(help="small: generated rooms, minutes. kfuse: ARKitScenes. kfuse-generated: KFUSE, no download."),
    ] = Template["small"],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a protocol that is not locked.")] = False,
) -> None:
    """Write a protocol to start from."""
    from depthcast.study.templates import write_template

    path = write_template(folder, template.value, overwrite)
    print(f"Wrote {path}. Edit it, then run: depthcast study lock {folder}")


def lock(folder: Folder) -> None:
    """Split the cohorts, and pin the protocol, the code and the models."""
    from depthcast.study import locking

    _print_plan(locking.lock(folder))
    print(f"Locked. Next: depthcast study run {folder}")


def run(
    folder: Folder,
    workers: Annotated[
        int | None,
        typer.Option(min=0, max=1024, help="Local processes; 0 stays in this one. [default: one a core, or one a GPU]"),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on Dask: the scheduler's address, or its .json file.")
    ] = None,
    device: Annotated[DeviceName, typer.Option(help="Where TTT runs.")] = DeviceName.cpu,
    until: Annotated[Until, typer.Option(help="Stop after this stage.")] = Until.confirm,
    accept_failures: Annotated[
        bool, typer.Option("--accept-failures", help="Go on without episodes that fail, and report them.")
    ] = False,
) -> None:
    """Predict, seal, fit, freeze, confirm and report. Run it again to resume."""
    if scheduler is not None and workers is not None:
        raise typer.BadParameter("--workers sets local processes, so it cannot go with --scheduler.")
    from depthcast.study import run as running

    execution = running.Execution(device.value, workers, scheduler, _say, _count)  # type: ignore[arg-type]
    study = running.run(folder, execution, until.value, accept_failures)  # type: ignore[arg-type]
    if until == Until.confirm:
        _report(study, None, overwrite=True)
    else:
        print(f"Stopped after the stage {until.value}. To go on: depthcast study run {folder}")


def amend(folder: Folder, reason: Annotated[str, typer.Option(help="What changed, and why.")]) -> None:
    """Record text appended to the protocol, or a change of code or model."""
    from depthcast.study import locking

    study = locking.amend(folder, reason)
    _print_plan(study)
    print(f"Recorded audit/amendment_{len(study.records) - 1}.json. It concerns:", *study.records[-1]["concerns"])


def verify(folder: Folder) -> None:
    """Check every hash, and compute the results again."""
    from depthcast.study import verify as verifying

    for line in verifying.verify(folder):
        print(line, flush=True)


def report(
    folder: Folder,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="[default: the study's results folder]")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a report in --out.")] = False,
) -> None:
    """Write report.html and report.json."""
    from depthcast.study.folder import Study, study_folder

    _report(Study(study_folder(folder)), out, overwrite or out is None)


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _count(done: int, total: int) -> None:
    """One line that redraws on a terminal, and a line for each tenth in a log."""
    if sys.stderr.isatty():
        print(f"\r  {done} of {total} episodes", end="\n" if done == total else "", file=sys.stderr, flush=True)
    elif done and 10 * done // total > 10 * (done - 1) // total:
        _say(f"  {done} of {total} episodes")


def _print_plan(study: "Study") -> None:
    for cohort in study.protocol.cohorts:
        print(f"{cohort.name}: {len(study.venues(cohort.name))} venues, role {cohort.role}")
    if skipped := study.records[-1]["skipped"]:
        print(f"{len(skipped)} scan(s) were passed over; the report lists them. {skipped[0]['scan']}:", end=" ")
        print(skipped[0]["reason"])


def _report(study: "Study", out: Path | None, overwrite: bool) -> None:
    from depthcast.study.report import summary_lines, write_report

    contents, page = write_report(study, out or study.folder / "results", overwrite)
    print(*summary_lines(contents), f"Report: {page}", sep="\n")
