"""What a layout's files state is honoured, and what they do not is announced."""

import json
import sys

import numpy as np
import pytest
from layouts import data_sets, phones
from layouts.common import as_units, matrix_lines, save, save_text, scaled_intrinsics, words
from layouts.nerfstudio import write_nerfstudio
from layouts.room import assert_same, frame_at, room_frames
from layouts.samples import write_sample
from PIL import Image

import depthcast as dc
from depthcast.captures.layouts.nerfstudio import read_cameras

FRAMES = room_frames()


def edited(file, **fields):
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))
    return file


def test_instant_ngp(tmp_path):
    frames = room_frames(intrinsics=(50, 50, 31.5, 23.5), zoom=0.02)
    file = write_nerfstudio(frames, tmp_path) / "transforms.json"
    entries = json.loads(file.read_text())["frames"]
    for entry, frame in zip(entries, frames, strict=True):
        entry["depth_path"], entry["file_path"] = entry.pop("depth_file_path"), entry["file_path"][:-4]
        entry["camera_angle_x"] = 2 * np.arctan(32 / entry.pop("fl_x"))
        del entry["fl_y"], entry["cx"], entry["cy"], entry["w"], entry["h"]
        save(tmp_path / entry["depth_path"], as_units(frame.depth, 3300))
    assert "no integer_depth_scale" in dc.load(edited(file, frames=entries, camera_angle_x=1.0)).warnings[0]
    assert_same(dc.load(edited(file, integer_depth_scale=1 / 3300)), frames)
    with pytest.raises(dc.DepthcastError, match="'latlong' is not supported"):
        dc.load(edited(file, latlong=True))


@pytest.mark.parametrize(
    "lists",
    [
        {"train_filenames": ["./color/00000.png", "color\\00002.png"], "test_filenames": ["color/00001.png"]},
        {"val_filenames": ["00003.png"], "test_filenames": ["color/00001.png"]},
    ],
)
def test_test_frames_are_left_out_unless_asked_for(lists, tmp_path):
    file = edited(write_nerfstudio(FRAMES, tmp_path) / "transforms.json", **lists)
    assert_same(dc.load(file), FRAMES[::2])
    assert "--split all" in dc.load(file).warnings[0] and not dc.load(file, split="train").warnings
    assert_same(dc.load(file, split="test"), FRAMES[1::2])
    assert_same(dc.load(file, split="all"), FRAMES)


def test_a_recorded_origin_is_added_back(tmp_path):
    file = edited(write_nerfstudio(FRAMES, tmp_path) / "transforms.json", origin_m=[5e5, 4e6, 30])
    wanted = FRAMES[1].camera.world_from_camera[:3, 3] + [5e5, 4e6, 30]
    for pose in (dc.load(file).poses[1], read_cameras(file)[1][1].world_from_camera):
        np.testing.assert_allclose(pose[:3, 3], wanted, rtol=0, atol=1e-8)


@pytest.mark.parametrize("maximum", [65535, 40000])
def test_scannets_cpp_export(maximum, tmp_path):
    K, beside = np.eye(4), np.eye(4)
    K[:3, :3], beside[0, 3] = FRAMES[0].camera.K, 0.05
    for index, frame in enumerate(FRAMES):
        save(tmp_path / f"frame-{index:06d}.color.jpg", frame.color)
        save_text(tmp_path / f"frame-{index:06d}.pose.txt", matrix_lines(frame.camera.world_from_camera))
        header = f"P5\n# data values are 16-bit each\n64 48\n{maximum}\n".encode()
        (tmp_path / f"frame-{index:06d}.depth.pgm").write_bytes(
            header + as_units(frame.depth, 2000).astype(">u2").tobytes()
        )
    lines = ["m_versionNumber = 4", "m_sensorName = StructureSensor (calibrated)", "m_depthShift = 2000"]
    for stream in ("Color", "Depth"):
        lines += [f"m_{stream.lower()}Width = 64", f"m_{stream.lower()}Height = 48"]
        lines += [f"m_calibration{stream}Intrinsic = {words(K)} "]
    save_text(tmp_path / "_info.txt", lines)
    capture = dc.load(tmp_path)
    assert (capture.format, capture.warnings) == ("scannet", [])
    assert_same(capture, FRAMES)
    save_text(tmp_path / "_info.txt", [*lines, f"m_calibrationDepthExtrinsic = {words(beside)}"])
    np.testing.assert_allclose(dc.load(tmp_path)[1].color_camera.world_from_camera @ beside, capture.poses[1])


