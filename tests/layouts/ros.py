"""ROS recordings, with the topics that RealSense's driver publishes."""

import struct

import cv2
import numpy as np
import pytest

from layouts.common import FINE_JPEG, as_units, quaternion

EPOCH_S = 1_700_000_000
LATENCY_NS = 37_000_000  # a message is logged well after its header's time
DEPTH, COLOR = "/camera/depth/image_rect_raw", "/camera/color/image_raw"
DEPTH_FRAME, COLOR_FRAME = "camera_depth_optical_frame", "camera_color_optical_frame"


def rigid(rotation_vector, translation):
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = cv2.Rodrigues(np.array(rotation_vector, float))[0], translation
    return pose


def rvl(depth):
    """A pixel at a time, where the reader decodes whole arrays."""
    nibbles, previous = [], 0

    def put(number):
        digits = [int(digit) for digit in reversed(f"{number:o}")]
        nibbles.extend([digit + 8 for digit in digits[:-1]] + digits[-1:])

    values, at = depth.ravel().tolist(), 0
    while at < len(values):
        start = next((index for index in range(at, len(values)) if values[index]), len(values))
        end = next((index for index in range(start, len(values)) if not values[index]), len(values))
        put(start - at)
        put(end - start)
        for value in values[start:end]:
            put(2 * (value - previous) if value >= previous else 2 * (previous - value) - 1)
            previous = value
        at = end
    text = "".join(f"{nibble:x}" for nibble in nibbles)
    return b"".join(struct.pack("<I", int(text[at : at + 8].ljust(8, "0"), 16)) for at in range(0, len(text), 8))


