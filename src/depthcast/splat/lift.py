"""From measured depth to Gaussians, with no weights: a disc along the surface at each valid pixel."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from depthcast.geometry.camera import centre, pixel_rays
from depthcast.geometry.normals import normals_of, steps_of, unit
from depthcast.geometry.view import View, color_or_borrowed
from depthcast.splat.gaussians import SH_C0, Gaussians, concatenate
from depthcast.support.threads import parallel_map

# Results and scene files record this. Raise it whenever the same frames would give other Gaussians.
LIFT_VERSION = 1


@dataclass(frozen=True)
class LiftShape:
    sigma_px: float = 0.3  # as seen from the pixel's own camera
    thickness: float = 0.3  # across the surface, as a share of sigma
    max_stretch: float = 4.0  # how far a disc at a grazing angle may lengthen
    opacity: float = 0.5  # low, so that views mix: blending favours whichever lies in front
    flying_opacity: float = 0.2
    flying_jump: float = 0.03  # a pixel this far from both of its neighbours, and between them, is flying


def lift(views: Sequence[View], sh_degree: int = 0, shape: LiftShape | None = None) -> Gaussians:
    """One Gaussian for each valid pixel, in the order view, row, column."""
    shape = shape or LiftShape()
    return concatenate(
        parallel_map(lambda view: lift_view(view, color_or_borrowed(view, views), sh_degree, shape), views)
    )


def _slope(inverse_depth: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """The gentler one-sided difference, which does not reach across an edge, and whether both sides share a sign."""
    before, after = steps_of(inverse_depth, axis)
    gentler = np.where((np.abs(before) < np.abs(after)) | np.isnan(after), before, after)
    return np.nan_to_num(gentler), before * after > 0


def lift_view(
    view: View, color: np.ndarray, sh_degree: int, shape: LiftShape, chosen: np.ndarray | bool = True
) -> Gaussians:
    camera, valid = view.camera, (view.depth_m > 0) & chosen
    inverse_depth = 1 / np.where(view.depth_m > 0, view.depth_m.astype(np.float64), np.nan)
    (by_u, between_u), (by_v, between_v) = _slope(inverse_depth, 1), _slope(inverse_depth, 0)
    z, rays = view.depth_m[valid].astype(np.float64), pixel_rays(camera)[valid]
    by_u, by_v = by_u[valid] * z, by_v[valid] * z
    flying = (between_u[valid] & (np.abs(by_u) > shape.flying_jump)) | (
        between_v[valid] & (np.abs(by_v) > shape.flying_jump)
    )

    normals = normals_of(camera, rays, by_u, by_v)
    normals[flying] = unit(rays[flying])
    # The nudge picks a level direction where the surface faces the camera exactly.
    level = unit(np.cross(normals, unit(rays) + np.array([1e-6, 0, 0])))
    camera_from_disc = np.stack([level, np.cross(normals, level), normals], -1)
    stretch = 1 / np.maximum((normals * unit(rays)).sum(1), 1 / shape.max_stretch)
    sigma_m = shape.sigma_px * z / np.sqrt(camera.K[0, 0] * camera.K[1, 1])

    opacity = np.where(flying, shape.flying_opacity, shape.opacity)
    sh = np.zeros((len(z), (sh_degree + 1) ** 2, 3), np.float32)
    sh[:, 0] = (color[valid] - 0.5) / SH_C0
    world_from_camera = camera.world_from_camera[:3, :3]
    return Gaussians(
        means_m=(rays * z[:, None]) @ world_from_camera.T + centre(camera),
        quats_wxyz=quats_of(world_from_camera @ camera_from_disc),
        log_scales=np.log(np.stack([sigma_m, sigma_m * stretch, sigma_m * shape.thickness], 1)).astype(np.float32),
        opacity_logits=np.log(opacity / (1 - opacity)).astype(np.float32),
        sh=sh,
    )


def quats_of(rotations: np.ndarray) -> np.ndarray:
    """(N, 4) float32 wxyz of (N, 3, 3) rotations."""
    if not len(rotations):
        return np.zeros((0, 4), np.float32)
    return Rotation.from_matrix(rotations).as_quat()[:, [3, 0, 1, 2]].astype(np.float32)
