"""Watching what an episode reads. Frames are reported by their capture, and files by Python's audit hook."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from depthcast.captures.capture import Capture
from depthcast.scoring.entry_points import is_library
from depthcast.scoring.episodes import Episode
from depthcast.study.content import container_of
from depthcast.study.records import IntegrityError, Record

_watching: list["ReadAudit"] = []
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/")
_KERNEL_CACHES = (".nbi", ".nbc")


class ReadAudit:
    def __init__(self, scan: Capture, episode: Episode, label: str, truth_folder: Path) -> None:
        self._scan, self._episode, self._label = scan, episode, label
        self._truth_folder = os.path.realpath(truth_folder) + os.sep
        inputs = [str(file) for index in episode.inputs for file in scan.files(index)]
        queries = [str(file) for index in episode.queries for file in scan.files(index) if str(file) not in inputs]
        self._input_files = inputs
        self._barred = {os.path.realpath(file) for file in queries if Path(file).exists()}
        self._containers = {os.path.realpath(container_of(file)) for file in queries if not Path(file).exists()}
        self._frames: set[int] = set()
        self._leaks: list[str] = []
        self._read: set[str] = set()

    def bar_containers(self) -> None:
        """Once the inputs are in memory, nothing has a reason to open the video or archive that holds the queries."""
        self._barred |= self._containers

    def saw_frame(self, index: int) -> None:
        self._frames.add(int(index))
        if index in self._episode.queries:
            self._leaks.append(f"the query frame {self._scan.names[index]}")

    def saw_file(self, path: str, only_read: bool) -> None:
        if only_read and not path.startswith(_SYSTEM) and not path.endswith(_KERNEL_CACHES):
            self._read.add(path)
        if path in self._barred or path.startswith(self._truth_folder):
            self._leaks.append(path)

    def take_own_files(self) -> set[Path]:
        """The files that were read since the last call, but for those of libraries and of the system."""
        read, self._read = self._read, set()
        sources = (
            Path(source_from_cache(path) if Path(path).parent.name == "__pycache__" and path.endswith(".pyc") else path)
            for path in read
        )
        return {path for path in sources if path.is_file() and not is_library(path)}

    def require_clean(self) -> None:
        """Raised afterwards, not inside the read, where an arm's own `except` could swallow it."""
        if self._leaks:
            raise IntegrityError(
                f"Query image opened: the episode {self._label} read {self._leaks[0]}, which holds a query's image or "
                "depth. Nothing of it was sealed. An arm may use only the frames and cameras that it is given."
            )

    def record(self) -> Record:
        return {"frames": [self._scan.names[index] for index in sorted(self._frames)], "files": self._input_files}


@contextmanager
def audited(scan: Capture, episode: Episode, label: str, truth_folder: Path) -> Iterator[ReadAudit]:
    _install_hook()
    audit = ReadAudit(scan, episode, label, truth_folder)
    scan.on_read = audit.saw_frame
    _watching.append(audit)
    try:
        yield audit
    finally:
        _watching.remove(audit)
        scan.on_read = None
        audit.require_clean()


@cache
def _install_hook() -> None:
    """Once a process: a hook cannot be removed."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and _watching and isinstance(arguments[0], str | bytes | os.PathLike):
        for audit in _watching:
            audit.saw_file(os.path.realpath(os.fsdecode(arguments[0])), not arguments[2] & (os.O_WRONLY | os.O_RDWR))
