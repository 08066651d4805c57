"""Slow things, made once and only when asked for, while the page goes on answering."""

from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Generic, TypeVar

Made = TypeVar("Made")
Report = Callable[[str, float], None]  # what is being done, and the share of the whole that is done


class NotReady(Exception):
    """Ask again when woken."""


class Workshop:
    def __init__(self, wake: Callable[..., None]) -> None:
        self.jobs: dict[str, tuple[str, float | None]] = {}  # each one under way, and its last report
        self.wake, self._threads, self._closed = wake, ThreadPoolExecutor(), False

    def start(self, name: str, make: Callable[[Report], Made]) -> Future[Made]:
        def report(doing: str, share: float) -> None:
            if self._closed:
                raise CancelledError
            self.jobs[name] = doing, share

        def finish(_: Future[Made]) -> None:
            del self.jobs[name]
            self.wake()

        self.jobs[name] = f"Making the {name}", None
        future = self._threads.submit(make, report)
        future.add_done_callback(finish)
        return future

    def close(self) -> None:
        """Each job ends at its next report of progress."""
        self._closed = True
        self._threads.shutdown(cancel_futures=True)


class Order(Generic[Made]):
    def __init__(self, workshop: Workshop, name: str, make: Callable[[Report], Made]) -> None:
        self._start, self._wake = lambda: workshop.start(name, make), workshop.wake
        self._future: Future[Made] | None = None
        self._draft: Made | None = None

    def offer(self, draft: Made) -> None:
        """For `make` to call: something to show in the meantime."""
        self._draft = draft
        self._wake()

    @property
    def edition(self) -> object:
        """Changes whenever `get` has news."""
        return self._future if self._future and self._future.done() else self._draft

    def get(self) -> Made:
        """Raises `NotReady` until there is a draft at least, and its own error if it cannot be made."""
        self._future = self._future or self._start()
        if self._future.done():
            self._draft = None
            return self._future.result()
        if self._draft is None:
            raise NotReady
        return self._draft
