"""The baseline from Open3D."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from depthcast.geometry.camera import Camera, centre, pixel_rays, ray_lengths
from depthcast.geometry.fill import harmonic_fill
from depthcast.geometry.frame import Frame
from depthcast.geometry.rigid import invert_pose
from depthcast.methods.published.settings import NO_HIT_M
from depthcast.scoring.scores import Estimate
from depthcast.support.errors import InputError, UnavailableError
from depthcast.support.extras import require

_VOXELS_A_DEPTH, _TRUNCATION_VOXELS = 400, 8.0


def load_open3d() -> Any:
    try:
        return require("open3d", "tsdf", "The method tsdf")
    except OSError as error:
        raise UnavailableError(f"Open3D lacks a system library ({error}). Install that library.") from error


def tsdf(frames: Sequence[Frame]) -> Callable[[Camera], Estimate]:
    """Open3D's TSDF fusion, meshed and ray cast. Holes are filled as in `reproject`."""
    open3d = load_open3d()
    as_tensor, geometry = open3d.core.Tensor, open3d.t.geometry
    measured = [(frame.depth, frame.camera) for frame in frames if frame.depth is not None and frame.depth.any()]
    if not measured:
        raise InputError("No frame has any valid depth. Choose other inputs.")
    median_m = float(np.median(np.concatenate([depth_m[depth_m > 0] for depth_m, _ in measured])))
    reach_m = max(20.0, 4 * median_m)
    caster = geometry.RaycastingScene()
    try:
        grid = geometry.VoxelBlockGrid(
            attr_names=("tsdf", "weight"),
            attr_dtypes=(open3d.core.float32,) * 2,
            attr_channels=(1, 1),
            voxel_size=median_m / _VOXELS_A_DEPTH,
            block_resolution=8,
            block_count=10_000,
        )
        limits = {"depth_scale": 1.0, "depth_max": reach_m, "trunc_voxel_multiplier": _TRUNCATION_VOXELS}
        for depth_m, camera in measured:
            image = geometry.Image(as_tensor(depth_m.copy()))
            placing = (as_tensor(camera.K.copy()), as_tensor(invert_pose(camera.world_from_camera)))
            grid.integrate(grid.compute_unique_block_coordinates(image, *placing, **limits), image, *placing, **limits)
        mesh = grid.extract_triangle_mesh(weight_threshold=0.5)
        if not mesh.is_empty():
            caster.add_triangles(mesh)
    except RuntimeError as error:
        raise UnavailableError(f"Open3D cannot fuse these frames ({error!s:.300}). Leave tsdf out.") from error

    def predict(camera: Camera) -> Estimate:
        rays = np.empty((camera.height, camera.width, 6), np.float32)
        # With directions whose z is 1, the distance along a ray is planar depth.
        rays[..., :3], rays[..., 3:] = centre(camera), pixel_rays(camera) @ camera.world_from_camera[:3, :3].T
        depth_m = caster.cast_rays(as_tensor(rays))["t_hit"].numpy().astype(np.float64)
        hit = np.isfinite(depth_m) & (depth_m > 0)
        if not hit.any():
            return Estimate(NO_HIT_M / ray_lengths(camera), np.ones(hit.shape))
        return Estimate(1 / harmonic_fill(1 / np.where(hit, depth_m, 1), hit), ndimage.distance_transform_edt(~hit))

    return predict
