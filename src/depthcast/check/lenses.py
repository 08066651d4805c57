"""Intrinsics that seem to be for another image, and what they would be for this one."""

import numpy as np

_OFF_CENTRE = 0.08  # of the image's side; calibrated cameras stay within half of that
_COMMON_SIDES_PX = (256, 320, 424, 512, 640, 848, 960, 1024, 1280, 1440, 1920, 2048, 3840, 4032)
_COMMON_RATIOS = (1, 1.5, 2, 2.5, 3, 4, 5, 6, 7.5, 8, 2 / 3, 1 / 2, 1 / 3, 1 / 4, 1 / 8)


def is_outside(centre: np.ndarray, size: np.ndarray) -> bool:
    """Whether a principal point lies outside the image, or on its rim."""
    return bool(np.abs((centre + 0.5) / size - 0.5).max() > 0.42)


def likely_lenses(lens: np.ndarray, size: np.ndarray) -> list[np.ndarray]:
    """A principal point lies near the middle of the image that it was meant for, which gives that image's size."""
    middle = (size - 1) / 2
    ordinary = np.array([0.8 * size.max(), 0.8 * size.max(), *middle])
    is_ordinary = 0.2 < lens[0] / size.max() < 3
    if np.abs((lens[2:] - middle) / size).max() < _OFF_CENTRE:
        return [] if is_ordinary else [ordinary]
    if lens[2:].max() < 1:  # in shares of the image's sides
        return [lens * np.tile(size, 2) - (0, 0, 0.5, 0.5), ordinary]
    resized = [each for each in (_resized(lens, size), _resized(lens[[1, 0, 3, 2]], size)) if each is not None]
    if resized or lens[2:].min() <= 0:
        return resized or [ordinary]
    stretch = size / (2 * lens[2:] + 1)
    return [np.r_[lens[:2] * stretch, middle], np.r_[lens[:2], middle]]  # resized to another shape, or cropped


def _resized(lens: np.ndarray, size: np.ndarray) -> np.ndarray | None:
    """None where the two images have different shapes."""
    ratios = (2 * lens[2:] + 1) / size
    if ratios.min() <= 0 or abs(np.log(ratios[0] / ratios[1])) > 0.14:
        return None
    ratio = np.average(ratios, weights=size**2)
    for common in (np.array(_COMMON_RATIOS), np.array(_COMMON_SIDES_PX) / size.max()):
        if (misses := np.abs(np.log(common / ratio))).min() < 0.045:
            ratio = common[misses.argmin()]
            break
    return np.r_[lens[:2] / ratio, (lens[2:] + 0.5) / ratio - 0.5]
