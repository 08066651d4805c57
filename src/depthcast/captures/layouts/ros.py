"""ROS 1 bags, ROS 2 bags and MCAP files, from a ROS driver or from the RealSense SDK."""

from pathlib import Path

import numpy as np

from depthcast.captures.io.bags import realsense
from depthcast.captures.io.bags.bag import Bag
from depthcast.captures.io.bags.cameras import color_from_depth
from depthcast.captures.io.bags.messages import depth_unit_of
from depthcast.captures.io.bags.placing import place
from depthcast.captures.io.bags.recording import Recording, Stream
from depthcast.captures.io.bags.robots import Robot, robot_of
from depthcast.captures.io.bags.topics import (
    IMAGE_TYPES,
    POSE_TYPES,
    TF_TYPES,
    ImageTopics,
    camera_name,
    named_topic,
    sensor_names,
)
from depthcast.captures.io.entries import Entry
from depthcast.captures.io.images import blaming
from depthcast.captures.listing import Listing, Record, check_frame_count, wants_own_poses
from depthcast.captures.options import Options
from depthcast.captures.pairing import attach_color_by_time
from depthcast.geometry.camera import checked_pose
from depthcast.geometry.rigid import pose_of, turn_rad
from depthcast.support.errors import InputError

_SUFFIXES = (".bag", ".mcap", ".db3")
_ONE_HOUSING_M, _ONE_HOUSING_RAD = 0.3, np.radians(20)  # between the depth and the colour of one camera, at most


def matches(root: Entry) -> bool:
    if root.is_file():
        return root.suffix in _SUFFIXES or root.name.endswith((".db3.zstd", ".mcap.zstd"))
    return root.holds(r".*\.(bag|(mcap|db3)(\.\w+)?)") and not (root / "depth").is_folder()


def read(root: Entry, options: Options) -> Listing | dict[str, Listing]:
    bag = _opened(root)
    topics = ImageTopics(bag)
    depth_topics = topics.chosen_depths(options.depth_topic)
    check_frame_count(sum(bag.counts[topic] for topic in depth_topics), bag)
    colors = _named_colors(bag, depth_topics, options) or [topics.possible_colors(topic) for topic in depth_topics]
    image_topics = list(dict.fromkeys([*depth_topics, *(topic for each in colors for topic in each)]))
    recording = Recording(bag, image_topics, _pose_topics(bag, options))
    depths = [recording.streams[topic] for topic in depth_topics]
    images = bag.topics(*IMAGE_TYPES)
    robot = robot_of(recording.trees, depths[0].topic, depths[0].frame, options.pose_topic, images, f"{bag}!tf")
    _require_one_body(depths, robot, options)

    listings = []
    for depth, possible in zip(depths, colors, strict=True):
        listing = _depth_listing(recording, depth, options)
        if wants_own_poses(options):
            place(listing, recording, robot, depth.imager, depths[0].frame, options)
        own = [each for each in possible if options.color_topic or _is_own(recording.streams[each], depth, robot)]
        if own:
            color = recording.streams[topics.sole(own, "--color-topic")]
            _attach_color(listing, recording, color, depth, robot, options)
        elif topics.colors and not options.color_topic:
            listing.warnings.append(
                f"{depth.topic} has no colour: neither the names nor tf show {', '.join(topics.colors)} to be of its "
                "camera. --color-topic says otherwise."
            )
        listings.append(listing)
    return listings[0] if len(listings) == 1 else dict(zip(sensor_names(depth_topics), listings, strict=True))


def _opened(root: Entry) -> Bag:
    if not root.on_disk:
        raise InputError(f"{root} holds a ROS bag, which cannot be read inside an archive. Unpack it first.")
    if root.suffix == ".zstd":
        if not root.first("../metadata.yaml"):
            raise InputError(f"{root} is compressed, and has no metadata.yaml beside it. Unpack it with `zstd -d`.")
        root = root.parent
    files = [root] if root.is_file() or (root / "metadata.yaml").is_file() else root.files(_SUFFIXES)
    if len({file.stem.rstrip("0123456789") + file.suffix for file in files}) != 1:
        raise InputError(f"{root} holds no bag that can be read, or several. Pass one file, or one ROS 2 bag's folder.")
    if odd := [file for file in files if file.is_file() and not file.name.endswith(_SUFFIXES)]:
        raise InputError(f"{odd[0]} has its extension in capitals, which rosbags does not read. Rename it.")
    return Bag([Path(file.path) for file in files], str(root))


def _named_colors(bag: Bag, depth_topics: list[str], options: Options) -> list[list[str]]:
    """For each depth topic, one or none."""
    if options.color_topic is not None and len(options.color_topic) != len(depth_topics):
        raise InputError(
            f"--color-topic names {len(options.color_topic)} topics for {len(depth_topics)} of depth. Name one for "
            "each, in their order, with `none` for a camera that has no colour."
        )
    return [
        [] if topic.lower() == "none" else [named_topic(bag, topic, IMAGE_TYPES, "--color-topic")]
        for topic in options.color_topic or ()
    ]


