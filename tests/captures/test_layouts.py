"""Each layout gives back the generated room that an independent writer stored in it."""

import json
import multiprocessing
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest
from layouts import data_sets, phones
from layouts.common import as_units, matrix_lines, matrix_of, opengl_pose, quaternion, save, save_text, tum_line, words
from layouts.nerfstudio import camera_fields, write_nerfstudio
from layouts.room import assert_same, camera_at, frame_at, room, room_frames, shrunk
from layouts.samples import SAMPLES, write_sample

import depthcast as dc
from depthcast.captures.layouts import LAYOUTS
from depthcast.captures.layouts.nerfstudio import read_cameras
from depthcast.captures.options import FORMATS
from depthcast.geometry.camera import pixel_rays, project_points, world_points

WITH_CONFIDENCE = ("3d-scanner-app", "stray-scanner", "record3d", "polycam", "arkitscenes")


@pytest.mark.parametrize("name", SAMPLES)
def test_a_room_comes_back(name, tmp_path):
    path, frames = write_sample(name, tmp_path / "séance 1")
    capture = dc.load(path)
    assert capture.format == SAMPLES[name][0]
    assert_same(capture, frames, confidence=name in WITH_CONFIDENCE)
    assert len(set(capture.names)) == len(frames)
    again = dc.load(path, format=capture.format, **capture.conventions)
    np.testing.assert_array_equal(again.poses, capture.poses)


@pytest.mark.parametrize("name", SAMPLES)
def test_threads_and_pickled_copies_read_the_same_pixels(name, tmp_path):
    capture = dc.load(write_sample(name, tmp_path)[0])
    alone, order = list(capture), np.random.default_rng(0).integers(0, 4, 24).tolist()
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(capture.__getitem__, order))
    together.append(pickle.loads(pickle.dumps(capture))[2])
    for index, frame in zip([*order, 2], together, strict=True):
        np.testing.assert_array_equal(frame.color, alone[index].color)
        np.testing.assert_array_equal(frame.depth, alone[index].depth)


@pytest.mark.parametrize("name", ["nerfstudio", "stray-scanner", "polycam", "tum", "record3d-exr"])
def test_a_zipped_folder_is_read_in_place(name, tmp_path):
    _, frames = write_sample(name, tmp_path / "export/scan")
    save_text(tmp_path / "export/__MACOSX/scan/._transforms.json", ["litter"])
    archive = shutil.make_archive(tmp_path / "scan", "zip", tmp_path / "export")
    capture = dc.load(archive)
    assert_same(capture, frames)
    assert capture.files(0)[0].startswith(f"{archive}!scan/")


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
@pytest.mark.parametrize("name", ["stray-scanner", "record3d", "ros1"])
def test_a_forked_child_reads_what_its_parent_has_open(name, tmp_path):
    path, frames = write_sample(name, tmp_path)
    capture = dc.load(path)
    assert_same(capture, frames)
    child = multiprocessing.get_context("fork").Process(target=list, args=[capture])
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
    assert_same(capture, frames)


def test_the_help_names_every_layout():
    assert set(FORMATS.split(", ")) == {layout.name for layout in LAYOUTS}


def test_scanner_app_frames_without_colour(tmp_path):
    frames = room_frames(intrinsics=(50, 50, 31.9, 23.1), color_scale=2)
    capture = dc.load(phones.write_scanner_app(frames, tmp_path, color_every=3))
    assert_same(capture, frames, no_color=(1, 2))
    assert capture.counts["without_color"] == 2


def test_scanner_app_with_no_colour_at_all_takes_the_size_from_the_principal_point(tmp_path):
    frame = room_frames()[0]
    phones.write_scanner_app([replace(frame, color=np.zeros((1440, 1920, 3), np.uint8))], tmp_path)
    (tmp_path / "frame_00000.jpg").unlink()
    assert_same(dc.load(tmp_path), [frame], no_color=(0,))


def test_old_stray_files_have_one_matrix_and_a_video_that_starts_before_zero(tmp_path):
    frames = room_frames(8, color_scale=2)
    capture = dc.load(phones.write_stray(frames, tmp_path, own_intrinsics=False, first_tick=-1, codec="libx265"))
    assert not capture.warnings
    assert_same(capture[::-1], frames[::-1])


def test_old_record3d_files_lack_the_depth_size(tmp_path):
    frames = room_frames(intrinsics=(50, 50, 23.2, 31.4), size=(48, 64), color_scale=2)
    path = phones.write_record3d(frames, tmp_path, without=("dw", "dh", "perFrameIntrinsicCoeffs", "frameTimestamps"))
    assert_same(dc.load(path), frames)


