"""The gain that brings each view's colour to a common exposure and white balance."""

from collections.abc import Iterable

import numpy as np
from scipy.sparse import coo_array, csc_array, diags_array
from scipy.sparse.csgraph import laplacian
from scipy.sparse.linalg import spsolve
from scipy.spatial import KDTree

from depthcast.geometry.camera import world_points
from depthcast.geometry.view import DEPTH_JUMP, View, capped_size, resized_view
from depthcast.geometry.warp import landing
from depthcast.sensing.sight import SUPPORTS, sights

_SAMPLES_A_VIEW, _LEAST_SHARED, _NEIGHBOURS = 800, 12, 16
_WELL_EXPOSED = 0.04, 0.96
# A room with a window spans more light than an image can hold. So gains are limited, and more so if they would clip.
_MOST_GAIN, _MOST_CLIPPING_GAIN, _HIGHLIGHTS = 1.45, 1.15, 0.97
_PULL_TO_ONE = 0.1  # of the pull of its neighbours. It lets the exposure differ between places that are far apart


def exposure_gains(views: Iterable[View]) -> np.ndarray:
    """(N, 3) factors on RGB. A view that has no colour, or shares no surface with another, keeps its own."""
    small = [resized_view(view, capped_size(view.camera, _SAMPLES_A_VIEW)) for view in views]
    usable = [at for at, view in enumerate(small) if view.color is not None and view.depth_m.any()]
    gains = np.ones((len(small), 3), np.float32)
    if len(usable) > 1:
        highlights = np.array([[np.quantile(np.asarray(small[at].color), _HIGHLIGHTS)] for at in usable])
        most = 1 / highlights.clip(1 / _MOST_GAIN, 1 / _MOST_CLIPPING_GAIN)
        gains[usable] = np.exp(_log_gains([small[at] for at in usable])).clip(1 / _MOST_GAIN, most)
    return gains


def _log_gains(views: list[View]) -> np.ndarray:
    """Least squares, on the median ratio of colours between each view and those that look at much the same place."""
    colors = [np.asarray(view.color) for view in views]
    points_m = [world_points(view.camera, view.depth_m)[view.depth_m > 0] for view in views]
    middles_m = np.array([np.median(points, axis=0) for points in points_m])
    neighbours = KDTree(middles_m).query(middles_m, min(_NEIGHBOURS, len(views)))[1]
    shares, pulls = np.zeros(neighbours.shape), np.zeros((len(views), 3))
    for (at, rank), other in np.ndenumerate(neighbours):
        inside, pixels, depth_m = landing(views[other].camera, points_m[at])
        same = sights(views[other].depth_m[pixels], depth_m, DEPTH_JUMP * depth_m) == SUPPORTS
        pairs = np.stack([colors[at][views[at].depth_m > 0][inside], colors[other][pixels]])[:, same]
        pairs = np.log(pairs[:, ((pairs > _WELL_EXPOSED[0]) & (pairs < _WELL_EXPOSED[1])).all(axis=(0, 2))])
        if other != at and pairs.shape[1] >= _LEAST_SHARED:
            shares[at, rank] = pairs.shape[1] / _SAMPLES_A_VIEW
            pulls[[at, other]] += np.outer((1, -1), shares[at, rank] * np.median(pairs[1] - pairs[0], axis=0))
    starts = np.arange(len(views)).repeat(neighbours.shape[1])
    links = coo_array((shares.ravel(), (starts, neighbours.ravel())), (len(views), len(views)))
    ties, totals = laplacian(links + links.T, return_diag=True)
    return spsolve(csc_array(ties + diags_array(_PULL_TO_ONE * totals + 1e-9)), pulls)
