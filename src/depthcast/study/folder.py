"""A locked study on disk. Opening one checks the protocol against the lock and its amendments."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from depthcast.scoring.statistics import Interval
from depthcast.study.cohorts import Venue
from depthcast.study.journal import Journal
from depthcast.study.ledger import Ledgers
from depthcast.study.protocol import parse_protocol
from depthcast.study.provenance import code_record, model_records
from depthcast.study.records import LOCK_VERSION, IntegrityError, Record, decode, read_sealed
from depthcast.support.errors import InputError, LimitError, unwritable
from depthcast.support.locks import locked

PROTOCOL = "protocol.toml"
JOURNAL = "audit/journal.jsonl"
TABLES = "results/fusion_tables.json"
ANALYSIS = "results/analysis.json"
SOURCE = "audit/source_{:0>2}.zip"
MAX_PROTOCOL_BYTES = 2**20


def study_folder(path: Path) -> Path:
    """The folder, given itself or its protocol."""
    folder = path.parent if path.name == PROTOCOL else path
    if not (folder / PROTOCOL).is_file():
        raise InputError(f"{path} is not a study: it holds no {PROTOCOL}. Make one with: depthcast study init FOLDER")
    return folder.resolve()


def read_protocol_text(folder: Path) -> str:
    path = folder / PROTOCOL
    try:
        if path.stat().st_size > MAX_PROTOCOL_BYTES:
            raise LimitError(f"{path} is past the limit of 1 MiB. Draw cohorts by count instead of listing them.")
        return path.read_bytes().decode()
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path} cannot be read as UTF-8 text ({error}). Save it as such.") from None


@contextmanager
def working_on(path: Path) -> Iterator[Path]:
    """One command at a time may write to a study."""
    folder = study_folder(path)
    with ExitStack() as held:
        try:
            held.enter_context(locked(folder / PROTOCOL))
        except OSError as error:
            raise unwritable(folder, error) from None
        yield folder


class Study:
    """The protocol as locked and amended. `appended` is text after it, which only `amend` accepts."""

    def __init__(self, folder: Path, *, amending: bool = False) -> None:
        self.folder, self.journal = folder, Journal(folder / JOURNAL)
        events = self.journal.all("lock") + self.journal.all("amend")
        if not events:
            raise InputError(f"{folder} is not locked yet. Check its protocol, then run: depthcast study lock {folder}")
        self.records = [self.read_record(event) for event in events]
        self.text = "".join(record["text"] for record in self.records)
        self.protocol = parse_protocol(self.text, folder / PROTOCOL)
        self.planned = {
            cohort: [Venue(**venue) for venue in venues]
            for record in self.records
            for cohort, venues in record["cohorts"].items()
        }
        self.code: Record = self.records[-1]["code"]
        self.models: dict[str, str] = self.records[-1]["models"]
        self.ledgers = Ledgers.of(self.protocol, folder, self.records[0]["study_id"], self.journal)
        self.restarts = tuple(arm for record in self.records for arm in record.get("restarts", ()))
        self.least_venues: int = self.records[0].get("least_venues", 0)
        self.interval: Interval = self.protocol.interval if self.records[0]["version"] > 2 else "published"
        self.appended = self.require_locked_text(amending)

    def read_record(self, event: Record) -> Record:
        """The file that an event of the journal names, checked against the hash there."""
        path = self.folder / event["file"]
        return decode(read_sealed(path, event["sha256"]), path, LOCK_VERSION)

    def require_locked_text(self, amending: bool = False) -> str:
        text, path = read_protocol_text(self.folder), self.folder / PROTOCOL
        if not text.startswith(self.text):
            pairs = zip(text.splitlines(True), self.text.splitlines(True), strict=False)
            line = next((n for n, (new, old) in enumerate(pairs, 1) if new != old), len(text.splitlines()) + 1)
            raise IntegrityError(
                f"Edited protocol: line {line} of {path} differs from the locked text. Restore it from "
                "audit/protocol.locked.toml. An amendment can only append to it."
            )
        if text != self.text and not amending:
            raise IntegrityError(
                f"Edited protocol: {path} has text after its locked end. Remove it; or, if the truth that it "
                'concerns is unread, record it with: depthcast study amend --reason "…"'
            )
        return text[len(self.text) :]

    def require_locked_code(self) -> None:
        upgraded, models = code_record() != self.code, model_records(self.protocol, self.folder)[0]
        changed = self.changed_models(models, upgraded)
        if listed := " and of ".join((["depthcast's code"] * upgraded + changed)[:5]):
            cure = 'Restore it, or record it: depthcast study amend --reason "…"'
            if self.has_read and (changed or any(map(self.is_open, self.protocol.named("confirm", "describe")))):
                cure = self.only_restore
            raise IntegrityError(
                f"Changed code or model: the hash of {listed} is not the one locked in {self.folder} "
                f"(depthcast {self.code['depthcast']}). {cure}"
            )

    def changed_models(self, models: dict[str, str], upgraded: bool) -> list[str]:
        """A method's network comes with depthcast, and a later depthcast may pin more."""
        shipped = {f"arm {arm.name}" for arm in self.protocol.arms if arm.method and upgraded}
        names = self.models.keys() - shipped if upgraded else self.models.keys() | models.keys()
        return sorted(name for name in names if models.get(name) != self.models.get(name))

    @property
    def has_read(self) -> bool:
        return bool(self.journal.all("open"))

    @property
    def only_restore(self) -> str:
        """The advice for a change that comes too late for an amendment."""
        copy = next(
            (f" ({path} has the arms' source)" for path in sorted(self.folder.glob(SOURCE.format("??")))[::-1]), ""
        )
        rest = "This study's results stand without it" if self.journal.all("analysis") else "Or start a new study"
        return f"Truth has been read, so no amendment can record that. Restore it{copy}. {rest}."

    def venues(self, cohort: str) -> list[Venue]:
        excluded = {exclusion.venue for exclusion in self.protocol.exclusions}
        return [venue for venue in self.planned[cohort] if venue.id not in excluded]

    @property
    def scored(self) -> list[str]:
        """The cohorts that get predictions and scores."""
        return self.protocol.named("fit", "confirm", "describe")

    def is_open(self, cohort: str) -> bool:
        """Whether any of the cohort's truth may have been read."""
        return bool(self.journal.all("open", cohort=cohort))
