"""The pose between two views when the guess may be far off."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from depthcast.geometry.rigid import pose_of_twist, separation, twist_units
from depthcast.tracking.align import SAME_POSE, Match, Pair
from depthcast.tracking.features import proposals
from depthcast.tracking.pyramid import Pyramid

_REACH = 0.8  # further from the guess than this, a look-alike is likelier than the motion
_STRIDE = 0.3  # about how far the coarsest level converges from
_FINALISTS = 3
_RIVAL = 0.95  # a pose with this share of the best merit may be the true one


def search(source: Pyramid, target: Pyramid, guess: np.ndarray | None) -> Match | None:
    """A firm target_from_source, or None if there is none or several are as good. With no guess, it looks around."""
    pair, informed = Pair(source, target), guess is not None
    guess = np.eye(4) if guess is None else guess
    # Fine detail comes first: shrunk, a repeating pattern can draw a good guess away.
    beside = pair.confirmed(guess, finest=1)
    if informed and beside and beside.convincing:
        return replace(beside, pose=pair.aligned(beside.pose, 0))
    first = pair.match(pair.aligned(guess))
    if informed and first.convincing and separation(first.pose, guess, pair.scale_m) < _STRIDE:
        return first

    rough = [pair.aligned(start, finest=pair.coarsest) for start in _starts(guess, pair.scale_m)]
    ranked = sorted((pair.match(pose, pair.coarsest) for pose in rough), key=_merit, reverse=True)
    starts = [match.pose for match in _distinct(ranked)[:_FINALISTS]]
    starts += [proposal.pose for proposal in proposals(source.features, target.features, 2)]
    matches = [first, *([beside] if beside else []), *(pair.match(pair.aligned(start, 1)) for start in starts)]
    matches = [m for m in matches if m.consistent() and separation(m.pose, guess, pair.scale_m) < _REACH]
    best = max((match for match in matches if match.firm), key=_merit, default=None)
    if best is None:
        return _by_depth_alone(source, target, guess)
    rivals = [match for match in matches if _merit(match) > _RIVAL * _merit(best)]
    if all(separation(rival.pose, best.pose, pair.scale_m) < 2 * SAME_POSE for rival in rivals):
        return best
    # Among look-alikes, only the motion that was expected is no guess.
    return next((m for m in rivals if m.firm and separation(m.pose, guess, pair.scale_m) < SAME_POSE), None)


def _merit(match: Match) -> float:
    """Agreement alone would favour turning the views apart until only a wall is shared."""
    return match.agreement * match.overlap**0.2 * (1 + max(match.correlation or 0, 0))


def _starts(guess: np.ndarray, scale_m: float) -> Iterator[np.ndarray]:
    """No motion, and the guess with a turn about each axis or a step along it."""
    yield np.eye(4)
    for twist in _STRIDE * np.diag(twist_units(scale_m)):
        yield pose_of_twist(twist) @ guess
        yield pose_of_twist(-twist) @ guess


def _distinct(matches: list[Match]) -> list[Match]:
    kept: list[Match] = []
    for match in matches:
        if all(separation(match.pose, other.pose, match.scale_m) > SAME_POSE for other in kept):
            kept.append(match)
    return kept


def _by_depth_alone(source: Pyramid, target: Pyramid, guess: np.ndarray) -> Match | None:
    """For a photo that is blurred, late or lit anew. With no colour to confirm it, the pose must be near the guess."""
    pair = Pair(source, target, use_color=False)
    match = pair.match(pair.aligned(guess))
    near = separation(match.pose, guess, pair.scale_m) < _STRIDE / 2
    return match if near and match.convincing and match.overlap >= 0.6 else None
