"""Sealed predictions. A product has a receipt with its hash, and a cohort has a manifest of all its files' hashes."""

from collections.abc import Collection
from pathlib import Path

from depthcast.methods.published.shared_run import Layers
from depthcast.splat.devices import Device
from depthcast.study.cohorts import Venue
from depthcast.study.folder import Study
from depthcast.study.producers import Outcome, Task, unpacked
from depthcast.study.protocol import Arm, Protocol, Source
from depthcast.study.records import Record, decode, digest, encode, read_bytes, read_sealed, sha256
from depthcast.support.atomic import write_bytes


def products_of(protocol: Protocol) -> dict[str, Arm | None]:
    shared: dict[str, Arm | None] = dict.fromkeys(["state", "jepa"] if protocol.needs_log_p else ["state"])
    return shared | {f"arm-{arm.name}": arm for arm in protocol.arms if not arm.shares_state}


def tasks_of(study: Study, cohort: str, device: Device = "cpu") -> list[Task]:
    where = (study.protocol, study.folder, cohort, study.protocol.source_of(cohort))
    return [
        task for venue in study.venues(cohort) for task in venue_tasks(*where, venue, study.code, study.models, device)
    ]


def venue_tasks(
    protocol: Protocol,
    folder: Path,
    cohort: str,
    source: Source,
    venue: Venue,
    code: Record,
    models: dict[str, str],
    device: Device,
) -> list[Task]:
    common = (
        protocol.settings,
        products_of(protocol),
        code,
        models,
        device,
        protocol.files,
        protocol.arms_with_error_bars,
    )
    return [Task(folder, cohort, source, venue, number, *common) for number in range(len(venue.episodes))]


def stem(episode_id: str, product: str) -> str:
    """A product's path in the study, less ".npz" for its arrays or ".json" for its receipt."""
    return f"sealed/{episode_id}.{product}"


def recipe_key(task: Task, product: str) -> str:
    """A hash of all that the product depends on. A seal with the same key can stand in for computing it."""
    source, venue, arm = task.source, task.venue, task.products[product]
    recipe: list[object] = [task.code["sha256"], venue.id, venue.listing_sha256]
    recipe += [task.episode.inputs, source.cropped, source.size, source.sensor, repr(source.reader)]
    recipe += [venue.inputs_sha256[task.number : task.number + 1], product, task.settings.threads]
    if arm is not None:
        owners = (f"arm {arm.name} ", "file ")
        own_models = {name: each for name, each in task.models.items() if f"{name} ".startswith(owners)}
        described = arm.model_dump(mode="json", exclude={"trained_on"})
        return digest([*recipe, described, own_models, arm.name in task.arms_with_error_bars])
    jepa = task.models["H-JEPA"] if product == "jepa" or task.settings.gate else None
    if product == "jepa":
        return digest([*recipe, jepa])
    return digest([*recipe, jepa, task.models.get("DepthSplat"), task.settings.model_dump(exclude={"jepa"})])


def _matching(folder: Path, task: Task, product: str) -> tuple[Record, bytes] | None:
    """The product's receipt and checked bytes, if `folder` holds it from the same recipe."""
    base = stem(task.episode_id, product)
    if not (path := folder / f"{base}.json").exists():
        return None
    receipt = decode(read_bytes(path), path)
    if receipt.get("key") != recipe_key(task, product):
        return None
    return receipt, read_sealed(folder / f"{base}.npz", str(receipt.get("sha256")))


def is_sealed(study: Study, task: Task, product: str) -> bool:
    """Whether the study has the product, or can copy it from an earlier one. Checks its hash either way."""
    if _matching(study.folder, task, product):
        return True
    arm = task.products[product]
    # Only what was made from pinned things is reused. Prediction files, for one, may have changed under their names.
    known = (task.source.seeds or task.venue.inputs_sha256) and not (arm and arm.predictions)
    for earlier in study.protocol.reuse if known else []:
        found = _matching(study.folder / Path(earlier).expanduser(), task, product)
        if found and not found[0].get("unpinned"):
            _write(study.folder, stem(task.episode_id, product), found[0] | {"reused_from": earlier}, found[1])
            return True
    return False


