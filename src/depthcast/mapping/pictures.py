"""The keyframes as the world now is. The map says what has changed since each was taken, and that is left out.

The keyframes themselves stay whole, so whatever hides a wall for a while takes nothing of it away.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from depthcast.geometry.view import View
from depthcast.geometry.warp import z_buffer
from depthcast.mapping.keyframes import Keyframe
from depthcast.mapping.map import Map
from depthcast.mapping.readings import least_near, square
from depthcast.mapping.sketch import CLEAR, FARTHEST, GROSS, NEAREST, Sketch, Z
from depthcast.mapping.surface import ARRIVED, HITS, MISSES, RADIUS
from depthcast.sensing.noise import Noises

_CHANGED = 0.2  # of the depth


@dataclass(frozen=True, eq=False)
class Pictures:
    """What a method is given of a scene. It never changes, and a keyframe that stays the same keeps its `View`."""

    views: Sequence[View]
    noises: Noises  # of each sensor
    disputed: Sequence[View]  # the answers where the latest frame and the scene differ, with depth only there
    unfolded_m: Mapping[View, np.ndarray]  # a keyframe's own frame's depth, if others are folded in

    def as_measured(self, view: View) -> View:
        """With the noise of one frame, which error bars must cover too. What has changed since is left out."""
        depth_m = self.unfolded_m.get(view, view.depth_m)
        depth_m = depth_m * (np.abs(depth_m - view.depth_m) < _CHANGED * view.depth_m)
        return replace(view, depth_m=depth_m) if view in self.unfolded_m and depth_m.any() else view


class Changes:
    """The map's points that have arrived, or that the latest look at them saw through."""

    def __init__(self, world: Map) -> None:
        table = world.surface.table[: world.surface.count]
        places = np.flatnonzero((table[:, HITS] > 0) & (table[:, ARRIVED] + table[:, MISSES] > 0))
        self._map, self._rows, self._points_m = world, world.surface.rows(places), world.points_m(places)

    def stale_in(self, frame: Keyframe) -> np.ndarray | None:
        """(H, W) bool: the pixels whose surface has left, or now lies behind something. None if there are none."""
        if frame.number > self._map.last_change:
            return None
        sketch, rows, depth_m = frame.sketch, self._rows, frame.view.depth_m
        points_m, left = sketch.points_m(), sketch.planes[Z] > 0
        left[left] = self._map.is_air(points_m[left])
        if left.any():
            found, nearest = self._map.nearest(points_m[left], 2 * self._map.cell_m)
            found[found] = nearest[:, MISSES] < np.where(nearest[:, ARRIVED], 1, 2)
            left[left] = ~found
        front_m = self._drawn(
            sketch, (rows[:, ARRIVED] > frame.latest + 1) & (rows[:, HITS] > 1) & (rows[:, MISSES] == 0)
        )
        left, hidden = _patches(left), _patches(front_m * (1 + 2 * GROSS) < sketch.planes[FARTHEST])
        if not (left.any() or hidden.any()):
            return None
        beyond_m = sketch.on_pixels(least_near(np.where(hidden, front_m, 0), 1))
        return _on_surface_of(left, sketch, depth_m) | (depth_m > beyond_m * (1 + 2 * GROSS))

    def dispute(self, latest: Keyframe) -> tuple[np.ndarray | None, list[View]]:
        """The pixels in which the latest frame stands alone against the scene, and the answers to what is there.

        If it sees through something that had arrived, the frames from before that are on its side.
        """
        if latest.number > self._map.last_change:
            return None, []
        sketch, rows, view = latest.sketch, self._rows, latest.view
        new_m = self._drawn(sketch, (rows[:, ARRIVED] == latest.number + 1) & (rows[:, HITS] == 1))
        old_m = self._drawn(sketch, rows[:, MISSES] == 1)
        new = _patches(np.abs(new_m - sketch.planes[Z]) < GROSS * sketch.planes[Z])
        old = _patches(old_m * (1 + 2 * GROSS) < sketch.planes[CLEAR])
        if not (new.any() or old.any()):
            return None, []
        guests = _patches(np.isfinite(self._drawn(sketch, (rows[:, MISSES] == 1) & (rows[:, ARRIVED] > 0))))
        old_m = np.nan_to_num(least_near(np.where(old, old_m, 0), 1), posinf=0)
        answers_m = view.depth_m * _on_surface_of(new | old, sketch, view.depth_m), sketch.on_pixels(old_m)
        alone = _on_surface_of(
            new | old & ~cv2.dilate(guests.view(np.uint8), square(3)).view(bool), sketch, view.depth_m
        )
        return alone, [View(view.camera, depth_m) for depth_m in answers_m if depth_m.any()]

    def _drawn(self, sketch: Sketch, which: np.ndarray) -> np.ndarray:
        if not which.any():
            return np.full(sketch.planes.shape[1:], np.inf, np.float32)
        return z_buffer(sketch.grid, self._points_m[which], 0.6 * self._rows[which, RADIUS])[0]


def without(view: View, pixels: np.ndarray | None) -> View:
    return view if pixels is None else replace(view, depth_m=view.depth_m * ~pixels)


def _patches(cells: np.ndarray) -> np.ndarray:
    """Anything narrower is mostly a thin thing that the sensor catches now and then. Folding settles those."""
    return cv2.morphologyEx(cells.view(np.uint8), cv2.MORPH_OPEN, square(1), borderValue=0).view(bool)


def _on_surface_of(cells: np.ndarray, sketch: Sketch, depth_m: np.ndarray) -> np.ndarray:
    """Evidence keeps a margin from outlines, so each patch grows over the pixels on its side of the outline."""
    low_m = least_near(sketch.planes[NEAREST] * cells, 3) * (1 - GROSS)
    high_m = cv2.dilate(sketch.planes[Z] * cells, square(3)) * (1 + GROSS)
    pixels: np.ndarray = (depth_m > sketch.on_pixels(low_m)) & (depth_m < sketch.on_pixels(high_m))
    return pixels
