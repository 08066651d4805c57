"""The ledger: which study has used which venues, and how. Studies that share one cannot spend a venue twice."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Literal

from pydantic import BaseModel, ValidationError

from depthcast.study.cohorts import Venue
from depthcast.study.protocol import Cohort, Role
from depthcast.study.records import IntegrityError, Record, append_line, decode, exclusive, read_lines

Action = Literal["locked", "read"]


class Entry(BaseModel):
    study_id: str
    study: str
    cohort: str
    role: Role
    action: Action
    venues: list[str]
    scans: list[str]
    marks: list[str] = []  # 0.1.0 wrote none

    def shared(self, venues: Sequence[Venue]) -> list[Venue]:
        ids, scans, marks = set(self.venues), set(self.scans), set(self.marks)
        # Where there is only a path to go by, it may have been counted from another folder.
        tails = set() if marks else {tail for scan in scans for tail in _tails(scan)}
        return [
            venue
            for venue in venues
            if venue.id in ids
            or venue.scan in (scans if marks else tails)
            or not marks.isdisjoint(venue.marks)
            or not (marks or scans.isdisjoint(_tails(venue.scan)))
        ]


def _tails(scan: str) -> list[str]:
    parts = PurePosixPath(scan).parts
    return ["/".join(parts[start:]) for start in range(len(parts))]


def enter(path: Path, study: Record, cohorts: Sequence[tuple[Cohort, list[Venue]]], action: Action) -> list[str]:
    """Check all `cohorts`, then record that `study` has locked or read them. Returns notes on earlier reads."""
    with exclusive(path.with_name(f".{path.name}.busy"), path, wait_s=30):
        others = [entry for entry in read_ledger(path) if entry.study_id != study["study_id"]]
        notes = [note for cohort, venues in cohorts for note in check(path, others, cohort, venues)]
        for cohort, venues in cohorts:
            members: Record = {"venues": [venue.id for venue in venues], "scans": [venue.scan for venue in venues]}
            members["marks"] = [mark for venue in venues for mark in venue.marks]
            entry = Entry(**study, cohort=cohort.name, role=cohort.role, action=action, **members)
            append_line(path, entry.model_dump())
    return notes


def read_ledger(path: Path) -> list[Entry]:
    try:
        return [Entry(**decode(line, f"Line {number} of {path}")) for number, line in enumerate(read_lines(path), 1)]
    except ValidationError:
        raise IntegrityError(f"{path} is not a ledger of studies. Name another file as the ledger.") from None


def check(path: Path, entries: list[Entry], cohort: Cohort, venues: list[Venue]) -> list[str]:
    notes: dict[str, None] = {}
    for entry in entries if cohort.role != "protected" else []:
        if not (shared := [venue.id for venue in entry.shared(venues)]):
            continue
        earlier = f"the study {entry.study!r} (cohort {entry.cohort}, role {entry.role})"
        subject = (
            f"{len(shared)} venue(s) of the cohort {cohort.name} ({', '.join(shared[:10])}{', …' * (len(shared) > 10)})"
        )
        known = "A venue is known by its id, its path or its pixels."
        if entry.role == "protected":
            raise IntegrityError(
                f"Protected cohort: {path} says that {earlier} protects {subject}. {known} "
                "Add them to the source's exclude."
            )
        if entry.action == "read":
            if cohort.role == "confirm":
                raise IntegrityError(
                    f"Spent cohort: {path} says that {earlier} has read the truth of {subject}. {known} "
                    'Add them to the source\'s exclude, or give them the role "fit" or "describe".'
                )
            notes[f"The truth of {subject} was read before by {earlier}."] = None
    return list(notes)
