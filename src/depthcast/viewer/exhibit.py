"""What every visitor may look at. Each part is made when it is first asked for."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from depthcast.export.mesh import glb_bytes
from depthcast.export.panels import Scale, depth_scale
from depthcast.geometry.camera import centre
from depthcast.geometry.normals import unit
from depthcast.mapping.space import FREE, OCCUPIED, UNKNOWN
from depthcast.scene.scene import Scene, gaussians_of, views_of
from depthcast.splat.gaussians import Gaussians
from depthcast.viewer.geometry import Stage

MESH_ERROR_SCALE = Scale("magma", 0.0005, 0.2, {0.001: "1 mm", 0.003: "3 mm", 0.01: "1 cm", 0.03: "3 cm", 0.1: "10 cm"})
SPACE_RGBA = {FREE: (40, 200, 170, 170), OCCUPIED: (220, 30, 60, 255), UNKNOWN: (120, 120, 130, 90)}
_SLICE_PX = 320


class Exhibit:
    def __init__(self, scene: Scene) -> None:
        self.scene, self.views = scene, views_of(scene)
        self.stage = Stage.around(self.views)
        self.mesh = scene.mesh()
        # One scale for the whole visit, with room for a query that stands nearer or further than the frames did.
        depths_m = np.concatenate([view.depth_m[view.depth_m > 0][::50] for view in self.views])
        self.depth_scale = depth_scale(depths_m / 1.3, depths_m * 1.3)
        places_m = np.array([centre(view.camera) for view in self.views])
        up = self.stage.up
        right = unit(np.cross(up, np.eye(3)[np.abs(up).argmin()]))
        self._level_from_world = np.array([right, np.cross(right, up), up])
        points_m = np.r_[places_m, self.mesh.vertices[::20]] @ self._level_from_world.T
        ends_m = np.r_[points_m[: len(places_m)], np.percentile(points_m, (1, 99), axis=0)]
        margin_m = 0.1 * self.stage.depth_m
        self.bounds_m = np.array([ends_m.min(axis=0) - margin_m, ends_m.max(axis=0) + margin_m])  # the third is up

    def glb(self, by_error: bool) -> bytes:
        colors = MESH_ERROR_SCALE.paint(self.mesh.uncertainty) / 255 if by_error else self.mesh.colors
        return glb_bytes(replace(self.mesh, vertices=self.mesh.vertices - self.stage.origin_m, colors=colors))

    @cached_property
    def gaussians(self) -> Gaussians:
        return gaussians_of(self.scene)

    def space_slice(self, height_m: float) -> dict[str, Any]:
        """The arguments of viser's `add_image`, for the level plane at this coordinate along `up`."""
        middle_m = np.r_[self.bounds_m[:, :2].mean(axis=0), height_m] @ self._level_from_world
        axes = self._level_from_world * [[1], [1], [-1]]  # right, down and into the picture
        sides_m = np.ptp(self.bounds_m[:, :2], axis=0)
        cell_m = sides_m.max() / _SLICE_PX
        width, height = np.ceil(sides_m / cell_m).astype(int)
        rows, columns = np.indices((height, width)).reshape(2, -1)
        points_m = middle_m + cell_m * np.c_[columns - (width - 1) / 2, rows - (height - 1) / 2] @ axes[:2]
        states = self.scene.occupancy(points_m, radius=cell_m / 2).reshape(height, width)
        image = np.zeros((height, width, 4), np.uint8)
        for state, rgba in SPACE_RGBA.items():
            image[states == state] = rgba
        return {
            "image": image,
            "render_width": float(width * cell_m),
            "render_height": float(height * cell_m),
            "wxyz": np.roll(Rotation.from_matrix(axes.T).as_quat(), 1),
            "position": middle_m - self.stage.origin_m,
        }
