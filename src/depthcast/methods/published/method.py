"""The exact methods. Each adds one stage to the one before: `reproject`, `cache`, `ttt` and `core-b`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from depthcast.geometry.camera import Camera
from depthcast.geometry.crop import published_frame
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import View, view_of, with_photo
from depthcast.methods.intake import VIEW_BYTES_A_PIXEL, Arrival, Intake
from depthcast.methods.interface import FrameMethod, FrameState, Log
from depthcast.methods.prediction import Prediction
from depthcast.methods.published import exact
from depthcast.methods.published.fusion import FusionTable, load_table
from depthcast.methods.published.gaussian_state import OwnedGaussians, encode, trained
from depthcast.methods.published.settings import PublishedSettings
from depthcast.splat.devices import Renderer, make_renderer
from depthcast.splat.gaussians import Gaussians
from depthcast.splat.lift import LIFT_VERSION
from depthcast.splat.ttt import Progress
from depthcast.support.archives import Archive, Members
from depthcast.support.costs import timed
from depthcast.support.errors import InputError

_TARGET_BYTES_A_PIXEL = 24
_STEPS_AN_ADD = 0.1  # as a share of a fit's


class Fusion:
    """A fitted table, with the H-JEPA model that it was fitted with if it needs one."""

    def __init__(self, table: FusionTable, device: str) -> None:
        self.table, self._jepa = table, None
        if table.needs_log_p:
            from depthcast.methods.published.jepa import load_jepa

            self._jepa = load_jepa(device=device)
            if self._jepa.sha256 != table.jepa_sha256:
                raise InputError(
                    f"The table {table.arm} was fitted with the H-JEPA model whose SHA-256 is {table.jepa_sha256}, "
                    f"but the one in use has {self._jepa.sha256}. Set DEPTHCAST_JEPA to that model's file."
                )

    def log_p(self, views: Sequence[View], query: Camera) -> np.ndarray | None:
        return None if self._jepa is None else self._jepa.log_p(views, query)


@dataclass(frozen=True)
class Published(FrameMethod[PublishedSettings]):
    settings_type = PublishedSettings
    options: frozenset[str]
    lifts: bool = False
    trains: bool = False
    averages: bool = False

    def fit(
        self,
        frames: Iterable[Frame],
        settings: PublishedSettings,
        supplied: Mapping[str, Any],
        progress: Progress | None,
    ) -> FrameState:
        log, fusion, owned = Log(), None, None
        if supplied["fusion"] is not None:
            fusion = Fusion(load_table(supplied["fusion"], supplied["fusion_arm"] or "KF_BASE"), settings.device)
            log.models["fusion"] = fusion.table.to_dict()
        arrivals, log.warnings = self.intake(settings).take(frames)
        views = [arrival.view for arrival in arrivals]
        if self.lifts:
            owned = encode(arrivals, settings, log, supplied["gaussians"])
            owned = self.refined(owned, views, settings.steps, settings, log, progress)
        return PublishedState(self, settings, views, log, owned, fusion)

    def load(self, archive: Archive, views: list[View], settings: PublishedSettings, log: Log) -> FrameState:
        fusion = (
            Fusion(FusionTable.from_dict(log.models["fusion"]), settings.device) if "fusion" in log.models else None
        )
        return PublishedState(self, settings, views, log, OwnedGaussians.load(archive) if self.lifts else None, fusion)

    def intake(self, settings: PublishedSettings) -> Intake:
        return Intake(settings, self._arrival_of, self._bytes_of)

    def refined(
        self,
        owned: OwnedGaussians,
        views: Sequence[View],
        steps: int,
        settings: PublishedSettings,
        log: Log,
        progress: Progress | None = None,
    ) -> OwnedGaussians:
        if not self.trains:
            return owned
        return replace(owned, gaussians=trained(owned.gaussians, views, [steps], settings, log, progress)[steps])

    def _arrival_of(self, frame: Frame, settings: PublishedSettings) -> Arrival:
        """What is lifted at twice the size is sampled anew from the frame, which may hold more detail."""
        cropped, scale = settings.preset == "published", settings.lift_scale if self.lifts else 1
        view = view_of(published_frame(frame)) if cropped else with_photo(view_of(frame, settings.resolution), frame)
        if scale == 1:
            return Arrival(view, view)
        size = scale * view.camera.width, scale * view.camera.height
        return Arrival(view, view_of(published_frame(frame, scale)) if cropped else view_of(frame, size))

    def _bytes_of(self, view: View, settings: PublishedSettings) -> int:
        """A Gaussian in training has its first and last states, gradients, moments and records."""
        gaussians = int(np.count_nonzero(view.depth_m)) * settings.lift_scale**2
        training = view.depth_m.size * _TARGET_BYTES_A_PIXEL + gaussians * (350 + 84 * (settings.sh_degree + 1) ** 2)
        return view.depth_m.size * VIEW_BYTES_A_PIXEL + training * self.lifts


@dataclass(eq=False)
class PublishedState(FrameState):
    method: Published
    settings: PublishedSettings
    views: Sequence[View]
    log: Log
    owned: OwnedGaussians | None = None
    fusion: Fusion | None = None

    def predict(self, query: Camera) -> Prediction:
        costs: dict[str, float] = {}
        with timed(costs, "R7_s"):
            r7 = exact.reproject(self.views, query, self.settings.near_px, self.settings.no_hit_m)
        layers = {"R7": r7.depth_m, "hit": r7.hit, "NEAR7": r7.near}
        if self.owned is None:
            return Prediction(
                depth=r7.depth_m.copy(), observed=r7.hit.copy(), color=r7.color, layers=layers, costs=costs
            )
        with timed(costs, "F7_s"):
            rendering = self._renderer.render(query)
            f7_m, covered = exact.state_depth(rendering, r7.depth_m), exact.covered_by(rendering)
        layers |= {"F7": f7_m, "alpha": rendering.alpha, "covered": covered}
        with timed(costs, "fusion_s"):
            if self.fusion is not None:
                if (log_p := self.fusion.log_p(self.views, query)) is not None:
                    layers["log_p"] = log_p
                depth_m = self.fusion.table.apply(r7.depth_m, f7_m, rendering.alpha, r7.near, log_p)
            else:
                depth_m = exact.core_b(r7.depth_m, f7_m) if self.method.averages else f7_m.copy()
        color = exact.state_color(rendering, r7.color)
        return Prediction(depth=depth_m, observed=r7.hit | covered, color=color, layers=layers, costs=costs)

    def added(self, frame: Frame) -> FrameState:
        arrival, dropped = self.method.intake(self.settings).take_one(frame, self.views)
        views = [*(view for index, view in enumerate(self.views) if index not in dropped), arrival.view]
        log, owned = self.log.copy(), self.owned
        if owned is not None:
            owned, steps = owned.with_arrival(arrival, views, dropped), round(_STEPS_AN_ADD * self.settings.steps)
            owned = self.method.refined(owned, views, steps, self.settings, log)
            log.lift_version, log.costs = LIFT_VERSION, dict(self.log.costs)
        return replace(self, views=views, log=log, owned=owned)

    def members(self) -> Members:
        return {} if self.owned is None else self.owned.members()

    def gaussians(self) -> Gaussians | None:
        return self.owned.gaussians if self.owned else None

    @cached_property
    def _renderer(self) -> Renderer:
        assert self.owned is not None
        return make_renderer(self.owned.gaussians, self.settings.device)


REPROJECT = Published(frozenset({"preset"}))
CACHE = Published(REPROJECT.options | {"encoder", "gaussians"}, lifts=True)
TTT = Published(CACHE.options | {"gate"}, lifts=True, trains=True)
CORE_B = Published(TTT.options | {"fusion"}, lifts=True, trains=True, averages=True)
