"""`auto` as a method: the views that a scene keeps, and their calibration."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import View, capped_size, view_of, with_photo
from depthcast.methods.auto import predictor
from depthcast.methods.auto.calibration import Calibration
from depthcast.methods.auto.model import SHIPPED, AutoModel, auto_model_from, load_auto_model
from depthcast.methods.intake import VIEW_BYTES_A_PIXEL, Arrival, Intake
from depthcast.methods.interface import Log, Method, Model, State
from depthcast.methods.prediction import Prediction
from depthcast.methods.settings import Settings
from depthcast.splat.ttt import Progress
from depthcast.support.archives import Archive, Members
from depthcast.support.costs import timed
from depthcast.support.threads import parallel_map

STORED_PIXELS = 640 * 480
_MODEL_MEMBER = "auto/model.onnx"
# Format 1 stored even the shipped network. Such a scene now gets the one that ships today.
_FIRST_SHIPPED_SHA256 = "82fbd8a4ac7592d62d505b67af8d23d7e249fca1814e91684c41bb13835d8d9d"


class Auto(Method):
    def fit(
        self, frames: Iterable[Frame], settings: Settings, supplied: Mapping[str, Any], progress: Progress | None
    ) -> State:
        log, model = Log(), load_auto_model()
        arrivals, log.warnings = _intake(settings).take(frames)
        views = [arrival.view for arrival in arrivals if arrival.view.depth_m.any()]
        with timed(log.costs, "encode_s"):
            parallel_map(predictor.working_surfels, views[: 4 * predictor.VIEWS_A_QUERY])
        with timed(log.costs, "calibrate_s"):
            return _calibrated(model, views, settings, log, progress)

    def load(self, archive: Archive, views: list[View], settings: Settings, log: Log) -> State:
        model = auto_model_from(archive.read(_MODEL_MEMBER), "its network") if _MODEL_MEMBER in archive else None
        if model is None or model.sha256 == _FIRST_SHIPPED_SHA256:
            model = load_auto_model(SHIPPED)
        if not all(view.depth_m.any() for view in views):
            raise ValueError("a view has no depth")
        cache = _cache_folder(model)
        if f"{cache}/gains" not in archive:
            return _calibrated(model, views, settings, log)
        curves = asdict(Calibration.of([])).items()
        calibration = Calibration(*(archive.array(f"{cache}/{name}", np.float64, *a.shape) for name, a in curves))
        return AutoState(settings, views, log, model, calibration)

    def model(self) -> Model:
        model = load_auto_model()
        return Model(model.sha256, model.venues)


@dataclass(eq=False)
class AutoState(State):
    settings: Settings
    views: Sequence[View]
    log: Log
    model: AutoModel
    calibration: Calibration

    def predict(self, query: Camera) -> Prediction:
        return predictor.predict(self.model, self.views, self.calibration, query)

    def added(self, frame: Frame) -> State:
        arrival, dropped = _intake(self.settings).take_one(frame, self.views)
        views = [*(view for index, view in enumerate(self.views) if index not in dropped), arrival.view]
        return replace(self, views=views, calibration=predictor.calibrated(self.model, views))

    def members(self) -> Members:
        cache = asdict(self.calibration)
        own_model = self.model.file if self.model.sha256 != load_auto_model(SHIPPED).sha256 else None
        return {_MODEL_MEMBER: own_model} | {f"{_cache_folder(self.model)}/{name}": a for name, a in cache.items()}


def _calibrated(
    model: AutoModel, views: list[View], settings: Settings, log: Log, progress: Progress | None = None
) -> AutoState:
    log.models["auto"] = {"sha256": model.sha256}
    return AutoState(settings, views, log, model, predictor.calibrated(model, views, progress))


def _cache_folder(model: AutoModel) -> str:
    return f"cache/{predictor.CACHE_REVISION}-{model.sha256[:12]}"


def _intake(settings: Settings) -> Intake:
    return Intake(settings, _arrival_of, _bytes_of)


def _arrival_of(frame: Frame, settings: Settings) -> Arrival:
    view = with_photo(view_of(frame, settings.resolution or capped_size(frame.camera, STORED_PIXELS)), frame)
    return Arrival(view, view)


def _bytes_of(view: View, settings: Settings) -> int:
    return view.depth_m.size * VIEW_BYTES_A_PIXEL + 60 * min(view.depth_m.size, predictor.WORKING_PIXELS * 5 // 4)


AUTO = Auto()