def test_polycam_never_mixes_corrected_and_raw_cameras(tmp_path):
    raw, corrected = room_frames(), room_frames(zoom=0.02)[:3]
    phones.write_polycam(raw, tmp_path)
    capture = dc.load(phones.write_polycam(corrected, tmp_path, "corrected_"))
    assert_same(capture, corrected)
    assert [name for name, _ in capture.skipped] == ["100300000"]


@pytest.mark.parametrize(
    ("kind", "visit", "venue"), [("raw", "421337.0", "421337"), ("3dod", "7", "7"), ("raw", "NA", None)]
)
def test_arkitscenes_venue(kind, visit, venue, tmp_path):
    assert dc.load(data_sets.write_arkitscenes(room_frames(), tmp_path, kind, visit=visit)).venue == venue


def test_arkitscenes_truth(tmp_path):
    frames = room_frames()
    root = data_sets.write_arkitscenes(frames, tmp_path)
    lens = (150.5, 153, 92, 74)
    fine = frame_at(camera_at(frames[2].camera.world_from_camera, lens, (192, 144)))
    save(root / "highres_depth/41000001_100.200.png", as_units(fine.depth))
    save_text(root / "wide_intrinsics/41000001_100.201.pincam", ["192 144 " + words(lens)])
    capture = dc.load(root)
    assert len(capture) == 4 and capture.truth(1) is None
    np.testing.assert_allclose(capture.truth(2).depth, fine.depth, atol=6e-4)
    np.testing.assert_allclose(capture.truth(2).camera.K, fine.camera.K)


def test_hypersim_tilt_shift_gives_the_points_that_its_rays_hit(tmp_path):
    rays_from_uv = np.array([[0.57, 0.01, 0.05], [0, 0.43, -0.12], [0.03, 0.1, -1]])
    poses = np.array([opengl_pose(frame.camera) for frame in room_frames()])
    poses[0, :3, :3] *= 3  # as in some scenes' first frame
    rows, columns = np.indices((48, 64))
    rays = np.dstack([(columns + 0.5) / 32 - 1, 1 - (rows + 0.5) / 24, np.ones((48, 64))]) @ rays_from_uv.T
    rays /= np.linalg.norm(rays, axis=2, keepdims=True)
    distance_m = (2 + rows / 32 + columns / 64).astype(np.float32)
    distance_m[0, 0] = np.nan
    radiance = np.dstack([np.where(rows < 24, 50.0, 5.0)] * 3)
    root = data_sets.write_hypersim(tmp_path, poses, [distance_m] * 3, [radiance] * 3, rays_from_uv, [0, 1, 3])

    capture = dc.load(root)
    assert (capture.names, capture.venue) == (["cam_00_0001", "cam_00_0003"], "ai_001_002")
    assert capture.skipped == [("cam_00_0000", "its orientation is not a rotation")]
    frame = pickle.loads(pickle.dumps(capture))[1]
    wanted = (rays * distance_m[..., None]) @ poses[3, :3, :3].T + poses[3, :3, 3]
    np.testing.assert_allclose(world_points(frame.camera, frame.depth)[1:], wanted[1:], atol=1e-5)
    assert frame.depth[0, 0] == 0
    np.testing.assert_allclose(frame.color[[0, -1], 0, 0], [0.8, 0.8 * 0.1 ** (1 / 2.2)], atol=1e-4)

    (tmp_path / "metadata_camera_parameters.csv").unlink()
    with pytest.raises(dc.DepthcastError, match="each Hypersim scene has its own camera"):
        dc.load(root)


def test_tum_colour_from_another_instant_gets_its_own_pose(tmp_path):
    frames = room_frames()
    data_sets.write_tum(frames, tmp_path, sensor="unknown")
    save_text(tmp_path / "rgb.txt", ["1305031100.125 rgb/1305031100.100000.png"])
    capture = dc.load(tmp_path)
    assert capture.has_color.tolist() == [False, True, False, False]
    assert "525" in capture.warnings[0]
    wanted = 0.75 * capture.poses[1, :3, 3] + 0.25 * capture.poses[2, :3, 3]
    np.testing.assert_allclose(capture[1].color_camera.world_from_camera[:3, 3], wanted, atol=1e-6)


def test_scannet_exported_small_keeps_the_sensors_intrinsics(tmp_path):
    frames = room_frames(intrinsics=shrunk(577, 578, 318.9, 242.7))
    root = data_sets.write_scannet(frames, tmp_path / "scene0707_01")
    for stream in ("depth", "color"):
        save_text(root / f"intrinsic/intrinsic_{stream}.txt", matrix_lines(matrix_of(577, 578, 318.9, 242.7)))
    capture = dc.load(root)
    assert_same(capture, frames)
    assert capture.venue == "0707"


