"""Locking a protocol, and amending it afterwards."""

import uuid
from collections.abc import Iterator
from pathlib import Path

from depthcast.scoring import statistics
from depthcast.scoring.scores import ERROR_BAR_SCORES
from depthcast.study import ledger
from depthcast.study.cohorts import Venue, plan_cohorts, require_unseen
from depthcast.study.copies import write_copies
from depthcast.study.folder import JOURNAL, PROTOCOL, Study, ledger_path, read_protocol_text, working_on
from depthcast.study.journal import Journal
from depthcast.study.protocol import Protocol, parse_protocol
from depthcast.study.provenance import code_record, model_records
from depthcast.study.records import LOCK_VERSION, IntegrityError, Record, encode, now, sha256
from depthcast.study.seals import SealedCohort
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
        record = {"study_id": uuid.uuid4().hex} | _pin(protocol, folder, text, {}, statistics.LEAST_VENUES)
        _record(folder, journal, protocol, record, "lock", "audit/lock.json")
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
        record = _pin(protocol, folder, study.appended + note, study.planned, study.least_venues)
        concerns = _concerned_cohorts(study, protocol, record)
        if read := [cohort for cohort in concerns if study.is_open(cohort)]:
            raise IntegrityError(
                f"Late amendment: it concerns the cohort {read[0]}, whose truth has been read. Restore "
                f"{folder / PROTOCOL} from audit/protocol.locked.toml, and ask the new question in a new study."
            )
        _require_sealed_layers(study, protocol)
        record = {"study_id": study.identity["study_id"], "reason": reason, "concerns": concerns} | record
        # The protocol comes first: should the command die here, the note is only more text to amend.
        write_bytes(folder / PROTOCOL, (study.text + record["text"]).encode())
        _record(folder, study.journal, protocol, record, "amend", f"audit/amendment_{number}.json")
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


def _pin(protocol: Protocol, folder: Path, text: str, planned: dict[str, list[Venue]], least_venues: int) -> Record:
    models, seen = model_records(protocol, folder)
    cohorts, skipped = plan_cohorts(protocol, folder, planned)
    require_unseen(planned | cohorts, seen)
    known = {venue.id for venues in (planned | cohorts).values() for venue in venues}
    for exclusion in protocol.exclusions:
        if exclusion.venue not in known:
            raise InputError(f"The excluded venue {exclusion.venue!r} is in no cohort. Use an id from episodes.json.")
    entries = ledger.read_ledger(path := ledger_path(protocol, folder))
    for name, venues in cohorts.items():  # a spent venue is the graver fault, so it is named first
        ledger.check(path, entries, protocol.cohort(name), venues)
    for refusal in shortfalls(protocol, planned | cohorts, least_venues):
        raise InputError(refusal)
    members = {name: [venue.model_dump(exclude_defaults=True) for venue in venues] for name, venues in cohorts.items()}
    return {
        "version": LOCK_VERSION,
        "least_venues": least_venues,
        "time": now(),
        "text": text,
        "code": code_record(),
        "models": models,
        "cohorts": members,
        "skipped": skipped,
    }


def _record(folder: Path, journal: Journal, protocol: Protocol, record: Record, event: str, file: str) -> None:
    cohorts = [
        (protocol.cohort(name), [Venue(**venue) for venue in venues]) for name, venues in record["cohorts"].items()
    ]
    identity = {"study_id": record["study_id"], "study": protocol.name}
    ledger.enter(ledger_path(protocol, folder), identity, cohorts, "locked")
    data = encode(record)
    write_bytes(folder / file, data)
    journal.add(event, file=file, sha256=sha256(data))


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
    for contrast in new.contrasts[len(study.protocol.contrasts) :] if study.journal.all("open") else ():
        for cohort in (name for name in contrast.cohorts if study.journal.all("seal", cohort=name)):
            for name, receipt in SealedCohort(study, cohort).receipts().items():
                product, layers = name.rsplit(".", 1)[1], receipt.get("layers", [])
                bars = contrast.score in ERROR_BAR_SCORES and product in (f"arm-{contrast.a}", f"arm-{contrast.b}")
                if (bars and len(layers) < 2) or (not contrast.is_published and not layers):
                    raise IntegrityError(
                        f"Late amendment: the seal {name} lacks what the new contrast would score. Remove it."
                    )


def _concerned_cohorts(study: Study, new: Protocol, record: Record) -> list[str]:
    """Worked out from the change itself, so that nobody has to declare it."""
    old = study.protocol
    every, held_out = new.named("fit", "confirm", "describe"), new.named("confirm", "describe")
    # A method's network comes with depthcast. Once truth is read, seals outlast an upgrade; before, they are remade.
    upgraded = record["code"] != study.code
    shipped = {f"arm {arm.name}" for arm in old.arms if arm.method and upgraded}
    changed = {name for name in study.models.keys() - shipped if record["models"].get(name) != study.models[name]}
    if new.arms != old.arms or changed or (record["models"] != study.models and not upgraded):
        return every
    concerned = set(held_out if study.journal.all("open") else every) if upgraded else set()
    for cohort in new.cohorts[len(old.cohorts) :]:
        concerned |= set(every) if cohort.role == "fit" else {cohort.name}
    for contrast in new.contrasts[len(old.contrasts) :]:
        concerned |= set(contrast.cohorts)
    if new.rules != old.rules:  # a new rule can change the outcome that the others would give
        concerned |= set(new.named("confirm"))
    for exclusion in new.exclusions[len(old.exclusions) :]:
        concerned |= {name for name, venues in study.planned.items() if exclusion.venue in {v.id for v in venues}}
    return sorted(concerned or held_out or every)
