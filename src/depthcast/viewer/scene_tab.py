"""One visitor's view of the scene: its surface, and a slice of its free space."""

from collections.abc import Callable
from typing import Any

from depthcast.export.preview import scale_picture
from depthcast.mapping.space import FREE, OCCUPIED, UNKNOWN
from depthcast.viewer import text
from depthcast.viewer.exhibit import MESH_ERROR_SCALE, SPACE_RGBA, Exhibit
from depthcast.viewer.geometry import backing_points, splat_arrays

_MESH, _ERROR, _SPLATS, _NOTHING = _SURFACES = ("Mesh", "Mesh, by error", "Splats", "None")
_SPACE_WORDS = {FREE: "seen to be free", OCCUPIED: "occupied", UNKNOWN: "unobserved"}


class SceneTab:
    def __init__(self, exhibit: Exhibit, client: Any, wake: Callable[..., None]) -> None:
        self._exhibit, self._client = exhibit, client
        self._drawn: dict[str, tuple[object, list[Any]]] = {}  # for each part: what it shows, and its nodes
        gui, stage = client.gui, exhibit.stage

        self._surface = gui.add_dropdown("Surface", _SURFACES, _MESH if len(exhibit.mesh.faces) else _SPLATS)
        self._error_key = gui.add_image(scale_picture(MESH_ERROR_SCALE), format="png", visible=False)
        # Lifted splats are a fraction of a sensor pixel wide, and look like dust on a sharper screen.
        self._splat_size = gui.add_dropdown("Splat size", ("1", "2", "3", "4"), "2", visible=False)
        gui.add_html(text.paragraph("The mesh is open where nothing was observed, and clear from behind."))

        self._slicing = gui.add_checkbox("Free space", False, hint="A level slice through the scene.")
        low_m, high_m = exhibit.bounds_m[:, 2].round(2).tolist()
        start_m = round(float(low_m + stage.origin_m @ stage.up) / 2, 2)  # half way up to the cameras
        self._height = gui.add_slider("Height, m", low_m, high_m, 0.01, start_m, marks=())
        gui.add_html(text.paragraph(*(text.swatch(SPACE_RGBA[state], words) for state, words in _SPACE_WORDS.items())))
        self.shows_inputs = gui.add_checkbox("Input cameras", True)
        for control in (self._surface, self._splat_size, self._slicing, self._height):
            control.on_update(wake)

    def refresh(self) -> None:
        surface, height_m = self._surface.value, self._height.value if self._slicing.value else None
        self._error_key.visible, self._splat_size.visible = surface == _ERROR, surface == _SPLATS
        self._redraw("surface", self._draw_surface, surface, float(self._splat_size.value))
        self._redraw("slice", self._draw_slice, height_m)

    def _redraw(self, part: str, draw: Callable[..., list[Any]], *wanted: object) -> None:
        shown, nodes = self._drawn.get(part, (None, []))
        if shown != wanted:
            for node in nodes:
                node.remove()
            self._drawn[part] = wanted, []  # so that a failure is not tried again
            self._drawn[part] = wanted, draw(*wanted)

    def _draw_surface(self, surface: str, splat_size: float) -> list[Any]:
        exhibit, scene = self._exhibit, self._client.scene
        if surface == _SPLATS:
            splats = splat_arrays(exhibit.gaussians, exhibit.stage, splat_size)
            return [
                scene.add_gaussian_splats("/splats", **splats),
                scene.add_point_cloud("/backing", **backing_points(splats)),
            ]
        if surface == _NOTHING or not len(exhibit.mesh.faces):
            return []
        return [scene.add_glb("/mesh", exhibit.glb(surface == _ERROR), cast_shadow=False, receive_shadow=False)]

    def _draw_slice(self, height_m: float | None) -> list[Any]:
        if height_m is None:
            return []
        picture = self._exhibit.space_slice(height_m)
        return [self._client.scene.add_image("/space", **picture, format="png", cast_shadow=False)]
