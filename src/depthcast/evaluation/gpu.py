"""The report on a GPU: what machine it is, whether it agrees with the CPU, and how quick it is."""

import math
import platform
import subprocess
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from depthcast.geometry.view import view_of
from depthcast.splat.awkward import awkward_lesson, awkward_scene
from depthcast.splat.cuda import SIMULATED, require_cuda, trials
from depthcast.splat.gaussians import Gaussians
from depthcast.splat.layout import Objective, objective_of
from depthcast.splat.lift import lift
from depthcast.support.atomic import write_json
from depthcast.support.errors import UnavailableError
from depthcast.synthetic.capture import GeneratedCapture
from depthcast.version import __version__

FORMAT_VERSION = 1
_PACKAGES = ("numba", "numpy", "llvmlite", "cuda-", "nvidia-", "torch", "gsplat")
_SMI = ["nvidia-smi", "--query-gpu=name,driver_version,memory.total", "--format=csv,noheader"]
# Lifted from 7 views of twice this size. The simulator spends a Python thread on each GPU thread.
_SIZE, _FRAMES, _STEPS = ((3, 2), (0,), 2) if SIMULATED else ((160, 128), (0, 1, 2, 5, 8, 10, 13), 100)
_WIDE_M = 0.018  # DepthSplat's size at a zero logit. An encoder's Gaussians may be much wider than our lift's.

Trial = Callable[[], dict[str, Any]]


def check_gpu(out: Path, runs: int, show: Callable[[str, dict[str, Any]], None]) -> dict[str, Any]:
    """Run every trial. The report is written before each, so after a crash it still says how far things got."""
    report: dict[str, Any] = {"format_version": FORMAT_VERSION, "verdict": "unfinished", "simulated": SIMULATED}
    report |= {"machine": _machine(), "tolerances": trials.TOLERANCES, "steps": _STEPS, "trials": {}}
    write_json(out, report)
    try:
        require_cuda()
    except UnavailableError as error:
        write_json(out, report | {"verdict": "unavailable", "error": _traceback()})
        raise UnavailableError(f"{error} {out} describes this machine.") from error
    for name, trial in _trials(runs):
        report["trials"][name] = {"unfinished": True}
        write_json(out, report)
        try:
            figures = {key: value if math.isfinite(value) else str(value) for key, value in trial().items()}
        except Exception:  # whatever goes wrong is what the report is for
            figures = {"error": _traceback()} | ({} if name.startswith("gsplat") else {"passed": False})
        report["trials"][name] = figures
        show(name, figures)
    passed = all(figures.get("passed", True) for figures in report["trials"].values())
    report["verdict"] = "passed" if passed else "failed"
    write_json(out, report)
    return report


def _trials(runs: int) -> Iterator[tuple[str, Trial]]:
    """From small to large, so that the first failure says the most."""
    for count, size in [(7, (5, 4))] if SIMULATED else [(7, (5, 4)), (3001, (77, 45)), (40_001, (13, 9))]:
        gaussians, views = awkward_scene(0, count, 3, size)
        yield f"agreement, {count} awkward Gaussians", partial(trials.agreement, gaussians, objective_of(views), 2)
        lesson = awkward_lesson(0, views[0], 16)
        yield f"agreement on a photo, {count} awkward Gaussians", partial(trials.lesson_agreement, gaussians, lesson)
    lifted, objective = published_workload()
    yield "agreement, lifted", partial(trials.agreement, lifted, objective, _STEPS)
    wide = replace(lifted, log_scales=np.full_like(lifted.log_scales, np.log(_WIDE_M)))
    starts = {"lifted": lifted} if SIMULATED else {"lifted": lifted, "18 mm spheres": wide}
    for name, start in starts.items():
        yield f"speed, {name}", partial(trials.speed, start, objective, _STEPS, runs)
        yield f"kernels, {name}", partial(trials.kernel_times, start, objective, _STEPS)
    if not SIMULATED:
        yield (
            "speed, splat",
            lambda: trials.splat_speed(list(GeneratedCapture(3, 24, (640, 480), layout="room", pace=2))),
        )
    # These come last, so that a fault in gsplat spoils nothing of ours.
    for name, start in starts.items() if find_spec("gsplat") else ():
        yield f"gsplat, {name}", partial(trials.gsplat_speed, start, objective, _STEPS, runs)


def published_workload() -> tuple[Gaussians, Objective]:
    """A generated room at the size of the published episodes."""
    capture = GeneratedCapture(3, size=(320, 256), layout="room", sensor="lidar", pace=1)
    frames = [capture[index] for index in _FRAMES]
    to_lift = [view_of(frame, (2 * _SIZE[0], 2 * _SIZE[1])) for frame in frames]
    return lift(to_lift, sh_degree=2), objective_of([view_of(frame, _SIZE) for frame in frames])


def _machine() -> dict[str, Any]:
    try:
        answer = subprocess.run(_SMI, capture_output=True, text=True, timeout=60, check=False)
        gpus = (answer.stdout + answer.stderr).splitlines()
    except (OSError, subprocess.TimeoutExpired) as error:
        gpus = [str(error)]
    installed = sorted((str(package.name).lower(), package.version) for package in metadata.distributions())
    packages = {name: version for name, version in installed if name.startswith(_PACKAGES)}
    system = {"system": platform.platform(), "python": platform.python_version(), "depthcast": __version__}
    return system | {"nvidia_smi": gpus, "packages": packages}


def _traceback() -> list[str]:
    """Without the user's name, since the report is for sending."""
    return traceback.format_exc().replace(str(Path.home()), "~").splitlines()
