from dataclasses import replace

import numpy as np
import pytest
from analytic import camera_at, plane_depth
from layouts.nerfstudio import write_nerfstudio

from depthcast.geometry.view import View
from depthcast.methods.auto.features import FEATURES
from depthcast.methods.auto.model import AutoModel
from depthcast.synthetic.capture import GeneratedCapture
from depthcast.train.miscalibration import Miscalibration

torch = pytest.importorskip("torch")
SMALL = ("--size", "32x32", "--batch", 2, "--steps", 3)


def test_a_stopped_run_resumes_to_the_same_weights(cli, tmp_path):
    command = ("train", "auto", "--generated", 1, "--width", 4, *SMALL, "--out")
    assert cli(*command, tmp_path / "whole.onnx").code == 0
    assert "Stopped at step 1" in cli(*command, tmp_path / "parts.onnx", "--minutes", 0).out
    assert cli(*command, tmp_path / "parts.onnx").code == 1
    assert cli(*command, tmp_path / "parts.onnx", "--resume").code == 0
    assert (tmp_path / "parts.onnx").read_bytes() == (tmp_path / "whole.onnx").read_bytes()


def test_fine_tuning_on_a_capture_records_it(cli, tmp_path):
    write_nerfstudio(GeneratedCapture(1, 6, (40, 30)), tmp_path / "kitchen")
    options = ("--generated", 0, "--episodes", 1, "--fine-tune", *SMALL, "--out", tmp_path / "mine.onnx")
    assert cli("train", "auto", tmp_path / "kitchen", *options).code == 0
    tuned, shipped = AutoModel.load(tmp_path / "mine.onnx"), AutoModel.load()
    assert set(tuned.venues) > {"kitchen", *shipped.venues} and tuned.record["start_sha256"] == shipped.sha256


def test_training_only_the_error_bars_leaves_the_depth_as_it_was(cli, tmp_path):
    options = ("--generated", 1, "--error-bars-only", "--learning-rate", 0.1, *SMALL, "--out", tmp_path / "mine.onnx")
    assert cli("train", "auto", *options).code == 0
    stack = np.random.default_rng(0).normal(0, 0.1, (len(FEATURES), 32, 32)).astype(np.float32)
    (tuned,), (shipped,) = AutoModel.load(tmp_path / "mine.onnx").run(stack), AutoModel.load().run(stack)
    assert np.array_equal(tuned[0], shipped[0]) and not np.allclose(tuned[1], shipped[1], rtol=0.01)


def test_a_miscalibrated_lens_shows_a_plane_where_that_lens_would():
    camera = camera_at(size=(64, 48))
    device = Miscalibration(0.05, 0, 1.02, 0, 0, np.zeros(6), 0)
    made = device.of(View(camera, plane_depth(camera)), camera, np.random.default_rng(0))
    true_camera = replace(camera, K=camera.K * [[1 / 1.05, 1, 1], [1, 1 / 1.05, 1], [1, 1, 1]])
    np.testing.assert_allclose(made.depth_m[3:-3, 3:-3], 1.02 * plane_depth(true_camera)[3:-3, 3:-3], rtol=1e-3)


def test_onnx_runtime_and_torch_agree_on_the_shipped_weights():
    from depthcast.methods.auto.network import AutoNetwork, load_weights

    model = AutoModel.load()
    network = AutoNetwork(list(FEATURES), model.record["width"])
    load_weights(network, model)
    stack = np.random.default_rng(0).normal(0, 0.1, (len(FEATURES), 64, 96)).astype(np.float32)
    (maps,) = model.run(stack[[list(FEATURES).index(name) for name in model.record["features"]]])
    np.testing.assert_allclose(maps, network(torch.tensor(stack)[None])[0].detach(), rtol=2e-3, atol=1e-5)
