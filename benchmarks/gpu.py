"""On a machine with an NVIDIA GPU: agreement with the CPU, the spread between runs, and the published workload's time.

    python benchmarks/gpu.py [--runs 5] [--profile]

The workload is 100 TTT steps of 573,440 Gaussians with degree-2 SH, on 7 views of 160×128. Exits with 1 if the GPU
disagrees with the CPU. gsplat is timed on the same Gaussians and loss, if it is installed.
"""

import argparse
import statistics
import sys
import time
from collections import Counter
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from depthcast.geometry.view import view_of
from depthcast.splat import layout
from depthcast.splat.cpu.engine import CpuOptimiser
from depthcast.splat.cuda import require_cuda
from depthcast.splat.gaussians import Gaussians
from depthcast.splat.lift import lift
from depthcast.support.errors import DepthcastError
from depthcast.synthetic.capture import GeneratedCapture

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from awkward import awkward_scene, relative_error

STEPS = 100


def workload():
    capture = GeneratedCapture(3, size=(320, 256), layout="room", sensor="lidar", pace=1)
    frames = [capture[index] for index in (0, 1, 2, 5, 8, 10, 13)]
    return lift([view_of(frame) for frame in frames], sh_degree=2), [view_of(frame, (160, 128)) for frame in frames]


def agrees(name, engine, gaussians, views, steps):
    cpu, gpu = (kind(gaussians, layout.objective_of(views)) for kind in (CpuOptimiser, engine.CudaOptimiser))
    image = relative_error(*(side.render(views[0].camera).raw_depth_m for side in (gpu, cpu)))
    cpu.run(1), gpu.run(1)
    gradient = relative_error(gpu.first_moments(), cpu.first_moments())
    loss = abs(gpu.run(steps - 1)[-1] / cpu.run(steps - 1)[-1] - 1)
    print(f"{name}: GPU against CPU: depth {image:.1e}, gradient {gradient:.1e}, loss at step {steps} {loss:.1e}")
    # A residual near zero may take either sign, and then its pixel's whole gradient differs.
    return image < 1e-3 and gradient < 3e-2 and loss < 2e-2


def time_runs(name, engine, gaussians, views, runs):
    objective, seconds, totals, states = layout.objective_of(views), [], [], []
    for _ in range(runs + 1):
        start = time.perf_counter()
        optimiser = engine.CudaOptimiser(gaussians, objective)
        ready = time.perf_counter()
        losses = optimiser.run(STEPS)
        seconds.append(time.perf_counter() - ready)
        states.append(optimiser.state())
        totals.append(time.perf_counter() - start)
    seconds, first = seconds[1:], states[0].arrays()
    spread = max(np.abs(array - first[key]).max() for state in states for key, array in state.arrays().items())
    print(
        f"{name}: {STEPS} steps take {statistics.median(seconds):.3f} s ({min(seconds):.3f} to {max(seconds):.3f}), "
        f"{statistics.median(totals[1:]):.3f} s with transfers; loss {losses[0]:.4f} to {losses[-1]:.4f}; "
        f"largest difference between runs {spread:g}"
    )


def profile(engine, gaussians, views):
    seconds, launch = Counter(), engine.launch

    def timed_launch(function, *arguments):
        start = time.perf_counter()
        launch(function, *arguments)
        engine.cuda.synchronize()
        seconds[function.__name__] += time.perf_counter() - start

    engine.launch = timed_launch
    engine.CudaOptimiser(gaussians, layout.objective_of(views)).run(STEPS)
    engine.launch = launch
    print("  ms a step:", ", ".join(f"{name} {1000 * total / STEPS:.2f}" for name, total in seconds.items()))


def time_gsplat(gaussians: Gaussians, views):
    import torch
    from gsplat import rasterization

    def tensor(array):
        return torch.tensor(np.array(array), dtype=torch.float32, device="cuda")

    objective = layout.objective_of(views)
    targets, quats = tensor(objective.targets), tensor(gaussians.quats_wxyz)
    weights = targets[:, [layout.COLOR_WEIGHT] * 3 + [layout.DEPTH_WEIGHT]]
    poses = tensor([np.linalg.inv(view.camera.world_from_camera) for view in views])
    intrinsics = tensor([view.camera.K + np.array([[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]]) for view in views])
    rates = layout.learning_rates(9, objective.median_depth_m)[[0, 3, 6, 7, 10]]
    arrays = gaussians.means_m, gaussians.log_scales, gaussians.opacity_logits, gaussians.sh[:, :1], gaussians.sh[:, 1:]
    for steps in (3, STEPS):  # the first run warms up
        means, log_scales, logits, dc, rest = leaves = [tensor(array).requires_grad_() for array in arrays]
        groups = [{"params": [leaf], "lr": float(rate)} for leaf, rate in zip(leaves, rates, strict=True)]
        adam = torch.optim.Adam(groups, eps=1e-15, fused=True)
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(steps):
            state = means, quats, log_scales.exp(), logits.sigmoid(), torch.cat([dc, rest], 1)
            images = rasterization(*state, poses, intrinsics, 160, 128, sh_degree=2, render_mode="RGB+D", packed=False)[
                0
            ]
            loss = ((images.permute(0, 3, 1, 2) - targets[:, :4]).abs() * weights).sum()
            adam.zero_grad()
            loss.backward()
            adam.step()
        torch.cuda.synchronize()
    print(f"  gsplat: {STEPS} steps take {time.perf_counter() - start:.3f} s; last loss {loss.item():.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--profile", action="store_true", help="also time each kernel")
    options = parser.parse_args()
    engine = require_cuda()
    gaussians, views = workload()
    print(f"{engine.cuda.get_current_device().name}; {len(gaussians):,} Gaussians")
    checks = [
        agrees("awkward scene", engine, *awkward_scene(0, 3001, 3, (77, 45)), 5),
        agrees("workload", engine, gaussians, views, STEPS),
    ]
    # An encoder's Gaussians may be much wider than our lift's. 18 mm is DepthSplat's size at a zero logit.
    wide = replace(gaussians, log_scales=np.full_like(gaussians.log_scales, np.log(0.018)))
    for name, start in (("lifted", gaussians), ("18 mm spheres", wide)):
        time_runs(name, engine, start, views, options.runs)
        if options.profile:
            profile(engine, start, views)
        if find_spec("gsplat"):
            time_gsplat(start, views)
    if not find_spec("gsplat"):
        print("gsplat is not installed, so it was not timed.")
    return 0 if all(checks) else "The GPU disagrees with the CPU."


if __name__ == "__main__":
    try:
        sys.exit(main())
    except DepthcastError as error:
        sys.exit(f"error: {error}")
