"""How alike two cameras are, and how well a frame covers a query. Every choice of frames uses these two measures."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from depthcast.geometry.camera import Camera, centre, pixel_rays
from depthcast.geometry.sampling import even_sample

GRID = (16, 12)  # cells of a query's image
POINTS = 2000  # of each depth image
# At this angle between a frame's ray and the query's, a view of a surface is worth half as much.
_HALF_WORTH_RAD = 0.6


def viewpoints(poses: np.ndarray, depth_m: float) -> np.ndarray:
    """(..., 6) where each camera stands and what it looks at, in depths. Cameras that see alike lie close together."""
    places = poses[..., :3, 3] / depth_m
    return np.concatenate([places, places + poses[..., :3, 2]], -1)


@dataclass(frozen=True, eq=False)
class Cloud:
    """An even sample of a depth image, of which any prefix is even too."""

    world_from_camera: np.ndarray
    points_m: np.ndarray  # (POINTS, 3) in the camera's frame
    measured_area: float  # on the plane z = 1
    median_depth_m: float

    @classmethod
    def of(cls, depth_m: np.ndarray, camera: Camera) -> "Cloud":
        """Some pixel must have depth."""
        measured = np.flatnonzero(depth_m > 0)
        row, column = np.divmod(even_sample(measured, POINTS), camera.width)
        points_m = np.c_[column, row, np.ones(POINTS)] @ np.linalg.inv(camera.K).T * depth_m[row, column, None]
        area = len(measured) / (camera.K[0, 0] * camera.K[1, 1])
        return cls(camera.world_from_camera, points_m.astype(np.float32), area, float(np.median(points_m[:, 2])))


def cells(clouds: Sequence[Cloud], grid: Camera, points: int = POINTS) -> tuple[np.ndarray, np.ndarray]:
    """(clouds, cells) twice: the share of each cell that a cloud fills, and its depth there, or infinity."""
    poses = np.array([cloud.world_from_camera for cloud in clouds])
    own_m = np.array([cloud.points_m[:points] for cloud in clouds]).transpose(0, 2, 1)
    pixel_from_world = grid.K @ grid.world_from_camera[:3, :3].T
    scaled = pixel_from_world @ poses[:, :3, :3] @ own_m + pixel_from_world @ (poses[:, :3, 3:] - centre(grid)[:, None])
    z = np.maximum(scaled[:, 2], 1e-12)
    u, v = scaled[:, 0] / z + 0.5, scaled[:, 1] / z + 0.5
    inside = (z > 1e-9) & (u > 0) & (u < grid.width) & (v > 0) & (v < grid.height)
    owner, shape = np.nonzero(inside)[0], (len(clouds), grid.width * grid.height)
    at, z = owner * shape[1] + v[inside].astype(int) * grid.width + u[inside].astype(int), z[inside]
    shares = np.array([cloud.measured_area for cloud in clouds]) * grid.K[0, 0] * grid.K[1, 1] / points
    areas = shares[owner] * (own_m[:, 2][inside] / z) ** 2
    filled, hits, total_m = (np.bincount(at, each, shape[0] * shape[1]).reshape(shape) for each in (areas, None, z))
    return np.minimum(filled, 1), np.where(hits > 0, total_m / np.maximum(hits, 1), np.inf)


def seen_worth(
    clouds: Sequence[Cloud], grid: Camera, points: int = POINTS, half_rad: float = _HALF_WORTH_RAD
) -> np.ndarray:
    """(clouds, cells) worth of what each has measured of the surface nearest the query."""
    filled, depths_m = cells(clouds, grid, points)
    front_m = np.where(filled > 0.5 * filled.max(0), depths_m, np.inf).min(0)
    front_m[np.isinf(front_m)] = clouds[0].median_depth_m
    poses = np.array([cloud.world_from_camera for cloud in clouds])
    return filled * (depths_m < 1.3 * front_m) * worth(poses, grid, cell_points(grid, front_m), half_rad)


def worth(poses: np.ndarray, grid: Camera, points_m: np.ndarray, half_rad: float = _HALF_WORTH_RAD) -> np.ndarray:
    """A view is worth less from another direction, and much less from further off, where sensors err most."""
    places_m, ranges_m = poses[:, :3, 3], np.linalg.norm(points_m - centre(grid), axis=1)
    angles_rad = np.linalg.norm(places_m - centre(grid), axis=1)[:, None] / ranges_m
    nearness = ranges_m / np.maximum(cdist(places_m, points_m), ranges_m)
    return nearness**3 / (1 + (angles_rad / half_rad) ** 2)


def cell_points(grid: Camera, depths_m: np.ndarray) -> np.ndarray:
    return (pixel_rays(grid).reshape(-1, 3) * depths_m[:, None]) @ grid.world_from_camera[:3, :3].T + centre(grid)


def cover(worth: np.ndarray, count: int, first: Sequence[int] = ()) -> list[int]:
    """Greedily take rows of (frames, cells) `worth`. A cell gains less from each further view. Ties take the first."""
    taken = list(first)
    held = worth[taken].sum(0, dtype=float)
    for _ in range(min(count, len(worth)) - len(taken)):
        gains = np.log(held + worth + 0.01).sum(1)
        gains[taken] = -np.inf
        taken.append(int(gains.argmax()))
        held += worth[taken[-1]]
    return taken
