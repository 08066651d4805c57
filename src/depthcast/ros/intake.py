"""From messages as they arrive to frames: each depth image waits for its colour and its pose, but not for long."""

import math
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from depthcast.captures.io.bags.camera_info import lens_of_info
from depthcast.captures.io.bags.cameras import Imager, color_from_depth
from depthcast.captures.io.bags.messages import depth_unit_of, loss_of, message_image
from depthcast.captures.io.bags.tf import frame_name, stamp_s
from depthcast.captures.listing import Z_UP, Record
from depthcast.captures.pairing import COLOR_LAG_S
from depthcast.captures.poses import SAME_TIME_S
from depthcast.captures.shot import Encoding, Shot
from depthcast.geometry.rigid import invert_pose
from depthcast.ros.body import Body, Mount
from depthcast.ros.settings import Settings
from depthcast.support.errors import InputError

BEHIND, NO_INFO, NO_POSE, UNUSABLE = "fell behind", "no camera_info", "no tf or odometry", "unusable"
_ODOMETRY_WAIT_S = 2.0  # of images, after which `auto` does without
_COLOR_SILENCE_S = 2.0  # after this, colour is no longer waited for
_SET_BACK_S = 1.0  # an image that is older than the last by so much is on a clock that began again
_MOST_WAITING = 256  # images of one topic, whatever their times


class Stamped(NamedTuple):
    time_s: float
    message: Any


@dataclass
class Topic:
    name: str
    info: Any | None = None
    images: deque[Stamped] = field(default_factory=deque)

    def imager(self, image: Stamped) -> Imager:
        return Imager(self.name, frame_name(image.message.header.frame_id), self.info)


@dataclass
class Feed:
    """One camera."""

    sensor: str | None
    depth: Topic
    color: Topic | None
    newest_s: float = -math.inf
    turn: int = 0  # when it was last served
    is_behind: bool = False


@dataclass(frozen=True)
class Arrival:
    """A frame that has not been decoded. It is posed in the odometry, or else on the body."""

    shot: Shot
    on_body: Mount
    in_odometry: Mount | None