def test_seven_scenes_joins_sequences_and_gives_colour_its_own_lens(tmp_path):
    frames = []
    for pose in (frame.camera.world_from_camera for frame in room_frames()):
        frame = frame_at(camera_at(pose, shrunk(585, 585, 320, 240)), camera_at(pose, shrunk(525, 525, 320, 240)))
        frames.append(replace(frame, depth=np.tril(frame.depth, 50)))
    data_sets.write_seven_scenes(frames[:2], tmp_path / "chess")
    capture = dc.load(data_sets.write_seven_scenes(frames[2:], tmp_path / "chess", "seq-02"))
    assert (capture.format, capture.venue, capture.names[2]) == ("7-scenes", "chess", "seq-02_frame-000000")
    assert_same(capture, frames, color_levels=0.1)


def test_redwood_reads_open3ds_intrinsics_and_refuses_a_log_of_pairs(tmp_path):
    frames = room_frames()
    data_sets.write_redwood(frames, tmp_path)
    fields = {"width": 64, "height": 48, "intrinsic_matrix": frames[0].camera.K.ravel(order="F").tolist()}
    save_text(tmp_path / "camera_intrinsic.json", [json.dumps(fields)])
    assert_same(dc.load(tmp_path), frames)
    pairs = [line for other in (1, 2, 3, 4) for line in (f"0 {other} 57", *matrix_lines(np.eye(4)))]
    save_text(tmp_path / "trajectory.log", pairs)
    with pytest.raises(dc.DepthcastError, match="pairs of fragments"):
        dc.load(tmp_path)


def _scalar_first(index, pose):
    *vector, scalar = quaternion(pose)
    return f"{index / 30},{words([scalar, *vector, *pose[:3, 3]], ',')}"


POSE_FORMS = {
    "KITTI": ([], lambda _, pose: words(pose[:3])),
    "flat": ([], lambda _, pose: words(pose)),
    "stacked": ([], lambda _, pose: "\n".join(matrix_lines(pose)) + "\n"),
    "timed": (["# timestamp tx ty tz qx qy qz qw"], lambda index, pose: tum_line(index / 2, pose)),
    "scalar first": (["time [s],qw,qx,qy,qz,x,y,z"], _scalar_first),
}


@pytest.mark.parametrize("form", POSE_FORMS)
def test_forms_of_a_pose_file(form, tmp_path):
    frames, (header, line) = room_frames(), POSE_FORMS[form]
    data_sets.write_folder(frames, tmp_path)
    save_text(tmp_path / "poses.txt", header + [line(i, f.camera.world_from_camera) for i, f in enumerate(frames)])
    assert_same(dc.load(tmp_path), frames)


def test_a_folder_with_every_convention_unusual(tmp_path):
    frames = room_frames()
    (tmp_path / "depth").mkdir()
    for index, frame in enumerate(frames):
        pose = np.linalg.inv(opengl_pose(frame.camera))
        pose[:3, 3] *= 100
        save_text(tmp_path / f"poses/{index}.txt", matrix_lines(pose))
        np.save(tmp_path / f"depth/{index}.npy", frame.depth * 100)
    options = {"axes": "opengl", "pose_direction": "world-to-camera", "pose_scale": 0.01, "depth_unit": 0.01}
    with pytest.raises(dc.DepthcastError, match="--intrinsics"):
        dc.load(tmp_path, **options)
    assert_same(dc.load(tmp_path, intrinsics="50,51,30.2,24.4", **options), frames, no_color=range(4))


def test_a_folder_named_in_nanoseconds_with_a_body_path_on_another_clock(tmp_path):
    frames, body_from_camera = room_frames(), room().camera(9).world_from_camera
    lines = ["#timestamp [ns], p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], q_RS_w [], q_RS_x [], q_RS_y [], q_RS_z []"]
    for index, frame in enumerate(frames):
        time_ns = 1_700_000_000 * 10**9 + index * 10**8
        save(tmp_path / f"depth/{time_ns}.png", as_units(frame.depth))
        save(tmp_path / f"rgb/{time_ns + 1000}.png", frame.color)
        pose = frame.camera.world_from_camera @ np.linalg.inv(body_from_camera)
        lines.append(f"{time_ns - 5 * 10**9},{words([*pose[:3, 3], *np.roll(quaternion(pose), 1)], ',')}")
    save_text(tmp_path / "body.csv", lines)
    options = {
        "intrinsics": frames[0].camera.K,
        "trajectory": tmp_path / "body.csv",
        "body_from_camera": body_from_camera,
    }
    with pytest.raises(dc.DepthcastError, match="--clock-offset-s"):
        dc.load(tmp_path, **options)
    assert_same(dc.load(tmp_path, clock_offset_s=5, **options), frames)


def test_a_folder_with_too_few_poses_is_refused(tmp_path):
    data_sets.write_folder(room_frames(), tmp_path)
    save_text(tmp_path / "poses.txt", [words(np.eye(4))] * 3)
    with pytest.raises(dc.DepthcastError, match="3 poses, but there are 4 frames"):
        dc.load(tmp_path)


