"""Generated walks whose true poses are known, for the tests of tracking."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

from depthcast.geometry.rigid import invert_pose, pose_of
from depthcast.synthetic.capture import GeneratedCapture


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
