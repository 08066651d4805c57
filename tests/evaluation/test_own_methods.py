"""depthcast evaluate with a user's method, in other regimes, and on Dask."""

import csv
import json
import shutil

import numpy as np
import pytest
from layouts.nerfstudio import write_nerfstudio

import depthcast as dc
from depthcast.evaluation.episodes import episodes_of
from depthcast.synthetic.capture import GeneratedCapture

MINE = """import pathlib
def predict(frames, cameras):
    d = frames[-1].depth
    return [{} for _ in cameras]
"""
REPROJECTING = """import depthcast
def predict(frames, cameras):
    print("what it prints does no harm")
    depths = [depthcast.fit(frames, "reproject").predict(camera).depth for camera in cameras]
    return [dict(depth=d, low=d / 1e3, high=d * 1e3) for d in depths]
"""


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    return write_nerfstudio(GeneratedCapture(4, 19, (24, 16), sensor="lidar"), tmp_path_factory.mktemp("a") / "scan")


@pytest.fixture
def evaluate(cli, scan, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(methods, *flags):
        done = cli("evaluate", scan, "--methods", methods, "--out", "out", "--overwrite", *flags)
        done.record = None if done.code else json.loads((tmp_path / "out/evaluation.json").read_text())
        return done

    return run


def test_a_function_is_scored_as_a_built_in_method_is(evaluate, tmp_path):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/code.py").write_text(REPROJECTING)  # named like a module of Python's own
    name = "lab/code.py:predict"
    mean = evaluate(f"reproject,{name}", "--episodes", 1).record["mean"]
    assert mean[name]["absrel"] == mean["reproject"]["absrel"]
    assert (mean[name]["cover90"], mean[name]["score90"]) == pytest.approx((1, np.log(1e6)))
    rows = list(csv.DictReader((tmp_path / "out/tables/accuracy.csv").read_text().splitlines()))
    assert (rows[1]["method"], float(rows[1]["absrel"])) == (name, mean[name]["absrel"])


@pytest.mark.parametrize(("answer", "cause"), [("d * 1000", "millimetres"), ("d.T", "shapes"), ("1 / 0", "line 4")])
def test_a_faulty_function_is_named_with_its_fault(evaluate, tmp_path, answer, cause):
    (tmp_path / "mine.py").write_text(MINE.format(answer))
    refused = evaluate("mine:predict")
    assert refused.code == 1 and "mine:predict failed" in refused.err and cause in refused.err


def test_a_function_cannot_read_the_capture(evaluate, scan, tmp_path):
    (tmp_path / "mine.py").write_text(MINE.format(f"pathlib.Path({str(scan / 'depth/00014.png')!r}).read_bytes()"))
    assert "tried to read" in evaluate("mine:predict").err


def test_files_are_scored_only_for_the_episodes_that_they_were_made_for(evaluate, cli, scan, tmp_path):
    assert cli("evaluate", scan, "--export-inputs", "inputs").code == 0
    assert "already exists" in cli("evaluate", scan, "--export-inputs", "inputs").err
    (tmp_path / "mine").mkdir()

    def camera(entry):
        return dc.Camera(**{key: entry[key] for key in ("K", "world_from_camera", "width", "height")})

    for folder in (tmp_path / "inputs").iterdir():
        listing = json.loads((folder / "episode.json").read_text())
        frames = [dc.Frame(camera=camera(each), depth=np.load(folder / each["depth"])) for each in listing["inputs"]]
        depths = [dc.fit(frames, "reproject").predict(camera(each)).depth for each in listing["queries"]]
        np.save(tmp_path / "mine" / f"{folder.name}.npy", depths)
    mean = evaluate("reproject,mine").record["mean"]
    assert mean["mine"]["absrel"] == pytest.approx(mean["reproject"]["absrel"])
    assert "No such file" in evaluate("mine", "--regime", "few").err


def test_the_regimes_of_few_and_far_frames(evaluate, scan):
    capture = dc.load(scan)
    assert [each.inputs for each in episodes_of(capture, regime="few")[0]] == [(0, 1, 2), (18, 17, 16)]
    forwards, backwards = episodes_of(capture, regime="far")[0]
    assert (forwards.inputs, forwards.queries) == (tuple(range(7)), (7, 9, 11, 14, 16, 18))
    assert min(backwards.inputs) > max(backwards.queries)
    record = evaluate("reproject", "--regime", "far").record
    assert record["settings"]["regime"] == "far" and record["captures"][0]["episodes"][0]["inputs"] == list(range(7))


def test_scores_on_poses_fitted_to_the_truth_say_so(evaluate, scan, tmp_path, monkeypatch):
    monkeypatch.setattr("depthcast.cli.evaluate.open_capture", lambda path, reader: dc.load(path))
    for flags, told in (((), False), (("--poses", "refined"), True)):
        done = evaluate("reproject", "--episodes", 1, *flags)
        for text in (done.err, (tmp_path / "out/report.html").read_text("utf-8")):
            assert ("fitted to its own depth" in text) == told
        assert (",refined," in (tmp_path / "out/tables/accuracy.csv").read_text()) == told


def test_dask_gives_the_same_scores(evaluate, scan, tmp_path):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "mine.py").write_text(MINE.format("d * 1.1"))
    flags = (shutil.copytree(scan, tmp_path / "other").name, "--episodes", 1)
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "local_directory": tmp_path / "dask"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **options) as cluster:
        there = evaluate("mine:predict", *flags, "--scheduler", cluster.scheduler_address)
        assert cluster.workers[0].state.executed_count == 2
    here = evaluate("mine:predict", *flags).record
    assert [each["name"] for each in there.record["captures"]] == ["scan", "other"]
    assert there.record["mean"]["mine:predict"]["absrel"] == here["mean"]["mine:predict"]["absrel"]
