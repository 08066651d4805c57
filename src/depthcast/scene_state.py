"""Everything that a fitted scene is, and how its Gaussians are made and kept up to date."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from depthcast.costs import timed
from depthcast.geometry.view import View, color_or_borrowed
from depthcast.intake import Arrival
from depthcast.readout.auto import AutoReadout
from depthcast.readout.methods import Fusion
from depthcast.settings import Settings
from depthcast.splat.gaussians import Gaussians, concatenate
from depthcast.splat.lift import LIFT_VERSION, LiftShape, lift, lift_view
from depthcast.splat.ttt import Progress, train
from depthcast.version import __version__

# `Scene.add` takes this share of a fit's steps.
_STEPS_AN_ADD = 0.1


@dataclass(eq=False)
class SceneState:
    settings: Settings
    views: list[View]
    auto: AutoReadout | None = None
    gaussians: Gaussians | None = None
    owners: np.ndarray | None = None  # the view that each Gaussian was lifted from, or -1
    fusion: Fusion | None = None
    version: str = __version__
    lift_version: int | None = None
    models: dict[str, Any] = field(default_factory=dict)
    costs: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def encode(state: SceneState, to_lift: Sequence[View], supplied: Any) -> None:
    """Make the starting Gaussians."""
    with timed(state.costs, "encode_s"):
        if supplied is None and state.settings.encoder == "lift":
            state.gaussians, state.lift_version = lift(to_lift, state.settings.sh_degree), LIFT_VERSION
            counts = [np.count_nonzero(view.depth_m) for view in to_lift]
            state.owners = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
            return
        if supplied is None:
            from depthcast.models import depthsplat

            state.gaussians, state.models["depthsplat"] = depthsplat.encode(to_lift, state.settings.device)
        else:
            from depthcast.models.external import as_gaussians

            state.gaussians = as_gaussians(supplied)
            state.models["supplied_gaussians"] = {"count": len(state.gaussians)}
        state.owners = np.full(len(state.gaussians), -1, np.int32)


def refine(state: SceneState, steps: int, progress: Progress | None = None) -> None:
    """Test-time training, from the state's Gaussians."""
    assert state.gaussians is not None
    if state.settings.method == "cache":
        return
    masks = None
    if state.settings.gate:
        from depthcast.models.jepa import load_jepa

        with timed(state.costs, "gate_s"):
            jepa = load_jepa(device=state.settings.device)
            masks, state.models["jepa"] = jepa.gate_masks(state.views), {"sha256": jepa.sha256}
    run = train(
        state.gaussians, state.views, [steps], device=state.settings.device, depth_masks=masks, progress=progress
    )
    state.gaussians = run.states[steps]
    state.costs |= run.costs
    state.warnings += [run.failure] if run.failure else []


def with_arrival(state: SceneState, arrival: Arrival, dropped: Sequence[int]) -> SceneState:
    """A state with one more view, and without those at the `dropped` indices."""
    kept = [index for index in range(len(state.views)) if index not in dropped]
    views = [*(state.views[index] for index in kept), arrival.view]
    after = replace(state, views=views, costs={}, warnings=list(state.warnings), models=dict(state.models))
    if after.auto is not None:
        after.auto = after.auto.with_view(arrival.view, kept)
    if state.gaussians is not None and state.owners is not None:
        degree = round(state.gaussians.sh.shape[1] ** 0.5) - 1
        new = lift_view(arrival.to_lift, color_or_borrowed(arrival.to_lift, views), degree, LiftShape())
        stays = ~np.isin(state.owners, dropped)
        old = state.gaussians.subset(stays) if dropped else state.gaussians
        owners = state.owners[stays] - np.searchsorted(sorted(dropped), state.owners[stays])
        after.gaussians, after.lift_version = concatenate([old, new]), LIFT_VERSION
        after.owners = np.r_[owners, np.full(len(new), len(kept))].astype(np.int32)
        refine(after, round(_STEPS_AN_ADD * state.settings.steps))
    after.costs = dict(state.costs)
    return after
