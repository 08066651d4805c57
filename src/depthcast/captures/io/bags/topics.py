"""Which of a bag's topics hold depth, colour and intrinsics."""

import posixpath
import re
from typing import Any

from depthcast.captures.io.bags import realsense
from depthcast.captures.io.bags.bag import Bag
from depthcast.captures.io.bags.camera_info import is_rectified
from depthcast.captures.io.bags.messages import encoding_of, is_depth, loss_of
from depthcast.support.errors import InputError

IMAGE_TYPES = ("Image", "CompressedImage")
POSE_TYPES = ("Odometry", "PoseStamped", "PoseWithCovarianceStamped", "TransformStamped")
TF_TYPES = ("TFMessage", "tfMessage")
# What RealSense's, OpenNI's, ZED's and Azure Kinect's drivers call depth in the colour camera's view.
_ALIGNED = re.compile(r"aligned_depth_to_color|registered|depth_to_rgb")
_OF_DEPTH = re.compile(r"/(depth|aligned_depth_to_\w+|depth_registered|depth_to_rgb)/")
# Words that say what an image holds, and not which camera took it.
_OF_ANY_CAMERA = re.compile(
    r"|aligned|to|registered|depth|stereo|colou?r|rgb|camera|cam|image|img|raw|rect(ified)?|undistorted|preview|data"
    r"|compressed(depth)?|zstd|theora"
)


def named_topic(bag: Bag, topic: str, types: tuple[str, ...], flag: str) -> str:
    choices = bag.topics(*types)
    for choice in choices:
        if choice.lstrip("/") == topic.lstrip("/"):
            return choice
    raise InputError(
        f"{bag} has no {types[0]} messages on {topic}. For {flag}, it has: {', '.join(choices) or 'none'}."
    )


def camera_name(topic: str) -> str:
    """What the topics of one camera have in common: /front/depth/image_raw and /front_rgb/image give "front"."""
    if stream := realsense.stream_of(topic):
        return stream["device"].lstrip("/")
    words = re.split(r"[/_]", re.sub(r"/image\w*(/.*)?$", "", topic.lower()))
    return "_".join(word for word in words if not _OF_ANY_CAMERA.fullmatch(word))


def sensor_names(depth_topics: list[str]) -> list[str]:
    """Of the cameras of a rig: "front" and "rear", or else their whole topics."""
    names = [camera_name(topic) for topic in depth_topics]
    if all(names) and len({*names}) == len(names):
        return names
    return [topic.strip("/").replace("/", "-") for topic in depth_topics]


def info_topic(bag: Bag, image_topic: str) -> str | None:
    """camera_info lies beside the image, or in a folder that the RealSense SDK has for the stream."""
    folder, stream = posixpath.dirname(image_topic), realsense.stream_of(image_topic)
    if stream and bag.types.get(topic := f"{stream[0]}/camera_info") == "String":
        return topic
    folders = (folder, posixpath.dirname(folder))
    topics = (posixpath.join(each, name) for each in folders for name in ("camera_info", "info/camera_info"))
    return next((topic for topic in topics if bag.types.get(topic) == "CameraInfo"), None)


class ImageTopics:
    def __init__(self, bag: Bag) -> None:
        self._bag = bag
        self._firsts: dict[str, Any] = {topic: bag.message(topic) for topic in bag.topics(*IMAGE_TYPES)}
        self.depths = [topic for topic, message in self._firsts.items() if is_depth(message, topic)]
        self.colors = [
            topic
            for topic, message in self._firsts.items()
            if topic not in self.depths
            and not _OF_DEPTH.search(f"/{topic.lower()}/")
            and not encoding_of(message).startswith(("mono", "8uc1"))
            and ((stream := realsense.stream_of(topic)) is None or stream["kind"] == "Color")
        ]

    def chosen_depths(self, named: tuple[str, ...] | None) -> list[str]:
        """Depth that is aligned to colour is preferred, then what has lost least, then what is rectified."""
        bag = self._bag
        if named is not None:
            chosen = list(dict.fromkeys(named_topic(bag, topic, IMAGE_TYPES, "--depth-topic") for topic in named))
        elif not self.depths:
            raise InputError(
                f"{bag} has no depth images (16UC1 or 32FC1). Its topics are: "
                f"{', '.join(sorted(bag.types)) or 'none'}. Record the depth topic and its camera_info too."
            )
        else:
            depths = [topic for topic in self.depths if loss_of(self._firsts[topic]) < 3] or self.depths
            depths = [topic for topic in depths if _ALIGNED.search(topic)] or depths
            chosen = [self.sole(depths, "--depth-topic, or repeat it for each camera of a rig")]
        for topic in chosen:
            if loss_of(self._firsts[topic]) == 3:
                raise InputError(f"{bag}!{topic} is JPEG, which ruins depth. Record it raw, or as compressedDepth.")
        return chosen

    def possible_colors(self, depth: str) -> list[str]:
        """Those that are named as of its camera, or else those that are not named as of another depth topic's."""
        colors = [topic for topic in self.colors if topic != depth]
        # Azure Kinect also has colour in the depth camera's view, which is coarser and has black holes.
        colors = [topic for topic in colors if "rgb_to_depth" not in topic] or colors
        alike = [topic for topic in self.depths if camera_name(topic) == camera_name(depth)]
        own = [topic for topic in colors if camera_name(topic) == camera_name(depth)]
        own = [topic for topic in own if depth in _nearest([depth, *alike], topic)]
        taken = {camera_name(topic) for topic in self.depths}
        return _nearest(own, depth) or [topic for topic in colors if camera_name(topic) not in taken]

    def sole(self, topics: list[str], how_to_choose: str) -> str:
        """One topic, where the others are only copies of it."""
        if len({info_topic(self._bag, topic) or re.sub(r"/(compressed\w*|zstd)$", "", topic) for topic in topics}) > 1:
            raise InputError(
                f"{self._bag} has several topics that could serve: {', '.join(topics)}. "
                f"Choose one with {how_to_choose}."
            )
        return min(topics, key=lambda topic: (loss_of(self._firsts[topic]), not is_rectified(topic)))


def _nearest(topics: list[str], other: str) -> list[str]:
    """Those that share the longest namespace with `other`."""
    shared = [len(posixpath.commonprefix([topic.split("/"), other.split("/")])) for topic in topics]
    return [topic for topic, length in zip(topics, shared, strict=True) if length == max(shared)]
