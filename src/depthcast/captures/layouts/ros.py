"""ROS 1 bags, ROS 2 bags and MCAP files, from a ROS driver or from RealSense Viewer."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from depthcast.captures.io.bags.bag import Bag
from depthcast.captures.io.bags.camera_info import lens_of_info
from depthcast.captures.io.bags.messages import bag_image, is_float, size_of
from depthcast.captures.io.bags.tf import Tree, frame_name, pose_values, stamp_s, trajectory_of
from depthcast.captures.io.bags.topics import POSE_TYPES, TF_TYPES, image_topics, info_topic, named_topic
from depthcast.captures.io.entries import Entry
from depthcast.captures.io.images import Pixels, blaming, decoding
from depthcast.captures.lens import Lens
from depthcast.captures.listing import Listing, Record, check_frame_count, wants_own_poses
from depthcast.captures.options import Options
from depthcast.captures.pairing import attach_color_by_time
from depthcast.captures.poses import SAME_TIME_S, PoseReading, Trajectory
from depthcast.geometry.camera import checked_pose
from depthcast.geometry.rigid import pose_of, pose_of_values
from depthcast.support.errors import InputError

_SUFFIXES = (".bag", ".mcap", ".db3")


class _Stream:
    """The images of one topic."""

    def __init__(self, bag: Bag, topic: str) -> None:
        self.topic, self.first = topic, bag.message(topic)
        self.size, self.frame = size_of(self.first, f"{bag}!{topic}"), frame_name(self.first.header.frame_id)
        self.info_topic = info_topic(bag, topic)
        self.images: list[Pixels] = []
        self.times_s: list[float] = []
        self.infos: list[tuple[float, Any]] = []  # each with the time from which it holds

    def lenses(self, bag: Bag, times_s: list[float], warnings: list[str]) -> list[Lens] | None:
        if not self.infos:
            return None
        starts_s, infos = zip(*sorted(self.infos, key=lambda each: each[0]), strict=True)
        lenses = [lens_of_info(info, self.topic, self.size, f"{bag}!{self.info_topic}", warnings) for info in infos]
        return [lenses[max(count - 1, 0)] for count in np.searchsorted(starts_s, np.add(times_s, SAME_TIME_S)).tolist()]


class _Recording:
    """One pass over the bag, which keeps the times of the images and all of the poses."""

    def __init__(self, bag: Bag, options: Options) -> None:
        depth_topic, color_topic = image_topics(bag, options)
        check_frame_count(bag.counts[depth_topic], bag)
        streams = {topic: _Stream(bag, topic) for topic in (depth_topic, color_topic) if topic}
        self.bag, self.depth, self.color = bag, streams[depth_topic], streams.get(color_topic or "")
        self.tree = Tree(f"{bag}!/tf")
        # By topic: time x y z qx qy qz qw.
        self.poses: dict[str, list[tuple[float, ...]]] = {topic: [] for topic in _pose_topics(bag, options)}
        seen: Counter[tuple[str, int]] = Counter()
        infos = [stream.info_topic for stream in streams.values() if stream.info_topic]
        for topic, logged_ns, content in bag.scan(list(streams), [*self.poses, *bag.topics(*TF_TYPES)], infos):
            if (stream := streams.get(topic)) is not None:
                ordinal, as_color = seen[topic, logged_ns], topic != depth_topic
                seen[topic, logged_ns] += 1
                stream.images.append(bag_image(bag, topic, logged_ns, ordinal, stream.size, as_color))
                stream.times_s.append(content or logged_ns / 1e9)
            elif topic in infos:
                for stream in (each for each in streams.values() if each.info_topic == topic):
                    stream.infos.append((stamp_s(content.header, logged_ns), content))
            elif topic in self.poses:
                pose = getattr(content, "transform", None) or getattr(content.pose, "pose", content.pose)
                self.poses[topic].append((stamp_s(content.header, logged_ns), *pose_values(pose)))
            else:
                self.tree.add(content, logged_ns, static="static" in topic)


def matches(root: Entry) -> bool:
    if root.is_file():
        return root.suffix in _SUFFIXES or root.name.endswith((".db3.zstd", ".mcap.zstd"))
    return root.holds(r".*\.(bag|(mcap|db3)(\.\w+)?)") and not (root / "depth").is_folder()


def read(root: Entry, options: Options) -> Listing:
    recording = _Recording(_opened(root), options)
    bag, depth, color = recording.bag, recording.depth, recording.color
    listing = Listing(records=[], depth_unit=_depth_unit(bag, depth))
    count = len(depth.images)
    lenses = [options.intrinsics] * count if options.intrinsics else depth.lenses(bag, depth.times_s, listing.warnings)
    if lenses is None:
        raise InputError(f"{bag} has no camera_info beside {depth.topic}. Record it too, or pass --intrinsics.")
    listing.records = [
        Record(name=f"{time_s:.6f}", lens=lens, timestamp=time_s, depth=image)
        for time_s, lens, image in zip(depth.times_s, lenses, depth.images, strict=True)
    ]
    if color is not None:
        _attach_color(recording, color, listing, options)
    if wants_own_poses(options):
        listing.trajectory = _recorded_poses(recording, options, listing)
        if options.axes is None and options.body_from_camera is None and _is_link(depth.frame):
            listing.warnings.append(
                f"{depth.topic} is stamped with {depth.frame!r}, which is not named as an optical frame. It is assumed "
                "to have z forward. If it has x forward and z up, as a robot's links do, pass --axes ros."
            )
    return listing


def _is_link(frame: str) -> bool:
    """Azure Kinect's camera links are optical frames."""
    return bool(re.search(r"link|frame$", frame)) and not re.search(r"optical|(^|/|_)(rgb|depth)_camera_link$", frame)


