"""Sealed predictions. A product has a receipt with its hash, and a cohort has a manifest of all its files' hashes."""

import time
from collections.abc import Collection, Iterator
from pathlib import Path

from depthcast.methods.published.shared_run import Layers
from depthcast.study.cohorts import Venue
from depthcast.study.folder import Study
from depthcast.study.producers import unpacked
from depthcast.study.protocol import Protocol
from depthcast.study.records import Record, decode, digest, encode, read_bytes, read_sealed, sha256
from depthcast.study.tasks import Outcome, Task, products_of
from depthcast.support.atomic import write_bytes


def tasks_of(study: Study, cohort: str) -> list[Task]:
    common = (study.folder, study.protocol, study.code, study.models, cohort, study.protocol.source_of(cohort))
    return [
        Task(*common, venue, number, products_of(study.protocol), study.restarts)
        for venue in study.venues(cohort)
        for number in range(len(venue.episodes))
    ]


def stem(episode_id: str, product: str) -> str:
    """A product's path in the study, less ".npz" for its arrays or ".json" for its receipt."""
    return f"sealed/{episode_id}.{product}"


def recipe_key(task: Task, product: str) -> str:
    """A hash of all that the product depends on. A seal with the same key can stand in for computing it."""
    source, venue, arm, settings = task.source, task.venue, task.products[product], task.protocol.settings
    recipe: list[object] = [task.code["sha256"], venue.id, venue.listing_sha256]
    recipe += [task.episode.inputs, source.cropped, source.size, source.sensor, repr(source.reader)]
    recipe += [venue.inputs_sha256[task.number : task.number + 1], product, settings.threads]
    if arm is not None:
        owners = (f"arm {arm.name} ", "file ")
        own_models = {name: each for name, each in task.models.items() if f"{name} ".startswith(owners)}
        described = arm.model_dump(mode="json", exclude={"trained_on"})
        anew = [name for name in task.restarts if name == arm.name]
        return digest([*recipe, described, own_models, arm.name in task.protocol.arms_with_error_bars, *anew])
    jepa = task.models["H-JEPA"] if product == "jepa" or settings.gate else None
    if product == "jepa":
        return digest([*recipe, jepa])
    encoder = [task.models.get(name) for name in ("DepthSplat", "DINOv2")]
    return digest([*recipe, jepa, encoder, settings.model_dump(exclude={"jepa"})])


def receipt_of(folder: Path, task: Task, product: str) -> Record | None:
    """If `folder` holds the product from the same recipe."""
    if not (path := folder / f"{stem(task.episode_id, product)}.json").exists():
        return None
    receipt = decode(read_bytes(path), path)
    return receipt if receipt.get("key") == recipe_key(task, product) else None


def data_of(folder: Path, task: Task, product: str, receipt: Record) -> bytes:
    return read_sealed(folder / f"{stem(task.episode_id, product)}.npz", str(receipt.get("sha256")))


def is_sealed(task: Task, product: str) -> bool:
    """Checks its hash too."""
    return bool((receipt := receipt_of(task.folder, task, product)) and data_of(task.folder, task, product, receipt))


def missing_reuse(protocol: Protocol, folder: Path) -> Iterator[str]:
    for earlier in protocol.reuse:
        if not (folder / Path(earlier).expanduser() / "audit/lock.json").is_file():
            yield f"reuse names {earlier}, where there is no locked study."


def reused(task: Task, product: str) -> bool:
    """Copy the product from an earlier study, if one has it."""
    arm = task.products[product]
    # Only what was made from pinned things is reused. Prediction files, for one, may have changed under their names.
    known = (task.source.seeds or task.venue.inputs_sha256) and not (arm and arm.predictions)
    for earlier in task.protocol.reuse if known else []:
        receipt = receipt_of(folder := task.folder / Path(earlier).expanduser(), task, product)
        if receipt and not receipt.get("unpinned"):
            data = data_of(folder, task, product, receipt)
            _write(task.folder, stem(task.episode_id, product), receipt | {"reused_from": earlier}, data)
            return True
    return False


def seal_outcome(task: Task, outcome: Outcome) -> None:
    for name, product in outcome.products.items():
        receipt = {"key": recipe_key(task, name), "sha256": sha256(product.data), "device": task.device}
        facts = {"run_id": task.run_id, "time_s": time.time(), "audit": outcome.audit}
        facts |= {key: value for key, value in vars(product).items() if key != "data"}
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
    if not (study.has_read and study.journal.all("seal", cohort=cohort)):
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
