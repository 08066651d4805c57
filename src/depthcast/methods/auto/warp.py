"""One view's surfels, drawn at another camera."""

import numpy as np

from depthcast.geometry.camera import Camera
from depthcast.geometry.visibility import SAME_SURFACE
from depthcast.methods.auto.surfels import BY_U, BY_V, INVERSE, QUALITY, REACH, Surfels
from depthcast.support.compiling import lean_kernel
from depthcast.support.vector import (
    LANES,
    floor,
    get,
    lane,
    lane_bits,
    lane_numbers,
    load,
    lowest_bit,
    put,
    spread,
    where,
)

# A warp's planes are sums over the surfels of the nearest surface: of their footprints, and of these times their
# inverse depth and their quality.
WEIGHT, WEIGHTED_INVERSE, WEIGHTED_QUALITY = range(3)
_0, _1 = np.float32(0), np.float32(1)
_BEHIND, _IN_FRONT = np.float32(1 - SAME_SURFACE), np.float32(1 + SAME_SURFACE)
_LEAST_DEPTH_RATIO = np.float32(0.04)  # nearer than this, one pixel would smear over the image
_TENT = np.float32(1.001)
FROM_BEHIND = np.float32(0.015)  # the quality of a surfel that faces away, which is under that of any other


def warp(surfels: Surfels, query_from_view: np.ndarray, query: Camera, out: np.ndarray) -> None:
    """`query_from_view` is a `pixel_transfer`. `out` is (3, H, W in whole vectors) float32."""
    out[:] = 0
    _draw(surfels.fields, query_from_view.astype(np.float32), query.width, out)


@lean_kernel
def _draw(fields: np.ndarray, m: np.ndarray, width: int, out: np.ndarray) -> None:
    """Eight surfels at a time, each stepping over the pixels of its own bounding box."""
    field, plane, pitch = fields[0].size, out[0].size, np.float32(out.shape[2])
    last_x, last_y = np.float32(width - 1), np.float32(out.shape[1] - 1)
    most_across, most_down = np.float32(width / 8 + 2), np.float32(out.shape[1] / 8 + 2)
    for row in range(fields.shape[1]):
        for first in range(0, fields.shape[2], LANES):
            at, sx, sy = row * fields.shape[2] + first, lane_numbers() + np.float32(first), np.float32(row)
            inverse = load(fields, INVERSE * field + at)
            depth_ratio = m[2, 0] * sx + (m[2, 1] * sy + m[2, 2]) + m[2, 3] * inverse
            zoom = _1 / depth_ratio
            u = (m[0, 0] * sx + (m[0, 1] * sy + m[0, 2]) + m[0, 3] * inverse) * zoom
            v = (m[1, 0] * sx + (m[1, 1] * sy + m[1, 2]) + m[1, 3] * inverse) * zoom
            # The Jacobian [[a, b], [c, d]] of the target pixel by the source pixel, along the surfel's plane.
            by_u, by_v = load(fields, BY_U * field + at), load(fields, BY_V * field + at)
            z_u, z_v = m[2, 0] + m[2, 3] * by_u, m[2, 1] + m[2, 3] * by_v
            a, b = (m[0, 0] + m[0, 3] * by_u - u * z_u) * zoom, (m[0, 1] + m[0, 3] * by_v - u * z_v) * zoom
            c, d = (m[1, 0] + m[1, 3] * by_u - v * z_u) * zoom, (m[1, 1] + m[1, 3] * by_v - v * z_v) * zoom
            across, down, area = min(abs(a) + abs(b), most_across), min(abs(c) + abs(d), most_down), a * d - b * c
            left, right = max(-floor(across - u), _0), min(floor(u + across), last_x)
            y, bottom = max(-floor(down - v), _0), min(floor(v + down), last_y)
            drawn = (inverse > _0) & (depth_ratio >= _LEAST_DEPTH_RATIO) & (abs(area) > np.float32(1e-9))
            drawn &= left <= right
            quality = where(area > _0, load(fields, QUALITY * field + at), spread(FROM_BEHIND))
            to_left, to_right = load(fields, REACH * field + at), load(fields, (REACH + 1) * field + at)
            to_top, to_bottom = load(fields, (REACH + 2) * field + at), load(fields, (REACH + 3) * field + at)
            scale, nearest = _1 / area, (inverse + inverse) * zoom
            while lane_bits(drawn & (y <= bottom)):
                x = left
                while lane_bits(drawn & (x <= right)):
                    inside = drawn & (y <= bottom) & (x <= right)
                    du, dv = (d * (x - u) - b * (y - v)) * scale, (a * (y - v) - c * (x - u)) * scale
                    inside &= (-to_left < du) & (du <= to_right) & (-to_top < dv) & (dv <= to_bottom)
                    here = (inverse + by_u * du + by_v * dv) / (depth_ratio + z_u * du + z_v * dv)
                    weights, pixels = (_TENT - abs(du)) * (_TENT - abs(dv)), y * pitch + x
                    lanes = lane_bits(inside & (here > _0) & (here <= nearest))
                    while lanes:  # one by one, since two surfels may meet in a pixel
                        n, lanes = lowest_bit(lanes), lanes & (lanes - 1)
                        pixel, weight, own = int(lane(pixels, n)), lane(weights, n), lane(here, n)
                        total, summed = get(out, pixel), get(out, plane + pixel)
                        if own * total >= summed * _BEHIND:
                            kept = np.float32(own * total < summed * _IN_FRONT)
                            put(out, pixel, kept * total + weight)
                            put(out, plane + pixel, kept * summed + weight * own)
                            put(out, 2 * plane + pixel, kept * get(out, 2 * plane + pixel) + weight * lane(quality, n))
                    x += _1
                y += _1
