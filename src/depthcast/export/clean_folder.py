"""The folder of a cleaned data set. Its clean.json says what it is made from, and which files depthcast wrote."""

import io
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from depthcast.export.clean_frame import NORMALS, CleanedFrame
from depthcast.export.dataset import Entry, listing_files
from depthcast.export.folder import FolderRecord, earlier_record, in_the_way, own_files
from depthcast.support.atomic import write_bytes, write_json
from depthcast.support.errors import OutputError
from depthcast.support.guard import own_state, require_unread
from depthcast.support.locks import locked, sweep
from depthcast.version import __version__

RECORD_NAME = "clean.json"
FORMAT_VERSION = 2
MODEL = "the model"  # its key in `made_from`
_UNFINISHED = ".unfinished"  # holds the scene, and for each frame a part: its entry and its seed points
_LISTING = ["points.ply", "transforms.json"]
_FILE_KEYS = ("file_path", "depth_file_path", "depth_mask_path", "depth_error_path", "normal_file_path")


class Record(FolderRecord):
    format: Literal["depthcast-clean"]
    version: str = __version__
    capture: str = ""
    made_from: dict[str, Any] = Field({})  # a run goes on only if all of this is as it was
    frames: int = 0
    warnings: list[str] = Field([])
    finished: bool = False
    masks: Literal["observed", "masks"] = "observed"  # Brush takes a folder named masks for masks of the photos


@own_state()
def record_in(out: Path, source: Path) -> Record | None:
    """None for a new or empty folder. Its `files` are all that earlier runs set out to write."""
    if source.resolve().is_relative_to(out.resolve()):
        raise OutputError(f"{out} holds the capture {source}, which cleaning could destroy. Choose another --out.")
    if (record := earlier_record(out / RECORD_NAME, Record, FORMAT_VERSION)) is None:
        return None
    if record.format_version == 1:
        record.format_version, record.masks, record.files = FORMAT_VERSION, "masks", _files_of_version_1(out, record)
    entries = (_read_part(path)[0] for path in (out / _UNFINISHED).glob("*.npz"))
    names = {*record.files, *(entry[key] for entry in entries for key in _FILE_KEYS)}
    record.files = sorted(name for name in names if not Path(name).anchor and ".." not in Path(name).parts)
    return record


def _files_of_version_1(out: Path, record: Record) -> list[str]:
    """It has no list. A finished one names its files in transforms.json; a frame that was begun has its normals."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        entries = json.loads((out / "transforms.json").read_bytes())["frames"]
        ours = [entry for entry in entries if Path(entry["file_path"]).stem == Path(entry.get(_FILE_KEYS[3], "")).stem]
        return _LISTING + [entry[key] for entry in ours for key in _FILE_KEYS]
    stems = [path.stem for path in (out / NORMALS).glob("[0-9]" * 6 + ".png")]
    folders = ("images", "depth", "masks", "errors", NORMALS)
    found = (path for stem in stems for folder in folders for path in (out / folder).glob(f"{stem}.???"))
    return _LISTING + [path.relative_to(out).as_posix() for path in found]


@dataclass
class CleanFolder:
    """A file is recorded before it is written, and is never written twice. So what exists is done."""

    out: Path
    record: Record

    @property
    def scene_path(self) -> Path:
        return self.out / _UNFINISHED / "scene.depthcast"

    def frames_to_do(self, indices: list[int]) -> list[int]:
        lacking = {Path(name).stem for name in self._missing(self.record.files)}
        needs_parts = self._missing(_LISTING) or not self.record.finished
        return [i for i in indices if f"{i:06d}" in lacking or (needs_parts and not self._part(i).exists())]

    def takes_another_model(self) -> bool:
        """An upgrade may bring one. It can go on from a stopped run, but not mend a frame that the old one wrote."""
        return not (self.record.finished and self._missing(self.record.files))

    def drop_begun_frames(self) -> None:
        """So that a frame's depth and its error bars come from one model."""
        if not self.record.finished:
            stems = {Path(name).stem for name in self.record.files if name not in _LISTING}
            begun = {f"{index:06d}" for index in self.frames_to_do(sorted(map(int, stems)))}
            require_unread(files := own_files(self.out, (n for n in self.record.files if Path(n).stem in begun)))
            for path in files:
                path.unlink()

    def add(self, index: int, frame: CleanedFrame) -> None:
        for name in frame.files:
            if os.path.lexists(self.out / name) and name not in self.record.files:
                raise in_the_way(self.out / name)
        np.savez(part := io.BytesIO(), entry=json.dumps(frame.entry), points_m=frame.points_m, colors=frame.colors)
        write_bytes(self._part(index), part.getvalue())
        self._write_missing(frame.files)
        self.record.files += frame.files

    def finish(self, indices: list[int], warnings: list[str]) -> None:
        if self._missing(_LISTING):
            entries, points_m, colors = zip(*(_read_part(self._part(index)) for index in indices), strict=True)
            self._write_missing(listing_files(list(entries), np.concatenate(points_m), np.concatenate(colors)))
        if not (record := self.record).finished:
            record.frames, record.warnings, record.finished = len(indices), warnings, True
            record.files = sorted(set(record.files))
            self.save()

    def save(self) -> None:
        write_json(self.out / RECORD_NAME, self.record.model_dump())

    def _part(self, index: int) -> Path:
        return self.out / _UNFINISHED / f"{index:06d}.npz"

    def _missing(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not (self.out / name).exists()]

    def _write_missing(self, files: Mapping[str, bytes]) -> None:
        for name in self._missing(files):
            write_bytes(self.out / name, files[name])


