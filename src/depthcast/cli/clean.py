"""depthcast clean."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from depthcast.cli.batches import Scheduler, Workers, folder_of_each, pool_of, with_absolute_paths
from depthcast.cli.reader_options import with_reader_options
from depthcast.cli.terminal import counted, progress_bar, warn
from depthcast.support.errors import OutputError

if TYPE_CHECKING:
    from depthcast.export.clean import Job, Outcome
    from depthcast.support.pools import Pool


@with_reader_options
def clean(
    captures: Annotated[list[Path], typer.Argument(metavar="CAPTURE...", help="Captures' folders or files.")],
    *,
    out: Annotated[Path, Option(metavar="DIR", help="The data set's folder. Several captures each get one inside it.")],
    every: Annotated[int, Option(min=1, metavar="N", help="Write every Nth photo. All frames are still fitted.")] = 1,
    max_error: Annotated[
        float, Option(metavar="SHARE", help="Write depth as 0 where its expected error is larger; inf keeps all.")
    ] = 0.1,
    workers: Workers = 0,
    scheduler: Scheduler = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Start again, in place of an earlier run.")] = False,
    reader: dict[str, Any],
) -> None:
    """Write a data set for nerfstudio and DN-Splatter: the original photos, with clean depth and error bars.

    Run the same command again to resume.

    \b
    Example:
      depthcast clean scan/ --out dataset/
    """
    if not max_error > 0:
        raise typer.BadParameter("Give a share of the depth above 0, such as 0.1.", param_hint="--max-error")
    pool = pool_of(workers, scheduler)

    from depthcast.export.clean import Job, preview

    places = {capture: out / name for capture, name in folder_of_each(captures).items()}
    if scheduler:
        places = {capture.absolute(): place.absolute() for capture, place in places.items()}
        reader = with_absolute_paths(reader)
    jobs = [Job(capture, place, reader, every, max_error, overwrite) for capture, place in places.items()]
    messages = _Messages(named=len(jobs) > 1)
    previews = list(pool.completed(preview, jobs))
    ready = [replace(job, warnings=seen.warnings) for job, seen in previews if messages.went_well(job, seen) and seen]
    _require_inputs_elsewhere(previews, ready)
    written = 0
    for job, outcome in _ended(ready, pool, messages):
        if messages.went_well(job, outcome) and outcome:
            written += 1
            earlier = f", {outcome.reused:,} of them from an earlier run" if outcome.reused else ""
            print(f"Wrote {job.out}: {counted(outcome.frames, 'frame')}{earlier}", flush=True)
    if len(jobs) > 1:
        print(f"Cleaned {written:,} of {len(jobs):,} captures.")
    if written < len(jobs):
        raise typer.Exit(1)


def _require_inputs_elsewhere(previews: "list[tuple[Job, Outcome | None]]", ready: "list[Job]") -> None:
    """Each job guards its own inputs. This keeps it off those of the others."""
    places = {job.out.resolve(): job.out for job in ready}
    for job, seen in previews:
        for folder in seen.folders_read if seen else ():
            if out := next((places[each] for each in (folder, *folder.parents) if each in places), None):
                raise OutputError(
                    f"{out} holds files of the capture {job.capture}, which cleaning could destroy. "
                    "Choose another --out."
                )


class _Messages:
    """Says each thing once, and of which capture if there are several."""

    def __init__(self, named: bool) -> None:
        self._named, self._said = named, set[tuple[Path, str]]()

    def about(self, job: "Job", text: str) -> str:
        return f"{job.capture}: {text}" if self._named else text

    def warn(self, job: "Job", *texts: str) -> None:
        warn(*(self.about(job, text) for text in texts if (job.out, text) not in self._said))
        self._said |= {(job.out, text) for text in texts}

    def went_well(self, job: "Job", outcome: "Outcome | None") -> bool:
        from depthcast.support.pools import DIED

        self.warn(job, *(outcome.warnings or () if outcome else ()))
        if error := outcome.error if outcome else DIED:
            print(f"error: {self.about(job, error)}", file=sys.stderr)
        return not error


def _ended(jobs: "list[Job]", pool: "Pool", messages: _Messages) -> "Iterator[tuple[Job, Outcome | None]]":
    from depthcast.export.clean import run

    if pool.workers or pool.scheduler:
        print(f"Cleaning {counted(len(jobs), 'capture')}. Each is named as it ends.", file=sys.stderr)
        yield from pool.completed(run, jobs)
        return
    for job in jobs:
        with progress_bar() as bar:

            def report(doing: str, share: float, job: "Job" = job) -> None:
                bar(messages.about(job, doing), share)

            outcome = run(job, report, partial(messages.warn, job))
        yield job, outcome
