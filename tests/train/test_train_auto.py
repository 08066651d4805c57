from types import SimpleNamespace

import numpy as np
import pytest
from layouts.nerfstudio import write_nerfstudio

from depthcast.methods.auto.model import SHIPPED, load_auto_model
from depthcast.synthetic.capture import GeneratedCapture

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
    tuned, shipped = load_auto_model(tmp_path / "mine.onnx"), load_auto_model(SHIPPED)
    assert set(tuned.venues) == {"kitchen", *shipped.venues} and tuned.record["start_sha256"] == shipped.sha256


def test_onnx_runtime_and_torch_agree_on_the_shipped_weights():
    from depthcast.methods.auto.network import AutoNetwork, load_weights

    model = load_auto_model(SHIPPED)
    network = AutoNetwork(model.features, model.record["width"])
    load_weights(network, model)
    stack = np.random.default_rng(0).normal(0, 0.1, (len(model.features), 64, 96)).astype(np.float32)
    maps = model(SimpleNamespace(stacked=lambda *_: stack, at=SimpleNamespace(base=stack[0])))
    np.testing.assert_allclose(maps, network(torch.tensor(stack)[None])[0].detach(), rtol=2e-3, atol=1e-5)
