"""Threads for kernels that release the GIL."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

from depthcast.support.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_mapping = threading.local()


def thread_count() -> int:
    """DEPTHCAST_THREADS if that is set, or else every core that this process may use."""
    if text := os.environ.get("DEPTHCAST_THREADS"):
        if not text.isdecimal() or not 1 <= int(text) <= 1024:
            raise InputError(f"DEPTHCAST_THREADS is {text!r}. Set it to a whole number from 1 to 1024, or unset it.")
        return int(text)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(workers: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits a pool but not its threads."""
    return ThreadPoolExecutor(workers, thread_name_prefix=f"depthcast-{process}")


def on_threads(work: Callable[[int], object], count: int) -> None:
    """Call `work(0)` to `work(count - 1)` side by side. The caller's thread takes the first."""
    others = [_pool(count - 1, os.getpid()).submit(work, thread) for thread in range(1, count)]
    try:
        work(0)
    finally:
        for other in others:
            other.result()


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` on all threads, in order. Inside another's `function`, it keeps to that thread."""
    if getattr(_mapping, "busy", False):
        return [function(item) for item in items]
    pending = list(items)
    results: dict[int, Result] = {}
    indices = iter(range(len(pending)))

    def work(_thread: int) -> None:
        _mapping.busy = len(pending) > 1
        try:
            for index in indices:
                results[index] = function(pending[index])
        finally:
            _mapping.busy = False

    on_threads(work, thread_count() if len(pending) > 1 else 1)
    return [results[index] for index in range(len(pending))]


def side_by_side(*jobs: Callable[[], Any]) -> list[Any]:
    """The result of each."""
    return parallel_map(lambda job: job(), jobs)
