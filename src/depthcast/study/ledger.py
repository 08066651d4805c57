"""Ledgers: which study has used which venues, and how. No venue confirms once anyone has read its truth.

A study enters two. The one that its protocol names may lie in its folder and be copied with it. The user's own knows
every study of theirs, wherever it lies.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

import platformdirs
from pydantic import BaseModel, ValidationError

from depthcast.study.cohorts import Venue
from depthcast.study.journal import Journal
from depthcast.study.protocol import Cohort, Protocol, Role
from depthcast.study.records import IntegrityError, Record, append_line, decode, digest, read_lines
from depthcast.support.errors import OutputError, unwritable
from depthcast.support.locks import locked

Action = Literal["locked", "read"]
_BESIDE = "../depthcast-ledger.jsonl"


class Entry(BaseModel):
    study_id: str
    study: str
    cohort: str
    role: Role
    action: Action
    venues: list[str]
    scans: list[str]
    marks: list[str] = []  # 0.1.0 wrote none
    read_id: str = ""  # which only the reader's journal holds, and no copy's. 0.1.0 and 0.2.0 wrote none
    time: str = ""
    sha256: str = ""  # of the rest. 0.1.0 and 0.2.0 wrote none

    @property
    def checksum(self) -> str:
        return digest(self.model_dump(exclude={"time", "sha256"}))

    def shared(self, venues: Sequence[Venue], by_path: bool) -> list[Venue]:
        ids, scans, marks = set(self.venues), set(self.scans), set(self.marks)
        # Where there is only a path to go by, it may have been counted from another folder.
        tails = set() if marks else {tail for scan in scans for tail in _tails(scan)}

        def same_path(venue: Venue) -> bool:
            return venue.scan in scans if marks else venue.scan in tails or not scans.isdisjoint(_tails(venue.scan))

        return [
            venue
            for venue in venues
            if not marks.isdisjoint(venue.marks)
            or (venue.id in ids and (by_path or not venue.named_by_path))
            or (by_path and same_path(venue))
        ]


def _tails(scan: str) -> list[str]:
    parts = PurePosixPath(scan).parts
    return ["/".join(parts[start:]) for start in range(len(parts))]


def members(venues: Sequence[Venue]) -> Record:
    marks = [mark for venue in venues for mark in venue.marks]
    return {"venues": [venue.id for venue in venues], "scans": [venue.scan for venue in venues], "marks": marks}


class Use(NamedTuple):
    """An entry that shares venues with a cohort."""

    ledger: Path
    entry: Entry
    venues: list[Venue]
    binding: bool


@dataclass(frozen=True)
class Ledgers:
    """As one study sees them."""

    named: Path
    users: Path
    users_binds: bool  # on real captures; unless the protocol chose a ledger to share
    study: str
    study_id: str
    journal: Journal | None

    @classmethod
    def of(cls, protocol: Protocol, folder: Path, study_id: str = "", journal: Journal | None = None) -> "Ledgers":
        named = (folder / Path(protocol.ledger or _BESIDE).expanduser()).resolve()
        users = Path(os.environ.get("DEPTHCAST_LEDGER") or platformdirs.user_data_path("depthcast") / "ledger.jsonl")
        binds = protocol.ledger in (None, _BESIDE) or named.is_relative_to(folder)
        return cls(named, users.expanduser().resolve(), binds, protocol.name, study_id, journal)

    @property
    def paths(self) -> list[Path]:
        return list(dict.fromkeys((self.named, self.users)))

    def own(self, entries: Sequence[Entry]) -> list[Entry]:
        """Those that this very folder made. A copy of it has the same id, and another journal."""
        if self.journal is None:
            return []
        alike = [entry for entry in entries if entry.study_id == self.study_id]
        claimed = {event["read_id"] for event in self.journal.all("claim")}
        own = [entry for entry in alike if entry.action == "locked" or entry.read_id in claimed]
        for event in self.journal.all("open"):  # a read with no id was entered just before its cohort opened
            plain = [e for e in alike if e.action == "read" and not e.read_id and e.cohort == event["cohort"]]
            own += [entry for entry in plain if entry.time <= event["time"]][-1:]
        return own

    def others(self) -> list[tuple[Path, Entry]]:
        found = []
        for path in self.paths:
            own = set(map(id, self.own(entries := read_ledger(path))))
            found += [(path, entry) for entry in entries if id(entry) not in own]
        return found

    def uses(self, venues: Sequence[Venue], others: list[tuple[Path, Entry]] | None = None) -> Iterator[Use]:
        for path, entry in self.others() if others is None else others:
            # Among all of a user's projects, two scans may well have one name.
            if shared := entry.shared(venues, by_path=path == self.named):
                real = self.users_binds and any(venue.marks for venue in shared)
                yield Use(path, entry, shared, path == self.named or real or entry.study_id == self.study_id)

    def reader(self, entry: Entry) -> str:
        who = "a copy of this study" if entry.study_id == self.study_id else f"the study {entry.study!r}"
        return f"{who} (cohort {entry.cohort}, role {entry.role})"

    def check(self, cohort: Cohort, venues: Sequence[Venue]) -> list[str]:
        """Refuse venues that are protected, or spent for this cohort's role. Returns notes on other earlier reads."""
        notes: dict[str, None] = {}
        for path, entry, shared, binding in self.uses(venues) if cohort.role != "protected" else ():
            listed = ", ".join(venue.id for venue in shared[:10]) + ", …" * (len(shared) > 10)
            subject, reader = f"{len(shared)} venue(s) of the cohort {cohort.name} ({listed})", self.reader(entry)
            known = "A venue is known by its id, its path or its pixels. In a new study,"
            if binding and entry.role == "protected":
                raise IntegrityError(
                    f"Protected cohort: {path} says that {reader} protects {subject}. {known} add them to the "
                    "source's exclude."
                )
            if binding and entry.action == "read" and cohort.role == "confirm":
                raise IntegrityError(
                    f"Spent cohort: {path} says that {reader} has read the truth of {subject}. {known} add them to "
                    'the source\'s exclude, or give them the role "fit" or "describe".'
                )
            if entry.action == "read":
                notes[f"The truth of {subject} was read before by {reader}."] = None
        return list(notes)

    def enter(self, cohorts: Sequence[tuple[Cohort, list[Venue]]], action: Action, read_id: str = "") -> list[str]:
        """Check all `cohorts`, then record that the study has locked or read them. Returns notes on earlier reads."""
        with ExitStack() as held:
            for path in sorted(self.paths):
                try:
                    held.enter_context(locked(path, wait_s=30))
                except OSError as error:
                    cure = " DEPTHCAST_LEDGER sets its path." * (path == self.users)
                    raise OutputError(f"{unwritable(path, error)}{cure}") from None
            notes = [note for cohort, venues in cohorts for note in self.check(cohort, venues)]
            for cohort, venues in cohorts:
                who: Record = {"study_id": self.study_id, "study": self.study, "read_id": read_id}
                entry = Entry(**who, cohort=cohort.name, role=cohort.role, action=action, **members(venues))
                for path in self.paths:
                    append_line(path, entry.model_dump(exclude={"time"}) | {"sha256": entry.checksum})
        return notes


def read_ledger(path: Path) -> list[Entry]:
    try:
        entries = [Entry(**decode(line, f"Line {number} of {path}")) for number, line in enumerate(read_lines(path), 1)]
    except ValidationError:
        raise IntegrityError(f"{path} is not a ledger of studies. Name another file as the ledger.") from None
    for number, entry in enumerate(entries, 1):
        if entry.sha256 not in ("", entry.checksum):
            raise IntegrityError(f"Edited ledger: line {number} of {path} is not as it was written. Restore it.")
    return entries
