"""The pixels of a view that two other frames agree against: things that have left, and things that have arrived."""

import cv2
import numpy as np

from depthcast.geometry.visibility import SAME_SURFACE
from depthcast.mapping.sketch import CONFIRMED, FARTHEST, SEEN_THROUGH, Sketch, Z, square

LEAST_CELLS = 6  # smaller patches are mostly a sensor's flicker; folding settles them


def outvoted(depth_m: np.ndarray, sketch: Sketch, first: Sketch, second: Sketch) -> np.ndarray | None:
    """(H, W) bool for the depth image whose sketch is given, or None if the two witnesses dispute nothing."""
    absent = _patches((first.verdicts_on(sketch) == SEEN_THROUGH) & (second.verdicts_on(sketch) == SEEN_THROUGH))
    present = _patches((sketch.verdicts_on(first) == SEEN_THROUGH) & (second.verdicts_on(first) == CONFIRMED))
    if not (absent.any() or present.any()):
        return None
    # A verdict keeps a margin from outlines, so each patch grows by that, over the pixels on its side of the outline.
    up_to_m = cv2.dilate(sketch.planes[FARTHEST] * absent, square(sketch.margin_cells + 1))
    beyond_m = _nearest_drawn(first, present, sketch)
    gone = depth_m < sketch.on_pixels(up_to_m * (1 + SAME_SURFACE))
    blocked = depth_m / (1 + SAME_SURFACE) > sketch.on_pixels(beyond_m)
    return (gone | blocked) & (depth_m > 0)


def _patches(cells: np.ndarray) -> np.ndarray:
    if np.count_nonzero(cells) < LEAST_CELLS:
        return np.zeros_like(cells)
    _, labels, measures, _ = cv2.connectedComponentsWithStats(cells.view(np.uint8))
    return cells & (measures[:, cv2.CC_STAT_AREA] >= LEAST_CELLS)[labels]


def _nearest_drawn(source: Sketch, cells: np.ndarray, target: Sketch) -> np.ndarray:
    """The depth in the target of these cells of the source, all of which it has in view. Infinite elsewhere."""
    drawn_m = np.full(target.planes.shape[1:], np.inf, np.float32)
    if not cells.any():
        return drawn_m
    points_m, m = source.planes[: Z + 1, cells], target.transfer_from(source)
    u, v, z = m[:, :3] @ points_m + m[:, 3:]
    np.minimum.at(
        drawn_m.reshape(-1), np.ravel_multi_index(((v / z).astype(int), (u / z).astype(int)), drawn_m.shape, "clip"), z
    )
    zoom = np.median(points_m[Z] / z) * target.cell_from_camera[0, 0] / source.cell_from_camera[0, 0]
    return cv2.erode(drawn_m, square(min(max(round(zoom), 1), 8)))
