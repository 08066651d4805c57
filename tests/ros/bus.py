"""Hands messages to an intake as the node does, with rosbags' classes for ROS's."""

import numpy as np
from layouts.ros import Recorder
from ros import doorway

import depthcast as dc
from depthcast.ros.intake import Feed, Intake, Topic
from depthcast.ros.settings import Settings

LENS = dc.Camera(K=doorway.K, world_from_camera=np.eye(4), width=doorway.SIZE[0], height=doorway.SIZE[1])


class Bus:
    def __init__(self, sensors=(None,), **settings):
        self.settings, self.warnings, self._recorder = Settings(**settings), [], Recorder("db3")
        feeds = [Feed(sensor, Topic("/depth/image_rect"), Topic("/color/image_rect")) for sensor in sensors]
        self.intake = Intake(feeds, self.settings, self.warnings.append)

    def made(self, kind, *fields):
        getattr(self._recorder, kind)("", *fields)
        *_, message_type, data = self._recorder.messages.pop()
        return self._recorder.store.deserialize_cdr(data, message_type)

    def link(self, parent, child, time_s, pose, static=False):
        self.intake.body.add_tf(self.made("tf", time_s, parent, child, pose), 0, static=static)

    def mount(self, frame, pose):
        self.link("base_link", frame, 0, pose, static=True)

    def move(self, time_s, pose, source="tf"):
        if source == "tf":
            self.link("odom", "base_link", time_s, pose)
        else:
            self.intake.body.add_odometry(self.made("odometry", time_s, pose), 0)

    def depth(self, time_s, frame="eye", camera=0, with_info=True, pixels=None):
        feed, pixels = self.intake.feeds[camera], doorway.images(0)[0] if pixels is None else pixels
        feed.depth.info = self.made("info", time_s, frame, LENS) if with_info else None
        self.intake.add_depth(feed, self.made("image", time_s, frame, pixels, "16UC1"), 0)

    def color(self, time_s, frame="eye", pixels=None):
        feed, pixels = self.intake.feeds[0], doorway.images(0)[1] if pixels is None else pixels
        feed.color.info = self.made("info", time_s, frame, LENS)
        self.intake.add_color(feed, self.made("image", time_s, frame, pixels, "rgb8"), 0)
