import json
from dataclasses import replace

import numpy as np
import pytest
from plyfile import PlyData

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
    rows = PlyData.read(tmp_path / "cloud.ply")["vertex"]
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
        np.testing.assert_allclose(found.color / 255, expected.color, atol=0.003)
    assert (tmp_path / "set" / json.loads((tmp_path / "set/transforms.json").read_text())["ply_file_path"]).is_file()


def test_a_data_set_keeps_depth_that_no_png_can_hold(cli, frames, tmp_path):
    depth_m = np.tile(np.float32([2, 70]).repeat(24), (36, 1))
    _, path = saved([replace(frames[0], depth=depth_m)], tmp_path)
    assert cli("export", path, "--nerfstudio", tmp_path / "set").code == 0
    np.testing.assert_allclose(dc.load(tmp_path / "set")[0].depth, depth_m, rtol=1e-6)


def test_one_output_in_the_way_stops_them_all(cli, frames, tmp_path):
    _, path = saved(frames, tmp_path)
    (tmp_path / "cloud.ply").write_text("theirs")
    result = cli("export", path, "--splats", tmp_path / "a.ply", "--points", tmp_path / "cloud.ply")
    assert result.code == 1 and "--overwrite" in result.err
    assert not (tmp_path / "a.ply").exists() and (tmp_path / "cloud.ply").read_text() == "theirs"
    assert "the input itself" in cli("export", path, "--splats", path, "--overwrite").err
    assert cli("export", path).code == 2
    assert "depthcast fit" in cli("export", tmp_path, "--splats", tmp_path / "a.ply").err


def test_a_truncated_scene_is_explained(cli, frames, tmp_path):
    _, path = saved(frames, tmp_path)
    path.write_bytes(path.read_bytes()[:-200])
    for command in (("export", path, "--points"), ("predict", path, "--queries", 0, "--out")):
        result = cli(*command, tmp_path / "out")
        assert result.code == 1 and "room.depthcast" in result.err and "truncated" in result.err
