"""From the grid that the network works on to a larger query, with the frames' own detail and sharp outlines."""

from dataclasses import dataclass, replace

import numpy as np

from depthcast.geometry.camera import Camera
from depthcast.geometry.visibility import SAME_SURFACE
from depthcast.methods.auto.consensus import AGREED, SourceViews
from depthcast.methods.auto.sources import Sources
from depthcast.sensing.noise import Noises
from depthcast.support.compiling import kernel

_BAND_PIXELS = 400_000  # bounds the warps' memory


@dataclass(frozen=True, eq=False)
class Enlarged:
    depth_m: np.ndarray
    origins: np.ndarray  # the flat index of the coarse pixel whose surface each pixel took
    color: np.ndarray
    measured: np.ndarray  # where the full-size consensus lies on that surface


def enlarged(sources: Sources, noises: Noises, query: Camera, depth_m: np.ndarray, base_m: np.ndarray) -> Enlarged:
    """`depth_m` is the network's correction of `base_m`. That correction is applied to a full-size consensus."""
    rows = max(_BAND_PIXELS // query.width, 1)
    agreed, colors = [], []
    for top in range(0, query.height, rows):
        K = query.K - np.array([[0, 0, 0], [0, 0, top], [0, 0, 0]])
        band = replace(query, K=K, height=min(rows, query.height - top))
        views = SourceViews(sources, noises, band)
        votes = views.consensus()
        agreed.append(votes[AGREED].copy())
        colors.append(views.color(votes))
    fine_m, origins, measured = _merge(1 / depth_m, 1 / base_m, np.concatenate(agreed))
    return Enlarged(fine_m, origins, np.concatenate(colors), measured)


@kernel
def _merge(inverse: np.ndarray, base: np.ndarray, agreed: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    (height, width), shape = inverse.shape, agreed.shape
    depth_m, origins, measured = np.empty(shape, np.float32), np.empty(shape, np.int32), np.zeros(shape, np.bool_)
    for y in range(shape[0]):
        v = min(max((y + 0.5) * height / shape[0] - 0.5, 0), height - 1)
        for x in range(shape[1]):
            u = min(max((x + 0.5) * width / shape[1] - 0.5, 0), width - 1)
            rows, columns = (int(v), min(int(v) + 1, height - 1)), (int(u), min(int(u) + 1, width - 1))
            row, column = int(v + 0.5), int(u + 0.5)
            if abs(agreed[y, x] / inverse[row, column] - 1) > SAME_SURFACE:
                for i in rows:
                    for j in columns:
                        if abs(agreed[y, x] / inverse[i, j] - 1) <= SAME_SURFACE:
                            row, column = i, j
            total = corrected = plain = 0.0
            for i in rows:
                for j in columns:
                    if abs(inverse[i, j] / inverse[row, column] - 1) < 2 * SAME_SURFACE:
                        weight = (1.0001 - abs(v - i)) * (1.0001 - abs(u - j))
                        total = total + weight
                        corrected = corrected + weight * inverse[i, j]
                        plain = plain + weight * base[i, j]
            measured[y, x] = abs(agreed[y, x] * total / plain - 1) < SAME_SURFACE
            depth_m[y, x] = plain / (corrected * agreed[y, x]) if measured[y, x] else total / corrected
            origins[y, x] = row * width + column
    return depth_m, origins, measured
