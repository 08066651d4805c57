"""Faces that close the narrow gaps in a surface."""

import numpy as np

from depthcast.mapping.mesh_topology import across, area_vectors, normal_of
from depthcast.support.compiling import kernel

_LEAST_COSINE = 0.1  # between a new face and the surface beside it
_STEPS = 5  # of the width that may be closed, each twice the last


def patches(vertices_m: np.ndarray, faces: np.ndarray, widest_m: np.ndarray) -> np.ndarray:
    """Faces over the vertices of the outlines, with no edge longer than `widest_m` allows at its ends."""
    on_outline = across(faces) < 0
    starts, ends = faces[on_outline], np.roll(faces, -1, axis=1)[on_outline]
    following = np.empty(len(starts), np.int64)
    following[np.argsort(ends, kind="stable")] = np.argsort(starts, kind="stable")
    areas = area_vectors(vertices_m, faces)
    normals = np.stack([np.bincount(faces.ravel(), axis.repeat(3), len(vertices_m)) for axis in areas.T], axis=1)
    return _ears(vertices_m, normals, widest_m, starts, following)


@kernel
def _ears(
    points: np.ndarray, normals: np.ndarray, widest: np.ndarray, starts: np.ndarray, following: np.ndarray
) -> np.ndarray:
    """Span two edges of an outline at a time, the narrowest first. A face that would fold back is an island's."""
    ears, count = np.empty((len(starts), 3), np.int32), 0
    for step in range(_STEPS):
        before = -1
        while count > before:
            before = count
            for edge in range(len(starts)):
                second = following[edge]
                if second < 0 or following[second] == edge:
                    continue
                a, b, c = starts[edge], starts[second], starts[following[second]]
                x, y, z = normal_of(points, c, b, a)
                along = squared = gap = 0.0
                for axis, part in enumerate((x, y, z)):
                    normal = normals[a, axis] + normals[b, axis] + normals[c, axis]
                    along, squared = along + normal * part, squared + normal * normal
                    gap += (points[a, axis] - points[c, axis]) ** 2
                narrow = np.sqrt(gap) * 2 ** (_STEPS - 1 - step) < min(widest[a], widest[c])
                if narrow and along > _LEAST_COSINE * np.sqrt(squared * (x * x + y * y + z * z)):
                    ears[count, 0], ears[count, 1], ears[count, 2], count = c, b, a, count + 1
                    following[edge], following[second] = following[second], -1
    return ears[:count]
