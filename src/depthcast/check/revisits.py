"""Drift that shows only where the camera comes back, and is then too large for neighbouring frames to bridge."""

import numpy as np

from depthcast.captures.capture import Capture
from depthcast.check.findings import Finding
from depthcast.check.sampling import revisits_of
from depthcast.geometry.rigid import invert_pose, separation, turn_rad
from depthcast.support.errors import DepthcastError
from depthcast.tracking.align import Pair
from depthcast.tracking.pyramid import image_of, pyramid_of, working_view
from depthcast.tracking.search import search

_LEAST_DRIFT = 0.08  # in scene depths and radians
_PAIRS = 8
_CONTRADICTED = 0.7  # of the aligned agreement. Along a corridor, a sensor's bias alone gains a little by sliding
_FEWEST = 2  # one pair could be of two places that look alike


def drift_at(capture: Capture, indices: list[int]) -> list[Finding]:
    """Among these frames, those whose view comes again are aligned with it, as tracking would."""
    gaps, sound = [], 0
    for source, target in list(dict.fromkeys((max(each), min(each)) for each in revisits_of(capture, indices)))[
        :_PAIRS
    ]:
        try:
            ours, theirs = (pyramid_of(image_of(working_view(capture[index]))) for index in (source, target))
        except DepthcastError:  # reading the sample reports such files
            continue
        if ours is None or theirs is None:
            continue
        pair, posed = Pair(ours, theirs), invert_pose(capture.poses[target]) @ capture.poses[source]
        if pair.confirmed(posed):
            sound += 1
            continue
        found = search(ours, theirs, posed)
        if not found or not found.convincing or separation(found.pose, posed, pair.scale_m) < _LEAST_DRIFT:
            continue
        if pair.match(posed).agreement < _CONTRADICTED * found.agreement:
            gaps.append((np.linalg.norm((found.pose - posed)[:3, 3]), np.degrees(turn_rad(found.pose, posed))))
    if len(gaps) < max(_FEWEST, sound / 2):
        return []
    gap_m, gap_deg = np.median(gaps, axis=0)
    message = (
        f"The poses drift: at {len(gaps)} places that the camera came back to, its images put it about {gap_m:.2f} m "
        f"and {gap_deg:.1f}° from where the poses do. Walls would be doubled."
    )
    return [Finding("drift", message, "fail")]
