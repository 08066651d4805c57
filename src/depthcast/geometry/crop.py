"""The crop that the CAJU-3D reports fit and score on: one field of view, centred on the principal point."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from depthcast.geometry.camera import Camera, pixel_rays
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import view_of

WIDTH, HEIGHT = 160, 128
FX, FY = 138.564, 147.802


def published_camera(camera: Camera, scale: int = 1) -> Camera:
    """The same pose with the reports' intrinsics, at `scale` times 160×128."""
    width, height = scale * WIDTH, scale * HEIGHT
    K = np.array([[scale * FX, 0, (width - 1) / 2], [0, scale * FY, (height - 1) / 2], [0, 0, 1]])
    return replace(camera, K=K, width=width, height=height)


def published_frame(frame: Frame, scale: int = 1) -> Frame:
    """Crop and resize bilinearly, depth over its valid pixels only.

    Where the frame's field of view is narrower than the crop, depth is missing and colour repeats the border.
    """
    camera = published_camera(frame.camera, scale)
    positions = _positions(camera, frame.camera)
    depth_m = color = confidence = None
    if frame.depth is not None:
        size = np.array(frame.depth.shape)[:, None, None]
        inside = ((positions >= -0.5) & (positions <= size - 0.5)).all(0)
        share = _bilinear((frame.depth > 0).astype(np.float32), positions)
        depth_m = np.where(inside & (share > 1e-6), _bilinear(frame.depth, positions) / np.maximum(share, 1e-6), 0)
    if frame.confidence is not None:
        confidence = ndimage.map_coordinates(frame.confidence, positions, order=0, mode="nearest")
    if frame.color is not None:
        # Colour that is finer than depth keeps its detail in a crop that is finer than depth too.
        finer = frame.color.shape[1] >= 2 * frame.camera.width and camera.K[0, 0] > frame.camera.K[0, 0]
        view = view_of(frame, (2 * frame.camera.width, 2 * frame.camera.height) if finer else None)
        assert view.color is not None
        color_positions = _positions(camera, view.camera)
        color = np.stack([_bilinear(view.color[..., channel], color_positions) for channel in range(3)], -1)
    return replace(frame, camera=camera, depth=depth_m, color=color, confidence=confidence, color_camera=None)


def _positions(target: Camera, source: Camera) -> np.ndarray:
    """(2, H, W) row and column in `source` of each pixel of `target`, which has the same pose."""
    (fx, skew, cx), (_, fy, cy), _ = source.K
    rays = pixel_rays(target)
    return np.stack([fy * rays[..., 1] + cy, fx * rays[..., 0] + skew * rays[..., 1] + cx])


def _bilinear(image: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return ndimage.map_coordinates(image, positions, output=np.float64, order=1, mode="nearest")
