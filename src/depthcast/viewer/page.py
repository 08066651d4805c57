"""The viewer: a viser page with the scene, its cameras, and a live prediction at a camera that the user moves."""

import socket
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from depthcast.captures.capture import Capture
from depthcast.methods.splat.method import SplatSettings
from depthcast.scene.scene import Scene
from depthcast.support import extras
from depthcast.support.errors import DepthcastError, UnavailableError
from depthcast.viewer import text
from depthcast.viewer.exhibit import Exhibit
from depthcast.viewer.orders import Workshop
from depthcast.viewer.query_tab import QUERY_RGB, QueryTab
from depthcast.viewer.ruler import RulerTab
from depthcast.viewer.scene_tab import SceneTab

_INPUT_RGB = (70, 130, 230)
# An input camera is a small pyramid with its tip at the lens. Its size is a share of the scene's typical depth.
_PYRAMID = 0.009 * np.array([[0, 0, 0], [-1, -0.75, 2], [1, -0.75, 2], [1, 0.75, 2], [-1, 0.75, 2]])
_PYRAMID_FACES = np.array([[0, 2, 1], [0, 3, 2], [0, 4, 3], [0, 1, 4], [1, 2, 3], [1, 3, 4]])
_FIELD_OF_VIEW_RAD = np.radians(60)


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
    """viser's threads only note what each visitor wants. `serve` answers them, one at a time."""

    def __init__(
        self,
        scene: Scene,
        capture: Capture | None,
        training: SplatSettings,
        title: str,
        source: str,
        host: str,
        port: int,
    ) -> None:
        """`source` is the words after `depthcast predict` that give this very scene."""
        self._source, self._wanted = source, threading.Event()
        self._workshop = Workshop(self._wake)
        self._exhibit = exhibit = Exhibit(scene, capture, training, self._workshop)
        self._visitors: dict[int, _Visitor] = {}
        self._server = server = import_viser().ViserServer(host=host, port=port, label="depthcast", verbose=False)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{server.get_port()}"

        # The share button would open a tunnel to a public server.
        server.gui.configure_theme(control_width="medium", show_logo=False, show_share_button=False)
        server.gui.main_panel.dock_right()
        about = f"{title} · {scene.info['settings']['method']} · {len(exhibit.views)} frames."
        key = text.swatch(_INPUT_RGB, "Inputs: click one."), text.swatch(QUERY_RGB, "The query: drag its handles.")
        hidden = text.STOPPED_NOTICE + text.tab_title(f"{title} · depthcast")
        server.gui.add_html(str(hidden) + text.paragraph(about) + text.paragraph(*key), order=0)
        self._progress = server.gui.add_html("", order=2)  # last, or the controls would jump

        server.scene.set_up_direction(exhibit.stage.up)
        server.scene.configure_environment_map(None)  # the photos hold the light already
        server.scene.configure_default_lights(enabled=False)
        server.scene.add_light_ambient("/light", intensity=np.pi)  # which shows a matte colour as it is
        exhibit.place(server.initial_camera, exhibit.start, behind=True)
        server.initial_camera.fov = _FIELD_OF_VIEW_RAD
        server.on_client_connect(self._welcome)
        server.on_client_disconnect(lambda client: self._visitors.pop(client.client_id, None))

    def serve(self) -> None:
        """Answer visitors until interrupted. Moves made during a prediction are merged into the next one."""
        try:
            while True:
                if self._wanted.wait(0.3):
                    self._wanted.clear()
                    for visitor in list(self._visitors.values()):
                        visitor.refresh()
                jobs = list(self._workshop.jobs.values())
                self._progress.content = "".join(text.paragraph(text.progress(*job)) for job in jobs)
        finally:
            self._server.stop()
            self._workshop.close()

    def _wake(self, *_: object) -> None:
        self._wanted.set()

    def _welcome(self, client: Any) -> None:
        self._visitors[client.client_id] = _Visitor(self._exhibit, client, self._wake, self._source)
        self._wake()


class _Visitor:
    """One browser tab, with its own query camera and its own choice of what to show."""

    def __init__(self, exhibit: Exhibit, client: Any, wake: Callable[..., None], source: str) -> None:
        self._client, tabs = client, client.gui.add_tab_group(order=1)
        cameras = client.scene.add_frame("/cameras", show_axes=False)
        with tabs.add_tab("Query"):
            query = QueryTab(exhibit, client, wake, source)
        with tabs.add_tab("Scene"):
            scene = SceneTab(exhibit, client, wake)
        with tabs.add_tab("Measure"):
            ruler = RulerTab(exhibit.stage, client, wake, lambda: scene.mesh)
        self._tabs = scene, ruler, query
        client.camera.on_update(wake)

        poses = [exhibit.stage.pose(view.camera) for view in exhibit.views]
        inputs = client.scene.add_batched_meshes_simple(
            "/cameras/inputs",
            _PYRAMID * exhibit.stage.depth_m,
            _PYRAMID_FACES,
            batched_wxyzs=np.array([pose["wxyz"] for pose in poses]),
            batched_positions=np.array([pose["position"] for pose in poses]),
            batched_colors=(np.array(_INPUT_RGB) / 255) ** 2.2,  # viser takes these for linear
            lod="off",
        )
        inputs.on_click(lambda click: query.go_to(exhibit.views[click.instance_index].camera))

        def show_cameras(_: object) -> None:  # they would take the ruler's clicks
            cameras.visible = scene.shows_cameras.value and not ruler.is_on.value

        scene.shows_cameras.on_update(show_cameras)
        ruler.is_on.on_update(show_cameras)

    def refresh(self) -> None:
        for tab in self._tabs:
            try:
                tab.refresh()
            except DepthcastError as error:
                self._client.add_notification("Error", str(error))
