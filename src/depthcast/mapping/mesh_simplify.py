"""Fewer faces, by Garland and Heckbert's quadrics, with each vertex's own error as the unit of distance.

A vertex only ever merges into a neighbour, so those that stay keep their place, colour and error. The libraries for
this take one tolerance for a whole mesh, where a scan's near and far parts differ a hundredfold.
"""

import numpy as np

from depthcast.mapping.mesh_topology import across, normal_of
from depthcast.support.compiling import inlined, kernel

_OF_AN_EDGE = 0.3  # the most that counts of a vertex's error: a thin thing is hardly wider than its error
_COLOR_TOLERANCE, _LOG_ERROR_TOLERANCE = 0.03, 0.4
_OF_A_STEP = 0.25  # what counts of a difference between neighbours
_OUTLINE_WEIGHT = 2.0
_LEAST_COSINE = 0.3  # between a face's normals before and after
_FIRST_COST, _OWN_ERROR_COST, _RECKLESS_COST, _LAST_COST = 2.0**-10, 1.0, 2.0**10, 2.0**60
# What a vertex stands for: the upper triangle of its quadric, a weight, and sums of its shades, squared and
# plain. Shades are what else it carries, in units of their tolerances: its log error, and perhaps its colour.
# Its contrast with its first neighbours is the least that it costs, or a spot would be drawn out.
_CONTRAST, _WEIGHT, _SQUARES, _SHADES = 10, 11, 12, 13