class Intake:
    """Its methods are quick, and for one thread at a time.

    Attributes:
        poses: How the frames are to be placed. It is "auto" until odometry has come, or has been waited for.
        dropped: How many depth images were, for each reason.
    """

    def __init__(self, feeds: list[Feed], settings: Settings, warn: Callable[[str], None]) -> None:
        self.feeds, self.body, self._settings, self._warn = feeds, Body(settings), settings, warn
        self.poses: str = settings.poses
        self.received, self.dropped = 0, Counter[str]()
        self._taken, self._first_s = 0, math.inf

    def add_depth(self, feed: Feed, message: Any, now_ns: int) -> None:
        image = Stamped(stamp_s(message.header, now_ns), message)
        if image.time_s < feed.newest_s - _SET_BACK_S:
            self._begin_again()
        self.received += 1
        self._first_s, feed.newest_s = min(self._first_s, image.time_s), max(feed.newest_s, image.time_s)
        feed.depth.images.append(image)
        while self._is_stale(feed.depth, feed.newest_s):
            reason = self._lacks(feed, feed.depth.images.popleft()) or BEHIND
            self.dropped[reason] += 1
            feed.is_behind |= reason == BEHIND

    def add_color(self, feed: Feed, message: Any, now_ns: int) -> None:
        assert feed.color is not None
        feed.color.images.append(image := Stamped(stamp_s(message.header, now_ns), message))
        while self._is_stale(feed.color, image.time_s - self._settings.max_lag_s):  # colour may be ahead of depth
            feed.color.images.popleft()

    def take(self) -> Arrival | None:
        """The oldest frame that is ready. Cameras that are behind take turns, so that none is left out."""
        ready = [feed for feed in self.feeds if self._is_ready(feed)]
        if not ready:
            return None
        feed = min(ready, key=lambda feed: (feed.turn if feed.is_behind else math.inf, feed.depth.images[0].time_s))
        self._taken += 1
        feed.turn, feed.is_behind = self._taken, False
        return self._arrival(feed, feed.depth.images.popleft())

    def _is_stale(self, topic: Topic, newest_s: float) -> bool:
        images = topic.images
        return len(images) > _MOST_WAITING or bool(images and images[0].time_s < newest_s - self._settings.max_lag_s)

    def _begin_again(self) -> None:
        self._warn("The images' clock went back, as when a bag loops or a simulation is reset.")
        self.body.forget_motion()
        for feed in self.feeds:
            self.dropped[BEHIND] += len(feed.depth.images)
            feed.newest_s = -math.inf
            for topic in filter(None, (feed.depth, feed.color)):
                topic.images.clear()

    def _is_ready(self, feed: Feed) -> bool:
        if not feed.depth.images:
            return False
        image = feed.depth.images[0]
        if self.poses == "auto":
            self._choose_poses(feed, image)
        if self.poses == "auto" or self._lacks(feed, image):
            return False
        latest_s = feed.color.images[-1].time_s if feed.color and feed.color.images else -math.inf
        color_is_coming = image.time_s - _COLOR_SILENCE_S < latest_s < image.time_s - SAME_TIME_S
        return not color_is_coming or feed.newest_s - image.time_s >= self._settings.max_lag_s / 2

    def _choose_poses(self, feed: Feed, image: Stamped) -> None:
        if self.body.has_odometry(frame := feed.depth.imager(image).frame):
            self.poses = "refined"
        elif feed.newest_s - self._first_s >= _ODOMETRY_WAIT_S:
            self.poses = "tracked"
            self._warn(f"Neither tf nor the odometry moves {frame!r}, so the poses come from the images alone.")

    def _lacks(self, feed: Feed, image: Stamped) -> str | None:
        if feed.depth.info is None:
            return NO_INFO
        camera = feed.depth.imager(image)
        needs_odometry = self.poses != "tracked" or self.body.has_odometry(camera.frame)  # for map→odom
        if needs_odometry and self.body.in_odometry(camera, image.time_s) is None:
            return NO_POSE
        return NO_POSE if self.body.on_body(camera, image.time_s) is None else None

    def _arrival(self, feed: Feed, image: Stamped) -> Arrival:
        camera, (time_s, message), warnings = feed.depth.imager(image), image, list[str]()
        if loss_of(message) == 3:
            raise InputError(f"{camera.topic} is JPEG, which ruins depth. Set depth_transport to compressedDepth.")
        on_body, in_odometry = self.body.on_body(camera, time_s), self.body.in_odometry(camera, time_s)
        assert on_body is not None
        mount = on_body if self.poses == "tracked" or in_odometry is None else in_odometry
        depth = message_image(message, camera.topic, as_color=False)
        lens = lens_of_info(camera.info, camera.topic, depth.size(), f"The camera_info of {camera.topic}", warnings)
        record = Record(name=f"{self._taken:06d}", lens=lens, timestamp=time_s, depth=depth, sensor=feed.sensor)
        unit = self._settings.depth_unit
        is_level = mount is in_odometry or mount.frame == self.body.base
        encoding = Encoding(
            unit or depth_unit_of(message, camera.topic), False, 2, None, None, bool(unit), Z_UP if is_level else None
        )
        shot = Shot(record, encoding, mount.frame_from_camera, None)
        if feed.color and feed.color.images:
            self._attach_color(shot, feed.color, camera, mount, warnings)
        for warning in warnings:
            self._warn(warning)
        return Arrival(shot, on_body, in_odometry)

    def _attach_color(self, shot: Shot, topic: Topic, depth: Imager, mount: Mount, warnings: list[str]) -> None:
        record, time_s = shot.record, shot.record.timestamp or 0
        image = min(topic.images, key=lambda each: abs(each.time_s - time_s))
        if abs(image.time_s - time_s) > COLOR_LAG_S:
            return
        color = topic.imager(image)
        offset = color_from_depth(color, depth, self.body.tree, mount.axes)
        if offset is None or (color.info is None and color.frame != depth.frame):
            lacking = f"tf from {depth.frame!r} to {color.frame!r}" if offset is None else "camera_info"
            warnings.append(f"{color.topic} is not used while it has no {lacking}.")
            return
        record.color = message_image(image.message, color.topic, as_color=True)
        if color.info is not None:
            where = f"The camera_info of {color.topic}"
            lens = lens_of_info(color.info, color.topic, record.color.size(), where, warnings)
            record.color_lens = None if lens == record.lens else lens
        then = None if self.poses == "tracked" else self.body.in_odometry(depth, image.time_s)
        pose = (then or mount).frame_from_camera @ invert_pose(offset)
        shot.world_from_color = None if np.allclose(pose, shot.world_from_camera, rtol=0, atol=1e-9) else pose