def seal_outcome(task: Task, outcome: Outcome) -> None:
    for name, product in outcome.products.items():
        receipt = {"key": recipe_key(task, name), "sha256": sha256(product.data), "device": task.device}
        facts = {"audit": outcome.audit} | {key: value for key, value in vars(product).items() if key != "data"}
        _write(task.folder, stem(task.episode_id, name), receipt | facts, product.data)


def _write(folder: Path, base: str, receipt: Record, data: bytes) -> None:
    """The receipt goes first and comes last, so a run that is killed never leaves one without its arrays."""
    (folder / f"{base}.json").unlink(missing_ok=True)
    write_bytes(folder / f"{base}.npz", data)
    write_bytes(folder / f"{base}.json", encode(receipt))


def seal_cohort(study: Study, cohort: str, failures: dict[str, str]) -> None:
    """Write the manifest of every episode but the failed ones, and put its hash in the journal."""
    files: dict[str, str] = {}
    failed = []
    for venue in study.venues(cohort):
        for episode_id in map(venue.episode_id, range(len(venue.episodes))):
            if episode_id in failures:
                failed.append({"episode": episode_id, "venue": venue.id, "cause": failures[episode_id]})
                continue
            for base in (stem(episode_id, product) for product in products_of(study.protocol)):
                receipt = read_bytes(study.folder / f"{base}.json")
                files |= {f"{base}.npz": decode(receipt, base)["sha256"], f"{base}.json": sha256(receipt)}
    file = f"audit/manifest.{cohort}.json"
    data = encode({"cohort": cohort, "files": files, "failures": failed})
    write_bytes(study.folder / file, data)
    study.journal.add("seal", cohort=cohort, file=file, sha256=sha256(data), amendments=len(study.records) - 1)


def standing_files(study: Study, cohort: str) -> Collection[str]:
    """Once any truth has been read, what was sealed before stands, whatever code is installed since."""
    if not (study.journal.all("open") and study.journal.all("seal", cohort=cohort)):
        return ()
    (sealed := SealedCohort(study, cohort)).check()
    return sealed.files


def has_manifest(study: Study, cohort: str) -> bool:
    """Whether the cohort is sealed. An amendment undoes that for cohorts whose truth is unread."""
    event = study.journal.last("seal", cohort=cohort)
    return event is not None and (event["amendments"] == len(study.records) - 1 or study.is_open(cohort))


class SealedCohort:
    """Reads a cohort's predictions, and checks each file against the manifest every time."""

    def __init__(self, study: Study, cohort: str) -> None:
        event = study.journal.last("seal", cohort=cohort)
        assert event is not None
        manifest = study.read_record(event)
        self._folder, self._products = study.folder, list(products_of(study.protocol))
        self.files: dict[str, str] = manifest["files"]
        self.failures: list[Record] = manifest["failures"]

    def read(self, file: str) -> bytes:
        return read_sealed(self._folder / file, self.files[file])

    def check(self) -> None:
        for file in self.files:
            self.read(file)

    def receipts(self) -> dict[str, Record]:
        """By "EPISODE.PRODUCT"."""
        return {Path(file).stem: decode(self.read(file), file) for file in self.files if file.endswith(".json")}

    def episodes(self, venue: Venue, products: Collection[str] | None = None) -> dict[int, list[Layers]]:
        """Each query's layers, for the venue's episodes that did not fail."""
        episodes = {}
        for number, episode in enumerate(venue.episodes):
            if f"{stem(venue.episode_id(number), 'state')}.npz" not in self.files:
                continue
            queries: list[Layers] = [{} for _ in episode.queries]
            for product in (each for each in self._products if products is None or each in products):
                unpacked(self.read(f"{stem(venue.episode_id(number), product)}.npz"), queries)
            episodes[number] = queries
        return episodes
