"""One GPU a worker. Workers on a machine settle it among themselves, so it holds for those that join late too."""

import getpass
import itertools
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import BinaryIO

from depthcast.study.records import claim


def visible_gpus() -> list[str]:
    """Asks the driver's tool, because starting CUDA in this process would fix its choice of device."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu.strip() for gpu in listed.split(",") if gpu.strip()]
    try:
        command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        return subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return []


def claim_least_used(gpus: list[str], folder: Path) -> tuple[str, BinaryIO]:
    """A free GPU if there is one, and else one with the fewest workers. The claim lasts while the file is open."""
    for sharers in itertools.count():
        for gpu in gpus:
            if held := claim(folder / f"{gpu.replace('/', '_')}.{sharers}"):
                return gpu, held
    raise AssertionError("count() never ends")


@cache
def claim_gpu() -> BinaryIO | None:
    """Narrow this process to one GPU, before CUDA starts. The cache keeps the claim until the process ends."""
    if len(gpus := visible_gpus()) < 2:
        return None
    folder = Path(tempfile.gettempdir()) / f"depthcast-gpus-{getpass.getuser()}"
    os.environ["CUDA_VISIBLE_DEVICES"], held = claim_least_used(gpus, folder)
    return held
