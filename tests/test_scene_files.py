"""Saving, loading and growing scenes."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from analytic import absrel

import depthcast as dc
from depthcast import scene_file
from depthcast.scene import gaussians_of, views_of
from depthcast.synthetic.capture import GeneratedCapture

FIXTURES = Path(__file__).parent / "fixtures" / "scenes"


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
    assert absrel(prediction.depth, np.array(stored[method]["depth"])) < 1e-4
    if method == "auto":
        assert absrel(prediction.uncertainty, np.array(stored[method]["uncertainty"])) < 1e-2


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
    rewrite(saved, "scene.json", lambda data: json.dumps(json.loads(data) | {"format_version": 2}))
    with pytest.raises(dc.DepthcastError, match="Upgrade"):
        dc.load_scene(saved)
    monkeypatch.setattr(scene_file, "MAX_SCENE_BYTES", 1000)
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
    assert len(scene.info["frames"]) == 4 and scene.info["frames"][-1] == "00020"
    assert len(gaussians_of(scene)) == sum(np.count_nonzero(view.depth_m) for view in views_of(scene))
    with pytest.raises(dc.DepthcastError, match="no valid depth"):
        scene.add(dc.Frame(camera=room.camera(0)))
