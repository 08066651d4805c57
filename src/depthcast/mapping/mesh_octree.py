"""An octree whose leaves are blocks of cells: fine where a camera came close, and coarse where none did.

Positions are whole numbers of the finest cell. The cells of a node at level L are 2**L wide.
"""

from dataclasses import dataclass

import numpy as np

from depthcast.support.compiling import inlined, kernel

BLOCK = 8  # cells along a leaf's side
_LEVEL, _FIRST_CHILD = 3, 4  # the columns of a node, after the three of its corner


@dataclass(frozen=True, eq=False)
class Octree:
    nodes: np.ndarray

    @staticmethod
    def around(points: np.ndarray, levels: np.ndarray, root_level: int, max_nodes: int) -> "Octree | None":
        """Each point lies in a leaf of its level or finer, and leaves that touch differ by one level at most.

        Returns None if that takes more than `max_nodes`.
        """
        nodes = np.zeros((max_nodes, 5), np.int64)
        nodes[0, _LEVEL] = root_level
        count = _refine(nodes, 1, points, levels)
        neighbours = BLOCK * (np.indices((3, 3, 3)).reshape(3, -1).T - 1)
        for level in range(1, root_level):
            split = nodes[:count][(nodes[:count, _LEVEL] == level) & (nodes[:count, _FIRST_CHILD] > 0)]
            beside = (split[:, None, :3] + (neighbours << level)).reshape(-1, 3).clip(0, (BLOCK << root_level) - 1)
            count = _refine(nodes, count, beside, np.full(len(beside), level))
        return Octree(nodes[:count].copy()) if count + 8 <= max_nodes else None

    @property
    def corners(self) -> np.ndarray:
        return self.nodes[:, :3]

    @property
    def levels(self) -> np.ndarray:
        return self.nodes[:, _LEVEL]

    def cells_at(self, points: np.ndarray) -> np.ndarray:
        """For (..., 3) points, a number that names the cell around each. Divided by BLOCK³, it is the leaf."""
        return _cells_at(self.nodes, points.reshape(-1, 3)).reshape(points.shape[:-1])


@kernel
def _refine(nodes: np.ndarray, count: int, points: np.ndarray, levels: np.ndarray) -> int:
    for point in range(len(points)):
        node = 0
        while nodes[node, _LEVEL] > levels[point]:
            if nodes[node, _FIRST_CHILD] == 0:
                if count + 8 > len(nodes):
                    return count
                nodes[node, _FIRST_CHILD], level = count, nodes[node, _LEVEL] - 1
                for child in range(8):
                    nodes[count, _LEVEL] = level
                    for axis in range(3):
                        nodes[count, axis] = nodes[node, axis] + (child >> axis & 1) * (BLOCK << level)
                    count += 1
            node = _child_at(nodes, node, points[point, 0], points[point, 1], points[point, 2])
    return count


@kernel
def _cells_at(nodes: np.ndarray, points: np.ndarray) -> np.ndarray:
    cells = np.empty(len(points), np.int64)
    for point in range(len(points)):
        cell = 0
        while nodes[cell, _FIRST_CHILD]:
            cell = _child_at(nodes, cell, points[point, 0], points[point, 1], points[point, 2])
        level = nodes[cell, _LEVEL]
        for axis in range(3):
            cell = cell * BLOCK + (points[point, axis] >> level) % BLOCK
        cells[point] = cell
    return cells


@inlined
def _child_at(nodes: np.ndarray, node: int, x: int, y: int, z: int) -> int:
    half = BLOCK << (nodes[node, _LEVEL] - 1)
    return nodes[node, _FIRST_CHILD] + (x & half > 0) + 2 * (y & half > 0) + 4 * (z & half > 0)
