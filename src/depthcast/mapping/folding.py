"""Fold a frame into a view from nearly the same place: a running mean where they agree, and a vote where not."""

from dataclasses import replace

import numpy as np

from depthcast.geometry.camera import pixel_transfer
from depthcast.geometry.view import View
from depthcast.geometry.visibility import SAME_SURFACE
from depthcast.support.compiling import inlined, kernel

MAX_COUNT = 24  # past this the mean forgets, so that it can follow a slow change


def folded(view: View, counts: np.ndarray | None, other: View) -> tuple[View, np.ndarray]:
    """The view with the other's depth in it, and the new counts.

    `counts` is (H, W) uint8: how many frames each pixel is the mean of, less those that disputed it. None is 1.
    """
    depth_m, counts = view.depth_m.copy(), np.ones(view.depth_m.shape, np.uint8) if counts is None else counts.copy()
    there, back = pixel_transfer(other.camera, view.camera), pixel_transfer(view.camera, other.camera)
    targets, sources = _fold(depth_m, counts, other.depth_m, there, back)
    # Twelve bits of mantissa are finer than any sensor, and let a scene file hold the image in 16 bits.
    depth_m = ((depth_m.view(np.uint32) + np.uint32(1 << 10)) >> 11 << 11).view(np.float32)
    images = {}
    for name in ("color", "confidence"):
        own, theirs = getattr(view, name), getattr(other, name)
        if len(targets) and own is not None and theirs is not None:
            images[name] = own.copy()
            images[name].reshape(depth_m.size, -1)[targets] = theirs.reshape(other.depth_m.size, -1)[sources]
    return replace(view, depth_m=depth_m, **images), counts


@inlined
def _moved(m: np.ndarray, column: int, row: int, depth_m: float) -> tuple[float, float, float]:
    """The column, row and depth of a pixel in the other camera."""
    z = (m[2, 0] * column + m[2, 1] * row + m[2, 2]) * depth_m + m[2, 3]
    inverse = 1 / z
    u = ((m[0, 0] * column + m[0, 1] * row + m[0, 2]) * depth_m + m[0, 3]) * inverse
    return u, ((m[1, 0] * column + m[1, 1] * row + m[1, 2]) * depth_m + m[1, 3]) * inverse, z


@kernel
def _fold(
    depth_m: np.ndarray, counts: np.ndarray, other_m: np.ndarray, there: np.ndarray, back: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Works in place. Returns the flat indices of the pixels that were replaced, and of their sources."""
    (height, width), (other_height, other_width) = depth_m.shape, other_m.shape
    drawn_m, origins = np.zeros((height, width), np.float32), np.empty((height, width), np.int32)
    for row in range(other_height):
        for column in range(other_width):
            u, v, z = _moved(back, column, row, other_m[row, column])
            if other_m[row, column] > 0 and z > 0 and -0.5 < u < width - 0.5 and -0.5 < v < height - 0.5:
                y, x = int(v + 0.5), int(u + 0.5)
                if not 0 < drawn_m[y, x] < z:
                    drawn_m[y, x], origins[y, x] = z, row * other_width + column

    targets, sources, replaced = np.empty(height * width, np.int32), np.empty(height * width, np.int32), 0
    for y in range(height):
        for x in range(width):
            if depth_m[y, x] > 0:
                u, v, z = _moved(there, x, y, depth_m[y, x])
                if not (z > 0 and -0.5 < u < other_width - 0.5 and -0.5 < v < other_height - 0.5):
                    continue
                left, top, weight, total = int(u + 1) - 1, int(v + 1) - 1, 0.0, 0.0
                for row in range(top, top + 2):
                    for column in range(left, left + 2):
                        measured_m = other_m[min(max(row, 0), other_height - 1), min(max(column, 0), other_width - 1)]
                        if abs(measured_m - z) < SAME_SURFACE * z:
                            share = (1 - abs(u - column)) * (1 - abs(v - row))
                            weight, total = weight + share, total + share * measured_m
                if weight > 0.5:
                    count = max(counts[y, x], 1)
                    depth_m[y, x] += (total / weight - z) / (count + 1)
                    counts[y, x] = min(count + 1, MAX_COUNT)
                if weight > 0.01 or drawn_m[y, x] == 0:  # beside an outline, half a pixel decides nothing
                    continue
                if counts[y, x] > 0:
                    counts[y, x] = 2 * counts[y, x] // 3
                    continue
            if drawn_m[y, x] > 0:
                depth_m[y, x], counts[y, x] = drawn_m[y, x], 0
                targets[replaced], sources[replaced] = y * width + x, origins[y, x]
                replaced += 1
    return targets[:replaced], sources[:replaced]
