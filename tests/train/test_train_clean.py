import numpy as np
import pytest

from depthcast.methods.clean.features import CELL_FEATURES, PIXEL_FEATURES
from depthcast.methods.clean.model import CleanModel
from depthcast.synthetic.capture import FIRST_TRAINING_SEED

pytest.importorskip("torch")


def test_a_stopped_run_resumes_to_the_same_model_and_it_loads(cli, tmp_path, monkeypatch):
    command = ("train", "clean", "--photos", 1, "--batch", 1, "--steps", 2, "--out")
    assert cli(*command, tmp_path / "whole.onnx").code == 0
    assert "Stopped at step 1" in cli(*command, tmp_path / "parts.onnx", "--minutes", 0).out
    assert cli(*command, tmp_path / "parts.onnx", "--resume").code == 0
    assert (tmp_path / "parts.onnx").read_bytes() == (tmp_path / "whole.onnx").read_bytes()
    monkeypatch.setenv("DEPTHCAST_CLEAN", str(tmp_path / "parts.onnx"))
    record = CleanModel.load().record
    assert record["generated_seeds"] == [FIRST_TRAINING_SEED, 1]
    assert (record["pixel_features"], record["cell_features"]) == (list(PIXEL_FEATURES), list(CELL_FEATURES))


def test_a_generated_photo_has_its_outlines_where_its_depth_has():
    from depthcast.synthetic.photos import photographed

    photo, depth_m = photographed(np.random.default_rng(4), 160, 120)
    jumps, steps = np.abs(np.diff(np.log(depth_m))) > 0.05, np.abs(np.diff(photo.astype(float), axis=1)).sum(-1)
    assert max(range(-3, 4), key=lambda shift: np.roll(steps, shift, 1)[jumps].mean()) == 0
