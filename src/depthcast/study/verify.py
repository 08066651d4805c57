"""Checking a study from its files alone, at any stage."""

from collections.abc import Iterator
from pathlib import Path

from depthcast.study.analysis import analyse, fitted_tables
from depthcast.study.copies import check_copies
from depthcast.study.folder import ANALYSIS, TABLES, Study, working_on
from depthcast.study.ledger import Entry, members, read_ledger
from depthcast.study.provenance import SHOWN_VERSIONS, environment_record
from depthcast.study.records import IntegrityError, Record, sha256
from depthcast.study.report import check_report
from depthcast.study.seals import SealedCohort, has_manifest, is_sealed, missing_reuse, tasks_of
from depthcast.study.teacher import TeacherAccess
from depthcast.support.errors import DepthcastError, InputError


def verify(path: Path, report: Path | None = None) -> Iterator[str]:
    """Yield a line for each check that passes, and raise IntegrityError at the first that does not.

    `report` is a folder with a copy of the report, to check too.
    """
    with working_on(path) as folder:
        study = Study(folder)
        yield f"ok    The protocol is the locked text, with {len(study.records) - 1} amendment(s)."
        _check_order(study)
        yield f"ok    The journal's {len(study.journal.events)} events are unedited and in a lawful order."
        try:
            study.require_locked_code()
            yield "ok    The code and the models are the locked ones."
        except DepthcastError as error:
            yield f"note  {error}"
        yield from (f"note  {text}" for text in _other_environment(study))
        yield from (f"note  {text}" for text in missing_reuse(study.protocol, folder))
        for cohort in study.scored:
            yield _check_seals(study, cohort)
        yield _check_ledger(study)
        yield check_copies(study)
        _check_results(study)
        teacher = TeacherAccess(study)
        if (freeze := study.journal.last("freeze")) and all(map(study.is_open, study.protocol.named("fit"))):
            _require_same(study, freeze, fitted_tables(study, teacher))
            yield "ok    Fitting again gives the frozen fusion tables, byte for byte."
        if analysis := study.journal.last("analysis", amendments=len(study.records) - 1):
            _require_same(study, analysis, analyse(study, teacher, "verification")[0])
            yield "ok    Analysing again gives the same analysis, byte for byte."
        else:
            yield "note  The study has no analysis yet."
        yield check_report(study, folder / "results")
        if report is not None:
            if not (report / "report.html").exists() and not (report / "report.json").exists():
                raise InputError(
                    f"{report} holds no report. Give the folder that `depthcast study report --out` wrote."
                )
            yield check_report(study, report)


def _check_results(study: Study) -> None:
    for kind, file in (("freeze", TABLES), ("analysis", ANALYSIS)):
        if event := study.journal.last(kind):
            study.read_record(event)
        elif (study.folder / file).exists():
            raise IntegrityError(
                f"Broken seal: the journal has no hash of {study.folder / file}. Restore the journal from a copy; "
                "or, if a run was killed just then, run the study again."
            )


def _check_order(study: Study) -> None:
    """Replay the journal."""
    sealed: set[str] = set()
    opened: set[str] = set()
    frozen = False
    for line, event in enumerate(study.journal.events, 1):
        kind, cohort = event["event"], event.get("cohort", "")
        lawful = (kind == "lock") == (line == 1)
        if kind == "seal":
            lawful = cohort not in opened
            sealed.add(cohort)
        elif kind == "freeze":
            lawful, frozen = opened <= set(study.protocol.named("fit")), True
        elif kind == "open":
            lawful = cohort in sealed and (frozen or cohort in study.protocol.named("fit"))
            opened.add(cohort)
        elif kind == "read":
            lawful = cohort in opened
        elif kind == "amend":
            lawful = not opened & set(study.read_record(event)["concerns"])
        if not lawful:
            raise IntegrityError(
                f"Events out of order: the {kind} on line {line} of {study.folder / 'audit/journal.jsonl'} breaks the "
                "order of lock, seal, freeze and truth. Treat the result as exploratory."
            )


def _check_seals(study: Study, cohort: str) -> str:
    if has_manifest(study, cohort):
        sealed = SealedCohort(study, cohort)
        sealed.check()
        return f"ok    {cohort}: {len(sealed.files)} sealed files match; {len(sealed.failures)} episode(s) failed."
    matching = sum(is_sealed(task, product) for task in tasks_of(study, cohort) for product in task.products)
    return f"note  {cohort}: not sealed yet; the {matching} products so far match their receipts."


def _other_environment(study: Study) -> Iterator[str]:
    locked, here = study.records[-1].get("environment", {}), environment_record()
    if changed := [name for name in SHOWN_VERSIONS if locked.get(name, here.get(name)) != here.get(name)]:
        yield "The lock had " + ", ".join(f"{name} {locked[name]} (here {here.get(name)})" for name in changed) + "."


def _check_ledger(study: Study) -> str:
    ledgers, known = study.ledgers, False
    for path in ledgers.paths:
        own = ledgers.own(entries := read_ledger(path))
        for entry in (entry for entry in own if entry.action == "read" and entry.role == "confirm"):
            earlier = [(path, each) for each in entries[: entries.index(entry)] if each not in own]
            if any(
                use.binding and use.entry.action == "read" for use in ledgers.uses(study.venues(entry.cohort), earlier)
            ):
                raise IntegrityError(
                    f"Spent cohort: {path} says that the truth of {entry.cohort} had been read when this study read "
                    "it. Treat the result as exploratory."
                )
        if path == ledgers.named and (known := bool(own) or path.is_relative_to(study.folder)):
            _require_entries(study, path, own)
    if not known:
        return f"note  The ledger {ledgers.named} does not know this study, as when a study is copied elsewhere."
    return "ok    The ledger agrees with the journal."


def _require_entries(study: Study, ledger: Path, own: list[Entry]) -> None:
    for cohort, planned in study.planned.items():
        for action, venues in (("locked", planned), ("read", study.venues(cohort) * study.is_open(cohort))):
            entries = [entry for entry in own if (entry.cohort, entry.action) == (cohort, action)]
            if any(
                {each for e in entries for each in getattr(e, key)} != set(want)
                for key, want in members(venues).items()
            ):
                raise IntegrityError(
                    f"The ledger {ledger} and the journal disagree on which venues of {cohort} were {action}. "
                    "Restore both from a copy; or, if a run was killed just then, run the study again."
                )


def _require_same(study: Study, event: Record, data: bytes) -> None:
    if sha256(data) != event["sha256"]:
        raise IntegrityError(
            f"Not reproduced: computing {study.folder / event['file']} again gives other bytes. Verify with the locked "
            f"depthcast {study.code['depthcast']}, the same NumPy and the same kind of CPU: last digits vary with them."
        )
