"""Locking a protocol, and amending it afterwards."""

import uuid
from collections.abc import Iterator
from pathlib import Path

from depthcast.scoring import statistics
from depthcast.scoring.scores import ERROR_BAR_SCORES
from depthcast.study.cohorts import Venue, plan_cohorts, require_unseen
from depthcast.study.copies import write_copies
from depthcast.study.folder import JOURNAL, PROTOCOL, Study, read_protocol_text, working_on
from depthcast.study.journal import Journal
from depthcast.study.ledger import Ledgers
from depthcast.study.protocol import Protocol, parse_protocol
from depthcast.study.provenance import code_record, environment_record, model_records, venue_table_name
from depthcast.study.records import LOCK_VERSION, IntegrityError, Record, encode, now, sha256
from depthcast.study.seals import SealedCohort, missing_reuse
from depthcast.support.atomic import write_bytes
from depthcast.support.errors import InputError

_APPENDABLE = ("sources", "cohorts", "arms", "contrasts", "rules", "exclusions")


def lock(path: Path) -> Study:
    """Split the cohorts, choose the episodes, and pin them with the protocol, the code and the models."""
    with working_on(path) as folder:
        journal = Journal(folder / JOURNAL)
        if journal.all("lock"):
            raise InputError(f"{folder} is locked already. Run it, or change it with: depthcast study amend")
        if early := [name for name in ("sealed", "truth", "results") if (folder / name).exists()]:
            raise IntegrityError(
                f"Results before the lock: {folder / early[0]} exists. Copy {PROTOCOL} to a new folder and lock that."
            )
        text = read_protocol_text(folder)
        protocol = parse_protocol(text, folder / PROTOCOL)
        for missing in missing_reuse(protocol, folder):
            raise InputError(f"{missing} Correct its path, which is relative to the protocol, or remove it.")
        ledgers = Ledgers.of(protocol, folder, uuid.uuid4().hex)
        record = _pin(protocol, folder, text, {}, statistics.LEAST_VENUES, ledgers)
        _record(folder, journal, protocol, record, "lock", "audit/lock.json", ledgers)
        write_copies(study := Study(folder))
        return study


def amend(path: Path, reason: str) -> Study:
    """Record the text appended to the protocol, and any change of code or model, while its truth is unread."""
    with working_on(path) as folder:
        study = Study(folder, amending=True)
        if not reason.strip():
            raise InputError("An amendment needs a reason. Say what changed and why with --reason.")
        number = len(study.records)
        note = f"\n# Amendment {number} ends here. Reason: {' '.join(reason.split())}\n"
        protocol = parse_protocol(study.text + study.appended + note, folder / PROTOCOL)
        _require_only_additions(study.protocol, protocol, folder)
        record = _pin(protocol, folder, study.appended + note, study.planned, study.least_venues, study.ledgers)
        # An arm that a run has just found changed, in what the lock does not pin.
        restarts = [event["arm"] for event in study.journal.events[-1:] if "arm" in event]
        concerns = protocol.named("fit", "confirm", "describe") if restarts else _concerned(study, protocol, record)
        _require_unread(study, concerns)
        _require_sealed_layers(study, protocol)
        record = {"reason": reason, "concerns": concerns, "restarts": restarts} | record
        # The protocol comes first: should the command die here, the note is only more text to amend.
        write_bytes(folder / PROTOCOL, (study.text + record["text"]).encode())
        _record(folder, study.journal, protocol, record, "amend", f"audit/amendment_{number}.json", study.ledgers)
        write_copies(study := Study(folder))
        return study


def shortfalls(protocol: Protocol, cohorts: dict[str, list[Venue]], least_venues: int) -> Iterator[str]:
    """A refusal for each confirming cohort that is too small."""
    excluded = {exclusion.venue for exclusion in protocol.exclusions}
    for name in protocol.named("confirm"):
        if (count := sum(venue.id not in excluded for venue in cohorts[name])) < least_venues:
            yield (
                f"Too few venues: the confirming cohort {name} has {count}, and needs at least {least_venues} venues. "
                "With fewer, the bootstrap's interval is too narrow, and noise alone gives verdicts. Add venues, or "
                'give the cohort the role "describe", which decides nothing.'
            )


def rescans_warning(protocol: Protocol, cohorts: dict[str, list[Venue]]) -> Iterator[str]:
    if any(venue.named_by_path for name in protocol.named("confirm") for venue in cohorts[name]):
        yield (
            "Each scan counts as a venue of its own. If some show the same place, they are not independent: give the "
            'source a table of scans and venues, as venues = "venues.csv", before the lock.'
        )


