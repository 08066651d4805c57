"""Spreading tasks over local processes or a Dask cluster. Both yield (task, result) as each one ends.

This module imports no NumPy, so that a new worker can limit its threads before NumPy starts any.
"""

import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from depthcast.support.errors import UnavailableError
from depthcast.support.extras import require

Task = TypeVar("Task")
Result = TypeVar("Result")
ATTEMPTS = 3
CONNECT_TIMEOUT_S = 20


def on_processes(
    function: Callable[[Task], Result], tasks: Sequence[Task], workers: int, threads: int
) -> Generator[tuple[Task, Result | None], None, None]:
    """The result is None for a task under which a worker died each time that it was tried.

    Each worker is a pool of its own. A death then costs one task, and it is known which.
    """
    context = multiprocessing.get_context("spawn")
    waiting = deque((task, 1) for task in tasks)
    idle: list[ProcessPoolExecutor] = []
    running: dict[Future[Result], tuple[ProcessPoolExecutor, Task, int]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                pool = idle.pop() if idle else ProcessPoolExecutor(1, context, _start_worker, (threads,))
                try:
                    future = pool.submit(function, waiting[0][0])
                except BrokenProcessPool:  # it died between two tasks
                    pool.shutdown()
                    continue
                running[future] = (pool, *waiting.popleft())
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                pool, task, attempt = running.pop(future)
                if not isinstance(future.exception(), BrokenProcessPool):
                    idle.append(pool)
                    yield task, future.result()
                    continue
                pool.shutdown()
                if attempt < ATTEMPTS:
                    waiting.appendleft((task, attempt + 1))
                else:
                    yield task, None
    finally:
        for pool in [*idle, *(pool for pool, _, _ in running.values())]:
            pool.shutdown(cancel_futures=True)


def _start_worker(threads: int) -> None:
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[name] = str(threads)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A run that is killed cannot tell its workers to stop."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def on_dask(
    function: Callable[[Task], Result], tasks: Sequence[Task], scheduler: str, say: Callable[[str], None]
) -> Generator[tuple[Task, Result | None], None, None]:
    """As `on_processes`. `scheduler` is an address, or the JSON file that `dask scheduler --scheduler-file` wrote."""
    distributed = require("distributed", "dask", "Running on a scheduler")
    where = {"scheduler_file" if scheduler.endswith(".json") else "address": scheduler}
    cure = "Check that `dask scheduler` runs there, then run the study again: it resumes."
    if "scheduler_file" in where and not os.access(scheduler, os.R_OK):
        raise UnavailableError(f"The scheduler file {scheduler} cannot be read. {cure}")
    try:
        client = distributed.Client(**where, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise UnavailableError(f"The scheduler {scheduler} cannot be reached ({error}). {cure}") from None
    with client:
        waiting = deque(tasks)
        running: dict[Any, Task] = {}
        finished = distributed.as_completed(loop=client.loop)
        try:
            if not client.nthreads():
                say(f"Waiting for a worker to join {scheduler}.")
            while waiting or running:
                # Few tasks are out at once, so results cannot pile up in the workers' memory.
                room = 2 * sum(client.nthreads().values()) + 8 - len(running)
                for _ in range(min(room, len(waiting))):
                    future = client.submit(_call, function, _Opaque(waiting[0]), pure=False)
                    running[future] = waiting.popleft()
                    finished.add(future)
                future = next(finished)
                try:
                    result = future.result()
                except distributed.KilledWorker:
                    result = None
                yield running.pop(future), result
        except (OSError, distributed.CancelledError) as error:
            raise UnavailableError(f"The connection to the scheduler {scheduler} was lost ({error}). {cure}") from None


class _Opaque:
    """Dask takes dataclasses apart to look for futures in them, unless they are wrapped."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _call(function: Callable[[Any], Result], task: _Opaque) -> Result:
    return function(task.value)
