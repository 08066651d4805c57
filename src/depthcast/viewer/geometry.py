"""A scene in the terms of the browser, whose numbers are 32 and 16 bits wide."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import expit

from depthcast.geometry.camera import Camera, centre, resized_camera
from depthcast.geometry.photos import without_skew
from depthcast.geometry.view import View, capped_size, median_depth_m
from depthcast.mapping.upright import up_of
from depthcast.splat.gaussians import SH_C0, Gaussians

MAX_SPLATS_SHOWN = 1_500_000
_PREVIEW_PIXELS = 256 * 192


@dataclass(frozen=True, eq=False)
class Stage:
    """The page's frame: the world's axes and metres, about an origin among the cameras."""

    origin_m: np.ndarray
    up: np.ndarray
    depth_m: float  # a typical one, which sizes the markers

    @staticmethod
    def around(views: Sequence[View]) -> "Stage":
        origin_m = np.median([centre(view.camera) for view in views], axis=0)
        return Stage(origin_m, up_of(views), median_depth_m(views))

    def pose(self, camera: Camera) -> dict[str, np.ndarray]:
        wxyz = np.roll(Rotation.from_matrix(camera.world_from_camera[:3, :3].copy()).as_quat(), 1)
        return {"wxyz": wxyz, "position": centre(camera) - self.origin_m}

    def world_from_camera(self, wxyz: np.ndarray, position: np.ndarray) -> np.ndarray:
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = Rotation.from_quat(np.roll(wxyz, -1)).as_matrix(), position + self.origin_m
        return pose

    def frustum(self, camera: Camera, size: float = 1.0) -> dict[str, float]:
        return {
            "fov": float(2 * np.arctan(camera.height / 2 / camera.K[1, 1])),
            "aspect": float(camera.width / camera.K[0, 0] * camera.K[1, 1] / camera.height),
            "scale": 0.04 * size * self.depth_m,
            "thickness": 0.002 * size * self.depth_m,
        }


def preview_lens(camera: Camera) -> Camera:
    """The camera without skew, at a size that predicts quickly."""
    return without_skew(resized_camera(camera, *capped_size(camera, _PREVIEW_PIXELS)))


def splat_arrays(gaussians: Gaussians, stage: Stage, size: float) -> dict[str, Any]:
    """The arguments of viser's `add_gaussian_splats`, with every σ multiplied by `size`."""
    if len(gaussians) > MAX_SPLATS_SHOWN:
        size *= np.sqrt(len(gaussians) / MAX_SPLATS_SHOWN)
        gaussians = gaussians.subset(np.random.default_rng(0).choice(len(gaussians), MAX_SPLATS_SHOWN, replace=False))
    sigmas_m = size * np.exp(gaussians.log_scales.astype(np.float64))
    # viser sends covariances as float16, where a millimetre squared is nearly zero. So send them in larger numbers.
    units_a_metre = 0.25 / float(np.median(sigmas_m.max(axis=1)))
    rotations = Rotation.from_quat(np.roll(gaussians.quats_wxyz, -1, axis=1)).as_matrix()
    axes = rotations * np.minimum(sigmas_m * units_a_metre, 200)[:, None, :]
    return {
        "centers": (gaussians.means_m - stage.origin_m) * units_a_metre,
        "covariances": axes @ axes.transpose(0, 2, 1),
        "rgbs": np.clip(0.5 + SH_C0 * gaussians.sh[:, 0], 0, 1),
        "opacities": expit(gaussians.opacity_logits)[:, None],
        "scale": 1 / units_a_metre,
    }


def backing_points(splats: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `add_point_cloud`. viser drops a splat that is smaller than a pixel, but never a point."""
    solid = splats["opacities"][:, 0] > 0.3
    return {
        "points": splats["centers"][solid] * splats["scale"],
        "colors": splats["rgbs"][solid],
        "point_size": 0.4 * splats["scale"],
        "precision": "float32",
        "point_shading": "flat",
    }
