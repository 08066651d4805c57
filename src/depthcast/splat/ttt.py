"""Test-time training: Adam on the Gaussians, against the frames that have arrived."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from depthcast.geometry.view import View
from depthcast.splat.devices import Device, make_optimiser
from depthcast.splat.gaussians import Gaussians
from depthcast.splat.layout import objective_of
from depthcast.support.costs import timed

ACTION_STEPS = {"OFF": 0, "SHORT": 10, "FULL": 100}
Progress = Callable[[int, int], None]  # steps done, steps in all


@dataclass(frozen=True, eq=False)
class TttRun:
    states: dict[int, Gaussians]  # by the number of steps taken
    losses: list[float]  # before each step
    costs: dict[str, float]
    failure: str | None = None  # if set, every state is the starting one


def train(
    start: Gaussians,
    views: Sequence[View],
    keep: Collection[int] = tuple(ACTION_STEPS.values()),
    *,
    device: Device = "cpu",
    depth_masks: Sequence[np.ndarray] | None = None,
    progress: Progress | None = None,
) -> TttRun:
    """One run of max(`keep`) steps, which returns the state after each number of steps in `keep`."""
    steps, short = max(keep), ACTION_STEPS["SHORT"]
    states = {0: start} if 0 in keep else {}
    losses: list[float] = []
    costs: dict[str, float] = {}
    if steps == 0:
        return TttRun(states, losses, costs)
    with timed(costs, "ttt_setup_s"):
        optimiser = make_optimiser(start, objective_of(views, depth_masks), device)
    # A GPU runs from one pause to the next without the host.
    for pause in sorted({*range(0, steps, short if device == "cuda" else 1), *keep} - {0}):
        with timed(costs, "ttt_steps_1_to_10_s" if pause <= short else "ttt_steps_from_11_s"):
            losses += optimiser.run(pause - len(losses))
        if pause in keep:
            states[pause] = optimiser.state()
        # The rasteriser culls a Gaussian that is not finite, so the loss alone would not show it.
        if not math.isfinite(sum(losses)) or (pause in states and not states[pause].is_finite()):
            failure = f"TTT's loss or state was not finite by step {pause}, so the untrained state is used."
            return TttRun(dict.fromkeys(keep, start), losses, costs, failure)
        if progress:
            progress(pause, steps)
    return TttRun(states, losses, costs)
