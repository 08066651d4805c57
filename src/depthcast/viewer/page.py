"""The viewer: a viser page with the splats, the cameras, and a live prediction at a camera that the user moves."""

import html
import socket
import threading
from dataclasses import replace
from typing import Any

import numpy as np

from depthcast.export import panels
from depthcast.export.dataset import camera_entry, transforms_json
from depthcast.export.preview import panel_picture
from depthcast.geometry.camera import Camera
from depthcast.scene.scene import Scene, gaussians_of, views_of
from depthcast.support import extras
from depthcast.support.errors import DepthcastError, UnavailableError
from depthcast.viewer.geometry import Stage, preview_lens, splat_arrays

_INPUT_RGB, _QUERY_RGB = (70, 130, 230), panels.FILLED_RGB
# Lifted splats are a fraction of a sensor pixel wide, and look like dust on a sharper screen.
_SPLAT_SIZE = 2.0


def import_viser() -> Any:
    return extras.require("viser", "view", "The viewer")


def require_address(host: str, port: int) -> None:
    """viser tries port after port on an address that it cannot have, and never says why."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        socket.create_server(address[:2], family=family).close()
    except (OSError, UnicodeError) as error:
        raise UnavailableError(
            f"The viewer cannot listen on {host}, port {port}: {error}. Choose another --host or --port; 0 is any port."
        ) from None


class Viewer:
    """viser's threads only note what each visitor wants. `serve` predicts, one camera at a time."""

    def __init__(self, scene: Scene, title: str, host: str, port: int) -> None:
        self.scene, self.views = scene, views_of(scene)
        self.stage = Stage.around(self.views)
        self.wanted = threading.Event()
        self._visitors: dict[int, _Visitor] = {}
        self._gaussians = gaussians_of(scene)
        self._server = server = import_viser().ViserServer(host=host, port=port, label="depthcast", verbose=False)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{server.get_port()}"

        # The share button would open a tunnel to a public server.
        server.gui.configure_theme(
            control_layout="fixed", control_width="medium", show_logo=False, show_share_button=False
        )
        method = scene.info["settings"]["method"]
        server.gui.add_html(_paragraph(f"{title} · {method} · {len(self.views)} frames"), order=0)
        server.scene.set_up_direction(self.stage.up)
        self._draw_splats(_SPLAT_SIZE)
        self._draw_cameras()
        server.on_client_connect(self._welcome)
        server.on_client_disconnect(lambda client: self._visitors.pop(client.client_id, None))

    def serve(self) -> None:
        """Answer visitors until interrupted. Moves made during a prediction are merged into the next one."""
        try:
            while True:
                if self.wanted.wait(0.5):
                    self.wanted.clear()
                    for visitor in list(self._visitors.values()):
                        visitor.refresh()
        finally:
            self._server.stop()

    def _welcome(self, client: Any) -> None:
        self._visitors[client.client_id] = _Visitor(self, client)
        self.wanted.set()

    def _draw_splats(self, size: float) -> None:
        self._server.scene.add_gaussian_splats("/splats", **splat_arrays(self._gaussians, self.stage, size))

    def _draw_cameras(self) -> None:
        server = self._server
        group = server.scene.add_frame("/inputs", show_axes=False)
        for index, view in enumerate(self.views):
            frustum = server.scene.add_camera_frustum(
                f"/inputs/{index}",
                color=_INPUT_RGB,
                variant="filled",  # a wire frame is too thin to click
                **self.stage.frustum(view.camera),
                **self.stage.pose(view.camera),
            )
            frustum.on_click(lambda event, camera=view.camera: self._visitors[event.client_id].go_to(camera))
        with server.gui.add_folder("Display", order=9, expand_by_default=False):
            show_inputs = server.gui.add_checkbox("Input cameras", True)
            size = server.gui.add_dropdown("Splat size", ("1", "2", "3", "4"), initial_value=f"{_SPLAT_SIZE:g}")
        show_inputs.on_update(lambda _: setattr(group, "visible", show_inputs.value))
        size.on_update(lambda _: self._draw_splats(float(size.value)))


