"""Saving, loading and growing scenes."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from analytic import absrel, camera_at, card_depth, plane_depth

import depthcast as dc
from depthcast.methods.auto import predictor
from depthcast.scene import file as scene_file
from depthcast.scene.scene import gaussians_of, views_of
from depthcast.support import archives
from depthcast.synthetic.capture import GeneratedCapture

FIXTURES = Path(__file__).parents[1] / "fixtures" / "scenes"


@pytest.fixture(scope="module")
def room():
    return GeneratedCapture(3, 30, (48, 36), layout="room", sensor="lidar", pace=1)


@pytest.fixture
def saved(room, tmp_path):
    dc.fit(room[:2], "core-b", steps=1).save(tmp_path / "room.depthcast")
    return tmp_path / "room.depthcast"


@pytest.mark.parametrize("method", ["reproject", "cache", "core-b", "auto"])
def test_a_loaded_scene_predicts_and_grows_exactly_as_the_saved_one(method, room, tmp_path):
    scene = dc.fit(room[:3], method, steps=10, sh_degree=1)
    scene.save(tmp_path / "größe 1.depthcast")
    loaded = dc.load_scene(tmp_path / "größe 1.depthcast")
    assert loaded.info == scene.info
    for frame in room[4:6]:
        before, after = scene.predict(frame.camera), loaded.predict(frame.camera)
        for name in ("depth", "observed", "color", "uncertainty"):
            assert np.array_equal(getattr(before, name), getattr(after, name))
        scene.add(frame)
        loaded.add(frame)


@pytest.mark.parametrize("method", ["core-b", "auto"])
def test_format_1_still_opens_and_predicts_what_it_did(method):
    scene = dc.load_scene(FIXTURES / f"v1-{method}.depthcast")
    stored = json.loads((FIXTURES / "v1-expected.json").read_text())
    prediction = scene.predict(dc.Camera(**stored["camera"]))
    assert absrel(prediction.depth, np.array(stored[method]["depth"])) < (3e-3 if method == "auto" else 1e-4)
    if method == "auto":
        assert absrel(prediction.uncertainty, np.array(stored[method]["uncertainty"])) < 0.3


@pytest.fixture(scope="module")
def recorded():
    stored = dict(np.load(FIXTURES / "v1-room.npz"))
    return stored, dc.Camera(K=stored["K"], world_from_camera=stored["world_from_camera"], width=32, height=24)


@pytest.mark.parametrize("method", ["reproject", "cache", "ttt", "core-b"])
def test_the_exact_methods_predict_as_in_the_first_release_both_reopened_and_fitted_anew(method, recorded):
    (stored, query), opened = recorded, dc.load_scene(FIXTURES / f"v1-room-{method}.depthcast")
    frames = [dc.Frame(camera=view.camera, depth=view.depth_m, color=view.color) for view in views_of(opened)]
    np.testing.assert_allclose(opened.predict(query).depth, stored[method], rtol=1e-5)
    assert absrel(dc.fit(frames, method, steps=10).predict(query).depth, stored[method]) < 1e-4


def test_a_first_release_scene_of_auto_keeps_its_frames_and_is_no_worse(recorded):
    (stored, query), opened = recorded, dc.load_scene(FIXTURES / "v1-room-auto.depthcast")
    truth_m = GeneratedCapture(3, 8, (32, 24), layout="room", sensor="lidar", pace=1).truth(query).depth
    assert opened.info["frames"] == ["00000", "00002", "00004"]
    assert absrel(opened.predict(query).depth, truth_m) < 1.2 * absrel(stored["auto"], truth_m)


def test_a_scene_with_a_users_own_model_of_format_2_predicts_as_it_did():
    query = GeneratedCapture(3, 8, (32, 24), layout="room", sensor="lidar", pace=1).camera(3)
    opened = dc.load_scene(FIXTURES / "v2-own-model.depthcast")
    assert absrel(opened.predict(query).depth, np.load(FIXTURES / "v2-own-model.npy")) < 2e-3


def test_a_users_own_model_of_format_1_predicts_as_it_did(recorded, monkeypatch):
    (stored, query), views = recorded, views_of(dc.load_scene(FIXTURES / "v1-room-auto.depthcast"))
    monkeypatch.setenv("DEPTHCAST_AUTO", str(FIXTURES.parent / "auto_v1.onnx"))
    frames = [dc.Frame(camera=view.camera, depth=view.depth_m, confidence=view.confidence) for view in views]
    assert absrel(dc.fit(frames).predict(query).depth, stored["own_model"]) < 2e-3


def test_a_cache_of_another_revision_is_rebuilt_from_the_frames(room, tmp_path, monkeypatch):
    scene = dc.fit(room[:3])
    scene.save(tmp_path / "room.depthcast")
    monkeypatch.setattr(predictor, "CACHE_REVISION", predictor.CACHE_REVISION + 1)
    before, after = (each.predict(room.camera(5)) for each in (scene, dc.load_scene(tmp_path / "room.depthcast")))
    np.testing.assert_allclose(after.uncertainty, before.uncertainty, rtol=0.02)


def test_saving_overwrites_only_when_asked_and_a_failure_leaves_the_old_file(room, saved, monkeypatch):
    scene, before = dc.fit(room[:1], "reproject"), saved.read_bytes()
    with pytest.raises(dc.DepthcastError, match="already exists"):
        scene.save(saved)
    with monkeypatch.context() as patch, pytest.raises(dc.DepthcastError, match="No space"):
        patch.setattr(np.lib.format, "write_array", lambda *_, **__: Path("/dev/full").write_text("x"))
        scene.save(saved, overwrite=True)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]
    scene.save(saved, overwrite=True)
    assert dc.load_scene(saved).info["settings"]["method"] == "reproject"


def test_a_missing_truncated_or_damaged_file_gets_a_clear_error(saved):
    whole, rng = saved.read_bytes(), np.random.default_rng(0)
    flipped = bytearray(whole)
    flipped[len(whole) // 2] ^= 1
    for data in (b"", bytes(flipped), *(whole[:length] for length in rng.integers(len(whole), size=20))):
        saved.write_bytes(data)
        with pytest.raises(dc.DepthcastError, match=r"room\.depthcast is truncated or damaged"):
            dc.load_scene(saved)
    with pytest.raises(dc.DepthcastError, match="cannot be opened"):
        dc.load_scene(saved.with_name("absent.depthcast"))


def rewrite(path, name, change):
    with zipfile.ZipFile(path) as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for each, data in members.items():
            archive.writestr(each, change(data) if each == name else data)


def test_a_newer_format_an_object_array_and_an_oversized_file_are_refused(saved, monkeypatch):
    rewrite(saved, "gaussians/sh.npy", lambda data: data.replace(b"'<f4'", b"'|O' "))
    with pytest.raises(dc.DepthcastError, match="damaged"):
        dc.load_scene(saved)
    rewrite(
        saved,
        "scene.json",
        lambda data: json.dumps(json.loads(data) | {"format_version": scene_file.FORMAT_VERSION + 1}),
    )
    with pytest.raises(dc.DepthcastError, match="Upgrade"):
        dc.load_scene(saved)
    monkeypatch.setattr(archives, "MAX_SCENE_BYTES", 1000)
    with pytest.raises(dc.DepthcastError, match="limit"):
        dc.load_scene(saved)


@pytest.mark.parametrize(("method", "budget_mb"), [("reproject", 0.15), ("core-b", 3.5), ("auto", 0.6)])
def test_added_frames_are_used_and_the_budget_holds(method, budget_mb, room):
    scene = dc.fit(room[:2], method, steps=10, memory_budget_mb=budget_mb)
    before = scene.predict(room.camera(21))
    for frame in room[2:21:2]:
        scene.add(frame)
    after = scene.predict(room.camera(21))
    assert after.observed.mean() > before.observed.mean() + 0.2
    assert absrel(after.depth, room[21].depth) < absrel(before.depth, room[21].depth)
    assert len(scene.info["frames"]) in (3, 4) and scene.info["frames"][-1] == "00020"
    assert len(gaussians_of(scene)) == sum(np.count_nonzero(view.depth_m) for view in views_of(scene))
    with pytest.raises(dc.DepthcastError, match="no valid depth"):
        scene.add(dc.Frame(camera=room.camera(0)))


def streamed():
    """A long stream, with a bad frame, that ends in a dispute."""
    rng, camera = np.random.default_rng(0), camera_at(size=(32, 24))
    depths_m = [np.round(rng.normal(3, 0.01, (24, 32)), 3) for _ in range(40)] + [card_depth(camera)]
    depths_m[20] = depths_m[20] * 1000
    color = np.full((48, 64, 3), (200, 100, 50), np.uint8)
    cameras = [camera_at((1e-4 * index, 0, 0), size=(32, 24)) for index in range(41)]
    return dc.fit(dc.Frame(camera=c, depth=d, color=color) for c, d in zip(cameras, depths_m, strict=True))


@pytest.mark.parametrize("fresh", [False, True])
def test_format_2_keeps_the_keyframes_the_warning_and_the_dispute(fresh, tmp_path):
    path, camera = tmp_path / "new.depthcast" if fresh else FIXTURES / "v2-auto.depthcast", camera_at(size=(32, 24))
    if fresh:
        streamed().save(path)
    scene = dc.load_scene(path)
    (view, *_), (warning,), prediction = views_of(scene), scene.warnings, scene.predict(camera)
    assert warning.startswith("Frame 20 contradicts") and np.abs(view.depth_m - 3).mean() < 0.003
    assert np.allclose(255 * view.color, (200, 100, 50)) and view.photo.pixels().shape == (48, 64, 3)
    assert prediction.depth[11, 16] > 2.9 and prediction.interval(0.9)[0][11, 16] < 1
    scene.add(dc.Frame(camera=camera, depth=card_depth(camera)))
    assert scene.predict(camera).depth[11, 16] == pytest.approx(1, rel=0.02)


def test_images_are_stored_without_loss_and_a_sensors_in_little_room(tmp_path):
    rng, camera = np.random.default_rng(0), camera_at(size=(320, 240))
    plain = dc.Frame(camera=camera, depth=np.round(plane_depth(camera), 3), color=np.zeros((240, 320, 3), np.uint8))
    rich = dc.Frame(camera=camera, depth=rng.uniform(1, 2, (240, 320)), color=rng.random((240, 320, 3)))
    for frame in (rich, plain):
        (scene := dc.fit([frame], "reproject")).save(tmp_path / "one.depthcast", overwrite=True)
        (before,), (after,) = views_of(scene), views_of(dc.load_scene(tmp_path / "one.depthcast"))
        assert np.array_equal(before.depth_m, after.depth_m) and np.array_equal(before.color, after.color)
    assert (tmp_path / "one.depthcast").stat().st_size < plain.depth.nbytes / 5


def test_a_scene_of_folded_keyframes_in_format_2_opens_whole_and_gets_a_map():
    scene, then = dc.load_scene(FIXTURES / "v2-folded.depthcast"), np.load(FIXTURES / "v2-folded.npz")
    query = dc.Camera(K=then["K"], world_from_camera=then["world_from_camera"], width=32, height=24)
    assert scene.info["frames"] == list(scene.trajectory()) == then["frames"].tolist()
    assert np.median(np.abs(scene.predict(query).depth / then["depth"] - 1)) < 0.01
    states = scene.occupancy(then["points"])
    assert np.mean(states == then["states"]) > 0.9 and not (states[then["states"] == 100] == 0).any()


@pytest.mark.parametrize("fresh", [False, True])
def test_format_3_holds_the_map_the_trajectory_and_each_sensor(fresh, tmp_path):
    path = tmp_path / "new.depthcast" if fresh else FIXTURES / "v3-auto.depthcast"
    if fresh:
        cameras, scene = [camera_at((0.01 * index, 0, 0), size=(32, 24)) for index in range(36)], dc.stream()
        for camera, sensor in zip(cameras, "ab" * 18, strict=True):
            scene.add(dc.Frame(camera=camera, depth=card_depth(camera).round(3), sensor=sensor, up=(0, -1, 0)))
        scene.save(path)
    scene = dc.load_scene(path)
    assert scene.occupancy([(0, 0, 0.5), (0, 0, 1), (0.1, 0, 1.2), (1, 0, 3)]).tolist() == [0, 100, -1, 100]
    assert scene.trajectory()["35"][0, 3] == pytest.approx(0.35) and len(scene.trajectory()) == 36
    assert {(view.sensor, view.up) for view in views_of(scene)} == {("a", (0, -1, 0)), ("b", (0, -1, 0))}
    assert scene.predict(camera_at(size=(32, 24))).depth[11, 16] == pytest.approx(1, rel=0.02)


def test_a_splat_in_format_3_opens_with_its_gaussians():
    scene, camera = dc.load_scene(FIXTURES / "v3-splat.depthcast"), camera_at(size=(32, 24))
    prediction = scene.predict(camera)
    assert absrel(prediction.depth, plane_depth(camera)) < 0.04 and np.abs(prediction.color - 0.25).mean() < 0.03
