"""Find what is wrong with a set of posed depth images. `quick_warnings` runs in every fit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from depthcast.captures.check.agreement import Agreement, Comparison, Thumbnail, thumbnail
from depthcast.captures.check.poses import Reading, better_reading
from depthcast.geometry.frame import Frame
from depthcast.geometry.sampling import evenly

PLAUSIBLE_MEDIAN_M = (0.02, 300.0)
# With less overlap than this, the share of points that agree says little.
ENOUGH_OVERLAP = 0.3
_QUICK_FRAMES = 8


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    fails: bool = False


@dataclass(frozen=True, eq=False)
class Diagnosis:
    findings: list[Finding]
    compared: list[int]  # the frames that `agreement` is about
    agreement: Agreement | None = None  # None with fewer than two frames
    reading: Reading | None = None  # of the poses, where one fits better
    median_depth_m: float | None = None


def quick_warnings(frames: Sequence[Frame]) -> list[str]:
    """What looks wrong with the frames of a fit. A few of them are compared, on a few hundred points each."""
    usable = [(index, frame, frame.depth) for index, frame in enumerate(frames) if frame.depth is not None]
    if not usable:
        return []
    poses = np.stack([frame.camera.world_from_camera for _, frame, _ in usable])
    names = [frame.name or str(index) for index, frame, _ in usable]
    picks = evenly(np.arange(len(usable)), _QUICK_FRAMES)
    thumbnails = {pick: thumbnail(usable[pick][2], usable[pick][1].camera) for pick in picks}
    return [
        finding.message + (" `depthcast check` names the option that mends it." if finding.kind == "poses" else "")
        for finding in diagnose(poses, names, thumbnails).findings
    ]


def diagnose(poses: np.ndarray, names: Sequence[str], thumbnails: dict[int, Thumbnail]) -> Diagnosis:
    """Judge all (N, 4, 4) poses, with the depth of some frames, which `thumbnails` holds by index and in order."""
    compared = [index for index, each in thumbnails.items() if each.depth_m.any()]
    if not compared:
        return Diagnosis([], [])
    comparison = Comparison([thumbnails[index] for index in compared])
    median_m = comparison.median_depth_m
    findings = _unit(median_m)
    if len(compared) < 2:
        return Diagnosis(findings, compared, median_depth_m=median_m)

    given, reading = comparison.under(poses[compared])[0], None
    if np.abs(poses - poses[0]).max() < 1e-9 and given.share < 0.97:
        message = (
            f"The capture seems to have no poses: all {len(poses)} are the same, but the depth changes. "
            "Record with tracking on, or estimate the poses first."
        )
        return Diagnosis([*findings, Finding("no-poses", message, fails=True)], compared, given, None, median_m)
    if better := better_reading(comparison, poses[compared], given):
        reading = better[0]
        findings.append(Finding("poses", _misread(given, *better), fails=True))
        poses = reading.applied(poses)
    elif len(compared) >= 4 and given.overlap > 2 * ENOUGH_OVERLAP and given.share < 0.3 and given.gross_share > 0.55:
        message = (
            f"The views disagree: {given.share:.0%} of the points that they share agree, and no other scale, pose "
            "direction or axes mend that. Check the intrinsics, and that each pose belongs to its depth image."
        )
        findings.append(Finding("disagreement", message, fails=True))
    findings += _repeats(poses) + _strays(poses, names, median_m)
    return Diagnosis(findings, compared, given, reading, median_m)


def listed(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _unit(median_m: float) -> list[Finding]:
    if PLAUSIBLE_MEDIAN_M[0] <= median_m <= PLAUSIBLE_MEDIAN_M[1]:
        return []
    message = (
        f"The median depth is {median_m:.3g} m, which is unlikely for a depth camera. "
        "Depth must be in metres: for a capture, --depth-unit says what its files hold."
    )
    return [Finding("unit", message, fails=True)]


def _misread(given: Agreement, reading: Reading, found: Agreement) -> str:
    changes = []
    if reading.invert:
        changes.append("each pose is inverted (world-to-camera taken for camera-to-world)")
    if reading.flip_axes:
        changes.append("the cameras' y and z axes are negated (OpenGL and OpenCV axes mixed up)")
    if reading.scale != 1:
        changes.append(f"the translations are multiplied by {reading.scale:.3g} (poses at another scale than depth)")
    now = f"{given.share:.0%} of their shared points agree" if given.overlap > 0.1 else "they hardly overlap"
    return f"The views disagree: as given {now}, but {found.share:.0%} agree if {' and '.join(changes)}."


def _repeats(poses: np.ndarray) -> list[Finding]:
    distinct = len(np.unique(poses.reshape(-1, 16).round(9), axis=0))
    if 2 * distinct > len(poses):
        return []
    message = (
        f"{len(poses) - distinct} of the {len(poses)} frames repeat another's pose exactly. "
        "They cost time and show nothing new: leave them out."
    )
    return [Finding("repeats", message)]


def stray_frames(poses: np.ndarray, median_depth_m: float) -> tuple[np.ndarray, np.ndarray]:
    """The frames that a wide gap parts from most of the others, and their distances from the middle."""
    centres_m = poses[:, :3, 3]
    middle = np.linalg.norm(centres_m - np.median(centres_m, axis=0), axis=1).argmin()
    distances_m = np.linalg.norm(centres_m - centres_m[middle], axis=1)
    ordered_m = np.sort(distances_m)[(len(poses) - 1) // 2 :]
    gaps = np.flatnonzero(ordered_m[1:] > 5 * ordered_m[:-1] + 30 * median_depth_m)
    strays = np.flatnonzero(distances_m > (ordered_m[gaps[0]] if len(gaps) else np.inf))
    return strays, distances_m[strays]


def _strays(poses: np.ndarray, names: Sequence[str], median_m: float) -> list[Finding]:
    strays, distances_m = stray_frames(poses, median_m)
    if not len(strays):
        return []
    which = listed([names[index] for index in strays])
    subject = f"Frame {which} lies" if len(strays) == 1 else f"Frames {which} lie at least"
    message = (
        f"{subject} {distances_m.min():,.1f} m from the others, where the median depth is {median_m:.3g} m. "
        "Tracking was probably lost there: leave such frames out."
    )
    return [Finding("strays", message)]
