"""The ledger: which study has used which venues, and how. Studies that share one cannot spend a venue twice."""

from collections.abc import Sequence
from pathlib import Path

from depthcast.study.cohorts import Venue
from depthcast.study.protocol import Cohort
from depthcast.study.records import IntegrityError, Record, append_line, decode, exclusive, read_lines


def enter(path: Path, study: Record, cohorts: Sequence[tuple[Cohort, list[Venue]]], action: str) -> list[str]:
    """Check all `cohorts`, then record that `study` has "locked" or "read" them. Returns notes on earlier reads."""
    with exclusive(path.with_name(f".{path.name}.busy"), path, wait_s=30):
        entries = read_ledger(path)
        others = [entry for entry in entries if entry["study_id"] != study["study_id"]]
        notes = [note for cohort, venues in cohorts for note in _check(path, others, cohort, venues)]
        for cohort, venues in cohorts:
            members = {"venues": [venue.id for venue in venues], "scans": [venue.scan for venue in venues]}
            append_line(path, study | {"cohort": cohort.name, "role": cohort.role, "action": action} | members)
    return notes


def read_ledger(path: Path) -> list[Record]:
    entries = [decode(line, f"Line {number} of {path}") for number, line in enumerate(read_lines(path), 1)]
    if not all({"study_id", "study", "cohort", "role", "action", "venues", "scans"} <= set(e) for e in entries):
        raise IntegrityError(f"{path} is not a ledger of studies. Name another file as the protocol's ledger.")
    return entries


def _check(path: Path, entries: list[Record], cohort: Cohort, venues: list[Venue]) -> list[str]:
    notes: list[str] = []
    for entry in entries if cohort.role != "protected" else []:
        ids, scans = set(entry["venues"]), set(entry["scans"])
        shared = [venue.id for venue in venues if venue.id in ids or venue.scan in scans]
        if not shared:
            continue
        earlier = f"the study {entry['study']!r} (cohort {entry['cohort']}, role {entry['role']})"
        subject = f"{len(shared)} venues of the cohort {cohort.name}, such as {shared[0]}"
        if entry["role"] == "protected":
            raise IntegrityError(
                f"Protected cohort: {path} says that {earlier} protects {subject}. Add them to the source's exclude."
            )
        if entry["action"] == "read":
            if cohort.role == "confirm":
                raise IntegrityError(
                    f"Spent cohort: {path} says that {earlier} has read the truth of {subject}. "
                    'Confirm on other venues, or give these the role "fit" or "describe".'
                )
            notes.append(f"The truth of {subject}, was read before by {earlier}.")
    return notes
