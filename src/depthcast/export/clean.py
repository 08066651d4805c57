"""A whole capture as a cleaned data set. A run that is stopped goes on from the last frame that it finished."""

import hashlib
import io
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from depthcast.captures import load
from depthcast.captures.capture import Capture
from depthcast.check.quick import capture_warnings
from depthcast.export import clean_folder
from depthcast.export.clean_frame import write_cleaned
from depthcast.export.dataset import write_transforms
from depthcast.methods.clean.model import load_clean_model
from depthcast.scene.scene import Scene, fit, load_scene
from depthcast.support.atomic import unwritable, write_bytes
from depthcast.support.errors import DepthcastError, InputError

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


def preview(job: Job) -> Outcome:
    """What can be said of a job in moments. Poses that are still to be refined or tracked cannot be checked yet."""
    try:
        clean_folder.earlier_record(job.out, job.capture)
        if job.reader.get("poses", "stored") != "stored":
            return Outcome()
        capture = load(job.capture, **job.reader)
        _frames_to_clean(capture, job)
        return Outcome(_warnings(capture))
    except DepthcastError as error:
        return Outcome(error=str(error))
    except OSError as error:
        return Outcome(error=str(unwritable(job.out, error)))


def run(job: Job, report: Report = lambda *_: None, warn: Callable[..., None] = lambda *_: None) -> Outcome:
    """Bad input ends in the outcome's error, so that it does not stop the other captures."""
    try:
        return _run(job, report, warn)
    except DepthcastError as error:
        return Outcome(error=str(error))
    except OSError as error:
        return Outcome(error=str(unwritable(job.out, error)))


def _run(job: Job, report: Report, warn: Callable[..., None]) -> Outcome:
    capture = load(job.capture, **job.reader, progress=lambda doing, _: report(doing, 0))
    indices = _frames_to_clean(capture, job)
    record = clean_folder.begin(job.out, job.capture, _made_from(capture, job), job.overwrite)
    if record.finished:
        clean_folder.tidy(job.out)
        return Outcome(record.warnings, frames=record.frames, reused=record.frames)
    warn(*(warnings := _warnings(capture) if job.warnings is None else job.warnings))
    scene = _scene(capture, job.out / clean_folder.UNFINISHED / "scene.depthcast", report)
    warn(*(warnings := list(dict.fromkeys(warnings + scene.warnings))))

    # Files are numbered as `check` numbers the frames. A frame's part is written last, and so marks it as done.
    parts = {index: job.out / clean_folder.UNFINISHED / f"{index:06d}.npz" for index in indices}
    reused, seed_points = sum(part.exists() for part in parts.values()), SEED_POINTS // len(indices) + 1
    for done, (index, part) in enumerate(parts.items()):
        if not part.exists():
            share = _FITTING_SHARE + (1 - _FITTING_SHARE) * done / len(parts)
            report(f"Cleaning {done + 1:,} of {len(parts):,}", share)
            frame, photo_file = capture[index], capture.photo_bytes(index)
            _save_part(part, *write_cleaned(job.out, index, scene, frame, photo_file, job.max_error, seed_points))
    entries, points_m, colors = zip(*map(_read_part, parts.values()), strict=True)
    write_transforms(job.out, list(entries), np.concatenate(points_m), np.concatenate(colors))
    record.frames, record.warnings, record.finished = len(parts), warnings, True
    clean_folder.save(job.out, record)
    clean_folder.tidy(job.out)
    return Outcome(warnings, frames=len(parts), reused=reused)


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
        "the model": load_clean_model().sha256,
    }


def _scene(capture: Capture, path: Path, report: Report) -> Scene:
    """Always as read back from its file, so that a resumed run writes what an unbroken one would."""
    if not path.exists():
        fit(capture, progress=lambda done, total: report("Fitting", _FITTING_SHARE * done / total)).save(path)
    return load_scene(path)


def _save_part(path: Path, entry: dict[str, Any], points_m: np.ndarray, colors: np.ndarray) -> None:
    np.savez(file := io.BytesIO(), entry=json.dumps(entry), points_m=points_m, colors=colors)
    write_bytes(path, file.getvalue())


def _read_part(path: Path) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
    with np.load(path) as part:
        return json.loads(str(part["entry"])), part["points_m"], part["colors"]
