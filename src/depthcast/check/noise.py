"""What single depth images say of themselves: how rough they are, and which values are codes."""

from collections.abc import Sequence

import numpy as np

from depthcast.check.agreement import Thumbnail
from depthcast.geometry.rigid import turn_rad
from depthcast.geometry.visibility import SAME_SURFACE


def noise_tolerance(thumbnails: Sequence[Thumbnail]) -> float:
    """The share of depth within which two readings of one surface lie, from how straight planes are up close."""
    bends = []
    for each in thumbnails:
        inverse = 1 / np.where(each.depth_m[::4] > 0, each.depth_m[::4], np.nan)
        bends.append(np.abs((inverse[:, :-4] + inverse[:, 4:]) / inverse[:, 2:-2] - 2).ravel())
    known = (joined := np.concatenate(bends))[np.isfinite(joined)]
    # A bend has six times the variance of a reading, so this is three standard deviations of a reading.
    return float(np.clip(1.8 * np.median(known), SAME_SURFACE, 0.15)) if len(known) else SAME_SURFACE


def codes_among(thumbnails: Sequence[Thumbnail]) -> list[float]:
    """Depths that fill many pixels, and stay exactly the same while the camera turns. No surface does that."""
    levels_m, counts = np.unique(
        np.concatenate([each.depth_m[each.depth_m > 0] for each in thumbnails]), return_counts=True
    )
    poses = np.stack([each.camera.world_from_camera for each in thumbnails])
    turns_deg = np.degrees(turn_rad(poses[:-1], poses[1:]))
    codes_m = []
    for level in np.flatnonzero(counts > 0.003 * counts.sum()):
        around = slice(max(level - 10, 0), level + 11)
        others = counts[around][np.abs(np.log(levels_m[around] / levels_m[level])) < 0.2]
        if counts[level] < 6 * np.sort(np.r_[0, others])[-2]:
            continue
        has_it = np.array([np.mean(each.depth_m == levels_m[level]) > 0.003 for each in thumbnails])
        # Frames that are far apart may each face a wall of their own.
        spanned_deg = turns_deg[has_it[:-1] & has_it[1:] & (turns_deg < 30)]
        if len(spanned_deg) >= 2 and spanned_deg.sum() > 4 and np.median(spanned_deg) > 0.3:
            codes_m.append(float(levels_m[level]))
    return codes_m if len(codes_m) < len(levels_m) / 8 else []  # few levels in all mean coarse depth
