"""Which of a bag's topics hold depth, colour, intrinsics and poses."""

import posixpath
from typing import Any

from depthcast.captures.io.bags.bag import Bag
from depthcast.captures.io.bags.messages import encoding_of, is_depth
from depthcast.captures.options import Options
from depthcast.support.errors import InputError

IMAGE_TYPES = ("Image", "CompressedImage")
POSE_TYPES = ("Odometry", "PoseStamped", "PoseWithCovarianceStamped", "TransformStamped")
TF_TYPES = ("TFMessage", "tfMessage")


def named_topic(bag: Bag, topic: str, types: tuple[str, ...], flag: str) -> str:
    choices = bag.topics(*types)
    for choice in choices:
        if choice.lstrip("/") == topic.lstrip("/"):
            return choice
    raise InputError(
        f"{bag} has no {types[0]} messages on {topic}. For {flag}, it has: {', '.join(choices) or 'none'}."
    )


def image_topics(bag: Bag, options: Options) -> tuple[str, str | None]:
    """Depth that is aligned to colour is preferred, and so is what is rectified or not compressed."""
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
        aligned = [topic for topic in depths if "aligned_depth_to_color" in topic or "registered" in topic]
        depth = _sole(bag, aligned or depths, "--depth-topic")

    if options.color_topic is not None:
        return depth, named_topic(bag, options.color_topic, IMAGE_TYPES, "--color-topic")
    colors = [
        topic
        for topic, message in firsts.items()
        if topic not in (depth, *depths)
        and "depth" not in topic.lower().split("/")
        and not encoding_of(message).startswith(("mono", "8uc1"))
    ]
    if not colors:
        return depth, None
    return depth, _sole(bag, _nearest(colors, depth), "--color-topic")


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


def _sole(bag: Bag, topics: list[str], flag: str) -> str:
    """One topic, where the others are only copies of it."""
    best = min(topics, key=lambda topic: (bag.types[topic] != "Image", "_rect" not in topic))
    if len({info_topic(bag, topic) or topic for topic in topics}) > 1:
        raise InputError(f"{bag} has several topics that could serve: {', '.join(topics)}. Choose one with {flag}.")
    return best
