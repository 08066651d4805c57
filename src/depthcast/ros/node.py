"""The node. ROS's callbacks only queue what comes. The caller's thread maps it, and a third publishes the map."""

import posixpath
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import cache, partial
from importlib.util import find_spec
from itertools import zip_longest
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs import msg as nav_msgs
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.exceptions import NameValidationException
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSPolicyKind, QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions
from rclpy.signals import SignalHandlerOptions
from rclpy.task import Future
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, PointCloud2
from std_srvs.srv import Trigger

from depthcast.captures.io.bags.topics import sensor_names
from depthcast.captures.io.fields import validated
from depthcast.ros import messages
from depthcast.ros.intake import UNUSABLE, Feed, Intake, Topic
from depthcast.ros.mapper import Fix, Mapper
from depthcast.ros.settings import Settings
from depthcast.scene.scene import Scene
from depthcast.support.errors import DepthcastError, InputError

# Best effort hears publishers of either kind.
_SENSOR = QoSProfile(depth=30, reliability=ReliabilityPolicy.BEST_EFFORT)
_LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_TF, _TF_STATIC = QoSProfile(depth=100), QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_OVERRIDES = QoSOverridingOptions([QoSPolicyKind.DEPTH, QoSPolicyKind.DURABILITY, QoSPolicyKind.RELIABILITY])
_CHARTING_SHARE = 0.2  # of the time, at most, so that a large map does not starve the tracker
_IDLE_S, _STATUS_PERIOD_S, _LOG_PERIOD_S, _SILENCE_S = 0.05, 1.0, 10.0, 5.0


