"""The outputs of one capture or scene as a job, and many such jobs on a pool."""

import io
import sys
import threading
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from depthcast.cli.exports.output import Output
from depthcast.cli.terminal import counted
from depthcast.support.errors import DepthcastError
from depthcast.support.guard import claim, guarded, reading
from depthcast.support.limits import within_memory

if TYPE_CHECKING:
    from depthcast.support.pools import Pool

_redirecting = threading.Lock()  # a worker's threads share its streams


@dataclass
class Job:
    source: Path
    outputs: list[Output]
    inputs: str | None
    input_count: int | None
    settings: dict[str, Any]
    reader: dict[str, Any]

    def claim(self) -> None:
        from depthcast.export.folder import replaceable_files

        for output in self.outputs:
            if not output.suffixes:
                replaceable_files(output.path, output.overwrite)
            for path in output.files():
                claim(path, output.overwrite)

    def write(self) -> None:
        self.claim()

        from depthcast.cli.sources import LazySource

        refines_poses = any(output.refines_poses for output in self.outputs)
        source = LazySource(self.source, self.inputs, self.input_count, self.settings, self.reader, refines_poses)
        source.spare_settings = {name for output in self.outputs for name in output.settings}
        for output in self.outputs:
            output.write(source)


def write_all(jobs: list[Job], pool: "Pool") -> bool:
    """Whether all went well. A job that fails is named, and the others go on."""
    from depthcast.export.clean import declare_files
    from depthcast.support.pools import DIED

    if any(output.overwrite for job in jobs for output in job.outputs):
        with guarded():  # each job guards its own inputs, and this keeps it off those of the others
            for job in jobs:
                reading(job.source)
                declare_files(job.source, job.reader)
            for job in jobs:
                job.claim()
    elsewhere = pool.workers or pool.scheduler
    print(f"Exporting {counted(len(jobs), 'capture')}. Each is named as it ends.", file=sys.stderr)
    failed, out, err = 0, sys.stdout, sys.stderr
    for job, ended in pool.completed(_ended_in_worker if elsewhere else _ended, jobs):
        printed, warnings, error = ended or ("", [], DIED)
        for line in (*warnings, *([f"error: {error}"] if error else [])):
            print(line.replace(": ", f": {job.source}: ", 1), file=err)
        print(printed, end="", file=out, flush=True)
        failed += bool(error)
    print(f"Exported {len(jobs) - failed:,} of {counted(len(jobs), 'capture')}.")
    return not failed


def _ended(job: Job) -> tuple[str, list[str], str | None]:
    """What is still to be printed: results, warnings and an error."""
    try:
        with guarded(), within_memory("The export"):
            job.write()
    except (DepthcastError, typer.BadParameter) as error:
        return "", [], error.format_message() if isinstance(error, typer.BadParameter) else str(error)
    return "", [], None


def _ended_in_worker(job: Job) -> tuple[str, list[str], str | None]:
    with _redirecting, redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        error = _ended(job)[2]
    return out.getvalue(), [line for line in err.getvalue().splitlines() if line.startswith("warning: ")], error
