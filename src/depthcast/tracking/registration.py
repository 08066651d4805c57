"""The colour camera of a sensor whose photos were taken to lie on its depth images, and do not."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from depthcast.geometry.camera import Camera, resized_camera
from depthcast.geometry.frame import Frame
from depthcast.geometry.rigid import pose_of
from depthcast.geometry.view import View, median_depth_m, view_of
from depthcast.tracking.align import Pair
from depthcast.tracking.blocks import CAMERA_UNKNOWNS
from depthcast.tracking.pyramid import image_of, pyramid_of

_USUAL = np.array([0.1, 0.02, 0.02, 0.02, 0.01])  # how far the two cameras of one sensor differ
_LEVELS = (2, 1, 1, 1, 0)  # of each step
_LEAST_SHIFT = 0.025  # in focal lengths. Photos that are a little late can pass for less
_LEAST_GAIN = 0.03  # in agreement, on pairs that had no part in the fit

Link = tuple[View, View, np.ndarray]  # a source, a target, and roughly target_from_source


@dataclass(frozen=True, eq=False)
class Registration:
    change: np.ndarray  # from the depth camera to the colour camera, as in blocks.py

    def color_camera(self, camera: Camera, width: int, height: int) -> Camera:
        """For a photo of this size."""
        zoom, camera = np.exp(self.change[0]), resized_camera(camera, width, height)
        lens = np.array([[zoom, 0, self.change[1]], [0, zoom, self.change[2]], [0, 0, 1]])
        depth_from_color = pose_of(np.eye(3), -np.r_[self.change[3:], 0] / zoom)
        return replace(camera, K=camera.K @ lens, world_from_camera=camera.world_from_camera @ depth_from_color)

    def applied(self, view: View) -> View:
        if view.color is None:
            return view
        color_camera = self.color_camera(view.camera, view.camera.width, view.camera.height)
        frame = Frame(camera=view.camera, depth=view.depth_m, color=view.color, color_camera=color_camera)
        return replace(view, color=view_of(frame).color)


def fit_registration(links: Sequence[Link]) -> Registration | None:
    """From pairs of views with colour. None unless it makes them agree clearly better."""
    fitted, held_out = [*links[::3], *links[1::3]], links[2::3]
    if not held_out:
        return None
    registration, poses = Registration(np.zeros(CAMERA_UNKNOWNS)), [pose for _, _, pose in fitted]
    scale_m = median_depth_m([source for source, _, _ in fitted])
    for level in _LEVELS:
        hessian, gradient = np.diag(1 / _USUAL**2), registration.change / _USUAL**2
        for at, (source, target, _) in enumerate(fitted):
            if pair := _pair(source, target, registration):
                poses[at] = pair.aligned(poses[at], level, min(level, pair.coarsest))
                system = pair.color_camera_system(poses[at], level)
                hessian, gradient = hessian + system[:-1, :-1], gradient + system[:-1, -1]
        registration = Registration(registration.change - np.linalg.solve(hessian, gradient))
        zoom, aside = registration.change[0], registration.change[1:3] + registration.change[3:] / scale_m
        if not _LEAST_SHIFT < np.hypot(zoom / 2, np.linalg.norm(aside)) < 0.5:
            return None
    gains = [_agreement(link, registration) - _agreement(link, None) for link in held_out]
    return registration if np.median(gains) > _LEAST_GAIN else None


def _pair(source: View, target: View, registration: Registration | None) -> Pair | None:
    ours, theirs = (
        pyramid_of(image_of(registration.applied(view) if registration else view)) for view in (source, target)
    )
    return Pair(ours, theirs) if ours and theirs else None


def _agreement(link: Link, registration: Registration | None) -> float:
    pair = _pair(*link[:2], registration)
    return pair.match(pair.aligned(link[2], 1), 0).agreement if pair else 0
