"""What looks wrong with the frames of a fit. It runs in every one, so it tries only the commonest misreadings."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from depthcast.check import findings
from depthcast.check.agreement import ENOUGH_OVERLAP, Agreement, thumbnail
from depthcast.check.changes import changes, described
from depthcast.check.flatness import CLEARLY_FLATTER, flattening
from depthcast.check.model import Reading, Sample
from depthcast.check.noise import noise_tolerance
from depthcast.check.sweep import best_scale
from depthcast.geometry.frame import Frame
from depthcast.geometry.sampling import evenly

_FRAMES = 8
# A sensor's bias or a tracker's drift can make a scale this far from 1 fit better.
_LEAST_SCALE_FAULT = np.log(1.12)
_SEE_CHECK = "`depthcast check` names the option that mends it."


def quick_warnings(frames: Sequence[Frame]) -> list[str]:
    """A few of the frames are compared, on a few hundred points each."""
    usable = [(index, frame, frame.depth) for index, frame in enumerate(frames) if frame.depth is not None]
    picks = (thumbnail(usable[pick][2], usable[pick][1].camera) for pick in evenly(np.arange(len(usable)), _FRAMES))
    if not (thumbnails := [each for each in picks if each.depth_m.any()]):
        return []
    sample, poses = Sample(thumbnails), np.stack([frame.camera.world_from_camera for _, frame, _ in usable])
    median_m = sample.comparison.median_depth_m
    found = findings.odd_unit(median_m) + findings.odd_centre(thumbnails)
    messages = [each.message for each in found]
    if not found and flattening(sample, sample.given) > CLEARLY_FLATTER:
        messages.append(
            "Flat surfaces bulge, so the depth seems to be distance along each ray. Depth must be planar: for a "
            "capture, --depth-kind says what its files hold."
        )
    if len(thumbnails) < 2:
        return messages

    given = sample.comparison.under(sample.poses(sample.given))
    if unposed := findings.no_poses(poses, sample):
        return [*messages, unposed[0].message]
    if better := _better_reading(sample, given):
        reading, agreement = better
        now = f"{given.share:.0%} of their shared points agree" if given.overlap > 0.1 else "they hardly overlap"
        then = f"{agreement.share:.0%} agree if {described(reading, sample)}"
        messages.append(f"The views disagree: as given {now}, but {then}. {_SEE_CHECK}")
        poses = reading.poses.camera_poses(reading.poses.carrier_poses(poses))
    elif _is_far_below_noise(sample, given):
        messages.append(
            f"The views disagree: {given.share:.0%} of the points that they share agree, far fewer than the depth's "
            "noise explains. The result will be wrong. `depthcast check` looks for the cause."
        )
    names = [frame.name or str(index) for index, frame, _ in usable]
    return messages + [each.message for each in findings.repeats(poses) + findings.strays(poses, names, median_m)]


def _is_far_below_noise(sample: Sample, given: Agreement) -> bool:
    """For most frames: a single bad one is another matter."""
    if given.frames < 4 or given.share > 0.6 or given.overlap < 2 * ENOUGH_OVERLAP:
        return False
    lenient = replace(sample.comparison, tolerance=noise_tolerance(sample.thumbnails))
    return bool(np.mean(lenient.under(sample.poses(sample.given)).by_frame() < 0.6) > 0.55)


def _better_reading(sample: Sample, given: Agreement) -> tuple[Reading, Agreement] | None:
    """The best other reading, if it is so much better that chance does not explain it."""
    if given.share > 0.95 and given.overlap > 0.5:
        return None
    candidates = []
    for direction, axes in itertools.product(("camera-to-world", "world-to-camera"), ("opencv", "opengl")):
        reading = sample.given.with_poses(pose_direction=direction, axes=axes)
        scale, _ = best_scale(sample.comparison, sample.poses(reading), 3)
        candidates += [reading, reading.scaled(scale)] if abs(np.log(scale)) > _LEAST_SCALE_FAULT else [reading]
    tried = [(reading, sample.comparison.under(sample.poses(reading))) for reading in candidates]
    # A further change has to earn its place: a free scale always fits a little better.
    reading, found = max(tried, key=lambda each: each[1].merit * 0.93 ** len(changes(each[0], sample)))
    is_slight = changes(reading, sample) == ["scale"] and abs(np.log(reading.poses.pose_scale)) < np.log(1.8)
    return (reading, found) if changes(reading, sample) and _convincing(given, found, is_slight) else None


def _convincing(given: Agreement, found: Agreement, is_slight: bool) -> bool:
    """Floors and walls agree by chance under many wrong poses, the more so the fewer the frames."""
    if found.share < 0.6 or found.overlap < 0.5 or found.merit < 1.15 * given.merit + 0.1:
        return False
    if given.frames < 4:
        return not is_slight and given.overlap > 0.2 and given.share < 0.6 and found.share > 0.9
    if given.overlap > 0.1:
        return given.share < found.share - 0.1 and 1 - given.share > 1.8 * (1 - found.share)
    is_near_perfect = found.share > 0.97 and found.merit > 0.75 and given.frames > 5
    return is_near_perfect or (found.share > 0.8 and found.overlap > 1.5)
