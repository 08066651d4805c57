"""Which of a bag's topics hold depth, colour, intrinsics and poses."""

import posixpath
import re
from typing import Any

from depthcast.captures.io.bags.bag import Bag
from depthcast.captures.io.bags.camera_info import is_rectified
from depthcast.captures.io.bags.messages import encoding_of, is_depth, loss_of
from depthcast.captures.options import Options
from depthcast.support.errors import InputError

IMAGE_TYPES = ("Image", "CompressedImage")
POSE_TYPES = ("Odometry", "PoseStamped", "PoseWithCovarianceStamped", "TransformStamped")
TF_TYPES = ("TFMessage", "tfMessage")
# What RealSense's, OpenNI's, ZED's and Azure Kinect's drivers call depth in the colour camera's view.
ALIGNED = re.compile(r"aligned_depth_to_color|registered|depth_to_rgb")
_OF_DEPTH = re.compile(r"/(depth|aligned_depth_to_\w+|depth_registered|depth_to_rgb)/")


def named_topic(bag: Bag, topic: str, types: tuple[str, ...], flag: str) -> str:
    choices = bag.topics(*types)
    for choice in choices:
        if choice.lstrip("/") == topic.lstrip("/"):
            return choice
    raise InputError(
        f"{bag} has no {types[0]} messages on {topic}. For {flag}, it has: {', '.join(choices) or 'none'}."
    )


def image_topics(bag: Bag, options: Options) -> tuple[str, str | None]:
    """Depth that is aligned to colour is preferred, then what has lost least, then what is rectified."""
    firsts: dict[str, Any] = {topic: bag.message(topic) for topic in bag.topics(*IMAGE_TYPES)}
    depths = [topic for topic, message in firsts.items() if is_depth(message, topic)]
    if options.depth_topic is not None:
        depth = named_topic(bag, options.depth_topic, IMAGE_TYPES, "--depth-topic")
    elif not depths:
        raise InputError(
            f"{bag} has no depth images (16UC1 or 32FC1). Its topics are: {', '.join(sorted(bag.types)) or 'none'}. "
            "Record the depth topic and its camera_info too."
        )
    else:
        depths = [topic for topic in depths if loss_of(firsts[topic]) < 3] or depths
        depth = _sole(bag, [topic for topic in depths if ALIGNED.search(topic)] or depths, firsts, "--depth-topic")
    if loss_of(firsts[depth]) == 3:
        raise InputError(f"{bag}!{depth} is JPEG, which ruins depth. Record it raw, or as compressedDepth.")

    if options.color_topic is not None:
        return depth, named_topic(bag, options.color_topic, IMAGE_TYPES, "--color-topic")
    colors = [
        topic
        for topic, message in firsts.items()
        if topic != depth
        and not is_depth(message, topic)
        and not _OF_DEPTH.search(f"/{topic.lower()}/")
        and not encoding_of(message).startswith(("mono", "8uc1"))
    ]
    if not colors:
        return depth, None
    colors = _nearest(colors, depth)
    # Azure Kinect also has colour in the depth camera's view, which is coarser and has black holes.
    colors = [topic for topic in colors if "rgb_to_depth" not in topic] or colors
    return depth, _sole(bag, colors, firsts, "--color-topic")


def info_topic(bag: Bag, image_topic: str) -> str | None:
    """camera_info lies beside the image, or in RealSense Viewer's info/ folder."""
    folder = image_topic
    for _ in range(2):
        folder = posixpath.dirname(folder)
        for name in ("camera_info", "info/camera_info"):
            if bag.types.get(topic := posixpath.join(folder, name)) == "CameraInfo":
                return topic
    return None


def _nearest(topics: list[str], other: str) -> list[str]:
    """Those that share the longest namespace with `other`: the same camera's, on a robot with several."""
    shared = [len(posixpath.commonprefix([topic.split("/"), other.split("/")])) for topic in topics]
    return [topic for topic, length in zip(topics, shared, strict=True) if length == max(shared)]


def _sole(bag: Bag, topics: list[str], firsts: dict[str, Any], flag: str) -> str:
    """One topic, where the others are only copies of it."""
    best = min(topics, key=lambda topic: (loss_of(firsts[topic]), not is_rectified(topic)))
    if len({info_topic(bag, topic) or re.sub(r"/(compressed\w*|zstd)$", "", topic) for topic in topics}) > 1:
        raise InputError(f"{bag} has several topics that could serve: {', '.join(topics)}. Choose one with {flag}.")
    return best
