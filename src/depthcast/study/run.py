"""Running a locked study: predict and seal, fit and freeze, then confirm twice. Every stage resumes."""

import uuid
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from depthcast.scoring.own_process import own_processes
from depthcast.splat.devices import Device
from depthcast.study import seals
from depthcast.study.analysis import analyse, cost_rows, fitted_tables
from depthcast.study.folder import ANALYSIS, TABLES, Study, working_on
from depthcast.study.gpus import visible_gpus
from depthcast.study.producers import run_episode
from depthcast.study.protocol import Protocol
from depthcast.study.records import IntegrityError, sha256
from depthcast.study.steadiness import require_steady
from depthcast.study.tasks import Outcome, Task
from depthcast.study.teacher import TeacherAccess
from depthcast.support.atomic import write_bytes
from depthcast.support.errors import InputError
from depthcast.support.pools import DIED, Pool

Stage = Literal["predict", "fit", "confirm"]
LOGS = "logs"


@dataclass(frozen=True)
class Execution:
    """Where the episodes run. On one kind of CPU, none of this changes a result."""

    device: Device = "cpu"
    workers: int | None = None  # 0 runs them in this process, for a debugger
    scheduler: str | None = None
    say: Callable[[str], None] = lambda text: None
    progress: Callable[[str, float], None] = lambda doing, share: None

    def pool(self, protocol: Protocol) -> Pool:
        one_a_gpu = self.workers is None and self.device == "cuda"
        workers = max(len(visible_gpus()), 1) if one_a_gpu else self.workers
        return Pool(workers, self.scheduler, protocol.settings.threads, self.say)

    def placed(self, tasks: list[Task]) -> list[Task]:
        run_id = uuid.uuid4().hex
        return [replace(task, device=self.device, run_id=run_id) for task in tasks]


def run(path: Path, execution: Execution, until: Stage = "confirm", accept_failures: bool = False) -> Study:
    with working_on(path) as folder:
        study = Study(folder)
        study.require_locked_code()
        for cohort in (cohort for cohort in study.protocol.cohorts if not study.is_open(cohort.name)):
            study.ledgers.check(cohort, study.venues(cohort.name))  # the gate would refuse it, but hours later
        with own_processes():
            _predict(study, execution, accept_failures)
        if until == "predict":
            return study
        teacher, freeze = TeacherAccess(study, accept_failures), study.journal.last("freeze")
        # An empty freeze is made again if an amendment has since brought the first fusion arm.
        if freeze is None or bool(study.read_record(freeze)["tables"]) != study.protocol.fits_tables:
            execution.say("Fitting and freezing the fusion tables.")
            _publish(study, "freeze", TABLES, fitted_tables(study, teacher))
        if until == "confirm":
            _confirm(study, teacher, execution)
        return study


def _publish(study: Study, event: str, file: str, data: bytes, **facts: object) -> None:
    write_bytes(study.folder / file, data)
    study.journal.add(event, file=file, sha256=sha256(data), amendments=len(study.records) - 1, **facts)


def _confirm(study: Study, teacher: TeacherAccess, execution: Execution) -> None:
    if done := study.journal.last("analysis", amendments=len(study.records) - 1):
        study.read_record(done)
        return
    execution.say("Scoring, twice.")
    try:
        first, seconds = analyse(study, teacher, "analysis")
    except IntegrityError as error:
        study.journal.add("refusal", cause=str(error))
        raise
    if analyse(study, teacher, "second analysis")[0] != first:
        raise IntegrityError(
            f"The two analyses of {study.folder} differ, so neither is kept. Check the disk and the memory, and run "
            "the study again."
        )
    _publish(study, "analysis", ANALYSIS, first, costs=cost_rows(seconds))


def _predict(study: Study, execution: Execution, accept_failures: bool) -> None:
    unsealed, tasks = [], []
    for cohort in study.scored:
        if seals.has_manifest(study, cohort):
            seals.SealedCohort(study, cohort).check()
            continue
        unsealed.append(cohort)
        standing = seals.standing_files(study, cohort)
        for task in seals.tasks_of(study, cohort):
            if f"{seals.stem(task.episode_id, 'state')}.npz" in standing:
                continue
            missing = {
                name: arm
                for name, arm in task.products.items()
                if not (seals.is_sealed(task, name) or seals.reused(task, name))
            }
            tasks += [replace(task, products=missing)] if missing else []
    for missing_study in seals.missing_reuse(study.protocol, study.folder) if tasks else ():
        execution.say(f"{missing_study} Its seals are computed again.")
    failures = _compute(study, execution.placed(tasks), execution) if tasks else {}
    if failures and not accept_failures:
        listed = "".join(f"\n  {episode}: {cause}" for episode, cause in sorted(failures.items())[:10])
        raise InputError(
            f"{len(failures)} of {len(tasks)} episodes failed, so no more truth was opened. Mend the cause and run "
            "again, which retries only those; or pass --accept-failures to leave them out of every arm and list them "
            f"in the report. audit/journal.jsonl has them all, "
            f"and {study.folder / LOGS} their tracebacks.{listed}"
        )
    for cohort in set(unsealed) & set(study.protocol.named("confirm")):
        left = sum(
            any(venue.episode_id(n) not in failures for n in range(len(venue.episodes)))
            for venue in study.venues(cohort)
        )
        if left < study.least_venues:
            raise InputError(
                f"Too few venues: without its failed episodes the cohort {cohort} has {left}, and a verdict needs "
                f"{study.least_venues}. Its truth stays unread. Mend the failures and run again, or start a new study."
            )
    if unsealed:
        every = execution.placed([task for cohort in study.scored for task in seals.tasks_of(study, cohort)])
        require_steady(study, every, Pool(0, execution.scheduler))
    for cohort in unsealed:
        seals.seal_cohort(study, cohort, failures)


def _compute(study: Study, tasks: list[Task], execution: Execution) -> dict[str, str]:
    """Seal each episode as it arrives, and return the causes of those that failed."""
    execution.say(f"Predicting {len(tasks)} episodes.")
    failures = {}
    with closing(execution.pool(study.protocol).completed(run_episode, tasks)) as outcomes:
        try:
            for done, (task, outcome) in enumerate(outcomes, 1):
                outcome = outcome or Outcome(failure=DIED)
                seals.seal_outcome(task, outcome)
                if outcome.failure:
                    log = f"{outcome.failure}\n\n{outcome.traceback}".encode(errors="replace")
                    write_bytes(study.folder / LOGS / f"{task.episode_id}.log", log)
                    failures[task.episode_id] = outcome.failure
                    study.journal.add("failure", cohort=task.cohort, episode=task.episode_id, cause=outcome.failure)
                execution.progress(f"{done} of {len(tasks)} episodes", done / len(tasks))
        except IntegrityError as error:
            study.journal.add("refusal", cause=str(error))
            raise
    return failures
