"""`auto`: consensus, guesses for the holes, a network that chooses among them, and calibrated error bars."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace

import cv2
import numpy as np

from depthcast.costs import timed
from depthcast.geometry.camera import Camera, relative_pose, resized_camera
from depthcast.geometry.sampling import evenly
from depthcast.geometry.view import View, resized_view
from depthcast.models.auto import AutoModel
from depthcast.readout.calibration import Calibration
from depthcast.readout.enlarge import enlarged
from depthcast.readout.error_bars import ErrorBars
from depthcast.readout.guesses import GUESSES, Guesses, guess, typical_depths_m
from depthcast.readout.neighbours import serving
from depthcast.readout.opinion import IN_HOLE, opinion_of, trial_of
from depthcast.readout.prediction import Prediction
from depthcast.readout.surfels import SAME_SURFACE, Surfels, surfels_of
from depthcast.threads import parallel_map

WORKING_PIXELS = 256 * 192  # what the network was trained on
STORED_PIXELS = 640 * 480
VIEWS_A_QUERY = 8
TRIALS = 7
_PROPOSALS = GUESSES.index("near")  # the guesses before this one are depths that a view measured on the ray


def capped_size(camera: Camera, pixels: int) -> tuple[int, int]:
    """The camera's size, or about `pixels` if it is well past that."""
    shrink = (pixels / (camera.width * camera.height)) ** 0.5
    return (
        (max(round(camera.width * shrink), 1), max(round(camera.height * shrink), 1))
        if shrink < 0.9
        else (camera.width, camera.height)
    )


class AutoReadout:
    def __init__(self, model: AutoModel, views: Sequence[View]) -> None:
        self.model, self.views = model, list(views)
        self._sources = parallel_map(_working_surfels, views)
        self._detailed: dict[View, Surfels] = {}
        self.trials: list[np.ndarray] = []
        self.calibration = Calibration.of([])

    def calibrate(self, progress: Callable[[int, int], None] | None = None) -> None:
        held_out = evenly(np.arange(len(self.views)), TRIALS)
        for done, index in enumerate(held_out, 1):
            self._try(index)
            if progress:
                progress(done, len(held_out))
        self.calibration = Calibration.of(self.trials)

    def with_view(self, view: View, kept: Sequence[int]) -> "AutoReadout":
        """A copy with the `kept` views and a new one, which also serves as a trial."""
        after = copy.copy(self)
        after.views = [*(self.views[index] for index in kept), view]
        after._sources = [*(self._sources[index] for index in kept), _working_surfels(view)]
        after._try(len(kept))
        # Half of each trial, which is still an even sample, keeps an add well under a quarter of a fit.
        after.calibration = Calibration.of([trial[:, : trial.shape[1] // 2 + 1] for trial in after.trials])
        return after

    def predict(self, query: Camera) -> Prediction:
        costs: dict[str, float] = {}
        working = resized_camera(query, *capped_size(query, WORKING_PIXELS))
        with timed(costs, "auto_s"):
            chosen = [self._sources[index] for index in serving(self._sources, working, VIEWS_A_QUERY)]
            guesses = guess(chosen, working)
            opinion, base_m, color = opinion_of(self.model(guesses.cues), guesses), guesses.base_m, guesses.color
            depth_m, observed = settled(guesses, self.calibration.change(opinion))
            nearest_m, scale_m, farthest_m = guesses.typical_m
            bars = ErrorBars.of(depth_m, self.calibration.claims(opinion), opinion[IN_HOLE], nearest_m, farthest_m)
        if working is not query:
            with timed(costs, "enlarge_s"):
                detailed = self._in_detail(chosen)
                large = enlarged(detailed, query, depth_m, base_m, scale_m)
                depth_m, bars = large.depth_m, bars.enlarged(large, query, [each.view.camera for each in detailed])
                color = np.where(large.measured[..., None], large.color, color.reshape(-1, 3)[large.origins])
        return Prediction(
            depth=depth_m,
            observed=observed.take(bars.origins),
            color=color,
            layers={"consensus": base_m.take(bars.origins)},
            uncertainty=bars.uncertainty(),
            costs=costs,
            _bounds=bars.bounds,
        )

    def _try(self, index: int) -> None:
        """Predict one view from the others, and keep the latest such trials."""
        held_out = self._sources[index].view
        scale_m = typical_depths_m([self._sources[index]])[1]
        # A twin from the same place would share the view's errors, and so hide them.
        others = [s for s in self._sources if _apart(s.view.camera, held_out.camera, scale_m)]
        if others:
            chosen = [others[other] for other in serving(others, held_out.camera, VIEWS_A_QUERY)]
            guesses = guess(chosen, held_out.camera)
            trial = trial_of(opinion_of(self.model(guesses.cues), guesses), guesses.base_m, held_out.depth_m)
            self.trials = [*self.trials, trial][-TRIALS:]

    def _in_detail(self, sources: Sequence[Surfels]) -> list[Surfels]:
        """The same views at their stored size. Only the latest query's are kept."""
        pairs = [(self.views[self._sources.index(source)], source) for source in sources]
        known = self._detailed | {view: source for view, source in pairs if source.view is view}
        detailed = parallel_map(lambda pair: known.get(pair[0]) or surfels_of(pair[0]), pairs)
        self._detailed = {source.view: source for source in detailed}
        return detailed


def _working_surfels(view: View) -> Surfels:
    working = resized_view(view, capped_size(view.camera, WORKING_PIXELS))
    if not working.depth_m.any():  # a few scattered returns can fall between the samples
        rows, columns = np.nonzero(view.depth_m)
        depth_m = np.zeros_like(working.depth_m)
        at = rows * len(depth_m) // view.camera.height, columns * depth_m.shape[1] // view.camera.width
        depth_m[at] = view.depth_m[rows, columns]
        working = replace(working, depth_m=depth_m)
    return surfels_of(working)


def _apart(a: Camera, b: Camera, scale_m: float) -> bool:
    pose = relative_pose(a, b)
    return bool(np.linalg.norm(pose[:3, 3]) / scale_m + np.linalg.norm(pose[:3, :3] - np.eye(3)) > 1e-3)


def settled(guesses: Guesses, change: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The depth, and where that is still a surface that some view measured."""
    offsets = np.concatenate([np.zeros_like(change[None]), guesses.cues[:_PROPOSALS]])
    measured = guesses.observed & (np.abs(offsets - change).min(0) < SAME_SURFACE)
    depth_m = _sharpened(guesses.base_m * np.exp(change), measured)
    gap = np.abs(offsets - np.log(depth_m / guesses.base_m)).min(0)
    return depth_m, guesses.observed & (gap < 2 * SAME_SURFACE)


def _sharpened(depth_m: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """Move a pixel that hangs between two surfaces onto the nearer of them in log depth, unless it was measured."""
    square = np.ones((5, 5), np.uint8)
    front_m, back_m = cv2.erode(depth_m, square), cv2.dilate(depth_m, square)
    hanging = ~measured & (back_m > 1.5 * front_m) & (depth_m > 1.05 * front_m) & (1.05 * depth_m < back_m)
    return np.where(hanging, np.where(depth_m**2 < front_m * back_m, front_m, back_m), depth_m)
