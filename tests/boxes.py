"""Buildings of boxes, z up, and the exact depth that a robot's camera has of them."""

import numpy as np
from analytic import camera_at, world_rays
from scipy.spatial.transform import Rotation

import depthcast as dc


def box(x, y, z):
    """From its extent along each axis."""
    return np.array([x, y, z], float).T


def room(x=(-1, 5), y=(-2.5, 2.5), z=(0, 2.5), floor=True):
    (x0, x1), (y0, y1), (z0, z1) = x, y, z
    walls = [box((x0 - 0.1, x0), y, z), box((x1, x1 + 0.1), y, z), box(x, (y0 - 0.1, y0), z), box(x, (y1, y1 + 0.1), z)]
    return [*walls, box(x, y, (z1, z1 + 0.1)), *[box(x, y, (z0 - 0.1, z0))] * floor]


def eye(x=0.0, y=0.0, z=0.6, yaw_deg=0.0, down_deg=15.0, size=(96, 72)):
    turn = Rotation.from_euler("ZY", (yaw_deg, down_deg), degrees=True) * Rotation.from_matrix(
        [[0, 0, 1], [-1, 0, 0], [0, -1, 0]]
    )
    return camera_at((x, y, z), turn.as_rotvec(), size, focal=0.55)


def depth_of(camera, boxes):
    with np.errstate(divide="ignore", invalid="ignore"):
        ends = (np.array(boxes) - camera.world_from_camera[:3, 3])[:, :, None, None] / (world_rays(camera) + 1e-12)
    enter, leave = ends.min(1).max(-1), ends.max(1).min(-1)
    return np.nan_to_num(np.where((enter > 0) & (enter <= leave), enter, np.inf).min(0), posinf=0)


def shot(camera, boxes, **fields):
    rng = np.random.default_rng(abs(hash(camera.world_from_camera.sum())))
    depth_m = depth_of(camera, boxes)
    return dc.Frame(camera=camera, depth=depth_m * rng.normal(1, 0.002, depth_m.shape), **fields)


def streamed(frames, **settings):
    scene = dc.stream(**settings)
    for frame in frames:
        scene.add(frame)
    return scene


def drive(boxes, xs=(0, 1.6), count=9, **pose):
    return [shot(eye(x, **pose), boxes) for x in np.linspace(*xs, count)]


def states_at(plan, places):
    """Of a floor map, at (N, 2) places. Outside it they are unknown."""
    points = np.c_[places, np.zeros(len(places))] - plan.world_from_map[:3, 3]
    columns, rows = np.floor(points @ plan.world_from_map[:3, :2] / plan.cell).astype(int).T
    inside = (rows >= 0) & (columns >= 0) & (rows < plan.states.shape[0]) & (columns < plan.states.shape[1])
    return np.where(inside, plan.states[rows * inside, columns * inside], -1)


def patch(x, y, z=None):
    """Points 2.5 cm apart over a rectangle, or a box."""
    axes = [np.arange(low, high + 1e-9, 0.025) for low, high in (x, y, *[z] * (z is not None))]
    return np.stack(np.meshgrid(*axes), -1).reshape(-1, len(axes))
