"""Each pixel of a view as a small plane, with the say that it has in the mesh."""

import cv2
import numpy as np

from depthcast.geometry.camera import ray_lengths
from depthcast.geometry.view import DEPTH_JUMP, View
from depthcast.sensing.noise import Noise
from depthcast.support.compiling import inlined, kernel

# Inverse depth, and its slopes along the row and the column. The plane's distance from the camera. The sensor's σ
# there, as a share of depth. Its weight for the points near it, and against those that it was seen through.
INVERSE, BY_U, BY_V, RANGE, NOISE, SUPPORT, CARVING = range(7)
PLANE_SIZE = 7

# Facing is the cosine of incidence. It is noisy where it is small, and at an outline.
_LEAST_FACING, _LEAST_OUTLINE_FACING = 0.15, 0.4
_FLYING_FACING, _THIN_FLYING_FACING = 0.45, 0.3  # a steeper pixel at an outline hangs between two surfaces
_BEND, _BEND_IN_SIGMAS = 0.012, 2  # an outline's inverse depth lies so far from the mean around it
_RISE, _RISE_IN_SIGMAS = 0.025, 6  # a thin thing stands so far before what is on both its sides
_THIN_WIDTH_PX, _LEAST_THIN_PIXELS, _THIN_WITHIN = 7, 25, 1.25  # the last in typical depths
_OUTLINE_SUPPORT = 0.3
_THIN_SUPPORT = 2.5  # sensors often miss a thin thing, and seldom invent one
_CARVING = 0.16  # any more, and small errors of pose wear thin things away
_UNSURE, _OUT_OF_REACH = 0.1, 0.02  # of the weight: at a confidence of 0, and where the sensor invents surfaces


def planes_of(view: View, noise: Noise) -> tuple[np.ndarray, np.ndarray]:
    """(H, W, PLANE_SIZE) float32, with no inverse depth where there is no plane; and which lie on thin things."""
    inverse = (view.depth_m > 0) / np.maximum(view.depth_m, np.float32(1e-20))
    inverse = np.where(inverse > 0, inverse, cv2.morphologyEx(inverse, cv2.MORPH_CLOSE, _square(3)))  # no cracks
    by_u, by_v, facing = _slopes(inverse, view.camera.K)
    depth_m = 1 / np.where(inverse > 0, inverse, np.float32(1))
    sigma = noise.sigma_m(depth_m) / depth_m

    around = cv2.blur(inverse, (5, 5)) / np.maximum(cv2.blur(np.sign(inverse), (5, 5)), 1e-6)
    bent = (inverse > 0) & (abs(around - inverse) > np.maximum(_BEND, _BEND_IN_SIGMAS * sigma) * inverse)
    outline = cv2.dilate(bent.view(np.uint8), _square(3)).view(bool)
    thin = _thin(inverse, sigma, (facing > _THIN_FLYING_FACING) & (depth_m < _THIN_WITHIN * noise.typical_m))
    kept = thin | ~outline | (facing > _FLYING_FACING)
    facing = np.maximum(facing, np.where(outline, np.float32(_LEAST_OUTLINE_FACING), np.float32(_LEAST_FACING)))

    weight = np.where(depth_m > noise.reach_m, _OUT_OF_REACH * facing, facing)
    if view.confidence is not None:
        weight *= _UNSURE + (1 - _UNSURE) * view.confidence
    support = weight * np.select([thin, outline], [_THIN_SUPPORT, _OUTLINE_SUPPORT], 1)
    range_m = facing * depth_m * ray_lengths(view.camera)
    planes = inverse * kept, by_u, by_v, range_m, sigma, support, _CARVING * weight
    return np.stack(planes, axis=2, dtype=np.float32), thin


def _thin(inverse: np.ndarray, sigma: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """A gap in the depth is no evidence that its neighbours are thin, so it counts as near."""
    whole = np.where(inverse > 0, inverse, cv2.dilate(inverse, _square(2 * _THIN_WIDTH_PX + 1)))
    behind = cv2.morphologyEx(whole, cv2.MORPH_OPEN, _square(_THIN_WIDTH_PX))
    thin = allowed & (inverse > (1 + np.maximum(_RISE, _RISE_IN_SIGMAS * sigma)) * behind)
    _, pieces, sizes, _ = cv2.connectedComponentsWithStats(thin.view(np.uint8))
    return thin & (sizes[pieces, cv2.CC_STAT_AREA] >= _LEAST_THIN_PIXELS)


def _square(side_px: int) -> np.ndarray:
    return np.ones((side_px, side_px), np.uint8)


@kernel
def _slopes(inverse: np.ndarray, K: np.ndarray) -> np.ndarray:
    """(3, H, W): inverse depth's slopes along the row and the column, and the cosine of incidence."""
    slopes = np.zeros((3, inverse.shape[0], inverse.shape[1]), np.float32)
    for row in range(inverse.shape[0]):
        for column in range(inverse.shape[1]):
            here = inverse[row, column]
            if here == 0:
                continue
            by_u, by_v = _slope(inverse, row, column, 0, 1), _slope(inverse, row, column, 1, 0)
            y = (row - K[1, 2]) / K[1, 1]
            x = (column - K[0, 2] - K[0, 1] * y) / K[0, 0]
            by_x, by_y = by_u * K[0, 0], by_u * K[0, 1] + by_v * K[1, 1]
            squared = (by_x * by_x + by_y * by_y + (here - by_x * x - by_y * y) ** 2) * (x * x + y * y + 1)
            slopes[0, row, column], slopes[1, row, column], slopes[2, row, column] = by_u, by_v, here / np.sqrt(squared)
    return slopes


@inlined
def _slope(inverse: np.ndarray, row: int, column: int, down: int, right: int) -> float:
    """Over up to two pixels each way that lie on this pixel's surface."""
    here, rise, run = inverse[row, column], 0.0, 0
    for side in (-1, 1):
        last = here
        for step in (1, 2):
            y, x = row + side * step * down, column + side * step * right
            inside = 0 <= y < inverse.shape[0] and 0 <= x < inverse.shape[1]
            if not inside or abs(inverse[y, x] - last) > DEPTH_JUMP * here:
                break
            rise, run, last = rise + side * (inverse[y, x] - last), run + 1, inverse[y, x]
    return rise / max(run, 1)
