"""Even samples of frames and of pixels."""

import numpy as np

GOLDEN_RATIO = 0.6180339887498949


def evenly(indices: np.ndarray, count: int) -> list[int]:
    """At most `count` of them, from the first to the last."""
    return indices[np.linspace(0, len(indices) - 1, min(count, len(indices))).round().astype(int)].tolist()


def even_sample(indices: np.ndarray, count: int) -> np.ndarray:
    """`count` flat pixel indices. Any prefix is even too, where a fixed stride could fall on a few columns."""
    return indices[(np.arange(count) * GOLDEN_RATIO % 1 * len(indices)).astype(int)]
