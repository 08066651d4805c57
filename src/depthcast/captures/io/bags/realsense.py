"""What the RealSense SDK's own recorder writes beside the images.

Up to SDK 2.57 it is a ROS 1 bag of typed messages. From 2.58 it is a .db3 file, where they are strings of `key=value;`.
"""

import re
from types import SimpleNamespace
from typing import Any

import numpy as np

from depthcast.captures.io.bags.bag import Bag
from depthcast.captures.io.bags.tf import pose_values
from depthcast.captures.io.images import decoding
from depthcast.captures.poses import nearest_in_time
from depthcast.geometry.camera import checked_pose
from depthcast.geometry.rigid import invert_pose, pose_of, pose_of_values

_KIND = "as the RealSense SDK writes it"


def stream_of(topic: str) -> re.Match[str] | None:
    return re.match(r"(?P<sensor>(?P<device>/device_\d+)/sensor_\d+)/(?P<kind>[^/]+)_\d+(?=/)", topic)


def _pairs(text: str) -> dict[str, str]:
    return dict(pair.partition("=")[::2] for pair in text.split(";"))


def _numbers(text: str) -> np.ndarray:
    return np.array(text.split(","), float)


def camera_info(message: Any, where: str) -> Any:
    """A string of intrinsics, with the fields of a CameraInfo."""
    with decoding(where, _KIND):
        said = _pairs(message.data)
        K = _numbers("{fx},0,{ppx},0,{fy},{ppy},0,0,1".format_map(said))
        size = {side: int(said[side]) for side in ("width", "height")}
        lens = {"k": K, "d": _numbers(said["coeffs"]), "r": np.zeros(9), "p": np.zeros(12)}
        roi = SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0)
        return SimpleNamespace(**size, **lens, distortion_model=said["model"], roi=roi, binning_x=0, binning_y=0)


def frame_notes(bag: Bag, image_topic: str) -> str | None:
    """The topic that has a string for each image, with the sensor's own time and the unit of depth."""
    stream = stream_of(image_topic)
    return topic if stream and bag.types.get(topic := f"{stream[0]}/image/metadata") == "String" else None


def unit_option(bag: Bag, image_topic: str) -> str | None:
    stream = stream_of(image_topic)
    names = (f"{stream['sensor']}/option/Depth{gap}Units/value" for gap in " _" if stream)
    return next((topic for topic in names if topic in bag.types), None)


def depth_units(
    notes: list[tuple[int, Any]], option: list[tuple[int, Any]], logged_ns: list[int], where: str
) -> list[float] | None:
    """The metres in a unit of each image: what its notes say, or else the option's value when it was logged."""
    with decoding(where, _KIND):
        stated = [(at_ns, unit) for at_ns, note in notes if (unit := _pairs(note.data).get("depth_units"))]
        if not (stated := stated or [(at_ns, value.data) for at_ns, value in option]):
            return None
        units = [float(f"{float(unit):.6g}") for _, unit in stated]
        if not all(0 < unit <= 1 for unit in units):
            raise ValueError(f"its unit of depth is {min(units):g} to {max(units):g} m")
    counts = np.searchsorted([at_ns for at_ns, _ in stated], logged_ns, side="right")
    return [units[max(count - 1, 0)] for count in counts.tolist()]


def exposure_times_s(
    color_notes: list[tuple[int, Any]], depth_notes: list[tuple[int, Any]], depth_times_s: list[float], where: str
) -> np.ndarray | None:
    """Of the colour images, on the clock of depth's headers. A .db3 file's headers say only when an image arrived."""
    with decoding(where, _KIND):
        color, depth = ([_pairs(note.data) for _, note in notes] for notes in (color_notes, depth_notes))
        if len({said.get("timestamp_domain") for said in color + depth}) > 1:
            return None
        color_s, depth_s = (np.array([said["timestamp"] for said in each], float) / 1e3 for each in (color, depth))
    return color_s + (depth_times_s - depth_s)[nearest_in_time(depth_s, color_s, np.inf)]


def color_from_depth(bag: Bag, color_topic: str, depth_topic: str) -> np.ndarray | None:
    """Each stream has its transform from a numbered reference."""
    color, depth = stream_of(color_topic), stream_of(depth_topic)
    if not (color and depth):
        return None
    for topic in bag.topics("Transform", "String"):
        if topic.startswith(f"{color[0]}/tf/") and (twin := topic.replace(color[0], depth[0])) in bag.types:
            return _from_reference(bag, topic) @ invert_pose(_from_reference(bag, twin))
    return None


def _from_reference(bag: Bag, topic: str) -> np.ndarray:
    message = bag.message(topic)
    with decoding(f"{bag}!{topic}", _KIND):
        if bag.types[topic] == "Transform":
            return checked_pose(pose_of_values(np.array(pose_values(message))))
        said = _pairs(message.data)
        return checked_pose(pose_of(_numbers(said["rotation"]).reshape(3, 3).T, _numbers(said["translation"])))
