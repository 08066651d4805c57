"""Several dense guesses at a query's depth, and the cues by which the network chooses among them."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from depthcast.geometry.camera import Camera, pixel_rays
from depthcast.geometry.fill import harmonic_fill
from depthcast.readout import consensus as vote
from depthcast.readout.consensus import Weighting, Witnesses
from depthcast.readout.planes import Planes, find_planes
from depthcast.readout.surfels import Surfels, smoothed, steps_of

# The cues begin with each guess's log depth less the base's, in this order. The base itself is a guess too.
GUESSES = (
    "even",
    "heaviest",
    "front",
    "back",
    "near",
    "far",
    "harmonic",
    "background",
    "sloped",
    "nearest",
    "hull",
    "corner",
)
CUES = len(GUESSES) + 28
# The cues that change when an image is mirrored or turned, as (down the column, along the row).
SLOPE_CUES, RAY_CUES = (len(GUESSES) + 1, len(GUESSES) + 2), (len(GUESSES) + 3, len(GUESSES) + 4)
DEPTH_CUE, GAP_CUE, SPREAD_CUE, TRUST_CUE = (len(GUESSES) + place for place in (0, 7, 10, 11))
_SQUARE = np.ones((3, 3), np.uint8)


@dataclass(frozen=True, eq=False)
class Guesses:
    base_m: np.ndarray  # the consensus, with its holes filled by the median of the fills
    observed: np.ndarray
    color: np.ndarray
    cues: np.ndarray  # (CUES, H, W) float32, none of which depends on the scene's scale or place
    typical_m: tuple[float, float, float]  # `typical_depths_m` of the sources


def typical_depths_m(sources: Sequence[Surfels]) -> tuple[float, float, float]:
    """The 1st, 50th and 99th percentile of what the views measured."""
    depths_m = np.concatenate([source.points_m[:, 2] for source in sources])
    depths_m = depths_m if len(depths_m) else np.concatenate([s.view.depth_m[s.view.depth_m > 0] for s in sources])
    nearest_m, median_m, farthest_m = np.quantile(depths_m, [0.01, 0.5, 0.99]).tolist()
    return nearest_m, median_m, farthest_m


def guess(sources: Sequence[Surfels], query: Camera, weighting: Weighting | None = None) -> Guesses:
    nearest_m, scale_m, farthest_m = typical_m = typical_depths_m(sources)
    witnesses = Witnesses(sources, query, scale_m, weighting or Weighting())
    votes, color = witnesses.consensus()
    agreed = votes[vote.AGREED]
    proposed = agreed > 0
    observed = proposed & (votes[vote.AGAINST] < 0.75)
    rays = pixel_rays(query).astype(np.float32)

    planes, (harmonic, background, sloped) = find_planes(sources, query), _fills(agreed, observed, scale_m)
    (nearest, hull, corner), on_plane, plane_gap_px = _continued(planes, rays, agreed, observed, sloped)
    limits = 0.6 / farthest_m, max(3 / nearest_m, float(agreed.max()))
    fills = [harmonic, background, *(np.clip(fill, *limits) for fill in (sloped, nearest, hull, corner))]
    fills[2] = np.where(observed, agreed, fills[2])
    base = np.where(observed, agreed, np.median([fills[0], fills[2], fills[5]], axis=0))
    proposals = [np.where(proposed, votes[plane], base) for plane in (vote.EVEN, vote.HEAVIEST, vote.FRONT, vote.BACK)]
    offsets = [
        np.log(base / other) for other in (*proposals, cv2.dilate(base, _SQUARE), cv2.erode(base, _SQUARE), *fills)
    ]

    gap_px, sources_of = _nearest_of(observed)
    log_depth, plural = -np.log(base * np.float32(scale_m)), votes[vote.AGREEING] > 1
    testimony = [witnesses.testimony(inverse, ~observed) for inverse in (base, fills[0], fills[4], fills[5])]
    constants = witnesses.nearest_distance, votes[vote.SPREAD][plural].mean() * 100 if plural.any() else -1
    cues = [
        *offsets,
        log_depth,
        *(np.arcsinh(50 * cv2.Sobel(log_depth, -1, dx, 1 - dx, ksize=1)) for dx in (0, 1)),
        np.abs(rays[..., 1]),
        np.abs(rays[..., 0]),
        np.arcsinh(200 * (log_depth - cv2.blur(log_depth, (3, 3)))),
        observed,
        np.log1p(gap_px) / 2,
        np.log1p(votes[vote.AGREEING]),
        np.log1p(votes[vote.PROPOSING]),
        np.log1p(300 * votes[vote.SPREAD]),
        np.log1p(300 * votes[vote.TRUST]) / 3,
        votes[vote.QUALITY],
        np.log(votes[vote.RANGE] + ~proposed),
        votes[vote.AGAINST],
        votes[vote.FRONT_AGAINST],
        *np.sqrt(testimony[0]),
        np.sqrt(testimony[1][0]),
        np.sqrt(testimony[2][0]),
        np.sqrt(testimony[3][0]),
        on_plane,
        np.log1p(plane_gap_px) / 2,
        hull > limits[0],
        np.log(base * np.float32(farthest_m)),
        *(np.full(base.shape, np.arcsinh(3 * constant)) for constant in constants),
    ]
    return Guesses(1 / base, observed, color.reshape(-1, 3)[sources_of], np.array(cues, np.float32), typical_m)


def _nearest_of(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's distance to the mask, and the flat index of the nearest pixel in it."""
    if not mask.any():
        return np.full(mask.shape, 400, np.float32), np.zeros(mask.shape, int)
    gap_px, labels = cv2.distanceTransformWithLabels(
        (~mask).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    return gap_px, np.flatnonzero(mask)[labels - 1]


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
    gap_px, sources_of = _nearest_of(on_plane)
    nearest = (
        np.take_along_axis(inverses, labels.ravel()[sources_of].astype(int)[None], 0)[0] if on_plane.any() else fallback
    )
    hull = inverses[planes.bounding].max(0) if planes.bounding.any() else fallback
    hiding = (inverses[:, ::4, ::4] > 1.12 * agreed[::4, ::4]) & observed[::4, ::4]
    open_planes = (hiding.sum((1, 2)) <= 0.04 * observed[::4, ::4].sum()) & (planes.shares > 0.02)
    corner = inverses[open_planes].max(0) if open_planes.any() else fallback
    return [nearest, hull, np.where(corner > 0.4 * fallback, corner, fallback)], on_plane, gap_px
