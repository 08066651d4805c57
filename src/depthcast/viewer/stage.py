"""The page's frame: the world's axes and metres, about an origin among the cameras, as the browser has 32 bits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from depthcast.geometry.camera import Camera, centre
from depthcast.geometry.rigid import pose_of
from depthcast.geometry.view import View, median_depth_m
from depthcast.mapping.upright import up_of


@dataclass(frozen=True, eq=False)
class Stage:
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

    def world_from_camera(self, mover: Any) -> np.ndarray:
        """Of one of viser's cameras or nodes."""
        return pose_of(Rotation.from_quat(np.roll(mover.wxyz, -1)).as_matrix(), mover.position + self.origin_m)
