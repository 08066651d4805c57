"""The viewer: a viser page with the scene, its cameras, and a live prediction at a camera that the user moves."""

import socket
import threading
from collections.abc import Callable
from typing import Any

from depthcast.scene.scene import Scene
from depthcast.support import extras
from depthcast.support.errors import DepthcastError, UnavailableError
from depthcast.viewer import text
from depthcast.viewer.exhibit import Exhibit
from depthcast.viewer.query_tab import CAMERA_FILE, QUERY_RGB, QueryTab
from depthcast.viewer.scene_tab import SceneTab

_INPUT_RGB = (70, 130, 230)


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
    """viser's threads only note what each visitor wants. `serve` does the work, for one visitor at a time."""

    def __init__(self, scene: Scene, title: str, source: str, host: str, port: int) -> None:
        """`source` is the words after `depthcast predict` that give this very scene."""
        self._exhibit, self._wanted = Exhibit(scene), threading.Event()
        self._command = f"depthcast predict {source} --cameras {CAMERA_FILE} --out prediction"
        self._visitors: dict[int, _Visitor] = {}
        self._server = server = import_viser().ViserServer(host=host, port=port, label="depthcast", verbose=False)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{server.get_port()}"

        # The share button would open a tunnel to a public server.
        server.gui.configure_theme(
            control_layout="fixed", control_width="medium", show_logo=False, show_share_button=False
        )
        about = f"{title} · {scene.info['settings']['method']} · {len(self._exhibit.views)} frames."
        key = text.swatch(_INPUT_RGB, "Inputs: click one."), text.swatch(QUERY_RGB, "The query: drag its handles.")
        server.gui.add_html(str(text.STOPPED_NOTICE) + text.paragraph(about) + text.paragraph(*key), order=0)
        server.scene.set_up_direction(self._exhibit.stage.up)
        server.scene.configure_environment_map(None)  # the photos hold the light already
        server.scene.configure_default_lights(cast_shadow=False)
        server.on_client_connect(self._welcome)
        server.on_client_disconnect(lambda client: self._visitors.pop(client.client_id, None))

    def serve(self) -> None:
        """Answer visitors until interrupted. Moves made during a prediction are merged into the next one."""
        try:
            while True:
                if self._wanted.wait(0.5):
                    self._wanted.clear()
                    for visitor in list(self._visitors.values()):
                        visitor.refresh()
        finally:
            self._server.stop()

    def _welcome(self, client: Any) -> None:
        self._visitors[client.client_id] = _Visitor(self._exhibit, client, lambda *_: self._wanted.set(), self._command)
        self._wanted.set()


class _Visitor:
    """One browser tab, with its own query camera and its own choice of what to show."""

    def __init__(self, exhibit: Exhibit, client: Any, wake: Callable[..., None], command: str) -> None:
        self._client, tabs = client, client.gui.add_tab_group(order=1)
        with tabs.add_tab("Query"):
            query = QueryTab(exhibit, client, wake, command)
        with tabs.add_tab("Scene"):
            scene = SceneTab(exhibit, client, wake)
        self._tabs = query, scene

        inputs = client.scene.add_frame("/inputs", show_axes=False)
        scene.shows_inputs.on_update(lambda _: setattr(inputs, "visible", scene.shows_inputs.value))
        for index, view in enumerate(exhibit.views):
            frustum = client.scene.add_camera_frustum(
                f"/inputs/{index}",
                color=_INPUT_RGB,
                variant="filled",  # a wire frame is too thin to click
                **exhibit.stage.frustum(view.camera),
                **exhibit.stage.pose(view.camera),
            )
            frustum.on_click(lambda _, camera=view.camera: query.go_to(camera))

    def refresh(self) -> None:
        for tab in self._tabs:
            try:
                tab.refresh()
            except DepthcastError as error:
                self._client.add_notification("Error", str(error))
