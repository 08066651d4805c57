"""Scenes whose depth is known in closed form."""

import numpy as np
from scipy.spatial.transform import Rotation

import depthcast as dc


def camera_at(position=(0, 0, 0), rotvec=(0, 0, 0), size=(64, 48), principal=0.5, focal=0.9):
    width, height = size
    K = [[focal * width, 0, principal * width - 0.5], [0, focal * width, 0.45 * height - 0.5], [0, 0, 1]]
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec(rotvec).as_matrix(), position
    return dc.Camera(K=K, world_from_camera=pose, width=width, height=height)


def world_rays(camera):
    v, u = np.indices((camera.height, camera.width))
    return np.stack([u, v, np.ones_like(u)], -1) @ np.linalg.inv(camera.K).T @ camera.world_from_camera[:3, :3].T


def plane_depth(camera, normal=(0.5, 0.2, 1), offset=2.0):
    """Of the plane normal · x = offset."""
    return (offset - np.dot(normal, camera.world_from_camera[:3, 3])) / (world_rays(camera) @ normal)


def card_depth(camera):
    """A card 40 cm square at z = 1, before a wall at z = 3."""
    card, wall = plane_depth(camera, (0, 0, 1), 1), plane_depth(camera, (0, 0, 1), 3)
    on_card = camera.world_from_camera[:3, 3] + world_rays(camera) * card[..., None]
    return np.where(np.abs(on_card[..., :2]).max(-1) < 0.2, card, wall)


def frame_of(camera, depth_of=plane_depth, **fields):
    return dc.Frame(
        camera=camera, depth=depth_of(camera), color=np.full((camera.height, camera.width, 3), 0.25), **fields
    )


def absrel(depth, truth):
    return float(np.abs(depth[truth > 0] / truth[truth > 0] - 1).mean())
