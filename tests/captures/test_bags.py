"""ROS recordings: where poses, extrinsics and pixels come from."""

import struct
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from layouts.common import as_units, save_text, tum_line
from layouts.room import assert_same, camera_at, frame_at, room_frames
from layouts.ros import COLOR, COLOR_FRAME, DEPTH, DEPTH_FRAME, EPOCH_S, Recorder, rigid, rvl, write_bag

import depthcast as dc
from depthcast.captures.io.bags.rvl import decode_rvl

BODY_FROM_DEPTH = rigid([-1.2, 1.2, -1.2], [0.2, 0.03, 0.5])
DEPTH_FROM_COLOR = rigid([0.02, -0.05, 0.01], [0.06, 0, 0.01])
MAP_FROM_ODOM = rigid([0, 0, 0.7], [3, -2, 0])


def body_pose(frame):
    return frame.camera.world_from_camera @ np.linalg.inv(BODY_FROM_DEPTH)


@pytest.fixture(scope="module")
def frames():
    """Colour has its own place, lens and shape."""
    return [
        frame_at(
            frame.camera,
            camera_at(frame.camera.world_from_camera @ DEPTH_FROM_COLOR, (55, 55, 47, 27), (96, 54)),
            timestamp=frame.timestamp,
        )
        for frame in room_frames()
    ]


def mounted(kind, frames, **camera):
    recorder = Recorder(kind)
    recorder.camera(frames, **camera)
    recorder.tf("/tf_static", 0, "base_link", DEPTH_FRAME, BODY_FROM_DEPTH)
    recorder.tf("/tf_static", 0, "/base_link", COLOR_FRAME, BODY_FROM_DEPTH @ DEPTH_FROM_COLOR)
    return recorder


def assert_color_placed(capture, frames):
    assert_same(capture, frames)
    wanted = frames[1].color_camera.world_from_camera
    np.testing.assert_allclose(capture[1].color_camera.world_from_camera, wanted, atol=2e-6)


@pytest.mark.parametrize("kind", ["bag", "db3", "mcap"])
def test_poses_through_the_tf_tree(kind, frames, tmp_path):
    recorder = mounted(kind, frames)
    recorder.tf("/tf", 99, "map", "odom", MAP_FROM_ODOM)
    for frame in frames:
        recorder.tf("/tf", frame.timestamp, "odom", "base_link", np.linalg.inv(MAP_FROM_ODOM) @ body_pose(frame))
    path = recorder.write(tmp_path)
    capture = dc.load(path)
    assert_color_placed(capture, frames)
    np.testing.assert_allclose(capture.timestamps - EPOCH_S, [frame.timestamp for frame in frames], atol=1e-6)
    np.testing.assert_allclose(MAP_FROM_ODOM @ dc.load(path, world_frame="odom").poses, capture.poses, atol=1e-9)


@pytest.mark.parametrize(
    "encoding",
    [
        "32FC1",
        "16UC1; compressedDepth png",
        "32FC1; compressedDepth",
        "16UC1; compressedDepth rvl",
        "32FC1; compressedDepth rvl",
        "32FC1; tiff compressed ",
    ],
)
def test_poses_from_odometry_with_each_encoding(encoding, frames, tmp_path):
    recorder = mounted("mcap", frames, depth_encoding=encoding)
    recorder.tf("/tf_static", 0, "map", "odom", MAP_FROM_ODOM)
    for frame in frames:
        recorder.odometry("/odom", frame.timestamp, body_pose(frame))
    file = recorder.write(tmp_path) / "room.mcap"
    assert_color_placed(dc.load(file), frames)
    np.testing.assert_allclose(dc.load(file, world_frame="map").poses, MAP_FROM_ODOM @ dc.load(file).poses, atol=1e-9)


def test_what_tf_does_not_say_is_asked_for(frames, tmp_path):
    recorder = Recorder("bag")
    recorder.camera(frames)
    for frame in frames:
        recorder.odometry("/odom", frame.timestamp, body_pose(frame))
        recorder.pose("/slam/pose", frame.timestamp, frame.camera.world_from_camera)
    path = recorder.write(tmp_path)
    with pytest.raises(dc.DepthcastError, match=r"/odom, /slam/pose.*--pose-topic"):
        dc.load(path)
    with pytest.raises(dc.DepthcastError, match="--body-from-camera"):
        dc.load(path, pose_topic="/odom")
    assert any("--color-from-depth" in warning for warning in dc.load(path, pose_topic="slam/pose").warnings)
    extrinsics = {"color_from_depth": np.linalg.inv(DEPTH_FROM_COLOR)}
    assert_color_placed(dc.load(path, pose_topic="/odom", body_from_camera=BODY_FROM_DEPTH, **extrinsics), frames)
    assert_color_placed(dc.load(path, pose_topic="/slam/pose", **extrinsics), frames)


