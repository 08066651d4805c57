"""Even samples of an image's pixels."""

import numpy as np

_GOLDEN_RATIO = 0.6180339887498949


def even_sample(indices: np.ndarray, count: int) -> np.ndarray:
    """`count` flat pixel indices. Any prefix is even too, where a fixed stride could fall on a few columns."""
    return indices[(np.arange(count) * _GOLDEN_RATIO % 1 * len(indices)).astype(int)]
