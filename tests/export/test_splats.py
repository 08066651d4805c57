"""export --splats, and the method of that name."""

from dataclasses import replace

import numpy as np
import pytest

import depthcast as dc
from depthcast.scene.scene import gaussians_of
from depthcast.splat.cpu.learner import CpuLearner
from depthcast.splat.ply import read_ply
from depthcast.splat.spz import read_spz
from depthcast.synthetic.capture import GeneratedCapture

QUICK = {"steps": 20, "max_gaussians": 2000}
FLAGS = ("--steps", 20, "--max-gaussians", 2000)


@pytest.fixture(scope="module")
def frames():
    return list(GeneratedCapture(3, 5, (64, 48), layout="room", sensor="exact", pace=1))


@pytest.fixture(scope="module")
def auto_file(frames, tmp_path_factory):
    dc.fit(frames).save(path := tmp_path_factory.mktemp("auto") / "room.depthcast")
    return path


def test_the_method_predicts_is_saved_whole_and_follows_a_new_frame(cli, frames, tmp_path):
    scene, query = dc.fit(frames[:3], "splat", **QUICK), frames[3]
    made = scene.predict(query.camera)
    assert np.median(np.abs(made.depth / query.depth - 1)) < 0.04 and made.observed.mean() > 0.7
    assert np.abs(made.color - query.color / 255).mean() < 0.04
    behind = replace(query.camera, world_from_camera=query.camera.world_from_camera @ np.diag([-1, 1, -1, 1]))
    assert not (unseen := scene.predict(behind)).observed.any() and np.isfinite(unseen.depth).all()

    scene.save(path := tmp_path / "room.depthcast")
    assert np.array_equal(dc.load_scene(path).predict(query.camera).depth, made.depth)
    assert cli("export", path, "--splats", tmp_path / "a.ply").code == 0
    assert np.array_equal(read_ply(tmp_path / "a.ply").sh, gaussians_of(scene).sh)
    assert "Gaussians of its own" in cli("export", path, "--splats", tmp_path / "b.ply", "--steps", 5).err

    scene.add(replace(query, camera=behind, name="behind"))
    scene.save(path, overwrite=True)
    assert dc.load_scene(path).predict(behind).observed.mean() > 0.7


def test_what_only_the_photos_show_is_drawn_but_not_observed(frames):
    (depth := frames[0].depth.copy())[10:40, 15:50] = 0
    made = dc.fit([replace(frames[0], depth=depth)], "splat", **QUICK).predict(frames[0].camera)
    assert made.layers["covered"][15:35, 20:45].all() and not made.observed[15:35, 20:45].any()


def test_an_auto_scene_is_trained_on_its_keyframes(cli, auto_file, tmp_path):
    result = cli("export", auto_file, "--splats", tmp_path / "a.spz", "--upright", *FLAGS)
    assert result.code == 0 and "Training on" in result.err
    assert 1000 < len(read_spz(tmp_path / "a.spz")) <= 2000
    assert "steps cannot be -1" in cli("export", auto_file, "--splats", tmp_path / "b.spz", "--steps", -1).err


def test_ctrl_c_keeps_what_was_reached(cli, auto_file, tmp_path, monkeypatch):
    step, left = CpuLearner.step, iter(range(7))

    def interrupted(learner, lesson):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return step(learner, lesson)

    monkeypatch.setattr(CpuLearner, "step", interrupted)
    result = cli("export", auto_file, "--splats", tmp_path / "a.ply", *FLAGS)
    assert result.code == 130 and "Stopped after 7 of 20 steps" in result.err
    assert len(read_ply(tmp_path / "a.ply")) > 500
