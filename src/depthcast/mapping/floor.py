"""Finding the floor of each storey, and following it up ramps and through drift. Positions here have z up."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage, sparse
from scipy.spatial import KDTree

_TILE_M = 0.25
_LEAST_RISE_M = 0.045  # from tile to tile: a ramp of 10°
_DRIFT, _MOST_DRIFT_M = 0.01, 0.05  # how much a floor may rise across a gap in it: a share of the gap, and in all
_CAMERA_M = (0.03, 2.3)  # above its floor
_TABLE_M, _TABLE_TIMES = 1.2, 4  # a surface is furniture if one that is not so many times smaller lies this near below
_LEAST_FLOOR_M2, _LEAST_STOREY_M2 = 0.1, 3.0
SAME_CARRIER_M = 0.35  # how much a camera's height above the floor varies


@dataclass(frozen=True, eq=False)
class Floor:
    tiles_m: np.ndarray  # (N, 3) the middle of each tile where it was seen
    cameras: np.ndarray  # (cameras,) bool: those that were carried over it

    @cached_property
    def _field(self) -> tuple[np.ndarray, np.ndarray]:
        tiles = np.floor(self.tiles_m[:, :2] / _TILE_M).astype(int)
        heights_m = np.full(np.ptp(tiles, axis=0) + 1, np.inf)
        np.minimum.at(heights_m, tuple((tiles - tiles.min(0)).T), self.tiles_m[:, 2])
        nearest = ndimage.distance_transform_edt(np.isinf(heights_m), return_distances=False, return_indices=True)
        return heights_m[tuple(nearest)], tiles.min(0) + 0.5

    def heights_m(self, places_m: np.ndarray) -> np.ndarray:
        """At (N, 2) places. Where it was not seen, it goes on level."""
        heights_m, first = self._field
        found: np.ndarray = ndimage.map_coordinates(heights_m, (places_m / _TILE_M - first).T, order=1, mode="nearest")
        return found


def floors_of(treads_m: np.ndarray, spacing_m: float, way_m: np.ndarray, step_m: float) -> list[Floor]:
    """From the lowest. `treads_m` are points with air above them, and `way_m` the cameras."""
    rise_m = max(_LEAST_RISE_M, 0.9 * step_m)
    patches_m, areas_m2 = _patches(treads_m, spacing_m, rise_m)
    if not len(patches_m):
        return []
    scaled = patches_m / (_TILE_M, _TILE_M, rise_m)
    first, second = KDTree(scaled).query_pairs(1.001, p=np.inf, output_type="ndarray").T
    links = sparse.coo_array((np.ones(len(first)), (first, second)), (len(scaled),) * 2)
    parts = sparse.csgraph.connected_components(links, directed=False)[1]
    floors: list[Floor] = []
    free, waiting = np.ones(len(parts), bool), np.ones(len(way_m), bool)
    while waiting.any() and (part := _likeliest(patches_m, areas_m2 * free, parts, way_m[waiting], not floors)) >= 0:
        own = _grown(patches_m, parts, parts == part, free, rise_m)
        gaps_m, above_m = _above(patches_m[own], way_m)
        over = waiting & (above_m > _CAMERA_M[0]) & (above_m < _CAMERA_M[1])
        usual_m = np.median(above_m[over & (gaps_m <= np.quantile(gaps_m[over], 0.5))]) if over.any() else 0
        floors.append(Floor(patches_m[own], over))
        free = free & ~own
        waiting = waiting & ~(over & ((gaps_m < 2 * _TILE_M) | (above_m < usual_m + SAME_CARRIER_M)))
    return sorted(floors, key=lambda floor: np.median(floor.tiles_m[:, 2]))


def _patches(treads_m: np.ndarray, spacing_m: float, rise_m: float) -> tuple[np.ndarray, np.ndarray]:
    """Each tile's level layers: their middles, and their areas."""
    tiles = np.floor(treads_m[:, :2] / _TILE_M)
    order = np.lexsort((treads_m[:, 2], *tiles.T))
    tiles, heights_m = tiles[order], treads_m[order, 2]
    parted = np.diff(tiles, axis=0, prepend=np.nan).any(1) | (np.diff(heights_m, prepend=0) > 0.7 * rise_m)
    counts = np.diff(starts := np.flatnonzero(parted), append=len(heights_m))
    low_m, middle_m, high_m = (heights_m[starts + (share * counts).astype(int)] for share in (0.2, 0.5, 0.8))
    areas_m2 = np.minimum(counts * (2 * spacing_m) ** 2, _TILE_M**2)  # distant points lie further apart
    level = (high_m - low_m <= rise_m) & (areas_m2 > 0.4 * _TILE_M**2)
    return np.c_[(tiles[starts] + 0.5) * _TILE_M, middle_m][level], areas_m2[level]


def _above(patches_m: np.ndarray, points_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far aside each point is from the nearest patch, and how far above it."""
    gaps_m, nearest = KDTree(patches_m[:, :2]).query(points_m[:, :2])
    return gaps_m, points_m[:, 2] - patches_m[nearest, 2]


def _likeliest(
    patches_m: np.ndarray, areas_m2: np.ndarray, parts: np.ndarray, way_m: np.ndarray, is_first: bool
) -> int:
    """The largest part that cameras were carried over, unless it is furniture. -1 if there is none."""
    totals_m2 = np.bincount(parts, areas_m2)
    found: list[tuple[float, float, int]] = []  # the open area, the height and the part
    for part in np.argsort(-totals_m2):
        if totals_m2[part] < (_LEAST_FLOOR_M2 if is_first else _LEAST_STOREY_M2):
            break
        if found and totals_m2[part] * _TABLE_TIMES < max(found)[0]:
            break
        own = parts == part
        gaps_m, above_m = _above(patches_m[own], way_m)
        if (over := (above_m > _CAMERA_M[0]) & (above_m < _CAMERA_M[1]) & (is_first | (gaps_m < 4 * _TILE_M))).any():
            # What lies under a surface that the cameras looked down on is a reflection in it.
            height_m = float(np.median(patches_m[own, 2]))
            lids = ~own & (patches_m[:, 2] > height_m) & (patches_m[:, 2] < np.median(way_m[over, 2]))
            covered = _above(patches_m[lids], patches_m[own])[0] < _TILE_M / 2 if lids.any() else np.zeros(1)
            found.append((totals_m2[part] * (1 - covered.mean()) ** 2, height_m, part))
    if not found:
        return -1
    most_m2, top_m, _ = max(found)
    return int(min(each[1:] for each in found if each[0] * _TABLE_TIMES >= most_m2 and each[1] > top_m - _TABLE_M)[1])


def _grown(patches_m: np.ndarray, parts: np.ndarray, own: np.ndarray, free: np.ndarray, rise_m: float) -> np.ndarray:
    """With the parts that go on at its height, past a gap."""
    while True:
        gaps_m, above_m = _above(patches_m[own], patches_m)
        excess_m = np.abs(above_m) - rise_m - np.minimum(_DRIFT * gaps_m, _MOST_DRIFT_M)
        more = free & ~own & (np.bincount(parts, excess_m / (gaps_m + _TILE_M) ** 3) < 0)[parts]
        if not more.any():
            return own
        own = own | more
