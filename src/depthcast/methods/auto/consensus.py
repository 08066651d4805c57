"""What the views agree on along each of a query's rays.

Every view proposes the surface that it shows there. A proposal is supported by the views that measured that point,
and contradicted by those that saw through it. The nearest proposal with more support than contradiction wins.
"""

import math
from typing import Any

import numpy as np

from depthcast.geometry.camera import Camera, camera_distance, pixel_transfer
from depthcast.methods.auto.images import DepthImages, depth_ratio, measured_m, projected
from depthcast.methods.auto.sources import Sources
from depthcast.methods.auto.surfels import DEPTH, LEAST_DEPTH, in_whole_vectors
from depthcast.methods.auto.warp import WEIGHT, WEIGHTED_INVERSE, WEIGHTED_QUALITY, warp
from depthcast.sensing.noise import Noises
from depthcast.support.compiling import inlined, kernel, lean_kernel
from depthcast.support.threads import parallel_map
from depthcast.support.vector import LANES, lane_bits, lane_numbers, load, spread, store, where

# Planes of a consensus. The first five are inverse depths, 0 where no view proposes anything: the winner; the plain
# mean of its views; the proposal of the heaviest view; the nearest and the farthest proposal.
AGREED, EVEN, HEAVIEST, FRONT, BACK = range(5)
# Then: how many views agree and propose; their spread; the closeness, quality and range of the heaviest one that
# agrees; the share of contradiction for the winner and for the nearest proposal; that heaviest view's number.
AGREEING, PROPOSING, SPREAD, CLOSENESS, QUALITY, RANGE, AGAINST, FRONT_AGAINST, BEST_VIEW, PLANES = range(5, 15)
# What each view brings to the vote on eight rays. Its say is what it counts for against a point that it sees through.
_PROPOSAL, _QUALITY, _RANGE, _SAY, _WEIGHT, _ROWS = (LANES * row for row in range(6))
_BAND_ROWS = 16
_SLACKS = (0.04, 0.1)  # real errors have long tails, so even a fine sensor gets the first
_0, _1 = np.float32(0), np.float32(1)


class SourceViews:
    """Views, as seen from one query. `noise` is that of the nearest one's sensor."""

    def __init__(self, sources: Sources, noises: Noises, query: Camera) -> None:
        self.sources, self.query, self.images = sources, query, sources.images_from(query)
        self.distances = np.array([camera_distance(query, c, sources.typical_m) for c in sources.cameras], np.float32)
        self.noise = noise = noises[sources.surfels[int(self.distances.argmin())].view.sensor]
        slack = noise.slack_m(sources.typical_m, sources.typical_m, slope=1) / sources.typical_m
        self.slack = np.float32(np.clip(slack, *_SLACKS))  # as a share of depth, within which a surface is the same

    def consensus(self) -> np.ndarray:
        """(PLANES, H, W). A view weighs less the farther it is from the query, and from the point."""
        query, count, shape = self.query, len(self.distances), (self.query.height, in_whole_vectors(self.query.width))
        warps, planes = np.empty((count, 3, *shape), np.float32), np.zeros((PLANES, *shape), np.float32)
        parallel_map(
            lambda each: warp(each[0], pixel_transfer(query, each[0].view.camera), query, each[1]),
            zip(self.sources.surfels, warps, strict=True),
        )
        closeness = (0.02 / (0.02 + self.distances)) ** 1.5
        parallel_map(
            lambda top: _vote(
                warps, self.images, closeness, self.slack, top, np.empty((count, _ROWS), np.float32), planes
            ),
            range(0, query.height, _BAND_ROWS),
        )
        return np.ascontiguousarray(planes[..., : query.width])

    def color(self, votes: np.ndarray) -> np.ndarray:
        """(H, W, 3), from the heaviest view that agrees. It is NaN where there is none, or that view has no colour."""
        color = np.full((*votes.shape[1:], 3), np.nan, np.float32)
        for index, source in enumerate(self.sources.surfels):
            if source.view.color is not None:
                _paint(votes, index, self.images.transfers[index], source.view.color, color)
        return color

    def visibility_shares(self, inverse: np.ndarray, asked: np.ndarray) -> np.ndarray:
        """(3, H, W): the share of views that see through a candidate surface, have it hidden, and measured nothing."""
        padded = np.zeros((len(inverse), in_whole_vectors(self.query.width)), np.float32)
        shares = np.zeros((3, *padded.shape), np.float32)
        np.multiply(inverse, asked, out=padded[:, : self.query.width])
        _count_visibility(self.images, self.slack, padded, shares)
        return shares[..., : self.query.width] / np.float32(len(self.distances))


