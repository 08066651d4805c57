"""depthcast evaluate: its episodes, its scores against known answers, and its files."""

import json
import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from layouts.nerfstudio import write_nerfstudio
from pages import meanings, opened_report

import depthcast as dc
from depthcast.evaluation import run
from depthcast.evaluation.episodes import build_episodes, read_episodes
from depthcast.evaluation.methods import NAMES, fitted
from depthcast.evaluation.tables import summary_rows
from depthcast.scoring.episodes import Episode
from depthcast.scoring.scores import LEVELS, Estimate, average, score_query
from depthcast.scoring.words import method_text
from depthcast.synthetic.capture import GeneratedCapture

FIXTURES = Path(__file__).parents[1] / "fixtures"
QUICK = ("--methods", "reproject", "--episodes", 1)


@pytest.fixture(scope="module")
def frames():
    return GeneratedCapture(4, 36, (48, 36), layout="object", sensor="lidar", pace=2, drift=0.3)[:]


@pytest.fixture
def folder(frames, tmp_path):
    return write_nerfstudio(frames[:16], tmp_path / "scan")


def laplace_estimate(truth_m, scales, rng):
    depth_m = truth_m * np.exp(rng.laplace(0, scales))

    def interval(level):
        return depth_m * (1 - level) ** scales, depth_m / (1 - level) ** scales

    return Estimate(depth_m, scales, interval)


def test_accuracy_by_region():
    truth_m, depth_m = np.array([[2.0, 2, 2, 2, 0]]), np.array([[2.0, 2.4, 3, 1.1, 9]])
    scores = score_query(Estimate(depth_m), truth_m, np.array([[True, True, False, False, True]]))
    expected = {"absrel": 1.15 / 4, "observed_absrel": 0.1, "unobserved_absrel": 0.475, "observed_share": 0.5}
    expected |= {"rmse_m": (1.97 / 4) ** 0.5, "within5": 0.25, "delta1": 0.5, "delta2": 0.75, "delta3": 1}
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    all_seen = score_query(Estimate(depth_m), truth_m, np.ones((1, 5), bool))
    assert average([scores, all_seen])["unobserved_absrel"] == pytest.approx(0.475)


def test_errors_of_known_scale_are_calibrated():
    rng, truth_m = np.random.default_rng(0), np.full((300, 300), 2.0)
    scores = score_query(laplace_estimate(truth_m, rng.uniform(0.005, 0.04, truth_m.shape), rng), truth_m, truth_m > 0)
    assert scores["coverage"] == pytest.approx(LEVELS, abs=0.01)
    assert scores["claimed"] == pytest.approx(scores["absrel"], rel=0.02)
    assert scores["claimed_by_tenth"] == pytest.approx(scores["absrel_by_tenth"], rel=0.05)
    assert scores["score90"] / scores["absrel"] == pytest.approx(2 + 2 * np.log(10), rel=0.02)


def test_ause_is_0_for_the_oracle_and_1_for_no_ranking():
    truth_m = np.ones((40, 40))
    errors = np.sort(np.random.default_rng(0).exponential(0.03, truth_m.size)).reshape(truth_m.shape)
    for doubt, ause in ((errors, 0), (truth_m, 1)):
        scores = average([score_query(Estimate(1 + errors, doubt), truth_m, truth_m > 0)])
        assert scores["ause"] == pytest.approx(ause, abs=1e-9)


@pytest.mark.parametrize("length", [2, 3, 5, 15, 16, 36])
def test_built_episodes_keep_queries_apart_and_where_they_claim(frames, tmp_path, length):
    episodes = build_episodes(dc.load(write_nerfstudio(frames[:length], tmp_path)), 8)
    assert len(episodes) >= 2
    for episode in episodes:
        low, high = min(episode.inputs), max(episode.inputs)
        ahead = set(episode.queries) - set(episode.between)
        assert ahead and all(not low <= index <= high for index in ahead)
        assert all(low < index < high and index not in episode.inputs for index in episode.between)
    if length == 16:
        assert episodes[0] == Episode((0, 1, 2, 5, 8, 10, 13), (14, 15, 4, 9), (4, 9))


def test_a_stored_list_of_episodes_is_used(cli, folder, tmp_path):
    assert read_episodes(FIXTURES / "episodes_v1.json", dc.load(folder))[1] == Episode((9, 7), (5,))
    shutil.copy(FIXTURES / "episodes_v1.json", folder / "episodes.json")
    assert cli("evaluate", folder, "--methods", "reproject", "--out", tmp_path / "out").code == 0
    (entry,) = json.loads((tmp_path / "out" / "evaluation.json").read_text())["captures"]
    assert [episode["inputs"] for episode in entry["episodes"]] == [[0, 2, 4], [9, 7]]
    capture = dc.load(folder)
    depth_m = dc.fit([capture[9], capture[7]], method="reproject").predict(capture.camera(5)).depth
    expected = np.mean(np.abs(depth_m / capture.depth(5) - 1))
    assert entry["episodes"][1]["scores"]["reproject"]["absrel"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"format_version": 2, "episodes": []}, "Upgrade"),
        ({"episodes": []}, "no list"),
        ({"episodes": [[0, 1]]}, "not of the form"),
        ({"episodes": [{"inputs": [0], "queries": [1]}]}, "not of the form"),
        ({"episodes": [{"inputs": [0], "ahead": [16]}]}, "from 0 to 15"),
        ({"episodes": [{"inputs": [0.5], "ahead": [1]}]}, "from 0 to 15"),
        ({"episodes": [{"inputs": [0]}]}, "one query"),
        ({"episodes": [{"inputs": [0, 1], "between": [1]}]}, "both an input and a query"),
    ],
)
def test_a_bad_list_of_episodes_is_refused(cli, folder, content, cause):
    (folder / "episodes.json").write_text(json.dumps(content))
    result = cli("evaluate", folder, *QUICK)
    assert result.code == 1 and "episodes.json" in result.err and cause in result.err