def _pose_topics(bag: Bag, options: Options) -> list[str]:
    if options.pose_topic is None:
        return bag.topics(*POSE_TYPES) if wants_own_poses(options) else []
    if not wants_own_poses(options):
        raise InputError("--pose-topic names the poses, and so does --trajectory or --poses tracked. Pass one.")
    named = named_topic(bag, options.pose_topic, POSE_TYPES + TF_TYPES, "--pose-topic")
    return [named] if bag.types[named] in POSE_TYPES else []


def _require_one_body(depths: list[Stream], robot: Robot, options: Options) -> None:
    for index, depth in enumerate(depths[1:], 1):
        if not robot.owns(depth.topic):
            raise InputError(f"{depth} is on another robot than {depths[0].topic}. Read one robot at a time.")
        is_placed = robot.tree.connects(depths[0].frame, depth.frame)
        if wants_own_poses(options) and (not is_placed or depth.frame in [each.frame for each in depths[:index]]):
            raise InputError(
                f"{depth} is stamped with {depth.frame!r}, and tf does not give that a place of its own beside "
                f"{depths[0].topic}. Record /tf_static too, with a frame for each camera."
            )


def _depth_listing(recording: Recording, depth: Stream, options: Options) -> Listing:
    count, listing = len(depth.times_s), Listing(records=[])
    lenses = [options.intrinsics] * count if options.intrinsics else depth.lenses(depth.times_s, listing.warnings)
    if lenses is None:
        raise InputError(f"{depth.bag} has no camera_info beside {depth.topic}. Record it too, or pass --intrinsics.")
    usual = depth_unit_of(depth.first, depth)
    units = (recording.depth_units(depth) if usual < 1 and not options.depth_unit else None) or [usual] * count
    listing.depth_unit = units[0]
    for time_s, lens, image, unit in zip(depth.times_s, lenses, depth.images(as_color=False), units, strict=True):
        listing.records.append(Record(name=f"{time_s:.6f}", lens=lens, timestamp=time_s, depth=image, depth_unit=unit))
    return listing


def _is_own(color: Stream, depth: Stream, robot: Robot) -> bool:
    """tf decides where it tells the two frames apart, and otherwise the names do."""
    is_named_alike = camera_name(color.topic) == camera_name(depth.topic)
    if not is_named_alike and not robot.owns(color.topic):
        return False
    if color.frame == depth.frame or (fixed := robot.tree.fixed(color.frame, depth.frame)) is None:
        return is_named_alike or color.frame == depth.frame != ""
    have_other_axes = color.imager.is_link != depth.imager.is_link
    looks_along = is_named_alike if have_other_axes else turn_rad(fixed, np.eye(4)) < _ONE_HOUSING_RAD
    return bool(looks_along and np.linalg.norm(fixed[:3, 3]) < _ONE_HOUSING_M)


def _attach_color(
    listing: Listing, recording: Recording, color: Stream, depth: Stream, robot: Robot, options: Options
) -> None:
    attach_color_by_time(listing.records, color.images(as_color=True), recording.color_times_s(color, depth))
    times_s = [record.color_timestamp or record.timestamp or 0 for record in listing.records]
    lenses = None if options.color_intrinsics else color.lenses(times_s, listing.warnings)
    for record, lens in zip(listing.records, lenses or (), strict=False):
        record.color_lens = None if lens == record.lens else lens
    if not (lenses or options.color_intrinsics):
        listing.warnings.append(f"{color.topic} has no camera_info, so it is assumed to show just what depth does.")
    if options.color_from_depth is None:
        if (pose := _color_from_depth(color, depth, robot, options.axes or listing.axes)) is None:
            listing.warnings.append(
                f"{depth.bag} does not say where {color.frame} is from {depth.frame}, so colour is placed only "
                "roughly. Record /tf_static too, or pass --color-from-depth."
            )
        elif not np.allclose(pose, np.eye(4), rtol=0, atol=1e-12):
            listing.color_from_depth = pose
    if not any(record.color for record in listing.records):
        listing.warnings.append(f"No image of {color.topic} is near a depth image in time, so there is no colour.")


def _color_from_depth(color: Stream, depth: Stream, robot: Robot, axes: str) -> np.ndarray | None:
    bag = depth.bag
    if (pose := realsense.color_from_depth(bag, color.topic, depth.topic)) is not None:
        return pose
    if (pose := color_from_depth(color.imager, depth.imager, robot.tree, axes)) is not None:
        return pose
    for topic in bag.topics("Extrinsics"):  # of RealSense's ROS driver
        if topic.endswith("/depth_to_color") and depth.topic.startswith(topic.partition("/extrinsics/")[0] + "/"):
            message = bag.message(topic)
            with blaming(f"{bag}!{topic}"):
                return checked_pose(pose_of(np.reshape(message.rotation, (3, 3)).T, message.translation))
    return None
