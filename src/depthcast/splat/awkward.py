"""Small, awkward scenes on which the back ends are compared with the reference and with each other."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from depthcast.geometry.camera import Camera
from depthcast.geometry.view import View
from depthcast.splat.gaussians import Gaussians
from depthcast.splat.layout import SH
from depthcast.splat.training.lesson import Lesson, Target


def awkward_scene(
    seed: int, count: int, sh_degree: int = 0, size: tuple[int, int] = (37, 35)
) -> tuple[Gaussians, list[View]]:
    """Splats from under a pixel to past the image, some opaque, some off screen or behind, in three views.

    The cameras are skewed and off-centre. The second view is smaller and has no colour; the third sees nothing.
    """
    rng = np.random.default_rng(seed)
    z = rng.uniform(1, 3, count) * np.where(rng.random(count) < 0.1, -1, 1)
    quats = rng.normal(size=(count, 4))
    gaussians = Gaussians(
        means_m=np.c_[rng.uniform(-0.8, 0.8, (count, 2)) * z[:, None], z],
        quats_wxyz=(quats / np.linalg.norm(quats, axis=1, keepdims=True)).astype(np.float32),
        log_scales=(rng.uniform(-4, -0.5, (count, 1)) + rng.normal(0, 0.5, (count, 3))).astype(np.float32),
        opacity_logits=rng.normal(2, 4, count).astype(np.float32),
        sh=(rng.normal(size=(count, (sh_degree + 1) ** 2, 3)) * rng.uniform(0.2, 1.5, (count, 1, 1))).astype(
            np.float32
        ),
    )
    views = []
    for index, (width, height) in enumerate((size, (size[0] // 2 + 1, size[1] // 2), (5, 3))):
        pose = np.eye(4)
        pose[:3, :3] = Rotation.from_rotvec(rng.normal(0, 0.15, 3)).as_matrix()
        pose[:3, 3] = rng.normal(0, 0.1, 3) + np.array([0, 0, 50 * (index == 2)])
        K = np.array([[width, 0.7, 0.4 * width], [0, 1.1 * height, 0.55 * height], [0, 0, 1]])
        depth_m = (rng.uniform(0.5, 3, (height, width)) * (rng.random((height, width)) < 0.8)).astype(np.float32)
        color = None if index == 1 else rng.random((height, width, 3), np.float32)
        views.append(View(Camera(K=K, world_from_camera=pose, width=width, height=height), depth_m, color))
    return gaussians, views


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(actual - expected) / (np.linalg.norm(expected) + 1e-300))


def awkward_lesson(seed: int, view: View, sh_terms: int) -> Lesson:
    """On whole blocks of the view: a window of a larger photo that is partly burnt out, warped by a few pixels."""
    rng = np.random.default_rng(seed)
    camera = replace(view.camera, width=view.camera.width // 4 * 4, height=view.camera.height // 4 * 4)
    photo = np.minimum(rng.integers(0, 300, (camera.height + 3, camera.width + 5, 3)), 255).astype(np.uint8)
    depth = np.dstack([view.depth_m, rng.uniform(1, 9, view.depth_m.shape) * (view.depth_m > 0)])[::2, ::2]
    gains, to_depth = rng.uniform(0.5, 1.3, 3) / 255, (0.513, 0.021, -0.77, -0.017, 0.493, 0.29)
    row = np.r_[2, 1, gains, rng.random(3), to_depth, 0.5, 0.4, 0.1, 0.03].astype(np.float32)
    rules = np.tile(np.array([0.01, -20, 20], np.float32), (SH + 3 * sh_terms + 3, 1))
    return Lesson(camera, rng.normal(0, 0.02, (2, 4, 3)), Target(photo, depth.astype(np.float32), row), rules)
