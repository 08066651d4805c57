"""Where each face lies in the texture: nearly flat charts, each as fine as its best photo, packed in shelves.

xatlas gives every chart one density, and takes minutes on a room.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from depthcast.geometry.normals import unit
from depthcast.mapping.mesh_topology import across, area_vectors
from depthcast.support.compiling import kernel
from depthcast.texture.raster import rasterised

GUTTER = 3  # texels around a chart, which filtering and JPEG may read
MAX_SIDE, MAX_TEXELS = 8192, 40_000_000
_LEAST_COSINE = 0.35  # between a face and its chart
_DENSITY_RANGE = 1.6  # either way from a chart's first face
_REACH = 500  # texels from a chart's first face
_OVERLAP_TEST_SCALE = 0.4


@dataclass(frozen=True, eq=False)
class Charts:
    labels: np.ndarray  # (F,) each face's chart
    corners: np.ndarray  # (F, 3, 2) in texels at full scale, from the corner of the chart's box

    @staticmethod
    def of(vertices_m: np.ndarray, faces: np.ndarray, texels_a_metre: np.ndarray) -> "Charts":
        """Where a chart winds over itself, the faces that are covered are charted again."""
        labels, corners = np.zeros(len(faces), np.int64), np.zeros((len(faces), 3, 2))
        left = np.arange(len(faces))
        while len(left):
            charts = _grown(vertices_m, faces[left], texels_a_metre[left])
            labels[left], corners[left] = labels.max() + 1 + charts.labels, charts.corners
            left = left[_covered(*charts.packed(_OVERLAP_TEST_SCALE))]
        return _boxed(np.unique(labels, return_inverse=True)[1], corners)

    def packed(self, scale: float) -> tuple[np.ndarray, int, int]:
        """Each corner's (column, row), and the image's width and height. Past the limits, the scale shrinks."""
        sizes = _greatest(self.labels, self.corners.max(axis=1))
        while True:
            places, width, height = _shelved(np.ceil(scale * sizes).astype(np.int64) + 2 * GUTTER)
            if (max(width, height) <= MAX_SIDE and width * height <= MAX_TEXELS) or scale * sizes.max() < 1:
                return scale * self.corners + (places + GUTTER - 0.5)[self.labels, None], width, height
            scale *= min(0.95, (MAX_TEXELS / (width * height)) ** 0.5)


@dataclass(frozen=True, eq=False)
class Atlas:
    corners: np.ndarray  # (F, 3, 2) column and row, with texel centres at integers
    owners: np.ndarray  # (H, W) each texel's face, in the gutters too; or -1
    shares_from_texel: np.ndarray  # (F, 3, 3): from (column, row, 1) to barycentric weights
    runs: np.ndarray  # (R, 3) row, first column and end of each run of texels, face by face
    first_runs: np.ndarray  # (F + 1,)

    @staticmethod
    def of(charts: Charts, scale: float) -> "Atlas":
        corners, width, height = charts.packed(scale)
        owners = rasterised(_homogeneous(corners), width, height)[0]
        columns, rows = np.rint(corners).astype(np.int64).reshape(-1, 2).T
        missed = np.flatnonzero(owners[rows, columns] < 0)  # a small face may hold no texel's centre
        owners[rows[missed], columns[missed]] = missed // 3
        for _ in range(GUTTER - 1):
            beside = cv2.dilate(owners.astype(np.float32), np.ones((3, 3), np.uint8))
            np.copyto(owners, beside, casting="unsafe", where=owners < 0)

        starts = np.flatnonzero(np.diff(owners, axis=1, prepend=np.int32(-2)))
        runs = np.c_[starts // width, starts % width, starts % width + np.diff(starts, append=owners.size)]
        order = np.argsort(owners.ravel()[starts], kind="stable")
        first_runs = np.searchsorted(owners.ravel()[starts[order]], np.arange(len(corners) + 1))
        return Atlas(corners, owners, inverses(_homogeneous(corners)), runs[order], first_runs)


def inverses(corners: np.ndarray) -> np.ndarray:
    """(N, 3, 3): from a point to its shares of three homogeneous corners. With no area, the first has it all."""
    sides = np.cross(np.roll(corners, -1, axis=1), np.roll(corners, -2, axis=1))
    volumes = np.einsum("ni,ni->n", sides[:, 0], corners[:, 0])
    flat = abs(volumes) < 1e-9
    sides[flat], volumes[flat] = np.outer((1, 0, 0), (0, 0, 1)), 1
    return sides / volumes[:, None, None]


def _homogeneous(corners: np.ndarray) -> np.ndarray:
    return np.pad(corners, ((0, 0), (0, 0), (0, 1)), constant_values=1)


def _greatest(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    greatest = np.full((labels.max() + 1, *values.shape[1:]), -np.inf)
    np.maximum.at(greatest, labels, values)
    return greatest


def _grown(vertices_m: np.ndarray, faces: np.ndarray, texels_a_metre: np.ndarray) -> Charts:
    corners_m, areas = vertices_m[faces], area_vectors(vertices_m, faces)
    normals, order = unit(areas + 1e-30), np.argsort(-np.linalg.norm(areas, axis=1) * texels_a_metre**2)
    seeds = _seeds(across(faces) // 3, order, normals, corners_m.mean(axis=1), texels_a_metre)
    labels, normals = np.unique(seeds, return_inverse=True)[1], normals[seeds]
    right = unit(np.cross(normals, np.eye(3)[abs(normals).argmin(axis=1)]))
    flat = np.einsum("fci,fi->fc", corners_m - corners_m[seeds, :1], right + 1j * np.cross(right, normals))
    flat *= _greatest(labels, texels_a_metre)[labels, None]

    def sums(values: np.ndarray) -> np.ndarray:
        return np.bincount(labels, values.real.mean(axis=1)) + 1j * np.bincount(labels, values.imag.mean(axis=1))

    flat -= (sums(flat) / np.bincount(labels))[labels, None]
    flat *= np.exp(-0.5j * np.angle(sums(flat**2)))[labels, None]  # each chart's long axis lies along the rows
    return _boxed(labels, np.stack([flat.real, flat.imag], axis=2))


def _boxed(labels: np.ndarray, corners: np.ndarray) -> Charts:
    return Charts(labels, corners + _greatest(labels, -corners.min(axis=1))[labels, None])


@kernel
def _seeds(
    neighbours: np.ndarray, order: np.ndarray, normals: np.ndarray, middles_m: np.ndarray, densities: np.ndarray
) -> np.ndarray:
    """For each face, the one that its chart grew from."""
    seeds, queue = np.full(len(order), -1), np.empty(len(order), np.int64)
    for seed in order:
        if seeds[seed] >= 0:
            continue
        seeds[seed], queue[0], done, end = seed, seed, 0, 1
        while done < end:
            for side in range(3):
                face = neighbours[queue[done], side]
                if face < 0 or seeds[face] >= 0:
                    continue
                cosine = squared_m2 = 0.0
                for axis in range(3):
                    cosine += normals[face, axis] * normals[seed, axis]
                    squared_m2 += (middles_m[face, axis] - middles_m[seed, axis]) ** 2
                alike = 1 / _DENSITY_RANGE < densities[face] / densities[seed] < _DENSITY_RANGE
                if alike and cosine > _LEAST_COSINE and squared_m2 * densities[seed] ** 2 < _REACH**2:
                    seeds[face], queue[end], end = seed, face, end + 1
            done += 1
    return seeds


def _covered(corners: np.ndarray, width: int, height: int) -> np.ndarray:
    """Which faces share a texel with an earlier one. They are peeled off from the last."""
    depths, covered = np.linspace(1, 2, len(corners))[:, None, None], np.zeros(len(corners), bool)
    corners = _homogeneous(corners)
    first = rasterised(corners * depths, width, height)[0]
    while True:
        last = rasterised(corners / depths * ~covered[:, None, None], width, height)[0]
        if not len(lowest := last[last > first]):
            return covered
        covered[lowest] = True


def _shelved(sizes: np.ndarray) -> tuple[np.ndarray, int, int]:
    """The corner of each (width, height) box, tallest first in rows, and the size of the whole."""
    width = int(max(np.sqrt(sizes.prod(axis=1).sum()), sizes[:, 0].max())) + 1
    order = np.argsort(-sizes[:, 1], kind="stable")
    lefts, places, first, top = np.r_[0, np.cumsum(sizes[order, 0])], np.zeros_like(sizes), 0, 0
    while first < len(order):
        end = int(np.searchsorted(lefts, lefts[first] + width, "right")) - 1
        places[order[first:end], 0], places[order[first:end], 1] = lefts[first:end] - lefts[first], top
        first, top = end, top + int(sizes[order[first], 1])
    return places, width, top
