"""The cost log: where an episode's time and memory went."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def timed(costs: dict[str, float], name: str) -> Iterator[None]:
    """Add the block's wall-clock seconds to `costs[name]`."""
    start = time.perf_counter()
    yield
    costs[name] = costs.get(name, 0.0) + time.perf_counter() - start


def peak_memory_mb() -> float:
    """The most memory that this process has had resident, in units of 2**20 bytes."""
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset / 2**20
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