@contextmanager
def held(out: Path) -> Iterator[None]:
    """Keeps other runs out. A run that wrote nothing leaves no folder."""
    is_new = not out.exists()
    try:
        with locked(out / RECORD_NAME):
            yield
    finally:
        with suppress(OSError):
            if is_new:
                out.rmdir()


@contextmanager
def opened(out: Path, source: Path, made_from: dict[str, Any], overwrite: bool) -> Iterator[CleanFolder]:
    """A held folder, with an earlier run's work in it or with none. It is tidied if the block ends well."""
    record = record_in(out, source)
    if record and not overwrite:
        folder = CleanFolder(out, record)
        differing = [key for key, value in made_from.items() if record.made_from.get(key) != value]
        if differing == [MODEL] and record.version != __version__ and folder.takes_another_model():
            folder.drop_begun_frames()
        elif differing:
            raise OutputError(
                f"{out} comes from a run that differs in: {', '.join(differing)}. "
                "Choose another --out, or pass --overwrite to start again."
            )
    else:
        if record:
            _empty(CleanFolder(out, record))
        new = {"format": "depthcast-clean", "format_version": FORMAT_VERSION, "files": _LISTING}
        folder = CleanFolder(out, Record.model_validate(new | {"capture": str(source), "made_from": made_from}))
        folder.save()
    yield folder
    shutil.rmtree(out / _UNFINISHED, ignore_errors=True)
    for inner in {out, *((out / name).parent for name in folder.record.files)}:
        sweep(inner)


def _empty(folder: CleanFolder) -> None:
    out, record = folder.out, folder.record
    require_unread(files := own_files(out, record.files))
    for path in {out / name for name in record.files}.difference(files):
        if os.path.lexists(path):  # behind a link of the user's
            raise in_the_way(path)
    record.made_from, record.finished = {}, False
    folder.save()  # so that, after a kill from here on, no run takes the old files for its own
    shutil.rmtree(out / _UNFINISHED, ignore_errors=True)
    for path in files:
        path.unlink()
    for inner in {path.parent for path in files}:
        with suppress(OSError):  # it holds someone else's files
            inner.rmdir()


def _read_part(path: Path) -> tuple[Entry, np.ndarray, np.ndarray]:
    with np.load(path) as part:
        return json.loads(str(part["entry"])), part["points_m"], part["colors"]
