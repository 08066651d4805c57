"""A sensor's noise, from the gaps between its frames on the surfaces that they share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.optimize import nnls

from depthcast.geometry.camera import camera_distance, pixel_transfer
from depthcast.geometry.sampling import GOLDEN_RATIO, evenly
from depthcast.geometry.view import View
from depthcast.geometry.warp import moved
from depthcast.sensing.noise import Noise, Noises, gentler_step, slope_reach_px
from depthcast.support.compiling import inlined, lean_kernel

_SAMPLES = 1500  # of each image of a pair
_RANGES_M = 2 ** (np.arange(64) / 4 - 4)  # where each bin starts
_GAPS = 2 ** (np.arange(40) / 4 - 12)  # the same, as shares of depth. A gap past the last is another surface
_SLOPES, _SLOPE_EDGES = np.array([0.35, 1.1, 2.8]), (0.7, 1.8, 5.0)
_MEDIAN_IN_SIGMAS = 0.6745
_FULL_BIN, _PRIOR_WEIGHT = 200, 0.03  # gaps in a bin are not independent, so its weight levels off
_LEAST = 0.1  # of the prior. Frames from one place share their errors, and so hide them
# A far reading is put to a frame that was much nearer, and is false if that one saw well past it.
_NEARER, _FALSE_BEYOND, _MOST_FALSE, _LEAST_VOTES = 0.75, 0.12, 0.06, 60
_LEAST_REACH_M = 4.0  # in a room. Any nearer, what is seen through is people who have moved on
# How seldom a reading may overshoot, and by how little and how much. Past so many percent, something has moved.
_SELDOM, _OVERSHOOTS, _PERCENTS = 0.002, (0.03, 0.18), 36
_USUAL_FRAME = 0.5  # a quantile, so that people who pass do not count
_VIEWS, PARTNERS = 24, (0, 1, 3, 7, 15)  # the frames that each is compared with, by their ranks in likeness


@dataclass(frozen=True, eq=False)
class Gaps:
    """Counts of how pairs of frames differ. They add up, so a stream's take no more room as it grows."""

    SHAPES = ((len(_RANGES_M), len(_SLOPES), 2, len(_GAPS)), (len(_RANGES_M), 2), (_PERCENTS,), (len(_RANGES_M),))

    sizes: np.ndarray = field(default_factory=lambda: np.zeros(Gaps.SHAPES[0]))  # range, slope, unsure, size
    votes: np.ndarray = field(default_factory=lambda: np.zeros(Gaps.SHAPES[1]))  # range; true or false
    overshoots: np.ndarray = field(default_factory=lambda: np.zeros(Gaps.SHAPES[2]))  # frames, by percent
    ranges: np.ndarray = field(default_factory=lambda: np.zeros(Gaps.SHAPES[3]))  # of all readings

    def count(self, view: View, others: Sequence[View]) -> None:
        """Add one frame, against some others of its sensor."""
        sample_m = view.depth_m[::4, ::4]
        self.ranges[:] += np.histogram(sample_m[sample_m > 0], np.r_[0, _RANGES_M[1:], np.inf])[0] / sample_m.size
        overshoots = np.zeros(_PERCENTS)
        for other in others:
            for a, b in ((view, other), (other, view)):
                transfer, focal_px = pixel_transfer(b.camera, a.camera), b.camera.K[0, 0]
                images = a.depth_m, _confidence(a), b.depth_m, _confidence(b)
                counts = self.sizes, self.votes, overshoots
                _count(*map(_frozen, images), transfer, focal_px, slope_reach_px(focal_px), *counts)
        if overshoots.sum() * _SELDOM > 1:
            self.overshoots[np.searchsorted(overshoots.cumsum(), (1 - _SELDOM) * overshoots.sum())] += 1

    def noise(self) -> Noise:
        if not self.ranges.any():
            return Noise.prior()
        middles_m = _RANGES_M * 2**0.125
        prior = Noise.prior(float(middles_m[np.searchsorted(self.ranges.cumsum(), self.ranges.sum() / 2)]))
        counts = self.sizes.sum(-1)
        at_range, at_slope, unsure = used = np.nonzero(counts >= 20)
        depths_m, slopes, weights = middles_m[at_range], _SLOPES[at_slope], counts[used] / (counts[used] + _FULL_BIN)
        sigmas_m = depths_m * _median_gaps(self.sizes[used]) / _MEDIAN_IN_SIGMAS
        noise = _fitted(prior, *(each[unsure == 0] for each in (depths_m, slopes, sigmas_m, weights)))
        gains = np.log(sigmas_m / noise.sigma_m(depths_m, _SLOPES[0]))[unsure == 1]  # their slopes are mostly noise
        gain = np.average(np.r_[gains, np.log(2)], weights=np.r_[weights[unsure == 1], 1])
        # Unsure readings are mostly of the middle level, half way to a confidence of 0.
        noise = replace(noise, unsure_gain=max(2 * float(np.exp(gain)) - 1, 1.5), reach_m=self._reach_m(prior))
        if not self.overshoots.any():
            return noise
        percent = np.searchsorted(self.overshoots.cumsum(), _USUAL_FRAME * self.overshoots.sum()) + 1
        return replace(noise, overshoot=float(np.clip(percent / 100, *_OVERSHOOTS)))

    def _reach_m(self, prior: Noise) -> float:
        """Where readings turn false and stay so. With no such place, a little past the farthest that were proven."""
        least_m = max(1.5 * prior.typical_m, _LEAST_REACH_M * min(prior.typical_m, 1))
        judged = (self.votes.sum(1) >= _LEAST_VOTES) & (least_m <= _RANGES_M)
        excess = np.where(judged, self.votes[:, 1] / np.maximum(self.votes.sum(1), 1) - _MOST_FALSE, 0)
        beyond = excess[::-1].cumsum()[::-1]
        if beyond.max() > 0:
            return float(_RANGES_M[np.flatnonzero(judged & (beyond >= beyond.max()))[0]])
        return max(prior.reach_m, 1.2 * float(_RANGES_M[judged].max(initial=0)))