def test_an_empty_query_is_left_out_and_named(cli, frames, tmp_path):
    spoilt = [*frames[:15], replace(frames[15], depth=np.zeros((36, 48)))]
    result = cli("evaluate", write_nerfstudio(spoilt, tmp_path), *QUICK)
    assert result.code == 0 and "Left out the query 15" in result.err


def test_usage_and_overwriting(cli, folder, tmp_path):
    assert cli("evaluate", folder, "--methods", "magic").code == 2
    assert cli("evaluate", folder, *QUICK, "--steps", 3).code == 2
    (tmp_path / "report.html").write_text("mine")
    assert cli("evaluate", folder, *QUICK, "--out", tmp_path).code == 1
    assert (tmp_path / "report.html").read_text() == "mine" and not (tmp_path / "evaluation.json").exists()
    assert cli("evaluate", folder, *QUICK, "--out", tmp_path, "--overwrite").code == 0


def test_splat_is_scored_after_the_steps_that_are_asked_for(cli, folder, tmp_path):
    assert cli("evaluate", folder, "--methods", "splat", "--steps", 2, "--episodes", 1, "--out", tmp_path).code == 0
    (episode,) = json.loads((tmp_path / "evaluation.json").read_text())["captures"][0]["episodes"]
    capture, query = dc.load(folder), episode["queries"][0]
    scene = dc.fit([capture[index] for index in episode["inputs"]], "splat", steps=2)
    expected = np.mean(np.abs(scene.predict(capture.camera(query["index"])).depth / capture.depth(query["index"]) - 1))
    assert query["scores"]["splat"]["absrel"] == pytest.approx(expected, rel=1e-4)


def test_a_report_can_say_what_every_method_is():
    assert len({method_text(name) for name in (*NAMES, "mine:predict")}) == len(NAMES) + 1


def names_in(value, prefix=""):
    if isinstance(value, list):
        return {name for each in value for name in names_in(each, prefix)}
    items = value.items() if isinstance(value, dict) else ()
    return {name for key, each in items for name in {f"{prefix}/{key}", *names_in(each, f"{prefix}/{key}")}}


def test_the_json_keeps_every_field_of_version_1(frames, tmp_path):
    folder = write_nerfstudio(frames[:3], tmp_path)
    stored = json.loads((FIXTURES / "evaluation_v1.json").read_text())
    fresh = run.evaluate([dc.load(folder)], run.Settings(["reproject"], episodes=1)).record
    assert fresh["format_version"] == stored["format_version"] and names_in(stored) <= names_in(fresh)
    assert f"{stored['mean']['reproject']['absrel']:.4f}" in summary_rows(stored)[1]


def test_tsdf_finds_a_wall(frames):
    pytest.importorskip("open3d")
    wall = replace(frames[0], depth=np.full((36, 48), 2.0))
    predict, _ = fitted("tsdf", [wall], None, "cpu")
    np.testing.assert_allclose(predict(wall.camera).depth_m, 2, rtol=0.005)


def test_scores_match_the_yardstick(real_data):
    if not (script := real_data.parent / "bench" / "yardstick.py").exists():
        pytest.skip("the yardstick is not beside the real captures")
    yardstick = runpy.run_path(str(script))
    theirs = yardstick["score"](yardstick["fitter"]("auto"), real_data / "scenes", ["chair"], 1)["mean"]
    ours = run.evaluate([dc.load(real_data / "scenes" / "chair")], run.Settings(["auto"], episodes=1)).record["mean"]
    for name in ("absrel", "ahead", "between", "within5", "ause", "cover90", "score90", "claimed"):
        assert ours["auto"][name] == pytest.approx(theirs[name], rel=0.01), name


def test_the_report_stands_alone_in_a_browser(cli, frames, tmp_path):
    name = "<img src=x> $a_{b$ & é 2026-05-04_kitchen_second_floor_scan"
    folders = [write_nerfstudio(frames[:16], tmp_path / name), write_nerfstudio(frames[16:24], tmp_path / "short")]
    assert cli("evaluate", *folders, "--methods", "auto,reproject", "--episodes", 1, "--out", tmp_path).code == 0
    mean = json.loads((tmp_path / "evaluation.json").read_text())["mean"]["auto"]
    with opened_report(tmp_path / "report.html") as page:
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert "network" in meanings(page)["auto"] and "holes" in meanings(page)["reproject"]
        assert page.locator(".charts img").count() == 3 and page.get_by_alt_text("auto: Error").count() >= 4
        text = page.inner_text("body")
    assert name in text and f"{mean['absrel']:.4f}" in text and f"{mean['cover90']:.3f}" in text
