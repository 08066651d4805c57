"""Depth that is already right at the photo's size, as from a renderer, can only lose by being cleaned."""

import cv2
import numpy as np

from depthcast.geometry.fill import nearest_of
from depthcast.methods.clean.guidance import roughness

_OUTLINE, _OTHER_SURFACE = 0.1, 0.03  # in log depth
# Of the pixels along outlines. Cleaning moves under a tenth of exact ones, and over a quarter of a sensor's.
_MOST_FAULTS = 0.18
_NOISE_REACH = 8  # in median roughnesses, which is about five σ


def right_as_measured(own_m: np.ndarray, cleaned_m: np.ndarray) -> np.ndarray:
    """(H, W) bool. If the frame's outlines prove true, that is wherever cleaning removed more than its noise."""
    measured, own = own_m > 0, np.log(own_m.take(nearest_of(own_m > 0)[1]))
    on_outline = cv2.morphologyEx(own, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > _OUTLINE
    change = np.abs(np.log(cleaned_m) - own)
    faults = np.where(measured, change > _OTHER_SURFACE, 0.5)[on_outline]  # sensors cast shadows there
    if not len(faults) or faults.mean() > _MOST_FAULTS:
        return np.zeros_like(measured)
    return measured & (change >= _NOISE_REACH * np.median(roughness(own)))
