"""Did this view see through that point?"""

import numpy as np

from depthcast.support.compiling import kernel

SAME_SURFACE = 0.04  # as a share of depth
OUTSIDE, UNMEASURED, SEES_THROUGH, SUPPORTS, HIDDEN, UNSURE = range(6)


@kernel
def visibility(
    m: np.ndarray, sizes: np.ndarray, bounds_m: np.ndarray, view: int, x: int, y: int, inverse: float
) -> tuple[int, float]:
    """How one view sees the point at this inverse depth on a query pixel's ray, and its depth over the query's."""
    ratio = m[view, 2, 0] * x + m[view, 2, 1] * y + m[view, 2, 2] + m[view, 2, 3] * inverse
    if ratio < 0.01:
        return OUTSIDE, 0.01
    u = (m[view, 0, 0] * x + m[view, 0, 1] * y + m[view, 0, 2] + m[view, 0, 3] * inverse) / ratio + 0.5
    v = (m[view, 1, 0] * x + m[view, 1, 1] * y + m[view, 1, 2] + m[view, 1, 3] * inverse) / ratio + 0.5
    if not (0 <= u < sizes[view, 0] and 0 <= v < sizes[view, 1]):
        return OUTSIDE, ratio
    pixel = sizes[view, 2] + int(v) * sizes[view, 0] + int(u)
    measured = bounds_m[pixel, 0] * inverse
    if measured == 0:
        return UNMEASURED, ratio
    if measured < ratio * (1 - SAME_SURFACE):
        return HIDDEN, ratio
    if measured < ratio * (1 + SAME_SURFACE):
        return SUPPORTS, ratio
    return SEES_THROUGH if bounds_m[pixel, 1] * inverse > ratio * (1 + SAME_SURFACE) else UNSURE, ratio
