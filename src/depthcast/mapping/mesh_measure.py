"""The distance between two points of a mesh, with an interval for the true one."""

from numbers import Real
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from depthcast.mapping.mesh_topology import area_vectors
from depthcast.support.errors import InputError

if TYPE_CHECKING:
    from depthcast.mapping.mesh import Mesh

# Fitted on generated rooms. The error is Student's. Its scale comes from the mesh's own, and from each end:
_FREEDOM = 3
_OF_THE_ENDS = 0.52  # times its uncertainty, in any direction
_ALONG_THE_NORMAL = 0.45  # and as much more as its normal lies along the line
_A_TYPICAL_DEPTH = 1.4  # and more for each typical depth of the length, as ends far apart share little of their error
_ON_THE_MESH = 0.02  # how far off a point may lie, as a share of the mesh's size


class Length(NamedTuple):
    """A measured distance, and the bounds of the true one, all in metres."""

    metres: float
    low: float
    high: float


def measured(mesh: "Mesh", a: ArrayLike, b: ArrayLike, level: float) -> Length:
    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(f"The interval's level is {level!r}. Give a probability between 0 and 1, such as 0.9.")
    ends_m = _checked_point(a), _checked_point(b)
    length_m = float(np.linalg.norm(ends_m[1] - ends_m[0]))
    errors_m, normals = map(np.array, zip(*(_surface_at(mesh, end_m) for end_m in ends_m), strict=True))
    cosines = normals @ (ends_m[1] - ends_m[0]) / (length_m or 1)
    any_way = np.hypot(_OF_THE_ENDS, _A_TYPICAL_DEPTH * length_m / mesh.typical_depth)
    parts_m = np.r_[errors_m * np.hypot(any_way, _ALONG_THE_NORMAL * cosines), mesh.scale_error * length_m]
    reach_m = float(stdtrit(_FREEDOM, (1 + level) / 2) * np.linalg.norm(parts_m))
    return Length(length_m, max(length_m - reach_m, 0.0), length_m + reach_m)


def _surface_at(mesh: "Mesh", point_m: np.ndarray) -> tuple[float, np.ndarray]:
    """The error and the normal where the mesh is nearest. A point that lies off it is wrong by that much more."""
    from trimesh.triangles import closest_point, points_to_barycentric

    offsets_m = mesh.vertices - point_m
    reach_m = _ON_THE_MESH * np.ptp(offsets_m, axis=0).max() if len(offsets_m) else 0
    beyond = np.c_[offsets_m > reach_m, offsets_m < -reach_m] @ (1 << np.arange(6, dtype=np.uint8))
    faces = mesh.faces[np.bitwise_and.reduce(beyond[mesh.faces], axis=1) == 0]
    areas = area_vectors(offsets_m, faces)
    faces, areas = faces[areas.any(axis=1)], areas[areas.any(axis=1)]
    nearest_m = closest_point(offsets_m[faces], np.zeros((len(faces), 3)))
    if not ((gaps_m := np.linalg.norm(nearest_m, axis=1)) <= reach_m).any():
        raise InputError(f"The point {point_m.round(3).tolist()} is not on the mesh. Give one in the capture's frame.")
    face = gaps_m.argmin()
    shares = points_to_barycentric(offsets_m[faces[[face]]], nearest_m[[face]])[0]
    error_m = np.hypot(np.exp(shares @ np.log(mesh.uncertainty[faces[face]])), gaps_m[face])
    return float(error_m), areas[face] / np.linalg.norm(areas[face])


def _checked_point(point: ArrayLike) -> np.ndarray:
    try:
        return np.asarray_chkfinite(point, np.float64).reshape(3)
    except (TypeError, ValueError):
        raise InputError(f"{point!r:.60} is not a point. Give three finite numbers, in metres.") from None
