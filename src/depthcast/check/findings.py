"""What a check has to say, and the findings that need no search."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from depthcast.check.agreement import Thumbnail
from depthcast.check.lenses import is_outside
from depthcast.check.model import Sample
from depthcast.check.units import is_plausible

Level = Literal["warning", "undecided", "fail"]


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    level: Level = "warning"


def listed(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def odd_unit(median_m: float) -> list[Finding]:
    if is_plausible(median_m):
        return []
    message = (
        f"The median depth is {median_m:.3g} m, which is unlikely for a depth camera. "
        "Depth must be in metres: for a capture, --depth-unit says what its files hold."
    )
    return [Finding("unit", message, "fail")]


def odd_centre(thumbnails: Sequence[Thumbnail]) -> list[Finding]:
    """It only warns, since a crop of a larger image can have its principal point anywhere."""
    for camera in (each.camera for each in thumbnails):
        if is_outside(camera.K[:2, 2], np.array([camera.width, camera.height])):
            message = (
                f"The principal point ({camera.K[0, 2]:.1f}, {camera.K[1, 2]:.1f}) lies far from the middle of the "
                f"{camera.width}×{camera.height} depth image, so the intrinsics seem to be for another image size. "
                "For a capture, --intrinsics fx,fy,cx,cy,width,height takes the size that they describe."
            )
            return [Finding("intrinsics", message)]
    return []


def codes(codes_m: Sequence[float]) -> Finding:
    message = (
        f"Many pixels hold exactly {listed([f'{code_m:.6g} m' for code_m in codes_m])}, however the camera turns. "
        "That is a code for no reading or the end of the sensor's range, and no surface."
    )
    return Finding("code", message, "fail")


def no_poses(poses: np.ndarray, sample: Sample) -> list[Finding]:
    if np.abs(poses - poses[0]).max() > 1e-9 or sample.comparison.under(sample.poses(sample.given)).share >= 0.97:
        return []
    message = (
        f"The capture seems to have no poses: all {len(poses)} are the same, but the depth changes. "
        "Unless the camera stood still while the scene moved, record with tracking on, or estimate the poses first."
    )
    return [Finding("no-poses", message, "fail")]


def repeats(poses: np.ndarray) -> list[Finding]:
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


def strays(poses: np.ndarray, names: Sequence[str], median_m: float) -> list[Finding]:
    far, distances_m = stray_frames(poses, median_m)
    if not len(far):
        return []
    which = listed([names[index] for index in far])
    subject = f"Frame {which} lies" if len(far) == 1 else f"Frames {which} lie at least"
    message = (
        f"{subject} {distances_m.min():,.1f} m from the others, where the median depth is {median_m:.3g} m. "
        "Tracking was probably lost there: leave such frames out."
    )
    return [Finding("strays", message)]
