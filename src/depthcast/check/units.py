"""Geometry gives only the ratio of the poses' unit to the depth's. The usual units and rooms say which is off."""

from dataclasses import replace

import numpy as np

from depthcast.check.model import Reading

PLAUSIBLE_MEDIAN_M = (0.02, 300.0)
# Each with how unlikely it is. After the metric ones: TUM, RealSense D405 and L515, Replica, KITTI, micrometres.
_DEPTH_UNITS = {1.0: 0.9, 0.001: 0.9, 0.01: 1.0, 0.0002: 0.9, 0.0001: 1.0, 0.00025: 1.2}
_DEPTH_UNITS |= {0.00015259: 1.3, 1 / 256: 1.3, 1e-6: 1.2}
_POSE_UNITS = {1.0: 0.5, 0.001: 0.5, 0.01: 0.5, 0.0254: 0.7}
_ARBITRARY = 1.6  # as structure from motion gives


def is_plausible(median_depth_m: float) -> bool:
    return PLAUSIBLE_MEDIAN_M[0] <= median_depth_m <= PLAUSIBLE_MEDIAN_M[1]


def likely_units(reading: Reading, given_scale: float, given_unit: float, median_m: float) -> list[Reading]:
    """Readings with about the same geometry, the likeliest first. The last has the same, to three digits."""
    ratio = reading.poses.pose_scale / reading.depth_factor
    units = {given_unit / ratio * given_scale: 2 * _ARBITRARY} | _DEPTH_UNITS | {given_unit: 0.0}
    ranked = []
    for unit, unit_cost in units.items():
        factor = unit / given_unit
        oddness = max(0, abs(np.log(median_m * factor / 2)) - np.log(3))  # most rooms lie between 0.7 and 6 m
        cost = unit_cost + oddness + 100 * (not is_plausible(median_m * factor))
        rescaled = replace(reading.scaled(factor / reading.depth_factor), depth_factor=factor)
        scales = {float(f"{ratio * factor:.3g}"): _ARBITRARY} | _POSE_UNITS | {given_scale: 0.0}
        for scale, scale_cost in scales.items():
            if (miss := abs(np.log(scale / (ratio * factor)))) < 0.3:
                ranked.append((cost + scale_cost + 4 * miss, miss, rescaled.with_poses(pose_scale=scale)))
    ranked.sort(key=lambda entry: entry[0])
    last = next(place for place, (_, miss, _) in enumerate(ranked) if miss < 0.006)
    return [each for _, _, each in ranked[: last + 1]]