class Recorder:
    """Collects messages, and writes them as "bag" (ROS 1), "db3" or "mcap"."""

    def __init__(self, kind):
        typesys = pytest.importorskip("rosbags.typesys")
        self.kind, self.is_ros1, self.messages = kind, kind == "bag", []
        self.store = typesys.get_typestore(typesys.Stores.ROS1_NOETIC if self.is_ros1 else typesys.Stores.ROS2_HUMBLE)
        if self.is_ros1:
            definition = "geometry_msgs/TransformStamped[] transforms"
            self.store.register(typesys.get_types_from_msg(definition, "tf2_msgs/msg/TFMessage"))

    def new(self, name, *values, **fields):
        return self.store.types[name.replace("/", "/msg/")](*values, **fields)

    def add(self, topic, time_s, message, trailer=b""):
        serialise = self.store.serialize_ros1 if self.is_ros1 else self.store.serialize_cdr
        data = bytes(serialise(message, message.__msgtype__)) + trailer
        self.messages.append((EPOCH_S * 10**9 + round(time_s * 1e9) + LATENCY_NS, topic, message.__msgtype__, data))

    def header(self, time_s, frame):
        seconds, nanoseconds = divmod(round(time_s * 1e9), 10**9)
        stamp = self.new("builtin_interfaces/Time", EPOCH_S + seconds, nanoseconds)
        return self.new("std_msgs/Header", *([0] if self.is_ros1 else []), stamp, frame)

    def transform(self, pose, kind="Transform"):
        position = self.new("geometry_msgs/" + ("Vector3" if kind == "Transform" else "Point"), *pose[:3, 3])
        return self.new(f"geometry_msgs/{kind}", position, self.new("geometry_msgs/Quaternion", *quaternion(pose)))

    def tf(self, topic, time_s, parent, child, pose):
        link = self.new("geometry_msgs/TransformStamped", self.header(time_s, parent), child, self.transform(pose))
        self.add(topic, time_s, self.new("tf2_msgs/TFMessage", [link]))

    def odometry(self, topic, time_s, pose, child="base_link"):
        still = self.new("geometry_msgs/Vector3", 0, 0, 0)
        twist = self.new(
            "geometry_msgs/TwistWithCovariance", self.new("geometry_msgs/Twist", still, still), np.zeros(36)
        )
        place = self.new("geometry_msgs/PoseWithCovariance", self.transform(pose, "Pose"), np.zeros(36))
        self.add(topic, time_s, self.new("nav_msgs/Odometry", self.header(time_s, "odom"), child, place, twist))

    def pose(self, topic, time_s, pose):
        message = self.new("geometry_msgs/PoseStamped", self.header(time_s, "map"), self.transform(pose, "Pose"))
        self.add(topic, time_s, message)

    def image(self, topic, time_s, frame, pixels, encoding, trailer=b""):
        rows = np.pad(np.frombuffer(pixels.tobytes(), np.uint8).reshape(len(pixels), -1), [(0, 0), (0, 4)])
        layout = (*pixels.shape[:2], encoding, int(pixels.dtype.byteorder == ">"), rows.shape[1])
        self.add(
            topic, time_s, self.new("sensor_msgs/Image", self.header(time_s, frame), *layout, rows.ravel()), trailer
        )

    def compressed(self, topic, time_s, frame, format, data):
        pixels = np.frombuffer(data, np.uint8)
        self.add(topic, time_s, self.new("sensor_msgs/CompressedImage", self.header(time_s, frame), format, pixels))

    def info(
        self,
        topic,
        time_s,
        frame,
        camera,
        distortion=(0, 0, 0, 0, 0),
        rectified=None,
        roi=(0, 0, 0, 0),
        binning=(0, 0),
        baseline_m=0,
    ):
        """`roi` is x, y, height and width."""
        matrices = (
            np.array(distortion, float),
            camera.K.ravel(),
            np.eye(3).ravel(),
            np.c_[(rectified or camera).K, [-camera.K[0, 0] * baseline_m, 0, 0]].ravel(),
        )
        region = self.new("sensor_msgs/RegionOfInterest", *roi, False)
        fields = (self.header(time_s, frame), camera.height, camera.width, "plumb_bob", *matrices, *binning, region)
        self.add(topic, time_s, self.new("sensor_msgs/CameraInfo", *fields))

    def camera(self, frames, depth_encoding="16UC1", namespace="/camera"):
        """Raw images, or compressed ones with a format such as "16UC1; compressedDepth rvl"."""
        depth, color = (topic.replace("/camera", namespace) for topic in (DEPTH, COLOR))
        for frame in frames:
            time_s, bgr = frame.timestamp, frame.color[..., ::-1]
            color_frame = COLOR_FRAME if frame.color_camera else DEPTH_FRAME
            self.info(f"{namespace}/depth/camera_info", time_s, DEPTH_FRAME, frame.camera)
            self.info(f"{namespace}/color/camera_info", time_s, color_frame, frame.color_camera or frame.camera)
            pixels = as_units(frame.depth) if depth_encoding.startswith("16") else frame.depth.astype(">f4")
            if "compressed" not in depth_encoding:
                self.image(depth, time_s, DEPTH_FRAME, pixels, depth_encoding)
                self.image(color, time_s, color_frame, bgr, "bgr8")
                continue
            scale, offset = 50_000.0, -999.0
            if depth_encoding.startswith("32"):
                pixels = np.rint(scale / frame.depth + offset).astype(np.uint16)
            packed = struct.pack("<iff", 0, scale, offset)
            if "tiff" in depth_encoding:
                packed = cv2.imencode(".tiff", frame.depth, [cv2.IMWRITE_TIFF_COMPRESSION, 1])[1].tobytes()
            elif "rvl" in depth_encoding:
                packed += struct.pack("<II", *pixels.shape[::-1]) + rvl(pixels)
            else:
                packed += cv2.imencode(".png", pixels)[1].tobytes()
            transport = "compressed" if "tiff" in depth_encoding else "compressedDepth"
            self.compressed(f"{depth}/{transport}", time_s, DEPTH_FRAME, depth_encoding, packed)
            jpeg = cv2.imencode(".jpg", bgr, FINE_JPEG)[1].tobytes()
            self.compressed(f"{color}/compressed", time_s, color_frame, "rgb8; jpeg compressed bgr8", jpeg)

    def write(self, folder, compression=None):
        """Compression is "BZ2" or "LZ4" in ROS 1, and "FILE", "MESSAGE" or "STORAGE" in ROS 2."""
        from rosbags import rosbag1, rosbag2

        folder.mkdir(parents=True, exist_ok=True)
        if self.is_ros1:
            writer = rosbag1.Writer(path := folder / "room.bag")
            if compression:
                writer.set_compression(writer.CompressionFormat[compression])
        else:
            plugin = rosbag2.StoragePlugin.MCAP if self.kind == "mcap" else rosbag2.StoragePlugin.SQLITE3
            writer = rosbag2.Writer(path := folder / "room", version=9, storage_plugin=plugin)
            if compression:
                writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
        with writer:
            connections = {}
            for logged_ns, topic, message_type, data in sorted(self.messages, key=lambda message: message[0]):
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, message_type, typestore=self.store)
                writer.write(connections[topic], logged_ns, data)
        return path


def write_bag(frames, folder, kind="bag", compression=None):
    recorder = Recorder(kind)
    recorder.camera(frames)
    for frame in frames:
        recorder.tf("/tf", frame.timestamp, "map", DEPTH_FRAME, frame.camera.world_from_camera)
    return recorder.write(folder, compression)