def fit_noise(views: Sequence[View]) -> Noise:
    """Of one sensor. With one view, or none that overlap, it is the prior."""
    return gaps_of(views).noise()


def gaps_of(views: Sequence[View]) -> Gaps:
    gaps, views = Gaps(), [view for view in views if view.depth_m.any()]
    for index in evenly(np.arange(len(views)), _VIEWS):
        view, others = views[index], [*views[:index], *views[index + 1 :]]
        others = [others[at] for at in evenly(np.arange(len(others)), 128)]
        scale_m = float(view.depth_m.sum() / np.count_nonzero(view.depth_m))
        others.sort(key=lambda other: camera_distance(view.camera, other.camera, scale_m))
        gaps.count(view, [others[rank] for rank in PARTNERS if rank < len(others)])
    return gaps


def fit_noises(views: Sequence[View]) -> Noises:
    sensors = dict.fromkeys(view.sensor for view in views)
    return {sensor: fit_noise([view for view in views if view.sensor == sensor]) for sensor in sensors}


def _fitted(prior: Noise, depths_m: np.ndarray, slopes: np.ndarray, sigmas_m: np.ndarray, weights: np.ndarray) -> Noise:
    """The variance is linear in the squares of the four numbers. Each bin counts by its relative error."""
    prior_m, prior_slopes = (each.ravel() for each in np.meshgrid(prior.typical_m * np.array([0.5, 1, 2]), _SLOPES))
    z, slopes = np.r_[depths_m, prior_m], np.r_[slopes, prior_slopes]
    variances = np.r_[sigmas_m, prior.sigma_m(prior_m, prior_slopes)] ** 2
    weights = np.sqrt(np.r_[weights, np.full(len(prior_m), _PRIOR_WEIGHT)])
    usual = np.array([prior.pose_m, prior.share, prior.inverse_depth, prior.pose_rad])
    terms, scales = np.c_[np.ones_like(z), z**2, z**4, (z * slopes) ** 2] * usual**2, variances
    for _ in range(3):  # against the mean of the fit and the data, as either alone would pull the fit its own way
        squares = np.maximum(nnls(terms * (weights / scales)[:, None], variances * weights / scales)[0], _LEAST**2)
        scales = (terms @ squares + variances) / 2
    pose_m, share, inverse_depth, pose_rad = (usual * np.sqrt(squares)).tolist()
    return replace(prior, pose_m=pose_m, share=share, inverse_depth=inverse_depth, pose_rad=pose_rad)


