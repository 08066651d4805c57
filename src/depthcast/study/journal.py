"""A study's log of events, in order. Each line holds the hash of the one before, so an edit shows."""

import copy
from pathlib import Path
from typing import Any

from depthcast.study.records import IntegrityError, Record, append_line, decode, read_lines, sha256


class Journal:
    def __init__(self, path: Path) -> None:
        self._path, self._head = path, ""
        self.events: list[Record] = []
        for number, line in enumerate(read_lines(path), 1):
            event = decode(line, f"Line {number} of {path}")
            if event.get("previous") != self._head:
                raise IntegrityError(
                    f"Edited journal: line {number} of {path} does not follow from the line before it. "
                    "Restore the file from a copy, or start a new study."
                )
            self._keep(line)

    def add(self, event: str, **facts: Any) -> None:
        # Reads are many, and the "open" event before them is the one that must outlive a power cut.
        self._keep(append_line(self._path, {"event": event, **facts, "previous": self._head}, sync=event != "read"))

    def all(self, event: str, **facts: Any) -> list[Record]:
        return [each for each in self.events if each["event"] == event and facts.items() <= each.items()]

    def last(self, event: str, **facts: Any) -> Record | None:
        return next(reversed(self.all(event, **facts)), None)

    def until(self, event: Record) -> "Journal":
        """As it stood after that event. Only for reading."""
        earlier = copy.copy(self)
        earlier.events = self.events[: self.events.index(event) + 1]
        return earlier

    def _keep(self, line: bytes) -> None:
        self.events.append(decode(line, self._path))
        self._head = sha256(line)
