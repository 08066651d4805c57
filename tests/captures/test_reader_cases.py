"""Faults that users of similar tools report, and the capture as a sequence."""

import json
from dataclasses import replace

import numpy as np
import pytest
from layouts import data_sets, phones
from layouts.common import matrix_lines, save, save_text
from layouts.nerfstudio import write_nerfstudio
from layouts.room import assert_same, camera_at, frame_at, room_frames
from layouts.samples import write_sample

import depthcast as dc
from depthcast.geometry.camera import world_points
from depthcast.support.errors import FrameIndexError


def test_float_metres_declared_as_millimetres(tmp_path):
    frames = room_frames()
    file = write_nerfstudio(frames, tmp_path) / "transforms.json"
    file.write_text(file.read_text().replace("depth/00000.png", "depth/00000.npy"))
    np.save(tmp_path / "depth/00000.npy", np.linspace(0.5, 70, 48 * 64).reshape(48, 64))
    with pytest.raises(dc.DepthcastError, match=r"00000\.npy holds floats from 0\.5 to 70\..*--depth-unit m"):
        dc.load(tmp_path)[0]
    assert dc.load(tmp_path, depth_unit="m")[0].depth.max() == 70


def test_negative_fy_is_converted_together_with_the_poses(tmp_path):
    path, frames = write_sample("icl-nuim", tmp_path)
    capture = dc.load(path)
    assert capture.camera(2).K[1, 1] == pytest.approx(48)
    assert "fy is negative" in capture.warnings[1]
    # The data set's own recipe, with the negative fy and the stored pose, gives the same points but for the world's y.
    flip, frame = np.diag([1, -1, 1, 1]), capture[2]
    stored = flip @ frames[2].camera.world_from_camera @ flip
    rows, columns = np.indices((48, 64))
    points = np.dstack([(columns - 31.5) / 48.12, (rows - 23.5) / -48, np.ones((48, 64))]) * frame.depth[..., None]
    theirs = points @ stored[:3, :3].T + stored[:3, 3]
    np.testing.assert_allclose(world_points(frame.camera, frame.depth), theirs * [1, -1, 1], atol=1e-6)


def test_a_drifting_focal_length_and_empty_trailing_columns(tmp_path):
    path, _ = write_sample("stray-scanner", tmp_path)
    assert (path / "odometry.csv").read_text().endswith(", , \n")
    capture = dc.load(path)
    assert [capture.camera(index).K[0, 0] for index in range(4)] == pytest.approx([50, 51, 52, 53])


def test_a_frame_between_poses_is_interpolated_and_one_outside_is_dropped(tmp_path):
    def turned(angle, x):
        cos, sin = np.cos(angle), np.sin(angle)
        return np.array([[cos, -sin, 0, x], [sin, cos, 0, 2], [0, 0, 1, 0], [0, 0, 0, 1]])

    frames = [replace(room_frames()[0], timestamp=time_s) for time_s in (0.167, 5)]
    root = data_sets.write_arkitscenes(frames, tmp_path)
    lines = [data_sets.traj_line(0.083, turned(0, 10)), data_sets.traj_line(0.183, turned(1, 11))]
    save_text(root / "lowres_wide.traj", lines)
    capture = dc.load(root)
    np.testing.assert_allclose(capture.poses, [turned(0.84, 10.84)], atol=1e-9)
    assert (capture.counts["interpolated_poses"], capture.counts["dropped_frames"]) == (1, 1)
    assert capture.skipped[0][0] == "41000001_5.000"


def test_poses_are_not_interpolated_across_a_gap(tmp_path):
    path, _ = write_sample("tum", tmp_path)
    lines = (path / "groundtruth.txt").read_text().splitlines()
    save_text(path / "groundtruth.txt", [lines[3], lines[6]])
    assert (len(dc.load(path)), len(dc.load(path, max_gap_s=0.5))) == (2, 4)


