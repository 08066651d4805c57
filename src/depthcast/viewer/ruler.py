"""Two clicks on the mesh, and the distance between them."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from depthcast.export.images import INTERVAL_LEVEL
from depthcast.geometry.normals import unit
from depthcast.mapping.mesh import Mesh
from depthcast.viewer import text
from depthcast.viewer.stage import Stage

_RULER_RGB = (20, 20, 255)
_DOT_RAD = 0.007  # its radius, as seen from where it was clicked


def first_hit(mesh: Mesh, origin_m: np.ndarray, direction: np.ndarray) -> np.ndarray | None:
    """Where a ray first meets the front of a face. The page does not draw the backs."""
    along = unit(direction)
    across = unit(np.cross(along, np.eye(3)[np.abs(along).argmin()]))
    x, y, z = np.array([across, np.cross(along, across), along]) @ (mesh.vertices - origin_m).T
    faces = mesh.faces[np.ptp((x > 0)[mesh.faces].view(np.uint8), axis=1) > 0]  # a quick cull: those that span x = 0
    after, before = np.roll(faces, -1, axis=1), np.roll(faces, 1, axis=1)
    weights = x[before] * y[after] - x[after] * y[before]  # barycentric, and positive on a face's front
    met = (weights >= 0).all(axis=1) & weights.any(axis=1)
    ranges_m = (weights * z[faces])[met].sum(axis=1) / weights[met].sum(axis=1)
    return origin_m + along * ranges_m[ranges_m > 0].min() if (ranges_m > 0).any() else None


class RulerTab:
    def __init__(self, stage: Stage, client: Any, wake: Callable[..., None], drawn: Callable[[], Mesh | None]) -> None:
        """`drawn` gives the mesh on the page. Nothing else is measured, or a click might not land where it seems to."""
        self._stage, self._scene, self._wake, self._drawn = stage, client.scene, wake, drawn
        self._clicks: deque[Any] = deque()
        self._mesh: Mesh | None = None
        self._ends_m: list[np.ndarray] = []
        self._nodes: list[Any] = []

        self.is_on = client.gui.add_checkbox("Click to measure", False)
        self._status = client.gui.add_html("")
        self.is_on.on_update(wake)
        client.scene.on_click()(self._note)

    async def _note(self, click: Any) -> None:  # viser keeps only coroutines in order
        if self.is_on.value:
            self._clicks.append(click)
            self._wake()

    def refresh(self) -> None:
        mesh = self._drawn() if self.is_on.value else None
        if mesh is not self._mesh:
            self._mesh = mesh
            self._clear()
            self._say("Click two points on the mesh." if mesh else "")
        if mesh is None:
            self._clicks.clear()
            self._say("Show a mesh to measure on: see Scene → Surface." if self.is_on.value else "")
        while mesh and self._clicks:
            self._place(mesh, self._clicks.popleft())

    def _place(self, mesh: Mesh, click: Any) -> None:
        if len(self._ends_m) == 2:
            self._clear()
        eye_m = self._stage.origin_m + click.ray_origin
        if (point_m := first_hit(mesh, eye_m, np.array(click.ray_direction))) is None:
            self._say("No surface was measured there. Click on the mesh.")
            return
        self._ends_m.append(point_m)
        ends, radius_m = np.array(self._ends_m) - self._stage.origin_m, _DOT_RAD * np.linalg.norm(point_m - eye_m)
        self._nodes.append(self._scene.add_icosphere(f"/ruler/{len(ends)}", radius_m, _RULER_RGB, position=ends[-1]))
        if len(ends) == 1:
            self._say("Now click the other end.")
            return
        length = mesh.measure(self._ends_m[0], point_m, INTERVAL_LEVEL)
        short, full = text.distance(length)
        line = {"colors": _RULER_RGB, "thickness": 3, "thickness_units": "screen"}
        lifted = ends + radius_m * unit(click.ray_origin - ends)  # or else a flat surface would half bury it
        self._nodes.append(self._scene.add_line_segments("/ruler/line", lifted[None], **line))
        self._nodes.append(self._scene.add_label("/ruler/label", short, position=ends.mean(axis=0)))
        self._say(full)

    def _say(self, words: str) -> None:
        self._status.content = text.paragraph(words)

    def _clear(self) -> None:
        self._ends_m.clear()
        while self._nodes:
            self._nodes.pop().remove()
