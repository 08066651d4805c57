"""How faces lie, and how they join."""

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from depthcast.support.compiling import inlined

_LEAST_PIECE = 40  # vertices
_SMOOTHING_STEPS = 4 * (0.6, -0.62)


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


def without_specks(faces: np.ndarray, vertex_count: int) -> np.ndarray:
    _, pieces = connected_components(_links(faces, vertex_count), directed=False)
    return faces[np.bincount(pieces)[pieces[faces[:, 0]]] >= _LEAST_PIECE]


def smoothed(vertices_m: np.ndarray, faces: np.ndarray, most_m: np.ndarray) -> np.ndarray:
    """By Taubin's steps in and out, which do not shrink a thin thing. No vertex moves further than `most_m`."""
    links = _links(faces, len(vertices_m))
    links = links.maximum(links.T)
    counts, moved_m = links.sum(axis=1)[:, None], vertices_m
    rates = 1 / np.maximum(counts, 1)
    rates[faces[across(faces) < 0]] = 0  # an outline would creep inwards
    for step in _SMOOTHING_STEPS:
        moved_m = moved_m + step * rates * (links @ moved_m - counts * moved_m)
    shifts_m = moved_m - vertices_m
    return vertices_m + shifts_m * (most_m / np.maximum(np.linalg.norm(shifts_m, axis=1), most_m))[:, None]


def _links(faces: np.ndarray, vertex_count: int) -> csr_array:
    edges = faces.ravel(), np.roll(faces, 1, axis=1).ravel()
    return coo_array((np.ones(faces.size), edges), (vertex_count, vertex_count)).tocsr()
