"""One visitor's query camera, and the live prediction there."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from depthcast.export import panels
from depthcast.export.dataset import camera_entry, transforms_json
from depthcast.export.preview import panel_picture
from depthcast.geometry.camera import Camera, centre
from depthcast.methods.prediction import Prediction
from depthcast.viewer import text
from depthcast.viewer.exhibit import Exhibit
from depthcast.viewer.geometry import preview_lens

QUERY_RGB = panels.FILLED_RGB
CAMERA_FILE = "cameras.json"
_DEPTH, _ERROR, _COVERAGE, _COLOR = _PICTURES = ("Depth", "Expected error", "Coverage", "Colour")


class QueryTab:
    def __init__(self, exhibit: Exhibit, client: Any, wake: Callable[..., None], command: str) -> None:
        """`command` predicts at a saved camera from the very frames that the viewer has."""
        self._exhibit, self._client, self._stage, self._wake = exhibit, client, exhibit.stage, wake
        start, gui = exhibit.views[len(exhibit.views) // 2].camera, client.gui
        self._lens, self._command = preview_lens(start), command
        self._shown: tuple[np.ndarray, str] | None = None

        self._handle = client.scene.add_transform_controls(
            "/query", scale=0.15 * self._stage.depth_m, line_width=4, **self._stage.pose(start)
        )
        client.scene.add_camera_frustum("/query/frustum", color=QUERY_RGB, **self._stage.frustum(self._lens, 1.5))
        self._kind = gui.add_dropdown("Picture", _PICTURES)
        self._picture = gui.add_image(np.full((1, 2, 3), 255, np.uint8), format="png")
        self._follow = gui.add_checkbox("Follow my view", False, hint="Predict from where you stand.")
        save = gui.add_button("Save this camera", hint="A file for depthcast predict, and the command to run.")
        self._status = gui.add_html(text.paragraph("Predicting…"))

        self._stand_at(start, back_m=0.55 * self._stage.depth_m)
        for control in (self._kind, self._handle, client.camera):
            control.on_update(wake)
        self._follow.on_update(lambda _: self._switch())
        save.on_click(lambda _: self._save())

    def go_to(self, camera: Camera) -> None:
        """Move the query to an input's camera."""
        if self._follow.value:
            self._stand_at(camera)
        pose = self._stage.pose(camera)
        self._handle.wxyz, self._handle.position = pose["wxyz"], pose["position"]
        self._wake()

    def refresh(self) -> None:
        camera, kind = self._camera(), self._kind.value
        if self._shown and kind == self._shown[1] and np.abs(camera.world_from_camera - self._shown[0]).max() < 1e-5:
            return
        self._shown = camera.world_from_camera, kind
        prediction = self._exhibit.scene.predict(camera)
        self._picture.image = panel_picture(self._panel(kind, prediction))
        place = ", ".join(f"{value:.2f}" for value in centre(camera))
        self._status.content = text.paragraph(f"Camera at ({place}) m.", text.reading(prediction))

    def _panel(self, kind: str, prediction: Prediction) -> panels.Panel:
        if kind == _DEPTH:
            panel = panels.depth_panel(prediction, self._exhibit.depth_scale)
        elif kind == _COLOR:
            panel = panels.color_panel(prediction)
        elif kind == _ERROR and prediction.uncertainty is not None:
            panel = panels.error_panel(_ERROR, prediction.uncertainty)
        else:
            return panels.coverage_panel(prediction)
        return panels.striped(replace(panel, title=kind), ~prediction.observed)

    def _camera(self) -> Camera:
        mover = self._client.camera if self._follow.value else self._handle
        return replace(self._lens, world_from_camera=self._stage.world_from_camera(mover.wxyz, mover.position))

    def _save(self) -> None:
        file = transforms_json([camera_entry(self._camera())], command=self._command)
        self._client.send_file_download(CAMERA_FILE, file, save_immediately=True)
        with self._client.gui.add_modal(f"Saved {CAMERA_FILE}") as modal:
            words = "This command predicts the same picture from that file:"
            self._client.gui.add_html(text.paragraph(words, text.command(self._command)))
            self._client.gui.add_button("Close").on_click(lambda _: modal.close())

    def _switch(self) -> None:
        """The orange camera is left where the visitor stopped following."""
        if not self._follow.value:
            self._handle.wxyz, self._handle.position = self._client.camera.wxyz, self._client.camera.position
        self._handle.visible = not self._follow.value
        self._wake()

    def _stand_at(self, camera: Camera, back_m: float = 0.0) -> None:
        position, (right, _, forward) = self._stage.pose(camera)["position"], camera.world_from_camera[:3, :3].T
        with self._client.atomic():
            self._client.camera.position = position - back_m * (forward + 0.3 * right - 0.15 * self._stage.up)
            self._client.camera.look_at = position + self._stage.depth_m * forward
            self._client.camera.up_direction = self._stage.up
