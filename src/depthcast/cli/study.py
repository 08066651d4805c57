"""depthcast study: init, try, plan, lock, run, amend, verify and report."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from depthcast.cli.terminal import counted, print_table, progress_bar, warn

if TYPE_CHECKING:
    from depthcast.study.folder import Study
    from depthcast.study.run import Execution

Folder = Annotated[Path, typer.Argument(metavar="STUDY", help="The study's folder, which holds protocol.toml.")]
Template = Literal["small", "own", "kfuse", "kfuse-generated"]
Workers = Annotated[
    int | None,
    typer.Option(min=0, max=1024, help="Local processes; 0 stays in this one. [default: one a core, or one a GPU]"),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on Dask: the scheduler's address, or its .json file.")
]
Device = Annotated[Literal["cpu", "cuda"], typer.Option(help="Where Gaussians are trained and rendered.")]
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
        typer.Option(
            help="small: generated rooms, minutes. own: your function against auto. "
            "kfuse: ARKitScenes. kfuse-generated: KFUSE, no download."
        ),
    ] = "small",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a protocol that is not locked.")] = False,
) -> None:
    """Write a protocol to start from."""
    from depthcast.study.templates import write_template

    path = write_template(folder, template, overwrite)
    print(f"Wrote {path}." + (f" Your method goes in {folder / 'mine.py'}." if template == "own" else " Edit it."))
    print(f"Then run: depthcast study try {folder}, and: depthcast study lock {folder}")


@app.command("try")
def try_(
    folder: Folder,
    venues: Annotated[int, typer.Option(min=1, max=100, metavar="N", help="How many; 10 or more make a pilot.")] = 3,
    workers: Workers = None,
    scheduler: Scheduler = None,
    device: Device = "cpu",
) -> None:
    """Run every arm on a few venues that decide nothing, with tracebacks and a check of units."""
    from depthcast.study.trial import INPUTS, try_study
    from depthcast.support.errors import InputError

    with _execution(device, workers, scheduler) as execution:
        trial = try_study(folder, venues, execution)
    warn(*trial.warnings)
    for (episode, first), *others in trial.failures.values():
        _say(f"\nIn {episode} and {counted(len(others), 'other episode')}: {first.failure}\n{first.traceback}".rstrip())
    if trial.failures:
        exported = f" The inputs for an arm that runs elsewhere are in {folder / INPUTS}." * trial.exported
        raise InputError(
            f"{', '.join(trial.failures)} failed, so no truth was read. Mend that, and try again.{exported}"
        )
    digits = {"absrel": ".4f", "scale": ".3f", "seconds": ".2f"}
    rows = [
        [arm, *("" if each[key] is None else format(each[key], form) for key, form in digits.items())]
        for arm, each in trial.record["arms"].items()
    ]
    print_table([["arm", "AbsRel", "depth / truth", "seconds an episode"], *rows])
    print(f"Every arm ran. These venues can now confirm nothing: {', '.join(trial.venues)}")
    print(f"For the cohort's size: depthcast study plan {folder}")


@app.command()
def plan(
    folder: Folder,
    venues: Annotated[
        str | None, typer.Option(metavar="N,N", help="Cohort sizes.  [default: 60, 120, 240, and enough for 80% power]")
    ] = None,
    effect: Annotated[
        float | None, typer.Option(help="The true mean of a - b to plan for, such as 0.002.  [default: the pilot's]")
    ] = None,
) -> None:
    """Give the power of a cohort's size. The pilot is the study's analysis, or else its last try."""
    from depthcast.scoring.statistics import LEAST_VENUES
    from depthcast.study import power
    from depthcast.study.report_text import contrast_label

    asked = [int(part) if part.strip().isdecimal() else 0 for part in venues.split(",")] if venues else []
    if not all(2 <= size <= power.MAX_VENUES for size in asked):
        raise typer.BadParameter(f"give sizes from 2 to {power.MAX_VENUES}, as in 60,100.", param_hint="--venues")
    if effect is not None and not abs(effect) < 1e6:
        raise typer.BadParameter("give a difference in the contrast's score, such as 0.002.", param_hint="--effect")
    contrasts, interval = power.pilot_contrasts(folder)
    for contrast in contrasts:
        differences = list(contrast["differences"].values())
        print(f"{contrast_label(contrast).replace('−', '-')}, from {counted(len(differences), 'pilot venue')}")
        if (pilot := power.Pilot.of(differences, effect)) is None:
            print("There is no spread to go by. Try more venues, with two arms that differ.\n")
            continue
        if (mean := sum(differences) / len(differences)) < 0:
            print(f"In the pilot, {contrast['b']} is worse than {contrast['a']}, by {-mean:.3g}.", end=" ")
            print(
                "More venues will not make it better." + " Power below is the chance of HARMFUL." * (pilot.effect < 0)
            )
        needed = pilot.venues_needed()
        enough = f" About {needed:,} venues give {power.TARGET:.0%} power." if needed else ""
        print(f"Effect {pilot.effect:+.3g}, spread {pilot.spread:.3g} (perhaps {pilot.wider_spread:.3g}).{enough}")
        rows = [["venues", "power", "SUPPORTED", "power at the wider spread", "false verdicts", "note"]]
        for size in asked or sorted(
            {*(LEAST_VENUES * step for step in (1, 2, 4)), min(needed or LEAST_VENUES, power.MAX_VENUES)}
        ):
            shares = (f"{share:.0%}" for share in pilot.power(size, interval))
            rows.append([str(size), *shares, "too few to lock" * (size < LEAST_VENUES)])
        print_table(rows)
        print()
    print("Power is the chance of a verdict in the effect's direction; false verdicts are those with no effect at all.")
    if effect is None:
        print("A pilot's own mean is a rough guess. Pass the least gain that would matter as --effect.")


@app.command()
def lock(folder: Folder) -> None:
    """Split the cohorts, and pin the protocol, the code and the models."""
    from depthcast.study import locking

    _print_plan(study := locking.lock(folder))
    warn(*locking.rescans_warning(study.protocol, study.planned))
    print(f"To pre-register, publish the SHA-256 of audit/lock.json: {study.journal.events[0]['sha256']}")
    print(f"Locked. Next: depthcast study run {folder}")


@app.command()
def run(
    folder: Folder,
    workers: Workers = None,
    scheduler: Scheduler = None,
    device: Device = "cpu",
    until: Annotated[Literal["predict", "fit", "confirm"], typer.Option(help="Stop after this stage.")] = "confirm",
    accept_failures: Annotated[
        bool, typer.Option("--accept-failures", help="Go on without episodes that fail, and report them.")
    ] = False,
) -> None:
    """Predict, seal, fit, freeze, confirm and report. Run it again to resume."""
    from depthcast.study import run as running

    with _execution(device, workers, scheduler) as execution:
        running.run(folder, execution, until, accept_failures)
    if until == "confirm":
        report(folder)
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
def verify(
    folder: Folder,
    copy: Annotated[
        Path | None, typer.Option("--report", metavar="DIR", help="Check this copy of the report too.")
    ] = None,
) -> None:
    """Check every hash, and compute the results and the report again."""
    from depthcast.study import verify as verifying

    for line in verifying.verify(folder, copy):
        print(line, flush=True)


@app.command()
def report(
    folder: Folder,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="[default: the study's results folder]")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a report in --out.")] = False,
) -> None:
    """Write report.html, report.json, and the tables as CSV and LaTeX."""
    from depthcast.study import report_text as words
    from depthcast.study.report import write_report

    contents, page = write_report(folder, out, overwrite)
    rows = [["contrast", "cohort", "mean [95% interval]", "verdict"]]
    for each in contents["analysis"]["contrasts"]:
        label = words.contrast_label(each).replace("−", "-")  # not every terminal's encoding has the minus sign
        verdict = each["verdict"] + (f" ({words.standing(each)})" if words.standing(each) else "")
        rows.append([label, each["cohort"], words.interval_text(each), verdict])
    if rows[1:]:
        print_table(rows)
    outcome = [f"Outcome: {contents['analysis']['outcome']}"] * bool(contents["analysis"]["outcome"])
    print(contents["result"].replace("−", "-"), *words.cautions(contents), *outcome, f"Report: {page}", sep="\n")


@contextmanager
def _execution(device: Device, workers: int | None, scheduler: str | None) -> Iterator["Execution"]:
    if scheduler is not None and workers is not None:
        raise typer.BadParameter("--workers sets local processes, so it cannot go with --scheduler.")
    from depthcast.study.run import Execution

    with progress_bar() as progress:
        yield Execution(device, workers, scheduler, _say, progress)


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _print_plan(study: "Study") -> None:
    for cohort in study.protocol.cohorts:
        print(f"{cohort.name}: {len(study.venues(cohort.name))} venues, role {cohort.role}")
    skipped = study.records[-1]["skipped"]
    warn(*(f"Passed over {each['scan']}: {each['reason']}" for each in skipped[:10]))
    if skipped:
        print(f"{counted(len(skipped), 'scan')} could not be used; the report lists each.")