def _attach_color(recording: _Recording, color: _Stream, listing: Listing, options: Options) -> None:
    attach_color_by_time(listing.records, color.images, np.array(color.times_s))
    times_s = [record.color_timestamp or record.timestamp or 0 for record in listing.records]
    lenses = None if options.color_intrinsics else color.lenses(recording.bag, times_s, listing.warnings)
    for record, lens in zip(listing.records, lenses or (), strict=False):
        record.color_lens = None if lens == record.lens else lens
    if not (lenses or options.color_intrinsics):
        listing.warnings.append(f"{color.topic} has no camera_info, so it is assumed to show just what depth does.")
    if options.color_from_depth is None:
        listing.color_from_depth = _color_from_depth(recording, color, listing, options)
    if not any(record.color for record in listing.records):
        listing.warnings.append(f"No image of {color.topic} is near a depth image in time, so there is no colour.")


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


def _pose_topics(bag: Bag, options: Options) -> list[str]:
    if options.pose_topic is None:
        return bag.topics(*POSE_TYPES) if wants_own_poses(options) else []
    if not wants_own_poses(options):
        raise InputError("--pose-topic names the poses, and so does --trajectory or --poses tracked. Pass one.")
    named = named_topic(bag, options.pose_topic, POSE_TYPES + TF_TYPES, "--pose-topic")
    return [named] if bag.types[named] in POSE_TYPES else []


def _depth_unit(bag: Bag, depth: _Stream) -> float:
    with decoding(f"{bag}!{depth.topic}", "an image"):
        if is_float(depth.first):
            return 1.0
    sensor = depth.topic.partition("/Depth_")[0]
    for topic in (f"{sensor}/option/Depth Units/value", f"{sensor}/option/Depth_Units/value"):
        if bag.types.get(topic) == "Float32" and 0 < (unit := float(f"{bag.message(topic).data:.6g}")) <= 1:
            return unit
    return 0.001


def _color_from_depth(recording: _Recording, color: _Stream, listing: Listing, options: Options) -> np.ndarray | None:
    bag, depth = recording.bag, recording.depth
    # RealSense Viewer gives each stream's transform from one reference.
    references = [stream.topic.removesuffix("image/data") + "tf/0" for stream in (color, depth)]
    if all(bag.types.get(topic) == "Transform" for topic in references):
        poses = pose_of_values(np.array([pose_values(bag.message(topic)) for topic in references]))
        with blaming(f"{bag}!{references[0]}"):
            color_from_reference, depth_from_reference = map(checked_pose, poses)
        return color_from_reference @ np.linalg.inv(depth_from_reference)
    if color.frame == depth.frame or re.search("aligned_depth_to_color|depth_to_rgb", depth.topic):
        return None
    if (fixed := recording.tree.fixed(color.frame, depth.frame)) is not None:
        # Where the depth image's frame is a link with other axes, so is the colour image's unless it says otherwise.
        turn = PoseReading(axes=(options.axes if _is_link(depth.frame) else None) or "opencv").stored_from_opencv
        return (turn.T if _is_link(color.frame) else np.eye(4)) @ fixed @ turn
    for topic in bag.topics("Extrinsics"):
        if topic.endswith("/depth_to_color") and depth.topic.startswith(topic.partition("/extrinsics/")[0] + "/"):
            message = bag.message(topic)
            with blaming(f"{bag}!{topic}"):
                return checked_pose(pose_of(np.reshape(message.rotation, (3, 3)).T, message.translation))
    listing.warnings.append(
        f"{bag} does not say where {color.frame} is from {depth.frame}, so colour is placed only roughly. "
        "Record /tf_static too, or pass --color-from-depth."
    )
    return None


