"""A GPU's agreement with the CPU, and its speed beside gsplat's. Each trial returns its figures for a report."""

import statistics
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from depthcast.geometry.frame import Frame
from depthcast.splat import layout
from depthcast.splat.awkward import relative_error
from depthcast.splat.cpu.engine import CpuOptimiser
from depthcast.splat.cuda import require_cuda
from depthcast.splat.devices import make_learner
from depthcast.splat.gaussians import Gaussians
from depthcast.splat.layout import Objective
from depthcast.splat.maths import ADAM_EPS
from depthcast.splat.training.lesson import Lesson, cloud_of
from depthcast.splat.training.train import Training
from depthcast.support.costs import timed

# A residual near zero may take either sign, and then its pixel's whole gradient differs.
TOLERANCES = {"depth_error": 1e-3, "color_error": 1e-3, "gradient_error": 3e-2, "loss_error": 2e-2}


def agreement(gaussians: Gaussians, objective: Objective, steps: int) -> dict[str, Any]:
    """The relative errors of the first view's image, the first gradient, and the loss before the last of 2+ steps."""
    gpu, cpu = require_cuda().CudaOptimiser(gaussians, objective), CpuOptimiser(gaussians, objective)
    actual, expected = gpu.render(objective.cameras[0]), cpu.render(objective.cameras[0])
    gpu.run(1)
    cpu.run(1)
    errors = {
        "depth_error": relative_error(actual.raw_depth_m, expected.raw_depth_m),
        "color_error": relative_error(actual.color, expected.color),
        "gradient_error": relative_error(gpu.first_moments(), cpu.first_moments()),
        "loss_error": abs(gpu.run(steps - 1)[-1] / cpu.run(steps - 1)[-1] - 1),
    }
    return {"passed": all(errors[name] < most for name, most in TOLERANCES.items()), **errors}


def lesson_agreement(gaussians: Gaussians, lesson: Lesson) -> dict[str, Any]:
    """The same for one step on a photo, with the gradient by its warp."""
    results, origin_m = [], layout.origin_of(gaussians)
    for learner in (make_learner(origin_m, "cuda"), make_learner(origin_m, "cpu")):
        learner.hold(cloud_of(gaussians, origin_m))
        results.append((*learner.step(lesson), learner.cloud().moments[::2]))
    loss, warp, gradient = map(relative_error, *results)
    errors = {"loss_error": loss, "gradient_error": max(warp, gradient)}
    return {"passed": all(error < TOLERANCES[name] for name, error in errors.items()), **errors}


def splat_speed(frames: Sequence[Frame]) -> dict[str, Any]:
    """A whole splat, twice. It passes if both are the same, bit for bit."""
    costs: dict[str, float] = {}
    first = Training(frames, device="cuda").run().arrays()
    with timed(costs, "seeding_seconds"):
        training = Training(frames, device="cuda")
    with timed(costs, "seconds"):
        second = training.run().arrays()
    return {"passed": all(map(np.array_equal, first.values(), second.values())), "steps": training.steps, **costs}


def speed(gaussians: Gaussians, objective: Objective, steps: int, runs: int) -> dict[str, Any]:
    """Medians over `runs`, after one that warms up. It passes if every run ends in the same state, bit for bit."""
    costs: list[dict[str, float]] = [{} for _ in range(runs + 1)]
    first, differences = None, []
    for cost in costs:
        with timed(cost, "seconds_with_transfers"):
            optimiser = require_cuda().CudaOptimiser(gaussians, objective)
            with timed(cost, "seconds"):
                losses = optimiser.run(steps)
            state = optimiser.state().arrays()
        first = first or state
        differences += [np.abs(state[name] - first[name]).max() for name in state]
    difference = float(np.max(differences))
    return {"passed": difference == 0, **_medians(costs[1:]), "last_loss": losses[-1], "between_runs": difference}


def kernel_times(gaussians: Gaussians, objective: Objective, steps: int) -> dict[str, Any]:
    """Milliseconds a step. Waiting for each launch makes their sum more than a step takes."""
    optimiser = require_cuda().CudaOptimiser(gaussians, objective)
    with require_cuda().timing_launches() as seconds:
        optimiser.run(steps)
    return {f"{name}_ms": 1000 * total / steps for name, total in seconds.items()}


def gsplat_speed(gaussians: Gaussians, objective: Objective, steps: int, runs: int) -> dict[str, Any]:
    """The same loss and optimiser, by gsplat and PyTorch. The views have one size and no skew."""
    import gsplat
    import torch

    def tensor(array: Any) -> Any:
        return torch.tensor(np.array(array), dtype=torch.float32, device="cuda")

    targets, quats, terms = tensor(objective.targets), tensor(gaussians.quats_wxyz), gaussians.sh.shape[1]
    weights = targets[:, [layout.COLOR_WEIGHT] * 3 + [layout.DEPTH_WEIGHT]]
    half_pixel = np.array([[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]])  # gsplat's pixel centres are at halves
    options = {
        "viewmats": tensor([np.linalg.inv(camera.world_from_camera) for camera in objective.cameras]),
        "Ks": tensor([camera.K + half_pixel for camera in objective.cameras]),
        "width": objective.cameras[0].width,
        "height": objective.cameras[0].height,
        "sh_degree": round(terms**0.5) - 1,
        "render_mode": "RGB+D",
        "packed": False,
    }
    rows = [layout.MEAN, layout.LOG_SCALE, layout.LOGIT, layout.SH, -1]
    rates = layout.learning_rates(terms, objective.median_depth_m)[rows].tolist()
    arrays = gaussians.means_m, gaussians.log_scales, gaussians.opacity_logits, gaussians.sh[:, :1], gaussians.sh[:, 1:]
    costs = []
    for _ in range(runs + 1):
        means, log_scales, logits, dc, rest = leaves = [tensor(array).requires_grad_() for array in arrays]
        groups = [{"params": [leaf], "lr": rate} for leaf, rate in zip(leaves, rates, strict=True)]
        adam = torch.optim.Adam(groups, eps=ADAM_EPS, fused=True)
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(steps):
            state = means, quats, log_scales.exp(), logits.sigmoid(), torch.cat([dc, rest], 1)
            images, _, _ = gsplat.rasterization(*state, **options)
            loss = ((images.permute(0, 3, 1, 2) - targets[:, :4]).abs() * weights).sum()
            adam.zero_grad()
            loss.backward()
            adam.step()
        torch.cuda.synchronize()
        costs.append({"seconds": time.perf_counter() - start})
    return {**_medians(costs[1:]), "last_loss": loss.item()}


def _medians(costs: Sequence[dict[str, float]]) -> dict[str, float]:
    return {name: statistics.median(cost[name] for cost in costs) for name in sorted(costs[0])}
