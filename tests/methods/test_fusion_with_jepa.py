"""Fusion tables that read log P, taken from a study into `fit` and `predict`."""

from pathlib import Path

import numpy as np
import pytest
from layouts.nerfstudio import write_nerfstudio
from studies import direct_abs_rel, locked_study, result, run_here, table

import depthcast as dc
from depthcast.synthetic.capture import GeneratedCapture

pytest.importorskip("torch")

FIXTURES = Path(__file__).parents[1] / "fixtures"
ARMS = ("KF_JEPA", "KF_FULL", "KALMAN")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("depthcast.scoring.statistics.LEAST_VENUES", 1)  # to keep the study tiny
        run_here(locked_study(folder, "".join(table("arms", name=arm, fusion=arm) for arm in ARMS)))
    return folder


@pytest.mark.parametrize("arm", ARMS)
def test_fit_scores_as_the_study_did(study, arm):
    venue, scores = result(study)["cohorts"]["confirm"]["venues"].popitem()
    frames = GeneratedCapture(int(venue.removeprefix("generated-")), 31, (24, 16), sensor="lidar")
    options = {"method": "core-b", "steps": 2, "fusion": study / "results/fusion_tables.json", "fusion_arm": arm}
    assert scores[arm]["all"] == direct_abs_rel(frames, 2, **options)


def test_a_saved_scene_keeps_its_table_and_refuses_another_model(study, tmp_path, cli, monkeypatch):
    write_nerfstudio(GeneratedCapture(3, 4, (32, 24)), scan := tmp_path / "scan")
    tables, saved, capture = study / "results/fusion_tables.json", tmp_path / "scene.depthcast", dc.load(scan)
    flags = ("--inputs", "0-2", "--method", "core-b", "--steps", 2, "--fusion", tables, "--fusion-arm", "KALMAN")
    assert cli("fit", scan, *flags, "--out", saved).code == 0
    loaded = dc.load_scene(saved).predict(capture[3].camera)
    fresh = dc.fit(capture[:3], "core-b", steps=2, fusion=tables, fusion_arm="KALMAN").predict(capture[3].camera)
    np.testing.assert_array_equal(loaded.depth, fresh.depth)
    assert loaded.layers["log_p"].shape == (24, 32)

    monkeypatch.setenv("DEPTHCAST_JEPA", str(FIXTURES / "jepa_v1.safetensors"))
    with pytest.raises(dc.DepthcastError, match="Set DEPTHCAST_JEPA to that model"):
        dc.load_scene(saved)


@pytest.mark.parametrize("arm", ARMS)
def test_tables_stored_with_the_first_release_still_find_their_model(arm, monkeypatch):
    """A release that ships another H-JEPA must keep this one too: stored tables and scenes name it by its hash."""
    monkeypatch.delenv("DEPTHCAST_JEPA", raising=False)
    room = GeneratedCapture(3, 4, (32, 24))
    scene = dc.fit(room[:3], "core-b", steps=2, fusion=FIXTURES / "fusion_tables_v1.json", fusion_arm=arm)
    prediction = scene.predict(room.camera(3))
    low, high = np.sort([prediction.layers["R7"], prediction.layers["F7"]], axis=0)
    assert (low * 0.9999 <= prediction.depth).all() and (prediction.depth <= high * 1.0001).all()
    assert not np.allclose(prediction.depth, np.sqrt(low * high))
