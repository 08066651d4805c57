"""`auto`'s algorithm: the views' consensus, candidates for its holes, a network that chooses, and error bars."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from depthcast.geometry.camera import Camera, relative_pose, resized_camera
from depthcast.geometry.sampling import evenly
from depthcast.geometry.view import View, borrowed_color, capped_size, median_depth_m, resized_view
from depthcast.geometry.visibility import SAME_SURFACE
from depthcast.mapping.selection import best_views
from depthcast.methods.auto.calibration import Calibration
from depthcast.methods.auto.candidates import MEASURED, candidates_at
from depthcast.methods.auto.enlarge import enlarged
from depthcast.methods.auto.error_bars import ErrorBars
from depthcast.methods.auto.features import Features
from depthcast.methods.auto.model import AutoModel
from depthcast.methods.auto.outputs import IN_HOLE, outputs_of, residuals_of
from depthcast.methods.auto.surfels import Surfels, surfels_of
from depthcast.methods.prediction import Prediction
from depthcast.support.costs import timed
from depthcast.support.threads import parallel_map, side_by_side

WORKING_PIXELS = 256 * 192  # what the network was trained on
VIEWS_A_QUERY = 8
HELD_OUT_FRAMES = 7
CACHE_REVISION = 1  # raise it when a calibration changes its meaning


def predict(model: AutoModel, views: Sequence[View], calibration: Calibration, query: Camera) -> Prediction:
    costs: dict[str, float] = {}
    working = resized_camera(query, *capped_size(query, WORKING_PIXELS))
    with timed(costs, "auto_s"):
        chosen = best_views(views, working, VIEWS_A_QUERY)
        features = _features(chosen, working)
        outputs = outputs_of(model(features), features)
        depth_m, observed = _settled(features, calibration.change(outputs))
        nearest_m, scale_m, farthest_m = features.at.typical_m
        predicted, (color, unseen_share) = side_by_side(
            lambda: calibration.errors_and_reaches(outputs),
            lambda: (_color(features, depth_m, views), features.unseen.share_before(depth_m)),
        )
        bars, base_m = ErrorBars.of(depth_m, predicted, outputs[IN_HOLE], nearest_m, farthest_m), 1 / features.at.base
    if working is not query:
        with timed(costs, "enlarge_s"):
            large = enlarged(parallel_map(_detailed_surfels, chosen), query, depth_m, base_m, scale_m)
            depth_m, bars = large.depth_m, bars.enlarged(large, query, [view.camera for view in chosen])
            own = large.measured[..., None] & ~np.isnan(large.color)
            color = np.where(own, large.color, color.reshape(-1, 3).take(large.origins, 0))
    unseen_m = (unseen_share * np.sqrt(1 + np.square(features.at.rays).sum(0))).take(bars.origins) * depth_m
    return Prediction(
        depth=depth_m,
        observed=observed.take(bars.origins),
        color=color,
        layers={"consensus": base_m.take(bars.origins), "unseen": unseen_m},
        uncertainty=bars.uncertainty(),
        costs=costs,
        _bounds=bars.bounds,
    )


def calibrated(
    model: AutoModel, views: Sequence[View], progress: Callable[[int, int], None] | None = None
) -> Calibration:
    held_out, done = evenly(np.arange(len(views)), HELD_OUT_FRAMES), itertools.count(1)

    def residuals(index: int) -> list[np.ndarray]:
        found = _held_out_residuals(model, views, views[index])
        if progress:
            progress(next(done), len(held_out))
        return found

    return Calibration.of([each for found in parallel_map(residuals, held_out) for each in found])


def _held_out_residuals(model: AutoModel, views: Sequence[View], held_out: View) -> list[np.ndarray]:
    """How the other views predict this one. The list is empty if there are none."""
    truth = working_surfels(held_out).view
    scale_m = median_depth_m([truth])
    # A twin from the same place would share the view's errors, and so hide them.
    if not (others := [view for view in views if _apart(view.camera, truth.camera, scale_m)]):
        return []
    features = _features(best_views(others, truth.camera, VIEWS_A_QUERY), truth.camera)
    return [residuals_of(outputs_of(model(features), features), features.at.base, truth.depth_m)]


def _features(views: Sequence[View], query: Camera) -> Features:
    return Features(candidates_at(parallel_map(working_surfels, views), query))


def _color(features: Features, depth_m: np.ndarray, views: Sequence[View]) -> np.ndarray:
    """That of the nearest observed pixel, or where its view has none, that of the best views that have some."""
    query, observed_color = features.at.views.query, features.at.views.color(features.at.votes)
    color = observed_color.reshape(-1, 3).take(features.nearest_observed[1], 0)
    if not (lacking := np.isnan(color)).any():
        return color
    colored = best_views([view for view in views if view.color is not None], query, VIEWS_A_QUERY)
    return np.where(lacking, borrowed_color(query, depth_m, colored) if colored else np.float32(0.5), color)


@lru_cache(maxsize=VIEWS_A_QUERY)
def _detailed_surfels(view: View) -> Surfels:
    return working if (working := working_surfels(view)).view is view else surfels_of(view)


@lru_cache(maxsize=4 * VIEWS_A_QUERY)
def working_surfels(view: View) -> Surfels:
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


def _settled(features: Features, change: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The depth, and where that is still a surface that some view measured."""
    base, observed = features.at.base, features.at.observed
    offsets = np.concatenate([np.zeros_like(change[None]), features.stacked(MEASURED)])
    depth_m = _sharpened(np.exp(change) / base, observed & (np.abs(offsets - change).min(0) < SAME_SURFACE))
    return depth_m, observed & (np.abs(offsets - np.log(depth_m * base)).min(0) < 2 * SAME_SURFACE)


def _sharpened(depth_m: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """Move a pixel that hangs between two surfaces onto the nearer of them in log depth, unless it was measured."""
    square = np.ones((5, 5), np.uint8)
    front_m, back_m = cv2.erode(depth_m, square), cv2.dilate(depth_m, square)
    hanging = ~measured & (back_m > 1.5 * front_m) & (depth_m > 1.05 * front_m) & (1.05 * depth_m < back_m)
    return np.where(hanging, np.where(depth_m**2 < front_m * back_m, front_m, back_m), depth_m)
