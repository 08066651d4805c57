"""Several dense candidates for a query's depth, among which the network chooses."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from depthcast.geometry.camera import Camera, pixel_rays
from depthcast.geometry.fill import harmonic_fill, nearest_of
from depthcast.geometry.normals import steps_of
from depthcast.methods.auto import consensus as vote
from depthcast.methods.auto.consensus import SourceViews, Weighting
from depthcast.methods.auto.planes import Planes, find_planes
from depthcast.methods.auto.surfels import Surfels, smoothed

MEASURED = ("even", "heaviest", "front", "back")  # depths that a view measured on the ray
FILLS = ("harmonic", "background", "sloped", "nearest", "hull", "corner")
CANDIDATES = (*MEASURED, "near", "far", *FILLS)
_SQUARE = np.ones((3, 3), np.uint8)


@dataclass(frozen=True, eq=False)
class Candidates:
    """(H, W) maps at one query. Depths are inverse, unless their name says metres."""

    views: SourceViews
    typical_m: tuple[float, float, float]  # `typical_depths_m` of the views
    rays: np.ndarray
    votes: np.ndarray  # the planes of the consensus
    base: np.ndarray  # the consensus, with its holes filled by the median of three fills
    others: dict[str, np.ndarray]  # by the names in CANDIDATES
    observed: np.ndarray
    gap_px: np.ndarray  # to the nearest observed pixel
    color: np.ndarray
    on_plane: np.ndarray
    plane_gap_px: np.ndarray
    enclosed: np.ndarray  # where the ray meets a floor or a wall within range


def typical_depths_m(sources: Sequence[Surfels]) -> tuple[float, float, float]:
    """The 1st, 50th and 99th percentile of what the views measured."""
    depths_m = np.concatenate([source.points_m[:, 2] for source in sources])
    depths_m = depths_m if len(depths_m) else np.concatenate([s.view.depth_m[s.view.depth_m > 0] for s in sources])
    nearest_m, median_m, farthest_m = np.quantile(depths_m, [0.01, 0.5, 0.99]).tolist()
    return nearest_m, median_m, farthest_m


def candidates_at(sources: Sequence[Surfels], query: Camera, weighting: Weighting | None = None) -> Candidates:
    nearest_m, scale_m, farthest_m = typical_m = typical_depths_m(sources)
    views = SourceViews(sources, query, scale_m, weighting or Weighting())
    votes, color = views.consensus()
    agreed = votes[vote.AGREED]
    observed = (agreed > 0) & (votes[vote.AGAINST] < 0.75)
    rays = pixel_rays(query).astype(np.float32)

    planes, (harmonic, background, sloped) = find_planes(sources, query), _fills(agreed, observed, scale_m)
    (nearest, hull, corner), on_plane, plane_gap_px = _continued(planes, rays, agreed, observed, sloped)
    limits = 0.6 / farthest_m, max(3 / nearest_m, float(agreed.max()))
    fills = [harmonic, background, *(np.clip(fill, *limits) for fill in (sloped, nearest, hull, corner))]
    fills[2] = np.where(observed, agreed, fills[2])
    base = np.where(observed, agreed, np.median([fills[0], fills[2], fills[5]], axis=0))
    measured = [np.where(agreed > 0, votes[plane], base) for plane in (vote.EVEN, vote.HEAVIEST, vote.FRONT, vote.BACK)]
    others = dict(
        zip(CANDIDATES, (*measured, cv2.dilate(base, _SQUARE), cv2.erode(base, _SQUARE), *fills), strict=True)
    )
    gap_px, nearest_observed = nearest_of(observed)
    color, enclosed = color.reshape(-1, 3)[nearest_observed], hull > limits[0]
    return Candidates(
        views, typical_m, rays, votes, base, others, observed, gap_px, color, on_plane, plane_gap_px, enclosed
    )


def _spread(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(H, W, C) values carried into the pixels with no weight, down a pyramid and up again."""
    if max(weights.shape) <= 2:
        return np.broadcast_to((values * weights[..., None]).sum((0, 1)) / max(weights.sum(), 1e-30), values.shape)
    total, coarse_weights = cv2.pyrDown(values * weights[..., None]), cv2.pyrDown(weights)
    total = total.reshape(*coarse_weights.shape, -1)
    coarse = _spread(total / np.maximum(coarse_weights, 1e-30)[..., None], np.minimum(2 * coarse_weights, 1))
    smooth = cv2.pyrUp(np.ascontiguousarray(coarse), dstsize=weights.shape[::-1]).reshape(values.shape)
    return smooth + weights[..., None] * (values - smooth)


