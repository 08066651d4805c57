"""What the views agree on along each of a query's rays.

Every view proposes the surface that it shows there. A proposal is supported by the views that measured that point,
and contradicted by those that saw through it. The nearest proposal with more support than contradiction wins.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from depthcast.geometry.camera import Camera, camera_distance, pixel_transfer
from depthcast.geometry.visibility import HIDDEN, SAME_SURFACE, SEES_THROUGH, SUPPORTS, UNMEASURED, UNSURE, visibility
from depthcast.methods.auto.surfels import SOURCE, WARPED_INVERSE, WARPED_QUALITY, Surfels, warp
from depthcast.support.compiling import kernel
from depthcast.support.threads import parallel_map

# Planes of a consensus. The first five are inverse depths, 0 where no view proposes anything: the winner; the plain
# mean of its views; the proposal of the heaviest view; the nearest and the farthest proposal.
AGREED, EVEN, HEAVIEST, FRONT, BACK = range(5)
# Then: how many views agree and propose; their spread; the weight, quality and range of the heaviest one that
# agrees; the share of contradiction for the winner and for the nearest proposal; that heaviest view's number.
AGREEING, PROPOSING, SPREAD, TRUST, QUALITY, RANGE, AGAINST, FRONT_AGAINST, BEST_VIEW, PLANES = range(5, 15)
_BAND_ROWS = 16


@dataclass(frozen=True)
class Weighting:
    range_power: float = 2.0  # a view's weight falls with its range to the point
    distance_power: float = 1.5  # and with its camera's distance from the query
    contradiction: float = 1.0  # what a view that sees through a point counts as, against one that supports it


class SourceViews:
    """Views, as seen from one query."""

    def __init__(self, sources: Sequence[Surfels], query: Camera, scale_m: float, weighting: Weighting) -> None:
        self.sources, self.query, self._weighting = sources, query, weighting
        cameras = [source.view.camera for source in sources]
        distances = np.array([camera_distance(query, camera, scale_m) for camera in cameras])
        self.nearest_distance = float(distances.min())
        sizes = np.array([(camera.width, camera.height) for camera in cameras])
        self._tables = (
            np.array([pixel_transfer(camera, query) for camera in cameras]),
            np.c_[sizes, sizes.prod(1).cumsum() - sizes.prod(1)].astype(np.int64),
            np.concatenate([source.bounds_m.reshape(-1, 2) for source in sources]),
            (0.02 / (0.02 + distances)) ** weighting.distance_power,
        )

    def consensus(self) -> tuple[np.ndarray, np.ndarray]:
        """(PLANES, H, W), and (H, W, 3) colour, which is NaN where the view that agrees best has none."""
        height, width = self.query.height, self.query.width
        warps = np.zeros((len(self.sources), height, width, 4), np.float32)
        parallel_map(lambda index: warp(self.sources[index], self.query, warps[index]), range(len(warps)))
        planes = np.zeros((PLANES, height, width), np.float32)
        rules = self._weighting.range_power, self._weighting.contradiction
        parallel_map(lambda top: _vote(warps, *self._tables, *rules, top, planes), range(0, height, _BAND_ROWS))
        color = np.full((height, width, 3), np.nan, np.float32)
        for index, source in enumerate(self.sources):
            if source.view.color is not None:
                own = (planes[BEST_VIEW] == index) & (planes[AGREED] > 0)
                color[own] = source.view.color.reshape(-1, 3)[warps[index, ..., SOURCE][own].astype(int)]
        return planes, color

    def visibility_shares(self, inverse: np.ndarray, asked: np.ndarray) -> np.ndarray:
        """(3, H, W): the share of views that see through a candidate surface, have it hidden, and measured nothing."""
        return _visibility_shares(*self._tables[:3], inverse, asked)


@kernel
def _vote(
    warps: np.ndarray,
    m: np.ndarray,
    sizes: np.ndarray,
    bounds_m: np.ndarray,
    closeness: np.ndarray,
    range_power: float,
    contradiction: float,
    top: int,
    planes: np.ndarray,
) -> None:
    views = len(warps)
    proposals, weights, trusts, ratios = np.empty(views), np.empty(views), np.empty(views), np.empty(views)
    for y in range(top, min(top + _BAND_ROWS, warps.shape[1])):
        for x in range(warps.shape[2]):
            front, back, heaviest, proposing = 0.0, np.inf, 0, 0
            for view in range(views):
                proposal = proposals[view] = warps[view, y, x, WARPED_INVERSE]
                weights[view] = 0
                if proposal > 0:
                    front, back, proposing = max(front, proposal), min(back, proposal), proposing + 1
            if proposing == 0:
                continue
            for view in range(views):
                at = proposals[view] if proposals[view] > 0 else front
                ratios[view] = max(m[view, 2, 0] * x + m[view, 2, 1] * y + m[view, 2, 2] + m[view, 2, 3] * at, 0.3)
                trusts[view] = closeness[view] * ratios[view] ** -range_power
                weights[view] = trusts[view] * warps[view, y, x, WARPED_QUALITY]
                if weights[view] > weights[heaviest]:
                    heaviest = view

            # Walk the proposals from front to back, until one stands.
            winner, least_against, proposal = front, 2.0, front
            while proposal > 0 and least_against > 0.5:
                support, against, following = 1e-30, 0.0, 0.0
                for view in range(views):
                    gap = proposals[view] / proposal - 1
                    if abs(gap) < SAME_SURFACE:
                        support += weights[view]
                    elif visibility(m, sizes, bounds_m, view, x, y, proposal)[0] == SEES_THROUGH:
                        against += contradiction * trusts[view]
                    elif -1 < gap < 0:  # at an outline, the views that show the background are outvoting it
                        verdict = visibility(m, sizes, bounds_m, view, x, y, proposal)[0]
                        against += weights[view] * (verdict in (UNSURE, SUPPORTS))
                    if gap < -SAME_SURFACE / 2:
                        following = max(following, proposals[view])
                share = against / (against + support)
                if proposal == front:
                    planes[FRONT_AGAINST, y, x] = share
                if share < least_against:
                    winner, least_against = proposal, share
                proposal = following

            count, best = 0, 0
            total = plain = squares = 0.0
            for _ in range(2):  # the second round is centred on the first one's mean
                total = weighted = plain = squares = most = 0.0
                count = 0
                for view in range(views):
                    gap = proposals[view] / winner - 1
                    if abs(gap) < SAME_SURFACE:
                        total, weighted = total + weights[view], weighted + weights[view] * gap
                        plain, squares, count = plain + gap, squares + gap * gap, count + 1
                        if weights[view] > most:
                            most, best = weights[view], view
                planes[EVEN, y, x] = winner * (1 + plain / count)
                winner *= 1 + weighted / total
            planes[AGREED, y, x], planes[HEAVIEST, y, x] = winner, proposals[heaviest]
            planes[FRONT, y, x], planes[BACK, y, x] = front, back
            planes[AGREEING, y, x], planes[PROPOSING, y, x] = count, proposing
            planes[SPREAD, y, x] = np.sqrt(max(squares / count - (plain / count) ** 2, 0.0))
            planes[TRUST, y, x], planes[QUALITY, y, x] = closeness[best], warps[best, y, x, WARPED_QUALITY]
            planes[RANGE, y, x], planes[AGAINST, y, x], planes[BEST_VIEW, y, x] = ratios[best], least_against, best


@kernel
def _visibility_shares(
    m: np.ndarray, sizes: np.ndarray, bounds_m: np.ndarray, inverse: np.ndarray, asked: np.ndarray
) -> np.ndarray:
    shares = np.zeros((3, inverse.shape[0], inverse.shape[1]), np.float32)
    for y in range(inverse.shape[0]):
        for x in range(inverse.shape[1]):
            if asked[y, x]:
                for view in range(len(m)):
                    verdict = visibility(m, sizes, bounds_m, view, x, y, inverse[y, x])[0]
                    shares[0, y, x] += (verdict == SEES_THROUGH) / len(m)
                    shares[1, y, x] += (verdict == HIDDEN) / len(m)
                    shares[2, y, x] += (verdict == UNMEASURED) / len(m)
    return shares
