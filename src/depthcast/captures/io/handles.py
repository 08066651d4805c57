"""Files that stay open between frames."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class Handle:
    """Opens something on first use, lends it to one thread at a time, and closes it when it is forgotten.

    A forked or unpickled copy opens its own, because processes must not share a file position.
    """

    def __init__(self, opener: Callable[[], Any]) -> None:
        self._opener = opener
        self._locks: dict[int, threading.Lock] = {}
        self._opened: dict[int, Any] = {}

    def __reduce__(self) -> tuple[type, tuple[Callable[[], Any]]]:
        return Handle, (self._opener,)

    @contextmanager
    def held(self) -> Iterator[Any]:
        process = os.getpid()
        with self._locks.setdefault(process, threading.Lock()):
            if process not in self._opened:
                self._opened[process] = self._opener()
                weakref.finalize(self, _close, self._opened[process], process)
            yield self._opened[process]


def _close(opened: Any, owner: int) -> None:
    if os.getpid() == owner:
        opened.close()
