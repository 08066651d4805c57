"""One pass over a bag, which keeps the times of the images and all of the poses."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from depthcast.captures.io.bags import realsense
from depthcast.captures.io.bags.bag import Bag
from depthcast.captures.io.bags.camera_info import lens_of_info
from depthcast.captures.io.bags.cameras import Imager
from depthcast.captures.io.bags.messages import bag_image, size_of
from depthcast.captures.io.bags.robots import namespace_of
from depthcast.captures.io.bags.tf import Tree, frame_name, pose_values, stamp_s
from depthcast.captures.io.bags.topics import TF_TYPES, info_topic
from depthcast.captures.io.images import Pixels
from depthcast.captures.lens import Lens
from depthcast.captures.poses import SAME_TIME_S


class Stream:
    """The images of one topic."""

    def __init__(self, bag: Bag, topic: str) -> None:
        self.bag, self.topic, self.first = bag, topic, bag.message(topic)
        self.frame, self.info_topic = frame_name(self.first.header.frame_id), info_topic(bag, topic)
        self.times_s: list[float] = []
        self.logged_ns: list[int] = []
        self.infos: list[tuple[float, Any]] = []  # each with the time from which it holds

    def __str__(self) -> str:
        return f"{self.bag}!{self.topic}"

    @property
    def imager(self) -> Imager:
        return Imager(self.topic, self.frame, self.infos[0][1] if self.infos else None)

    def images(self, as_color: bool) -> list[Pixels]:
        size, images, seen = size_of(self.first, self), [], Counter[int]()
        for logged_ns in self.logged_ns:
            images.append(bag_image(self.bag, self.topic, logged_ns, seen[logged_ns], size, as_color))
            seen[logged_ns] += 1
        return images

    def lenses(self, times_s: list[float], warnings: list[str]) -> list[Lens] | None:
        if not self.infos:
            return None
        starts_s, infos = zip(*sorted(self.infos, key=lambda each: each[0]), strict=True)
        size, where = size_of(self.first, self), f"{self.bag}!{self.info_topic}"
        lenses = [lens_of_info(info, self.topic, size, where, warnings) for info in infos]
        return [lenses[max(count - 1, 0)] for count in np.searchsorted(starts_s, np.add(times_s, SAME_TIME_S)).tolist()]


class Recording:
    def __init__(self, bag: Bag, image_topics: list[str], pose_topics: list[str]) -> None:
        self.bag, self.streams = bag, {topic: Stream(bag, topic) for topic in image_topics}
        self.trees: dict[str, Tree] = defaultdict(lambda: Tree(str(bag)))  # by namespace
        # By topic: time x y z qx qy qz qw.
        self.poses: dict[str, list[tuple[float, ...]]] = {topic: [] for topic in pose_topics}
        notes = [find(bag, topic) for topic in image_topics for find in (realsense.frame_notes, realsense.unit_option)]
        self._notes: dict[str | None, list[tuple[int, Any]]] = {topic: [] for topic in notes}
        infos = [stream.info_topic for stream in self.streams.values() if stream.info_topic]
        whole = [*pose_topics, *bag.topics(*TF_TYPES), *filter(None, notes)]
        for topic, logged_ns, content in bag.scan(image_topics, whole, infos):
            if topic in self.streams:
                self.streams[topic].times_s.append(content or logged_ns / 1e9)
                self.streams[topic].logged_ns.append(logged_ns)
            elif topic in infos:
                self._add_info(topic, logged_ns, content)
            elif topic in self._notes:
                self._notes[topic].append((logged_ns, content))
            elif topic in self.poses:
                pose = getattr(content, "transform", None) or getattr(content.pose, "pose", content.pose)
                self.poses[topic].append((stamp_s(content.header, logged_ns), *pose_values(pose)))
            else:
                self.trees[namespace_of(topic)].add(content, logged_ns, static="static" in topic.rpartition("/")[2])

    def depth_units(self, depth: Stream) -> list[float] | None:
        """Of each image, where the RealSense SDK recorded it."""
        option = self._notes[realsense.unit_option(self.bag, depth.topic)]
        return realsense.depth_units(self._frame_notes(depth), option, depth.logged_ns, str(depth))

    def color_times_s(self, color: Stream, depth: Stream) -> np.ndarray:
        notes, exposed_s = (self._frame_notes(color), self._frame_notes(depth)), None
        if [*map(len, notes)] == [len(color.times_s), len(depth.times_s)]:
            exposed_s = realsense.exposure_times_s(*notes, depth.times_s, str(color))
        return np.array(color.times_s) if exposed_s is None else exposed_s

    def _frame_notes(self, stream: Stream) -> list[tuple[int, Any]]:
        return self._notes[realsense.frame_notes(self.bag, stream.topic)]

    def _add_info(self, topic: str, logged_ns: int, message: Any) -> None:
        if self.bag.types[topic] == "String":
            info = logged_ns / 1e9, realsense.camera_info(message, f"{self.bag}!{topic}")
        else:
            info = stamp_s(message.header, logged_ns), message
        for stream in self.streams.values():
            stream.infos += [info] * (stream.info_topic == topic)
