"""Files as the cameras' own recorders write them, and bags that unpack to too much."""

import bz2
import json
import shutil
import sqlite3
import struct

import cv2
import numpy as np
import pytest
from layouts.common import as_units, save, save_text
from layouts.room import room_frames
from layouts.ros import Recorder, rigid, write_bag

import depthcast as dc
from depthcast.support.errors import InputError, LimitError

SDK_FILES = ["2.57.bag", "2.58.db3", "2.58-compressed.db3", "2.59-compressed.db3"]
DEPTH, COLOR = "/device_0/sensor_0/Depth_0", "/device_0/sensor_1/Color_0"


def loaded_standing_still(path, folder, count, **options):
    save_text(folder / "still.txt", ["1 0 0 0 0 1 0 0 0 0 1 0"] * count)
    return dc.load(path, trajectory=folder / "still.txt", **options)


@pytest.mark.parametrize("name", SDK_FILES)
def test_what_each_realsense_sdk_recorded(name, real_data, tmp_path):
    path = shutil.copy(real_data / f"recordings/realsense-{name}", tmp_path)
    capture = loaded_standing_still(path, tmp_path, 5)
    assert len(capture) == 5 and len(capture.warnings) == 1  # that it stood still
    for frame in capture:
        np.testing.assert_allclose(frame.depth, 0.4, rtol=1e-6)
        assert (frame.color == (200, 50, 10)).all()
        assert (frame.camera.K[0, 0], frame.color_camera.K[0, 0]) == (100, 150)
        np.testing.assert_allclose(frame.color_camera.world_from_camera[:3, 3], [-0.015, 0, 0], atol=1e-9)


def sdk_recording(folder, units, color_from_depth, color_delay_s=0.0):
    """As from SDK 2.58: strings beside the images, which are stamped when they arrive."""
    recorder = Recorder("db3")

    def say(topic, time_s, text):
        recorder.add(topic, time_s, recorder.new("std_msgs/String", text))

    for stream, pose in ((DEPTH, np.eye(4)), (COLOR, color_from_depth)):
        say(f"{stream}/camera_info", 0, "width=8;height=6;fx=9;ppx=3.5;fy=9;ppy=2.5;model=None;coeffs=0,0,0,0,0")
        rotation, translation = (",".join(f"{x:f}" for x in each) for each in (pose[:3, :3].T.ravel(), pose[:3, 3]))
        say(f"{stream}/tf/ref_0", 0, f"rotation={rotation};translation={translation}")
    say("/device_0/sensor_0/option/Depth_Units/value", 0, f"{units[0]:f}")
    for index, unit in enumerate(units):
        time_s, note = index / 30, f"timestamp_domain=Hardware Clock;timestamp={5000 + index / 0.03:f};"
        recorder.image(f"{DEPTH}/image/data", time_s, "Depth", as_units(np.full((6, 8), 2.0), 1 / unit), "mono16")
        say(f"{DEPTH}/image/metadata", time_s, f"{note}depth_units={unit:f};")
        photo = np.full((6, 8, 3), index, np.uint8)
        recorder.image(f"{COLOR}/image/data", time_s + color_delay_s, "Color", photo, "rgb8")
        say(f"{COLOR}/image/metadata", time_s + color_delay_s, note)
        recorder.image("/device_0/sensor_0/Infrared_0/image/data", time_s, "Infrared", photo + 100, "rgb8")
    return recorder.write(folder)


def test_a_unit_that_changes_a_turned_colour_camera_and_colour_that_arrives_late(tmp_path):
    color_from_depth = rigid([0.02, -0.05, 0.01], [0.06, 0, 0.01])
    path = sdk_recording(tmp_path, [0.001, 0.00025, 0.0001], color_from_depth, color_delay_s=0.03)
    for index, frame in enumerate(loaded_standing_still(path, tmp_path, 3)):
        np.testing.assert_allclose(frame.depth, 2, rtol=1e-6)
        np.testing.assert_allclose(frame.color_camera.world_from_camera @ color_from_depth, np.eye(4), atol=1e-5)
        assert (frame.color == index).all()


def test_a_unit_that_cannot_be_read_is_never_taken_for_millimetres(tmp_path):
    [file] = sdk_recording(tmp_path, [0.0001], np.eye(4)).glob("*.db3")
    with sqlite3.connect(file) as database:
        for row, data in database.execute("select id, data from messages").fetchall():
            database.execute("update messages set data = ? where id = ?", (data.replace(b"0.000100", b"0,000100"), row))
    database.close()
    with pytest.raises(InputError, match=r"Depth_0.*0,000100"):
        loaded_standing_still(file, tmp_path, 1)
    assert loaded_standing_still(file, tmp_path, 1, depth_unit=0.0001)[0].depth.max() == 2


