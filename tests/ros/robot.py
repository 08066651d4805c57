"""Starts the node, publishes the drive to it, and saves what comes back. test_node.py runs this."""

import signal
import socket
import subprocess
import sys
import time
from array import array
from pathlib import Path

import numpy as np
import rclpy
from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Quaternion, Transform, TransformStamped, Vector3
from nav_msgs.msg import OccupancyGrid
from nav_msgs.msg import Path as Way
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from ros import doorway
from rosgraph_msgs.msg import Clock
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from std_msgs.msg import Header
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
ARGUMENTS = """--ros-args -r __ns:=/r1 -r depth/image:=/eye/depth/image_rect -r color/image:=/eye/rgb/image_rect
-p use_sim_time:=true -p max_lag_s:=100 -p map_period_s:=0.1 -p robot_height:=0.5 -p robot_hieght:=1
-p qos_overrides./eye/depth/image_rect.subscription.reliability:=reliable
-p qos_overrides./eye/depth/image_rect.subscription.depth:=100"""


def header(frame, time_s):
    return Header(frame_id=frame, stamp=Time(sec=int(time_s), nanosec=round(time_s % 1 * 1e9)))


def seconds(message):
    return message.header.stamp.sec + message.header.stamp.nanosec / 1e9


def tf(parent, child, time_s, pose):
    shift = Vector3(**dict(zip("xyz", pose[:3, 3].tolist(), strict=True)))
    turn = Quaternion(**dict(zip("xyzw", Rotation.from_matrix(pose[:3, :3]).as_quat().tolist(), strict=True)))
    moved = Transform(translation=shift, rotation=turn)
    return TFMessage(
        transforms=[TransformStamped(header=header(parent, time_s), child_frame_id=child, transform=moved)]
    )


def image(pixels, encoding, stamp):
    height, width, data = *pixels.shape[:2], array("B", pixels.tobytes())
    return Image(header=stamp, height=height, width=width, encoding=encoding, step=len(data) // height, data=data)


class Robot(Node):
    def __init__(self, mapper):
        super().__init__("robot")
        self.mapper, self.heard, self.time_s = mapper, {}, 100.0
        self.out = {"/clock": Clock, "/tf": TFMessage, "/tf_static": TFMessage}
        for folder in ("/eye/depth", "/eye/rgb"):
            self.out |= {f"{folder}/image_rect": Image, f"{folder}/camera_info": CameraInfo}
        for topic, kind in self.out.items():
            self.out[topic] = self.create_publisher(kind, topic, LATCHED if "static" in topic else 100)
        self.create_subscription(DiagnosticArray, "/diagnostics", lambda said: self.heard.update(status=said), 10)
        self.create_subscription(TFMessage, "/tf", self.on_tf, 100)

    def on_tf(self, message):
        self.heard |= {link.header.frame_id: link for link in message.transforms}

    def listen_late(self):
        topics = {"/r1/map": OccupancyGrid, "/r1/depthcast/path": Way, "/r1/depthcast/obstacles": PointCloud2}
        for topic, kind in topics.items():
            self.create_subscription(kind, topic, lambda message: self.heard.update({type(message): message}), LATCHED)

    def send(self, index):
        time_s = 100 + index / doorway.HZ
        stamp, (depth, color) = header("eye_optical", time_s), doorway.images(index)
        self.out["/tf"].publish(tf("odom", "base_link", time_s, doorway.base_pose(index, drift=0.05)))
        for folder, pixels, encoding in (("/eye/depth", depth, "16UC1"), ("/eye/rgb", color, "rgb8")):
            self.out[f"{folder}/camera_info"].publish(CameraInfo(header=stamp, k=doorway.K.ravel()))
            self.out[f"{folder}/image_rect"].publish(image(pixels, encoding, stamp))
        rclpy.spin_once(self, timeout_sec=0)
        time.sleep(0.02)

    def wait_for(self, condition):
        """The simulated clock runs meanwhile."""
        while not condition():
            assert self.mapper.poll() is None, "the node has stopped"
            self.time_s += 0.25
            self.out["/clock"].publish(Clock(clock=header("", self.time_s).stamp))
            time.sleep(0.05)
            for _ in range(10):
                rclpy.spin_once(self, timeout_sec=0)

    def counts(self):
        values = self.heard["status"].status[0].values if "status" in self.heard else []
        return {each.key: int(each.value) for each in values}

    def saved(self):
        client = self.create_client(Trigger, "/r1/depthcast/save")
        self.wait_for(client.service_is_ready)
        self.wait_for((answer := client.call_async(Trigger.Request())).done)
        return answer.result().success


def drive(robot, folder):
    robot.out["/tf_static"].publish(tf("base_link", "eye_optical", 0, doorway.BASE_FROM_CAMERA))
    robot.wait_for(robot.counts)
    assert not robot.saved()  # there is nothing yet
    for index in range(last := doorway.COUNT - 1):
        robot.send(index)
    robot.wait_for(lambda: robot.counts()["placed"] + robot.counts()["lost"] == last)
    assert robot.saved()
    (folder / "room.depthcast").rename(folder / "by_service.depthcast")
    robot.send(last)
    robot.listen_late()
    robot.wait_for(lambda: {"map", OccupancyGrid, Way, PointCloud2} <= robot.heard.keys())
    robot.wait_for(lambda: seconds(robot.heard["map"]) > 104.35)  # earlier ones may still be on their way
    robot.wait_for(lambda: len(robot.heard[Way].poses) == doorway.COUNT)

    grid, link, cloud = (robot.heard[key] for key in (OccupancyGrid, "map", PointCloud2))
    assert grid.header.frame_id == cloud.header.frame_id == "map" and link.child_frame_id == "odom"
    assert grid.info.origin.orientation.w == 1
    np.savez(
        folder / "heard.npz",
        states=np.reshape(grid.data, (grid.info.height, grid.info.width)),
        cell_m=grid.info.resolution,
        corner_m=[grid.info.origin.position.x, grid.info.origin.position.y],
        obstacles_m=np.frombuffer(cloud.data, "<f4").reshape(cloud.width, 3),
        path_x_m=[each.pose.position.x for each in robot.heard[Way].poses],
        correction_x_m=link.transform.translation.x,
        valid_until_s=seconds(link),
    )


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "ROS is started only where loopback is all there is"
    out = Path(sys.argv[1])
    command = [sys.executable, "-m", "depthcast", "ros", "--out", out / "room.depthcast", *ARGUMENTS.split()]
    with subprocess.Popen(command) as mapper:
        try:
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.alarm(600)
            rclpy.init()
            drive(Robot(mapper), out)
            mapper.send_signal(signal.SIGINT)
            sys.exit(mapper.wait())
        finally:
            mapper.kill()