def test_a_capture_rolled_by_a_quarter_turn_but_labelled_upright(tmp_path):
    upright = room_frames()[0]
    roll = np.array([[0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    camera = camera_at(upright.camera.world_from_camera @ roll, (51, 50, 24.4, 63 - 30.2), (48, 64))
    rolled = dc.load(data_sets.write_arkitscenes([frame_at(camera, timestamp=1.0)], tmp_path))[0]
    wanted = np.rot90(world_points(upright.camera, upright.depth))
    np.testing.assert_allclose(world_points(rolled.camera, rolled.depth), wanted, atol=1e-3)


def test_numeric_order_a_lost_pose_and_colour_of_another_shape(tmp_path):
    frames = [
        frame_at(frame.camera, camera_at(frame.camera.world_from_camera, (70, 70, 47.5, 26.5), (96, 54)))
        for frame in room_frames()
    ]
    data_sets.write_scannet(frames, tmp_path, numbers=[1, 2, 3, 10])
    save_text(tmp_path / "pose/3.txt", ["-inf -inf -inf -inf"] * 4)
    capture = dc.load(tmp_path)
    assert capture.names == ["1", "2", "10"]
    assert capture.skipped[0][0] == "3" and "3: its pose is not finite" in capture.warnings[0]
    assert_same(capture, [frames[0], frames[1], frames[3]])
    np.testing.assert_allclose(capture[0].color_camera.K, frames[0].color_camera.K)


def test_ten_depth_images_and_nine_video_frames(tmp_path):
    path, frames = write_sample("stray-scanner", tmp_path, count=10)
    phones.write_video(path / "rgb.mp4", [frame.color for frame in frames[1:]])
    capture = dc.load(path)
    assert "holds 9 frames, but the poses and depth images number 10" in capture.warnings[0]
    assert_same(capture, frames, no_color=(0,))

    phones.write_video(path / "rgb.mp4", [frame.color for frame in frames[:7]])
    capture = dc.load(path)
    assert "colour is left out" in capture.warnings[0] and not capture.has_color.any()


def test_a_scaled_rotation_is_refused_and_a_rounded_one_accepted(tmp_path):
    path, frames = write_sample("3dmatch", tmp_path)
    pose, file = frames[2].camera.world_from_camera, path / "seq-01/frame-000002.pose.txt"
    save_text(file, matrix_lines(pose @ np.diag([1.1, 1.1, 1.1, 1])))
    with pytest.raises(dc.DepthcastError, match=r"frame-000002\.pose\.txt.*not rigid.*1\.1"):
        dc.load(path)
    save_text(file, matrix_lines(pose @ np.diag([1.0001, 0.9999, 1, 1])))
    assert_same(dc.load(path), frames)


def test_a_picture_as_depth(tmp_path):
    from PIL import Image

    write_nerfstudio(room_frames(), tmp_path)
    Image.new("RGBA", (64, 48)).save(tmp_path / "depth/00001.png")
    save(tmp_path / "depth/00002.png", np.ones((48, 64), np.uint8))
    for index, kind in ((1, "RGBA"), (2, "grey")):
        with pytest.raises(dc.DepthcastError, match=rf"0000{index}\.png holds 8-bit {kind}.*one channel of 16-"):
            dc.load(tmp_path)[index]


def test_indices_and_slices(tmp_path):
    capture = dc.load(write_nerfstudio(room_frames(), tmp_path))
    assert capture[-1].name == capture[np.int64(3)].name == "00003"
    assert capture[1:][::2].names == ["00001", "00003"] and len(capture[9:]) == 0
    for read in (capture.__getitem__, capture.camera, capture.depth, capture.truth, capture.files):
        for index in (4, -5):
            with pytest.raises(FrameIndexError, match="4 frames, numbered 0 to 3"):
                read(index)
    with pytest.raises(dc.DepthcastError, match="whole number"):
        capture[1.5]


def test_only_what_is_asked_for_is_read(tmp_path):
    write_nerfstudio(room_frames(), tmp_path)
    (tmp_path / "color/00001.png").write_bytes(b"damaged")
    (tmp_path / "depth/00002.png").write_bytes((tmp_path / "depth/00002.png").read_bytes()[:100])
    capture, reads = dc.load(tmp_path), []
    capture.on_read = reads.append
    assert capture.camera(2).width == 64 and reads == []
    assert capture.depth(1).shape == capture[2:][1].depth.shape == (48, 64)
    assert reads == [1, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "colmap"}, "not known"),
        ({"format": "tum"}, "depth.txt"),
        ({"depth_unit": "cm"}, "--depth-unit"),
        ({"pose_scale": 0}, "--pose-scale"),
        ({"pose_scale": float("nan")}, "--pose-scale"),
        ({"axes": "blender"}, "opencv or opengl"),
        ({"intrinsics": "1,2,3"}, "fx,fy,cx,cy"),
        ({"intrinsics": "absent.txt"}, "does not exist"),
        ({"intrinsics": (0, 50, 32, 24)}, "singular"),
        ({"body_from_camera": np.eye(4) * 2}, "not rigid"),
        ({"depth_topic": "/depth"}, "means nothing in the nerfstudio layout"),
        ({"clock_offset_s": 1}, "times of their own"),
    ],
)
def test_a_bad_option_is_named(options, message, tmp_path):
    write_nerfstudio(room_frames()[:1], tmp_path)
    with pytest.raises(dc.DepthcastError, match=message):
        dc.load(tmp_path, **options)[0]


def test_paths_that_are_no_capture(tmp_path):
    with pytest.raises(dc.DepthcastError, match="does not exist"):
        dc.load(tmp_path / "absent")
    with pytest.raises(dc.DepthcastError, match="no layout"):
        dc.load(tmp_path)
    for name in ("hall", "kitchen"):
        write_nerfstudio(room_frames()[:1], tmp_path / name)
    with pytest.raises(dc.DepthcastError, match=r"holds some.*hall"):
        dc.load(tmp_path)
    save_text(tmp_path / "hall/transforms.json", [json.dumps({"frames": []})])
    with pytest.raises(dc.DepthcastError, match="no list of"):
        dc.load(tmp_path / "hall")
