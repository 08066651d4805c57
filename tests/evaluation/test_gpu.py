"""depthcast check-gpu: in the simulator, with no GPU, and with trials that go wrong."""

import json
import math
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

from depthcast.cli import main
from depthcast.evaluation import gpu
from depthcast.splat.awkward import awkward_scene
from depthcast.splat.cpu.engine import CpuOptimiser
from depthcast.splat.cuda import trials
from depthcast.splat.layout import objective_of


def check_gpu(out, **environment):
    command = [sys.executable, "-m", "depthcast", "check-gpu", "--runs", "1", "--out", out]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.skipif(not find_spec("numba_cuda"), reason="no cuda extra")
def test_the_simulator_passes_and_is_not_called_a_gpu(tmp_path):
    done = check_gpu(tmp_path / "report.json", NUMBA_ENABLE_CUDASIM="1")
    report = json.loads((tmp_path / "report.json").read_text())
    assert done.returncode == 0, report
    assert "simulator, which is no GPU, passed" in done.stdout
    assert (report["verdict"], report["simulated"]) == ("passed", True)
    assert report["trials"]["agreement, lifted"]["gradient_error"] < 1e-3
    assert report["trials"]["kernels, lifted"]["train_ms"] > 0


def test_without_a_gpu_the_report_describes_the_machine_and_is_not_overwritten(tmp_path, capsys):
    out = tmp_path / "report.json"
    done = check_gpu(out, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1
    assert done.stderr.startswith('error: device="cuda"')
    report = json.loads(out.read_text())
    assert report["verdict"] == "unavailable"
    assert "numba" in report["machine"]["packages"]
    with pytest.raises(SystemExit):
        main(["check-gpu", "--out", str(out)])
    assert "--overwrite" in capsys.readouterr().err
    assert json.loads(out.read_text()) == report


@pytest.mark.parametrize("factor", [1, 1.1, math.nan])
def test_a_wrong_gradient_does_not_pass(factor, monkeypatch):
    class Faulty(CpuOptimiser):
        def first_moments(self):
            return factor * super().first_moments()

    monkeypatch.setattr(trials, "require_cuda", lambda: SimpleNamespace(CudaOptimiser=Faulty))
    gaussians, views = awkward_scene(0, 20)
    assert trials.agreement(gaussians, objective_of(views), 2)["passed"] is (factor == 1)


@pytest.mark.parametrize(("name", "status", "verdict"), [("speed", 1, "failed"), ("gsplat, lifted", 0, "passed")])
def test_a_trial_that_raises_is_reported_and_the_rest_go_on(name, status, verdict, tmp_path, monkeypatch, capsys):
    out = tmp_path / "report.json"

    def broken():
        assert json.loads(out.read_text())["trials"][name] == {"unfinished": True}
        raise RuntimeError(f"no kernel in {Path.home()}/cache")

    monkeypatch.setattr(gpu, "require_cuda", lambda: None)
    monkeypatch.setattr(gpu, "_trials", lambda _: [(name, broken), ("next", lambda: {"last_loss": math.nan})])
    with pytest.raises(SystemExit) as stop:
        main(["check-gpu", "--out", str(out)])
    report = json.loads(out.read_text())
    assert (stop.value.code, report["verdict"]) == (status, verdict)
    assert report["trials"][name]["error"][-1] == "RuntimeError: no kernel in ~/cache"
    assert report["trials"]["next"] == {"last_loss": "nan"}
    assert "RuntimeError: no kernel" in capsys.readouterr().out
