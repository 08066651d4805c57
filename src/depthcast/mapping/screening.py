"""Which frames to believe. One that contradicts the scene is held, until later ones show which of the two is wrong."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from depthcast.geometry.camera import centre
from depthcast.mapping.keyframes import Keyframe, Keyframes
from depthcast.mapping.sketch import Agreement, Z
from depthcast.sensing.noise import Noise

LIVE_PATIENCE, FIT_PATIENCE = 3, 30  # contradicting frames in a row that prove the scene wrong, and not themselves
_JUDGES = 3
_ALIBI_OVERLAP = 0.25  # agreeing with one frame over so much of the image answers any other
_JUMP_IN_DEPTHS = 50  # a camera this far from every other has lost its way
_PLAUSIBLE_M, _OTHER_UNIT = (0.02, 300.0), 50


@dataclass
class Ruling:
    believed: list[Keyframe] = field(default_factory=list)
    disproved: list[Keyframe] = field(default_factory=list)  # keyframes that no other frame ever backed
    blocks_view: bool = False  # the frame is held, but all that it differs in is something in front


@dataclass
class Screen:
    previous: Keyframe | None = None  # the last frame that was believed, as it came
    held: list[Keyframe] = field(default_factory=list)
    rejected: dict[int, str] = field(default_factory=dict)  # labels, by number

    @property
    def suspects(self) -> dict[int, str]:
        """The frames that have no say."""
        return dict(sorted((self.rejected | {frame.number: frame.label for frame in self.held}).items()))

    def rule(self, frame: Keyframe, keyframes: Keyframes, noise: Noise, patience: int) -> Ruling:
        if self.previous and _in_wrong_unit(frame, self.previous, noise):
            self._reject([frame])
            return Ruling()
        judges, against = self._contradiction(frame, keyframes, noise)
        confirms_held = _agreement(frame, self.held[-_JUDGES:], noise).holds
        if against is None:
            # Among poses that are all wrong, none is the odd one.
            self._reject(
                [] if confirms_held else [each for each in self.held if _is_outvoted(each, [frame], keyframes, noise)]
            )
            return self._believe([*self.held, frame])
        self.held.append(frame)
        if confirms_held and not any(_is_backed(judge, [], keyframes, noise) for judge in judges):
            disproved = [
                judge for judge in judges if _is_far(frame, [judge]) or _agreement(frame, [judge], noise).fails
            ]
            self._reject([*disproved, *(each for each in self.held[:-1] if not _agreement(each, [frame], noise).holds)])
            return Ruling(self._believe(self.held).believed, disproved)
        if len(self.held) >= patience:
            if confirms_held or not _is_outvoted(frame, [], keyframes, noise):
                return self._believe(self.held)
            self._reject([self.held.pop(0)])
        return Ruling(blocks_view=_only_in_front(against) or _is_masked(frame, keyframes.nearest(frame)[0], noise))

    def settle(self, keyframes: Keyframes, noise: Noise) -> Ruling:
        """At the end of a fit, when no more frames will come to show that those held were bad."""
        persists = len(self.held) >= LIVE_PATIENCE and _agreement(self.held[-1], self.held[-_JUDGES:-1], noise).holds
        if self.held and (persists or not _is_outvoted(self.held[-1], [], keyframes, noise)):
            return self._believe(self.held)
        return Ruling()

    def _contradiction(
        self, frame: Keyframe, keyframes: Keyframes, noise: Noise
    ) -> tuple[list[Keyframe], Agreement | None]:
        """Its judges, and what they find if that is against it."""
        neighbours = keyframes.nearest(frame)[0]
        if not neighbours:
            return [], None
        if _is_far(frame, neighbours):
            return neighbours[:_JUDGES], Agreement(0, 0, 0, 0)
        # After drift, a frame contradicts those of an earlier lap, and yet follows on from the one before it.
        if self.previous and _is_alibi(frame, self.previous, noise):
            return [], None
        found = _agreement(frame, neighbours[:_JUDGES], noise)
        passes = not found.fails or any(_is_alibi(frame, each, noise) for each in neighbours)
        return neighbours[:_JUDGES], None if passes else found

    def _believe(self, frames: Sequence[Keyframe]) -> Ruling:
        believed = [frame for frame in frames if frame.number not in self.rejected]
        self.held, self.previous = [], believed[-1]
        return Ruling(believed)

    def _reject(self, frames: Sequence[Keyframe]) -> None:
        self.rejected |= {frame.number: frame.label for frame in frames}


def _agreement(frame: Keyframe, others: Sequence[Keyframe], noise: Noise) -> Agreement:
    return Agreement.between(frame.sketch, (each.sketch for each in others), noise)


def _is_alibi(frame: Keyframe, other: Keyframe, noise: Noise) -> bool:
    found = _agreement(frame, [other], noise)
    return found.holds and found.overlap > _ALIBI_OVERLAP


def _only_in_front(found: Agreement) -> bool:
    return found.arrived > 10 * found.left


def _is_masked(frame: Keyframe, neighbours: Sequence[Keyframe], noise: Noise) -> bool:
    """As by someone who walks close by, and whom the latest keyframes show elsewhere."""
    depths_m = frame.sketch.planes[Z]
    near_m = np.quantile(depths_m[depths_m > 0], 0.15)
    return any(
        near_m < each.sketch.median_depth_m / 2 and _only_in_front(found) and found.confirmed > _ALIBI_OVERLAP / 2
        for each in neighbours
        for found in [_agreement(frame, [each], noise)]
    )


def _is_backed(judge: Keyframe, others: Sequence[Keyframe], keyframes: Keyframes, noise: Noise) -> bool:
    others = [*others, *keyframes.nearest(judge, _JUDGES)[0]]
    return judge.counts is not None or any(_agreement(judge, [other], noise).holds for other in others)


def _is_outvoted(frame: Keyframe, others: Sequence[Keyframe], keyframes: Keyframes, noise: Noise) -> bool:
    return any(_is_backed(judge, others, keyframes, noise) for judge in keyframes.nearest(frame, _JUDGES)[0])


def _is_far(frame: Keyframe, others: Sequence[Keyframe]) -> bool:
    gap_m = min(math.dist(centre(frame.view.camera), centre(each.view.camera)) for each in others)
    return gap_m > _JUMP_IN_DEPTHS * max(each.sketch.median_depth_m for each in (frame, *others))


def _in_wrong_unit(frame: Keyframe, previous: Keyframe, noise: Noise) -> bool:
    own_m, (low_m, high_m) = frame.sketch.median_depth_m, _PLAUSIBLE_M
    usual_m = [each for each in (previous.sketch.median_depth_m, noise.typical_m) if low_m < each < high_m]
    return not low_m < own_m < high_m and any(abs(math.log(own_m / each)) > math.log(_OTHER_UNIT) for each in usual_m)
