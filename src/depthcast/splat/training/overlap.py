"""What small copies of the photos say of one another: which sees a place best, exposures, and unmeasured depth."""

from typing import NamedTuple

import numpy as np

from depthcast.geometry.warp import moved
from depthcast.sensing.sight import HIDDEN, SEES_THROUGH, SIGMAS, SUPPORTS, sight
from depthcast.support.compiling import inlined, kernel

_BURNT_OUT = 0.98
_DOUBT = 1.6  # a nearer photo does not take a place that it measured this much worse, as on an outline
_WORST_MATCH = 0.15  # a larger difference in colour says no more, and is what passing through a surface costs
_NO_MATCH = 0.06  # the cost of a depth at which no other photo would see the pixel


class Thumbnails(NamedTuple):
    """All on one grid."""

    depths_m: np.ndarray  # (photos, H, W); 0 is unknown
    sigmas_m: np.ndarray
    colors: np.ndarray  # (photos, H, W, 3)
    offers: np.ndarray  # (photos, H, W) bool: the pixels that may be lifted
    coarseness: np.ndarray  # (photos,) the width of a pixel at a depth of 1, and more for a blurred photo


@inlined
def _look(
    small: Thumbnails, other: int, transfer: np.ndarray, x: int, y: int, depth_m: float, sigma_m: float
) -> tuple[int, int, float, int]:
    """The point's row and column in another photo, or -1; its depth there; and `sight`, or -2 with no measurement."""
    u, v, z = moved(transfer, x, y, depth_m)
    if not (z > 0 and -0.5 < u < small.depths_m.shape[2] - 0.5 and -0.5 < v < small.depths_m.shape[1] - 0.5):
        return -1, -1, z, -2
    row, column = int(v + 0.5), int(u + 0.5)
    if small.depths_m[other, row, column] == 0:
        return row, column, z, -2
    slack_m = SIGMAS * np.sqrt(sigma_m**2 + small.sigmas_m[other, row, column] ** 2)
    return row, column, z, sight(small.depths_m[other, row, column], z, slack_m)


@kernel
def compare(small: Thumbnails, own: int, others: np.ndarray, transfers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which pixels no other photo shows more finely, and most do not see through.

    Also, for each other photo, the count of the pixels that both show, and the sums of their colours in each.
    """
    _, height, width = small.depths_m.shape
    finest, votes = small.offers[own].copy(), np.ones((height, width), np.int32)
    shared = np.zeros((len(others), 7))
    for at, other in enumerate(others):
        for y in range(height):
            for x in range(width):
                depth_m, sigma_m = small.depths_m[own, y, x], small.sigmas_m[own, y, x]
                if not small.offers[own, y, x]:
                    continue
                row, column, z, seen = _look(small, other, transfers[at], x, y, depth_m, sigma_m)
                votes[y, x] += (seen == SUPPORTS) - (seen == SEES_THROUGH)
                if seen != SUPPORTS:
                    continue
                rival = small.offers[other, row, column] and small.sigmas_m[other, row, column] < _DOUBT * sigma_m
                if rival and z * small.coarseness[other] < depth_m * small.coarseness[own]:
                    finest[y, x] = False
                if max(small.colors[own, y, x, 1], small.colors[other, row, column, 1]) < _BURNT_OUT:
                    shared[at, 0] += 1
                    for channel in range(3):
                        shared[at, 1 + channel] += small.colors[own, y, x, channel]
                        shared[at, 4 + channel] += small.colors[other, row, column, channel]
    for y in range(height):
        for x in range(width):
            finest[y, x] &= votes[y, x] >= 0
    return finest, shared


@kernel
def mismatch(small: Thumbnails, own: int, others: np.ndarray, transfers: np.ndarray, guess_m: np.ndarray) -> np.ndarray:
    """(H, W) how badly the other photos agree with these depths, where they are positive."""
    costs = np.zeros(guess_m.shape, np.float32)
    for y in range(guess_m.shape[0]):
        for x in range(guess_m.shape[1]):
            if guess_m[y, x] == 0:
                continue
            total, count = _NO_MATCH, 1
            for at, other in enumerate(others):
                row, column, _, seen = _look(small, other, transfers[at], x, y, guess_m[y, x], 0.03 * guess_m[y, x])
                if row >= 0 and seen != HIDDEN:
                    gap = 0.0
                    for channel in range(3):
                        gap += abs(small.colors[own, y, x, channel] - small.colors[other, row, column, channel]) / 3
                    total, count = total + (_WORST_MATCH if seen == SEES_THROUGH else min(gap, _WORST_MATCH)), count + 1
            costs[y, x] = total / count
    return costs
