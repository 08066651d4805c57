"""A triangle mesh of the surface that views measured. docs/export.md gives the method."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from depthcast.geometry.view import View
from depthcast.mapping.mesh_field import (
    COLORED,
    COUNT,
    DEPTH,
    RGB,
    RIVALS,
    SQUARED,
    THROUGH,
    WEIGHT,
    Field,
    signed_distance_m,
)
from depthcast.mapping.mesh_nets import surface_nets
from depthcast.mapping.mesh_octree import BLOCK, Octree
from depthcast.support.threads import parallel_map

_MAX_NODES = 100_000  # of the octree; past it, the whole mesh is made coarser
_LEAST_PIECE = 20  # vertices
_FAR = 1.2  # times the typical depth
_THROUGH_DISPUTE, _FAR_DISPUTE = 2.0, 4.5


@dataclass(frozen=True, eq=False)
class Mesh:
    """The measured surface of a scene. `Scene.mesh` makes one.

    Attributes:
        vertices: (V, 3) float64 metres, in the capture's own frame.
        faces: (F, 3) int32 indices of vertices, anticlockwise from the side that was seen.
        colors: (V, 3) float32 RGB in [0, 1].
        uncertainty: (V,) float32 metres: how far each vertex is expected to lie from the true surface.
    """

    vertices: np.ndarray
    faces: np.ndarray
    colors: np.ndarray
    uncertainty: np.ndarray


def mesh_of(views: Sequence[View], surface_error: float) -> Mesh:
    """`surface_error` is the typical relative error of the views' depth. Too little depth gives an empty mesh."""
    field = Field.of(views, surface_error)
    samples = parallel_map(field.samples, range(len(views)))
    points_m, depths_m, cells_m = (np.concatenate(part) for part in zip(*samples, strict=True))
    if not len(points_m):
        return Mesh(points_m, np.zeros((0, 3), np.int32), np.zeros((0, 3), np.float32), np.zeros(0, np.float32))
    while not (placed := _octree(points_m, cells_m)):
        field, cells_m = replace(field, cell_px=1.3 * field.cell_px), 1.3 * cells_m
    tree, seeds, origin_m, unit_m = placed
    projections = field.projections(origin_m, unit_m)

    def distance_at(points: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return signed_distance_m(field.sums(projections, points, ends, in_full=False))

    vertices, faces, leaves = surface_nets(tree, distance_at, seeds)
    sums = field.sums(projections, vertices, np.flatnonzero(np.diff(leaves, append=-1)) + 1, in_full=True)
    means = sums / np.maximum(sums[:, [WEIGHT]], np.float32(1e-30))
    agreed = (sums[:, COUNT] > 0) & (_dispute(means, float(np.median(depths_m))) < 1)
    faces = _without_specks(faces[agreed[faces].all(axis=1)], len(vertices))

    used = np.bincount(faces.ravel(), minlength=len(vertices)) > 0
    faces = (np.cumsum(used, dtype=np.int32) - 1)[faces]
    vertices_m, sums, means = origin_m + unit_m * vertices[used], sums[used], means[used]
    cells_m = unit_m * 2.0 ** tree.levels[leaves[used]]
    uncertainty_m = _uncertainty_m(means, sums[:, COUNT], cells_m, surface_error)
    return Mesh(vertices_m, faces, _colors(vertices_m, sums), uncertainty_m)


def _octree(points_m: np.ndarray, cells_m: np.ndarray) -> tuple[Octree, np.ndarray, np.ndarray, float] | None:
    """The tree, the points in its units, and its origin and unit."""
    margin_m = 2.17 * BLOCK * cells_m.max()  # not whole, or an exact wall would lie between two leaves, in neither
    origin_m = points_m.min(axis=0) - margin_m
    side_m = (points_m.max(axis=0) - origin_m).max() + margin_m
    unit_m = max(cells_m.min(), side_m * 2.0**-30)
    points = ((points_m - origin_m) / unit_m).astype(np.int64)
    levels = np.rint(np.log2(np.maximum(cells_m / unit_m, 1))).astype(np.int64)
    tree = Octree.around(points, levels, int(np.ceil(np.log2(side_m / unit_m / BLOCK))), _MAX_NODES)
    return (tree, points, origin_m, unit_m) if tree else None


def _dispute(means: np.ndarray, typical_depth_m: float) -> np.ndarray:
    """How strongly views contradict a vertex; from 1 it is dropped.

    Close by, a view that measured a surface just before the vertex saw something that hides it. Far away, where
    sensors err most, it more likely measured the same surface elsewhere.
    """
    farness = np.clip(means[:, DEPTH] / typical_depth_m - _FAR, 0, 1)
    return _THROUGH_DISPUTE * means[:, THROUGH] + _FAR_DISPUTE * farness * (means[:, RIVALS] + 4 * means[:, THROUGH])


def _without_specks(faces: np.ndarray, vertex_count: int) -> np.ndarray:
    starts, ends = faces[:, :2].ravel(), faces[:, 1:].ravel()
    links = coo_array((np.ones(len(starts), bool), (starts, ends)), (vertex_count, vertex_count))
    _, pieces = connected_components(links, directed=False)
    return faces[np.bincount(pieces)[pieces[faces[:, 0]]] >= _LEAST_PIECE]


def _colors(vertices_m: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """A vertex that no photo shows takes the colour of the nearest that one does. With no photos, all are grey."""
    shown = sums[:, COLORED] > 0
    colors = np.full((len(sums), 3), 0.5, np.float32)
    colors[shown] = np.minimum(sums[shown, RGB:] / (255 * sums[shown, COLORED, None]), 1)
    if shown.any() and not shown.all():
        nearest = KDTree(vertices_m[shown], balanced_tree=False).query(vertices_m[~shown], eps=1)[1]
        colors[~shown] = colors[shown][nearest]
    return colors


def _uncertainty_m(means: np.ndarray, counts: np.ndarray, cells_m: np.ndarray, surface_error: float) -> np.ndarray:
    """The views' spread about the vertex, their own error, which averages out only in part, and the cell's size.

    The factors were fitted on generated rooms.
    """
    own_m2 = (surface_error * means[:, DEPTH]) ** 2 * (0.25 + 1.5 / counts)
    return np.sqrt(0.7 * means[:, SQUARED] + own_m2 + (0.01 * cells_m) ** 2).astype(np.float32)
