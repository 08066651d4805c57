"""What the lock writes for people and their own programs. No result is computed from it, but `verify` checks it."""

from depthcast.export.episode_inputs import camera_record, episode_files
from depthcast.study.cohorts import reopen
from depthcast.study.content import file_sha256
from depthcast.study.folder import Study
from depthcast.study.producers import Task, read_inputs
from depthcast.study.records import IntegrityError, Record, decode, encode, read_bytes, read_sealed, sha256
from depthcast.study.seals import tasks_of
from depthcast.study.sources import query_camera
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
    for cohort in study.scored if any(arm.predictions for arm in study.protocol.arms) else ():
        for task in tasks_of(study, cohort):
            listing = f"inputs/{task.episode_id}/episode.json"
            if listing not in files or not (study.folder / listing).exists():
                files |= export_inputs(task, "inputs")
    write_bytes(study.folder / _MANIFEST, data := encode({"files": files}))
    study.journal.add("copies", file=_MANIFEST, sha256=sha256(data))


def export_inputs(task: Task, folder: str) -> dict[str, str]:
    """Write the episode's folder below `folder`, and return the hash of each file."""
    inputs, hashes = read_inputs(task, reopen(task.source, task.folder, task.venue)), {}
    for name, data in episode_files(inputs.frames, inputs.cameras).items():
        write_bytes(task.folder / (file := f"{folder}/{task.episode_id}/{name}"), data)
        hashes[file] = sha256(data)
    return hashes


def check_copies(study: Study) -> int:
    """The number of copies that are there. One that was deleted misleads nobody."""
    files = _manifest(study) | {_TEXT: sha256(study.text.encode())}
    present = [file for file in files if (study.folder / file).exists()]
    for file in present:
        read_sealed(study.folder / file, files[file])
    if _EPISODES not in files and (path := study.folder / _EPISODES).exists():  # 0.1.0 sealed no copies
        listed = [(each.get("id"), each.get("inputs")) for each in decode(read_bytes(path), path).get("episodes", [])]
        tasks = [task for cohort in study.scored for task in tasks_of(study, cohort)]
        if listed != [(task.episode_id, list(task.episode.inputs)) for task in tasks]:
            raise IntegrityError(f"Broken seal: {path} does not list the locked episodes. Restore it from a copy.")
    return len(present)


def _manifest(study: Study) -> Record:
    return study.read_record(event)["files"] if (event := study.journal.last("copies")) else {}
