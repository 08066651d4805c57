"""From a sample of a capture to findings: is it misread, do its poses drift, and can its frames tell at all?"""

from dataclasses import dataclass, replace

import numpy as np

from depthcast.check.agreement import ENOUGH_OVERLAP
from depthcast.check.changes import CONVENTIONS, changes, described, mount_offset, scale_ratio
from depthcast.check.findings import Finding, Level
from depthcast.check.fitting import Fit, Fitter
from depthcast.check.flatness import CLEARLY_FLATTER, flattening
from depthcast.check.model import Reading, Sample
from depthcast.check.search import best_reading, chance_gain, first_guesses
from depthcast.check.standing import Standing, standing_of
from depthcast.check.units import is_plausible, likely_units

_GOOD_ERROR = 0.02  # as a share of depth. A reading that leaves more is no explanation.
_HARMFUL_ERROR = 0.01  # what a small fault must add to the residuals to fail the check
_TELLING = 1.06  # a rival reading is ruled out if its residuals are this many times as large
_LARGE_LOG_FOCAL = 0.08  # more than a calibration leaves
_NO_OVERLAP = Finding("no-overlap", "The frames overlap too little to tell whether their poses are right.", "undecided")


@dataclass(frozen=True, eq=False)
class Judgement:
    findings: list[Finding]
    standing: Standing | None
    reading: Reading | None = None  # one that fits better, and is worth trying


def judge(sample: Sample, depth_unit: float, sweeps: bool) -> Judgement:
    fitter = Fitter(sample)
    standing, given = standing_of(fitter), fitter.measured(sample.given)
    is_plainly_right = standing.agreement.share > 0.97 and standing.agreement.overlap > 1
    found = best_reading(fitter, depth_unit, sweeps and not is_plainly_right)
    level = _seriousness(given, found, sample)
    if level and _is_rather_drift(fitter, standing, found):
        level = None
    if level == "fail":
        return Judgement([_misread(standing, given, found, sample, level)], standing, found.reading)
    if faults := _unexplained(standing):
        if level == "undecided":  # trying it will tell
            return Judgement([*faults, _misread(standing, given, found, sample, level)], standing, found.reading)
        return Judgement(faults, standing)
    shown: Level | None = "undecided" if level and _is_large(found.reading, sample) else level
    findings = [_misread(standing, given, found, sample, shown)] if shown else []
    if level != "undecided":
        findings += _doubts(fitter, standing, given)
    return Judgement(findings, standing, found.reading if level == "warning" else None)


def judge_one(sample: Sample, depth_unit: float) -> Judgement:
    """A single frame shows an unlikely unit, and walls that bulge."""
    reading, median_m, findings = first_guesses(sample)[0], sample.comparison.median_depth_m, [_NO_OVERLAP]
    if reading.ray_power:
        findings.insert(0, Finding("misread", f"Flat surfaces bulge, unless {described(reading, sample)}.", "fail"))
    if not is_plausible(median_m):
        unit = likely_units(reading, reading.poses.pose_scale, depth_unit, median_m)[0]
        reading = replace(reading, depth_factor=unit.depth_factor)
    return Judgement(findings, None, reading)


def _seriousness(given: Fit, found: Fit, sample: Sample) -> Level | None:
    """Walls agree by chance under many readings, and a fit absorbs some noise: more so with fewer frames."""
    reading, frames = found.reading, len(sample.thumbnails)
    if not (changed := set(changes(reading, sample))):
        return None
    bulges = "ray" in changed and flattening(sample, reading) > CLEARLY_FLATTER
    if bulges or not is_plausible(sample.comparison.median_depth_m):
        return "fail"
    if found.error > _GOOD_ERROR or found.overlap < 2 * ENOUGH_OVERLAP:
        return None
    if given.overlap < 0.25 * found.overlap:  # the given residuals are too few to compare with
        most_error = 0.007 if frames <= 7 else 0.015 if found.overlap < 2 else _GOOD_ERROR
        is_sure = frames > 3 and found.overlap > 1 and found.error < most_error
        return "fail" if is_sure and (given.overlap < 0.2 or given.error > 1.3 * found.error) else "undecided"
    gain = given.error / found.cost / chance_gain(sample, len(changed))
    is_gross = bool(changed & {*CONVENTIONS, "ray", "lens"})
    is_gross |= max(abs(np.log(scale_ratio(reading, sample))), abs(reading.log_focal)) > np.log(1.2)
    is_harmful = given.error**2 - found.error**2 > _HARMFUL_ERROR**2
    if changed >= {"mount", "focal"}:  # a camera further back with a longer lens sees nearly the same
        gain /= 1.15
    if gain > (1.15 if is_gross else 1.35 if is_harmful else 1.5 if changed == {"clock"} else 2.2):
        return "fail"
    if is_gross:
        return "undecided" if gain > 1.02 else None
    shows_faintly = changed == {"clock"} or abs(reading.log_focal) > _LARGE_LOG_FOCAL
    return "warning" if gain > (1.08 if shows_faintly else 1.3) else None


