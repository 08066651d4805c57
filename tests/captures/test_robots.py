"""Bags of several cameras and several robots, and of a localiser that jumps."""

import numpy as np
import pytest
from layouts.room import room_frames
from layouts.ros import DEPTH_FRAME, Recorder, rigid

import depthcast as dc
from depthcast.captures.io.bags.corrections import carried_back
from depthcast.captures.io.pose_files import trajectory_text
from depthcast.captures.poses import Trajectory
from depthcast.support.errors import InputError

FRONT = rigid([-1.2092, 1.2092, -1.2092], [0.2, 0, 0.5])  # base_from_camera
REAR = rigid([0, 0, np.pi], [0, 0, 0]) @ FRONT
LENS = room_frames()[0].camera
WALL = np.full((48, 64), 2000, np.uint16)


def drive(recorder, poses, topic="/tf"):
    for time_s, pose in enumerate(poses, 1):
        recorder.tf(topic, time_s / 10, "odom", "base_link", pose)


def film(recorder, folder, frame, count, level=None, lag_s=0.0, **info):
    """Depth of a wall, or else a photo of one grey level."""
    recorder.info(f"{folder}/camera_info", 0, frame, LENS, **info)
    pixels, encoding = (WALL, "16UC1") if level is None else (np.full((48, 64, 3), level, np.uint8), "rgb8")
    for time_s in range(1, count + 1):
        recorder.image(f"{folder}/image_rect", time_s / 10 + lag_s, frame, pixels, encoding)


def straight(count, y_m=0.0):
    return np.array([rigid([0, 0, 0], [1 + step / 10, y_m, 0]) for step in range(count)])


@pytest.mark.parametrize("first", ["", "/a"])
def test_each_robot_has_its_own_tree(first, tmp_path):
    recorder, ways = Recorder("bag"), {first: straight(3), "/b": straight(3, 5)}
    for (robot, way), mount in zip(ways.items(), (FRONT, REAR), strict=True):
        drive(recorder, way, f"{robot}/tf")
        recorder.tf(f"{robot}/tf_static", 0, "base_link", "eye", mount)
        film(recorder, f"{robot}/camera/depth", "eye", 3)
    film(recorder, "/b/camera/color", "eye", 3, level=9)
    path = recorder.write(tmp_path)
    one, other = (dc.load(path, depth_topic=f"{robot}/camera/depth/image_rect") for robot in ways)
    np.testing.assert_allclose(one.poses, ways[first] @ FRONT, atol=1e-9)
    np.testing.assert_allclose(other.poses, ways["/b"] @ REAR, atol=1e-9)
    assert (one.has_color.any(), other.has_color.all()) == (False, True)
    with pytest.raises(InputError, match="another robot"):
        dc.load(path, depth_topic=[f"{robot}/camera/depth/image_rect" for robot in ways])


def test_a_camera_outside_the_robots_namespaces_needs_its_tree_named(tmp_path):
    recorder = Recorder("db3")
    recorder.tf("/tf_static", 0, "base_link", "eye", FRONT)
    drive(recorder, straight(3), "/a/tf")
    drive(recorder, straight(3, 5), "/b/tf")
    film(recorder, "/camera/depth", "eye", 3)
    path = recorder.write(tmp_path)
    with pytest.raises(InputError, match="--pose-topic: /a/tf, /b/tf"):
        dc.load(path)
    np.testing.assert_allclose(dc.load(path, pose_topic="b/tf").poses, straight(3, 5) @ FRONT, atol=1e-9)


def test_each_robot_has_its_own_odometry(tmp_path):
    recorder = Recorder("bag")
    for robot, y_m in (("/a", 0), ("/b", 5)):
        recorder.tf(f"{robot}/tf_static", 0, "base_link", "eye", FRONT)
        for time_s, pose in enumerate(straight(3, y_m), 1):
            recorder.odometry(f"{robot}/odom", time_s / 10, pose)
    film(recorder, "/b/depth", "eye", 3)
    np.testing.assert_allclose(dc.load(recorder.write(tmp_path)).poses, straight(3, 5) @ FRONT, atol=1e-9)


