"""One visitor's query camera, and the live prediction there."""

import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from depthcast.export import panels
from depthcast.export.dataset import camera_entry, transforms_json
from depthcast.export.preview import panel_picture
from depthcast.geometry.camera import Camera, centre, resized_camera
from depthcast.geometry.photos import without_skew
from depthcast.geometry.view import capped_size
from depthcast.methods.prediction import Prediction
from depthcast.viewer import text
from depthcast.viewer.exhibit import Exhibit

QUERY_RGB = panels.FILLED_RGB
_DEPTH, _ERROR, _COVERAGE, _COLOR = _PICTURES = ("Depth", "Expected error", "Coverage", "Colour")
_PREVIEW_PIXELS = 256 * 192
_BUTTON_PX = 30  # viser puts a button in the corner of a picture, where it would hide the scale


class QueryTab:
    def __init__(self, exhibit: Exhibit, client: Any, wake: Callable[..., None], source: str) -> None:
        """`source` is the words after `depthcast predict` that give this very scene."""
        self._exhibit, self._client, self._stage, self._wake = exhibit, client, exhibit.stage, wake
        start, gui = exhibit.start, client.gui
        self._lens, self._source = without_skew(resized_camera(start, *capped_size(start, _PREVIEW_PIXELS))), source
        self._shown: tuple[np.ndarray, str] | None = None
        self._wants_saving, self._dialog = False, None

        self._handle = client.scene.add_transform_controls(
            "/cameras/query", scale=0.1 * self._stage.depth_m, line_width=4, **self._stage.pose(start)
        )
        client.scene.add_camera_frustum(
            "/cameras/query/frustum",
            fov=float(2 * np.arctan(start.height / 2 / start.K[1, 1])),
            aspect=float(start.width / start.K[0, 0] * start.K[1, 1] / start.height),
            scale=0.04 * self._stage.depth_m,
            thickness=0.002 * self._stage.depth_m,
            color=QUERY_RGB,
        )
        self._kind = gui.add_dropdown("Picture", _PICTURES)
        self._picture = gui.add_image(np.full((1, 2, 3), 255, np.uint8), format="png")
        self._status = gui.add_html(text.paragraph("Predicting…"))
        self._follow = gui.add_checkbox("Follow my view", False, hint="Predict from where you stand.")
        save = gui.add_button("Save this camera", hint="A file for depthcast predict, and the command to run.")

        for control in (self._kind, self._handle):
            control.on_update(wake)
        self._follow.on_update(lambda _: self._switch())
        save.on_click(lambda _: self._ask_to_save())

    def go_to(self, camera: Camera) -> None:
        """Move the query to an input's camera."""
        if self._follow.value:
            with self._client.atomic():
                self._exhibit.place(self._client.camera, camera)
        pose = self._stage.pose(camera)
        self._handle.wxyz, self._handle.position = pose["wxyz"], pose["position"]
        self._wake()

    def refresh(self) -> None:
        camera, kind = self._camera(), self._kind.value
        if self._wants_saving and not self._dialog:  # a double click saves once
            self._save(camera)
        self._wants_saving = False
        if self._shown and kind == self._shown[1] and np.abs(camera.world_from_camera - self._shown[0]).max() < 1e-5:
            return
        self._shown = camera.world_from_camera, kind
        prediction = self._exhibit.scene.predict(camera)
        if prediction.uncertainty is None:
            self._kind.options = tuple(each for each in _PICTURES if each != _ERROR)
        middle = camera.height // 2, camera.width // 2
        panel = panels.with_crosshair(self._panel(self._kind.value, prediction), middle)
        picture = panel_picture(panels.turned(panel, panels.upright_turns(camera, self._stage.up)))
        self._picture.image = np.pad(picture, ((0, _BUTTON_PX), (0, 0), (0, 0)), constant_values=255)
        place = ", ".join(f"{value:.2f}" for value in centre(camera))
        self._status.content = text.paragraph(f"Camera at ({place}) m.", text.reading(prediction, middle))

    def _camera(self) -> Camera:
        mover = self._client.camera if self._follow.value else self._handle
        return replace(self._lens, world_from_camera=self._stage.world_from_camera(mover))

    def _panel(self, kind: str, prediction: Prediction) -> panels.Panel:
        if kind == _COVERAGE:
            return panels.coverage_panel(prediction)
        if kind == _COLOR:
            panel = panels.color_panel(prediction)
        elif kind == _ERROR and prediction.uncertainty is not None:
            panel = panels.error_panel(_ERROR, prediction.uncertainty)
        else:
            panel = panels.depth_panel(prediction, self._exhibit.depth_scale(prediction.depth))
        return panels.striped(replace(panel, title=kind), ~prediction.observed)

    def _ask_to_save(self) -> None:
        self._wants_saving = True
        self._wake()

    def _save(self, camera: Camera) -> None:
        """Named by its pose, so that no two cameras share a file or a folder, also between visits."""
        name = f"camera-{zlib.crc32(camera.world_from_camera.tobytes()):08x}"
        command = f"depthcast predict {self._source} --cameras {name}.json --out {name}"
        file, gui = transforms_json([camera_entry(camera)], command=command), self._client.gui
        self._client.send_file_download(f"{name}.json", file, save_immediately=True)
        with gui.add_modal(f"Saved {name}.json") as self._dialog:
            gui.add_html(text.paragraph("This command predicts the same picture from it:", text.command(command)))
            gui.add_button("Close").on_click(lambda _: self._close_dialog())

    def _close_dialog(self) -> None:
        dialog, self._dialog = self._dialog, None
        if dialog:
            dialog.close()

    def _switch(self) -> None:
        """The orange camera is left where the visitor stopped following, and they step back from it."""
        if not self._follow.value:
            self._handle.wxyz, self._handle.position = self._client.camera.wxyz, self._client.camera.position
            with self._client.atomic():
                self._exhibit.place(self._client.camera, self._camera(), behind=True)
        self._handle.visible = not self._follow.value
        self._wake()
