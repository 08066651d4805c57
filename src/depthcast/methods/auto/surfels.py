"""Each measured pixel as a small piece of plane, and the warp of those pieces to another camera.

A triangle mesh needs three good neighbours, so it loses speckled depth and half a pixel of every outline. A surfel
needs none, and blends into whichever neighbours lie on its surface.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from depthcast.geometry.camera import Camera, pixel_rays, pixel_transfer
from depthcast.geometry.normals import normals_of, steps_of
from depthcast.geometry.sampling import even_sample
from depthcast.geometry.view import View
from depthcast.geometry.visibility import SAME_SURFACE
from depthcast.support.compiling import kernel

# A surfel: inverse depth, its slopes along the row and the column, a weight from 0 to 1, and how many pixels it
# reaches to the left, right, top and bottom.
INVERSE, BY_U, BY_V, QUALITY, REACH = 0, 1, 2, 3, 4
# A warped pixel: the summed footprints, inverse depth, quality, and the source pixel's flat index.
WEIGHT, WARPED_INVERSE, WARPED_QUALITY, SOURCE = range(4)

_FLYING_TAN = 4.0  # of the angle of incidence
_SAMPLES = 700


@dataclass(frozen=True, eq=False)
class Surfels:
    view: View
    fields: np.ndarray  # (H, W, 8) float32; inverse depth is 0 where there is none
    bounds_m: np.ndarray  # (H, W, 2) the depth, and the least depth within a pixel of it; 0 where unknown
    points_m: np.ndarray  # (N, 3) an even sample, in the camera's frame
    normals: np.ndarray  # (N, 3) towards the camera


def smoothed(values: np.ndarray, usable: np.ndarray, side_px: int) -> np.ndarray:
    """The mean of the usable values in a square around each pixel, or 0."""
    total, count = (cv2.blur(image.astype(np.float32), (side_px, side_px)) for image in (values * usable, usable))
    return total / np.maximum(count, np.float32(0.5 / side_px**2)) * (count > 0.5 / side_px**2)


def surfels_of(view: View) -> Surfels:
    camera = view.camera
    measured = view.depth_m > 0
    inverse = _close_cracks(_close_cracks(measured / np.maximum(view.depth_m, np.float32(1e-20))))
    fields = np.zeros((*inverse.shape, 8), np.float32)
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
        fields[..., slope] = smoothed(central, even & ~ramp, 5)
        wide.append(smoothed(central, even & ~ramp, 11))
        for offset, step in enumerate((before, after)):
            fields[..., reach + offset] = np.where(np.abs(step - fields[..., slope]) < SAME_SURFACE * inverse, 1, 0.5)
    rays = pixel_rays(camera).astype(np.float32)
    depth_m = (inverse > 0) / np.maximum(inverse, np.float32(1e-20))
    normals = normals_of(camera, rays, fields[..., BY_U] * depth_m, fields[..., BY_V] * depth_m)
    facing = np.einsum("hwi,hwi->hw", normals, rays) / np.sqrt(np.einsum("hwi,hwi->hw", rays, rays))
    fields[..., INVERSE] = inverse * ~flying
    fields[..., QUALITY] = (0.1 + 0.9 * np.minimum(2 * facing, 1)) * np.where(measured, 1, 0.5)
    if view.confidence is not None:
        fields[..., QUALITY] *= 0.4 + 0.6 * view.confidence

    least_m = (inverse > 0) / np.maximum(cv2.dilate(inverse, np.ones((3, 3), np.uint8)), np.float32(1e-20))
    kept = np.flatnonzero(fields[..., INVERSE])
    at = np.unravel_index(even_sample(kept, min(_SAMPLES, len(kept))), inverse.shape)
    sample_normals = -normals_of(camera, rays[at], wide[0][at] * depth_m[at], wide[1][at] * depth_m[at])
    return Surfels(view, fields, np.dstack([depth_m, least_m]), rays[at] * depth_m[at][:, None], sample_normals)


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


def warp(surfels: Surfels, query: Camera, out: np.ndarray) -> None:
    """Draw the nearest surface into `out`, which is (H, W, 4) float32 zeros."""
    _draw(surfels.fields, pixel_transfer(query, surfels.view.camera), out)


@kernel
def _draw(fields: np.ndarray, m: np.ndarray, out: np.ndarray) -> None:
    height, width = out.shape[:2]
    for row in range(fields.shape[0]):
        for column in range(fields.shape[1]):
            inverse, by_u, by_v = fields[row, column, INVERSE], fields[row, column, BY_U], fields[row, column, BY_V]
            depth_ratio = m[2, 0] * column + m[2, 1] * row + m[2, 2] + m[2, 3] * inverse
            if inverse <= 0 or depth_ratio < 0.04:  # nearer than this, one pixel would smear over the image
                continue
            zoom = 1 / depth_ratio
            u = (m[0, 0] * column + m[0, 1] * row + m[0, 2] + m[0, 3] * inverse) * zoom
            v = (m[1, 0] * column + m[1, 1] * row + m[1, 2] + m[1, 3] * inverse) * zoom
            # The Jacobian [[a, b], [c, d]] of the target pixel by the source pixel, along the surfel's plane.
            z_u, z_v = m[2, 0] + m[2, 3] * by_u, m[2, 1] + m[2, 3] * by_v
            a, b = (m[0, 0] + m[0, 3] * by_u - u * z_u) * zoom, (m[0, 1] + m[0, 3] * by_v - u * z_v) * zoom
            c, d = (m[1, 0] + m[1, 3] * by_u - v * z_u) * zoom, (m[1, 1] + m[1, 3] * by_v - v * z_v) * zoom
            across, down = min(abs(a) + abs(b), width / 8 + 2), min(abs(c) + abs(d), height / 8 + 2)
            if not (-across < u < width + across and -down < v < height + down) or abs(a * d - b * c) < 1e-9:
                continue
            scale = 1 / (a * d - b * c)
            quality = fields[row, column, QUALITY] * (1.0 if scale > 0 else 0.05)  # else it is seen from behind
            for y in range(max(int(np.ceil(v - down)), 0), min(int(np.floor(v + down)) + 1, height)):
                for x in range(max(int(np.ceil(u - across)), 0), min(int(np.floor(u + across)) + 1, width)):
                    du, dv = (d * (x - u) - b * (y - v)) * scale, (a * (y - v) - c * (x - u)) * scale
                    if not (
                        (-fields[row, column, REACH] < du)
                        & (du <= fields[row, column, REACH + 1])
                        & (-fields[row, column, REACH + 2] < dv)
                        & (dv <= fields[row, column, REACH + 3])
                    ):
                        continue
                    here = (inverse + by_u * du + by_v * dv) / (depth_ratio + z_u * du + z_v * dv)
                    there, weight = out[y, x, WARPED_INVERSE], (1.001 - abs(du)) * (1.001 - abs(dv))
                    if here <= there * (1 - SAME_SURFACE) or here > 2 * inverse * zoom:
                        continue
                    earlier = out[y, x, WEIGHT] if here < there * (1 + SAME_SURFACE) else 0.0
                    share = weight / (weight + earlier)
                    out[y, x, WEIGHT], out[y, x, WARPED_INVERSE] = weight + earlier, there + share * (here - there)
                    out[y, x, WARPED_QUALITY] += share * (quality - out[y, x, WARPED_QUALITY])
                    if share > 0.4:
                        out[y, x, SOURCE] = row * fields.shape[1] + column
