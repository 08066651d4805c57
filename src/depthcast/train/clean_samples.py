"""What `clean`'s network trains on: generated photos, and their depth as one of many imperfect sensors gives it."""

import cv2
import numpy as np
from numpy.random import Generator

from depthcast.geometry.fill import nearest_of
from depthcast.methods.clean.features import CELL_FEATURES, PIXEL_FEATURES, Tile, cell_features
from depthcast.methods.clean.guidance import FROM_SCENE, GUESSED, MEASURED, Guidance
from depthcast.synthetic.photos import displaced, log_uniform, photographed, smooth_noise

SIDE_PX = 256


def sample(seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pixel features, cell features at half size, and the true log depth less the interpolated cells'."""
    rng = np.random.default_rng([seed, 2])
    photo, depth_m = photographed(rng, SIDE_PX, SIDE_PX)
    cell_px = rng.choice([8, rng.uniform(6, 8), rng.uniform(2, 6), 2], p=[0.38, 0.22, 0.25, 0.15])
    if cell_px == 2 and rng.random() < 0.2:
        photo = np.zeros_like(photo)  # as for a frame with no photo
    guidance = Guidance(*_sensed(rng, depth_m, round(SIDE_PX / cell_px)), photo)
    tile = Tile(guidance, slice(None), slice(None))
    cells = tile.at_half_size(cell_features(guidance, list(CELL_FEATURES)))
    return tile.stacked(list(PIXEL_FEATURES)), cells, np.log(depth_m) - tile.log_depth


def _sensed(rng: Generator, depth_m: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Log depth on the cells, and its source. Each fault is drawn on its own, so that none gives another away."""
    faithful = rng.random() < (0.6 if side < SIDE_PX / 5 else 0.3)
    seen_m = depth_m if faithful else _misplaced(rng, depth_m, side)
    lit = ~_shadow(rng, seen_m) if rng.random() < 0.4 else np.ones(depth_m.shape, bool)
    total, count = (_shrunk(image, side) for image in (seen_m * lit, lit))
    log_depth = np.log(np.maximum(total, 1e-3) / np.maximum(count, 1e-3))
    measured = count > 0.5
    if not faithful:
        kind = rng.random()
        if kind < 0.3:
            log_depth = np.log(cv2.resize(seen_m, (side, side), interpolation=cv2.INTER_NEAREST_EXACT))
        elif kind < 0.65:
            log_depth = cv2.GaussianBlur(_shrunk(np.log(seen_m), side), (0, 0), log_uniform(rng, 0.3, 1.2))
    log_depth += _noise(rng, log_depth.shape)
    measured &= ~_dropouts(rng, log_depth)
    if not measured.any() or (not faithful and rng.random() < 0.12):  # as for a photo with no depth
        return _from_scene(rng, depth_m, side), np.full(measured.shape, FROM_SCENE, np.float32)
    if rng.random() < 0.4:
        filling, source = _from_scene(rng, depth_m, side), FROM_SCENE
    else:
        filling, source = log_depth.take(nearest_of(measured)[1]), GUESSED
        if rng.random() < 0.5:
            filling = cv2.dilate(filling, np.ones((3, 3), np.uint8))
        if rng.random() < 0.5:
            filling = cv2.GaussianBlur(filling, (0, 0), rng.uniform(0.4, 1.5))
    return np.where(measured, log_depth, filling), np.where(measured, MEASURED, source).astype(np.float32)


def _shrunk(image: np.ndarray, side: int) -> np.ndarray:
    return cv2.resize(image.astype(np.float32), (side, side), interpolation=cv2.INTER_AREA)


def _misplaced(rng: Generator, depth_m: np.ndarray, side: int) -> np.ndarray:
    """Outlines that are shifted, ragged, fattened or rounded off."""
    cell_px = SIDE_PX / side
    error_px = log_uniform(rng, 0.6, 4.5)
    ragged = smooth_noise(rng, (*depth_m.shape, 2), cell_px * log_uniform(rng, 1.5, 8))
    depth_m = displaced(depth_m, error_px * (rng.normal(0, 0.7, 2) + rng.uniform(0.2, 0.8) * ragged))
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(error_px * rng.uniform(0.3, 1.3)) + 1,) * 2)
    operation = rng.choice(
        [cv2.MORPH_ERODE, cv2.MORPH_OPEN, cv2.MORPH_CLOSE, cv2.MORPH_DILATE], p=[0.4, 0.3, 0.25, 0.05]
    )
    return cv2.morphologyEx(depth_m, operation, disc)


def _shadow(rng: Generator, depth_m: np.ndarray) -> np.ndarray:
    """What a projector or a second camera, off to one side, cannot see."""
    disparity_px = log_uniform(rng, 10, 120) * np.median(depth_m[::8, ::8]) / depth_m
    seen_at = np.arange(depth_m.shape[1]) + disparity_px
    return seen_at < np.maximum.accumulate(seen_at, 1) - 0.5


def _noise(rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
    noise = np.zeros(shape, np.float32)
    if rng.random() < 0.7:
        noise += log_uniform(rng, 0.001, 0.012) * rng.standard_normal(shape, np.float32)
    if rng.random() < 0.35:
        noise += log_uniform(rng, 0.0007, 0.006) * smooth_noise(rng, shape, log_uniform(rng, 1.5, 5))
    if rng.random() < 0.1:  # stray returns
        noise += (rng.random(shape) < 0.004) * rng.normal(0, 0.15, shape)
    return noise


def _dropouts(rng: Generator, log_depth: np.ndarray) -> np.ndarray:
    lost = np.zeros(log_depth.shape, bool)
    if rng.random() < 0.15:
        on_outline = cv2.morphologyEx(log_depth, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > rng.uniform(0.05, 0.3)
        lost |= on_outline & (smooth_noise(rng, lost.shape, 3) > rng.uniform(-1.5, 1))
    if rng.random() < 0.25:
        lost |= smooth_noise(rng, lost.shape, log_uniform(rng, 1, 10)) > rng.uniform(0.8, 2)
    return lost


def _from_scene(rng: Generator, depth_m: np.ndarray, side: int) -> np.ndarray:
    """Stands in for a prediction from other frames: smooth and sharp, with its outlines a little off."""
    seen_m = cv2.resize(_misplaced(rng, depth_m, side), (side, side), interpolation=cv2.INTER_NEAREST_EXACT)
    return np.log(seen_m) + rng.uniform(0, 0.003) * smooth_noise(rng, seen_m.shape, 4)
