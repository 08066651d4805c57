"""The guard on a command's outputs: no file that the command reads is replaced or deleted.

Files are told apart by device and inode, so links and other spellings of a path count. Python's audit hook reports each
file that is opened, and `reading` adds those that will be read later, or by compiled code. Outside `guarded`, as when
depthcast is used as a library, nothing is watched.
"""

import hashlib
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from depthcast.support.errors import OutputError, unwritable
from depthcast.support.locks import sweep

# Beside outputs that lie inside a capture: {"format_version": 1, "sha256": {name: hash}}.
WRITTEN_NAME = ".depthcast-written.json"
_Identity = tuple[int, int]  # device and inode
_Stamp = tuple[int, int]  # size and time


def _identity(path: str | Path) -> _Identity | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _stamp(path: Path) -> _Stamp | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None


@dataclass
class _Files:
    """Paths, which are looked up on disk only if something is about to be replaced."""

    paths: set[str] = field(default_factory=set)
    _pending: list[str] = field(default_factory=list)
    _by_identity: dict[_Identity | None, str] = field(default_factory=dict)

    def add(self, path: str) -> None:
        if path not in self.paths:
            self.paths.add(path)
            self._pending.append(path)

    def require_apart_from(self, targets: Iterable[Path]) -> None:
        for target in targets:
            if (identity := _identity(target)) is None:
                continue
            self._by_identity |= {_identity(path): path for path in self._pending}
            self._pending.clear()
            if (path := self._by_identity.get(identity)) and _identity(path) == identity:  # inodes are reused
                alias = "" if Path(path) == target.absolute() else f" (as {path})"
                raise OutputError(
                    f"{target} is an input of this command{alias}, so not even --overwrite replaces it. "
                    "Choose another place for the output."
                )


@dataclass
class Guard:
    inputs: _Files = field(default_factory=_Files)
    opened: _Files = field(default_factory=_Files)  # these include a run's own state, which it may write again
    captures: set[Path] = field(default_factory=set)  # folders
    claims: dict[Path, _Stamp | None] = field(default_factory=dict)  # what is there, until the first write
    swept: set[Path] = field(default_factory=set)

    def require_claims_free(self) -> None:
        self.inputs.require_apart_from(self.claims)
        self.opened.require_apart_from(self.claims)
        for path, stamp in self.claims.items():
            if _stamp(path) not in (stamp, None):
                raise OutputError(f"Another program wrote {path} while this command ran. Choose another path.")
            # A capture holds more than one run reads of it: other poses, test frames, the phone's own mesh.
            if stamp and (capture := self.capture_around(path)) and _written(path).get(path.name) != _sha256(path):
                raise OutputError(
                    f"{path} is part of the capture {capture}, so not even --overwrite replaces it. "
                    "Choose another path, or delete the file yourself."
                )

    def capture_around(self, path: Path) -> Path | None:
        folders = (*path.parents, *path.parent.resolve().joinpath(path.name).parents) if self.captures else ()
        return next((folder for folder in folders if folder.resolve() in self.captures), None)


_guard: ContextVar[Guard | None] = ContextVar("guard", default=None)


@contextmanager
def guarded() -> Iterator[Guard]:
    """Around a command, or a job in a worker."""
    _watch_opens()
    token = _guard.set(guard := Guard())
    try:
        yield guard
    finally:
        _guard.reset(token)


def reading(source: str | os.PathLike[str], files: Iterable[str] = ()) -> None:
    """Declare an input: a file or a capture's folder, and files that it names. These may be "container!member"."""
    if guard := _guard.get():
        for name in (os.path.expanduser(source), *files):
            name = os.path.abspath(name)
            while name:
                guard.inputs.add(name)
                name = name.rpartition("!")[0]
        if os.path.isdir(folder := os.path.expanduser(source)):
            guard.captures.add(Path(folder).resolve())
        guard.require_claims_free()


def claim(path: Path, overwrite: bool) -> None:
    """Refuse now, before any computing, a file that could not or must not be written later."""
    try:
        if path.exists() and not path.is_file():
            raise OutputError(f"{path} is a folder or a device. Give the name of a file to write.")
        if os.path.lexists(path) and not overwrite:
            raise OutputError(f"{path} already exists. Choose another path, or pass --overwrite.")
        parent = next(folder for folder in path.absolute().parents if folder.exists())
    except OSError as error:
        raise unwritable(path, error) from None
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise OutputError(f"{path} cannot be written, since {parent} is not a writable folder. Choose another path.")
    if guard := _guard.get():
        if _place(path) in map(_place, guard.claims):
            raise OutputError(f"{path} would be written twice by this command. Give each output its own path.")
        guard.claims[_absolute(path)] = _stamp(path)
        guard.require_claims_free()


def require_unread(paths: list[Path]) -> None:
    """Before an earlier run's files are deleted."""
    if guard := _guard.get():
        guard.inputs.require_apart_from(paths)
        guard.opened.require_apart_from(paths)


@contextmanager
def own_state() -> Iterator[None]:
    """What is opened in this block is the command's own record of an earlier run, and no input."""
    token = _guard.set(None)
    try:
        yield
    finally:
        _guard.reset(token)


@contextmanager
def replacing(path: Path) -> Iterator[None]:
    """Around the step that puts a new file at `path`."""
    if (guard := _guard.get()) is None:
        yield
        return
    guard.inputs.require_apart_from([path])
    guard.require_claims_free()
    yield
    if (path := _absolute(path)) in guard.claims:
        del guard.claims[path]
        if guard.capture_around(path):
            record = {"format_version": 1, "sha256": _written(path) | {path.name: _sha256(path)}}
            (path.parent / WRITTEN_NAME).write_text(json.dumps(record, indent=1) + "\n")
    if path.parent not in guard.swept:
        guard.swept.add(path.parent)
        sweep(path.parent)


def _absolute(path: Path) -> Path:
    return path.parent.resolve() / path.name if ".." in path.parts else path.absolute()


def _place(path: Path) -> str:
    return str(path.parent.resolve() / path.name).casefold()


def _written(path: Path) -> dict[str, str]:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return dict(json.loads((path.parent / WRITTEN_NAME).read_bytes())["sha256"])
    return {}


def _sha256(path: Path) -> str:
    with suppress(OSError), own_state(), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


@cache
def _watch_opens() -> None:
    """Once a process, since a hook cannot be removed."""

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (guard := _guard.get()):
            path, _, flags = arguments
            if not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_CREAT):
                with suppress(OSError):  # the working folder may be gone
                    guard.opened.add(os.path.abspath(os.fsdecode(path)))
                if any(guard.claims.values()):  # now, and not when hours of work are to be saved
                    guard.opened.require_apart_from(guard.claims)

    sys.addaudithook(on_event)