def simplified(
    vertices_m: np.ndarray, faces: np.ndarray, errors_m: np.ndarray, colors: np.ndarray | None, most_faces: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Faces over fewer of the vertices: `most_faces` or just under, or else as few as stay within the errors.

    With `colors`, it also keeps the vertices that the colours need. The errors come back larger where they were passed.
    """
    points_m, faces = vertices_m - vertices_m.mean(axis=0), faces.copy()
    shades = np.log(errors_m[:, None], dtype=np.float64) / _LOG_ERROR_TOLERANCE
    shades = shades if colors is None else np.c_[shades, colors / _COLOR_TOLERANCE]
    sums = _sums(points_m, faces, across(faces) < 0, errors_m, shades)
    least_costs, cost = np.zeros(len(points_m)), _FIRST_COST
    while len(faces) > (most_faces or 0) and cost <= (_LAST_COST if most_faces else _OWN_ERROR_COST):
        before = len(faces)
        _sweep(points_m, shades, faces, sums, least_costs, cost, before - (most_faces or 0))
        faces = faces[faces[:, 0] >= 0]
        if len(faces) > 0.95 * before:
            cost *= 2
    places, (rows, columns) = np.c_[points_m, np.ones(len(points_m))], np.triu_indices(4)
    strays = np.einsum("vi,vi,vi->v", sums[:, :_CONTRAST], places[:, rows], places[:, columns]) / sums[:, _WEIGHT]
    return faces, errors_m * np.sqrt(np.maximum(strays / _OWN_ERROR_COST, 1), dtype=np.float32)


@kernel
def _sums(
    points: np.ndarray, faces: np.ndarray, on_outline: np.ndarray, errors: np.ndarray, shades: np.ndarray
) -> np.ndarray:
    sums = np.zeros((len(points), _SHADES + shades.shape[1]))
    for face in range(len(faces)):
        nx, ny, nz = normal_of(points, faces[face, 0], faces[face, 1], faces[face, 2])
        area = np.sqrt(nx * nx + ny * ny + nz * nz) + 1e-30
        for corner in range(3):
            a, b = faces[face, corner], faces[face, (corner + 1) % 3]
            x, y, z = points[b, 0] - points[a, 0], points[b, 1] - points[a, 1], points[b, 2] - points[a, 2]
            weight = area / (min(errors[a], _OF_AN_EDGE * np.sqrt(area)) ** 2 + 1e-30)
            _add_plane(sums, points, a, nx, ny, nz, weight)
            if on_outline[face, corner]:  # a plane across the outline holds it in place
                for end in (a, b):
                    _add_plane(
                        sums, points, end, y * nz - z * ny, z * nx - x * nz, x * ny - y * nx, _OUTLINE_WEIGHT * weight
                    )
            sums[a, _WEIGHT] += area
            contrast = 0.0
            for channel in range(shades.shape[1]):
                sums[a, _SHADES + channel] += area * shades[a, channel]
                sums[a, _SQUARES] += area * shades[a, channel] ** 2
                contrast += (_OF_A_STEP * (shades[a, channel] - shades[b, channel])) ** 2
            sums[a, _CONTRAST] = max(sums[a, _CONTRAST], contrast)
    return sums


@inlined
def _add_plane(sums: np.ndarray, points: np.ndarray, at: int, x: float, y: float, z: float, weight: float) -> None:
    plane, entry = (x, y, z, -x * points[at, 0] - y * points[at, 1] - z * points[at, 2]), 0
    weight /= x * x + y * y + z * z + 1e-60
    for row in range(4):
        for column in range(row, 4):
            sums[at, entry] += weight * plane[row] * plane[column] * (1 if row == column else 2)
            entry += 1


@inlined
def _cost(points: np.ndarray, shades: np.ndarray, sums: np.ndarray, vertex: int, target: int) -> float:
    """The mean squared distance, in tolerances, from the target to all that the vertex stands for."""
    x, y, z, q = points[target, 0], points[target, 1], points[target, 2], sums[vertex]
    total = x * (q[0] * x + q[1] * y + q[2] * z + q[3]) + y * (q[4] * y + q[5] * z + q[6]) + z * (q[7] * z + q[8])
    for channel in range(shades.shape[1]):
        total += shades[target, channel] * (q[_WEIGHT] * shades[target, channel] - 2 * q[_SHADES + channel])
    return max((total + q[9] + q[_SQUARES]) / q[_WEIGHT], q[_CONTRAST])


@kernel
def _sweep(
    points: np.ndarray,
    shades: np.ndarray,
    faces: np.ndarray,
    sums: np.ndarray,
    least_costs: np.ndarray,
    most_cost: float,
    surplus: int,
) -> None:
    """Merge each vertex that can go for `most_cost`, until `surplus` faces are gone. Those are marked with -1."""
    firsts, nexts = np.full(len(points), -1), np.empty(faces.size, np.int64)  # each vertex's corners, as a list
    for corner in range(faces.size):
        vertex = faces[corner // 3, corner % 3]
        nexts[corner], firsts[vertex] = firsts[vertex], corner
    grown, marks = np.zeros(len(points), np.bool_), np.full(len(points), -1)
    for vertex in range(len(points)):
        if grown[vertex] or least_costs[vertex] > most_cost or surplus <= 0:
            continue
        target, best, least_costs[vertex], corner = -1, most_cost, np.inf, firsts[vertex]
        while corner >= 0:
            for step in range(1, 3 if faces[corner // 3, 0] >= 0 else 0):
                other = faces[corner // 3, (corner + step) % 3]
                cost = _cost(points, shades, sums, vertex, other)
                least_costs[vertex] = min(least_costs[vertex], cost)
                if cost >= best or grown[other]:
                    continue
                if most_cost >= _RECKLESS_COST or _may_merge(points, faces, firsts, nexts, marks, vertex, other):
                    target, best = other, cost
            corner = nexts[corner]
        if target < 0:
            continue
        corner, grown[target], least_costs[target] = firsts[vertex], True, 0
        while corner >= 0:
            face = corner // 3
            if faces[face, 0] >= 0:
                if target in (faces[face, 0], faces[face, 1], faces[face, 2]):
                    faces[face, 0], surplus = -1, surplus - 1
                else:
                    faces[face, corner % 3] = target
            corner = nexts[corner]
        for entry in range(sums.shape[1]):
            sums[target, entry] += sums[vertex, entry] * (entry != _CONTRAST)


@inlined
def _may_merge(
    points: np.ndarray,
    faces: np.ndarray,
    firsts: np.ndarray,
    nexts: np.ndarray,
    marks: np.ndarray,
    vertex: int,
    target: int,
) -> bool:
    """No face may turn over, and the two may share no neighbour but those of their common faces: that pinches a leg."""
    corner, common_faces = firsts[vertex], 0
    while corner >= 0:
        b, c = faces[corner // 3, (corner + 1) % 3], faces[corner // 3, (corner + 2) % 3]
        if faces[corner // 3, 0] >= 0:
            marks[b] = marks[c] = vertex
            if target in (b, c):
                common_faces += 1
            else:
                (x, y, z), (u, v, w) = normal_of(points, vertex, b, c), normal_of(points, target, b, c)
                if x * u + y * v + z * w <= _LEAST_COSINE * np.sqrt((x * x + y * y + z * z) * (u * u + v * v + w * w)):
                    return False
        corner = nexts[corner]
    corner, shared = firsts[target], 0
    while corner >= 0:
        for step in range(1, 3 if faces[corner // 3, 0] >= 0 else 0):
            other = faces[corner // 3, (corner + step) % 3]
            shared, marks[other] = shared + (marks[other] == vertex), -1
        corner = nexts[corner]
    return shared <= common_faces
