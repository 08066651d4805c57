"""A user's own arm: what it may answer, trying it, and running it elsewhere."""

import csv
import json
import re

import numpy as np
import pytest
from PIL import Image
from studies import ROOMS, append, cohort, locked_study, result, run_here, table, write_study

import depthcast as dc
from depthcast.study import trial
from depthcast.study.folder import Study
from depthcast.study.ledger import read_ledger
from depthcast.study.locking import amend, lock
from depthcast.study.records import IntegrityError
from depthcast.synthetic.capture import GeneratedCapture

R7_AND_MINE = table("arms", name="R7", method="reproject") + table("arms", name="mine", entry_point="mine:predict")
CONFIRM = cohort("confirm", "confirm", count=2)
P1 = table("contrasts", name="P1", a="R7", b="mine", cohorts=["confirm"])


def with_arm(folder, answer, more="", cohorts=CONFIRM, **parts):
    """`answer` is an expression in d, the last input's depth."""
    write_study(folder, more, cohorts=cohorts, arms=R7_AND_MINE, **parts)
    (folder / "mine.py").write_text(
        "import numpy\ndef predict(frames, cameras, gain=1):\n    d = gain * frames[-1].depth\n"
        f"    return [{answer} for _ in cameras]\n"
    )
    return folder


def room_of(venue):
    return GeneratedCapture(int(venue.removeprefix("generated-")), 31, (24, 16), sensor="lidar")


def test_an_answer_that_cannot_be_depth_spends_no_cohort(tmp_path, cli):
    lock(with_arm(tmp_path, "d * 1000", cohorts=cohort("confirm", "confirm", count=1)))
    assert "Divide millimetres by 1000" in cli("study", "run", tmp_path, "--workers", 0).err
    assert "Too few venues" in cli("study", "run", tmp_path, "--workers", 0, "--accept-failures").err
    assert not (tmp_path / "truth").exists()
    assert {entry.action for entry in read_ledger(tmp_path / "ledger.jsonl")} == {"locked"}


def test_the_traceback_of_an_arm_is_in_a_log(tmp_path, cli):
    lock(with_arm(tmp_path, "{}['absent']", cohorts=cohort("all", "describe", count=1)))
    refused = cli("study", "run", tmp_path, "--workers", 0)
    assert refused.code == 1 and str(tmp_path / "logs") in refused.err and "Traceback" not in refused.err
    logs = [path.read_text() for path in tmp_path.glob("logs/*.log")]
    assert len(logs) == 2 and all('mine.py", line 4' in log and "KeyError: 'absent'" in log for log in logs)


def test_contrasts_take_other_scores_and_positive_always_favours_b(tmp_path):
    worse = table("arms", name="worse", entry_point="mine:predict") + "options = { gain = 3 }\n"
    scores = ("score90", "cover90", "claimed", "within5", "rmse_m", "observed_absrel", "ause")
    contrasts = "".join(table("contrasts", name=s, a="worse", b="mine", cohorts=["confirm"], score=s) for s in scores)
    lock(with_arm(tmp_path, "dict(depth=d, low=d / 1.2, high=d * 1.2)", worse + contrasts))
    run_here(tmp_path)
    found = {each["name"]: each for each in result(tmp_path)["contrasts"]}
    assert all(found[score]["mean"] > 0 for score in scores[:-1]) and found["ause"]["venues"] == 2
    venue, difference = found["score90"]["differences"].popitem()
    room, misses = room_of(venue), []
    for query in (room[28], room[30]):
        logs = np.log(room[26].depth[query.depth > 0] / query.depth[query.depth > 0])
        misses.append([np.maximum(np.abs(logs + np.log(gain)) - np.log(1.2), 0).mean() for gain in (3, 1)])
    assert difference == pytest.approx(20 * np.subtract(*np.mean(misses, axis=0)), rel=1e-4)


def test_error_bars_that_a_contrast_needs_are_required_before_any_truth(tmp_path, cli):
    assert "R7, which has none" in cli("study", "lock", with_arm(tmp_path, "d", P1 + 'score = "score90"\n')).err
    by_ause = table("contrasts", a="mine", b="mine", cohorts=["confirm"], score="ause")
    lock(with_arm(tmp_path / "early", "d", by_ause))
    assert "it gave none" in cli("study", "run", tmp_path / "early", "--workers", 0).err
    fit = cohort("fit", "fit", count=1) + table("arms", name="KF", fusion="GEO_U")
    lock(with_arm(late := tmp_path / "late", "d", fit))
    run_here(late, "fit")
    append(late, by_ause)
    with pytest.raises(IntegrityError, match="lacks what the new contrast would score"):
        amend(late, "why")


