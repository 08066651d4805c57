"""Search for a reading of the poses under which the views agree better than as they were given."""

from dataclasses import dataclass

import numpy as np

from depthcast.captures.check.agreement import Agreement, Comparison
from depthcast.geometry.rigid import OPENCV_FROM_OPENGL

# The distance between neighbouring cameras over the median depth: every ratio that a usable capture can have.
_BASELINES = np.geomspace(0.002, 2.5, 36)
# A sensor's bias or a tracker's drift can make a scale this far from 1 fit better.
_LEAST_SCALE_FAULT = np.log(1.12)


@dataclass(frozen=True)
class Reading:
    """What to do to each world_from_camera, in this order."""

    invert: bool = False
    flip_axes: bool = False
    scale: float = 1.0

    def applied(self, poses: np.ndarray) -> np.ndarray:
        poses = np.linalg.inv(poses) if self.invert else poses.copy()
        poses[:, :3, 3] *= self.scale
        return poses @ OPENCV_FROM_OPENGL if self.flip_axes else poses

    @property
    def changes(self) -> int:
        return self.invert + self.flip_axes + (self.scale != 1)


def better_reading(comparison: Comparison, poses: np.ndarray, given: Agreement) -> tuple[Reading, Agreement] | None:
    """The best other reading, if it is so much better that chance does not explain it."""
    if given.share > 0.95 and given.overlap > 0.5:
        return None
    candidates = []
    for invert in (False, True):
        for flip_axes in (False, True):
            turned = Reading(invert, flip_axes).applied(poses)
            for scale in (1.0, _best_scale(comparison, turned)):
                candidates.append((Reading(invert, flip_axes, scale), comparison.under(turned, [scale])[0]))
    # A further change has to earn its place: a free scale always fits a little better.
    reading, found = max(candidates, key=lambda each: each[1].merit * 0.93 ** each[0].changes)
    return (reading, found) if reading.changes and _convincing(given, found, reading, len(poses)) else None


def _best_scale(comparison: Comparison, poses: np.ndarray) -> float:
    steps = np.linalg.norm(np.diff(poses[:, :3, 3], axis=0), axis=1)
    if not (steps > 1e-9).any():
        return 1.0
    scales = _BASELINES * comparison.median_depth_m / np.median(steps[steps > 1e-9])
    for spread in (1.2, 1.04, 1.0):
        best = scales[np.argmax([each.merit for each in comparison.under(poses, scales)])]
        scales = np.geomspace(best / spread, best * spread, 9)
    return float(best) if abs(np.log(best)) > _LEAST_SCALE_FAULT else 1.0


def _convincing(given: Agreement, found: Agreement, reading: Reading, frames: int) -> bool:
    """Floors and walls agree by chance under many wrong poses, the more so the fewer the frames."""
    if found.share < 0.6 or found.overlap < 0.5 or found.merit < 1.15 * given.merit + 0.1:
        return False
    if frames < 4:
        slight = reading.changes == 1 and 0 < abs(np.log(reading.scale)) < np.log(1.8)
        return not slight and given.overlap > 0.2 and given.share < 0.6 and found.share > 0.9
    if given.overlap > 0.1:
        return given.share < found.share - 0.1 and 1 - given.share > 1.8 * (1 - found.share)
    return (found.share > 0.8 and found.overlap > 1.5) or (found.share > 0.97 and found.merit > 0.75 and frames > 5)
