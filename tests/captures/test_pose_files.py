"""Files of poses, as many programs write them."""

import json

import numpy as np
import pytest
from layouts import data_sets
from layouts.colmap import write_colmap
from layouts.common import matrix_lines, quaternion, save_text, tum_line, words
from layouts.room import assert_same, room_frames

import depthcast as dc

FRAMES = room_frames()
POSES = np.array([frame.camera.world_from_camera for frame in FRAMES])


@pytest.fixture
def folder(tmp_path):
    (data_sets.write_folder(FRAMES, tmp_path) / "poses.txt").unlink()
    return tmp_path


def assert_read(folder, **options):
    capture = dc.load(folder, **options)
    np.testing.assert_allclose(capture.poses, POSES, atol=1e-9)
    return capture


def cells(index):
    pose = POSES[index]
    named = dict(zip(("x", "y", "z", "qx", "qy", "qz", "qw"), [*pose[:3, 3], *quaternion(pose)], strict=True))
    named |= {axis.upper(): 1000 * named[axis] for axis in "xyz"} | {"t": 0.5 + index, "n": index, "n1": index + 1}
    named |= {"image": f"color/rgb_{index}.png", "odd": 0.3 * index, "map": "map"}
    named |= {f"m{row}{column}": pose[row, column] for row in range(4) for column in range(4)}
    (a, _, _), (b, _, _), (c, d, e) = pose[:3, :3]
    return named | {"roll": np.arctan2(d, e), "pitch": -np.arcsin(c), "yaw": np.arctan2(b, a)}


ROTATION = " ".join(f"m{row}{column}" for row in range(3) for column in range(3))
MATRIX = " ".join(f"m{row}{column}" for row in range(4) for column in range(4))
HEADERS = {
    "t,x_m,y_m,z_m,qw,qx,qy,qz": "t x y z qw qx qy qz",
    "time,x [mm],y [mm],z [mm],rw,rx,ry,rz": "t X Y Z qw qx qy qz",
    "stamp,ori_w,ori_x,ori_y,ori_z,pos_x,pos_y,pos_z": "t qw qx qy qz x y z",
    "id,quaternion_w,quaternion_x,quaternion_y,quaternion_z,PositionX,PositionY,PositionZ": "n qw qx qy qz x y z",
    "id,tx,ty,tz,w,x,y,z": "n1 x y z qw qx qy qz",
    "frame,x,y,z,w,x,y,z": "n x y z qw qx qy qz",
    "frame,x,y,z,w,x,y,z ": "n qx qy qz qw x y z",
    "x,y,z,qx,qy,qz,w,image": "x y z qx qy qz qw image",
    "filename,id,x_pos,y_pos,z_pos,q0,q1,q2,q3,vx,vy,vz": "image odd x y z qw qx qy qz odd odd odd",
    "%time,field.header.seq,field.header.stamp,field.header.frame_id,field.pose.position.x,field.pose.position.y,"
    "field.pose.position.z,field.pose.orientation.x,field.pose.orientation.y,field.pose.orientation.z,"
    "field.pose.orientation.w,field.twist.linear.x,field.twist.linear.y,field.twist.linear.z": (
        "odd n1 t map x y z qx qy qz qw odd odd odd"
    ),
    "# columns: index,x,y,z,roll,pitch,yaw": "n x y z roll pitch yaw",
    "frame,r11,r12,r13,r21,r22,r23,r31,r32,r33,tx,ty,tz": f"n {ROTATION} x y z",
    "image," + MATRIX.replace(" ", ","): f"image {MATRIX}",
    "": "image x y z qx qy qz qw",
    "# RTAB-Map": "t x y z qx qy qz qw n",
}


