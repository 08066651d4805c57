"""A whole capture as a cleaned data set. A run that is stopped goes on from the last frame that it finished."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from depthcast.captures import load
from depthcast.captures.capture import Capture
from depthcast.check.quick import capture_warnings
from depthcast.export import clean_folder
from depthcast.export.clean_frame import cleaned_frame
from depthcast.methods.clean.model import CleanModel
from depthcast.scene.fitting import fit, load_scene
from depthcast.scene.scene import Scene
from depthcast.support.errors import DepthcastError, InputError, unwritable
from depthcast.support.guard import guarded

SEED_POINTS = 300_000
_FITTING_SHARE = 0.1  # of the progress bar
Report = Callable[[str, float], None]


@dataclass(frozen=True)
class Job:
    capture: Path
    out: Path
    reader: dict[str, Any]
    every: int
    max_error: float
    overwrite: bool
    warnings: list[str] | None = None  # those of the check, if `preview` could run it


@dataclass
class Outcome:
    warnings: list[str] | None = None
    error: str | None = None
    frames: int = 0
    reused: int = 0  # of those frames, how many an earlier run had finished
    folders_read: set[Path] = field(default_factory=set)  # where the capture's files really lie


def preview(job: Job) -> Outcome:
    """What can be said of a job in moments. Poses that are still to be refined or tracked cannot be checked yet."""
    outcome = Outcome()
    with guarded() as guard, _errors_into(outcome, job):
        clean_folder.record_in(job.out, job.capture)
        if job.reader.get("poses", "stored") == "stored":
            _frames_to_clean(capture := load(job.capture, **job.reader), job)
            outcome.warnings = _warnings(capture)
        else:
            declare_files(job.capture, job.reader)
    outcome.folders_read = {Path(path).resolve().parent for path in guard.inputs.paths}
    return outcome


def declare_files(path: Path, reader: dict[str, Any]) -> None:
    """Tell the guard of a capture's files, without refining or tracking. It may have no stored poses."""
    with suppress(InputError):
        load(path, **{name: value for name, value in reader.items() if name != "poses"})


def run(job: Job, report: Report = lambda *_: None, warn: Callable[..., None] = lambda *_: None) -> Outcome:
    outcome = Outcome()
    with guarded(), _errors_into(outcome, job), clean_folder.held(job.out):
        capture = load(job.capture, **job.reader, progress=lambda doing, _: report(doing, 0))
        indices = _frames_to_clean(capture, job)
        with clean_folder.opened(job.out, job.capture, _made_from(capture, job), job.overwrite) as folder:
            to_do, warnings = folder.frames_to_do(indices), folder.record.warnings
            if to_do or not folder.record.finished:
                warn(*(warnings := _warnings(capture) if job.warnings is None else job.warnings))
                scene = _scene(capture, folder.scene_path, report)
                warn(*(warnings := list(dict.fromkeys(warnings + scene.warnings))))
                seed_points, masks = SEED_POINTS // len(indices) + 1, folder.record.masks
                for done, index in enumerate(to_do, len(indices) - len(to_do)):
                    share = _FITTING_SHARE + (1 - _FITTING_SHARE) * done / len(indices)
                    report(f"Cleaning {done + 1:,} of {len(indices):,}", share)
                    frame, photo = capture[index], capture.photo_bytes(index)
                    folder.add(index, cleaned_frame(index, scene, frame, photo, job.max_error, seed_points, masks))
            folder.finish(indices, warnings)
        outcome = Outcome(warnings, frames=len(indices), reused=len(indices) - len(to_do))
    return outcome


@contextmanager
def _errors_into(outcome: Outcome, job: Job) -> Iterator[None]:
    """Bad input ends in the outcome's error, so that it does not stop the other captures."""
    try:
        yield
    except DepthcastError as error:
        outcome.error = str(error)
    except OSError as error:
        outcome.error = str(unwritable(job.out, error))


def _warnings(capture: Capture) -> list[str]:
    lacking = int((~capture.has_color).sum())
    left_out = f"Frames with no photo are left out of the data set: {lacking:,} of {len(capture):,}."
    return capture_warnings(capture) + [left_out] * bool(lacking)


def _frames_to_clean(capture: Capture, job: Job) -> list[int]:
    if not capture.has_color.any():
        raise InputError(
            f"{job.capture} has no photos, and a data set needs them. `depthcast check` shows what was found; "
            "`depthcast export` writes depth alone."
        )
    return np.flatnonzero(capture.has_color)[:: job.every].tolist()


def _made_from(capture: Capture, job: Job) -> dict[str, Any]:
    """The images are known by their sizes and times, since hashing them would mean reading them all."""
    stamps = []
    for name in dict.fromkeys(file for index in range(len(capture)) for file in capture.files(index)):
        for path in (name, name.rpartition("!")[0]):  # the second is an archive, a video or a bag
            with suppress(OSError):
                stamps.append(((status := Path(path).stat()).st_size, int(status.st_mtime)))
                break
    lenses = [capture.camera(index).K.tolist() for index in (0, -1)]
    poses = (capture.poses.round(4) + 0.0).tolist()
    return {
        "the capture's frames": hashlib.sha256(json.dumps([capture.names, poses, lenses, stamps]).encode()).hexdigest(),
        "reader options": job.reader,
        "--every": job.every,
        "--max-error": str(job.max_error),
        clean_folder.MODEL: CleanModel.load().sha256,
    }


def _scene(capture: Capture, path: Path, report: Report) -> Scene:
    """Always as read back from its file, so that a resumed run writes what an unbroken one would."""
    if not path.exists():
        fit(capture, progress=lambda done, total: report("Fitting", _FITTING_SHARE * done / total)).save(path)
    return load_scene(path)
