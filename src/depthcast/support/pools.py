"""The one worker pool: this process, local processes, or a Dask cluster.

This module imports no NumPy, so that a new worker can limit its threads before NumPy starts any.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from depthcast.support.errors import UnavailableError
from depthcast.support.extras import require
from depthcast.support.threads import thread_count

Task = TypeVar("Task")
Result = TypeVar("Result")
_Ended = Generator[tuple[int, Any], None, None]  # a task's place in the list, and its result
ATTEMPTS = 3
CONNECT_TIMEOUT_S = 20
DIED = f"Its worker died on each of {ATTEMPTS} or more tries, perhaps for want of memory."
_DEAD = object()
_THREAD_VARIABLES = "DEPTHCAST_THREADS OPENCV_FOR_THREADS_NUM OMP_NUM_THREADS OPENBLAS_NUM_THREADS MKL_NUM_THREADS"


@dataclass(frozen=True)
class Pool:
    """Where tasks run. The function must be importable, and what it raises is raised here."""

    workers: int | None = None  # local processes: None fills the cores, and 0 stays in this process
    scheduler: str | None = None  # Dask's address, or the JSON file that `dask scheduler --scheduler-file` wrote
    threads: int = 1  # of each local process
    say: Callable[[str], None] = lambda text: None

    def completed(
        self, function: Callable[[Task], Result], tasks: Sequence[Task]
    ) -> Generator[tuple[Task, Result | None], None, None]:
        """Each task as it ends. The result is None if a worker died under it each time that it was tried."""
        with closing(self._run([partial(function, task) for task in tasks])) as ended:
            for place, result in ended:
                yield tasks[place], None if result is _DEAD else result

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> Generator[Result, None, None]:
        """The results, in the order of the tasks."""
        early: dict[int, Result] = {}
        with closing(self._run([partial(function, task) for task in tasks])) as ended:
            for wanted in range(len(tasks)):
                while wanted not in early:
                    early.update([next(ended)])
                if early[wanted] is _DEAD:
                    raise UnavailableError(f"Task {wanted + 1} of {len(tasks)} failed. {DIED} Use fewer workers.")
                yield early.pop(wanted)

    def _run(self, calls: list[Callable[[], Any]]) -> _Ended:
        if self.scheduler:
            return _on_dask(calls, self.scheduler, self.say)
        if self.workers == 0:
            return ((place, call()) for place, call in enumerate(calls))
        return _on_processes(calls, self.workers or max(thread_count() // self.threads, 1), self.threads)


def _on_processes(calls: list[Callable[[], Any]], workers: int, threads: int) -> _Ended:
    """Each worker is a pool of its own. A death then costs one task, and it is known which."""
    context = multiprocessing.get_context("spawn")
    waiting = deque((place, 1) for place in range(len(calls)))
    idle: list[ProcessPoolExecutor] = []
    running: dict[Future[Any], tuple[ProcessPoolExecutor, int, int]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                pool = idle.pop() if idle else ProcessPoolExecutor(1, context, _start_worker, (threads,))
                try:
                    with _interrupts_held():
                        future = pool.submit(calls[waiting[0][0]])
                except BrokenProcessPool:  # it died between two tasks
                    pool.shutdown()
                    continue
                running[future] = (pool, *waiting.popleft())
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                pool, place, attempt = running.pop(future)
                if not isinstance(future.exception(), BrokenProcessPool):
                    idle.append(pool)
                    yield place, future.result()
                    continue
                pool.shutdown()
                if attempt < ATTEMPTS:
                    waiting.appendleft((place, attempt + 1))
                else:
                    yield place, _DEAD
    finally:
        for pool in [*idle, *(pool for pool, _, _ in running.values())]:
            pool.shutdown(cancel_futures=True)


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """A worker that starts in this block inherits the hold, so Ctrl-C cannot break into its imports."""
    _mask_interrupts("SIG_BLOCK")
    try:
        yield
    finally:
        _mask_interrupts("SIG_UNBLOCK")


def _mask_interrupts(how: str) -> None:
    if sys.platform != "win32":
        signal.pthread_sigmask(getattr(signal, how), {signal.SIGINT})


def _start_worker(threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it without a traceback
    _mask_interrupts("SIG_UNBLOCK")
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES.split(), str(threads)))
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A run that is killed cannot tell its workers to stop."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _on_dask(calls: list[Callable[[], Any]], scheduler: str, say: Callable[[str], None]) -> _Ended:
    distributed = require("distributed", "dask", "Running on a scheduler")
    where = {"scheduler_file" if scheduler.endswith(".json") else "address": scheduler}
    cure = "Check that `dask scheduler` runs there, then run the command again."
    if "scheduler_file" in where and not os.access(scheduler, os.R_OK):
        raise UnavailableError(f"The scheduler file {scheduler} cannot be read. {cure}")
    try:
        client = distributed.Client(**where, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise UnavailableError(f"The scheduler {scheduler} cannot be reached ({error}). {cure}") from None
    with client:
        waiting = deque(range(len(calls)))
        running: dict[Any, int] = {}
        finished = distributed.as_completed(loop=client.loop)
        try:
            if not client.nthreads():
                say(f"Waiting for a worker to join {scheduler}.")
            while waiting or running:
                # Few tasks are out at once, so results cannot pile up in the workers' memory.
                room = 2 * sum(client.nthreads().values()) + 8 - len(running)
                for _ in range(min(room, len(waiting))):
                    future = client.submit(calls[waiting[0]], pure=False)
                    running[future] = waiting.popleft()
                    finished.add(future)
                future = next(finished)
                try:
                    result = future.result()
                except distributed.KilledWorker:
                    result = _DEAD
                yield running.pop(future), result
        except (OSError, distributed.CancelledError) as error:
            raise UnavailableError(f"The connection to the scheduler {scheduler} was lost ({error}). {cure}") from None
