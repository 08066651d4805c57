"""How the views' agreement stands against what the capture's own noise allows.

Aligning each pair of frames on its own takes the poses' error away. What is left between neighbours is the noise.
"""

from dataclasses import dataclass, replace

import numpy as np

from depthcast.check.agreement import ENOUGH_OVERLAP, Agreement, motions_of, pairs_apart
from depthcast.check.fitting import Fitter
from depthcast.check.noise import noise_tolerance
from depthcast.geometry.sampling import evenly

_PAIRS = 101
# Shares of the points. The sound captures that were tried fall up to 0.15 short of what their noise allows.
_FAR_BELOW, _WELL_BELOW, _BELOW = 0.27, 0.18, 0.08
_LEAST_SHARE = 0.6  # at a tolerance that is widened to the depth's roughness


@dataclass(frozen=True)
class Alignment:
    """Some pairs of frames, as posed and once each is aligned on its own."""

    share: float
    aligned_share: float
    error: float
    aligned_error: float

    @property
    def blames_poses(self) -> bool:
        """Whether the frames fit one another, and would agree far better at other poses."""
        is_coarse = self.error > 0.016 and self.error > 2.5 * self.aligned_error
        return self.aligned_share > 0.7 and self.share < self.aligned_share - (_BELOW if is_coarse else _FAR_BELOW)


@dataclass(frozen=True, eq=False)
class Standing:
    agreement: Agreement
    allowed_share: float | None  # None where too little overlaps to say
    lenient_share: float
    near: Alignment | None  # frames that are near in time
    far: Alignment | None  # frames that see the same place, far apart in time

    @property
    def is_far_below(self) -> bool:
        if self.allowed_share is None:
            return False
        return self.agreement.share < self.allowed_share - _FAR_BELOW or self.lenient_share < _LEAST_SHARE

    @property
    def is_well_below(self) -> bool:
        return self.allowed_share is not None and self.agreement.share < self.allowed_share - _WELL_BELOW

    @property
    def drifts(self) -> bool:
        return any(each.blames_poses for each in (self.near, self.far) if each)

    @property
    def is_sound(self) -> bool:
        return self.allowed_share is not None and not (self.drifts or self.is_far_below or self.is_well_below)


def standing_of(fitter: Fitter) -> Standing:
    sample, count = fitter.sample, len(fitter.sample.thumbnails)
    poses = sample.poses(sample.given)
    agreement = sample.comparison.under(poses)
    lenient = replace(sample.comparison, tolerance=noise_tolerance(sample.thumbnails)).under(poses)
    if agreement.overlap < ENOUGH_OVERLAP:
        return Standing(agreement, None, lenient.share, None, None)
    next_door, near, far = (
        _alignment(fitter, pairs_apart(count, gaps)) for gaps in ([1], range(1, 8), range(8, count))
    )
    allowed = max([agreement.share, *(each.aligned_share for each in (next_door, near) if each)])
    return Standing(agreement, allowed, lenient.share, near, far)


def _alignment(fitter: Fitter, pairs: np.ndarray) -> Alignment | None:
    """Of those pairs that overlap, in both directions, since a point that is hidden in one floats in the other."""
    sample, pairs = fitter.sample, pairs[pairs[:, 0] < pairs[:, 1]]
    poses = sample.poses(sample.given)
    judged = sum(replace(sample.comparison, pairs=each.copy()).under(poses).judged for each in (pairs, pairs[:, ::-1]))
    if np.sum(judged, where=judged > 0.3) < 1:
        return None
    pairs = np.array(evenly(pairs[judged > 0.3], _PAIRS // 2))
    comparison = replace(sample.comparison, pairs=np.concatenate([pairs, pairs[:, ::-1]]))
    motions = motions_of(poses, comparison.pairs)
    aligned, error, aligned_error = fitter.aligned(comparison.pairs, motions)
    return Alignment(
        comparison.under_motions(motions).share, comparison.under_motions(aligned).share, error, aligned_error
    )
