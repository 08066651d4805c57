"""How a reading differs from the one that a capture was loaded with: by name, and in words."""

import numpy as np

from depthcast.captures.poses import AXES_NAMES
from depthcast.check.model import Reading, Sample
from depthcast.geometry.rigid import turn_rad

CONVENTIONS = ("pose_direction", "quaternion_order", "axes")
_WAYS = {"r": "right", "l": "left", "d": "down", "u": "up", "f": "forward", "b": "back"}
_KNOWN_AXES = {"opencv": "OpenCV's", "opengl": "OpenGL's", "ros": "a robot's", "ned": "NED"}


def changes(reading: Reading, sample: Sample) -> list[str]:
    poses, given = reading.poses, sample.given.poses
    changed = {name: getattr(poses, name) != getattr(given, name) for name in CONVENTIONS} | {
        "scale": poses.pose_scale != given.pose_scale or reading.depth_factor != 1,
        "mount": not np.array_equal(poses.mount, given.mount),
        "clock": bool(reading.clock_s),
        "ray": bool(reading.ray_power),
        "lens": reading.lens is not None,
        "focal": bool(reading.log_focal),
        "centre": bool(reading.centre.any()),
    }
    return [name for name, is_changed in changed.items() if is_changed]


def scale_ratio(reading: Reading, sample: Sample) -> float:
    """The factor on the poses' translations that has the reading's effect on the geometry."""
    return reading.poses.pose_scale / sample.given.poses.pose_scale / reading.depth_factor


def mount_offset(reading: Reading, sample: Sample) -> tuple[float, float]:
    """From the given mount, in metres and degrees."""
    given, mount = sample.given.poses.mount, reading.poses.mount
    return float(np.linalg.norm((mount - given)[:3, 3])), float(np.degrees(turn_rad(given, mount)))


def described(reading: Reading, sample: Sample) -> str:
    """It goes on from "the views agree if"."""
    return ", and ".join(_described(change, reading, sample) for change in changes(reading, sample))


def _described(change: str, reading: Reading, sample: Sample) -> str:
    poses = reading.poses
    match change:
        case "pose_direction":
            return "each pose is inverted (world-to-camera and camera-to-world mixed up)"
        case "quaternion_order":
            return f"the quaternions are in the order {poses.quaternion_order}"
        case "axes" if {poses.axes, sample.given.poses.axes} == {"opencv", "opengl"}:
            return "the cameras' y and z axes are negated (OpenGL and OpenCV axes mixed up)"
        case "axes":
            x, y, z = (_WAYS[letter] for letter in AXES_NAMES.get(poses.axes, poses.axes))
            known = f" ({_KNOWN_AXES[poses.axes]} axes)" if poses.axes in _KNOWN_AXES else ""
            return f"the cameras' x points {x}, y {y} and z {z}{known}"
        case "scale" if reading.depth_factor == 1:
            ratio = scale_ratio(reading, sample)
            return f"the translations are multiplied by {ratio:.3g} (poses at another scale than depth)"
        case "scale":
            ratio = poses.pose_scale / sample.given.poses.pose_scale
            also = f" and the translations by {ratio:.3g}" if ratio != 1 else ""
            return f"the depth is multiplied by {reading.depth_factor:.3g}{also} (another unit)"
        case "mount":
            where = "{:.2f} m and {:.1f}°".format(*mount_offset(reading, sample))
            return f"the camera sits at an offset of {where} from what was tracked (a tracker mounted beside it)"
        case "clock":
            return f"{reading.clock_s:.3f} s is added to the poses' times (a clock offset)"
        case "ray":
            return "the depth is " + (
                "distance along each ray" if reading.ray_power > 0 else "planar, not along the ray"
            )
        case "lens":
            return "the intrinsics are for another image size or orientation"
        case "focal":
            return f"the focal length is {np.exp(reading.log_focal):.3g} times as long"
    return "the principal point is at ({:.1f}, {:.1f})".format(*sample.lens(reading)[2:])