@pytest.mark.parametrize("header", HEADERS, ids=lambda header: header[:40])
def test_columns_are_read_by_name_and_rows_by_their_frame(header, folder):
    rows = [[str(cells(index)[name]) for name in HEADERS[header].split()] for index in (2, 0, 3, 1)]
    for separator in (",", " ", "\t"):
        save_text(folder / "camera_pose.csv", [header.replace(",", separator), *map(separator.join, rows)])
        capture = assert_read(folder)
    assert bool(capture.warnings) == any(sign in header for sign in ("q0", "roll", "id,tx"))


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("a,b,c,d,e,f,g,h", "is not understood"),
        ("t,x,y,z,rx,ry,rz,speed", "no column named qx, qy, qz, qw"),
        ("t,x,y,height,qx,qy,qz,qw", "no column named z"),
        ("t,x[m],y[m],z[furlongs],qx,qy,qz,qw", "units differ"),
        ("# x y z qx qy qz qw", "8 values under 7 names"),
    ],
)
def test_a_header_that_is_not_understood_is_an_error(header, message, folder):
    save_text(folder / "poses.csv", [header, *(tum_line(index, pose, ",") for index, pose in enumerate(POSES))])
    with pytest.raises(dc.DepthcastError, match=message):
        dc.load(folder)


@pytest.mark.parametrize(
    "comment", ["The order is time x y z qw qx qy qz (camera to world)", "time [x y z] [qw qx qy qz]"]
)
def test_names_among_other_words_in_a_comment(comment, folder):
    rows = [words([cells(index)[name] for name in ("t", "x", "y", "z", "qw", "qx", "qy", "qz")]) for index in range(4)]
    save_text(folder / "poses.txt", [f"# {comment}", *rows])
    assert_read(folder)


def test_frames_that_a_table_does_not_name_are_counted(folder):
    save_text(folder / "pose.txt", ["image x y z qx qy qz qw", tum_line("rgb_2.png", POSES[2])])
    capture = dc.load(folder)
    assert (capture.names, capture.counts["dropped_frames"]) == (["depth_002"], 3)


def test_the_unit_of_time_is_the_headers(folder):
    for index in range(4):
        (folder / f"depth/depth_{index:03d}.png").rename(folder / f"depth/{index / 10:.3f}.png")
    lines = [tum_line(100 * index, pose) for index, pose in enumerate([*POSES, POSES[0]])]
    save_text(folder / "poses.txt", ["t x y z qx qy qz qw", "ms m m m - - - -", *lines])
    assert_read(folder)


@pytest.mark.parametrize("suffix", ["npy", "json"])
@pytest.mark.parametrize(
    "array",
    [
        POSES,
        POSES[:, :3],
        POSES.reshape(-1, 4),
        POSES[:, :3].reshape(-1, 4),
        POSES.reshape(4, 16),
        POSES.swapaxes(1, 2),
    ],
)
def test_arrays(array, suffix, folder):
    file = folder / f"trajectory.{suffix}"
    np.save(file, array) if suffix == "npy" else file.write_text(json.dumps({"poses": array.tolist()}))
    assert_read(folder)


def test_a_file_a_frame_in_any_form(folder):
    save_text(folder / "camera_poses/0.txt", matrix_lines(POSES[0]))
    save_text(
        folder / "camera_poses/1.csv", ["x,y,z,qx,qy,qz,qw", words([*POSES[1, :3, 3], *quaternion(POSES[1])], ",")]
    )
    np.save(folder / "camera_poses/2.npy", POSES[2])
    save_text(folder / "camera_poses/3.json", [json.dumps(POSES[3, :3].tolist())])
    assert_read(folder)


def test_several_files_of_poses_are_never_chosen_among_in_silence(folder):
    for name in ("slam_poses.npy", "odometry.npy"):
        np.save(folder / name, POSES[::-1])
    with pytest.raises(dc.DepthcastError, match=r"odometry\.npy, slam_poses\.npy.*--trajectory"):
        dc.load(folder)
    save_text(folder / "poses.txt", map(words, POSES))
    assert "not odometry.npy, slam_poses.npy" in assert_read(folder).warnings[0]


@pytest.mark.parametrize("suffix", ["bin", "txt"])
def test_a_colmap_model_gives_poses_and_intrinsics(suffix, tmp_path):
    frames = room_frames(color_scale=2, zoom=0.02)
    data_sets.write_folder(frames, tmp_path)
    file = write_colmap(frames, [f"rgb_{index}.png" for index in range(4)], tmp_path / "sparse/0", suffix)
    assert_read(tmp_path, trajectory=file)
    for name in ("poses.txt", "intrinsics.txt"):
        (tmp_path / name).unlink()
    capture = dc.load(tmp_path)
    assert_same(capture, frames)
    assert "--pose-scale" in capture.warnings[0]
