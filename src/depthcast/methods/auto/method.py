"""`auto` as a method: the views that a scene keeps, and their calibration."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from depthcast.captures.capture import Capture
from depthcast.geometry.camera import Camera
from depthcast.geometry.frame import Frame
from depthcast.geometry.sampling import evenly
from depthcast.geometry.view import View, capped_size, view_of, with_photo
from depthcast.mapping.keyframes import FIT_PATIENCE, KEPT_WHOLE, Keyframes
from depthcast.mapping.stored import keyframe_members, read_keyframes
from depthcast.methods.auto import predictor
from depthcast.methods.auto.calibration import Calibration
from depthcast.methods.auto.dispute import widened
from depthcast.methods.auto.model import AutoModel
from depthcast.methods.auto.sources import VIEWS_A_QUERY, WORKING_PIXELS, working_sources
from depthcast.methods.intake import (
    VIEW_BYTES_A_PIXEL,
    checked_frame,
    repeats_warning,
    require_depth_to_add,
    require_room,
    require_some_depth,
)
from depthcast.methods.interface import Log, Method, Model, State
from depthcast.methods.prediction import Prediction
from depthcast.methods.settings import Settings
from depthcast.sensing.fitting import fit_noises
from depthcast.sensing.noise import Noises
from depthcast.splat.ttt import Progress
from depthcast.support.archives import Archive, Members
from depthcast.support.costs import timed
from depthcast.support.limits import MAX_KEYFRAMES
from depthcast.support.threads import parallel_map, thread_count

STORED_PIXELS = 640 * 480
_CALIBRATION_IN_FRAMES = 30  # its part of the progress
_MODEL_MEMBER = "auto/model.onnx"


class Auto(Method):
    max_frames = None

    def fit(
        self, frames: Iterable[Frame], settings: Settings, supplied: Mapping[str, Any], progress: Progress | None
    ) -> State:
        log, model, keyframes, sample = Log(), AutoModel.load(), Keyframes(), _Sample()
        length = len(frames) if isinstance(frames, Sized) else 0
        with timed(log.costs, "encode_s"):
            for view, notes in _arrivals(frames, settings):
                sample, log.warnings = sample.with_view(keyframes.seen, view), log.noting(notes).warnings
                keyframes = keyframes.with_view(view, FIT_PATIENCE).within(partial(_share, settings))
                if progress and length:
                    progress(keyframes.seen, length + _CALIBRATION_IN_FRAMES)
            keyframes = keyframes.settled().within(partial(_share, settings))
            require_some_depth(keyframes.seen, bool(keyframes.kept))
        log.warnings[:0] = repeats_warning(keyframes.repeats, keyframes.seen)
        if keyframes.evicted:
            log.warnings.append(
                f"The scene is full at {len(keyframes.kept):,} keyframes, so it dropped the {keyframes.evicted:,} most "
                "like another. If parts are missing, raise memory_budget_mb, lower the resolution, or fit in parts."
            )

        def on_calibration(done: int, total: int) -> None:
            if progress:
                progress(length + _CALIBRATION_IN_FRAMES * done // total, length + _CALIBRATION_IN_FRAMES)

        with timed(log.costs, "calibrate_s"):
            calibration = _calibrated(model, keyframes, on_calibration)
        working_sources(tuple(keyframes.views[:VIEWS_A_QUERY]))
        on_calibration(1, 1)
        return _state(settings, log, model, keyframes, sample, calibration)

    def load(self, archive: Archive, views: list[View], settings: Settings, log: Log) -> State:
        own = _MODEL_MEMBER in archive
        model = AutoModel(archive.read(_MODEL_MEMBER), "its network") if own else AutoModel.load(AutoModel.shipped)
        keyframes, cache = read_keyframes(archive, views), _cache_folder(model)
        if f"{cache}/gains" not in archive:
            return _state(settings, log, model, keyframes, _Sample(), _calibrated(model, keyframes))
        curves = asdict(Calibration.of([])).items()
        calibration = Calibration(*(archive.array(f"{cache}/{name}", np.float64, *a.shape) for name, a in curves))
        return _state(settings, log, model, keyframes, _Sample(), calibration)

    def model(self) -> Model:
        model = AutoModel.load()
        return Model(model.sha256, model.venues)


@dataclass(frozen=True)
class _Sample:
    """Depth images as they came, evenly from a stream of any length."""

    views: Mapping[int, View] = field(default_factory=dict)
    stride: int = 1

    def with_view(self, number: int, view: View) -> "_Sample":
        if number % self.stride:
            return self
        stride = self.stride * (1 if len(self.views) < KEPT_WHOLE else 2)
        views = {**self.views, number: View(view.camera, view.depth_m, name=view.name)}
        return _Sample({at: each for at, each in views.items() if at % stride == 0}, stride)


@dataclass(eq=False)
class AutoState(State):
    settings: Settings
    views: Sequence[View]
    log: Log
    model: AutoModel
    _keyframes: Keyframes
    _sample: _Sample
    calibration: Calibration
    of_bad_frames = "Such a frame has no say in the scene."

    @property
    def keyframes(self) -> Keyframes:
        return self._keyframes

    @property
    def raw_views(self) -> Mapping[int, View]:
        return self._sample.views

    @cached_property
    def noises(self) -> Noises:
        return fit_noises(self.views)

    @property
    def surface_error(self) -> float:
        return float(self.calibration.surface_error[0])

    def predict(self, query: Camera) -> Prediction:
        prediction = predictor.predict(self.model, self.views, self.noises, self.calibration, query)
        return widened(prediction, query, self.keyframes.disputed) if self.keyframes.disputed else prediction

    def added(self, frame: Frame) -> State:
        view, notes = _arrival(self.settings, frame)
        require_depth_to_add(view)
        keyframes = self.keyframes.with_view(view).within(partial(_share, self.settings))
        # A fixed camera repeats its pose, and is no capture that lacks poses.
        moved = not np.array_equal(view.camera.world_from_camera, self.views[-1].camera.world_from_camera)
        return replace(
            self,
            views=keyframes.views,
            log=self.log.noting(notes),
            _keyframes=keyframes,
            _sample=self._sample.with_view(self.keyframes.seen, view) if moved else self._sample,
        )

    def members(self) -> Members:
        cache = {f"{_cache_folder(self.model)}/{name}": array for name, array in asdict(self.calibration).items()}
        own_model = self.model.file if self.model.sha256 != AutoModel.load(AutoModel.shipped).sha256 else None
        return {_MODEL_MEMBER: own_model, **keyframe_members(self.keyframes), **cache}


def _state(
    settings: Settings, log: Log, model: AutoModel, keyframes: Keyframes, sample: _Sample, calibration: Calibration
) -> AutoState:
    log.models["auto"] = {"sha256": model.sha256}
    return AutoState(settings, keyframes.views, log, model, keyframes, sample, calibration)


def _calibrated(
    model: AutoModel, keyframes: Keyframes, progress: Callable[[int, int], None] | None = None
) -> Calibration:
    """The keyframes that will be held out take their own frames' depth, as a mean would flatter the error bars."""
    held_out = evenly(np.arange(len(keyframes.kept)), predictor.HELD_OUT_FRAMES)
    views = [frame.as_measured() if index in held_out else frame.view for index, frame in enumerate(keyframes.frames)]
    return predictor.calibrated(model, views, fit_noises(keyframes.views), progress)


