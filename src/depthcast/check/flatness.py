"""Whether depth is planar or runs along the ray, judged from single images: read wrongly, flat walls bulge."""

import numpy as np

from depthcast.check.model import Reading, Sample
from depthcast.geometry.sampling import evenly

_REACH = 0.22  # between three pixels in a line, in focal lengths. The wrong kind of depth bends that line by 4%.
_STRAIGHT = 0.015
CLEARLY_FLATTER = 1.5


def flattening(sample: Sample, reading: Reading) -> float:
    """How many times as many lines are straight if the depth is of the other kind. Near 1 where few are either way."""
    straight, lines, K = np.zeros(2), 0, sample.K(reading)
    for index in evenly(np.arange(len(K)), 12):
        ((fx, _, cx), (_, fy, cy), _), depth_m = K[index], sample.thumbnails[index].depth_m[::2, ::2]
        rows, columns = (2 * np.arange(side) for side in depth_m.shape)
        lengths = np.sqrt(1 + ((columns - cx) / fx) ** 2 + ((rows[:, None] - cy) / fy) ** 2)
        inverse = 1 / np.where(depth_m > 0, depth_m, np.nan)
        both = np.stack([inverse, inverse * lengths**sample.other_ray_power])
        for images, focal_px in ((both, fy), (both.transpose(0, 2, 1), fx)):
            step = max(1, min(round(_REACH * focal_px / 2), images.shape[1] // 3))
            # A plane's inverse depth is linear in the pixel.
            bends = np.abs((images[:, : -2 * step] + images[:, 2 * step :]) / images[:, step:-step] - 2)
            straight += (bends < _STRAIGHT).sum(axis=(1, 2))
            lines += np.isfinite(bends[0]).sum()
    as_it_is, converted = straight + 0.03 * lines + 200
    return float(converted / as_it_is)