def _fills(agreed: np.ndarray, observed: np.ndarray, scale_m: float) -> list[np.ndarray]:
    """Three ways to fill from a hole's rim: a membrane; one that favours the far side; one that keeps the slopes."""
    if not observed.any():
        return [np.full(agreed.shape, 1 / scale_m, np.float32)] * 3
    inverse = agreed * observed
    harmonic = harmonic_fill(inverse, observed, 1e-3).astype(np.float32)
    # The mean of a high power of depth is close to the greatest depth.
    power = (observed / np.clip(inverse * np.float32(scale_m), 0.02, 50)) ** 8
    background = _spread(power[..., None], observed.astype(np.float32))[..., 0]
    background = np.where(observed, agreed, np.maximum(background, 1e-15) ** -0.125 / np.float32(scale_m))

    slopes, usable = [], observed.copy()
    for axis in (1, 0):
        before, after = steps_of(inverse, axis)
        usable &= (np.abs(before - after) < 0.015 * inverse) & (np.abs(before) < 0.05 * inverse)
        slopes.append(np.nan_to_num(before + after) / 2)
    by_u, by_v = (smoothed(slope, usable, 15) for slope in slopes)
    v, u = np.indices(agreed.shape, np.float32)
    plane = _spread(np.dstack([by_u, by_v, inverse - by_u * u - by_v * v]), observed.astype(np.float32))
    return [harmonic, background, plane[..., 0] * u + plane[..., 1] * v + plane[..., 2]]


def _continued(
    planes: Planes, rays: np.ndarray, agreed: np.ndarray, observed: np.ndarray, fallback: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Three fills from planes, the pixels that lie on a plane, and each pixel's gap to those.

    The fills: the plane seen nearest in the image; the room enclosed by the planes with nothing behind them in any
    view; and the corner enclosed by those that hide nothing in this one.
    """
    if not len(planes.shares):
        return [fallback] * 3, np.zeros(agreed.shape, bool), np.full(agreed.shape, 400, np.float32)
    a, b, c = planes.coefficients.T[..., None, None]
    inverses = a * rays[..., 0] + b * rays[..., 1] + c
    labels = np.full(agreed.shape, -1, np.float32)
    for label in reversed(range(len(inverses))):  # a larger plane takes what two share
        labels[observed & (np.abs(inverses[label] - agreed) < 0.02 * agreed)] = label
    square = np.ones((5, 5), np.uint8)
    on_plane = (labels >= 0) & (cv2.erode(labels, square) == cv2.dilate(labels, square))
    gap_px, sources_of = nearest_of(on_plane)
    nearest = (
        np.take_along_axis(inverses, labels.ravel()[sources_of].astype(int)[None], 0)[0] if on_plane.any() else fallback
    )
    hull = inverses[planes.bounding].max(0) if planes.bounding.any() else fallback
    hiding = (inverses[:, ::4, ::4] > 1.12 * agreed[::4, ::4]) & observed[::4, ::4]
    open_planes = (hiding.sum((1, 2)) <= 0.04 * observed[::4, ::4].sum()) & (planes.shares > 0.02)
    corner = inverses[open_planes].max(0) if open_planes.any() else fallback
    return [nearest, hull, np.where(corner > 0.4 * fallback, corner, fallback)], on_plane, gap_px
