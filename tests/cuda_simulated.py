"""Run by test_cuda.py in a process of its own, because Numba chooses its simulator on import."""

import sys

import numpy as np
import pytest
from backend_checks import check_gradients, check_images, check_lesson, check_training

from depthcast.splat.awkward import awkward_scene
from depthcast.splat.cuda import require_cuda
from depthcast.splat.layout import objective_of
from depthcast.support.errors import UnavailableError

engine = require_cuda()


def images():
    check_images(engine.CudaRenderer, *awkward_scene(1, 75, 2, (11, 6)))


def gradients():
    check_gradients(engine.CudaOptimiser, *awkward_scene(4, 53, 0, (9, 5)))
    check_gradients(engine.CudaOptimiser, *awkward_scene(5, 7, 3, (9, 5)))


def training():
    engine.ENTRIES_A_SPLAT = 0  # so the buffers must grow
    check_training(engine.CudaOptimiser, *awkward_scene(7, 11, 1, (9, 5)), steps=3)

    def exhausted(*_):
        raise RuntimeError("CUDA_ERROR_OUT_OF_MEMORY")

    engine.cuda.device_array = exhausted
    gaussians, views = awkward_scene(0, 3)
    with pytest.raises(UnavailableError, match="ran out of memory"):
        engine.CudaOptimiser(gaussians, objective_of(views))


def lesson():
    from depthcast.splat.cuda.learner import CudaLearner

    engine.ENTRIES_A_SPLAT = 0
    check_lesson(CudaLearner, *awkward_scene(5, 13, 1, (12, 8)))


if __name__ == "__main__":
    np.seterr(all="ignore")
    {"images": images, "gradients": gradients, "training": training, "lesson": lesson}[sys.argv[1]]()