@pytest.mark.parametrize("model", ["OPENCV", "OPENCV_FISHEYE"])
def test_distortion_is_removed(model, tmp_path):
    """A slanted plane is drawn through the lens, with its colour telling each ray's direction."""
    camera = camera_at(np.eye(4), (130, 130, 79.5, 59.5), (160, 120))
    pixels = np.dstack(np.indices((120, 160))[::-1]).reshape(-1, 1, 2).astype(float)
    coefficients = {"k1": 0.25, "k2": -0.05} | (
        {"p1": 0.01, "p2": -0.02} if model == "OPENCV" else {"k3": 0.02, "k4": 0.1}
    )
    undistort = cv2.undistortPoints if model == "OPENCV" else cv2.fisheye.undistortPoints

    def drawn(rays):
        x, y = rays.reshape(120, 160, 2).transpose(2, 0, 1)
        return dc.Frame(camera=camera, depth=2 / (1 + x / 2 + y / 4), color=np.dstack([x, y, 0 * x]) * 0.7 + 0.5)

    write_nerfstudio([drawn(undistort(pixels, camera.K, np.array(list(coefficients.values()))))], tmp_path)
    file, left_in = tmp_path / "transforms.json", dc.load(tmp_path)[0]
    file.write_text(json.dumps(json.loads(file.read_text()) | coefficients | {"camera_model": model}))
    frame = dc.load(tmp_path)[0]
    seen, ideal = frame.depth > 0, drawn(pixel_rays(frame.camera)[..., :2])
    assert seen.mean() > 0.8
    assert np.abs(frame.depth / ideal.depth - 1)[seen].max() < 0.006 < np.abs(left_in.depth / ideal.depth - 1).max()
    assert np.abs(frame.color / 255 - ideal.color)[seen].max() < 0.008


def test_nerfstudio_masks_shared_intrinsics_and_frames_that_are_only_queries(tmp_path):
    frames = room_frames()
    file = write_nerfstudio([*frames[:3], replace(frames[3], depth=None)], tmp_path) / "transforms.json"
    fields = json.loads(file.read_text()) | {"fl_x": 50}
    fields["frames"][0] |= {"mask_path": "mask.png", "fl_x": 999}
    fields["frames"].reverse()
    file.write_text(json.dumps(fields))
    save(tmp_path / "mask.png", np.repeat(np.array([[0, 255]], np.uint8), 4, axis=0))
    capture = dc.load(file)
    assert capture.camera(0).K[0, 0] == 50
    assert not capture.depth(0)[:, :32].any() and capture.depth(0)[:, 32:].all()
    assert capture.has_depth.tolist() == [True, True, True, False]
    assert capture[3].depth is None and capture[3].color.shape == (48, 64, 3)


def test_a_cameras_file_needs_no_images(tmp_path):
    cameras = [frame.camera for frame in room_frames(zoom=0.02)]
    save_text(tmp_path / "path.json", [json.dumps({"frames": [camera_fields(camera) for camera in cameras]})])
    named = read_cameras(tmp_path / "path.json")
    assert [name for name, _ in named] == ["00000", "00001", "00002", "00003"]
    for (_, got), wanted in zip(named, cameras, strict=True):
        np.testing.assert_allclose(got.K, wanted.K)
        np.testing.assert_allclose(got.world_from_camera, wanted.world_from_camera, atol=1e-12)


def _disagreement(capture, first, second):
    source, target = capture[first], capture[second]
    column, row, depth_m = project_points(target.camera, world_points(source.camera, source.depth)[source.depth > 0])
    inside = (depth_m > 0) & (np.minimum(column, row) >= 0)
    inside &= (column <= target.camera.width - 1) & (row <= target.camera.height - 1)
    measured = target.depth[np.rint(row[inside]).astype(int), np.rint(column[inside]).astype(int)]
    return np.median(np.abs(depth_m[inside][measured > 0] / measured[measured > 0] - 1))


@pytest.mark.parametrize(
    ("folder", "format", "frames", "with_color", "other"),
    [
        ("3d-scanner-app", "3d-scanner-app", 13, 5, 12),
        ("redwood", "redwood", 6, 6, 3),
        ("rgbd_dataset_freiburg1_xyz", "tum", 5, 5, 2),
    ],
)
def test_real_files_agree_between_views(folder, format, frames, with_color, other, real_data):
    capture = dc.load(real_data / "native" / folder)
    assert (capture.format, len(capture), capture.has_color.sum()) == (format, frames, with_color)
    assert _disagreement(capture, 0, other) < 0.012
    assert _disagreement(dc.load(capture.path, pose_scale=3), 0, other) > 0.012
