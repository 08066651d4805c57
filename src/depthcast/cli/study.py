"""depthcast study: init, lock, run, amend, verify and report."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from depthcast.cli.terminal import print_table, progress_bar

if TYPE_CHECKING:
    from depthcast.study.folder import Study

Folder = Annotated[Path, typer.Argument(metavar="STUDY", help="The study's folder, which holds protocol.toml.")]
Template = Literal["small", "kfuse", "kfuse-generated"]
app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Compare methods on many venues, under a protocol that is locked before any result.",
)


@app.command()
def init(
    folder: Folder,
    template: Annotated[
        Template,
        typer.Option(help="small: generated rooms, minutes. kfuse: ARKitScenes. kfuse-generated: KFUSE, no download."),
    ] = "small",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a protocol that is not locked.")] = False,
) -> None:
    """Write a protocol to start from."""
    from depthcast.study.templates import write_template

    path = write_template(folder, template, overwrite)
    print(f"Wrote {path}. Edit it, then run: depthcast study lock {folder}")


@app.command()
def lock(folder: Folder) -> None:
    """Split the cohorts, and pin the protocol, the code and the models."""
    from depthcast.study import locking

    _print_plan(locking.lock(folder))
    print(f"Locked. Next: depthcast study run {folder}")


@app.command()
def run(
    folder: Folder,
    workers: Annotated[
        int | None,
        typer.Option(min=0, max=1024, help="Local processes; 0 stays in this one. [default: one a core, or one a GPU]"),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on Dask: the scheduler's address, or its .json file.")
    ] = None,
    device: Annotated[Literal["cpu", "cuda"], typer.Option(help="Where TTT runs.")] = "cpu",
    until: Annotated[Literal["predict", "fit", "confirm"], typer.Option(help="Stop after this stage.")] = "confirm",
    accept_failures: Annotated[
        bool, typer.Option("--accept-failures", help="Go on without episodes that fail, and report them.")
    ] = False,
) -> None:
    """Predict, seal, fit, freeze, confirm and report. Run it again to resume."""
    if scheduler is not None and workers is not None:
        raise typer.BadParameter("--workers sets local processes, so it cannot go with --scheduler.")
    from depthcast.study import run as running

    with progress_bar() as progress:
        study = running.run(
            folder, running.Execution(device, workers, scheduler, _say, progress), until, accept_failures
        )
    if until == "confirm":
        _report(study, None, overwrite=True)
    else:
        print(f"Stopped after the stage {until}. To go on: depthcast study run {folder}")


@app.command()
def amend(folder: Folder, reason: Annotated[str, typer.Option(help="What changed, and why.")]) -> None:
    """Record text appended to the protocol, or a change of code or model."""
    from depthcast.study import locking

    study = locking.amend(folder, reason)
    _print_plan(study)
    print(f"Recorded audit/amendment_{len(study.records) - 1}.json. It concerns:", *study.records[-1]["concerns"])


@app.command()
def verify(folder: Folder) -> None:
    """Check every hash, and compute the results again."""
    from depthcast.study import verify as verifying

    for line in verifying.verify(folder):
        print(line, flush=True)


@app.command()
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


def _print_plan(study: "Study") -> None:
    for cohort in study.protocol.cohorts:
        print(f"{cohort.name}: {len(study.venues(cohort.name))} venues, role {cohort.role}")
    if skipped := study.records[-1]["skipped"]:
        print(f"{len(skipped)} scan(s) were passed over; the report lists them. {skipped[0]['scan']}:", end=" ")
        print(skipped[0]["reason"])


def _report(study: "Study", out: Path | None, overwrite: bool) -> None:
    from depthcast.study.report import cautions, contrast_label, interval_text, write_report

    contents, page = write_report(study, out or study.folder / "results", overwrite)
    rows = [["contrast", "cohort", "mean [95% interval]", "verdict"]]
    for each in contents["analysis"]["contrasts"]:
        label = contrast_label(each).replace("−", "-")  # not every terminal's encoding has the minus sign
        verdict = each["verdict"] + " (descriptive)" * (each["role"] != "confirm")
        rows.append([label, each["cohort"], interval_text(each), verdict])
    if rows[1:]:
        print_table(rows)
    outcome = contents["analysis"]["outcome"]
    print(*cautions(contents), *[f"Outcome: {outcome}"] * bool(outcome), f"Report: {page}", sep="\n")
