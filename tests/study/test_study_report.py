"""All that a reader is shown is checked, and says what it means."""

import json
import platform
import shutil
from pathlib import Path

import numpy as np
import pytest
from pages import meanings, opened_report
from studies import append, cohort, locked_study, result, run_here

from depthcast.study import report
from depthcast.study.locking import amend


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    run_here(folder := locked_study(tmp_path_factory.mktemp("finished")))
    report.write_report(folder)
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "study")


def edit(path):
    path.write_bytes(path.read_bytes().replace(b"1", b"2"))


@pytest.mark.parametrize(
    "file",
    [
        "results/report.html",
        "results/report.json",
        "results/tables/contrasts.csv",
        "results/tables/contrasts.tex",
        "episodes.json",
        "audit/protocol.locked.toml",
    ],
)
def test_an_edit_of_anything_that_is_shown_is_caught(folder, cli, file):
    edit(folder / file)
    refused = cli("study", "verify", folder)
    assert refused.code == 1 and file in refused.err


@pytest.mark.parametrize(("lines", "file"), [(1, "report.html"), (2, "analysis.json")])
def test_cutting_the_journal_hides_no_edit(folder, cli, lines, file):
    journal = folder / "audit/journal.jsonl"
    journal.write_text("".join(journal.read_text().splitlines(True)[:-lines]))
    edit(folder / "results" / file)
    assert file in cli("study", "verify", folder).err


@pytest.mark.parametrize("pattern", ["report.html", "tables/costs.csv", "**/*.[hc]*"])
def test_a_deleted_part_of_the_report_is_noticed(folder, cli, pattern):
    for path in list(folder.glob(f"results/{pattern}")):
        path.unlink()
    assert "is missing" in cli("study", "verify", folder).err
    assert cli("study", "report", folder).code == cli("study", "verify", folder).code == 0


def test_the_lock_records_python_and_numpy(finished):
    found = json.loads((finished / "audit/lock.json").read_text())["environment"]
    assert (found["python"], found["numpy"]) == (platform.python_version(), np.__version__)


def test_a_copy_of_the_report_is_checked(folder, cli, tmp_path):
    cli("study", "report", folder, "--out", copy := tmp_path / "copy")
    assert cli("study", "verify", folder, "--report", copy).code == 0
    edit(copy / "report.html")
    assert "Edited report" in cli("study", "verify", folder, "--report", copy).err
    assert "holds no report" in cli("study", "verify", folder, "--report", tmp_path).err


@pytest.mark.parametrize("since", ["upgrade", "amendment"])
def test_an_earlier_report_is_held_to_its_hash(folder, cli, monkeypatch, since):
    if since == "upgrade":
        monkeypatch.setattr(report, "code_record", lambda: {"sha256": "0"})
        monkeypatch.setattr(report, "render", lambda *_, **__: b"another page")
    else:
        append(folder, cohort("fresh", "confirm", count=1))
        amend(folder, "more venues")
    assert "as it was written" in cli("study", "verify", folder).out
    edit(folder / "results/report.html")
    assert "Edited report" in cli("study", "verify", folder).err


def test_the_page_gives_its_result_first_names_its_arms_and_cuts_off_no_table(tmp_path):
    stored = shutil.copytree(Path(__file__).parents[1] / "fixtures/study-v2", tmp_path / "study")
    scores, path = result(stored)["cohorts"]["confirm"]["abs_rel"], report.write_report(stored)[1]
    path.write_text(path.read_text("utf-8").replace("MINE", "A_LONG_NAME_" * 5), "utf-8")
    with opened_report(path) as page:
        line, terms = page.locator(".result"), meanings(page)
        assert f"AbsRel {scores['KF']['all']:.4f} against {scores['R7']['all']:.4f}, on 2 venues" in line.inner_text()
        assert line.bounding_box()["y"] < 300 and "Encoder: lift" in page.inner_text("body")
    assert {"AbsRel", "SUPPORTED", "PARTIAL", "near, far", "DIS"} <= terms.keys()
    assert "network" in terms["AUTO"] and "fitted" in terms["KF"] and "mine:predict" in terms["A_LONG_NAME_" * 5]
