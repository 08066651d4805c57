"""One GPU a worker. Workers on a machine settle it among themselves, so it holds for those that join late too."""

import getpass
import itertools
import os
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock


def visible_gpus() -> list[str]:
    """Asks the driver's tool, because starting CUDA in this process would fix its choice of device."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu.strip() for gpu in listed.split(",") if gpu.strip()]
    try:
        command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        return subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return []


def claim_least_used(gpus: list[str], folder: Path) -> tuple[str, BaseFileLock]:
    """A free GPU if there is one, and else one with the fewest workers. The claim lasts while the lock is held."""
    for sharers in itertools.count():
        for gpu in gpus:
            with suppress(TimeoutError):
                (held := FileLock(folder / f"{gpu.replace('/', '_')}.{sharers}", thread_local=False)).acquire(0)
                return gpu, held
    raise AssertionError("count() never ends")


@cache
def claim_gpu() -> BaseFileLock | None:
    """Narrow this process to one GPU, before CUDA starts. The cache keeps the claim until the process ends."""
    if len(gpus := visible_gpus()) < 2:
        return None
    folder = Path(tempfile.gettempdir()) / f"depthcast-gpus-{getpass.getuser()}"
    os.environ["CUDA_VISIBLE_DEVICES"], held = claim_least_used(gpus, folder)
    return held


def gpu_bytes(pid: int) -> int | None:
    """What the process holds on all GPUs, by the driver's count. None where the driver does not say."""
    try:
        import pynvml
    except ImportError:  # the cuda extra brings it
        return None
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        devices = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        users = [each for device in devices for each in pynvml.nvmlDeviceGetComputeRunningProcesses(device)]
        # In a container, the driver may know the process by another id.
        return sum(each.usedGpuMemory or 0 for each in users if each.pid == pid) or None
    return None