def test_the_drivers_extrinsics_topic(frames, tmp_path):
    recorder, pose = Recorder("bag"), np.linalg.inv(DEPTH_FROM_COLOR)
    definition = "float64[9] rotation\nfloat64[3] translation"
    typesys = pytest.importorskip("rosbags.typesys")
    recorder.store.register(typesys.get_types_from_msg(definition, "realsense2_camera/msg/Extrinsics"))
    message = recorder.new("realsense2_camera/Extrinsics", pose[:3, :3].ravel(order="F"), pose[:3, 3].copy())
    recorder.add("/camera/extrinsics/depth_to_color", 0, message)
    recorder.camera(frames)
    for frame in frames:
        recorder.pose("/pose", frame.timestamp, frame.camera.world_from_camera)
    assert_color_placed(dc.load(recorder.write(tmp_path)), frames)


def test_realsense_viewers_recording_with_a_trajectory_file(frames, tmp_path):
    recorder, depth, color = Recorder("bag"), "/device_0/sensor_0/Depth_0", "/device_0/sensor_1/Color_0"
    recorder.add("/device_0/sensor_0/option/Depth Units/value", 0, recorder.new("std_msgs/Float32", 0.00025))
    recorder.add(f"{depth}/tf/0", 0, recorder.transform(np.eye(4)))
    recorder.add(f"{color}/tf/0", 0, recorder.transform(np.linalg.inv(DEPTH_FROM_COLOR)))
    recorder.info(f"{depth}/info/camera_info", 0, "", frames[0].camera)
    recorder.info(f"{color}/info/camera_info", 0, "", frames[0].color_camera)
    for frame in frames:
        time_s, trailer = frame.timestamp, struct.pack("<f", 0.00025)
        recorder.image(f"{depth}/image/data", time_s, "0", as_units(frame.depth, 4000), "mono16", trailer)
        recorder.image(f"{color}/image/data", time_s, "0", frame.color, "rgb8", trailer)
        recorder.image("/device_0/sensor_0/Infrared_1/image/data", time_s, "0", frame.color[..., 0], "8UC1", trailer)
    path, file = recorder.write(tmp_path), tmp_path / "slam.txt"
    save_text(file, [tum_line(frame.timestamp, frame.camera.world_from_camera) for frame in frames])
    with pytest.raises(dc.DepthcastError, match="--trajectory"):
        dc.load(path)
    assert_color_placed(dc.load(path, trajectory=file, clock_offset_s=EPOCH_S), frames)


def test_two_cameras_need_a_choice_and_colour_follows_it(tmp_path):
    frames, recorder = room_frames(), Recorder("db3")
    recorder.camera(frames, namespace="/front")
    recorder.camera([replace(frame, color=255 - frame.color) for frame in frames], namespace="/back")
    for frame in frames:
        recorder.tf("/tf", frame.timestamp, "map", DEPTH_FRAME, frame.camera.world_from_camera)
    path = recorder.write(tmp_path)
    with pytest.raises(dc.DepthcastError, match="--depth-topic"):
        dc.load(path)
    with pytest.raises(dc.DepthcastError, match="it has: /back/color"):
        dc.load(path, depth_topic="/side")
    assert_same(dc.load(path, depth_topic="/front/depth/image_rect_raw"), frames)


@pytest.mark.parametrize(
    ("encoding", "pixels"),
    [
        ("bgra8", np.tile(np.uint8([30, 100, 200, 255]), (48, 64, 1))),
        ("bayer_rggb8", np.tile(np.uint8([[200, 100], [100, 30]]), (24, 32))),
        ("bayer_grbg8", np.tile(np.uint8([[100, 200], [30, 100]]), (24, 32))),
        ("bayer_bggr16", np.tile(np.array([[30, 100], [100, 200]], ">u2") * 256, (24, 32)).astype(">u2")),
        ("rgb16", np.tile(np.uint16([200, 100, 30]) * 256, (48, 64, 1))),
        ("bayer_rggb8; png compressed ", np.tile(np.uint8([[200, 100], [100, 30]]), (24, 32))),
        ("bayer_gbrg8; png compressed bayer_gbrg8", np.tile(np.uint8([[100, 30], [200, 100]]), (24, 32))),
        ("rgb8; png compressed rgb8", np.tile(np.uint8([200, 100, 30]), (48, 64, 1))),
        ("yuv422_yuy2", np.tile(np.uint8([[121, 82], [121, 177]]), (48, 32, 1))),
    ],
)
def test_colour_encodings(encoding, pixels, tmp_path):
    frame, recorder = room_frames()[0], Recorder("bag")
    for time_s in (1, 2):
        recorder.image(DEPTH, time_s, DEPTH_FRAME, as_units(frame.depth), "16UC1")
        if ";" in encoding:
            recorder.compressed(COLOR, time_s, DEPTH_FRAME, encoding, cv2.imencode(".png", pixels)[1].tobytes())
        else:
            recorder.image(COLOR, time_s, DEPTH_FRAME, pixels, encoding)
        recorder.pose("/pose", time_s, np.eye(4))
    color = dc.load(recorder.write(tmp_path), intrinsics=frame.camera.K)[0].color
    np.testing.assert_allclose(color[20, 20], [200, 100, 30], atol=2)