@pytest.mark.parametrize(
    ("depth", "color", "color_mount", "is_own"),
    [
        ("/rear/depth", "/front/color", REAR, False),
        ("/robot/rear_depth", "/robot/front_rgb", None, False),
        ("/camera2/depth", "/camera1/color", None, False),
        ("/depth_camera/depth", "/camera/color", REAR, False),  # the names agree, and tf does not
        ("/spot/depth/back", "/spot/camera/back", None, True),
        ("/depth", "/rgb", None, True),
        ("/tof/depth", "/webcam", FRONT @ rigid([0, 0.02, 0], [0.05, 0, 0]), True),
    ],
)
def test_colour_is_only_ever_of_the_same_camera(depth, color, color_mount, is_own, tmp_path):
    recorder = Recorder("bag")
    drive(recorder, straight(2))
    recorder.tf("/tf_static", 0, "base_link", "depth_optical", FRONT)
    if color_mount is not None:
        recorder.tf("/tf_static", 0, "base_link", "color_optical", color_mount)
    film(recorder, depth, "depth_optical", 2)
    film(recorder, color, "color_optical", 2, level=9)
    capture = dc.load(path := recorder.write(tmp_path))
    assert capture.has_color.all() == is_own != any("--color-topic" in warning for warning in capture.warnings)
    assert dc.load(path, color_topic=f"{color}/image_rect").has_color.all()


@pytest.mark.parametrize(
    ("second", "color_frame", "depth_x_m", "color_x_m"),
    [("color", "left", 0, 0.12), ("depth", "left", 0.12, 0), ("color", "right", 0, 0.12)],
)
def test_the_baseline_in_p_places_the_second_camera_once(second, color_frame, depth_x_m, color_x_m, tmp_path):
    recorder = Recorder("db3")
    drive(recorder, straight(2))
    recorder.tf("/tf_static", 0, "base_link", "left", FRONT)
    recorder.tf("/tf_static", 0, "left", "right", rigid([0, 0, 0], [0.12, 0, 0]))
    film(recorder, "/stereo/depth", "left", 2, baseline_m=0.12 * (second == "depth"))
    film(recorder, "/stereo/color", color_frame, 2, level=9, baseline_m=0.12 * (second == "color"))
    frame = dc.load(recorder.write(tmp_path))[0]
    for camera, x_m in ((frame.camera, depth_x_m), (frame.color_camera, color_x_m)):
        wanted = straight(1)[0] @ FRONT @ rigid([0, 0, 0], [x_m, 0, 0])
        np.testing.assert_allclose(camera.world_from_camera, wanted, atol=1e-9)


@pytest.fixture(params=["tf", "odometry"])
def rig(request, tmp_path):
    """The cameras are triggered together, and the front one's photos come 20 ms later."""
    recorder = Recorder("mcap")
    if request.param == "tf":
        drive(recorder, straight(4))
    for time_s, pose in enumerate(straight(4 * (request.param == "odometry")), 1):
        recorder.odometry("/odom", time_s / 10, pose)
    for name, mount in (("front", FRONT), ("rear", REAR)):
        recorder.tf("/tf_static", 0, "base_link", name, mount)
        film(recorder, f"/{name}/depth", name, 3)
    film(recorder, "/front/color", "front", 3, level=9, lag_s=0.02)
    return recorder.write(tmp_path), ["/front/depth/image_rect", "/rear/depth/image_rect"]


def test_several_depth_topics_are_a_rig(rig, tmp_path):
    path, topics = rig
    capture = dc.load(path, depth_topic=topics)
    assert [(frame.sensor, frame.color is not None) for frame in capture] == [("front", True), ("rear", False)] * 3
    assert len(set(capture.names)) == capture.counts["frames"] == 6 and (np.diff(capture.timestamps) > 0).all()
    np.testing.assert_allclose(
        capture.poses, [base @ mount for base in straight(3) for mount in (FRONT, REAR)], atol=1e-9
    )
    assert not dc.load(path, depth_topic=",".join(topics), color_topic="none, none").has_color.any()
    with pytest.raises(InputError, match="--intrinsics describes one camera"):
        dc.load(path, depth_topic=topics, intrinsics=LENS.K)

    (tmp_path / "path.txt").write_text(trajectory_text(capture.stamps, capture.poses))
    again = dc.load(path, depth_topic=topics, trajectory=tmp_path / "path.txt")
    np.testing.assert_allclose(again.poses, capture.poses, atol=1e-6)
    photos = [each[0].color_camera.world_from_camera for each in (again, capture)]
    np.testing.assert_allclose(*photos, atol=1e-5)


