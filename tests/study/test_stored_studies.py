"""Studies and ledgers as 0.1.0 (locks of version 1) and 0.2.0 (version 2) left them."""

import json
import shutil
from pathlib import Path

import pytest
from layouts.nerfstudio import write_nerfstudio
from studies import append, cohort, result, write_study

import depthcast as dc
from depthcast.scoring.episodes import Episode
from depthcast.study.cohorts import Venue, listing_sha256, reopen
from depthcast.study.protocol import Source
from depthcast.synthetic.capture import GeneratedCapture

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def finished(tmp_path):
    return shutil.copytree(FIXTURES / "study-v1", tmp_path / "finished")


@pytest.fixture
def half_run(tmp_path):
    """Stopped after the stage fit: all is sealed, and the fit cohort's truth has been read."""
    return shutil.copytree(FIXTURES / "study-v1-half-run", tmp_path / "half-run")


def test_a_finished_study_verifies_and_reports(finished, cli):
    stored = result(finished)
    verified = cli("study", "verify", finished)
    assert verified.code == 0 and "same analysis, byte for byte" in verified.out
    assert "-0.00325 [-0.00325, -0.00325]" in cli("study", "report", finished).out
    assert result(finished, "report")["analysis"] == stored
    assert cli("study", "verify", finished).code == 0


def test_a_finished_study_of_0_2_verifies_and_reports(tmp_path, cli):
    folder = shutil.copytree(FIXTURES / "study-v2", tmp_path / "study")
    stored = result(folder, "report")
    verified = cli("study", "verify", folder)
    assert verified.code == 0 and "same analysis, byte for byte" in verified.out and "ledger agrees" in verified.out
    assert cli("study", "report", folder).code == cli("study", "verify", folder).code == 0
    assert stored.items() <= result(folder, "report").items() >= {"interval": "published"}.items()
    assert "from 2 pilot venues" in cli("study", "plan", folder, "--venues", 10).out


def test_a_report_that_was_never_sealed_is_written_again(finished, cli):
    (finished / "results/report.html").write_text("<b>SUPPORTED</b>")
    assert "was written again" in cli("study", "verify", finished).out
    assert ">HARMFUL <" in (finished / "results/report.html").read_text("utf-8")


def test_an_edit_of_the_stored_episodes_is_caught(finished, cli):
    (path := finished / "episodes.json").write_text(path.read_text().replace("generated-14.0", "generated-13.0"))
    assert "episodes.json" in cli("study", "verify", finished).err


def test_a_stored_study_that_confirmed_after_its_copy_does_not_verify(tmp_path, cli):
    ledger = shutil.copytree(FIXTURES / "study-v2", tmp_path / "study") / "ledger.jsonl"
    *lines, last = ledger.read_text().splitlines(True)
    ledger.write_text("".join([*lines, json.dumps(json.loads(last) | {"time": "2000"}) + "\n", last]))
    assert "Spent cohort" in cli("study", "verify", ledger.parent).err


def test_a_half_run_study_goes_on_from_its_seals_after_an_amendment(half_run, cli):
    seals = {path: path.read_bytes() for path in half_run.glob("sealed/*")}
    assert "study amend" in cli("study", "run", half_run, "--workers", 0).err
    assert cli("study", "amend", half_run, "--reason", "a newer depthcast").code == 0
    done = cli("study", "run", half_run, "--workers", 0)
    assert done.code == 0 and "Predicting" not in done.err
    assert seals == {path: path.read_bytes() for path in half_run.glob("sealed/*")}
    assert all(scores["all"] > 0 for scores in result(half_run)["cohorts"]["confirm"]["abs_rel"].values())
    assert cli("study", "verify", half_run).code == 0


def test_a_study_whose_truth_is_unread_is_predicted_again(half_run, cli):
    for log, kept in (("audit/journal.jsonl", 3), ("ledger.jsonl", 3)):
        (half_run / log).write_text("".join((half_run / log).read_text().splitlines(True)[:kept]))
    for folder in ("truth", "results"):
        shutil.rmtree(half_run / folder)
    assert cli("study", "amend", half_run, "--reason", "a newer depthcast").code == 0
    assert "Predicting 4 episodes" in cli("study", "run", half_run, "--workers", 0).err
    assert cli("study", "verify", half_run).code == 0


def test_an_upgrade_does_not_let_a_changed_arm_in_after_truth_was_read(half_run, cli):
    with (half_run / "last.py").open("a") as file:
        file.write("# tuned\n")
    append(half_run, "# a remark\n")
    assert "Late amendment" in cli("study", "amend", half_run, "--reason", "a newer depthcast").err


def test_a_stored_lock_still_counts_test_frames(tmp_path):
    scan, episodes = write_nerfstudio(GeneratedCapture(0, 4, (16, 16)), tmp_path / "a"), (Episode((0, 1), (3,)),)
    venue = Venue(
        id="a", scan="a", location="a", episodes=episodes, listing_sha256=listing_sha256(dc.load(scan), episodes)
    )
    listing = json.loads((scan / "transforms.json").read_text())
    names = [frame["file_path"] for frame in listing["frames"]]
    (scan / "transforms.json").write_text(
        json.dumps(listing | {"train_filenames": names[1:], "test_filenames": names[:1]})
    )
    assert len(dc.load(scan)) == 3 and len(reopen(Source(name="s", captures="."), tmp_path, venue)) == 4


@pytest.mark.parametrize(("role", "refusal"), [("fit", "Spent cohort"), ("protected", "Protected cohort")])
def test_a_stored_ledger_guards_its_venues(half_run, tmp_path, cli, role, refusal):
    entries = map(json.loads, (half_run / "ledger.jsonl").read_text().splitlines())
    venues = next(entry["venues"] for entry in entries if entry["role"] == role)
    cohorts = cohort("confirm", "confirm", venues=venues) + cohort("fit", "fit", venues=["generated-14"])
    assert refusal in cli("study", "lock", write_study(tmp_path, cohorts=cohorts, ledger="half-run/ledger.jsonl")).err
