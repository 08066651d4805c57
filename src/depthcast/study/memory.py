"""The memory of one arm's work. A process's own peak would be that of the hungriest arm that it has run."""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from depthcast.study.gpus import gpu_bytes

_EVERY_S = 0.005


@contextmanager
def peak_memory(costs: dict[str, float], on_gpu: bool, own_process: int | None = None) -> Iterator[None]:
    """Record the most that the block adds to this process, or all that a process of the arm's own holds."""
    process, done = psutil.Process(own_process or os.getpid()), threading.Event()

    def held() -> dict[str, int]:
        on_device = gpu_bytes(process.pid) if on_gpu else None
        with suppress(psutil.Error):  # an arm's process may die
            resident = {"peak_memory_mb": process.memory_info().rss}
            return resident | ({} if on_device is None else {"peak_gpu_memory_mb": on_device})
        return {}

    def sample() -> None:
        for name, count in held().items():
            costs[name] = max(costs.get(name, 0.0), (count - before.get(name, 0)) / 2**20)

    def watch() -> None:
        while not done.wait(_EVERY_S):
            sample()

    if not own_process:
        _release_spare_memory(on_gpu)
    before = {} if own_process else held()
    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
        sample()


def _release_spare_memory(on_gpu: bool) -> None:
    """Allocators keep what an earlier arm freed, and the next one would seem to need nothing."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))
    if on_gpu and (torch := sys.modules.get("torch")):
        torch.cuda.empty_cache()
    if on_gpu and (engine := sys.modules.get("depthcast.splat.cuda.engine")) and not engine.SIMULATED:
        engine.cuda.current_context().deallocations.clear()
