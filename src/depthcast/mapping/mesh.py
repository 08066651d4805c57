"""A triangle mesh of the surface that views measured. docs/export.md gives the method."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from depthcast.geometry.view import View
from depthcast.mapping.mesh_errors import noisiness_of, scale_error_of, vertex_errors_m, with_patch_errors
from depthcast.mapping.mesh_field import COLORED, COUNT, DEPTH, RGB, RIVALS, THROUGH, WEIGHT, Field, signed_distance_m
from depthcast.mapping.mesh_holes import patches
from depthcast.mapping.mesh_measure import Length, measured
from depthcast.mapping.mesh_nets import surface_nets
from depthcast.mapping.mesh_octree import BLOCK, Octree
from depthcast.mapping.mesh_simplify import simplified
from depthcast.mapping.mesh_topology import area_vectors, smoothed, without_specks
from depthcast.sensing.noise import Noises
from depthcast.support.errors import InputError
from depthcast.support.threads import parallel_map

LEAST_FACES = 100
_MAX_NODES = 100_000  # of the octree; past it, the whole mesh is made coarser
_FAR = 1.6  # times the typical depth
_THROUGH_DISPUTE, _FAR_DISPUTE = 2.5, 4.5
_WIDEST_HOLE = 0.25  # as a share of the depth that it was seen from


@dataclass(frozen=True, eq=False)
class Mesh:
    """The measured surface of a scene. `Scene.mesh` makes one.

    Attributes:
        vertices: (V, 3) float64 metres, in the capture's own frame.
        faces: (F, 3) int32 indices of vertices, anticlockwise from the side that was seen.
        colors: (V, 3) float32 RGB in [0, 1].
        uncertainty: (V,) float32 metres: how far each vertex is expected to lie from the true surface.
        scale_error: By what share of itself a length is expected to be off, beyond the errors at its ends.
        typical_depth: From how many metres the surface was mostly seen.
    """

    vertices: np.ndarray
    faces: np.ndarray
    colors: np.ndarray
    uncertainty: np.ndarray
    scale_error: float = 0.0
    typical_depth: float = 1.0

    def measure(self, a: ArrayLike, b: ArrayLike, level: float = 0.9) -> Length:
        """The distance between two points on the mesh, and bounds that hold the true one with probability `level`."""
        return measured(self, a, b, level)


_EMPTY = Mesh(np.zeros((0, 3)), np.zeros((0, 3), np.int32), np.zeros((0, 3), np.float32), np.zeros(0, np.float32))


def mesh_of(
    views: Sequence[View],
    noises: Noises,
    faces: int | None = None,
    crop: ArrayLike | None = None,
    keeps_colors: bool = True,
) -> Mesh:
    """With at most `faces`, or else as few as stay within its error. Too little depth gives an empty mesh.

    Unless it `keeps_colors`, it is left too coarse for its vertices' colours to show much, as suits a texture.
    """
    if faces is not None and not (isinstance(faces, Integral) and faces >= LEAST_FACES):
        raise InputError(f"faces is {faces!r}. Give a whole number, {LEAST_FACES} or more.")
    mesh = _fused(views, noises, checked_box(crop))
    if not len(mesh.faces):
        return mesh
    colors = mesh.colors if keeps_colors else None
    fewer, errors_m = simplified(mesh.vertices, mesh.faces, mesh.uncertainty, colors, faces)
    return _with_faces(replace(mesh, uncertainty=errors_m), fewer)


def checked_box(crop: ArrayLike | None) -> np.ndarray:
    """(2, 3): the least and the greatest coordinates, from any two opposite corners."""
    try:
        box_m = np.sort(np.array([-np.inf] * 3 + [np.inf] * 3 if crop is None else crop, float).reshape(2, 3), axis=0)
        if (box_m[0] < box_m[1]).all():
            return box_m
    except (TypeError, ValueError):
        pass
    raise InputError(f"crop is {crop!r:.80}. Give two opposite corners of a box, as (x, y, z) in metres.")


def _fused(views: Sequence[View], noises: Noises, box_m: np.ndarray) -> Mesh:
    field = Field.of(views, noises)
    samples = parallel_map(field.samples, range(len(views)))
    points_m, depths_m, cells_m = (np.concatenate(part) for part in zip(*samples, strict=True))
    wanted = _inside(box_m, points_m, BLOCK * cells_m[:, None])
    points_m, cells_m = points_m[wanted], cells_m[wanted]
    if not len(points_m):
        return _EMPTY
    while not (placed := _octree(points_m, cells_m)):
        field, cells_m = replace(field, cell_px=1.3 * field.cell_px), 1.3 * cells_m
    tree, seeds, origin_m, unit_m = placed
    projections = field.projections(origin_m, unit_m)

    def distance_at(points: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return signed_distance_m(field.sums(projections, points, ends, in_full=False))

    def sums_at(points: np.ndarray, leaves: np.ndarray) -> np.ndarray:
        return field.sums(projections, points, np.flatnonzero(np.diff(leaves, append=-1)) + 1, in_full=True)

    vertices, faces, leaves = surface_nets(tree, distance_at, seeds)
    vertices_m, sums = origin_m + unit_m * vertices, sums_at(vertices, leaves)
    means = sums / np.maximum(sums[:, [WEIGHT]], np.float32(1e-30))
    typical_m, noisiness = float(np.median(depths_m)), noisiness_of(means, sums[:, COUNT])
    errors_m = vertex_errors_m(means, sums[:, COUNT], unit_m * 2.0 ** tree.levels[leaves], noisiness)
    agreed = (sums[:, COUNT] > 0) & (_dispute(means, typical_m) < 1) & _inside(box_m, vertices_m)
    faces = without_specks(faces[agreed[faces].all(axis=1)], len(vertices))
    vertices_m = smoothed(vertices_m, faces, errors_m)

    closing = patches(vertices_m, faces, _WIDEST_HOLE * means[:, DEPTH])
    closing = closing[np.argsort(leaves[closing[:, 1]])]
    seen = sums_at(vertices[closing].mean(axis=1), leaves[closing[:, 1]])
    closing = closing[seen[:, THROUGH] <= seen[:, WEIGHT]]  # the rest would close real openings
    errors_m = with_patch_errors(errors_m, closing, np.linalg.norm(area_vectors(vertices_m, closing), axis=1))

    scale_error = scale_error_of((noises[view.sensor] for view in views), typical_m, noisiness)
    mesh = Mesh(vertices_m, faces, _colors(vertices_m, sums), errors_m, scale_error, typical_m)
    return _with_faces(mesh, without_specks(np.r_[faces, closing], len(vertices)))


def _inside(box_m: np.ndarray, points_m: np.ndarray, margin_m: np.ndarray | float = 0) -> np.ndarray:
    return np.all((points_m >= box_m[0] - margin_m) & (points_m <= box_m[1] + margin_m), axis=1)


def _with_faces(mesh: Mesh, faces: np.ndarray) -> Mesh:
    """Less the vertices that these do not use."""
    used = np.bincount(faces.ravel(), minlength=len(mesh.vertices)) > 0
    faces = (np.cumsum(used, dtype=np.int32) - 1)[faces]
    kept = {name: getattr(mesh, name)[used] for name in ("vertices", "colors", "uncertainty")}
    return replace(mesh, faces=faces, **kept)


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


def _colors(vertices_m: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """A vertex that no photo shows takes the colour of the nearest that one does. With no photos, all are grey."""
    shown = sums[:, COLORED] > 0
    colors = np.full((len(sums), 3), 0.5, np.float32)
    colors[shown] = np.minimum(sums[shown, RGB:] / (255 * sums[shown, COLORED, None]), 1)
    if shown.any() and not shown.all():
        nearest = KDTree(vertices_m[shown], balanced_tree=False).query(vertices_m[~shown], eps=1)[1]
        colors[~shown] = colors[shown][nearest]
    return colors
