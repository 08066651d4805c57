"""Generated walks whose true poses are known, for the tests of tracking."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

import depthcast as dc
from depthcast.geometry.rigid import invert_pose, pose_of
from depthcast.synthetic.capture import GeneratedCapture
from depthcast.synthetic.furniture import part
from depthcast.synthetic.solids import BOX, MOTTLED, Paint, World

LEVEL = pose_of(np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]]))  # a camera that looks along +x, where z is up


@cache
def walk(seed=3, length=12, sensor="structured-light", pace=1.0):
    """Around an object, with the true poses. At a pace of 1, a lap takes 90 frames."""
    return list(GeneratedCapture(seed, length, (128, 96), layout="object", sensor=sensor, pace=pace, drift=0))


def poses_of(frames):
    return np.array([frame.camera.world_from_camera for frame in frames])


def at_pose(frame, pose):
    return replace(frame, camera=replace(frame.camera, world_from_camera=pose))


def motion(translation_m=(0, 0, 0), rotvec_deg=(0, 0, 0)):
    return pose_of(Rotation.from_rotvec(rotvec_deg, degrees=True).as_matrix(), np.array(translation_m))


def from_first(poses):
    return invert_pose(poses[0]) @ poses


def assert_near(poses, truth, metres, degrees):
    errors = (invert_pose(truth) @ poses).reshape(-1, 4, 4)
    off_m, off_rad = np.linalg.norm(errors[:, :3, 3], axis=1), Rotation.from_matrix(errors[:, :3, :3]).magnitude()
    assert off_m.max() < metres, f"off by {off_m.round(3)} m"
    assert off_rad.max() < np.radians(degrees), f"off by {np.degrees(off_rad).round(2)}°"


def box(centre_m, size_m, contrast=0.3):
    return part(BOX, centre_m, size_m, Paint((0.7, 0.6, 0.5), MOTTLED, 0.25, contrast))


def hall(wall_contrast=0.3):
    """6 by 5 m about the origin, with furniture everywhere but before its wall at +x."""
    walls = [box((3.1, 0, 1.3), (0.2, 6, 3), wall_contrast), box((-3.1, 0, 1.3), (0.2, 6, 3))]
    walls += [box((0, y, 1.3), (7, 0.2, 3)) for y in (-2.6, 2.6)] + [box((0, 0, z), (7, 6, 0.2)) for z in (-0.1, 2.7)]
    places = [(-2.4, 1, 0.6), (-2.2, -1.2, 0.9), (0.3, 2.2, 0.5), (-0.6, -2.1, 0.8), (2, 2.1, 0.9), (1.8, -2.2, 0.4)]
    return walls + [box((x, y, z), (0.6, 0.7, 2 * z)) for x, y, z in places]


def standing(x, y, yaw_deg=0):
    return motion((x, y, 1), (0, 0, yaw_deg)) @ LEVEL


def filmed(solids, pose, focal_px=90, **fields):
    """A frame of 128 by 96 pixels, with some noise."""
    K = np.array([[focal_px, 0, 63.5], [0, focal_px, 47.5], [0, 0, 1]])
    camera = dc.Camera(K=K, world_from_camera=pose, width=128, height=96)
    sight = World(solids, np.array([0, 0, 2.0])).look(camera)
    rng = np.random.default_rng(int(abs(1e6 * (pose.sum() + sight.depth_m.mean()))))
    color = np.clip(sight.color + rng.normal(0, 0.005, sight.color.shape), 0, 1)
    return dc.Frame(camera=camera, depth=sight.depth_m * rng.normal(1, 0.004, (96, 128)), color=color, **fields)