def _recorded_poses(recording: _Recording, options: Options, listing: Listing) -> Trajectory | None:
    """From tf where the camera moves in it, and else from the one topic of poses, or the one that moves tf's root."""
    bag, tree, camera, topics = recording.bag, recording.tree, recording.depth.frame, list(recording.poses)
    world = frame_name(options.world_frame or tree.root_of(camera))
    moves_in_tf = tree.connects(world, camera) and tree.fixed(world, camera) is None
    if moves_in_tf and options.pose_topic is None:
        # A joint may move in tf, while the base that it stands on moves only in the odometry.
        topics = [
            topic for topic in topics if options.world_frame is None and _carries(tree, camera, *_frames_of(bag, topic))
        ]
    if not topics and not moves_in_tf:
        listing.why_no_poses = (
            f"In tf, {camera!r} does not move in {world!r} (the frames are: {', '.join(tree.frames()) or 'none'}). "
            "--pose-topic and --world-frame choose among a bag's poses."
        )
        return None
    if not topics:
        if options.world_frame is None and (recording.poses or re.search("base|body|link", world)):
            unused = f", and {', '.join(recording.poses)} is not used" if recording.poses else ""
            listing.warnings.append(
                f"The poses are from tf, whose root {world!r} is assumed to stand still{unused}. "
                "--pose-topic and --world-frame choose otherwise."
            )
        return tree.trajectory(world, camera, options.gap_s)
    if len(topics) > 1:
        raise InputError(f"{bag} has several topics of poses: {', '.join(topics)}. Choose with --pose-topic.")
    return _topic_poses(recording, topics[0], options, listing)


def _frames_of(bag: Bag, topic: str) -> tuple[str, str]:
    """What a topic's poses are in, and what they are of, if it says."""
    first = bag.message(topic)
    return frame_name(first.header.frame_id), frame_name(getattr(first, "child_frame_id", ""))


def _carries(tree: Tree, camera: str, parent: str, body: str) -> bool:
    return bool(body) and not tree.connects(parent, camera) and tree.fixed(tree.root_of(camera), body) is not None


def _topic_poses(recording: _Recording, topic: str, options: Options, listing: Listing) -> Trajectory:
    bag, tree, camera, samples = recording.bag, recording.tree, recording.depth.frame, recording.poses[topic]
    parent, body = _frames_of(bag, topic)
    if options.body_from_camera is None and not body:
        listing.warnings.append(
            f"{topic} does not say what its poses are of, so they were taken as the depth camera's, with z forward. "
            "If they are a body's, pass --body-from-camera."
        )
    if options.body_from_camera is not None or not body:
        return trajectory_of(samples, f"{bag}!{topic}")
    if not tree.connects(body, camera):
        raise InputError(
            f"{bag}: {topic} gives the poses of {body!r}, and tf does not say where {camera!r} is on it. "
            "Record /tf_static too, or pass --body-from-camera x,y,z,qx,qy,qz,qw."
        )
    if (body_from_camera := tree.fixed(body, camera)) is not None and options.world_frame is None:
        listing.body_from_camera = body_from_camera
        return trajectory_of(samples, f"{bag}!{topic}")
    tree.replace(parent, body, samples)
    world = frame_name(options.world_frame or parent)
    if not tree.connects(world, camera):
        raise InputError(f"{bag}: tf does not link {world!r} to {camera!r}. Pass another --world-frame.")
    return tree.trajectory(world, camera, options.gap_s)