def test_frames_are_taken_for_seven_scenes_only_on_its_evidence(tmp_path):
    folder = data_sets.write_seven_scenes(FRAMES, tmp_path, "kitchen") / "kitchen"
    with pytest.raises(dc.DepthcastError, match=r"--intrinsics.*--format 7-scenes"):
        dc.load(folder)
    assert "585,585,320,240" in dc.load(folder, format="7-scenes").warnings[0]
    save_text(folder / "calibration.txt", ["fx=50 fy=51 cx=30.2 cy=24.4"])
    assert_same(dc.load(folder), FRAMES)
    assert_same(dc.load(folder.rename(tmp_path / "seq-01")), FRAMES)


@pytest.mark.parametrize("name", ["replica", "tum", "icl-nuim", "redwood"])
def test_intrinsics_that_no_file_gives_are_announced(name, tmp_path):
    path, _ = write_sample(name, tmp_path, count=2)
    assert "are assumed" in dc.load(path).warnings[0]
    assert not any("assumed" in warning for warning in dc.load(path, intrinsics="50,50,30,20").warnings)


def test_a_recording_in_tums_layout_has_its_own_calibration(tmp_path):
    data_sets.write_tum(FRAMES, tmp_path, sensor="other")
    save_text(tmp_path / "calibration.txt", ["50 51 30.2 24.4"])
    capture = dc.load(tmp_path)
    assert_same(capture, FRAMES)
    assert ["5000 units" in warning for warning in capture.warnings] == [True]


