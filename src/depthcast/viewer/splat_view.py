"""The splat, as the backdrop of one visitor's page.

viser's own splats have no harmonics, lose those under a pixel, and stall a browser that has no GPU.
So our rasteriser draws it: coarsely while the visitor moves, and in full once they rest.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from depthcast.export.images import as_bytes
from depthcast.geometry.camera import Camera, resized_camera
from depthcast.geometry.view import capped_size
from depthcast.splat.devices import Renderer
from depthcast.viewer.stage import Stage

_DRAFT_PIXELS, _FULL_PIXELS = 480 * 360, 1920 * 1080
_DEPTH_STRIDE = 3  # depth only hides markers, and is slow to pack


@dataclass(frozen=True)
class Splat:
    renderer: Renderer
    finest_focal_px: float = np.inf  # Gaussians that were lifted from pixels show gaps on a finer grid


class SplatView:
    def __init__(self, stage: Stage, client: Any, wake: Callable[..., None]) -> None:
        self._stage, self._client, self._wake = stage, client, wake
        self._shown: Camera | None = None
        self._splat: Splat | None = None
        self._is_draft = False

    def show(self, splat: Splat) -> None:
        camera, shown = self._camera(), self._shown
        rests = shown is not None and all(map(np.array_equal, vars(shown).values(), vars(camera).values()))
        if rests and not self._is_draft and splat is self._splat:
            return
        self._shown, self._splat, self._is_draft = camera, splat, not rests
        finest_pixels = camera.width * camera.height * (splat.finest_focal_px / camera.K[0, 0]) ** 2
        pixels = int(min(finest_pixels, _FULL_PIXELS if rests else _DRAFT_PIXELS))
        drawn = splat.renderer.render(resized_camera(camera, *capped_size(camera, pixels)))
        alpha, raw_depth_m = (plane[::_DEPTH_STRIDE, ::_DEPTH_STRIDE] for plane in (drawn.alpha, drawn.raw_depth_m))
        depth_m = np.where(alpha > 0.5, raw_depth_m / np.maximum(alpha, 0.5), np.inf)
        on_white = as_bytes(drawn.color + 1 - drawn.alpha[..., None])
        self._client.scene.set_background_image(on_white, "jpeg", jpeg_quality=92, depth=depth_m)
        if self._is_draft:
            self._wake()

    def hide(self) -> None:
        if self._shown:
            self._shown = self._splat = None
            self._client.scene.set_background_image(None)

    def _camera(self) -> Camera:
        eye = self._client.camera
        width, height = max(eye.image_width, 1), max(eye.image_height, 1)
        focal_px = height / 2 / np.tan(eye.fov / 2)
        K = np.array([[focal_px, 0, (width - 1) / 2], [0, focal_px, (height - 1) / 2], [0, 0, 1]])
        return Camera(K=K, world_from_camera=self._stage.world_from_camera(eye), width=width, height=height)