@lean_kernel
def _vote(
    warps: np.ndarray,
    images: DepthImages,
    closeness: np.ndarray,
    slack: Any,
    top: int,
    ballots: np.ndarray,
    planes: np.ndarray,
) -> None:
    plane, zero = planes[0].size, spread(_0)
    for row in range(top, min(top + _BAND_ROWS, planes.shape[1])):
        for first in range(0, planes.shape[2], LANES):
            at, x, y = row * planes.shape[2] + first, lane_numbers() + np.float32(first), np.float32(row)
            front, back, proposing = zero, spread(np.float32(np.inf)), zero
            for view in range(len(warps)):
                weight = load(warps, (3 * view + WEIGHT) * plane + at)
                proposes, share = weight > _0, (weight > _0) * (_1 / weight)
                proposal = share * load(warps, (3 * view + WEIGHTED_INVERSE) * plane + at)
                store(ballots, view * _ROWS + _PROPOSAL, proposal)
                store(ballots, view * _ROWS + _QUALITY, share * load(warps, (3 * view + WEIGHTED_QUALITY) * plane + at))
                front, back = max(front, proposal), where(proposes, min(back, proposal), back)
                proposing += proposes * _1
            proposed = front > _0
            if not lane_bits(proposed):
                continue
            heaviest, most = zero, zero
            for view in range(len(warps)):
                proposal = load(ballots, view * _ROWS + _PROPOSAL)
                ratio = max(depth_ratio(images, view, x, y, where(proposal > _0, proposal, front)), np.float32(0.3))
                say = closeness[view] / (ratio * ratio)
                weight = say * load(ballots, view * _ROWS + _QUALITY)
                store(ballots, view * _ROWS + _RANGE, ratio)
                store(ballots, view * _ROWS + _SAY, say)
                store(ballots, view * _ROWS + _WEIGHT, weight)
                heaviest, most = where(weight > most, proposal, heaviest), max(weight, most)
            winner, against, front_against = _first_that_stands(ballots, images, slack, x, y, front)
            for index, value in (
                (HEAVIEST, heaviest),
                (FRONT, front),
                (BACK, back),
                (PROPOSING, proposing),
                (AGAINST, against),
                (FRONT_AGAINST, front_against),
            ):
                store(planes, index * plane + at, proposed * value)
            _store_agreement(ballots, closeness, slack, winner, planes, at)


@inlined
def _first_that_stands(
    ballots: np.ndarray, images: DepthImages, slack: Any, x: Any, y: Any, front: Any
) -> tuple[Any, Any, Any]:
    """Walk the proposals from front to back. Returns the winner, and the share against it and against the first."""
    winner, proposal, least_against, front_against = front, front, spread(np.float32(2)), spread(-_1)
    walking = front > _0
    while lane_bits(walking):
        support, against, following, depth_m = spread(np.float32(1e-30)), spread(_0), spread(_0), _1 / proposal
        for view in range(len(ballots)):
            own, weight = load(ballots, view * _ROWS + _PROPOSAL), load(ballots, view * _ROWS + _WEIGHT)
            gap = own * depth_m - _1
            agrees = abs(gap) < slack
            support += agrees * weight
            following = max(following, (gap < -slack / np.float32(2)) * own)
            if lane_bits(walking & ~agrees):
                inside, pixels, there = projected(images, view, x, y, proposal)
                asked = walking & ~agrees & inside
                if lane_bits(asked):
                    through = measured_m(images, view, LEAST_DEPTH, pixels) * there > _1 + slack
                    # At an outline, the views that show the background are outvoting it.
                    outvotes = (gap < _0) & (measured_m(images, view, DEPTH, pixels) * there >= _1 - slack)
                    against += asked * where(through, load(ballots, view * _ROWS + _SAY), outvotes * weight)
        share = against / (against + support)
        front_against = where(front_against < _0, share, front_against)
        better = walking & (share < least_against)
        winner, least_against = where(better, proposal, winner), where(better, share, least_against)
        proposal, walking = following, walking & (following > _0) & (least_against > np.float32(0.5))
    return winner, least_against, front_against