def test_an_arm_that_runs_elsewhere_gets_the_inputs_and_no_truth(tmp_path, cli):
    arms = table("arms", name="R7", method="reproject") + table("arms", name="own", predictions="own")
    study = Study(locked_study(tmp_path, cohorts=cohort("all", "describe", count=1), arms=arms))
    room = room_of(study.venues("all")[0].id)
    (tmp_path / "own").mkdir()

    def camera(entry):
        return dc.Camera(**{key: entry[key] for key in ("K", "world_from_camera", "width", "height")})

    for folder in (tmp_path / "inputs").iterdir():
        listing = json.loads((folder / "episode.json").read_text())
        frames = [dc.Frame(camera=camera(each), depth=np.load(folder / each["depth"])) for each in listing["inputs"]]
        assert len(list(folder.glob("*.depth.npy"))) == len(list(folder.glob("*.png"))) == 7
        assert not any(np.array_equal(frame.depth, room[query].depth) for frame in frames for query in (28, 30))
        np.testing.assert_array_equal(Image.open(folder / listing["inputs"][0]["color"]), room[0].color)
        depth = [dc.fit(frames, "reproject").predict(camera(each)).depth for each in listing["queries"]]
        np.savez(tmp_path / "own" / f"{folder.name}.npz", depth=depth, uncertainty=np.full((2, 16, 24), 0.1))
    run_here(tmp_path)
    scores = result(tmp_path)["cohorts"]["all"]["abs_rel"]
    assert scores["own"] == pytest.approx(scores["R7"])
    np.save(folder / "0.depth.npy", room[28].depth)
    assert "0.depth.npy has changed" in cli("study", "verify", tmp_path).err


def test_try_shows_tracebacks_and_reads_no_truth_until_every_arm_runs(tmp_path, cli):
    tried = cli(
        "study",
        "try",
        with_arm(tmp_path, "1 / 0", table("arms", name="far", predictions="far")),
        "--workers",
        0,
        "--venues",
        1,
    )
    assert tried.code == 1 and 'mine.py", line 4' in tried.err and "far/generated" in tried.err
    assert len(list(tmp_path.glob("trial/inputs/*/episode.json"))) == 2
    assert not (tmp_path / "ledger.jsonl").exists()


def test_try_checks_units_against_the_truth(tmp_path, cli):
    feet = table("arms", name="feet", entry_point="mine:predict") + "options = { gain = 3.28 }\n"
    tried = cli("study", "try", with_arm(tmp_path, "d if gain > 1 else 4 / d", feet), "--workers", 0, "--venues", 1)
    assert tried.code == 0 and re.search("feet is 3.* times the truth", tried.err) and "R7 " not in tried.err
    assert "mine falls where the truth rises" in tried.err


def test_tried_venues_decide_nothing_here_or_elsewhere(tmp_path, cli, monkeypatch):
    def tried(folder, count):
        assert cli("study", "try", folder, "--workers", 0, "--venues", count).code == 0
        return set(json.loads((folder / "trial/trial.json").read_text())["venues"])

    def planned(study, *cohorts):
        return {venue.id for name in cohorts for venue in study.venues(name)}

    cohorts = cohort("fit", "fit", count=1) + CONFIRM + cohort("reserve", "protected", count=4)
    before = tried(folder := with_arm(tmp_path / "a", "d", table("arms", name="KF", fusion="GEO_U"), cohorts), 8)
    study = lock(folder)
    assert len(before) == 2 and planned(study, "fit") < before and not before & planned(study, "confirm", "reserve")
    assert tried(folder, 8) == before - planned(study, "fit")
    rival = with_arm(tmp_path / "b", "d", "", cohort("c", "confirm", venues=[min(before)]), ledger="../a/ledger.jsonl")
    assert tried(rival, 8) == before - {min(before)}
    with pytest.raises(IntegrityError, match="Spent cohort"):
        lock(rival)
    monkeypatch.setattr(trial, "_ROOMS", trial._ROOMS.model_copy(update={"size": (24, 16), "strides": [1]}))
    full = with_arm(tmp_path / "c", "d", source=ROOMS.replace("17]", "11]"))
    assert min(tried(full, 1)).startswith("generated-999")


def test_from_one_function_to_a_verified_report(tmp_path, cli):
    assert cli("study", "init", tmp_path, "--template", "own").code == 0
    text = (path := tmp_path / "protocol.toml").read_text().replace("count = 60", "count = 2")
    path.write_text(text.replace("seeds =", 'size = [24, 16]\nstrides = [2]\nsensor = "lidar"\nseeds ='))
    assert "study try" in cli("study", "plan", tmp_path).err
    assert "depth / truth" in cli("study", "try", tmp_path, "--workers", 0, "--venues", 2).out
    assert "from 2 pilot venues" in cli("study", "plan", tmp_path, "--venues", 20).out
    assert cli("study", "lock", tmp_path).code == cli("study", "run", tmp_path, "--workers", 0).code == 0
    verified = cli("study", "verify", tmp_path)
    assert verified.code == 0 and all(line.startswith("ok") for line in verified.out.splitlines())
    (row,) = csv.DictReader((tmp_path / "results/tables/contrasts.csv").read_text().splitlines())
    assert float(row["mean"]) == result(tmp_path)["contrasts"][0]["mean"] and row["b"] == "MINE"
