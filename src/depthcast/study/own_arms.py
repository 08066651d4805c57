"""What a study asks of a user's function, beyond its answers: that it reads no capture, and no file unnoticed."""

from contextlib import suppress
from functools import lru_cache
from importlib.util import source_from_cache
from pathlib import Path

from depthcast.captures.capture import Capture
from depthcast.scoring.answers import Answer
from depthcast.scoring.barred import barred_places
from depthcast.scoring.entry_points import find_entry_point, is_library
from depthcast.scoring.own_process import OwnFailure, Setup, own_process
from depthcast.study.content import file_sha256
from depthcast.study.memory import peak_memory
from depthcast.study.protocol import Arm
from depthcast.study.provenance import arm_files, listed_files
from depthcast.study.records import IntegrityError
from depthcast.study.sources import capture_places
from depthcast.study.tasks import Inputs, Product, Task
from depthcast.support.pools import ATTEMPTS

_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib", "/usr/share/")
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")  # of torch and OpenCV
_KERNEL_CACHES = (".nbi", ".nbc")


def own_answers(arm: Arm, task: Task, scan: Capture, inputs: Inputs, product: Product) -> list[Answer]:
    listed = (*listed_files(task.protocol.files, task.folder).values(), *arm_files(arm, task.folder).values())
    pinned = [path.resolve() for path in listed]
    entry, threads = find_entry_point(str(arm.entry_point), task.folder), task.protocol.settings.threads
    setup = Setup(entry, task.run_id, _barred(task, scan, pinned), dict.fromkeys(_THREAD_VARIABLES, str(threads)))
    for _ in range(ATTEMPTS):
        process = own_process(arm.name, setup)
        with peak_memory(product.costs, task.device == "cuda", process.popen.pid):
            reply = process.call(inputs.frames, inputs.cameras, arm.options)
        if process.popen.poll() is None:
            break
    if reply.leak:
        raise IntegrityError(
            f"Capture opened: in the episode {task.episode_id}, the arm {arm.name} tried to read {reply.leak}, which "
            "lies among the captures or the truth. Nothing of it was sealed. An arm may use only the frames and "
            "cameras that it is given, and the files that it lists."
        )
    if reply.failure:
        raise OwnFailure(reply)
    unpinned = _unpinned(task.run_id, arm.name)
    for path in map(_source_of, reply.read):
        systems = str(path).startswith(_SYSTEM) or path.suffix in _KERNEL_CACHES or is_library(path)
        if not systems and path.is_file() and not any(map(path.is_relative_to, pinned)):
            unpinned[str(path)] = file_sha256(path)
    product.costs["total_s"], product.unpinned = reply.seconds, dict(sorted(unpinned.items()))
    product.confined, product.first = reply.confined, reply.first
    return reply.answers


@lru_cache(maxsize=64)
def _unpinned(_run_id: str, _arm: str) -> dict[str, str]:
    """What an arm read once, as when it was imported, shapes every later episode too."""
    return {}


def _source_of(path: Path) -> Path:
    with suppress(ValueError):  # it is not Python's cache of a module
        return Path(source_from_cache(str(path))) if path.suffix == ".pyc" else path
    return path


def _barred(task: Task, scan: Capture, pinned: list[Path]) -> frozenset[Path]:
    """Every source's captures, the truth that studies have copied, and wherever this scan's own files link to."""
    studies = [task.folder / Path(each).expanduser() for each in (".", *task.protocol.reuse)]
    places = [study / "truth" for study in studies if (study / "truth").exists()]
    places += [place for source in task.protocol.sources for place in capture_places(source, task.folder)]
    return barred_places(scan, places, [task.folder, *pinned])
