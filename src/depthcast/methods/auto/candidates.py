"""Several dense candidates for a query's depth, among which the network chooses."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from depthcast.geometry.camera import Camera, pixel_rays
from depthcast.geometry.fill import harmonic_fill, nearest_of
from depthcast.geometry.normals import steps_of
from depthcast.methods.auto import consensus as vote
from depthcast.methods.auto.consensus import SourceViews
from depthcast.methods.auto.planes import Planes
from depthcast.methods.auto.sources import Sources
from depthcast.methods.auto.surfels import smoothed
from depthcast.sensing.noise import Noises
from depthcast.support.threads import side_by_side

MEASURED = ("even", "heaviest", "front", "back")  # depths that a view measured on the ray
FILLS = ("harmonic", "background", "sloped", "nearest", "hull", "corner")
CANDIDATES = (*MEASURED, "near", "far", *FILLS)
_SQUARE = np.ones((3, 3), np.uint8)


@dataclass(frozen=True, eq=False)
class Candidates:
    """(H, W) maps at one query. Depths are inverse, unless their name says metres."""

    views: SourceViews
    rays: np.ndarray
    votes: np.ndarray  # the planes of the consensus
    base: np.ndarray  # the consensus, with its holes filled by the median of three fills
    others: dict[str, np.ndarray]  # by the names in CANDIDATES
    observed: np.ndarray
    on_plane: np.ndarray
    plane_gap_px: np.ndarray
    enclosed: np.ndarray  # where the ray meets a floor or a wall within range


def candidates_at(sources: Sources, noises: Noises, query: Camera) -> Candidates:
    views, scale_m = SourceViews(sources, noises, query), sources.typical_m
    votes = views.consensus()
    agreed = votes[vote.AGREED]
    observed = (agreed > 0) & (votes[vote.AGAINST] < 0.75)
    rays = _rays(query.K.tobytes(), query.width, query.height)

    def sloped_and_continued() -> tuple[Any, ...]:
        sloped = _sloped(agreed, observed, scale_m)
        return sloped, *_continued(sources.planes, query, rays, agreed, observed, sloped)

    (sloped, (nearest, hull, corner), on_plane, plane_gap_px), harmonic, background = side_by_side(
        sloped_and_continued,
        lambda: _harmonic(agreed, observed, scale_m),
        lambda: _background(agreed, observed, scale_m),
    )
    limits = np.float32(0.6 / sources.farthest_m), np.float32(max(3 / sources.nearest_m, agreed.max()))
    enclosed = hull > limits[0]
    sloped, nearest, hull, corner = (np.clip(fill, *limits) for fill in (sloped, nearest, hull, corner))
    sloped = np.where(observed, agreed, sloped)
    median = np.maximum(np.minimum(harmonic, sloped), np.minimum(np.maximum(harmonic, sloped), corner))
    base = np.where(observed, agreed, median)
    measured = np.where(agreed > 0, votes[vote.EVEN : vote.BACK + 1], base)
    beside = cv2.dilate(base, _SQUARE), cv2.erode(base, _SQUARE)
    others = dict(
        zip(CANDIDATES, (*measured, *beside, harmonic, background, sloped, nearest, hull, corner), strict=True)
    )
    return Candidates(views, rays, votes, base, others, observed, on_plane, plane_gap_px, enclosed)


@lru_cache(maxsize=4)
def _rays(K: bytes, width: int, height: int) -> np.ndarray:
    """(2, H, W): x and y at a depth of 1. Most queries share their intrinsics with the last."""
    camera = Camera(K=np.frombuffer(K).reshape(3, 3), world_from_camera=np.eye(4), width=width, height=height)
    return np.ascontiguousarray(pixel_rays(camera).transpose(2, 0, 1)[:2], np.float32)


def _spread(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(..., H, W) values carried into the pixels with no weight, down a pyramid and up again."""
    weighted = values * weights
    if max(weights.shape) <= 2:
        return np.broadcast_to(weighted.sum((-2, -1), keepdims=True) / max(weights.sum(), 1e-30), values.shape)
    coarse_weights = cv2.pyrDown(weights)
    totals = np.array([cv2.pyrDown(plane) for plane in weighted.reshape(-1, *weights.shape)])
    coarse = _spread(totals / np.maximum(coarse_weights, 1e-30), np.minimum(2 * coarse_weights, 1))
    smooth = np.array([cv2.pyrUp(np.ascontiguousarray(plane), dstsize=weights.shape[::-1]) for plane in coarse])
    return weighted + (1 - weights) * smooth.reshape(values.shape)