class MappingNode(Node):
    def __init__(self, saved: Scene | None, out: Path, overwrite: bool) -> None:
        super().__init__("depthcast")
        self._out, self._overwrite, self._is_new = out, overwrite, saved is None
        self._warn_once = cache(lambda warning: self.get_logger().warning(warning))
        self._settings = self._read_settings()
        self._arrived = threading.Condition()  # guards the intake
        self._intake, self._mapper = Intake([], self._settings, self._warn_once), Mapper(self._settings, saved)
        self._saves: SimpleQueue[Future] = SimpleQueue()
        self._newest_s, self._heard_s, self._logged_drops = 0.0, time.monotonic(), 0
        self._charts = {
            messages.grid: self.create_publisher(nav_msgs.OccupancyGrid, "map", _LATCHED),
            messages.path: self.create_publisher(nav_msgs.Path, "~/path", _LATCHED),
            messages.cloud: self.create_publisher(PointCloud2, "~/obstacles", _LATCHED),
        }
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._broadcast = self._join_tf()
        self._listen(nav_msgs.Odometry, "odom", self._intake.body.add_odometry)
        self._join_cameras()
        self.create_service(Trigger, "~/save", self._on_save, callback_group=ReentrantCallbackGroup())
        self.create_timer(_STATUS_PERIOD_S, self._report)

    def map_until(self, stopped: Callable[[], bool]) -> None:
        while not stopped():
            self._add_a_frame()
            while not self._saves.empty():
                self._saves.get().set_result(self._saved())
                self.executor.wake()

    def chart_until(self, stop: threading.Event) -> None:
        charted, pause_s = 0 if self._is_new else None, 0.0  # how many frames had been placed by the last chart
        while not stop.wait(pause_s):
            start_s = time.monotonic()
            if charted != self._mapper.placed:
                charted = self._mapper.placed
                self._publish_chart()
            spent_s = time.monotonic() - start_s
            pause_s = max(self._settings.map_period_s, spent_s / _CHARTING_SHARE) - spent_s

    def save(self) -> str:
        if not self._mapper.placed:
            raise InputError("No frame has been placed, so there is nothing to save.")
        self._mapper.scene.save(self._out, overwrite=self._overwrite)
        self._overwrite = True  # the file is this run's own now
        return f"Wrote {self._out.absolute()}"

    def counts(self) -> dict[str, int]:
        with self._arrived:
            dropped = {f"dropped: {reason}": count for reason, count in self._intake.dropped.items()}
            return {
                "received": self._intake.received,
                "placed": self._mapper.placed,
                "lost": self._mapper.lost,
            } | dropped

    def _read_settings(self) -> Settings:
        given = {}
        for name, field in Settings.model_fields.items():
            about = ParameterDescriptor(description=field.description, read_only=True, dynamic_typing=True)
            default = list(field.default) if isinstance(field.default, tuple) else field.default
            given[name] = self.declare_parameter(name, default, about).value
        for name in self._parameter_overrides:
            if not self.has_parameter(name) and not name.startswith(("qos_overrides.", "start_type_description")):
                self._warn_once(f"The parameter {name} is not known. These are: {', '.join(given)}.")
        return validated(Settings, given, "The node's parameters")

    def _listen(self, kind: Any, topic: str, add: Callable[[Any, int], None], qos: QoSProfile = _SENSOR) -> None:
        def on_message(message: Any) -> None:
            with self._arrived:
                add(message, self.get_clock().now().nanoseconds)
                self._arrived.notify()

        self.create_subscription(kind, topic, on_message, copy(qos), qos_overriding_options=_OVERRIDES)

    def _join_tf(self) -> Callable[[Fix, float], None]:
        if find_spec("tf2_msgs") is None:
            self._warn_once("tf2_msgs is not installed, so tf is neither read nor published.")
            return lambda fix, time_s: None
        from tf2_msgs.msg import TFMessage

        self._listen(TFMessage, "/tf", partial(self._intake.body.add_tf, static=False), _TF)
        self._listen(TFMessage, "/tf_static", partial(self._intake.body.add_tf, static=True), _TF_STATIC)
        publisher, parent = self.create_publisher(TFMessage, "/tf", _TF), self._settings.map_frame

        def broadcast(fix: Fix, time_s: float) -> None:
            if fix.child != parent:  # or else another localiser keeps the map's frame
                publisher.publish(TFMessage(transforms=[messages.transform(fix, messages.header(parent, time_s))]))

        return broadcast

    def _join_cameras(self) -> None:
        settings = self._settings
        depths = [self.resolve_topic_name(topic) for topic in settings.depth_topics]
        if len({*depths}) < len(depths) or len(settings.color_topics) > len(depths):
            raise InputError("depth_topics must name each camera once, and color_topics at most one topic for each.")
        colors = [None if topic == "none" else self.resolve_topic_name(topic) for topic in settings.color_topics]
        sensors = sensor_names(depths) if len(depths) > 1 else [None]
        for sensor, depth, color in zip_longest(sensors, depths, colors):
            self._intake.feeds.append(feed := Feed(sensor, Topic(depth), Topic(color) if color else None))
            self._join_topic(feed.depth, settings.depth_transport, partial(self._add_depth, feed))
            if feed.color:
                self._join_topic(feed.color, settings.color_transport, partial(self._intake.add_color, feed))
            self.get_logger().info(f"Listening to {depth}" + (f" and {color}" if color else ""))

    def _join_topic(self, topic: Topic, transport: str, add: Callable[[Any, int], None]) -> None:
        """By image_transport's rules for names."""
        if transport == "raw":
            self._listen(Image, topic.name, add)
        else:
            self._listen(CompressedImage, f"{topic.name}/{transport}", add)
        info_topic = posixpath.join(posixpath.dirname(topic.name), "camera_info")
        self._listen(CameraInfo, info_topic, lambda info, _: setattr(topic, "info", info))

    def _add_depth(self, feed: Feed, message: Any, now_ns: int) -> None:
        self._intake.add_depth(feed, message, now_ns)
        self._newest_s, self._heard_s = max(each.newest_s for each in self._intake.feeds), time.monotonic()
        # Renewed by each image, so that it lasts through a save, and runs out when the cameras stop.
        if (fix := self._mapper.fix) and fix.is_correction:
            self._broadcast(fix, self._newest_s + self._settings.transform_tolerance_s)

    def _add_a_frame(self) -> None:
        before = self._mapper.fix
        try:
            with self._arrived:
                if (arrival := self._intake.take()) is None:
                    self._arrived.wait(_IDLE_S)
                    return
            self._mapper.add(arrival, self._intake.poses)
        except InputError as error:
            self.get_logger().warning(str(error), throttle_duration_sec=_LOG_PERIOD_S)
            with self._arrived:
                self._intake.dropped[UNUSABLE] += 1
            return
        if (fix := self._mapper.fix) and not fix.is_correction and fix.time_s == arrival.shot.record.timestamp:
            self._broadcast(fix, fix.time_s)
        if (fix is None) != (before is None):
            self.get_logger().info(f"The robot's place is {'lost' if fix is None else 'known'}.")
            self._report()

    def _publish_chart(self) -> None:
        chart = self._mapper.chart()
        stamp = messages.header(self._settings.map_frame, self._newest_s or self.get_clock().now().nanoseconds / 1e9)
        for message_of, publisher in self._charts.items():
            publisher.publish(message_of(chart, stamp))

    async def _on_save(self, request: Any, response: Any) -> Any:
        self._saves.put(done := Future(executor=self.executor))
        response.success, response.message = await done
        return response

    def _saved(self) -> tuple[bool, str]:
        try:
            return True, self.save()
        except DepthcastError as error:
            return False, str(error)

    def _report(self) -> None:
        counts, fault = self.counts(), None
        if time.monotonic() - self._heard_s > _SILENCE_S:
            fault = f"No depth comes on {', '.join(feed.depth.name for feed in self._intake.feeds)}."
        elif self._mapper.fix is None:
            fault = "The robot's place is not known."
        stamp = messages.header("", self.get_clock().now().nanoseconds / 1e9)
        self._diagnostics.publish(messages.diagnostics(self.get_fully_qualified_name(), fault, counts, stamp))
        drops = self._intake.dropped.total()
        if fault or drops > self._logged_drops:
            line = f"{fault or 'Frames are being dropped.'} {summary(counts)}"
            self.get_logger().warning(line, throttle_duration_sec=_LOG_PERIOD_S)
        self._logged_drops = drops


def summary(counts: dict[str, int]) -> str:
    return "Frames: " + ", ".join(f"{count:,} {what}" for what, count in counts.items()) + "."


def run(ros_arguments: list[str], saved: Scene | None, out: Path, overwrite: bool) -> None:
    """Map until SIGINT or SIGTERM, and then save. A second signal does not cut the saving short."""
    signals: list[int] = []
    try:
        rclpy.init(args=["depthcast", *ros_arguments], signal_handler_options=SignalHandlerOptions.NO)
        node, executor = MappingNode(saved, out, overwrite), SingleThreadedExecutor()
    except (RuntimeError, NameValidationException) as error:
        raise InputError(f"ROS refuses the arguments: {error}") from None
    executor.add_node(node)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.append(number))
    with ThreadPoolExecutor(2, "depthcast-ros") as pool:
        jobs = pool.submit(executor.spin), pool.submit(node.chart_until, stop := threading.Event())
        try:
            node.map_until(lambda: bool(signals) or any(job.done() for job in jobs))
        finally:
            stop.set()
            executor.shutdown(timeout_sec=0)
            print(summary(counts := node.counts()))
            if counts["placed"]:
                print(node.save())
        for job in jobs:
            job.result()
    node.destroy_node()
    rclpy.shutdown()
