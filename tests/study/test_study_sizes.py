"""How many venues a verdict needs."""

import json

import numpy as np
import pytest
from scipy import stats
from studies import append, cohort, locked_study, result, run_here, table, write_study

from depthcast.scoring import statistics
from depthcast.study import teacher
from depthcast.study.folder import Study
from depthcast.study.locking import amend
from depthcast.study.power import Pilot
from depthcast.support.errors import InputError


@pytest.mark.parametrize("interval", ["studentised", "published"])
def test_simulated_verdicts_are_those_of_the_rule(interval):
    rng = np.random.default_rng(0)
    cohorts = rng.normal(rng.normal(0, 0.5, (80, 1)), 1, (80, 30))
    expected = [statistics.compare({f"{n:02d}": x for n, x in enumerate(row)}, interval).verdict for row in cohorts]
    assert statistics.simulated_verdicts(cohorts, interval).tolist() == expected and len(set(expected)) == 4


def test_equal_arms_rarely_get_a_verdict_on_log_normal_differences(least_venues, monkeypatch):
    monkeypatch.setattr(statistics, "DRAWS", 2_000)
    skewed = np.random.default_rng(0).lognormal(size=(4_000, least_venues)) - np.exp(0.5)
    rates = [
        np.mean(statistics.simulated_verdicts(skewed, k) != "NOT_ESTABLISHED") for k in ("studentised", "published")
    ]
    assert 0.04 < rates[0] < 0.07 < rates[1]


@pytest.mark.parametrize(("top", "interval"), [("", "studentised"), ('interval = "published"', "published")])
def test_a_new_study_takes_the_studentised_interval_unless_it_asks(tmp_path, monkeypatch, top, interval):
    monkeypatch.setattr(statistics, "bootstrap_interval", lambda _, kind: (-1, int(kind == interval)))
    arms = table("arms", name="R7", method="reproject") + table("contrasts", a="R7", b="R7", cohorts=["all"])
    run_here(locked_study(tmp_path, cohorts=cohort("all", "confirm", count=1), arms=arms, top=top))
    assert result(tmp_path)["contrasts"][0]["high"] == 1


def test_plan_says_that_an_arm_is_worse_and_gives_it_no_size(tmp_path, cli):
    contrast = {"name": "P1", "a": "R7", "b": "KF", "region": "all", "differences": {"x": -0.01, "y": -0.03}}
    (write_study(tmp_path) / "trial").mkdir()
    (tmp_path / "trial/trial.json").write_text(json.dumps({"version": 1, "contrasts": [contrast]}))
    said = cli("study", "plan", tmp_path, "--venues", 5).out
    assert "KF is worse than R7, by 0.02" in said and "80% power" not in said


def test_a_small_cohort_cannot_confirm(tmp_path, cli, monkeypatch, least_venues):
    monkeypatch.setattr(statistics, "LEAST_VENUES", least_venues)
    cohorts = cohort("fit", "fit", count=1) + cohort("confirm", "confirm", count=2)
    refused = cli("study", "lock", write_study(tmp_path, cohorts=cohorts))
    assert refused.code == 1 and f"needs at least {least_venues} venues" in refused.err
    assert not (tmp_path / "ledger.jsonl").exists()


def test_no_amendment_gets_round_the_least_size(tmp_path, monkeypatch):
    monkeypatch.setattr(statistics, "LEAST_VENUES", 2)
    study = Study(locked_study(tmp_path))
    for text in (
        table("exclusions", venue=study.venues("confirm")[0].id, reason="odd"),
        cohort("c", "confirm", count=1),
    ):
        (tmp_path / "protocol.toml").write_text(study.text)
        append(tmp_path, text)
        with pytest.raises(InputError, match="Too few venues"):
            amend(tmp_path, "why")


@pytest.mark.parametrize("lost", [False, True])
def test_a_contrast_that_loses_venues_decides_nothing(tmp_path, cli, monkeypatch, lost):
    monkeypatch.setattr(statistics, "LEAST_VENUES", 2)
    every = ["SUPPORTED", "PARTIAL", "HARMFUL"]
    arm = table("arms", name="deep", entry_point="deep:predict")
    arm += table("contrasts", name="P2", a="deep", b="R7", cohorts=["confirm"])
    (tmp_path / "deep.py").write_text("def predict(frames, cameras):\n    return [frames[0].depth + 9] * 2\n")
    run_here(locked_study(tmp_path, arm + table("rules", outcome="WON") + f"verdicts = {{ P2 = {every} }}\n"), "fit")
    if lost:
        blank = Study(tmp_path).venues("confirm")[0].id
        real = teacher.truth_depth
        monkeypatch.setattr(teacher, "truth_depth", lambda scan, *a: real(scan, *a) * (scan.venue != blank))
    done = cli("study", "run", tmp_path, "--workers", 0)
    assert result(tmp_path)["contrasts"][1]["verdict"] in every and ("too few venues" in done.out) == lost
    assert result(tmp_path)["outcome"] == ("NOT_ESTABLISHED" if lost else "WON")


@pytest.mark.parametrize(("effect", "needed"), [(0.3, 88), (-0.3, None)])
def test_power_agrees_with_the_normal_formula(effect, needed, monkeypatch):
    monkeypatch.setattr(statistics, "DRAWS", 2_000)
    pilot = Pilot.of([4, 5, 6], effect)
    assert pilot.spread == 1 and pilot.venues_needed() == needed
    power = pilot.power(88, "studentised")
    assert power.verdict == pytest.approx(stats.norm.cdf(0.3 * 88**0.5 - 1.96), abs=0.04)
    assert power.verdict_if_wider < 0.5 and power.false_verdict == pytest.approx(0.05, abs=0.02)
    assert power.supported < 0.05  # 62% of venues would be better, and it takes 75%
