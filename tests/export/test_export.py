import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from layouts.nerfstudio import write_nerfstudio
from PIL import Image
from ply_files import ply_vertices

import depthcast as dc
from depthcast.geometry.camera import world_points
from depthcast.scene.scene import gaussians_of
from depthcast.splat.ply import read_ply
from depthcast.synthetic.capture import GeneratedCapture

UTM_M = np.array([448_000.0, 5_411_000, 35])


@pytest.fixture(scope="module")
def frames():
    return GeneratedCapture(72, 6, (48, 36), sensor="stereo", pace=1.0)[::2]


def saved(frames, folder, method="reproject", **settings):
    scene = dc.fit(frames, method, **settings)
    scene.save(folder / "room.depthcast")
    return scene, folder / "room.depthcast"


def moved(frame, shift_m):
    pose = frame.camera.world_from_camera.copy()
    pose[:3, 3] += shift_m
    return replace(frame, camera=replace(frame.camera, world_from_camera=pose))


@pytest.mark.parametrize("shift_m", [np.zeros(3), UTM_M], ids=["near", "far"])
def test_exported_splats_predict_the_same_when_read_back(cli, frames, tmp_path, shift_m):
    frames = [moved(frame, shift_m) for frame in frames]
    scene, path = saved(frames, tmp_path, "ttt", steps=3)
    result = cli("export", path, "--splats", tmp_path / "splats.ply", "--pad-sh")
    assert result.code == 0 and ("centred on" in result.err) == shift_m.any()
    assert read_ply(tmp_path / "splats.ply").sh.shape == (len(gaussians_of(scene)), 16, 3)
    again = dc.fit(frames, "cache", gaussians=tmp_path / "splats.ply")
    camera = moved(frames[1], 0.05).camera
    assert np.percentile(np.abs(again.predict(camera).depth / scene.predict(camera).depth - 1), 99) < 1e-3


@pytest.mark.parametrize("shift_m", [np.zeros(3), UTM_M], ids=["near", "far"])
def test_the_point_cloud_holds_every_measured_pixel_in_the_captures_frame(cli, frames, tmp_path, shift_m):
    _, path = saved([moved(frame, shift_m) for frame in frames], tmp_path)
    assert cli("export", path, "--points", tmp_path / "cloud.ply").code == 0
    rows = ply_vertices(tmp_path / "cloud.ply")
    points_m = np.concatenate([world_points(frame.camera, frame.depth)[frame.depth > 0] for frame in frames])
    colors = np.concatenate([frame.color[frame.depth > 0] for frame in frames])
    np.testing.assert_allclose(np.c_[rows["x"], rows["y"], rows["z"]] - shift_m, points_m, atol=1e-5)
    np.testing.assert_array_equal(np.c_[rows["red"], rows["green"], rows["blue"]], colors, strict=True)


@pytest.mark.parametrize("observed_only", [False, True])
def test_the_data_set_loads_back_as_the_predictions(cli, frames, tmp_path, observed_only):
    scene, path = saved(frames, tmp_path)
    flags = ["--observed-only"] * observed_only
    assert cli("export", path, "--nerfstudio", tmp_path / "set", "--size", "72x54", *flags).code == 0
    capture = dc.load(tmp_path / "set")
    assert len(capture) == len(frames)
    for found, frame in zip(capture, frames, strict=True):
        np.testing.assert_allclose(found.camera.world_from_camera, frame.camera.world_from_camera, atol=1e-9)
        assert found.camera.K[0, 2] == pytest.approx(1.5 * frame.camera.K[0, 2] + 0.25)
        expected = scene.predict(found.camera)
        np.testing.assert_allclose(found.depth, expected.depth * (expected.observed | (not observed_only)), atol=6e-4)
        np.testing.assert_allclose(found.color, cv2.resize(frame.color, (72, 54)), atol=1)
    assert (tmp_path / "set" / json.loads((tmp_path / "set/transforms.json").read_text())["ply_file_path"]).is_file()


def listed_in(folder):
    return json.loads((folder / "transforms.json").read_text())


@pytest.mark.parametrize("from_scene", [False, True], ids=["capture", "scene"])
@pytest.mark.parametrize(("flags", "depth_size"), [((), (48, 36)), (("--size", "color"), (144, 108))])
def test_a_data_set_holds_the_original_photos(cli, frames, tmp_path, from_scene, flags, depth_size):
    """They have detail that is finer than the depth's pixels, so no prediction could pass for them."""
    photo = np.tile(np.uint8([40, 200] * 72)[:, None], (108, 1, 3))
    frames = [replace(frames[0], color=photo), replace(frames[1], color=None), replace(frames[2], color=photo)]
    write_nerfstudio(frames[::2], source := tmp_path / "scan")
    if from_scene:
        _, source = saved(frames, tmp_path, "auto")
    assert cli("export", source, "--nerfstudio", tmp_path / "set", *flags).code == 0
    for entry, frame in zip(listed_in(tmp_path / "set")["frames"], frames[::2], strict=True):
        np.testing.assert_allclose(Image.open(tmp_path / "set" / entry["file_path"]), photo, atol=8 * from_scene)
        assert Image.open(tmp_path / "set" / entry["depth_file_path"]).size == depth_size
        assert (entry["w"], entry["fl_x"]) == pytest.approx((144, 3 * frame.camera.K[0, 0]))


