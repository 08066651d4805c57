"""A robot drives from one room into the next, and what its camera and its wheels make of that."""

from functools import cache

import numpy as np
from layouts.ros import rigid

K, SIZE = np.array([[70.0, 0, 63.5], [0, 70, 47.5], [0, 0, 1]]), (128, 96)
BASE_FROM_CAMERA = rigid([0, 0.3, 0], [0.1, 0, 0.6]) @ rigid([-1.2092, 1.2092, -1.2092], [0, 0, 0])
ROOMS = np.array([[-1, -1.5, 0], [5, 1.5, 2.4]])
# Low and high corners. The wall at x = 2.5 has a door 0.9 m wide.
BOXES = np.array(
    [
        [[2.5, -1.5, 0], [2.6, -0.45, 2.4]],
        [[2.5, 0.45, 0], [2.6, 1.5, 2.4]],
        [[1.4, 0.8, 0], [1.9, 1.3, 0.7]],
        [[4.0, -1.2, 0], [4.5, -0.6, 0.5]],
    ]
)
DOOR, JAMB, BOX = (2.55, 0), (2.5, 0.7), (1.42, 1.0)
HZ, COUNT = 10, 40


def base_pose(index, drift=0.0):
    """`drift` is the share by which the wheels overstate distance."""
    return rigid([0, 0, 0.25 * np.sin(index / 4)], [0.075 * index * (1 + drift), 0, 0])


@cache
def images(index):
    """Millimetres, and RGB."""
    pose, (rows, columns) = base_pose(index) @ BASE_FROM_CAMERA, np.indices(SIZE[::-1])
    rays = np.dstack([columns, rows, np.ones_like(rows)]) @ np.linalg.inv(K).T @ pose[:3, :3].T + 1e-12
    depth_m = ((ROOMS[:, None, None] - pose[:3, 3]) / rays).max(0).min(2)
    for box in BOXES:
        sides = (box[:, None, None] - pose[:3, 3]) / rays
        enters, leaves = sides.min(0).max(2), sides.max(0).min(2)
        depth_m = np.where((enters > 0) & (enters < leaves), np.minimum(depth_m, enters), depth_m)
    points_m = pose[:3, 3] + rays * depth_m[..., None]
    waves = np.random.default_rng(0).normal(0, 9, (3, 12))
    grey = 128 + 20 * np.sin(points_m @ waves + np.arange(12)).sum(2, keepdims=True)
    return np.rint(1000 * depth_m).astype(np.uint16), np.clip(grey * (1, 0.8, 0.6), 0, 255).astype(np.uint8)


def assert_mapped(states, cell_m, corner_m, obstacles_m, map_from_rooms):
    """The door is open along the whole way, its frame and the box block, and nothing is known beyond the walls."""

    def around(x_m, y_m, reach=0):
        column, row = np.floor(((map_from_rooms @ (x_m, y_m, 0, 1))[:2] - corner_m[:2]) / cell_m).astype(int)
        return states[max(row - reach, 0) : row + reach + 1, max(column - reach, 0) : column + reach + 1]

    assert all((around(x_m, 0, reach=round(0.25 / cell_m)) == 0).all() for x_m in np.arange(1, 3.8, 0.1))
    assert (around(*JAMB, reach=1) == 100).any() and (around(*BOX, reach=1) == 100).any()
    assert (around(3, 1.75, reach=1) == -1).all()
    obstacles_m = (obstacles_m - map_from_rooms[:3, 3]) @ map_from_rooms[:3, :3]
    assert np.linalg.norm(obstacles_m[:, :2] - JAMB, axis=1).min() < 0.08
    assert np.linalg.norm(obstacles_m[:, :2] - DOOR, axis=1).min() > 0.3 and obstacles_m[:, 2].min() > 0.03
