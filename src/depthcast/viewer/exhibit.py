"""What every visitor may look at. Each slow part is made when it is first asked for."""

from dataclasses import replace

import numpy as np

from depthcast.captures.capture import Capture
from depthcast.export.glb import glb_bytes
from depthcast.export.mesh import textured_mesh
from depthcast.export.panels import ERROR_COLORS, Scale, depth_scale
from depthcast.mapping.mesh import Mesh
from depthcast.scene.scene import Scene, gaussians_of, views_of
from depthcast.splat.devices import make_renderer
from depthcast.texture.texture import Texture
from depthcast.viewer.levels import outline_of
from depthcast.viewer.orders import Order, Workshop
from depthcast.viewer.splat_view import Splat
from depthcast.viewer.stage import Stage

MESH_ERROR_SCALE = Scale(
    ERROR_COLORS, 0.0005, 0.2, {0.001: "1 mm", 0.003: "3 mm", 0.01: "1 cm", 0.03: "3 cm", 0.1: "10 cm"}
)
_DEPTH_ROOM = 1.3  # for a query that stands a little nearer or further than the frames did


class Exhibit:
    def __init__(self, scene: Scene, capture: Capture | None, workshop: Workshop) -> None:
        """`capture` has the scene's photos at their full size."""
        self.scene, self.views = scene, views_of(scene)
        self.stage, self.start = Stage.around(self.views), self.views[len(self.views) // 2].camera
        depths_m = np.concatenate([view.depth_m[view.depth_m > 0][::50] for view in self.views])
        self._depth_scale = depth_scale(depths_m / _DEPTH_ROOM, depths_m * _DEPTH_ROOM)

        self.mesh = Order(workshop, "mesh", lambda _: scene.mesh())
        self.textured = Order(workshop, "texture", lambda report: textured_mesh(scene, capture, report))
        self.splat = Order(workshop, "splat", lambda _: Splat(make_renderer(gaussians_of(scene)), self.start.K[0, 0]))
        self.storeys = Order(workshop, "floor map", lambda _: (scene.floor_maps(), outline_of(self.views)))

    def depth_scale(self, depth_m: np.ndarray) -> Scale:
        """The same for the whole visit, but for a picture that reaches past it."""
        usual, own = self._depth_scale, depth_scale(depth_m)
        if usual.low <= own.low and own.high <= usual.high:
            return usual
        return depth_scale(np.array([usual.low, usual.high]), depth_m)

    def glb(self, mesh: Mesh, texture: Texture | None) -> bytes:
        return glb_bytes(replace(mesh, vertices=mesh.vertices - self.stage.origin_m), texture)
