"""`splat` as a method. splat/training/ makes the Gaussians, and this reads depth and colour out of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import Field

from depthcast.geometry.camera import Camera, camera_distance, world_points
from depthcast.geometry.fill import harmonic_fill, nearest_of
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import View
from depthcast.geometry.warp import landing
from depthcast.mapping.pictures import Pictures
from depthcast.methods.interface import KeyframeMethod, KeyframeState, Log, Progress
from depthcast.methods.prediction import Prediction
from depthcast.methods.settings import Settings
from depthcast.sensing.sight import SUPPORTS, sights
from depthcast.splat.cuda import require_cuda
from depthcast.splat.devices import Renderer, make_renderer
from depthcast.splat.gaussians import Gaussians, stored_gaussians
from depthcast.splat.training.album import frames_of
from depthcast.splat.training.train import MAX_GAUSSIANS, Training
from depthcast.support.archives import Archive, Members
from depthcast.support.costs import timed

_COVERED_ALPHA = 0.5
_OWN_SLACK = 0.03  # of the depth, which is a blend of Gaussians' centres
_WITNESSES = 16  # the nearest keyframes, which are asked whether they measured a pixel's surface


class SplatSettings(Settings):
    steps: int | None = Field(default=None, ge=0, le=1_000_000)
    max_gaussians: int = Field(default=MAX_GAUSSIANS, ge=1000, le=5_000_000)
    sh_degree: int | None = Field(default=None, ge=0, le=3)
    device: Literal["cpu", "cuda"] = "cpu"

    def require_device(self) -> None:
        if self.device == "cuda":
            require_cuda()

    def training(self, frames: Sequence[Frame], reading: Progress | None = None) -> Training:
        return Training(frames, self.steps, self.max_gaussians, self.sh_degree, self.device, reading)


class Splat(KeyframeMethod[SplatSettings]):
    settings_type = SplatSettings
    work_in_frames = 2000

    def fit(
        self, pictures: Pictures, frames: Sequence[Frame] | None, settings: SplatSettings, progress: Progress | None
    ) -> "SplatState":
        log = Log()
        with timed(log.costs, "seed_s"):
            training = settings.training(frames or frames_of(pictures.views))
        with timed(log.costs, "train_s"):
            gaussians = training.run(progress)
        return SplatState(log, settings, pictures, gaussians, _fingerprint(pictures.views))

    def load(self, archive: Archive, pictures: Pictures, settings: SplatSettings, log: Log) -> "SplatState":
        fingerprint = archive.array("splat/keyframes", np.float64, None, 13)
        return SplatState(log, settings, pictures, stored_gaussians(archive), fingerprint)


@dataclass(eq=False)
class SplatState(KeyframeState):
    log: Log
    settings: SplatSettings
    pictures: Pictures
    splat: Gaussians
    fingerprint: np.ndarray  # of the keyframes that the scene had when the splat was trained

    def predict(self, query: Camera) -> Prediction:
        costs: dict[str, float] = {}
        with timed(costs, "render_s"):
            drawn = self._renderer.render(query)
        covered, alpha = drawn.alpha >= _COVERED_ALPHA, np.maximum(drawn.alpha, 1e-6)
        color = np.clip(drawn.color / alpha[..., None], 0, 1).reshape(-1, 3)[nearest_of(covered)[1]]
        if covered.any():
            depth_m = 1 / harmonic_fill(alpha / np.maximum(drawn.raw_depth_m, 1e-9), covered, 1e-5)
        else:
            depth_m, color[:] = np.full(covered.shape, self._typical_m), 0.5
        return Prediction(
            depth=depth_m.astype(np.float32),
            observed=self._measured(query, depth_m, covered),
            color=color,
            layers={"alpha": drawn.alpha, "covered": covered},
            costs=costs,
        )

    def following(self, pictures: Pictures) -> "SplatState":
        """A scene that has changed is trained again, on its keyframes."""
        now = _fingerprint(pictures.views)
        if now.shape != self.fingerprint.shape or not np.allclose(now, self.fingerprint, rtol=0, atol=1e-3):
            return SPLAT.fit(pictures, None, self.settings, None)
        return self if pictures is self.pictures else replace(self, pictures=pictures)

    def gaussians(self) -> Gaussians:
        return self.splat

    def members(self) -> Members:
        return {"splat/keyframes": self.fingerprint, **self.splat.members()}

    @cached_property
    def _renderer(self) -> Renderer:
        return make_renderer(self.splat, self.settings.device)

    @property
    def _typical_m(self) -> float:
        return next(iter(self.pictures.noises.values())).typical_m

    def _measured(self, query: Camera, depth_m: np.ndarray, covered: np.ndarray) -> np.ndarray:
        """The splat also draws what only the photos show, and that does not count."""
        points_m, measured = world_points(query, depth_m), np.zeros(covered.shape, bool)
        views = sorted(self.pictures.views, key=lambda view: camera_distance(query, view.camera, self._typical_m))
        for view in views[:_WITNESSES]:
            asked = np.flatnonzero(covered & ~measured)
            inside, pixels, z = landing(view.camera, points_m.reshape(-1, 3)[asked])
            slack_m = self.pictures.noises[view.sensor].slack_m(z, z, 1.0) + _OWN_SLACK * z
            measured.flat[asked[inside]] = sights(view.depth_m[pixels], z, slack_m) == SUPPORTS
        return measured


def _fingerprint(views: Sequence[View]) -> np.ndarray:
    return np.array([[*view.camera.world_from_camera[:3].ravel(), view.depth_m[::4, ::4].mean()] for view in views])


SPLAT = Splat()