def _median_gaps(sizes: np.ndarray) -> np.ndarray:
    totals = sizes.cumsum(1)
    bins = (totals < totals[:, -1:] / 2).sum(1)
    rows = np.arange(len(bins))
    gaps: np.ndarray = _GAPS[bins] * 2 ** ((1 - (totals[rows, bins] - totals[:, -1] / 2) / sizes[rows, bins]) / 4)
    return gaps


def _confidence(view: View) -> np.ndarray:
    return np.ones((0, 0), np.float32) if view.confidence is None else view.confidence


def _frozen(image: np.ndarray) -> np.ndarray:
    """Numba compiles a kernel anew for each mix of writable and read-only arrays."""
    image = np.ascontiguousarray(image).view()
    image.setflags(write=False)
    return image


@inlined
def _bin(value: float, first: float, count: int) -> int:
    return int(min(max(4 * np.log2(value / first + 1e-9), 0), count - 1))


@lean_kernel
def _count(
    depth_m: np.ndarray,
    confidence: np.ndarray,
    other_m: np.ndarray,
    other_confidence: np.ndarray,
    transfer: np.ndarray,
    focal_px: float,
    reach: int,
    sizes: np.ndarray,
    votes: np.ndarray,
    overshoots: np.ndarray,
) -> None:
    height, width = other_m.shape
    for sample in range(min(_SAMPLES, depth_m.size)):
        y = (sample * depth_m.shape[0]) // min(_SAMPLES, depth_m.size)
        x = int(sample * GOLDEN_RATIO % 1 * depth_m.shape[1])
        own_m = depth_m[y, x]
        u, v, z = moved(transfer, x, y, own_m)
        if not (own_m > 0 and z > 0 and reach <= u < width - reach - 1 and reach <= v < height - reach - 1):
            continue
        row, column = int(v + 0.5), int(u + 0.5)
        measured_m = other_m[row, column]
        if measured_m == 0:
            continue
        far_m, gap = max(own_m, measured_m), measured_m - z
        if z < _NEARER * own_m and gap > -_FALSE_BEYOND * own_m:
            votes[_bin(own_m, _RANGES_M[0], len(votes)), 1 if gap > _FALSE_BEYOND * own_m else 0] += 1
        left_m, right_m = other_m[row, column - reach], other_m[row, column + reach]
        above_m, below_m = other_m[row - reach, column], other_m[row + reach, column]
        percent = 100 * (1 - z / max(min(measured_m, left_m, right_m, above_m, below_m), z))
        if percent < _PERCENTS:
            overshoots[int(percent)] += 1
        across, down = gentler_step(measured_m, left_m, right_m), gentler_step(measured_m, above_m, below_m)
        slope = np.hypot(across, down) * focal_px / reach
        # The nearer reading has a part in the gap too.
        share = abs(gap) / far_m / np.sqrt(1 + (min(own_m, measured_m) / far_m) ** 3)
        if share < _GAPS[-1] and slope < _SLOPE_EDGES[2]:
            unsure = (confidence.size > 0 and confidence[y, x] < 0.75) or (
                other_confidence.size > 0 and other_confidence[row, column] < 0.75
            )
            steepness = 1 * (slope > _SLOPE_EDGES[0]) + 1 * (slope > _SLOPE_EDGES[1])
            sizes[_bin(far_m, _RANGES_M[0], len(sizes)), steepness, 1 * unsure, _bin(share, _GAPS[0], len(_GAPS))] += 1
