"""The pictures that a scene keeps. A frame that shows something new is one; any other is folded into the nearest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from depthcast.geometry.view import View, posed_view, resized_view
from depthcast.mapping.coverage import viewpoints
from depthcast.mapping.folding import folded
from depthcast.mapping.sketch import CONFIRMED, UNSEEN, Sketch, Z
from depthcast.sensing.noise import Noise
from depthcast.support.limits import MAX_KEYFRAMES

KEPT_WHOLE = 32  # frames; a scene of no more folds none
NEAR = 0.12  # between `viewpoints`: a turn of 7°, or a step of 8% of the depth
_NEIGHBOURS, _NEW_SHARE = 8, 0.2
_MOST_FURTHER = 2  # a keyframe stands for another only from so many times as far
_CANDIDATES, _SPARE_SHARE, _LEAST_PIXELS = 6, 0.02, 48 * 36
_STILL = 1e-4  # metres or radians
_BYTES_A_PIXEL = 72  # about three times what a view holds, for its part in the work of queries and saving


@dataclass(frozen=True, eq=False)
class Keyframe:
    view: View
    number: int  # in the stream, from 0
    latest: int  # that of the last frame folded in
    shows_change: bool = False  # so it must not be folded into an earlier one
    counts: np.ndarray | None = None  # as `folded` keeps them
    unfolded_m: np.ndarray | None = None  # its own frame's depth, once others are folded in

    @cached_property
    def sketch(self) -> Sketch:
        return Sketch.of(self.view)

    @cached_property
    def mb(self) -> float:
        return charge_mb(self.view)

    @property
    def label(self) -> str:
        return str(self.view.name or self.number)

    def folding(self, other: "Keyframe") -> "Keyframe":
        view, counts = folded(self.view, self.counts, other.view)
        unfolded_m = self.view.depth_m if self.unfolded_m is None else self.unfolded_m
        return replace(self, view=view, latest=max(self.latest, other.latest), counts=counts, unfolded_m=unfolded_m)

    def at(self, poses: Mapping[int, np.ndarray]) -> "Keyframe":
        """At its pose among these, if that has moved."""
        pose = poses.get(self.number, before := self.view.camera.world_from_camera)
        return self if np.abs(pose - before).max() < _STILL else replace(self, view=posed_view(self.view, pose))

    def halved(self) -> "Keyframe":
        view = resized_view(self.view, (-(-self.view.camera.width // 2), -(-self.view.camera.height // 2)))
        return replace(self, view=replace(view, photo=None), counts=None, unfolded_m=None)


def charge_mb(view: View) -> float:
    return (_BYTES_A_PIXEL * view.depth_m.size + 3 * len(view.photo.jpeg if view.photo else b"")) / 2**20


class Keyframes:
    def __init__(self, frames: Sequence[Keyframe] = ()) -> None:
        self.frames = list(frames)  # in the order that they came
        self._poses = np.array([frame.view.camera.world_from_camera for frame in frames]).reshape(-1, 4, 4)

    def nearest(self, frame: Keyframe, count: int = _NEIGHBOURS) -> tuple[list[Keyframe], np.ndarray]:
        """Other keyframes, and how far they are by `viewpoints`. A tie goes to the later."""
        depth_m = frame.sketch.median_depth_m
        offsets = viewpoints(self._poses, depth_m) - viewpoints(frame.view.camera.world_from_camera, depth_m)
        distances = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
        order = len(distances) - 1 - distances[::-1].argsort(kind="stable")[: count + 1]
        order = [index for index in order if self.frames[index] is not frame][:count]
        return [self.frames[index] for index in order], distances[order]

    def has_twin_of(self, frame: Keyframe) -> bool:
        def parts(view: View) -> tuple[Any, ...]:
            return view.camera.K, view.depth_m, view.color

        at_its_pose = np.flatnonzero((self._poses == frame.view.camera.world_from_camera).all((1, 2)))
        return any(all(map(np.array_equal, parts(frame.view), parts(self.frames[each].view))) for each in at_its_pose)

    def add(self, frame: Keyframe, noise: Noise) -> None:
        """A small scene keeps every frame. Once it is large, those are placed as any other would have been."""
        if frame.number < KEPT_WHOLE:
            return self._append(frame)
        waiting = [frame]
        if all(each.latest < KEPT_WHOLE for each in reversed(self.frames)):
            waiting, self.frames, self._poses = [*self.frames, frame], [], self._poses[:0]
        for each in waiting:
            self._place(each, noise)

    def _append(self, frame: Keyframe) -> None:
        self.frames.append(frame)
        self._poses = np.concatenate([self._poses, [frame.view.camera.world_from_camera]])

    def swap(self, frame: Keyframe, successor: Keyframe | None) -> None:
        """Put another at the same pose in its place, or nothing."""
        index = self.frames.index(frame)
        if successor and successor.view.depth_m.any():
            self.frames[index] = successor
        else:
            del self.frames[index]
            self._poses = np.delete(self._poses, index, 0)

    def _place(self, frame: Keyframe, noise: Noise) -> None:
        neighbours, distances = self.nearest(frame)
        alike = [each for each, distance in zip(neighbours, distances, strict=True) if distance < NEAR]
        since = max((each.number for each in alike if each.shows_change), default=0)
        host = next((each for each in alike if each.view.sensor == frame.view.sensor and each.number >= since), None)
        if host is None or frame.shows_change:
            return self._append(frame)
        if host.view.color is None and frame.view.color is not None:
            self.swap(host, None)
            return self._append(frame.folding(host))
        if frame.view.camera.K[0, 0] < 1.3 * host.view.camera.K[0, 0]:  # finer pixels would lose their detail
            grown = host.folding(frame)
            if _share_left(frame, [grown, *neighbours], noise, _NEW_SHARE, confirming=False) < _NEW_SHARE:
                return self.swap(host, grown)
        self._append(frame)

    def shrink_to(self, budget_mb: float, noise: Noise, turn: int) -> bool:
        """Drop keyframes that others make up for, or else halve the largest. Returns whether anything was given up.

        Only a few are tried at a time, in turn, so that it takes no longer in a large scene.
        """
        gave_up = False
        while len(self.frames) > 1 and (
            len(self.frames) > MAX_KEYFRAMES or sum(each.mb for each in self.frames) > budget_mb
        ):
            older, turn = self.frames[:-1], turn + 1
            candidates = {older[(turn * _CANDIDATES + step) * 7919 % len(older)]: 0.0 for step in range(_CANDIDATES)}
            for frame in candidates:
                # Not the newest, or else each frame of a walk would oust the one before it.
                others = [each for each in self.nearest(frame)[0] if each is not self.frames[-1]]
                candidates[frame] = _share_left(frame, others, noise, _SPARE_SHARE, confirming=True)
            spare, largest = min(candidates, key=candidates.__getitem__), max(older, key=lambda each: each.mb)
            gave_up |= candidates[spare] >= _SPARE_SHARE
            may_halve = len(self.frames) <= MAX_KEYFRAMES and largest.view.depth_m.size >= 2 * _LEAST_PIXELS
            if candidates[spare] >= _SPARE_SHARE and may_halve:
                self.swap(largest, largest.halved())
            else:
                self.swap(spare, None)
        return gave_up


def _share_left(frame: Keyframe, others: Sequence[Keyframe], noise: Noise, enough: float, confirming: bool) -> float:
    """Of its measured cells, those that no other has seen, or confirmed. It stops once under `enough`."""
    left = frame.sketch.planes[Z] > 0
    measured = np.count_nonzero(left)
    for other in others:
        verdicts = other.sketch.verdicts_on(frame.sketch, noise, _MOST_FURTHER)
        left &= verdicts != CONFIRMED if confirming else verdicts == UNSEEN
        if np.count_nonzero(left) < enough * measured:
            break
    return np.count_nonzero(left) / measured
