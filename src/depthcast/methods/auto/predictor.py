"""`auto`'s algorithm: the views' consensus, candidates for its holes, a network that chooses, and error bars."""

import itertools
import threading
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from depthcast.geometry.camera import Camera, relative_pose, resized_camera
from depthcast.geometry.sampling import evenly
from depthcast.geometry.view import View, borrowed_color, capped_size
from depthcast.mapping.selection import best_views
from depthcast.methods.auto.calibration import Calibration
from depthcast.methods.auto.candidates import MEASURED, candidates_at
from depthcast.methods.auto.consensus import QUALITY
from depthcast.methods.auto.enlarge import enlarged
from depthcast.methods.auto.error_bars import ErrorBars
from depthcast.methods.auto.features import Features
from depthcast.methods.auto.model import AutoModel
from depthcast.methods.auto.outputs import IN_HOLE, UNSEEN, outputs_of, residuals_of
from depthcast.methods.auto.prior import of_one_reading
from depthcast.methods.auto.sources import (
    VIEWS_A_QUERY,
    WORKING_PIXELS,
    detailed_sources,
    working_sources,
    working_surfels,
)
from depthcast.methods.auto.warp import FROM_BEHIND
from depthcast.methods.prediction import Prediction
from depthcast.sensing.noise import Noises
from depthcast.support.costs import timed
from depthcast.support.threads import parallel_map, side_by_side

HELD_OUT_FRAMES = 6
CACHE_REVISION = 4  # raise it when a calibration changes its meaning
# Once glibc has freed one block this large, it keeps a query's arrays for the next, which saves a sixth of the time.
np.empty(31 << 20, np.uint8)


def predict(
    model: AutoModel,
    views: Sequence[View],
    noises: Noises,
    calibration: Calibration,
    query: Camera,
    folded: bool = False,
) -> Prediction:
    """`folded` says that the views are means of frames. They then agree more closely than a frame will with them."""
    costs: dict[str, float] = {}
    working = resized_camera(query, *capped_size(query, WORKING_PIXELS))
    with timed(costs, "auto_s"):
        chosen = tuple(best_views(views, working, VIEWS_A_QUERY))
        features = Features(candidates_at(sources := working_sources(chosen), noises, working))
        maps, shape = model(features), (working.height, working.width)
        outputs, color = side_by_side(lambda: outputs_of(maps, features), lambda: _observed_color(features))
        predicted, (depth_m, observed, unseen_share) = side_by_side(
            lambda: calibration.errors_and_reaches(outputs).reshape(-1, *shape),
            lambda: _settled(features, calibration.change(outputs).reshape(shape)),
        )
        if folded or len(views) > VIEWS_A_QUERY:  # or the nearest frames of a video, which share their errors
            np.maximum(predicted, of_one_reading(np.exp(features["sigma"]) / 100), out=predicted)
        unknown = np.maximum(outputs[IN_HOLE], outputs[UNSEEN]).reshape(shape)
        bars = ErrorBars.of(depth_m, predicted, unknown, sources.nearest_m, sources.farthest_m)
        base_m = 1 / features.at.base
        color = _completed(color, working, depth_m, views)
    if working is not query:
        with timed(costs, "enlarge_s"):
            large = enlarged(detailed_sources(chosen), noises, query, depth_m, base_m)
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
    model: AutoModel, views: Sequence[View], noises: Noises, progress: Callable[[int, int], None] | None = None
) -> Calibration:
    splits, begun, caller = _splits(views), itertools.count(), threading.current_thread()

    def residuals(split: tuple[View, Sequence[View]]) -> np.ndarray:
        done, truth = next(begun), working_surfels(split[0]).view
        if progress and threading.current_thread() is caller:
            progress(done, len(splits))
        sources = working_sources(tuple(best_views(split[1], truth.camera, VIEWS_A_QUERY)))
        features = Features(candidates_at(sources, noises, truth.camera))
        return residuals_of(model(features), features, truth.depth_m)

    calibration = Calibration.of(parallel_map(residuals, splits))
    if progress and splits:
        progress(len(splits), len(splits))
    return calibration


def _splits(views: Sequence[View]) -> list[tuple[View, Sequence[View]]]:
    """Frames to hold out, each with the views to predict it from: the rest, and where those are few, a far run."""
    run = max(len(views) * 3 // 7, 1)
    splits = [(views[index], views) for index in evenly(np.arange(len(views)), HELD_OUT_FRAMES)]
    if len(views) > 2:
        splits += [(views[-1], views[:run]), (views[0], views[-run:])][: HELD_OUT_FRAMES - len(splits)]
    # A twin from the same place would share the frame's errors, and so hide them.
    return [(held_out, apart) for held_out, others in splits if (apart := _apart_from(held_out, others))]


def _observed_color(features: Features) -> np.ndarray:
    """That of the nearest observed pixel, or NaN where its view has none."""
    return features.at.views.color(features.at.votes).reshape(-1, 3).take(features.nearest_observed[1], 0)


def _completed(color: np.ndarray, query: Camera, depth_m: np.ndarray, views: Sequence[View]) -> np.ndarray:
    if not (lacking := np.isnan(color)).any():
        return color
    colored = best_views([view for view in views if view.color is not None], query, VIEWS_A_QUERY)
    return np.where(lacking, borrowed_color(query, depth_m, colored) if colored else np.float32(0.5), color)


def _apart_from(view: View, others: Sequence[View]) -> list[View]:
    poses, scale_m = (relative_pose(view.camera, other.camera) for other in others), view.depth_m.max()
    gaps = (np.linalg.norm(pose[:3, 3]) / scale_m + np.linalg.norm(pose[:3, :3] - np.eye(3)) for pose in poses)
    return [other for other, gap in zip(others, gaps, strict=True) if gap > 1e-3]


def _settled(features: Features, change: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The depth, where that is still a surface that a view measured from this side, and its unseen share."""

    def measured(change: np.ndarray, within: float) -> np.ndarray:
        close = [np.abs(change - offset) < within for offset in (0, *(features[name] for name in MEASURED))]
        return features.at.observed & np.any(close, 0)

    slack = float(features.at.views.slack)
    depth_m = _sharpened(np.exp(change) / features.at.base, measured(change, slack))
    return (
        depth_m,
        measured(np.log(depth_m * features.at.base), 2 * slack) & (features.at.votes[QUALITY] > 1.2 * FROM_BEHIND),
        features.unseen.share_before(depth_m),
    )


def _sharpened(depth_m: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """Move a pixel that hangs between two surfaces onto the nearer of them in log depth, unless it was measured."""
    square = np.ones((5, 5), np.uint8)
    front_m, back_m = cv2.erode(depth_m, square), cv2.dilate(depth_m, square)
    hanging = ~measured & (back_m > 1.5 * front_m) & (depth_m > 1.05 * front_m) & (1.05 * depth_m < back_m)
    return np.where(hanging, np.where(depth_m**2 < front_m * back_m, front_m, back_m), depth_m)
