"""The CUDA kernels: under the simulator, compiled to PTX, and on a GPU where there is one."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from backend_checks import check_gradients, check_images, check_lesson, check_training

from depthcast.splat.awkward import awkward_lesson, awkward_scene
from depthcast.splat.cuda import require_cuda
from depthcast.splat.devices import make_learner
from depthcast.splat.layout import objective_of
from depthcast.splat.training.lesson import cloud_of
from depthcast.support.errors import UnavailableError

needs_extra = pytest.mark.skipif(not find_spec("numba_cuda"), reason="no cuda extra")


@pytest.fixture
def engine():
    try:
        return require_cuda()
    except UnavailableError:
        pytest.skip("no GPU")


@needs_extra
@pytest.mark.parametrize("check", ["images", "gradients", "training", "lesson"])
def test_simulated_kernels_match_the_reference(check):
    script, environment = Path(__file__).parents[1] / "cuda_simulated.py", os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    done = subprocess.run([sys.executable, script, check], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@needs_extra
def test_every_kernel_compiles_without_float64(monkeypatch, capability=(8, 0)):
    import numba
    from numba import cuda

    from depthcast.splat.cuda import blend, engine, learn, project, sort
    from depthcast.splat.cuda.learner import CudaLearner

    # Note the argument types of real launches, with host arrays standing in for the device's.
    signatures = {}

    class Array(np.ndarray):
        copy_to_host = np.ndarray.copy
        copy_to_device = np.ndarray.__iadd__

    def note(function, _blocks, _threads, *arguments):
        signatures[function] = tuple(numba.typeof(np.asarray(a) if isinstance(a, Array) else a) for a in arguments)

    host = SimpleNamespace(to_device=lambda a: a.view(Array), device_array=lambda *a: np.zeros(*a).view(Array))
    monkeypatch.setattr(engine, "cuda", host)
    monkeypatch.setattr(engine, "launch", note)
    gaussians, views = awkward_scene(0, 5)
    optimiser = engine.CudaOptimiser(gaussians, objective_of(views))
    optimiser.run(2)
    optimiser.render(views[0].camera)
    expected = {project.project, project.descend, sort.scan, sort.scatter, sort.sort, blend.render, blend.train}
    learner = CudaLearner(np.zeros(3))
    learner.hold(cloud_of(gaussians, np.zeros(3)))
    learner.step(awkward_lesson(0, views[0], 1))
    assert set(signatures) == expected | {learn.project_warped, learn.learn_tiles, learn.learn_gaussians}

    device = SimpleNamespace(compute_capability=capability)
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)
    for function, signature in signatures.items():
        ptx, _ = cuda.compile_ptx(function, signature, cc=capability)
        assert ".target sm_{}{}".format(*capability) in ptx
        assert ".entry" in ptx
        assert not re.findall(r".*\.f64.*", ptx), function.__name__


def test_asking_for_cuda_without_a_gpu_says_so():
    code = "from depthcast.splat.cuda import require_cuda; require_cuda()"
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].startswith('depthcast.support.errors.UnavailableError: device="cuda"')


def test_a_gpu_matches_the_reference(engine):
    check_images(engine.CudaRenderer, *awkward_scene(0, 1, 0, (2, 2)))
    check_images(engine.CudaRenderer, *awkward_scene(2, 300, 3, (70, 33)))
    check_images(engine.CudaRenderer, *awkward_scene(3, 40_001, 2, (13, 9)))
    check_gradients(engine.CudaOptimiser, *awkward_scene(4, 43, 0, (37, 35)))
    check_gradients(engine.CudaOptimiser, *awkward_scene(5, 13, 3, (35, 9)))
    check_training(engine.CudaOptimiser, *awkward_scene(7, 11, 1, (14, 12)))
    check_lesson(lambda origin_m: make_learner(origin_m, "cuda"), *awkward_scene(4, 23, 1, (36, 20)))


def test_a_gpu_that_runs_out_of_memory_says_so(engine):
    gaussians, views = awkward_scene(0, 2_000_000, size=(4, 4))
    with pytest.raises(UnavailableError, match="ran out of memory"):
        engine.CudaOptimiser(gaussians, objective_of(views[:1] * 20_000))
