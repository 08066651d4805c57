"""What a scene keeps of a stream of frames. docs/scenes.md gives the rules.

Each frame is screened against its neighbours. If it passes, it and the frame before it erase what they agree has
changed. Then it is kept if it shows something new, and otherwise folded into the nearest keyframe.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from depthcast.geometry.view import View
from depthcast.mapping.change import LEAST_CELLS, outvoted
from depthcast.mapping.coverage import viewpoints
from depthcast.mapping.folding import folded
from depthcast.mapping.selection import most_redundant
from depthcast.mapping.sketch import SEEN_THROUGH, UNSEEN, Agreement, Sketch, Z

KEPT_WHOLE = 32  # a scene of up to this many frames folds none
LIVE_PATIENCE, FIT_PATIENCE = 3, 30  # contradicting frames in a row that prove the scene wrong, not themselves
_JUDGES, _NEIGHBOURS, _REVISITED = 3, 8, 8
_NEAR = 0.12  # between `viewpoints`: a turn of 7°, or a step of 8% of the depth
_NEW_SHARE = 0.2  # of a frame's measured cells
_PLAUSIBLE_M, _OTHER_UNIT = (0.02, 300.0), 50


@dataclass(frozen=True, eq=False)
class Keyframe:
    view: View
    sketch: Sketch
    number: int  # in the stream, from 0
    backers: int = 0  # how many other frames have agreed with it
    counts: np.ndarray | None = None  # as `folded` keeps them
    unfolded_m: np.ndarray | None = None  # its own frame's depth, once others are folded in

    @property
    def label(self) -> str:
        return str(self.view.name or self.number)

    def without(self, pixels: np.ndarray) -> "Keyframe | None":
        view = replace(self.view, depth_m=self.view.depth_m * ~pixels)
        return replace(self, view=view, sketch=Sketch.of(view)) if view.depth_m.any() else None

    def folding(self, other: "Keyframe") -> "Keyframe":
        view, counts = folded(self.view, self.counts, other.view)
        unfolded_m = self.view.depth_m if self.unfolded_m is None else self.unfolded_m
        return replace(self, view=view, sketch=Sketch.of(view), counts=counts, unfolded_m=unfolded_m)

    def as_measured(self) -> View:
        """With the noise of one frame, which error bars must cover too. What has changed since is left out."""
        if self.unfolded_m is None:
            return self.view
        depth_m = self.unfolded_m * (np.abs(self.unfolded_m - self.view.depth_m) < 0.2 * self.view.depth_m)
        return replace(self.view, depth_m=depth_m) if depth_m.any() else self.view


class Keyframes:
    """Only the underscored methods change one, and only on a fresh copy, so threads may share it."""

    def __init__(self) -> None:
        self.kept: dict[int, Keyframe] = {}  # by number
        self.previous: Keyframe | None = None  # the last frame that passed, as it came
        self.held: tuple[Keyframe, ...] = ()  # the latest frames, if they contradict the scene
        self.disputed: View | None = None  # what the latest frame claims, and no other has yet confirmed
        self.rejected: tuple[tuple[int, str], ...] = ()  # number and label
        self.seen = self.repeats = self.evicted = 0

    @property
    def frames(self) -> list[Keyframe]:
        return list(self.kept.values())

    @property
    def views(self) -> list[View]:
        return [keyframe.view for keyframe in self.kept.values()]

    @property
    def suspects(self) -> dict[int, str]:
        """The frames that have no say, by number."""
        return dict(sorted([*self.rejected, *((frame.number, frame.label) for frame in self.held)]))

    def with_view(self, view: View, patience: int = LIVE_PATIENCE) -> "Keyframes":
        after = self._copy()
        after.seen += 1
        if view.depth_m.any():
            after._screen(Keyframe(view, Sketch.of(view), self.seen), patience)
        if after.seen == KEPT_WHOLE + 1:
            frames, after.kept = after.kept, {}
            for frame in frames.values():
                after._place(frame)
        return after

    def settled(self) -> "Keyframes":
        """At the end of a fit, when no more frames will come to show that those held were bad."""
        after = self._copy()
        if len(after.held) >= LIVE_PATIENCE:
            after._admit_held()
        return after

    def within(self, share_of: Callable[[View], float]) -> "Keyframes":
        """Without the keyframes most like another, until their shares of the room add up to 1 at most."""
        after, left = self._copy(), {number: share_of(frame.view) for number, frame in self.kept.items()}
        while len(left) > 1 and sum(left.values()) > 1:
            # The newest stays, and the newer of a pair goes: else each frame of a walk would oust the one before it.
            frames = after.frames[-2::-1]
            number = frames[
                most_redundant([each.view.camera for each in frames], frames[0].sketch.median_depth_m)
            ].number
            del left[number], after.kept[number]
            after.evicted += 1
        return after

    def _copy(self) -> "Keyframes":
        after = copy.copy(self)
        after.kept = dict(self.kept)
        return after

    def _screen(self, frame: Keyframe, patience: int) -> None:
        if self.previous and _in_wrong_unit(frame, self.previous):
            self._reject([frame])
            return
        if self.previous and _in_wrong_unit(self.previous, frame):
            self._reject([*self.kept.values(), *self.held])
            self.kept, self.held, self.previous = {}, (), None
        if self._contradicts(frame):
            self.held += (frame,)
            # If the camera has hardly moved, its pose is not to blame, and something large may have arrived.
            self.disputed = frame.view if self.previous and _distances(frame, [self.previous])[0] < _NEAR else None
            if len(self.held) >= patience:
                self._admit_held()
            return
        if Agreement.between(frame.sketch, (each.sketch for each in self.held[-_JUDGES:])).holds:
            self._admit_held()
        self._reject(self.held)
        self.held = ()
        self._admit(frame)

    def _contradicts(self, frame: Keyframe) -> bool:
        """Only frames that another has backed may judge: among poses that are all wrong, none is the odd one."""
        judges = [each for each in self._witnesses(frame) if each.backers][:_JUDGES]
        if not Agreement.between(frame.sketch, (each.sketch for each in judges)).fails:
            return False
        # After drift, a frame contradicts those of an earlier lap, and yet follows on from the one before it.
        follows = (
            self.previous and self.previous.backers and Agreement.between(frame.sketch, [self.previous.sketch]).holds
        )
        return not follows

    def _reject(self, frames: Sequence[Keyframe]) -> None:
        self.rejected += tuple((frame.number, frame.label) for frame in frames)

    def _admit_held(self) -> None:
        held, self.held = self.held, ()
        for frame in held:
            self._admit(frame, proven=True)

    def _admit(self, frame: Keyframe, proven: bool = False) -> None:
        before = self.previous
        second = before if before and Agreement.between(frame.sketch, [before.sketch]).holds else None
        backers = sum(self._confront(keyframe, frame, second) for keyframe in self._to_confront(frame))
        frame = replace(frame, backers=max(backers, second is not None))
        if second:
            self.previous = replace(second, backers=second.backers + 1)
        rest = frame if proven else self._undisputed(frame)
        self.disputed = None
        if rest is not frame:
            depth_m = frame.view.depth_m - (rest.view.depth_m if rest else 0)
            self.disputed = View(frame.view.camera, depth_m)
        if any(_same(frame.view, other.view) for other in self._witnesses(frame)[:_JUDGES]):
            self.repeats += 1
        if rest:
            self._place(rest)
        self.previous = frame

    def _to_confront(self, frame: Keyframe) -> list[Keyframe]:
        """The nearest keyframes, and a few of the others in turn, so that the time is the same at any length."""
        nearest = _by_distance(frame, self.frames)
        if self.seen <= KEPT_WHOLE or len(nearest) <= _NEIGHBOURS + _REVISITED:
            return nearest
        rest = sorted(nearest[_NEIGHBOURS:], key=lambda each: each.number)
        return nearest[:_NEIGHBOURS] + [rest[(self.seen * _REVISITED + i) % len(rest)] for i in range(_REVISITED)]

    def _confront(self, keyframe: Keyframe, frame: Keyframe, second: Keyframe | None) -> bool:
        """Mend a keyframe by a new frame and the one before it, if they agree. Returns whether it backs the frame."""
        verdicts = keyframe.sketch.verdicts_on(frame.sketch), frame.sketch.verdicts_on(keyframe.sketch)
        agreement = Agreement.of(*verdicts)
        mended: Keyframe | None = replace(keyframe, backers=keyframe.backers + agreement.holds)
        in_conflict = max(np.count_nonzero(each == SEEN_THROUGH) for each in verdicts) >= LEAST_CELLS
        if mended and second and second.number != keyframe.number and in_conflict:
            if mended.backers < 2 and Agreement.between(keyframe.sketch, (frame.sketch, second.sketch)).fails:
                self._reject([keyframe])
                mended = None
            elif (pixels := outvoted(keyframe.view.depth_m, keyframe.sketch, frame.sketch, second.sketch)) is not None:
                mended = mended.without(pixels)
                if mended and _distances(frame, [mended])[0] < _NEAR / 4:  # else it would serve queries with a hole
                    mended = mended.folding(frame)
        if mended:
            self.kept[keyframe.number] = mended
        else:
            del self.kept[keyframe.number]
        return agreement.holds

    def _undisputed(self, frame: Keyframe) -> Keyframe | None:
        """The frame, less what two of its nearest witnesses agree against. The next frame may yet confirm that."""
        witnesses = self._witnesses(frame)[:_JUDGES]
        if not witnesses or not witnesses[0].backers:
            return frame
        pairs = combinations([each.sketch for each in witnesses] * (2 if len(witnesses) == 1 else 1), 2)
        disputes = [
            pixels for pair in pairs if (pixels := outvoted(frame.view.depth_m, frame.sketch, *pair)) is not None
        ]
        return frame.without(np.any(disputes, 0)) if np.any(disputes) else frame

    def _witnesses(self, frame: Keyframe) -> list[Keyframe]:
        """The keyframes and the previous frame, nearest first."""
        earlier = self.kept | ({self.previous.number: self.previous} if self.previous else {})
        return _by_distance(frame, list(earlier.values()))

    def _place(self, frame: Keyframe) -> None:
        neighbours = _by_distance(frame, self.frames)[:_NEIGHBOURS]
        if any(_same(frame.view, other.view) for other in neighbours):
            return
        if self.seen > KEPT_WHOLE and neighbours and _distances(frame, neighbours[:1])[0] < _NEAR:
            host = neighbours[0]
            if host.view.color is None and frame.view.color is not None:
                del self.kept[host.number]
                self.kept[frame.number] = frame.folding(host)
                return
            if _no_finer(host.view, frame.view):
                host = host.folding(frame)
                unseen = measured = frame.sketch.planes[Z] > 0
                for other in (host, *neighbours[1:]):
                    unseen = unseen & (other.sketch.verdicts_on(frame.sketch) == UNSEEN)
                    if np.count_nonzero(unseen) < _NEW_SHARE * np.count_nonzero(measured):
                        self.kept[host.number] = host
                        return
        self.kept[frame.number] = frame


def _distances(frame: Keyframe, others: Sequence[Keyframe]) -> np.ndarray:
    poses = np.array([each.view.camera.world_from_camera for each in (frame, *others)])
    places = viewpoints(poses, frame.sketch.median_depth_m)
    return np.linalg.norm(places[1:] - places[0], axis=1)


def _by_distance(frame: Keyframe, others: list[Keyframe]) -> list[Keyframe]:
    """A tie goes to the later."""
    return [others[-1 - index] for index in np.argsort(_distances(frame, others[::-1]), kind="stable")]


def _in_wrong_unit(frame: Keyframe, other: Keyframe) -> bool:
    own_m, other_m, (low_m, high_m) = frame.sketch.median_depth_m, other.sketch.median_depth_m, _PLAUSIBLE_M
    return (
        low_m < other_m < high_m and not low_m < own_m < high_m and abs(np.log(own_m / other_m)) > np.log(_OTHER_UNIT)
    )


def _no_finer(host: View, view: View) -> bool:
    """A frame with finer pixels would lose its detail in the host."""
    return bool(view.camera.K[0, 0] < 1.3 * host.camera.K[0, 0])


def _same(a: View, b: View) -> bool:
    parts = [(view.camera.world_from_camera, view.camera.K, view.depth_m, view.color) for view in (a, b)]
    return all(np.array_equal(own, other) for own, other in zip(*parts, strict=True))