def _pin(
    protocol: Protocol, folder: Path, text: str, planned: dict[str, list[Venue]], least_venues: int, ledgers: Ledgers
) -> Record:
    models, seen = model_records(protocol, folder)
    cohorts, skipped = plan_cohorts(protocol, folder, planned)
    require_unseen(planned | cohorts, seen)
    known = {venue.id for venues in (planned | cohorts).values() for venue in venues}
    for exclusion in protocol.exclusions:
        if exclusion.venue not in known:
            raise InputError(f"The excluded venue {exclusion.venue!r} is in no cohort. Use an id from episodes.json.")
    for name, venues in cohorts.items():  # a spent venue is the graver fault, so it is named first
        ledgers.check(protocol.cohort(name), venues)
    for refusal in shortfalls(protocol, planned | cohorts, least_venues):
        raise InputError(refusal)
    members = {name: [venue.model_dump(exclude_defaults=True) for venue in venues] for name, venues in cohorts.items()}
    return {
        "version": LOCK_VERSION,
        "study_id": ledgers.study_id,
        "least_venues": least_venues,
        "time": now(),
        "text": text,
        "code": code_record(),
        "models": models,
        "environment": environment_record(),
        "cohorts": members,
        "skipped": skipped,
    }


def _record(
    folder: Path, journal: Journal, protocol: Protocol, record: Record, event: str, file: str, ledgers: Ledgers
) -> None:
    cohorts = [
        (protocol.cohort(name), [Venue(**venue) for venue in venues]) for name, venues in record["cohorts"].items()
    ]
    ledgers.enter(cohorts, "locked")
    data = encode(record)
    write_bytes(folder / file, data)
    journal.add(event, file=file, sha256=sha256(data))


def _require_unread(study: Study, cohorts: list[str]) -> None:
    """By this study, or by a copy of its folder."""
    copies = {
        e.cohort: path
        for path, e in study.ledgers.others()
        if e.study_id == study.ledgers.study_id and e.action == "read"
    }
    for cohort in (name for name in cohorts if study.is_open(name) or name in copies):
        reader = "" if study.is_open(cohort) else f" by a copy of this study, as {copies[cohort]} says"
        raise IntegrityError(
            f"Late amendment: it concerns the cohort {cohort}, whose truth has been read{reader}. Undo the change "
            f"({study.folder / 'audit'} has the locked protocol and the arms' source), and ask the new question in a "
            "new study."
        )


def _require_only_additions(old: Protocol, new: Protocol, folder: Path) -> None:
    """A bare `key = value` at the end of the file would land in the last locked table."""
    cut = {name: getattr(new, name)[: len(getattr(old, name))] for name in _APPENDABLE}
    if new.model_copy(update=cut).model_dump() != old.model_dump():
        raise IntegrityError(
            f"Edited protocol: the text appended to {folder / PROTOCOL} changes a locked value. An amendment can only "
            f"add comments and whole tables: {', '.join(f'[[{name}]]' for name in _APPENDABLE)}."
        )


def _require_sealed_layers(study: Study, new: Protocol) -> None:
    """Once truth is read no seal is made again, so a new contrast can score only what the seals hold."""
    for contrast in new.contrasts[len(study.protocol.contrasts) :] if study.has_read else ():
        for cohort in (name for name in contrast.cohorts if study.journal.all("seal", cohort=name)):
            for name, receipt in SealedCohort(study, cohort).receipts().items():
                product, layers = name.rsplit(".", 1)[1], receipt.get("layers", [])
                bars = contrast.score in ERROR_BAR_SCORES and product in (f"arm-{contrast.a}", f"arm-{contrast.b}")
                if (bars and len(layers) < 2) or (not contrast.is_published and not layers):
                    raise IntegrityError(
                        f"Late amendment: the seal {name} lacks what the new contrast would score. Remove it."
                    )


def _concerned(study: Study, new: Protocol, record: Record) -> list[str]:
    """Worked out from the change itself, so that nobody has to declare it."""
    old = study.protocol
    every, held_out = new.named("fit", "confirm", "describe"), new.named("confirm", "describe")
    upgraded = record["code"] != study.code
    added = {venue_table_name(source) for source in new.sources[len(old.sources) :]}
    models = {name: found for name, found in record["models"].items() if name not in added}
    if new.arms != old.arms or study.changed_models(models, upgraded):
        return every
    # Once truth is read, seals outlast an upgrade; before, they are remade.
    concerned = set(held_out if study.has_read else every) if upgraded else set()
    for cohort in new.cohorts[len(old.cohorts) :]:
        concerned |= set(every) if cohort.role == "fit" else {cohort.name}
    for contrast in new.contrasts[len(old.contrasts) :]:
        concerned |= set(contrast.cohorts)
    if new.rules != old.rules:  # a new rule can change the outcome that the others would give
        concerned |= set(new.named("confirm"))
    for exclusion in new.exclusions[len(old.exclusions) :]:
        concerned |= {name for name, venues in study.planned.items() if exclusion.venue in {v.id for v in venues}}
    return sorted(concerned or held_out or every)
