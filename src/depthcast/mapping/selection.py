"""Which of a scene's views serve a query, and which one a full scene misses least."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
from scipy.spatial.distance import cdist

from depthcast.geometry.camera import Camera, resized_camera
from depthcast.geometry.view import View
from depthcast.mapping.coverage import GRID, POINTS, Cloud, cover, seen_worth, viewpoints

# Narrower than for choosing frames to fit: `auto` fills a hole better than a view from the side does.
_HALF_WORTH_RAD = 0.12
_CLOUDS: WeakKeyDictionary[View, Cloud] = WeakKeyDictionary()


def _cloud(view: View) -> Cloud:
    if view not in _CLOUDS:
        _CLOUDS[view] = Cloud.of(view.depth_m, view.camera)
    return _CLOUDS[view]


def best_views(views: Sequence[View], query: Camera, count: int) -> list[View]:
    """`count` views, in their own order: each in turn the one that adds most to what the query sees."""
    if len(views) <= count:
        return list(views)
    clouds = [_cloud(view) for view in views]
    poses = np.array([query.world_from_camera, *(cloud.world_from_camera for cloud in clouds)])
    places = viewpoints(poses, clouds[0].median_depth_m)
    left = np.argsort(cdist(places[:1], places[1:])[0], kind="stable")  # so that a tie goes to the nearer
    for size, points, most in (((4, 3), 64, 3 * count), (GRID, POINTS, count)):  # a rough shortlist keeps it quick
        if len(left) > most:
            worth = seen_worth([clouds[i] for i in left], resized_camera(query, *size), points, _HALF_WORTH_RAD)
            left = left[cover(worth, most)]
    return [views[index] for index in sorted(left)]


def most_redundant(cameras: Sequence[Camera], scale_m: float) -> int:
    """The first of the two cameras that are most alike."""
    places = viewpoints(np.array([camera.world_from_camera for camera in cameras]), scale_m)
    gaps = cdist(places, places)
    gaps[np.tril_indices(len(gaps))] = np.inf
    return int(gaps.argmin()) // len(gaps)
