"""What has moved between two views: people, doors, and whatever the camera's own body carries into the picture."""

from typing import NamedTuple

import cv2
import numpy as np

from depthcast.geometry.rigid import invert_pose
from depthcast.geometry.view import View
from depthcast.geometry.warp import landing
from depthcast.sensing.noise import slopes_of
from depthcast.sensing.sight import SEES_THROUGH, SUPPORTS, sights
from depthcast.tracking.align import SAME_POSE, Match, Pair
from depthcast.tracking.pyramid import Pyramid, Sketch

_LEAST_SHARE = 0.004  # of the image; a smaller patch is a flaw of the sensor, and is outvoted anyway
_WALKER_M, _DEPTH_RATIO = 0.5, 1.15  # how far a mover reaches past the part that gave it away: aside, and in depth
_STEEPEST = 1.3  # the tangent of incidence
_BODY_REACH_M = 1.2
_CROWDED = 0.1
_ROUNDS = 3
_SAME_MASK = 0.02


class Fit(NamedTuple):
    """Two views without what moved between them, and their match."""

    source: Pyramid
    target: Pyramid
    match: Match

    @property
    def is_crowded(self) -> bool:
        ignored = self.source.image.ignored
        return ignored is not None and ignored.mean() > _CROWDED

    @property
    def suffices(self) -> bool:
        """To look no further. Among movers a firm match does, as a search would be drawn to follow them."""
        return self.match.convincing or (self.match.firm and self.is_crowded)


def confirmed_among_movers(source: Pyramid, target: Pyramid, guess: np.ndarray) -> Fit | None:
    """As `Pair.confirmed`, on what stood still.

    The guess has the first say on what moved. An alignment would follow a large mover, and so find that it had not.
    """
    pose, masks, fit = guess, None, None
    for _ in range(_ROUNDS):
        latest = _moved(source, target, pose), _moved(target, source, invert_pose(pose))
        if masks is not None and all(np.mean(new != old) < _SAME_MASK for new, old in zip(latest, masks, strict=True)):
            break
        masks, views = latest, (source.without(latest[0]), target.without(latest[1]))
        if not all(view.is_usable for view in views):
            return None
        pair = Pair(*views)
        fit = Fit(*views, pair.match(pair.aligned(guess, 1)))
        if not fit.match.is_near(guess):
            return None
        pose = fit.match.blended(guess)
    return fit if fit and fit.match.bears_out(guess) else None


def _moved(ours: Pyramid, theirs: Pyramid, pose: np.ndarray) -> np.ndarray:
    """A mask on our sketch. Only the edge of a mover lies where they saw through, so the mask grows from there."""
    sketch, other = ours.sketch, theirs.sketch
    edges, pixels, depth_m = landing(other.camera, sketch.points_m @ pose[:3, :3].T + pose[:3, 3])
    measured_m = other.nearest_m[pixels]
    slack_m = ours.noise.slack_m(sketch.depth_m[edges], measured_m) + SAME_POSE * depth_m
    edges[edges] = sights(measured_m, depth_m, slack_m) == SEES_THROUGH
    edges &= sketch.depth_m > 0
    if edges.mean() < _LEAST_SHARE:
        return np.zeros_like(edges)
    carried = _carried(ours, theirs, edges)
    return carried | _walking(sketch, edges & ~carried)


def _carried(ours: Pyramid, theirs: Pyramid, edges: np.ndarray) -> np.ndarray:
    """What has moved, yet keeps its place in the image. A level floor keeps it too, but lies further off."""
    depth_m, other_m = ours.sketch.depth_m, theirs.sketch.depth_m
    if depth_m.shape != other_m.shape:
        return np.zeros_like(edges)
    unchanged = (depth_m > 0) & (sights(other_m, depth_m, ours.noise.slack_m(depth_m, depth_m)) == SUPPORTS)
    if (edges := edges & unchanged & (depth_m < _BODY_REACH_M)).mean() < _LEAST_SHARE:
        return np.zeros_like(edges)
    return _adjoining(edges, unchanged & (depth_m < _DEPTH_RATIO * np.median(depth_m[edges])))


def _walking(sketch: Sketch, edges: np.ndarray) -> np.ndarray:
    """Each large patch, and what adjoins it at about its depth. The floor at its feet is seen aslant, and is kept."""
    depth_m, mask = sketch.depth_m, np.zeros_like(edges)
    _, patches, boxes, _ = cv2.connectedComponentsWithStats(edges.view(np.uint8))
    labels = np.flatnonzero(boxes[1:, cv2.CC_STAT_AREA] >= _LEAST_SHARE * mask.size) + 1
    facing_m = depth_m * (slopes_of(View(sketch.camera, depth_m)) < _STEEPEST) if len(labels) else depth_m
    for label in labels:
        left, top, width, height, _ = boxes[label]
        depths_m = np.sort(depth_m[patches == label])
        near_m, far_m = depths_m[len(depths_m) // 10], depths_m[-1 - len(depths_m) // 10]
        reach = round(_WALKER_M * sketch.camera.K[0, 0] / near_m)
        window = np.s_[max(top - reach, 0) : top + height + reach, max(left - reach, 0) : left + width + reach]
        alike = (facing_m[window] > near_m / _DEPTH_RATIO) & (facing_m[window] < far_m * _DEPTH_RATIO)
        mask[window] |= _adjoining(patches[window] == label, alike)
    return mask


def _adjoining(seeds: np.ndarray, alike: np.ndarray) -> np.ndarray:
    count, regions = cv2.connectedComponents((seeds | alike).view(np.uint8))
    return np.bincount(regions[seeds], minlength=count).astype(bool)[regions]
