"""How a real device differs from what it reports of itself. Such errors are shared by nearby frames, and so hide."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator

from depthcast.geometry.camera import Camera, pixel_rays, relative_pose
from depthcast.geometry.rigid import pose_of_twist, twist_of
from depthcast.geometry.view import View


@dataclass(frozen=True, eq=False)
class Miscalibration:
    zoom: float  # the focal length's relative error
    distortion: float  # radial
    depth_scale: float
    disparity_offset: float  # in inverse metres
    flicker: float  # σ of each frame's own depth scale
    mounting: np.ndarray  # the twist from the tracked body to the camera, which is taken for zero
    readout: float  # the time that a rolling shutter takes, in frames

    @classmethod
    def drawn(cls, rng: Generator, grade: float) -> "Miscalibration":
        """At a `grade` of 1, as for a consumer's device with its factory calibration. Each fault may be absent."""
        zoom, distortion, scale, offset, flicker, mounting, readout = grade * (rng.random(7) < 0.6)
        return cls(
            zoom=rng.normal(0, 0.012 * zoom),
            distortion=rng.normal(0, 0.03 * distortion),
            depth_scale=rng.normal(1, 0.015 * scale),
            disparity_offset=rng.normal(0, 0.005 * offset),
            flicker=rng.uniform(0, 0.004 * flicker),
            mounting=rng.normal(0, mounting * np.repeat([0.012, 0.008], 3)),
            readout=rng.uniform(0, 0.08 * readout),
        )

    def of(self, view: View, following: Camera, rng: Generator) -> View:
        """`following` is the next frame's camera, which gives the speed."""
        camera, rays = view.camera, pixel_rays(view.camera)[..., :2]
        pitch_rad, yaw_rad = twist_of(relative_pose(camera, following))[3:5]
        times = self.readout * np.linspace(-0.5, 0.5, camera.height)[:, None, None]
        rays = rays * (1 + self.zoom + self.distortion * np.square(rays).sum(-1, keepdims=True))
        pixels = ((rays + times * (yaw_rad, -pitch_rad)) @ camera.K[:2, :2].T + camera.K[:2, 2]).astype(np.float32)

        def moved(image: np.ndarray) -> np.ndarray:
            return cv2.remap(image, pixels, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)

        # The nearest pixel alone would leave steps on slopes, which no lens does.
        depth_m, smooth_m = moved(view.depth_m), cv2.remap(view.depth_m, pixels, None, cv2.INTER_LINEAR)
        is_even = cv2.morphologyEx(depth_m, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) < 0.08 * depth_m
        depth_m = np.where(is_even & (np.abs(smooth_m - depth_m) < 0.03 * depth_m), smooth_m, depth_m)
        depth_m = depth_m * rng.normal(self.depth_scale, self.flicker) / np.exp(self.disparity_offset * depth_m)
        return replace(
            view,
            camera=replace(camera, world_from_camera=camera.world_from_camera @ pose_of_twist(self.mounting)),
            depth_m=depth_m.astype(np.float32),
            confidence=None if view.confidence is None else moved(view.confidence),
        )