class _Visitor:
    """One browser tab, with its own query camera."""

    def __init__(self, viewer: Viewer, client: Any) -> None:
        self._viewer, self._client, self._stage = viewer, client, viewer.stage
        start = viewer.views[len(viewer.views) // 2].camera
        self._lens = preview_lens(start)
        self._shown: np.ndarray | None = None
        self._images: list[Any] = []

        self._handle = client.scene.add_transform_controls(
            "/query", scale=0.15 * self._stage.depth_m, line_width=4, **self._stage.pose(start)
        )
        client.scene.add_camera_frustum("/query/frustum", color=_QUERY_RGB, **self._stage.frustum(self._lens, 1.5))
        self._follow = client.gui.add_checkbox(
            "Follow my view", False, order=1, hint="Predict from where you stand, not from the orange camera."
        )
        self._status = client.gui.add_html(_paragraph("Predicting…"), order=3)
        save = client.gui.add_button("Save this camera", order=2, hint="A file for `depthcast predict --cameras`.")

        self._stand_at(start, back_m=0.55 * self._stage.depth_m)
        self._follow.on_update(lambda _: self._switch())
        self._handle.on_update(lambda _: viewer.wanted.set())
        client.camera.on_update(lambda _: viewer.wanted.set())
        save.on_click(lambda _: client.send_file_download("cameras.json", self._camera_file(), save_immediately=True))

    def go_to(self, camera: Camera) -> None:
        """Move the query to an input's camera."""
        if self._follow.value:
            self._stand_at(camera)
        pose = self._stage.pose(camera)
        self._handle.wxyz, self._handle.position = pose["wxyz"], pose["position"]
        self._viewer.wanted.set()

    def refresh(self) -> None:
        try:
            camera = self._camera()
            if self._shown is not None and np.allclose(camera.world_from_camera, self._shown, rtol=0, atol=1e-5):
                return
            self._shown, prediction = camera.world_from_camera, self._viewer.scene.predict(camera)
        except DepthcastError as error:
            self._status.content = _paragraph(str(error))
            return
        shown = [panels.depth_panel(prediction, panels.depth_scale(prediction.depth))]
        if prediction.uncertainty is not None:
            shown.append(panels.error_panel("Expected error", prediction.uncertainty))
        shown.append(panels.coverage_panel(prediction))
        for place, panel in enumerate(shown):
            if place == len(self._images):
                self._images.append(self._client.gui.add_image(panel_picture(panel), format="png", order=4 + place))
            else:
                self._images[place].image = panel_picture(panel)

        middle = (camera.height // 2, camera.width // 2)
        x, y, z = camera.world_from_camera[:3, 3]
        status = f"Camera at ({x:.2f}, {y:.2f}, {z:.2f}) m. Depth at the centre: {prediction.depth[middle]:.3f} m"
        if prediction.uncertainty is not None:
            status += f" ± {prediction.uncertainty[middle]:.1%}"
        self._status.content = _paragraph(f"{status}, {'observed' if prediction.observed[middle] else 'filled in'}.")

    def _camera(self) -> Camera:
        mover = self._client.camera if self._follow.value else self._handle
        return replace(self._lens, world_from_camera=self._stage.world_from_camera(mover.wxyz, mover.position))

    def _camera_file(self) -> bytes:
        return transforms_json([camera_entry(self._camera())])

    def _switch(self) -> None:
        """The orange camera is left where the visitor stopped following."""
        if not self._follow.value:
            self._handle.wxyz, self._handle.position = self._client.camera.wxyz, self._client.camera.position
        self._handle.visible = not self._follow.value
        self._viewer.wanted.set()

    def _stand_at(self, camera: Camera, back_m: float = 0.0) -> None:
        position, (right, _, forward) = self._stage.pose(camera)["position"], camera.world_from_camera[:3, :3].T
        with self._client.atomic():
            self._client.camera.position = position - back_m * (forward + 0.3 * right - 0.15 * self._stage.up)
            self._client.camera.look_at = position + self._stage.depth_m * forward
            self._client.camera.up_direction = self._stage.up


def _paragraph(text: str) -> str:
    return f'<p style="margin: 0.3em 0.9em 0.7em; font-size: 0.85em; overflow-wrap: anywhere">{html.escape(text)}</p>'
