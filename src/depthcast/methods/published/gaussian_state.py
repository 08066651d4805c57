"""The Gaussians behind `cache`, `ttt` and `core-b`: encoding, test-time training, growth and storage."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from depthcast.geometry.view import View, color_or_borrowed
from depthcast.methods.intake import Arrival
from depthcast.methods.interface import Log
from depthcast.methods.published.settings import PublishedSettings
from depthcast.splat.gaussians import Gaussians, concatenate, stored_gaussians
from depthcast.splat.lift import LIFT_VERSION, LiftShape, lift, lift_view
from depthcast.splat.ttt import Progress, train
from depthcast.support.archives import Archive, Members
from depthcast.support.costs import timed
from depthcast.support.errors import LimitError
from depthcast.support.limits import MAX_GAUSSIANS


@dataclass(frozen=True, eq=False)
class OwnedGaussians:
    gaussians: Gaussians
    owners: np.ndarray  # the view that each was lifted from, or -1

    def members(self) -> Members:
        return {**self.gaussians.members(), "gaussians/owners": self.owners}

    @classmethod
    def load(cls, archive: Archive) -> "OwnedGaussians":
        gaussians = stored_gaussians(archive)
        return cls(gaussians, archive.array("gaussians/owners", np.int32, len(gaussians)))

    def with_arrival(self, arrival: Arrival, views: Sequence[View], dropped: Sequence[int]) -> "OwnedGaussians":
        """`views` end with the new one, and lack those that were at the `dropped` indices."""
        degree = round(self.gaussians.sh.shape[1] ** 0.5) - 1
        new = lift_view(arrival.to_lift, color_or_borrowed(arrival.to_lift, views), degree, LiftShape())
        stays = ~np.isin(self.owners, dropped)
        owners = self.owners[stays] - np.searchsorted(sorted(dropped), self.owners[stays])
        return OwnedGaussians(
            concatenate([self.gaussians.subset(stays) if dropped else self.gaussians, new]),
            np.r_[owners, np.full(len(new), len(views) - 1)].astype(np.int32),
        )


def encode(arrivals: Sequence[Arrival], settings: PublishedSettings, log: Log, supplied: Any = None) -> OwnedGaussians:
    """The starting Gaussians."""
    to_lift = [arrival.to_lift for arrival in arrivals]
    counts = [np.count_nonzero(view.depth_m) for view in to_lift]
    if sum(counts) > MAX_GAUSSIANS:
        raise LimitError(f"The frames give over {MAX_GAUSSIANS:,} Gaussians. Use fewer, or a lower resolution.")
    with timed(log.costs, "encode_s"):
        if supplied is not None:
            from depthcast.methods.published.external import as_gaussians

            gaussians = as_gaussians(supplied)
            log.models["supplied_gaussians"] = {"count": len(gaussians)}
        elif settings.encoder == "depthsplat":
            from depthcast.methods.published import depthsplat

            gaussians, log.models["depthsplat"] = depthsplat.encode(to_lift, settings.device)
        else:
            log.lift_version, owners = LIFT_VERSION, np.repeat(np.arange(len(counts), dtype=np.int32), counts)
            return OwnedGaussians(lift(to_lift, settings.sh_degree), owners)
    return OwnedGaussians(gaussians, np.full(len(gaussians), -1, np.int32))


def trained(
    start: Gaussians,
    views: Sequence[View],
    steps: Collection[int],
    settings: PublishedSettings,
    log: Log,
    progress: Progress | None = None,
    jepa: Any = None,
) -> dict[int, Gaussians]:
    """One run of test-time training, and its state after each number of `steps`. `jepa` replaces the model in use."""
    masks = None
    if settings.gate:
        from depthcast.methods.published.jepa import load_jepa

        with timed(log.costs, "gate_s"):
            jepa = jepa or load_jepa(device=settings.device)
            masks, log.models["jepa"] = jepa.gate_masks(views), {"sha256": jepa.sha256}
    run = train(start, views, steps, device=settings.device, depth_masks=masks, progress=progress)
    log.costs |= run.costs
    log.warnings += [run.failure] if run.failure else []
    return run.states
