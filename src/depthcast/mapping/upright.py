"""Which way is up."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from depthcast.geometry.camera import world_points
from depthcast.geometry.normals import unit
from depthcast.geometry.sampling import evenly
from depthcast.geometry.view import View, capped_size, resized_view

AXES = dict(zip(("x", "y", "z", "-x", "-y", "-z"), np.r_[np.eye(3), -np.eye(3)] + 0.0, strict=True))
_LEVEL = np.cos(np.radians(12))  # a surface within this of level counts as level
_ROUGHLY = np.cos(np.radians(30))
_PORTRAIT_COST, _AXIS_BONUS = 0.35, 0.15
_SAMPLES_A_VIEW = 400
_LEAST_LEVEL_SHARE = 0.05
_ON_AN_AXIS, _OF_THE_FLOOR = np.cos(np.radians(2)), 0.15  # an axis stands if so much of the floor is so square to it


def up_of(views: Sequence[View]) -> np.ndarray:
    """A unit vector: as the recording states it, or else the one that is upright in the images and that floors face.

    A guess is a world axis, if one will do.
    """
    if (stated := np.sum([view.up for view in views if view.up is not None], axis=0)).any():
        return unit(stated)
    rotations = np.array([view.camera.world_from_camera[:3, :3] for view in views])
    normals = _normals(views)
    faced = normals[evenly(np.arange(len(normals)), 200)]
    for _ in range(3):  # each moves to the mean of the normals around it
        faced = unit((faced @ normals.T > _LEVEL) @ normals)
    candidates = np.r_[list(AXES.values()), faced]
    right, down = rotations[:, :, 0] @ candidates.T, rotations[:, :, 1] @ candidates.T
    # A phone held upright records its images on their side.
    upright = np.maximum((-down - abs(right)).mean(0), abs(right.mean(0)) - abs(down).mean(0) - _PORTRAIT_COST)
    level_share = (candidates @ normals.T > _LEVEL).sum(1) / max(len(normals), 1)
    scores = upright + np.minimum(5 * level_share, 0.5) + _AXIS_BONUS * (np.arange(len(candidates)) < len(AXES))
    up = candidates[scores.argmax()]
    if level_share[scores.argmax()] < _LEAST_LEVEL_SHARE:
        return up
    # The floor may be in part a ramp, but tracked poses lie askew as a whole: by as much as the first camera did.
    peaks = np.maximum(faced @ normals.T - _LEVEL, 0).sum(axis=1)
    floor = faced[np.where(faced @ up > _ROUGHLY, peaks, 0).argmax()]
    axis = max(AXES.values(), key=lambda axis: axis @ up)
    on_axis, on_floor = (np.count_nonzero(normals @ each > _ON_AN_AXIS) for each in (axis, floor))
    if axis @ up > _LEVEL and on_axis > _OF_THE_FLOOR * on_floor:
        return axis
    return floor if floor @ up > _ROUGHLY else up


def upright_from_world(up: np.ndarray) -> np.ndarray:
    """The least turn that brings `up` to +y, which is up in glTF and in most viewers of meshes."""
    return Rotation.align_vectors(AXES["y"], up)[0].as_matrix().round(15) + 0.0


def named(direction: np.ndarray) -> str:
    names = [name for name, axis in AXES.items() if direction @ axis > 1 - 1e-9]
    return names[0] if names else "({:.4f}, {:.4f}, {:.4f})".format(*direction)


def _normals(views: Sequence[View]) -> np.ndarray:
    """(N, 3): some of the surface's, in the world, towards the camera."""
    normals = [np.empty((0, 3))]
    for index in evenly(np.arange(len(views)), 32):
        view = resized_view(views[index], capped_size(views[index].camera, _SAMPLES_A_VIEW))
        grid_m = np.where(view.depth_m[..., None] > 0, world_points(view.camera, view.depth_m), np.nan)
        corner_m, right_m, below_m = grid_m[:-1, :-1], grid_m[:-1, 1:], grid_m[1:, :-1]
        crossed = np.cross(below_m - corner_m, right_m - corner_m)
        normals.append(unit(crossed[np.linalg.norm(crossed, axis=2) > 0]))
    return np.concatenate(normals)
