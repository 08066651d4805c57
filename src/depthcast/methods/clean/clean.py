"""Cleaning one frame: merge its depth with the scene's, let the network find the photo's outlines, add error bars."""

from collections.abc import Callable, Sequence
from functools import partial

import cv2
import numpy as np

from depthcast.geometry.camera import Camera, pixel_transfer, resized_camera
from depthcast.geometry.frame import Frame
from depthcast.geometry.photos import photo_camera
from depthcast.geometry.view import View, capped_size, resized_color, resized_depth
from depthcast.methods.clean.cells import Cells, cells_of
from depthcast.methods.clean.exact import right_as_measured
from depthcast.methods.clean.guidance import GUESSED, MEASURED, Guidance
from depthcast.methods.clean.mixture import Mixture
from depthcast.methods.clean.model import CleanModel
from depthcast.methods.clean.snapping import snap_to_cells
from depthcast.methods.prediction import Prediction
from depthcast.sensing.noise import Noise
from depthcast.support.costs import timed

_CELL_PX = (2, 8)  # the sides of a cell that the network was trained on
_FEW_CELLS = 320 * 240  # up to here, it is cheap to enlarge the photo so that no depth need be shrunk


def cleaned(frame: Frame, predict: Callable[[Camera], Prediction], views: Sequence[View], noise: Noise) -> Prediction:
    """Depth on the grid of the frame's photo, or on that of its camera if it has none."""
    costs: dict[str, float] = {}
    camera = photo_camera(frame)
    size = camera.width, camera.height
    with timed(costs, "merge_s"):
        cells = cells_of(frame, _cell_camera(frame, camera, views), predict, views, noise)
    with timed(costs, "clean_s"):
        guidance = Guidance(cells.log_depth, cells.source, _working_photo(frame, size, cells.source.shape[::-1]))
        surfaces, log_odds = CleanModel.load()(guidance)
        snap_to_cells(surfaces, guidance.denoised)
        mixture = Mixture.of(surfaces, log_odds, cells.error, size)
        depth_m, uncertainty = mixture.depth_and_uncertainty()
        if (own_m := _own_depth_at(frame, camera)) is not None and (right := right_as_measured(own_m, depth_m)).any():
            mixture.pin(right, own_m)
            depth_m, uncertainty = mixture.depth_and_uncertainty()
    return Prediction(
        depth=depth_m,
        observed=_enlarged(cells.source != GUESSED, size),
        color=resized_color(cells.scene.color if frame.color is None else frame.color, depth_m.shape),
        layers={"measured": _enlarged(cells.source == MEASURED, size)},
        uncertainty=uncertainty,
        costs=costs,
        _bounds=partial(_bounds, mixture, cells),
    )


def _own_depth_at(frame: Frame, camera: Camera) -> np.ndarray | None:
    """The frame's depth on its photo's grid, if it is that fine."""
    if frame.depth is None or not frame.depth.any() or frame.camera.width < camera.width:
        return None
    if frame.color_camera and not np.allclose(pixel_transfer(camera, frame.camera), np.eye(3, 4), atol=0.01):
        return None
    own_m = resized_depth(frame.depth, (camera.height, camera.width))
    return own_m if own_m.any() else None


def _cell_camera(frame: Frame, camera: Camera, views: Sequence[View]) -> Camera:
    """The photo's field of view, about as finely sampled as the depth that there is."""
    has_depth = frame.depth is not None and frame.depth.any()
    if has_depth and frame.color_camera is None:
        size = np.array([frame.camera.width, frame.camera.height], float)
    else:
        focal_px = frame.camera.K[0, 0] if has_depth else np.median([view.camera.K[0, 0] for view in views])
        size = np.array([camera.width, camera.height]) * focal_px / camera.K[0, 0]
    most = np.maximum(np.array([camera.width, camera.height]) / _CELL_PX[0], capped_size(camera, _FEW_CELLS))
    return resized_camera(camera, *np.rint(np.clip(size, 1, most)).astype(int))


def _working_photo(frame: Frame, size: tuple[int, int], cells: tuple[int, ...]) -> np.ndarray:
    """With even sides, and cells of a size that the network knows. It was also trained on black, for no photo."""
    width, height = (np.clip(size, *np.outer(_CELL_PX, cells)) // 2 * 2).tolist()
    if frame.color is None:
        return np.zeros((height, width, 3), np.uint8)
    photo = frame.color if frame.color.dtype == np.uint8 else np.rint(255 * frame.color).astype(np.uint8)
    return cv2.resize(photo, (width, height), interpolation=cv2.INTER_AREA if width < size[0] else cv2.INTER_CUBIC)


def _enlarged(cells: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    plain = cells.view(np.uint8) if cells.dtype == bool else cells
    return cv2.resize(plain, size, interpolation=cv2.INTER_NEAREST_EXACT).view(cells.dtype)


def _bounds(mixture: Mixture, cells: Cells, level: float) -> tuple[np.ndarray, np.ndarray]:
    """Where the frame measured nothing, the scene's own bounds hold too: only they know of space that nobody saw."""
    low_m, high_m = mixture.bounds(level)
    if cells.scene.uncertainty is None:
        return low_m, high_m
    holes, (scene_low_m, scene_high_m) = cells.source != MEASURED, cells.scene.interval(level)
    low_m = np.minimum(low_m, _enlarged(np.where(holes, scene_low_m, np.float32(np.inf)), mixture.size))
    return low_m, np.maximum(high_m, _enlarged(np.where(holes, scene_high_m, np.float32(0)), mixture.size))
