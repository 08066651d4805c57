"""`auto` as a method: its network, and the calibration of a fit."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.geometry.sampling import evenly
from depthcast.mapping.pictures import Pictures
from depthcast.methods.auto import predictor
from depthcast.methods.auto.calibration import Calibration
from depthcast.methods.auto.dispute import widened
from depthcast.methods.auto.model import AutoModel
from depthcast.methods.auto.sources import VIEWS_A_QUERY, working_sources
from depthcast.methods.interface import KeyframeMethod, KeyframeState, Log, Model, Progress
from depthcast.methods.prediction import Prediction
from depthcast.methods.settings import Settings
from depthcast.support.archives import Archive, Members
from depthcast.support.costs import timed

_MODEL_MEMBER = "auto/model.onnx"


class Auto(KeyframeMethod[Settings]):
    work_in_frames = 30

    def fit(
        self, pictures: Pictures, frames: Sequence[Frame] | None, settings: Settings, progress: Progress | None
    ) -> "AutoState":
        model = AutoModel.load()
        log = Log(models={"auto": {"sha256": model.sha256}})
        if frames is None:
            return AutoState(log, pictures, model, Calibration.of([]))
        with timed(log.costs, "calibrate_s"):
            calibration = _calibrated(model, pictures, progress)
        working_sources(tuple(pictures.views[:VIEWS_A_QUERY]))
        return AutoState(log, pictures, model, calibration)

    def load(self, archive: Archive, pictures: Pictures, settings: Settings, log: Log) -> "AutoState":
        own = _MODEL_MEMBER in archive
        model = AutoModel(archive.read(_MODEL_MEMBER), "its network") if own else AutoModel.load(AutoModel.shipped)
        log.models["auto"], cache = {"sha256": model.sha256}, _cache_folder(model)
        if f"{cache}/gains" not in archive:
            return AutoState(log, pictures, model, _calibrated(model, pictures))
        curves = asdict(Calibration.of([])).items()
        calibration = Calibration(*(archive.array(f"{cache}/{name}", np.float64, *a.shape) for name, a in curves))
        return AutoState(log, pictures, model, calibration)

    def model(self) -> Model:
        model = AutoModel.load()
        return Model(model.sha256, model.venues)


@dataclass(eq=False)
class AutoState(KeyframeState):
    log: Log
    pictures: Pictures
    model: AutoModel
    calibration: Calibration

    def predict(self, query: Camera) -> Prediction:
        pictures = self.pictures
        prediction = predictor.predict(
            self.model, pictures.views, pictures.noises, self.calibration, query, bool(pictures.unfolded_m)
        )
        for answer in pictures.disputed:
            prediction = widened(prediction, query, answer)
        return prediction

    def following(self, pictures: Pictures) -> "AutoState":
        return replace(self, pictures=pictures)

    def members(self) -> Members:
        cache = {f"{_cache_folder(self.model)}/{name}": array for name, array in asdict(self.calibration).items()}
        own_model = self.model.file if self.model.sha256 != AutoModel.load(AutoModel.shipped).sha256 else None
        return {_MODEL_MEMBER: own_model, **cache}


def _calibrated(model: AutoModel, pictures: Pictures, progress: Progress | None = None) -> Calibration:
    """The keyframes that will be held out take their own frames' depth, as a mean would flatter the error bars."""
    held_out = evenly(np.arange(len(pictures.views)), predictor.HELD_OUT_FRAMES)
    views = [pictures.as_measured(view) if index in held_out else view for index, view in enumerate(pictures.views)]
    return predictor.calibrated(model, views, pictures.noises, progress)


def _cache_folder(model: AutoModel) -> str:
    return f"cache/{predictor.CACHE_REVISION}-{model.sha256[:12]}"


AUTO = Auto()