def test_polycams_black_border_is_no_colour(tmp_path):
    frames = room_frames(color_scale=4)
    phones.write_polycam(frames, tmp_path, "corrected_")
    rows, columns = np.indices((192, 256))
    is_border = (np.minimum(rows, 191 - rows) < 2 + abs(columns - 128) // 30) | (np.minimum(columns, 255 - columns) < 5)
    save(tmp_path / "keyframes/corrected_images/100000000.jpg", np.where(is_border[..., None], 0, frames[0].color))
    error = np.abs(dc.load(tmp_path)[0].color.astype(int) - frames[0].color)
    assert error[is_border].mean() < 0.1 * frames[0].color[is_border].mean() and error[12:-12, 12:-12].mean() < 2


@pytest.mark.parametrize(
    ("name", "files", "frame"),
    [("record3d-exr", "*/2.*", "2"), ("scannet", "[cd]*/2.*", "2"), ("3dmatch", "*/*2.[cd]*", "seq-01_frame-000002")],
)
def test_frames_that_have_a_pose_and_no_images_are_counted(name, files, frame, tmp_path):
    path, _ = write_sample(name, tmp_path)
    for file in list(tmp_path.glob(files)):
        file.unlink()
    capture = dc.load(path)
    assert (capture.skipped, capture.counts["dropped_frames"]) == ([(frame, "its images are missing")], 1)


def test_an_exr_file_that_holds_only_a_region(tmp_path):
    exr, depth_m = pytest.importorskip("OpenEXR"), FRAMES[0].depth
    (data_sets.write_folder(FRAMES[:1], tmp_path) / "depth/depth_000.png").unlink()
    windows = {"displayWindow": ((0, 0), (63, 47)), "dataWindow": ((10, 5), (49, 39))}
    header = {"type": exr.scanlineimage} | {name: tuple(map(np.int32, box)) for name, box in windows.items()}
    exr.File(header, {"Z": depth_m[5:40, 10:50].copy()}).write(str(tmp_path / "depth/0.exr"))
    np.testing.assert_array_equal(dc.load(tmp_path).depth(0), np.pad(depth_m[5:40, 10:50], ((5, 8), (10, 14))))


def test_a_photos_own_bytes_are_given_only_where_they_show_the_same(tmp_path):
    path, _ = write_sample("folder", tmp_path)
    assert dc.load(path).photo_bytes(1) == (path / "color/rgb_1.png").read_bytes()
    assert dc.load(path, distortion="0.1,0,0,0").photo_bytes(1) is None
    with Image.open(path / "color/rgb_1.png") as image:
        exif = image.getexif()
        exif[0x0112] = 6
        image.copy().save(path / "color/rgb_1.png", exif=exif)
    assert dc.load(path).photo_bytes(1) is None


UPS = {"3d-scanner-app": (0, 1, 0), "stray-scanner": (0, 1, 0), "polycam": (0, 1, 0), "arkitscenes": (0, 0, 1)}


@pytest.mark.parametrize("name", [*UPS, "record3d", "nerfstudio", "folder"])
def test_up_is_given_only_in_the_layouts_own_world(name, tmp_path):
    path, _ = write_sample(name, tmp_path / "scan")
    capture = dc.load(path)
    assert capture[1].up == capture.with_poses(capture.poses)[1:][0].up == UPS.get(name)
    np.savetxt(tmp_path / "other.txt", capture.poses.reshape(-1, 16))
    assert dc.load(path, trajectory=tmp_path / "other.txt")[1].up is None


@pytest.mark.parametrize("name", ["3d-scanner-app", "rgbd_dataset_freiburg1_xyz"])
def test_up_is_what_a_real_captures_level_surfaces_face(name, real_data):
    frame = dc.load(real_data / "native" / name)[0]
    rows, columns = np.indices(frame.depth.shape)
    points_m = np.dstack([columns, rows, np.ones_like(rows)]) @ np.linalg.inv(frame.camera.K).T * frame.depth[..., None]
    points_m = points_m[::8, ::8] @ frame.camera.world_from_camera[:3, :3].T
    normals = np.cross(np.diff(points_m, axis=0)[:, 1:], np.diff(points_m, axis=1)[1:]).reshape(-1, 3)
    assert (normals @ frame.up > 0.97 * np.linalg.norm(normals, axis=1)).mean() > 0.1


def test_arkitscenes_takes_the_largest_photo_of_each_instant(tmp_path):
    root, frames = write_sample("arkitscenes", tmp_path)
    for stream, scale, indices in (("vga_wide", 2, (0, 2)), ("wide", 3, (2,))):
        for frame in (frames[index] for index in indices):
            name, photo = f"41000001_{frame.timestamp:.3f}", frame_at(frame.camera, color_scale=scale).color
            save(root / stream / f"{name}.png", photo)
            lens = words([64 * scale, 48 * scale, *scaled_intrinsics(frame.camera, scale)])
            save_text(root / f"{stream}_intrinsics/{name}.pincam", [lens])
    capture = dc.load(root)
    assert [frame.color.shape[1] for frame in capture] == [128, 64, 192, 64]
    assert capture[2].color_camera.K[0, 0] == pytest.approx(3 * frames[2].camera.K[0, 0])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_file_name_in_latin_1_gives_a_name_that_is_text(tmp_path):
    save(tmp_path / "depth/caf\udce9 1.png", as_units(FRAMES[0].depth))
    save_text(tmp_path / "poses.txt", [words(np.eye(4).ravel())])
    assert dc.load(tmp_path, intrinsics=FRAMES[0].camera.K)[0].name == "caf%E9 1"