def _cache_folder(model: AutoModel) -> str:
    return f"cache/{predictor.CACHE_REVISION}-{model.sha256[:12]}"


def _arrivals(frames: Iterable[Frame], settings: Settings) -> Iterator[tuple[View, Sequence[str]]]:
    """Each frame is read once. A capture's are decoded on all threads, a few at a time."""
    if not isinstance(frames, Capture):
        yield from (_arrival(settings, frame) for frame in frames)
        return
    indices, batch = range(len(frames)), 4 * thread_count()
    for start in indices[::batch]:
        yield from parallel_map(lambda index: _arrival(settings, frames[index]), indices[start : start + batch])


def _arrival(settings: Settings, frame: Frame) -> tuple[View, Sequence[str]]:
    size = settings.resolution or capped_size(checked_frame(frame).camera, STORED_PIXELS)
    view = with_photo(view_of(checked_frame(frame), size), frame)
    require_room("One frame alone", _mb(view), settings)
    return view, frame.notes


def _mb(view: View) -> float:
    """What a view is charged, with its part in the work of queries and saving: about three times what it holds."""
    size, photo = view.depth_m.size, len(view.photo.jpeg) if view.photo else 0
    working = VIEW_BYTES_A_PIXEL * size + 60 * min(size, WORKING_PIXELS * 5 // 4)
    return (max(working, 64 * min(size, STORED_PIXELS)) + 3 * photo) / 2**20


def _share(settings: Settings, view: View) -> float:
    return max(_mb(view) / settings.memory_budget_mb, 1 / MAX_KEYFRAMES)


AUTO = Auto()
