"""The camera of a frame's photo, and the same photo at a camera beside it."""

from dataclasses import replace

import cv2
import numpy as np

from depthcast.geometry.camera import Camera, resized_camera
from depthcast.geometry.frame import Frame


def photo_camera(frame: Frame) -> Camera:
    """The depth camera, if the frame has no photo."""
    if frame.color is None:
        return frame.camera
    return frame.color_camera or resized_camera(frame.camera, *frame.color.shape[1::-1])


def without_skew(camera: Camera) -> Camera:
    """For formats that cannot hold any."""
    return replace(camera, K=camera.K * [[1, 0, 1], [0, 1, 1], [0, 0, 1]])


def deskewed(photo: np.ndarray, camera: Camera) -> np.ndarray:
    """The photo that `camera` took, as `without_skew(camera)` would have."""
    shear = (without_skew(camera).K @ np.linalg.inv(camera.K))[:2]
    return cv2.warpAffine(photo, shear, (camera.width, camera.height), borderMode=cv2.BORDER_REPLICATE)