def _harmonic(agreed: np.ndarray, observed: np.ndarray, scale_m: float) -> np.ndarray:
    """A membrane over each hole."""
    if not observed.any():
        return np.full_like(agreed, 1 / scale_m)
    return harmonic_fill(agreed, observed, 1e-2).astype(np.float32)


def _background(agreed: np.ndarray, observed: np.ndarray, scale_m: float) -> np.ndarray:
    """The far side of each hole's rim: the mean of a high power of depth is close to the greatest depth."""
    if not observed.any():
        return np.full_like(agreed, 1 / scale_m)
    power = np.square(np.square(np.square(observed / np.clip(agreed * np.float32(scale_m), 0.02, 50))))
    spread = np.maximum(_spread(power, observed.astype(np.float32)), np.float32(1e-15))
    return np.where(observed, agreed, np.float32(1 / scale_m) / np.sqrt(np.sqrt(np.sqrt(spread))))


def _sloped(agreed: np.ndarray, observed: np.ndarray, scale_m: float) -> np.ndarray:
    """The slopes at each hole's rim, carried on."""
    if not observed.any():
        return np.full_like(agreed, 1 / scale_m)
    inverse = agreed * observed
    slopes, usable = [], observed.copy()
    for axis in (1, 0):
        before, after = steps_of(inverse, axis)
        usable &= (np.abs(before - after) < 0.015 * inverse) & (np.abs(before) < 0.05 * inverse)
        slopes.append(np.nan_to_num(before + after) / 2)
    by_u, by_v = (smoothed(slope, usable, 15) for slope in slopes)
    v, u = np.arange(len(agreed), dtype=np.float32)[:, None], np.arange(agreed.shape[1], dtype=np.float32)
    by_u, by_v, at_origin = _spread(np.stack([by_u, by_v, inverse - by_u * u - by_v * v]), observed.astype(np.float32))
    return by_u * u + by_v * v + at_origin


def _continued(
    planes: Planes, query: Camera, rays: np.ndarray, agreed: np.ndarray, observed: np.ndarray, fallback: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Three fills from planes, the pixels that lie on a plane, and each pixel's gap to those.

    The fills: the plane seen nearest in the image; the room enclosed by the planes with nothing behind them in any
    view; and the corner enclosed by those that hide nothing in this one.
    """
    faces, coefficients = planes.facing(query)
    if not faces.any():
        return [fallback] * 3, np.zeros(agreed.shape, bool), np.full(agreed.shape, 400, np.float32)
    (a, b, c), bounding = coefficients.T[..., None, None], planes.bounding[faces]
    inverses = a * rays[0] + b * rays[1] + c
    labels = np.full(agreed.shape, -1, np.float32)
    for label in reversed(range(len(inverses))):  # a larger plane takes what two share
        labels[observed & (np.abs(inverses[label] - agreed) < 0.02 * agreed)] = label
    square = np.ones((5, 5), np.uint8)
    on_plane = (labels >= 0) & (cv2.erode(labels, square) == cv2.dilate(labels, square))
    gap_px, sources_of = nearest_of(on_plane)
    nearest = (
        np.take_along_axis(inverses, labels.ravel()[sources_of].astype(int)[None], 0)[0] if on_plane.any() else fallback
    )
    hull = inverses[bounding].max(0) if bounding.any() else fallback
    hiding = (inverses[:, ::4, ::4] > 1.12 * agreed[::4, ::4]) & observed[::4, ::4]
    open_planes = (hiding.sum((1, 2)) <= 0.04 * observed[::4, ::4].sum()) & (planes.shares[faces] > 0.02)
    corner = inverses[open_planes].max(0) if open_planes.any() else fallback
    return [nearest, hull, np.where(corner > 0.4 * fallback, corner, fallback)], on_plane, gap_px
