"""One visitor's view of the scene: its surface, and its floor map or a slice of its free space."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

from depthcast.export.preview import scale_picture
from depthcast.mapping.map import FREE, OCCUPIED, UNKNOWN
from depthcast.mapping.mesh import Mesh
from depthcast.support.errors import InputError
from depthcast.viewer import text
from depthcast.viewer.exhibit import MESH_ERROR_SCALE, Exhibit
from depthcast.viewer.layer import Adder, Layer
from depthcast.viewer.levels import has_floor, space_slice, tiles
from depthcast.viewer.splat_view import Splat, SplatView

_MESH, _TEXTURED, _ERROR, _SPLAT, _NOTHING = _SURFACES = ("Mesh", "Textured mesh", "Mesh, by error", "Splat", "None")
_FLOOR, _SPACE = "Floor map", "Free space"
_LOOKS = {FREE: ((0, 190, 150), 0.7), OCCUPIED: ((220, 20, 50), 1.0), UNKNOWN: ((120, 120, 130), 0.35)}
_WORDS = {_FLOOR: ("drivable", "blocked", "unknown"), _SPACE: ("seen to be free", "occupied", "unobserved")}
_NO_FLOOR = {_FLOOR: "No floor was seen.", _SPACE: "No floor was seen, so heights are above the lowest surface."}
_FLOOR_LIFT_M = 0.03  # clear of the bumps in the floor's mesh
_ROOM_HEIGHT_M = 2.5


class SceneTab:
    def __init__(self, exhibit: Exhibit, client: Any, wake: Callable[..., None]) -> None:
        self._exhibit, self._client = exhibit, client
        self._surface_layer = Layer(client, self._prepare_surface)
        self._map_layer = Layer(client, self._prepare_map)
        self._splat_view = SplatView(exhibit.stage, client, wake)
        self._splat: Splat | None = None
        self.mesh: Mesh | None = None  # the one that is drawn
        gui = client.gui

        self._surface = gui.add_dropdown("Surface", _SURFACES)
        self._error_key = gui.add_image(scale_picture(MESH_ERROR_SCALE), format="png", visible=False)
        gui.add_html(text.paragraph("The mesh is open where nothing was observed, and clear from behind."))

        self._map = gui.add_dropdown("Map", (_NOTHING, _FLOOR, _SPACE))
        top_m = round(max(_ROOM_HEIGHT_M, exhibit.stage.depth_m), 1)
        self._height = gui.add_slider("Above floor, m", 0.0, top_m, 0.01, 0.3, marks=(), visible=False)
        self._key = gui.add_html("")
        self.shows_cameras = gui.add_checkbox("Cameras", True)
        for control in (self._surface, self._map, self._height):
            control.on_update(wake)

    def refresh(self) -> None:
        self._error_key.visible, self._height.visible = self._surface.value == _ERROR, self._map.value == _SPACE
        surface = self._surface.value
        self._surface_layer.show(surface, self._exhibit.splat.edition if surface == _SPLAT else None)
        self._map_layer.show(self._map.value, self._height.value)
        if self._splat:
            self._splat_view.show(self._splat)
        else:
            self._splat_view.hide()

    def _prepare_surface(self, surface: str, _edition: object) -> list[Adder]:
        exhibit = self._exhibit
        if surface in (_SPLAT, _NOTHING):
            self._splat, self.mesh = exhibit.splat.get() if surface == _SPLAT else None, None
            return []
        mesh, texture = exhibit.textured.get() if surface == _TEXTURED else (exhibit.mesh.get(), None)
        if not len(mesh.faces):
            raise InputError("The frames agree on too little surface for a mesh. `depthcast check` can tell why.")
        if surface == _ERROR:
            mesh = replace(mesh, colors=MESH_ERROR_SCALE.paint(mesh.uncertainty) / 255)
        self._splat, self.mesh = None, mesh
        return [partial(self._client.scene.add_glb, "/mesh", exhibit.glb(mesh, texture), cast_shadow=False)]

    def _prepare_map(self, kind: str, height_m: float) -> list[Adder]:
        if kind == _NOTHING:
            self._key.content = ""
            return []
        plans, outline = self._exhibit.storeys.get()
        key = [text.swatch(rgb, words) for (rgb, _), words in zip(_LOOKS.values(), _WORDS[kind], strict=True)]
        self._key.content = text.paragraph(*key) + text.paragraph("" if has_floor(plans[0]) else _NO_FLOOR[kind])
        if kind == _SPACE:
            plans = [space_slice(self._exhibit.scene, outline, plan, height_m) for plan in plans]
        add = partial(self._client.scene.add_mesh_simple, side="double", cast_shadow=False)
        adders: list[Adder] = []
        for (storey, plan), (state, (rgb, opacity)) in product(enumerate(plans), _LOOKS.items()):
            vertices_m, faces = tiles(plan, state, _FLOOR_LIFT_M if kind == _FLOOR else 0)
            if len(faces):
                vertices_m -= self._exhibit.stage.origin_m
                adders.append(partial(add, f"/map {storey} {state}", vertices_m, faces, color=rgb, opacity=opacity))
        return adders