def test_a_far_data_set_survives_32_bits_and_records_its_origin(cli, frames, tmp_path):
    _, path = saved([moved(frame, UTM_M) for frame in frames], tmp_path)
    assert cli("export", path, "--nerfstudio", tmp_path / "set").code == 0
    listed, seeds = listed_in(tmp_path / "set"), ply_vertices(tmp_path / "set/points.ply")
    shift_m = listed["origin_m"] - UTM_M
    places_m = np.float32([entry["transform_matrix"] for entry in listed["frames"]])[:, :3, 3] + shift_m
    np.testing.assert_allclose(places_m, [frame.camera.world_from_camera[:3, 3] for frame in frames], atol=1e-5)
    first_m = world_points(frames[0].camera, frames[0].depth)[frames[0].depth > 0][0]
    found_m = dc.load(tmp_path / "set").poses[:, :3, 3]
    np.testing.assert_allclose(found_m, places_m + UTM_M, rtol=0, atol=1e-5)
    np.testing.assert_allclose(np.float32([seeds[axis][0] for axis in "xyz"]) + shift_m, first_m, atol=1e-5)


def test_a_data_set_keeps_depth_that_no_png_can_hold(cli, frames, tmp_path):
    depth_m = np.tile(np.float32([2, 70]).repeat(24), (36, 1))
    _, path = saved([replace(frames[0], depth=depth_m)], tmp_path)
    assert cli("export", path, "--nerfstudio", tmp_path / "set").code == 0
    np.testing.assert_allclose(dc.load(tmp_path / "set")[0].depth, depth_m, rtol=1e-6)


def test_the_flags_of_the_occupancy_map_reach_it(cli, frames, tmp_path):
    _, path = saved(frames, tmp_path)
    result = cli(
        "export", path, "--occupancy", tmp_path / "map.yaml", "--heights", "-0.5,1", "--up", "z", "--cell", 0.2
    )
    assert result.code == 0 and "heights -0.50 to 1.00 m along z" in result.out
    assert "resolution: 0.2" in (tmp_path / "map.yaml").read_text()
    (tmp_path / "map.yaml").unlink()
    assert "map.pgm already exists" in cli("export", path, "--occupancy", tmp_path / "map.yaml").err
    assert "LOW,HIGH" in cli("export", path, "--occupancy", tmp_path / "b.yaml", "--heights", "1").err
    assert "needs --occupancy" in cli("export", path, "--points", tmp_path / "b.ply", "--cell", 0.2).err


@pytest.mark.parametrize("output", ["--nerfstudio", "--points"])
def test_running_out_of_memory_is_explained_and_leaves_nothing(cli, frames, tmp_path, monkeypatch, output):
    _, path = saved(frames, tmp_path)
    monkeypatch.setattr(np.rec, "fromarrays", lambda *_, **__: np.empty(2**60, np.uint8))
    result = cli("export", path, output, tmp_path / ("out.ply" if output == "--points" else "out"))
    assert result.code == 1 and "ran out of memory" in result.err
    assert list(tmp_path.iterdir()) == [path]


def test_one_output_in_the_way_stops_them_all(cli, frames, tmp_path):
    _, path = saved(frames, tmp_path)
    (tmp_path / "cloud.ply").write_text("theirs")
    result = cli("export", path, "--splats", tmp_path / "a.ply", "--points", tmp_path / "cloud.ply")
    assert result.code == 1 and "--overwrite" in result.err
    assert not (tmp_path / "a.ply").exists() and (tmp_path / "cloud.ply").read_text() == "theirs"
    (link := tmp_path / "link.ply").symlink_to(path)
    assert "is an input" in cli("export", path, "--points", link, "--overwrite").err
    assert cli("export", path).code == 2
    assert "it needs --nerfstudio" in cli("export", path, "--splats", tmp_path / "a.ply", "--size", "9x9").err


def test_a_truncated_scene_is_explained(cli, frames, tmp_path):
    _, path = saved(frames, tmp_path)
    path.write_bytes(path.read_bytes()[:-200])
    for command in (("export", path, "--points"), ("predict", path, "--queries", 0, "--out")):
        result = cli(*command, tmp_path / "out")
        assert result.code == 1 and "room.depthcast" in result.err and "truncated" in result.err


def test_each_of_many_sources_gets_a_folder_and_a_bad_one_does_not_stop_the_rest(cli, frames, tmp_path, scheduler):
    _, path = saved(frames, tmp_path)
    result = cli("export", tmp_path / "absent", path, "--points", tmp_path / "out/cloud.ply", "--scheduler", scheduler)
    cloud = tmp_path / "out" / path.stem / "cloud.ply"
    assert result.code == 1 and f"error: {tmp_path / 'absent'}" in result.err
    assert str(cloud) in result.out and "Exported 1 of 2" in result.out
    assert len(ply_vertices(cloud)) == sum(np.count_nonzero(frame.depth) for frame in frames)
