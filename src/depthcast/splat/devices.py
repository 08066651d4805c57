"""Choosing a back end. Both have the same three classes, and CUDA's is imported only when it is asked for."""

from typing import Literal, Protocol

import numpy as np

from depthcast.geometry.camera import Camera
from depthcast.splat.gaussians import Gaussians, Rendering
from depthcast.splat.layout import Objective
from depthcast.splat.training.lesson import Learner

Device = Literal["cpu", "cuda"]


class Renderer(Protocol):
    def render(self, camera: Camera) -> Rendering: ...


class Optimiser(Renderer, Protocol):
    def run(self, steps: int) -> list[float]:
        """Take more steps, wait for them, and return the loss before each."""

    def state(self) -> Gaussians: ...


def make_renderer(gaussians: Gaussians, device: Device = "cpu") -> Renderer:
    if device == "cuda":
        from depthcast.splat.cuda import require_cuda

        return require_cuda().CudaRenderer(gaussians)
    from depthcast.splat.cpu.engine import CpuRenderer

    return CpuRenderer(gaussians)


def make_optimiser(gaussians: Gaussians, objective: Objective, device: Device = "cpu") -> Optimiser:
    if device == "cuda":
        from depthcast.splat.cuda import require_cuda

        return require_cuda().CudaOptimiser(gaussians, objective)
    from depthcast.splat.cpu.engine import CpuOptimiser

    return CpuOptimiser(gaussians, objective)


def make_learner(origin_m: np.ndarray, device: Device = "cpu") -> Learner:
    if device == "cuda":
        from depthcast.splat.cuda import require_cuda

        require_cuda()
        from depthcast.splat.cuda.learner import CudaLearner

        return CudaLearner(origin_m)
    from depthcast.splat.cpu.learner import CpuLearner

    return CpuLearner(origin_m)