@inlined
def _store_agreement(
    ballots: np.ndarray, closeness: np.ndarray, slack: Any, winner: Any, planes: np.ndarray, at: int
) -> None:
    """The weighted mean of the proposals about the winner, and what they say of it."""
    proposed, zero = winner > _0, spread(_0)
    even = count = plain = squares = best = near = quality = ratio = zero
    for _ in range(2):  # the second round is centred on the first one's mean
        total = weighted = plain = squares = most = count = zero
        depth_m = _1 / winner
        for view in range(len(ballots)):
            gap = load(ballots, view * _ROWS + _PROPOSAL) * depth_m - _1
            agrees = abs(gap) < slack
            gap, weight = agrees * gap, agrees * load(ballots, view * _ROWS + _WEIGHT)
            total, weighted, count = total + weight, weighted + weight * gap, count + agrees * _1
            plain, squares, heavier, most = plain + gap, squares + gap * gap, weight > most, max(weight, most)
            best, near = where(heavier, spread(np.float32(view)), best), where(heavier, spread(closeness[view]), near)
            quality = where(heavier, load(ballots, view * _ROWS + _QUALITY), quality)
            ratio = where(heavier, load(ballots, view * _ROWS + _RANGE), ratio)
        plain, squares = plain / max(count, _1), squares / max(count, _1)
        even, winner = winner * (_1 + plain), winner * (_1 + weighted / max(total, np.float32(1e-30)))
    for index, value in (
        (AGREED, winner),
        (EVEN, even),
        (AGREEING, count),
        (SPREAD, math.sqrt(max(squares - plain * plain, _0))),
        (CLOSENESS, near),
        (QUALITY, quality),
        (RANGE, ratio),
        (BEST_VIEW, best),
    ):
        store(planes, index * planes[0].size + at, proposed * value)


@lean_kernel
def _count_visibility(images: DepthImages, slack: Any, inverses: np.ndarray, counts: np.ndarray) -> None:
    for row in range(inverses.shape[0]):
        for first in range(0, inverses.shape[1], LANES):
            at, x = row * inverses.shape[1] + first, lane_numbers() + np.float32(first)
            inverse = load(inverses, at)
            asked = inverse > _0
            if not lane_bits(asked):
                continue
            through = hidden = unmeasured = spread(_0)
            for view in range(len(images.sizes)):
                inside, pixels, there = projected(images, view, x, np.float32(row), inverse)
                inside = inside & asked
                if lane_bits(inside):
                    beyond = measured_m(images, view, DEPTH, pixels) * there
                    through += (measured_m(images, view, LEAST_DEPTH, pixels) * there > _1 + slack) * _1
                    hidden += ((beyond > _0) & (beyond < _1 - slack)) * _1
                    unmeasured += (inside & (beyond <= _0)) * _1
            for plane, count in enumerate((through, hidden, unmeasured)):
                store(counts, plane * inverses.size + at, count)


@kernel
def _paint(votes: np.ndarray, view: int, m: np.ndarray, source: np.ndarray, color: np.ndarray) -> None:
    for y in range(color.shape[0]):
        for x in range(color.shape[1]):
            inverse = votes[AGREED, y, x]
            if votes[BEST_VIEW, y, x] == view and inverse > 0:
                zoom = 1 / max(m[2, 0] * x + m[2, 1] * y + m[2, 2] + m[2, 3] * inverse, 1e-3)
                u = (m[0, 0] * x + m[0, 1] * y + m[0, 2] + m[0, 3] * inverse) * zoom
                v = (m[1, 0] * x + m[1, 1] * y + m[1, 2] + m[1, 3] * inverse) * zoom
                row = int(min(max(v + 0.5, 0), source.shape[0] - 1))
                column = int(min(max(u + 0.5, 0), source.shape[1] - 1))
                for channel in range(3):
                    color[y, x, channel] = source[row, column, channel]