@pytest.mark.parametrize("rig", ["tf"], indirect=True)
def test_the_flag_may_be_repeated(rig, cli):
    path, (front, rear) = rig
    assert "rear_" in cli("check", path, "--depth-topic", front, "--depth-topic", rear, "--all").out


def test_cameras_with_one_frame_are_no_rig(tmp_path):
    recorder = Recorder("bag")
    drive(recorder, straight(2))
    recorder.tf("/tf_static", 0, "base_link", "eye", FRONT)
    film(recorder, "/front/depth", "eye", 2)
    film(recorder, "/rear/depth", "eye", 2)
    with pytest.raises(InputError, match="a frame for each camera"):
        dc.load(recorder.write(tmp_path), depth_topic="/front/depth/image_rect,/rear/depth/image_rect")


def lap(count, lead_in=0, turn_error=0.0):
    """A circle of 3 m radius after a straight way in. The error is the odometry's, in its turns."""
    turn = 2 * np.pi / (count - 1)
    steps = [rigid([0, 0, 0], [0.2, 0, 0])] * lead_in
    steps += [rigid([0, 0, turn * (1 + turn_error)], [3 * turn, 0, 0])] * (count - 1)
    poses = [rigid([0, 0, 0], [1, 0, 0])]
    for step in steps:
        poses.append(poses[-1] @ step)
    return np.array(poses)


def errors_m(poses, truth):
    return np.linalg.norm((poses - truth)[:, :3, 3], axis=1)


@pytest.mark.parametrize("source", ["tf", "odometry"])
def test_a_closed_loop_is_carried_back(source, tmp_path):
    truth, odometry, recorder = lap(60), lap(60, turn_error=0.019), Recorder("bag")
    assert errors_m(odometry, truth)[-1] > 0.35
    recorder.tf("/tf_static", 0, "base_link", "eye", FRONT)
    film(recorder, "/depth", "eye", 60)
    for index, pose in enumerate(odometry):
        map_from_odom = truth[57] @ np.linalg.inv(odometry[57]) if index > 57 else np.eye(4)
        if index % 2 == 0:
            recorder.tf("/tf", (index + 1) / 10, "map", "odom", map_from_odom)
        if source == "odometry":
            recorder.odometry("/odom", (index + 1) / 10, pose)
    if source == "tf":
        drive(recorder, odometry)
    capture = dc.load(path := recorder.write(tmp_path))
    assert errors_m(capture.poses, truth @ FRONT).max() < 0.02
    assert "map→odom" in capture.warnings[0]
    np.testing.assert_allclose(dc.load(path, world_frame="odom").poses, odometry @ FRONT, atol=1e-9)


def carried(odometry, corrections):
    """`corrections` are map_from_odom by the index from which each holds."""
    published = Trajectory(np.array([*corrections], float), np.array([*corrections.values()]), "tf")
    return carried_back(published, np.arange(len(odometry), dtype=float), odometry).map_from_odom @ odometry


def test_the_way_to_a_loop_stays_and_small_corrections_do_not_hold_a_large_one_up():
    truth, odometry = lap(100, 50)[np.r_[:150, 149]], lap(100, 50, turn_error=0.03)[np.r_[:150, 149]]
    nudge = rigid([0, 0, 0], [0.015, 0, 0])
    poses = carried(odometry, {0: np.eye(4), 140: nudge, 150: truth[-1] @ np.linalg.inv(odometry[-1])})
    assert errors_m(odometry, truth).max() > 0.5 > 0.06 > errors_m(poses, truth).max()


def test_a_robot_that_is_told_where_it_is_moves_whole():
    odometry, told = straight(10), rigid([0, 0, 2], [7, -3, 0])
    np.testing.assert_allclose(carried(odometry, {0: np.eye(4), 5: told}), told @ odometry, atol=1e-9)


@pytest.mark.parametrize(
    ("world", "start_m", "up"),
    [("map", 1, (0, 0, 1)), ("r1/odom", 1, (0, 0, 1)), ("odom_ned", 1, None), ("map", 0, None)],
)
def test_up_is_known_in_the_worlds_that_ros_levels(world, start_m, up, tmp_path):
    recorder = Recorder("bag")
    film(recorder, "/depth", DEPTH_FRAME, 2)
    for time_s in (1, 2):
        recorder.tf("/tf", time_s / 10, world, DEPTH_FRAME, rigid([0, 0, 0], [time_s / 20, 0, start_m]))
    assert dc.load(recorder.write(tmp_path))[1].up == up
