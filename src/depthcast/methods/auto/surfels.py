"""Each measured pixel as a small piece of plane.

A triangle mesh needs three good neighbours, so it loses speckled depth and half a pixel of every outline. A surfel
needs none, and blends into whichever neighbours lie on its surface.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from depthcast.geometry.camera import pixel_rays
from depthcast.geometry.normals import normals_of, steps_of
from depthcast.geometry.sampling import even_sample
from depthcast.geometry.view import View
from depthcast.geometry.visibility import SAME_SURFACE
from depthcast.support.compiling import kernel
from depthcast.support.vector import LANES

# A surfel: inverse depth, its slopes along the row and the column, a weight from 0 to 1, and how many pixels it
# reaches to the left, right, top and bottom.
INVERSE, BY_U, BY_V, QUALITY, REACH = 0, 1, 2, 3, 4
DEPTH, LEAST_DEPTH = range(2)  # the second is the least within a pixel

_FLYING_TAN = 4.0  # of the angle of incidence
_SAMPLES = 700


@dataclass(frozen=True, eq=False)
class Surfels:
    view: View
    fields: np.ndarray  # (8, H, W in whole vectors) float32; inverse depth is 0 where there is none
    bounds_m: np.ndarray  # (2, H, W); 0 where unknown
    points_m: np.ndarray  # (N, 3) an even sample, in the camera's frame
    normals: np.ndarray  # (N, 3) towards the camera


def in_whole_vectors(width: int) -> int:
    return width + -width % LANES


def smoothed(values: np.ndarray, usable: np.ndarray, side_px: int) -> np.ndarray:
    """The mean of the usable values in a square around each pixel, or 0."""
    total, count = (cv2.blur(image.astype(np.float32), (side_px, side_px)) for image in (values * usable, usable))
    return total / np.maximum(count, np.float32(0.5 / side_px**2)) * (count > 0.5 / side_px**2)


def surfels_of(view: View) -> Surfels:
    camera = view.camera
    measured = view.depth_m > 0
    inverse = _close_cracks(_close_cracks(measured / np.maximum(view.depth_m, np.float32(1e-20))))
    padded = np.zeros((8, camera.height, in_whole_vectors(camera.width)), np.float32)
    fields = padded[..., : camera.width]
    flying, wide = np.zeros(inverse.shape, bool), []
    for axis, slope, reach in ((1, BY_U, REACH), (0, BY_V, REACH + 2)):
        before, after = steps_of(inverse, axis)
        central, steep = np.nan_to_num(before + after) / 2, _FLYING_TAN / camera.K[1 - axis, 1 - axis] * inverse
        even = np.abs(before - after) < SAME_SURFACE * inverse
        # A sensor that smooths draws a ramp across an edge. Unlike a wall seen edge-on, it is steep only briefly.
        trend = smoothed(central, even, 13)
        ramp = (before * after > 0) & (np.minimum(np.abs(before), np.abs(after)) > np.maximum(steep, 0.015 * inverse))
        ramp &= np.abs(central - trend) > 0.4 * np.abs(central)
        flying |= ramp
        fields[slope] = smoothed(central, even & ~ramp, 5)
        wide.append(smoothed(central, even & ~ramp, 11))
        for offset, step in enumerate((before, after)):
            fields[reach + offset] = np.where(np.abs(step - fields[slope]) < SAME_SURFACE * inverse, 1, 0.5)
    rays = pixel_rays(camera).astype(np.float32)
    depth_m = (inverse > 0) / np.maximum(inverse, np.float32(1e-20))
    normals = normals_of(camera, rays, fields[BY_U] * depth_m, fields[BY_V] * depth_m)
    facing = np.einsum("hwi,hwi->hw", normals, rays) / np.sqrt(np.einsum("hwi,hwi->hw", rays, rays))
    fields[INVERSE] = inverse * ~flying
    fields[QUALITY] = (0.1 + 0.9 * np.minimum(2 * facing, 1)) * np.where(measured, 1, 0.5)
    if view.confidence is not None:
        fields[QUALITY] *= 0.4 + 0.6 * view.confidence

    least_m = (inverse > 0) / np.maximum(cv2.dilate(inverse, np.ones((3, 3), np.uint8)), np.float32(1e-20))
    kept = np.flatnonzero(fields[INVERSE])
    at = np.unravel_index(even_sample(kept, min(_SAMPLES, len(kept))), inverse.shape)
    sample_normals = -normals_of(camera, rays[at], wide[0][at] * depth_m[at], wide[1][at] * depth_m[at])
    return Surfels(view, padded, np.stack([depth_m, least_m]), rays[at] * depth_m[at][:, None], sample_normals)


@kernel
def _close_cracks(inverse: np.ndarray) -> np.ndarray:
    """Fill a missing pixel that lies between two on one surface."""
    closed = inverse.copy()
    height, width = inverse.shape
    for row in range(height):
        for column in range(width):
            if inverse[row, column] > 0:
                continue
            total, count = 0.0, 0
            for dy, dx in ((0, 1), (1, 0), (1, 1), (1, -1)):
                if dy <= row < height - dy and abs(dx) <= column < width - abs(dx):
                    a, b = inverse[row - dy, column - dx], inverse[row + dy, column + dx]
                    if abs(a - b) < SAME_SURFACE * min(a, b):
                        total, count = total + a + b, count + 2
            if count:
                closed[row, column] = total / count
    return closed
