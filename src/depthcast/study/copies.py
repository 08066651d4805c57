"""What the lock writes for people and their own programs. No result is computed from it, but `verify` checks it."""

import io
import zipfile
from pathlib import Path

from depthcast.export.episode_inputs import camera_record, episode_files
from depthcast.study.cohorts import reopen
from depthcast.study.content import file_sha256
from depthcast.study.folder import SOURCE, Study
from depthcast.study.producers import read_inputs
from depthcast.study.provenance import arm_files, listed_files
from depthcast.study.records import IntegrityError, Record, decode, encode, read_bytes, read_sealed, sha256
from depthcast.study.seals import tasks_of
from depthcast.study.sources import query_camera
from depthcast.study.tasks import Task
from depthcast.support.atomic import write_bytes

_TEXT, _EPISODES, _MANIFEST = "audit/protocol.locked.toml", "episodes.json", "audit/copies.json"


def write_copies(study: Study) -> None:
    write_bytes(study.folder / _TEXT, study.text.encode())
    episodes = []
    for cohort in study.scored:
        source = study.protocol.source_of(cohort)
        for venue in study.venues(cohort):
            scan = reopen(source, study.folder, venue)
            for number, episode in enumerate(venue.episodes):
                where = {"cohort": cohort, "venue": venue.id, "source": source.name, "scan": venue.location}
                queries = [camera_record(query_camera(scan, source, index)) for index in episode.queries]
                episodes.append({"id": venue.episode_id(number), **where, "inputs": episode.inputs, "queries": queries})
    write_bytes(study.folder / _EPISODES, encode({"episodes": episodes}))
    files = _manifest(study) | {_EPISODES: file_sha256(study.folder / _EPISODES)}
    if any(arm.entry_point for arm in study.protocol.arms):
        write_bytes(study.folder / (file := SOURCE.format(len(study.records) - 1)), data := _arms_source(study))
        files[file] = sha256(data)
    for cohort in study.scored if any(arm.predictions for arm in study.protocol.arms) else ():
        for task in tasks_of(study, cohort):
            listing = f"inputs/{task.episode_id}/episode.json"
            if listing not in files or not (study.folder / listing).exists():
                files |= export_inputs(task, "inputs")
    write_bytes(study.folder / _MANIFEST, data := encode({"files": files}))
    study.journal.add("copies", file=_MANIFEST, sha256=sha256(data))


def _arms_source(study: Study) -> bytes:
    """A zip with a folder for each function: its modules, and those among the files that the protocol lists."""
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for arm in (arm for arm in study.protocol.arms if arm.entry_point):
            pinned = listed_files(study.protocol.files, study.folder) | arm_files(arm, study.folder)
            modules = {
                "/".join(
                    part for part in (Path(name or root.name) / file.relative_to(root)).parts if part.strip("./")
                ): file
                for name, root in pinned.items()
                for file in (root, *root.rglob("*.py"))
                if file.suffix == ".py" and file.is_file()
            }
            for name, file in sorted(modules.items()):
                archive.write(file, f"{arm.name}/{name}")
    return packed.getvalue()


def export_inputs(task: Task, folder: str) -> dict[str, str]:
    """Write the episode's folder below `folder`, and return the hash of each file."""
    inputs, hashes = read_inputs(task, reopen(task.source, task.folder, task.venue)), {}
    for name, data in episode_files(inputs.frames, inputs.cameras).items():
        write_bytes(task.folder / (file := f"{folder}/{task.episode_id}/{name}"), data)
        hashes[file] = sha256(data)
    return hashes


def check_copies(study: Study) -> str:
    """A line for `verify`. A copy that was deleted misleads nobody, and inputs are large."""
    files = _manifest(study) | {_TEXT: sha256(study.text.encode())}
    present = [file for file in files if (study.folder / file).exists()]
    for file in present:
        read_sealed(study.folder / file, files[file])
    if _EPISODES not in files and (path := study.folder / _EPISODES).exists():  # 0.1.0 sealed no copies
        listed = [(each.get("id"), each.get("inputs")) for each in decode(read_bytes(path), path).get("episodes", [])]
        tasks = [task for cohort in study.scored for task in tasks_of(study, cohort)]
        if listed != [(task.episode_id, list(task.episode.inputs)) for task in tasks]:
            raise IntegrityError(f"Broken seal: {path} does not list the locked episodes. Restore it from a copy.")
    if deleted := sorted(files.keys() - set(present)):
        return f"note  {len(deleted)} of the lock's {len(files)} copies are missing, such as {deleted[0]}."
    return (
        f"ok    The {len(files)} copies of the protocol, the episodes, their inputs and the arms' source are unedited."
    )


def _manifest(study: Study) -> Record:
    return study.read_record(event)["files"] if (event := study.journal.last("copies")) else {}
