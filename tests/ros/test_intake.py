"""From messages to frames, with no ROS."""

import cv2
import numpy as np
import pytest
from layouts.ros import EPOCH_S, rigid
from ros import doorway
from ros.bus import Bus
from ros.doorway import BASE_FROM_CAMERA as MOUNT

from depthcast.ros.intake import BEHIND, NO_INFO, NO_POSE
from depthcast.support.errors import InputError


def ahead(x_m):
    return rigid([0, 0, 0], [x_m, 0, 0])


@pytest.mark.parametrize("source", ["tf", "odometry"])
def test_depth_waits_for_its_pose_and_its_colour(source):
    bus = Bus()
    bus.mount("eye", MOUNT)
    bus.mount("lens", MOUNT @ ahead(0.05))
    bus.move(0.9, ahead(0.9), source)
    bus.color(0.9, "lens")
    bus.depth(1.0)
    assert bus.intake.take() is None
    bus.move(1.1, ahead(1.1), source)
    assert bus.intake.take() is None
    bus.color(1.02, "lens")
    frame = bus.intake.take().shot.frame()
    np.testing.assert_allclose(frame.camera.world_from_camera, ahead(1) @ MOUNT, atol=1e-5)
    np.testing.assert_allclose(frame.color_camera.world_from_camera, ahead(1.02) @ MOUNT @ ahead(0.05), atol=1e-5)
    np.testing.assert_allclose(frame.depth, doorway.images(0)[0] / 1000, rtol=1e-6)
    np.testing.assert_array_equal(frame.color, doorway.images(0)[1])
    assert (bus.intake.poses, frame.up, frame.timestamp, bus.warnings) == ("refined", (0, 0, 1), EPOCH_S + 1, [])


def test_colour_that_stops_or_cannot_be_placed_holds_nothing_up():
    bus = Bus(poses="tracked")
    bus.color(0.9, "elsewhere")
    for time_s in (0.92, 1.2):
        bus.depth(time_s)
    assert bus.intake.take().shot.frame().color is None and "no tf from 'eye' to 'elsewhere'" in bus.warnings[0]
    bus.depth(5)
    assert bus.intake.take().shot.frame().color is None


def test_old_frames_are_dropped_and_counted_by_their_reason():
    bus = Bus(poses="refined", max_lag_s=0.25)
    bus.mount("eye", MOUNT)
    for tick in range(10):
        bus.depth(tick / 10, with_info=tick > 3)
    assert bus.intake.dropped == {NO_INFO: 1, NO_POSE: 6}
    for tick in range(7, 20):
        bus.move(tick / 10, ahead(0))
    for tick in range(10, 20):
        bus.depth(tick / 10)
    assert [bus.intake.take().shot.record.timestamp - EPOCH_S for _ in range(3)] == pytest.approx([1.7, 1.8, 1.9])
    assert (bus.intake.received, bus.intake.dropped[BEHIND], bus.intake.take()) == (20, 10, None)


@pytest.mark.parametrize("takes_a_tick", [0.25, 2])
def test_the_cameras_of_a_rig_are_served_alike(takes_a_tick):
    bus, frames = Bus(sensors=("front", "rear"), poses="tracked"), []
    for tick in range(1, 81):
        for camera in (0, 1):
            bus.depth(tick / 10, f"eye{camera}", camera)
        while len(frames) < takes_a_tick * tick:
            frames.append(bus.intake.take().shot.record)
    assert abs(sum(1 if frame.sensor == "front" else -1 for frame in frames)) <= 2
    assert len({frame.name for frame in frames}) == len(frames) and bool(bus.intake.dropped) == (takes_a_tick < 2)


def test_without_odometry_it_tracks_and_never_takes_its_own_answer_for_any():
    bus = Bus()
    bus.mount("eye", MOUNT)
    for tick in range(22):
        assert bus.intake.take() is None or tick > 20
        bus.link("map", "base_link", tick / 10, ahead(tick))
        bus.depth(tick / 10)
    arrival = bus.intake.take()
    assert (bus.intake.poses, arrival.in_odometry, arrival.on_body.frame) == ("tracked", None, "base_link")


def test_a_clock_that_goes_back_begins_again():
    bus = Bus(poses="stored")
    bus.mount("eye", MOUNT)
    for time_s, x_m in ((3, 7), (5, 7), (1, 0), (4, 0)):
        bus.depth(time_s)
        bus.move(time_s, ahead(x_m))
        np.testing.assert_allclose(bus.intake.take().shot.world_from_camera, ahead(x_m) @ MOUNT, atol=1e-9)
    bus.depth(3.5)
    np.testing.assert_allclose(bus.intake.take().shot.world_from_camera, MOUNT, atol=1e-9)


def test_a_simulator_that_stamps_images_with_a_link():
    bus = Bus(poses="stored")
    bus.mount("camera_link", rigid([0, 0.3, 0], [0.1, 0, 0.6]))
    bus.move(1, ahead(0))
    bus.depth(1, "camera_link")
    np.testing.assert_allclose(bus.intake.take().shot.world_from_camera, MOUNT, atol=1e-4)


def test_a_broken_transform_is_passed_over_and_jpeg_depth_is_refused():
    bus = Bus(poses="stored")
    bus.mount("eye", MOUNT)
    for time_s, x_m in ((0.9, 0), (1, np.nan), (1.1, 0)):
        bus.move(time_s, ahead(x_m))
    bus.depth(1)
    np.testing.assert_allclose(bus.intake.take().shot.world_from_camera, MOUNT, atol=1e-9)
    jpeg = cv2.imencode(".jpg", np.zeros((96, 128), np.uint8))[1].tobytes()
    bus.intake.add_depth(bus.intake.feeds[0], bus.made("compressed", 1, "eye", "16UC1; jpeg compressed", jpeg), 0)
    with pytest.raises(InputError, match="JPEG, which ruins depth"):
        bus.intake.take()
