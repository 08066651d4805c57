"""A camera's poses, from a bag's tf tree or from a topic of poses."""

import re

import numpy as np

from depthcast.captures.io.bags.bag import Bag
from depthcast.captures.io.bags.cameras import Imager
from depthcast.captures.io.bags.recording import Recording
from depthcast.captures.io.bags.robots import Robot
from depthcast.captures.io.bags.tf import Tree, frame_name, trajectory_of
from depthcast.captures.listing import Z_UP, Listing
from depthcast.captures.options import Options
from depthcast.captures.poses import PoseReading, Trajectory, is_tracked
from depthcast.support.errors import InputError

_LEVEL_WORLD = re.compile(r"(^|[/_])(map|odom|world)(_combined|_enu|_frame)?$")  # REP 103 and 105 give these z up
_AT_THE_CAMERA_M = 0.1


def place(listing: Listing, recording: Recording, robot: Robot, depth: Imager, main: str, options: Options) -> None:
    """Give the listing its trajectory. `main` is the frame of a rig's first camera, or else the camera's own."""
    if robot.rivals:
        raise InputError(
            f"{recording.bag} has a tf tree for each of several robots, and {depth.topic} is in none of their "
            f"namespaces. Choose with --pose-topic: {', '.join(f'{each}tf' for each in sorted({*robot.rivals}))}."
        )
    found = _recorded_poses(listing, recording, robot, depth.frame, main, options)
    if found is None:
        return
    listing.trajectory, world = found
    stated = listing.body_from_camera if options.body_from_camera is None else options.body_from_camera
    mount = np.eye(4) if stated is None else stated
    poses = listing.trajectory.poses[is_tracked(listing.trajectory.poses)] @ mount
    # Visual odometry calls its first frame the world, however the camera was held.
    if _LEVEL_WORLD.search(world) and len(poses) and np.linalg.norm(poses[0, :3, 3]) > _AT_THE_CAMERA_M:
        listing.up = Z_UP
    if options.body_from_camera is not None:
        return
    if options.axes is None and depth.is_link:
        listing.axes = depth.axes(poses) if _LEVEL_WORLD.search(world) and len(poses) else "opencv"
        taken, other = ("x", "opencv") if listing.axes == "ros" else ("z", "ros")
        listing.warnings.append(
            f"{depth.topic} is stamped with {depth.frame!r}, which is not named as an optical frame. It is taken to "
            f"have {taken} forward. If it has not, pass --axes {other}."
        )
    if not np.array_equal(baseline := depth.frame_from_camera, np.eye(4)):
        turn = PoseReading(axes=options.axes or listing.axes).stored_from_opencv
        listing.body_from_camera = mount @ turn @ baseline @ turn.T


def _recorded_poses(
    listing: Listing, recording: Recording, robot: Robot, camera: str, main: str, options: Options
) -> tuple[Trajectory, str] | None:
    """From tf where the camera moves in it, and else from the one topic of poses, or the one that moves tf's root.

    The frame that they are in comes with them.
    """
    bag, tree = recording.bag, robot.tree
    topics = own = [topic for topic in recording.poses if options.pose_topic or robot.owns(topic)]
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
        if options.world_frame is None and (own or re.search("base|body|link", world)):
            unused = f", and {', '.join(own)} is not used" if own else ""
            listing.warnings.append(
                f"The poses are from tf, whose root {world!r} is assumed to stand still{unused}. "
                "--pose-topic and --world-frame choose otherwise."
            )
        return tree.trajectory(world, camera, options.gap_s, listing.warnings), world
    if len(topics) > 1:
        raise InputError(f"{bag} has several topics of poses: {', '.join(topics)}. Choose with --pose-topic.")
    return _topic_poses(listing, recording, topics[0], tree, camera, main, options)


def _frames_of(bag: Bag, topic: str) -> tuple[str, str]:
    """What a topic's poses are in, and what they are of, if it says."""
    first = bag.message(topic)
    return frame_name(first.header.frame_id), frame_name(getattr(first, "child_frame_id", ""))


def _carries(tree: Tree, camera: str, parent: str, body: str) -> bool:
    return bool(body) and not tree.connects(parent, camera) and tree.fixed(tree.root_of(camera), body) is not None


def _topic_poses(
    listing: Listing, recording: Recording, topic: str, tree: Tree, camera: str, main: str, options: Options
) -> tuple[Trajectory, str]:
    bag, samples = recording.bag, recording.poses[topic]
    (parent, body), as_stated = _frames_of(bag, topic), trajectory_of(samples, f"{bag}!{topic}")
    if options.body_from_camera is not None:
        return as_stated, parent
    if not body:
        body = main
        listing.warnings.append(
            f"{topic} does not say what its poses are of, so they were taken as those of {main!r}, with z forward. "
            "If they are a body's, pass --body-from-camera."
        )
    if not tree.connects(body, camera):
        raise InputError(
            f"{bag}: {topic} gives the poses of {body!r}, and tf does not say where {camera!r} is on it. "
            "Record /tf_static too, or pass --body-from-camera x,y,z,qx,qy,qz,qw."
        )
    is_corrected = tree.fixed(tree.root_of(parent), parent) is None
    world = frame_name(options.world_frame or (tree.root_of(parent) if is_corrected else parent))
    if (body_from_camera := tree.fixed(body, camera)) is not None and world == parent:
        listing.body_from_camera = None if body == camera else body_from_camera
        return as_stated, world
    tree = tree.with_link(parent, body, samples)
    if not tree.connects(world, camera):
        raise InputError(f"{bag}: tf does not link {world!r} to {camera!r}. Pass another --world-frame.")
    return tree.trajectory(world, camera, options.gap_s, listing.warnings), world
