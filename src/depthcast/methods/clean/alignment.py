"""How far a whole depth image lies beside its photo, as when a moving camera takes the two a moment apart."""

import cv2
import numpy as np

from depthcast.geometry.fill import nearest_of
from depthcast.geometry.view import resized_color

_REACH = 0.025  # as a share of the image's longer side
_LEAST_OUTLINE_PX = 200  # with less, texture matches by chance
_LEAST_GAIN = 1.15


def shift_to_photo(depth_m: np.ndarray, photo: np.ndarray) -> tuple[int, int]:
    """The (x, y) in depth pixels that best lays its outlines on the photo's edges; (0, 0) unless that is clear."""
    reach = round(_REACH * max(depth_m.shape))
    if not 0 < 4 * reach < min(depth_m.shape) or not depth_m.any():
        return 0, 0
    gap_px, nearest = nearest_of(depth_m > 0)
    log_depth, color = np.log(depth_m.take(nearest)), resized_color(photo, (depth_m.shape[0], depth_m.shape[1]))
    scores, outline_px = np.zeros((2 * reach + 1, 2 * reach + 1)), 0.0
    for direction in ((1, 0), (0, 1)):
        steps = np.abs(cv2.Sobel(log_depth, -1, *direction, ksize=1))
        jumps = np.clip((steps - cv2.blur(steps, (9, 9)) - 0.02) / 0.1, 0, 1) * (gap_px < 2.5)
        outlines = jumps[reach:-reach, reach:-reach]
        edges = np.linalg.norm(cv2.Sobel(color, -1, *direction, ksize=1), axis=-1)
        scores += cv2.matchTemplate(edges / (cv2.blur(edges, (13, 13)) + 0.02), outlines, cv2.TM_CCORR)
        outline_px += outlines.sum()
    # A straight outline matches all along itself, so the shorter shift is preferred.
    scores *= 1 - 0.08 * np.hypot(*np.indices(scores.shape) - reach) / reach
    if outline_px < _LEAST_OUTLINE_PX or scores.max() <= _LEAST_GAIN * max(scores[reach, reach], outline_px):
        return 0, 0
    y, x = divmod(int(scores.argmax()), len(scores))
    return x - reach, y - reach