def _is_large(reading: Reading, sample: Sample) -> bool:
    """Nearby frames hardly show such a mount or lens, but it moves the depth at a camera further on."""
    arm_m, turn_deg = mount_offset(reading, sample)
    is_long = arm_m > 0.07 * sample.comparison.median_depth_m * reading.depth_factor
    return is_long or turn_deg > 5 or abs(reading.log_focal) > _LARGE_LOG_FOCAL


def _is_rather_drift(fitter: Fitter, standing: Standing, found: Fit) -> bool:
    """Over a short arc, a mount can pass for a steady drift, which has as many numbers and is commoner."""
    sample = fitter.sample
    changed = set(changes(found.reading, sample))
    if not (standing.drifts and changed & {"mount", "centre"}) or changed & {"ray", "lens"}:
        return False
    return fitter.fitted(sample.given, {"drift"}, 15).error < 1.02 * found.error


def _misread(standing: Standing, given: Fit, found: Fit, sample: Sample, level: Level) -> Finding:
    change = described(found.reading, sample)
    if standing.allowed_share is None:
        evidence = f"as given they hardly overlap, but they differ by only {found.error:.2%} of depth if {change}"
    else:
        evidence = (
            f"{standing.agreement.share:.0%} of their shared points agree as given. They typically differ by "
            f"{given.error:.2%} of depth, but by {found.error:.2%} if {change}"
        )
    opening = {
        "fail": "The views disagree",
        "warning": "The views could agree better",
        "undecided": "Another reading fits the views better, though not surely",
    }
    return Finding("misread", f"{opening[level]}: {evidence}.", level)


def _unexplained(standing: Standing) -> list[Finding]:
    for alignment, which in ((standing.near, "neighbouring frames"), (standing.far, "frames far apart in time")):
        if alignment is not None and alignment.blames_poses:
            message = (
                f"The poses drift: {which} agree on {alignment.share:.0%} of their shared points, but on "
                f"{alignment.aligned_share:.0%} once each pair is aligned on its own. No convention, scale, mounting "
                "or clock offset clearly explains that."
            )
            return [Finding("drift", message, "fail")]
    if not standing.is_far_below:
        return []
    message = (
        f"The views disagree: {standing.agreement.share:.0%} of the points that they share agree, far fewer than the "
        "depth's noise explains, and no other scale, convention, mounting, clock or lens clearly mends that. Check "
        "that each pose belongs to its depth image, that the depth is metric and undistorted, and that the scene held "
        "still."
    )
    return [Finding("disagreement", message, "fail")]


def _doubts(fitter: Fitter, standing: Standing, given: Fit) -> list[Finding]:
    """A pass means something only if a fault would have shown."""
    sample = fitter.sample
    if standing.allowed_share is None:
        return [_NO_OVERLAP]
    if standing.is_well_below:
        message = (
            f"Only {standing.agreement.share:.0%} of the shared points agree, where the depth's noise allows "
            f"{standing.allowed_share:.0%}, and no other reading does clearly better. Part of the scene may have "
            "moved or lie past the sensor's range, or the calibration may be off."
        )
        return [Finding("low-agreement", message, "undecided")]

    def is_ruled_out(rival: Reading) -> bool:
        fit = fitter.measured(rival)
        return fit.error > _TELLING * given.error or fit.overlap < 0.5 * given.overlap

    doubts = []
    if sample.has_stored_poses and not all(is_ruled_out(sample.given.scaled(factor)) for factor in (0.5, 2)):
        doubts.append("at half or twice the poses' scale")
    is_flat = flattening(sample, sample.given) < 1 / CLEARLY_FLATTER
    if not is_flat and not is_ruled_out(replace(sample.given, ray_power=sample.other_ray_power)):
        doubts.append("whether the depth is planar or runs along the ray")
    message = (
        f"The views agree, but they do so about as well {', and '.join(doubts)}. The camera moves too little, or sees "
        "too little shape, for a fault to show. Check a recording from the same source that walks around an object."
    )
    return [Finding("little-evidence", message, "undecided")] if doubts else []
