"""How faces lie, and how they join."""

import numpy as np

from depthcast.support.compiling import inlined


def area_vectors(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(F, 3) normals, each as long as its face is large."""
    a, b, c = vertices[faces.T]
    return np.cross(b - a, c - a) / 2


@inlined
def normal_of(points: np.ndarray, a: int, b: int, c: int) -> tuple[float, float, float]:
    """For kernels. It is twice as long as the face is large."""
    ux, uy, uz = points[b, 0] - points[a, 0], points[b, 1] - points[a, 1], points[b, 2] - points[a, 2]
    vx, vy, vz = points[c, 0] - points[a, 0], points[c, 1] - points[a, 1], points[c, 2] - points[a, 2]
    return uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx


def across(faces: np.ndarray) -> np.ndarray:
    """(F, 3): for the edge from each corner to the next, the flat index of its twin in another face, or -1."""
    starts, ends = faces.ravel().astype(np.int64), np.roll(faces, -1, axis=1).ravel().astype(np.int64)
    keys = np.minimum(starts, ends) << 33 | np.maximum(starts, ends) << 1 | (starts < ends)
    order = np.argsort(keys)
    first = np.flatnonzero(keys[order[:-1]] ^ keys[order[1:]] == 1)
    twins = np.full(len(keys), -1)
    twins[order[first]], twins[order[first + 1]] = order[first + 1], order[first]
    return twins.reshape(-1, 3)
