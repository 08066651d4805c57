"""Triangles to pixels, for a camera and for the atlas alike."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from depthcast.geometry.camera import Camera, centre
from depthcast.geometry.normals import unit
from depthcast.mapping.mesh_topology import area_vectors
from depthcast.support.compiling import kernel

_FACES_A_GROUP = 64


@dataclass(frozen=True, eq=False)
class Triangles:
    """A mesh's faces in compact groups, so that a camera costs only what lies before it."""

    corners_m: np.ndarray  # (F, 3, 3)
    middles_m: np.ndarray
    normals: np.ndarray
    groups: np.ndarray  # (G, _FACES_A_GROUP) faces; the last repeats some
    group_middles_m: np.ndarray
    group_radii_m: np.ndarray

    @staticmethod
    def of(vertices_m: np.ndarray, faces: np.ndarray) -> "Triangles":
        corners_m = vertices_m[faces]
        order = KDTree(corners_m.mean(axis=1)).indices
        groups = np.pad(order, (0, -len(order) % _FACES_A_GROUP), "edge").reshape(-1, _FACES_A_GROUP)
        points_m = corners_m[groups].reshape(len(groups), -1, 3)
        middles_m = (points_m.min(axis=1) + points_m.max(axis=1)) / 2
        radii_m = np.linalg.norm(points_m - middles_m[:, None], axis=2).max(axis=1)
        normals = unit(area_vectors(vertices_m, faces) + 1e-30)
        return Triangles(corners_m, corners_m.mean(axis=1), normals, groups, middles_m, radii_m)

    def before(self, camera: Camera, far_m: float) -> np.ndarray:
        """The faces that may lie in the camera's view, and within this depth."""
        rays = np.array([(0, 0, 1), (camera.width, 0, 1), (camera.width, camera.height, 1), (0, camera.height, 1)])
        rays = (rays - (0.5, 0.5, 0)) @ np.linalg.inv(camera.K).T
        inwards = np.cross(rays, np.roll(rays, -1, axis=0))
        inwards /= np.linalg.norm(inwards, axis=1, keepdims=True)
        middles_m = (self.group_middles_m - centre(camera)) @ camera.world_from_camera[:3, :3]
        inside_m = np.minimum((middles_m @ inwards.T).min(axis=1), far_m - middles_m[:, 2])
        return np.unique(self.groups[inside_m > -self.group_radii_m])

    def projected(self, camera: Camera, faces: np.ndarray) -> np.ndarray:
        """(N, 3, 3): each corner's (column, row, 1) times its depth."""
        points_m = self.corners_m[faces].reshape(-1, 3) - centre(camera)
        return (points_m @ (camera.world_from_camera[:3, :3] @ camera.K.T)).reshape(-1, 3, 3)


def rasterised(corners: np.ndarray, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    """(H, W) twice: the nearest of the (N, 3, 3) projected triangles, or -1, and its inverse depth, or 0."""
    owners, inverse = np.full((height, width), -1, np.int32), np.zeros((height, width), np.float32)
    _draw(corners, owners, inverse)
    return owners, inverse


@kernel
def _draw(corners: np.ndarray, owners: np.ndarray, inverse: np.ndarray) -> None:
    """In homogeneous coordinates (Olano and Greer), so a triangle that passes behind the camera needs no clipping."""
    height, width = owners.shape
    edges = np.empty((3, 3))  # times (column, row, 1): each corner's share, over the depth
    for face in range(len(corners)):
        p = corners[face]
        top, bottom = 0.0, height - 1.0
        if min(p[0, 2], p[1, 2], p[2, 2]) > 0:
            rows = p[0, 1] / p[0, 2], p[1, 1] / p[1, 2], p[2, 1] / p[2, 2]
            top, bottom = max(top, np.ceil(min(rows))), min(bottom, np.floor(max(rows)))
        if top > bottom or max(p[0, 2], p[1, 2], p[2, 2]) <= 0:
            continue
        for corner in range(3):
            b, c = (corner + 1) % 3, (corner + 2) % 3
            for axis in range(3):
                i, j = (axis + 1) % 3, (axis + 2) % 3
                edges[corner, axis] = p[b, i] * p[c, j] - p[b, j] * p[c, i]
        volume = edges[0, 0] * p[0, 0] + edges[0, 1] * p[0, 1] + edges[0, 2] * p[0, 2]
        if volume == 0:
            continue
        slope = (edges[0, 0] + edges[1, 0] + edges[2, 0]) / volume
        for row in range(int(top), int(bottom) + 1):
            left, right, start = 0.0, width - 1.0, 0.0
            for corner in range(3):
                rise, share = edges[corner, 0], edges[corner, 1] * row + edges[corner, 2]
                start += share / volume
                if rise * volume > 0:
                    left = max(left, -share / rise)
                elif rise * volume < 0:
                    right = min(right, -share / rise)
                elif share * volume < 0:
                    right = -1.0
            if left > right:
                continue
            for column in range(int(np.ceil(left)), int(right) + 1):
                nearness = start + slope * column
                if nearness > inverse[row, column]:
                    owners[row, column], inverse[row, column] = face, nearness
