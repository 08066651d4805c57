"""Intrinsics from sensor_msgs/CameraInfo."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from depthcast.captures.lens import Lens, lens_of_matrix, with_distortion
from depthcast.support.errors import InputError


def is_rectified(image_topic: str) -> bool:
    return bool(re.search(r"[_/]rect|undistort", image_topic.lower()))


def matrix_of(info: Any, name: str) -> np.ndarray:
    """K, D, R or P, flat. ROS 2 has their names in lower case."""
    return np.asarray(getattr(info, name if hasattr(info, name) else name.lower()), float)


def lens_of_info(info: Any, image_topic: str, image_size: tuple[int, int], where: str, warnings: list[str]) -> Lens:
    """A rectified topic is described by P, and a raw one by K and D. Both describe the whole sensor."""
    K, D, P = (matrix_of(info, name) for name in "KDP")
    size = (info.width, info.height) if info.width and info.height else None
    if is_rectified(image_topic):
        lens = lens_of_matrix(P if P[0] else K, where, size)
    else:
        lens = lens_of_matrix(K, where, size)
        try:
            lens = with_distortion(lens, info.distortion_model, D.tolist(), where)
        except InputError:
            warning = f"{where}: the distortion model {info.distortion_model!r:.60} is not supported, and was left in."
            warnings += [warning] * (warning not in warnings)
    # An image of the size that was calibrated is neither cropped nor binned, whatever else its driver means.
    return lens if size is None or size == image_size else _binned(_cropped(lens, info.roi, size), info, image_size)


def _cropped(lens: Lens, roi: Any, size: tuple[int, int]) -> Lens:
    size = (roi.width or size[0], roi.height or size[1])
    return replace(lens, cx=lens.cx - roi.x_offset, cy=lens.cy - roi.y_offset, size=size)


def _binned(lens: Lens, info: Any, image_size: tuple[int, int]) -> Lens:
    across, down = info.binning_x or 1, info.binning_y or 1
    if lens.size is None or (lens.size[0] // across, lens.size[1] // down) != image_size:
        return lens  # it is scaled to the image, like any other
    return lens.scaled(1 / across, 1 / down, image_size)
