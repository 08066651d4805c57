"""Every layout opens without its poses, and takes others from a file."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from layouts import data_sets
from layouts.common import opengl_pose, save_text, tum_line
from layouts.nerfstudio import write_nerfstudio
from layouts.room import assert_same, room, room_frames
from layouts.ros import Recorder
from layouts.samples import SAMPLES, write_sample

import depthcast as dc
from depthcast.captures.assemble import assemble
from depthcast.captures.io.entries import entry_at
from depthcast.captures.io.pose_files import trajectory_text
from depthcast.captures.layouts import find_layout
from depthcast.captures.options import Options

LAYOUTS = [name for name in SAMPLES if name not in ("ros2", "mcap", "record3d")] + ["hypersim"]
POSE_FILES = r"odometry.csv|.*\.traj|traj.txt|groundtruth.txt|.*\.freiburg|pose|.*pose.txt|.*\.log|poses.txt|_detail"
POSE_KEYS = r"transform_matrix|cameraPoseARFrame|poses|t_\d\d"


def written(name, folder):
    if name != "hypersim":
        return write_sample(name, folder)[0]
    frames = room_frames()
    poses, images = np.array([opengl_pose(frame.camera) for frame in frames]), [frame.depth for frame in frames]
    rays = np.array([[0.57, 0.01, 0.05], [0, 0.43, -0.12], [0.03, 0.1, -1]])
    return data_sets.write_hypersim(folder, poses, images, [frame.color for frame in frames], rays, range(4))


def without_poses(name, folder):
    def stripped(fields):
        return {key: value for key, value in fields.items() if not re.fullmatch(POSE_KEYS, key)}

    if name == "ros1":
        recorder = Recorder("bag")
        recorder.camera(room_frames())
        return recorder.write(folder)
    path = written(name, folder)
    for each in list(folder.rglob("*")):
        if re.fullmatch(POSE_FILES, each.name):
            shutil.rmtree(each) if each.is_dir() else each.unlink()
        elif each.suffix == ".json":
            each.write_text(json.dumps(json.loads(each.read_text(), object_hook=stripped)))
    return path


def before_tracking(path, format=None):
    options, (layout, root) = Options(poses="tracked"), find_layout(entry_at(path), format)
    return assemble(layout.read(root, options), options, path, layout.name)


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_capture_with_no_poses_names_the_cure_and_takes_back_what_was_tracked(name, tmp_path):
    path, file = without_poses(name, tmp_path / "scan"), tmp_path / "tracked.txt"
    format = name if name in ("icl-nuim", "redwood") else None  # only their poses tell them from a plain folder
    with pytest.raises(dc.DepthcastError, match="--poses tracked"):
        dc.load(path, format=format)
    unplaced = before_tracking(path, format)
    assert (unplaced.poses == np.eye(4)).all() and len(unplaced) >= 4 and unplaced[1].depth.any()

    poses = np.array([room().camera(index).world_from_camera for index in range(len(unplaced))])
    poses[[0, 2]] = np.nan
    tracked = unplaced.with_poses(poses, "it was lost")
    assert tracked.skipped == [(unplaced.names[index], "it was lost") for index in (0, 2)]
    file.write_text(trajectory_text(tracked.stamps, tracked.poses))
    again = dc.load(path, format=format, trajectory=file)
    assert (again.names, again.counts) == (tracked.names, tracked.counts) and again.counts["dropped_frames"] == 2
    np.testing.assert_allclose(again.poses, poses[[1, *range(3, len(poses))]], atol=1e-12)
    np.testing.assert_array_equal(again.camera(0).K, tracked.camera(0).K)


@pytest.mark.parametrize("name", [name for name in LAYOUTS if name != "icl-nuim"])
def test_a_trajectory_from_elsewhere_does_not_take_the_layouts_conventions(name, tmp_path):
    path = written(name, tmp_path / "scan")
    capture, poses = dc.load(path), [room().camera(index).world_from_camera for index in range(5, 9)]
    stamps = range(4) if capture.timestamps is None else capture.timestamps
    save_text(tmp_path / "slam.txt", [tum_line(stamp, pose) for stamp, pose in zip(stamps, poses, strict=True)])
    np.testing.assert_allclose(dc.load(path, trajectory=tmp_path / "slam.txt").poses, poses, atol=1e-9)


@pytest.mark.parametrize("times_s", [[None] * 4, [7.0] * 4])
def test_frames_that_nothing_tells_apart_keep_their_positions_when_one_has_no_pose(times_s, tmp_path):
    frames = room_frames()
    file = write_nerfstudio(frames, tmp_path) / "transforms.json"
    fields = json.loads(file.read_text())
    for entry, name, time_s in zip(fields["frames"], "abcd", times_s, strict=True):
        entry |= {"name": name, "timestamp": time_s}
    fields["frames"][1]["transform_matrix"] = np.zeros((4, 4)).tolist()
    file.write_text(json.dumps(fields))
    capture = dc.load(file)[1:]
    assert capture.stamps.tolist() == [2, 3]
    (tmp_path / "out.txt").write_text(trajectory_text(capture.stamps, capture.poses))
    assert_same(dc.load(file, trajectory=tmp_path / "out.txt"), frames[2:])


def test_our_own_trajectory_takes_no_conventions_and_has_a_version(tmp_path):
    path, _ = write_sample("tum", tmp_path)
    capture, file = dc.load(path), tmp_path / "out.txt"
    file.write_text(trajectory_text(capture.stamps, capture.poses))
    assert len(dc.load(path, trajectory=file, **capture.conventions)) == 4
    for option in ({"axes": "opengl"}, {"clock_offset_s": 0.1}, {"body_from_camera": "1,0,0,0,0,0,1"}):
        with pytest.raises(dc.DepthcastError, match=r"camera's own poses.*Leave --"):
            dc.load(path, trajectory=file, **option)
    file.write_text(file.read_text().replace("trajectory 1", "trajectory 2"))
    with pytest.raises(dc.DepthcastError, match="Upgrade"):
        dc.load(path, trajectory=file)


def test_colour_keeps_its_place_beside_depth_at_new_poses(tmp_path):
    path, _ = write_sample("folder", tmp_path)
    capture, moved = dc.load(path, color_from_depth="0.1,0,0,0,0,0,1"), room().camera(9).world_from_camera
    frame = capture.with_poses(moved @ capture.poses)[2]
    np.testing.assert_allclose(frame.camera.world_from_camera, moved @ capture.poses[2], atol=1e-12)
    wanted = moved @ capture[2].color_camera.world_from_camera
    np.testing.assert_allclose(frame.color_camera.world_from_camera, wanted, atol=1e-12)


def test_poses_that_never_change_suggest_tracking(tmp_path):
    first = room_frames()[0]
    capture = dc.load(write_nerfstudio([replace(frame, camera=first.camera) for frame in room_frames()], tmp_path))
    assert "--poses tracked" in capture.warnings[0]