def test_orbbecs_own_bag_is_named(tmp_path):
    rosbag1 = pytest.importorskip("rosbags.rosbag1")
    # Its Image has more fields, under the checksum of ROS's.
    definition = {"msgdef": "uint32 height\nuint64 number", "md5sum": "060021388200f6f0f447d0fcd9c64743"}
    with rosbag1.Writer(tmp_path / "femto.bag") as writer:
        writer.write(writer.add_connection("/cam/sensor_3/frameType_3", "sensor_msgs/msg/Image", **definition), 1, b"")
    with pytest.raises(InputError, match=r"femto\.bag.*Orbbec's own SDK.*PlaybackDevice"):
        dc.load(tmp_path / "femto.bag")


def test_azure_kinects_video_is_named_with_a_converter_whose_folder_opens(tmp_path):
    (tmp_path / "take.mkv").write_bytes(b"\x1a\x45\xdf\xa3")
    for path in (tmp_path, tmp_path / "take.mkv"):
        with pytest.raises(InputError, match=r"take\.mkv.*Azure Kinect.*azure_kinect_mkv_reader"):
            dc.load(path)
    frame, folder = room_frames()[0], tmp_path / "take"
    save(folder / "depth/00000.png", as_units(frame.depth))
    save(folder / "color/00000.jpg", frame.color)
    lens = {"width": 64, "height": 48, "intrinsic_matrix": frame.camera.K.T.ravel().tolist(), "depth_mode": "NFOV"}
    save_text(folder / "intrinsic.json", [json.dumps(lens)])
    save_text(folder / "config.json", [json.dumps({"path_intrinsic": "intrinsic.json", "depth_scale": 1000})])
    np.testing.assert_allclose(loaded_standing_still(folder, tmp_path, 1)[0].camera.K, frame.camera.K)


@pytest.mark.parametrize(
    ("kind", "compression"), [("bag", "BZ2"), ("bag", "LZ4"), ("mcap", "STORAGE"), ("db3", "MESSAGE")]
)
def test_a_chunk_that_unpacks_past_the_limit_is_refused(kind, compression, tmp_path, monkeypatch):
    path = write_bag(room_frames(), tmp_path, kind, compression)
    assert len(dc.load(path)) == 4
    monkeypatch.setattr("depthcast.captures.io.bags.unpacking.MAX_CHUNK_BYTES", 5000)
    with pytest.raises(LimitError, match=r"room.*chunk or a message unpacks to more than the limit"):
        dc.load(path)


def test_a_chunk_of_ten_gigabytes_is_refused_whatever_its_header_says(tmp_path, monkeypatch):
    monkeypatch.setattr("depthcast.captures.io.bags.unpacking.MAX_CHUNK_BYTES", 2**22)
    bomb = bz2.compress(bytes(2**22)) * 2560
    noise = np.random.default_rng(0).integers(1, 2**16, (len(bomb) // 1000, 600), np.uint16)
    recorder = Recorder("bag")
    recorder.image("/depth", 1, "camera", noise, "16UC1")
    data = (path := recorder.write(tmp_path, "BZ2")).read_bytes()
    start = data.index(b"BZh9")
    assert struct.unpack_from("<I", data, start - 4)[0] > len(bomb)
    path.write_bytes(data[:start] + bomb + data[start + len(bomb) :])
    with pytest.raises(LimitError, match="unpacks to more than the limit"):
        dc.load(path)


@pytest.mark.parametrize("encoding", ["rgb8", "bgr8", "rgba8", "rgb16"])
def test_tiff_holds_the_cameras_own_channels(encoding, tmp_path):
    """compressed_publisher.cpp converts to BGR for JPEG and PNG, and not for TIFF."""
    recorder, values = Recorder("bag"), {"r": 200, "g": 100, "b": 30, "a": 255}
    pixels = np.tile(np.uint8([values[channel] for channel in encoding.rstrip("816")]), (6, 8, 1))
    picture = cv2.imencode(".tiff", pixels * np.uint16(257) if "16" in encoding else pixels)[1].tobytes()
    recorder.image("/depth/image", 1, "camera", np.full((6, 8), 900, np.uint16), "16UC1")
    recorder.compressed("/rgb/image/compressed", 1, "camera", f"{encoding}; tiff compressed ", picture)
    capture = loaded_standing_still(recorder.write(tmp_path), tmp_path, 1, intrinsics=(9, 9, 3.5, 2.5))
    assert (capture[0].color == (200, 100, 30)).all()
