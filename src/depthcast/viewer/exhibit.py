"""What every visitor may look at. Each slow part is made when it is first asked for."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from depthcast.captures.capture import Capture
from depthcast.export.glb import glb_bytes
from depthcast.export.mesh import textured_mesh
from depthcast.export.panels import ERROR_COLORS, Scale, depth_scale
from depthcast.export.splats import frames_to_train_on
from depthcast.geometry.camera import Camera, centre
from depthcast.mapping.map import OCCUPIED
from depthcast.mapping.mesh import Mesh
from depthcast.methods.splat.method import SplatSettings
from depthcast.scene.scene import Scene, gaussians_of, views_of
from depthcast.splat.devices import make_renderer
from depthcast.texture.texture import Texture
from depthcast.viewer.levels import outline_of
from depthcast.viewer.orders import Order, Report, Workshop
from depthcast.viewer.splat_view import Splat
from depthcast.viewer.stage import Stage

MESH_ERROR_SCALE = Scale(
    ERROR_COLORS, 0.0005, 0.2, {0.001: "1 mm", 0.003: "3 mm", 0.01: "1 cm", 0.03: "3 cm", 0.1: "10 cm"}
)
_DEPTH_ROOM = 1.3  # for a query that stands a little nearer or further than the frames did
_STEPS_A_DRAFT = 200
_STEP_BACK = np.array([0.38, 0.27, 0.45])  # right, up and back, as shares of the typical depth


class Exhibit:
    def __init__(self, scene: Scene, capture: Capture | None, training: SplatSettings, workshop: Workshop) -> None:
        """`capture` has the scene's photos at their full size."""
        self.scene, self.views = scene, views_of(scene)
        self.stage, self.start = Stage.around(self.views), self.views[len(self.views) // 2].camera
        depths_m = np.concatenate([view.depth_m[view.depth_m > 0][::50] for view in self.views])
        self._depth_scale = depth_scale(depths_m / _DEPTH_ROOM, depths_m * _DEPTH_ROOM)

        self.mesh = Order(workshop, "mesh", lambda _: scene.mesh())
        self.textured = Order(workshop, "texture", lambda report: textured_mesh(scene, capture, report))
        self.splat: Order[Splat] = Order(workshop, "splat", partial(self._splat, capture, training))
        self.storeys = Order(workshop, "floor map", lambda _: (scene.floor_maps(), outline_of(self.views)))

    def depth_scale(self, depth_m: np.ndarray) -> Scale:
        """The same for the whole visit, but for a picture that reaches past it."""
        usual, own = self._depth_scale, depth_scale(depth_m)
        if usual.low <= own.low and own.high <= usual.high:
            return usual
        return depth_scale(np.array([usual.low, usual.high]), depth_m)

    def place(self, eye: Any, camera: Camera, behind: bool = False) -> None:
        """Put viser's camera at this one, or behind it and aside, but short of any wall, which a splat would draw."""
        stage, place_m, forward = self.stage, centre(camera), camera.world_from_camera[:3, 2]
        target_m = place_m + stage.depth_m * forward
        if behind:
            step_m = stage.depth_m * (_STEP_BACK @ np.array([np.cross(forward, stage.up), stage.up, -forward]))
            way_m = place_m + np.linspace(0, 1, 11)[:, None] * step_m
            blocked = self.scene.occupancy(way_m[1:], radius=0.1 * float(np.linalg.norm(step_m))) == OCCUPIED
            place_m = way_m[blocked.argmax() if blocked.any() else -1]
        eye.position, eye.look_at = place_m - stage.origin_m, target_m - stage.origin_m

    def glb(self, mesh: Mesh, texture: Texture | None) -> bytes:
        return glb_bytes(replace(mesh, vertices=mesh.vertices - self.stage.origin_m), texture)

    def _splat(self, capture: Capture | None, settings: SplatSettings, report: Report) -> Splat:
        """The scene's own Gaussians, or else the splat that `export` would train, shown as it grows."""
        if (frames := frames_to_train_on(self.scene, capture)) is None:
            finest_focal_px = np.inf if self.scene.info["settings"]["method"] == "splat" else self.start.K[0, 0]
            return Splat(make_renderer(gaussians_of(self.scene), settings.device), finest_focal_px)
        training = settings.training(frames)

        def so_far() -> Splat:
            return Splat(make_renderer(training.gaussians(), settings.device))

        def progress(done: int, steps: int) -> None:
            report("Training the splat", done / steps)
            if done % _STEPS_A_DRAFT == 1:
                self.splat.offer(so_far())

        training.run(progress)
        return so_far()
