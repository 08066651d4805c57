"""Surface nets on an octree. Each edge that the surface crosses joins the four cells around it with a quad.

An edge belongs to the finest leaf that touches it, so leaves of different sizes meet without cracks.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from depthcast.mapping.mesh_octree import BLOCK, Octree
from depthcast.support.threads import parallel_map

# The signed distance, or NaN, at (N, 3) points. They come in compact groups, and the second argument ends each.
Distance = Callable[[np.ndarray, np.ndarray], np.ndarray]

_LEAVES_A_BATCH = 128
_CORNERS = np.indices((BLOCK + 1,) * 3).reshape(3, -1).T
_STRIDES = (BLOCK + 1) ** np.array([2, 1, 0])
_AXES = np.eye(3, dtype=np.int64)
# The four cells around an edge along each axis, anticlockwise.
_AROUND = np.stack([np.roll([(0, -1, -1), (0, 0, -1), (0, 0, 0), (0, -1, 0)], axis, 1) for axis in range(3)])


def surface_nets(tree: Octree, distance_at: Distance, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Follow the surface from the leaves that hold the (N, 3) `seeds`.

    Returns the vertices, the triangles, which face the positive side, and each vertex's leaf, in rising order.
    """
    found: list[tuple[np.ndarray, np.ndarray]] = []
    visited, reached = np.zeros(len(tree.nodes), bool), tree.cells_at(seeds) // BLOCK**3
    while len(leaves := np.flatnonzero((np.bincount(reached, minlength=len(visited)) > 0) & ~visited)):
        visited[leaves] = True
        batches = np.split(leaves, range(_LEAVES_A_BATCH, len(leaves), _LEAVES_A_BATCH))
        results = parallel_map(partial(_crossed_edges, tree, distance_at), batches)
        found += [result[:2] for result in results]
        reached = np.concatenate([result[2] for result in results])
    crossings, quads = (np.concatenate(part) for part in zip(*found, strict=True))
    cells, corners, counts = np.unique(quads.ravel(), return_inverse=True, return_counts=True)
    vertices = np.stack([np.bincount(corners, axis.repeat(4)) / counts for axis in crossings.T], axis=1)
    return vertices, _triangles(corners.reshape(-1, 4), vertices), cells // BLOCK**3


def _crossed_edges(
    tree: Octree, distance_at: Distance, leaves: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where the surface crosses these leaves' edges, the cells around each, and the leaves that it runs on into."""
    corners = tree.corners[leaves, None] + (_CORNERS << tree.levels[leaves, None, None])
    ends = len(_CORNERS) * np.arange(1, len(leaves) + 1)
    distance = distance_at(corners.reshape(-1, 3).astype(np.float64), ends).reshape(len(leaves), -1)
    side = (distance >= 0).astype(np.int8) - (distance < 0)
    changes = np.stack([side * np.roll(side, -stride, axis=1) < 0 for stride in _STRIDES], axis=2)
    leaf, corner, axis = np.nonzero(changes & (_CORNERS < BLOCK))

    before, after = distance[leaf, corner], distance[leaf, corner + _STRIDES[axis]]
    length = 1 << tree.levels[leaves[leaf]]
    along = np.minimum(before / (before - after), 0.999) * length
    crossings = corners[leaf, corner] + _AXES[axis] * along[:, None]
    quads = tree.cells_at(crossings.astype(np.int64)[:, None] + _AROUND[axis])
    quads = np.where((after >= 0)[:, None], quads, quads[:, ::-1])

    touched = quads // BLOCK**3
    own = (tree.levels[touched] * len(tree.nodes) + touched).min(axis=1) % len(tree.nodes) == leaves[leaf]
    return crossings[own], quads[own], np.unique(touched)


def _triangles(quads: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    """Split along the shorter diagonal. Beside a larger cell, two corners are one, and a quad gives one triangle."""
    first, second = (np.square(vertices[quads[:, k]] - vertices[quads[:, k + 2]]).sum(axis=1) for k in (0, 1))
    quads = np.where((first <= second)[:, None], quads, np.roll(quads, 1, axis=1)).astype(np.int32)
    faces = quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    return faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]
