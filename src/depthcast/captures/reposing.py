"""A capture with poses that were found from its images."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from depthcast.captures.capture import Capture
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import View
from depthcast.support.errors import InputError
from depthcast.tracking.pyramid import working_view
from depthcast.tracking.trajectory import Outcome, Progress, refine, track


@dataclass(kw_only=True, eq=False, repr=False)
class ReposedCapture(Capture):
    outcome: Outcome  # it counts the frames of the whole capture, those with no pose too

    def __getitem__(self, index: Any) -> Any:
        """A frame whose photo was found not to lie on its depth image gets the fitted colour camera."""
        frame = super().__getitem__(index)
        if not isinstance(frame, Frame) or frame.color is None or frame.color_camera is not None:
            return frame
        if (registration := self.outcome.registrations.get(frame.sensor)) is None:
            return frame
        return replace(frame, color_camera=registration.color_camera(frame.camera, *frame.color.shape[1::-1]))


def reposed(capture: Capture, mode: str, progress: Progress | None = None) -> ReposedCapture:
    """`mode` is "tracked" or "refined"."""

    def view_at(index: int) -> View:
        return working_view(capture[index] if capture.has_depth[index] else Frame(camera=capture.camera(index)))

    progress = progress or (lambda doing, share: None)
    outcome = track(len(capture), view_at, progress) if mode == "tracked" else refine(capture.poses, view_at, progress)
    if np.isnan(outcome.poses).all():
        raise InputError(
            f"{capture.path} cannot be tracked: no two of its frames could be aligned. They need depth, a third of "
            "their view in common, and more to see than bare planes. Check the intrinsics, or pass --trajectory."
        )
    warnings = []
    if outcome.registrations:
        warnings.append(
            "The photos do not lie on the depth images, so a colour camera was fitted. If the sensor's maker gives "
            "its calibration, register the photos by that instead."
        )
    if outcome.parts > 1:
        warnings.append(
            f"Tracking broke into {outcome.parts} parts that share no recognisable view, and only the largest has "
            "poses. Record again more slowly, and return to a place seen before."
        )
    if mode == "refined" and not len(outcome.compared):
        warnings.append(
            "No two frames could be aligned, so the stored poses were kept. `depthcast check` looks for the cause."
        )
    elif mode == "refined" and not outcome.improved:
        warnings.append("Refining did not make the frames agree better, so the stored poses were kept.")
    placed = capture.with_poses(outcome.poses, why="tracking could not place it", warnings=warnings)
    return ReposedCapture(**{field.name: getattr(placed, field.name) for field in fields(Capture)}, outcome=outcome)