def test_a_split_recording_is_one_capture(tmp_path):
    frames = room_frames()
    for part in (0, 1):
        write_bag(frames[2 * part : 2 * part + 2], tmp_path).rename(tmp_path / f"walk_{part}.bag")
    assert_same(dc.load(tmp_path), frames)


@pytest.mark.parametrize(("kind", "compression"), [("db3", "FILE"), ("mcap", "FILE"), ("db3", "MESSAGE")])
def test_a_compressed_bag_reads_the_same(kind, compression, tmp_path):
    assert_same(dc.load(write_bag(room_frames(), tmp_path, kind, compression)), room_frames())


def test_a_bag_that_unpacks_past_the_limit_is_refused_with_a_cure_that_works(tmp_path, monkeypatch):
    path = write_bag(room_frames(), tmp_path, "db3", "FILE")
    [packed] = path.glob("*.zstd")
    monkeypatch.setattr("depthcast.captures.io.bags.unpacking.MAX_UNPACKED_BYTES", packed.stat().st_size)
    with pytest.raises(dc.DepthcastError, match=r"room.*unpacks to more than the limit.*zstd -d"):
        dc.load(path)
    metadata = path / "metadata.yaml"
    metadata.write_text(metadata.read_text().replace(".zstd", ".zst"))
    packed = packed.rename(packed.with_suffix(".zst"))
    with pytest.raises(dc.DepthcastError, match="unpacks to more than the limit"):
        dc.load(path)
    zstd = pytest.importorskip("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    packed.with_suffix("").write_bytes(zstd.decompress(packed.read_bytes()))
    assert_same(dc.load(packed.with_suffix("")), room_frames())


def test_rvl_against_words_worked_by_hand_and_a_slow_coder():
    # 2 missing; 2 measured: +9 is 18, or octal 22; -1 is 1. Then 1 missing, and 0 measured.
    assert decode_rvl(struct.pack("<I", 0x22A21100), 5, 1).tolist() == [[0, 0, 9, 8, 0]]
    rng = np.random.default_rng(0)
    for missing in (0, 0.1, 0.5, 0.99, 1):
        depth = (rng.integers(1, 2**16, (9, 14)) * (rng.random((9, 14)) >= missing)).astype(np.uint16)
        np.testing.assert_array_equal(decode_rvl(rvl(depth), 14, 9), depth)


def with_poses(recorder, frames, frame_name=DEPTH_FRAME):
    for frame in frames:
        recorder.tf("/tf", frame.timestamp, "map", frame_name, frame.camera.world_from_camera)
    return recorder


@pytest.mark.parametrize("format", ["16UC1; jpeg compressed mono8", "jpeg"])
def test_lossless_depth_is_chosen_over_jpeg(format, tmp_path):
    frames, recorder = room_frames(), Recorder("bag")
    recorder.camera(frames, "16UC1; compressedDepth")
    jpeg = cv2.imencode(".jpg", np.zeros((48, 64), np.uint8))[1].tobytes()
    recorder.compressed(f"{DEPTH}/compressed", 100, DEPTH_FRAME, format, jpeg)
    path = with_poses(recorder, frames).write(tmp_path)
    assert_same(dc.load(path), frames)
    with pytest.raises(dc.DepthcastError, match="JPEG, which ruins depth"):
        dc.load(path, depth_topic=f"{DEPTH}/compressed")


@pytest.mark.parametrize("binning", [(0, 0), (2, 2), (2, 1)])
def test_a_region_of_interest_and_binning_that_change_on_the_way(binning, tmp_path):
    recorder, (across, down) = Recorder("db3"), np.maximum(binning, 1).tolist()
    frames = room_frames()
    for index, frame in enumerate(frames):
        (fx, _, cx), (_, fy, cy), _ = frame.camera.K
        x, y = 40 + 3 * index, 10
        whole = (fx * across, fy * down, (cx + 0.5) * across - 0.5 + x, (cy + 0.5) * down - 0.5 + y)
        roi = {"roi": (x, y, 48 * down, 64 * across), "binning": binning}
        recorder.info("/camera/depth/camera_info", frame.timestamp, "", camera_at(np.eye(4), whole, (200, 120)), **roi)
        recorder.image(DEPTH, frame.timestamp, DEPTH_FRAME, as_units(frame.depth), "16UC1")
    assert_same(dc.load(with_poses(recorder, frames).write(tmp_path)), frames, no_color=range(4))


@pytest.mark.parametrize("root", ["base_link", "base_footprint"])
def test_odometry_is_composed_with_a_joint_that_moves_in_tf(root, tmp_path):
    frames, recorder = room_frames(), Recorder("bag")
    recorder.camera(frames)
    root_from_base = np.eye(4) if root == "base_link" else rigid([0, 0, 0.2], [0, 0, 0.3])
    if root != "base_link":
        recorder.tf("/tf_static", 0, root, "base_link", root_from_base)
    for index, frame in enumerate(frames):
        base_from_camera = rigid([0, 0, index / 5], [0, 0, 1]) @ BODY_FROM_DEPTH
        recorder.tf("/tf", frame.timestamp, root, DEPTH_FRAME, root_from_base @ base_from_camera)
        recorder.odometry("/odom", frame.timestamp, frame.camera.world_from_camera @ np.linalg.inv(base_from_camera))
    path = recorder.write(tmp_path)
    assert_same(dc.load(path), frames)
    assert f"{root!r} is assumed to stand still" in dc.load(path, pose_topic="/tf").warnings[0]


def test_images_that_are_stamped_with_links(frames, tmp_path):
    recorder, optical_from_link = Recorder("bag"), np.eye(4)
    optical_from_link[:3, :3] = [[0, -1, 0], [0, 0, -1], [1, 0, 0]]
    link_from_link = optical_from_link.T @ DEPTH_FROM_COLOR @ optical_from_link
    recorder.tf("/tf_static", 0, "camera_link", "color_link", link_from_link)
    for frame in frames:
        time_s = frame.timestamp
        recorder.info("/camera/depth/camera_info", time_s, "camera_link", frame.camera)
        recorder.info("/camera/color/camera_info", time_s, "color_link", frame.color_camera)
        recorder.image(DEPTH, time_s, "camera_link", as_units(frame.depth), "16UC1")
        recorder.image(COLOR, time_s, "color_link", frame.color, "rgb8")
        recorder.tf("/tf", time_s, "map", "camera_link", frame.camera.world_from_camera @ optical_from_link)
    path = recorder.write(tmp_path)
    assert "x forward" in dc.load(path).warnings[0]
    assert_color_placed(dc.load(path), frames)
    np.testing.assert_allclose(dc.load(path, axes="opencv").poses, dc.load(path).poses @ optical_from_link, atol=1e-9)


def test_orbbecs_undistorted_colour_is_preferred_and_described_by_p(tmp_path):
    frames, recorder = room_frames(), Recorder("db3")
    raw = camera_at(np.eye(4), (60, 60, 30, 25))
    for frame in frames:
        time_s = frame.timestamp
        recorder.info("/camera/depth/camera_info", time_s, DEPTH_FRAME, frame.camera)
        recorder.info("/camera/color/camera_info", time_s, DEPTH_FRAME, raw, (0.3, 0, 0, 0, 0), frame.camera)
        recorder.image("/camera/depth/image_raw", time_s, DEPTH_FRAME, as_units(frame.depth), "16UC1")
        recorder.image(COLOR, time_s, DEPTH_FRAME, 255 - frame.color, "rgb8")
        recorder.image("/camera/color/image_undistorted", time_s, DEPTH_FRAME, frame.color, "rgb8")
    assert_same(dc.load(with_poses(recorder, frames).write(tmp_path)), frames, color_levels=0.01)


def test_azure_kinects_depth_in_the_colour_cameras_view_is_preferred(tmp_path):
    frames, recorder = room_frames(), Recorder("bag")
    for frame in frames:
        streams = {
            ("depth_to_rgb", "rgb_camera_link"): (frame.depth, "32FC1"),
            ("rgb", "rgb_camera_link"): (frame.color, "rgb8"),
            ("depth", "depth_camera_link"): (frame.depth + 1, "32FC1"),
            ("rgb_to_depth", "depth_camera_link"): (255 - frame.color, "rgb8"),
        }
        for (name, link), image in streams.items():
            recorder.info(f"/k4a/{name}/camera_info", frame.timestamp, link, frame.camera)
            recorder.image(f"/k4a/{name}/image_raw", frame.timestamp, link, *image)
    capture = dc.load(with_poses(recorder, frames, "rgb_camera_link").write(tmp_path))
    assert_same(capture, frames)
    assert not capture.warnings
