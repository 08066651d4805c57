"""Seals, reuse and the ledger know data by its content, and the lock pins all that an arm is made of."""

import json
import os
import shutil

import numpy as np
import pytest
from layouts.nerfstudio import write_nerfstudio
from PIL import Image
from studies import cohort, locked_study, result, run_here, table

from depthcast.study.locking import amend
from depthcast.study.records import IntegrityError
from depthcast.study.report import report_of
from depthcast.support.errors import InputError
from depthcast.synthetic.capture import GeneratedCapture

R7 = table("arms", name="R7", method="reproject")
ONE_ROOM = cohort("all", "describe", count=1)


@pytest.fixture(scope="module")
def frames():
    return GeneratedCapture(0, 18, (24, 16), sensor="lidar")[:]


@pytest.fixture
def scan(frames, tmp_path):
    return write_nerfstudio(frames, tmp_path / "data/scans/a")


def on_scans(folder, role="describe", captures="../data/scans", more="", top="", **source):
    source = table("sources", name="rooms", captures=captures, strides=[1], crop=False, **source) + more
    return locked_study(folder, source=source, cohorts=cohort("all", role), arms=R7, ledger="../ledger.jsonl", top=top)


def deepen(path):
    Image.fromarray(np.array(Image.open(path)) + 50).save(path)


@pytest.mark.parametrize(("changed", "reused"), [(None, 2), ("depth/00001.png", 1), ("color/00000.png", 0)])
def test_a_seal_is_reused_only_for_the_same_pixels(scan, tmp_path, changed, reused):
    run_here(on_scans(tmp_path / "first"))
    if changed:
        deepen(scan / changed)  # frame 1 is an input of one episode, and frame 0 of both
    second = run_here(on_scans(tmp_path / "second", top='reuse = ["../first"]'))
    assert sum(report_of(second)["reused_seals"].values()) == reused


@pytest.mark.parametrize(("image", "refusal"), [("00005", IntegrityError), ("00014", InputError)])
def test_an_input_or_a_truth_that_changes_after_the_lock_is_refused(scan, tmp_path, image, refusal):
    folder = on_scans(tmp_path / "study")
    deepen(scan / f"depth/{image}.png")
    with pytest.raises(refusal, match="Changed data"):
        run_here(folder)
    assert not list(folder.glob("truth/*"))


@pytest.mark.parametrize(
    ("role", "disguise"),
    [*(("describe", each) for each in ("path", "renamed", "unit", "trimmed", "zipped")), ("protected", "renamed")],
)
def test_the_ledger_knows_a_scan_in_disguise(scan, frames, tmp_path, role, disguise):
    run_here(on_scans(tmp_path / "first", role))
    copy, options = tmp_path / "copies/b", {"captures": "../copies"}
    if disguise == "path":
        options = {"captures": "../data", "pattern": "*/*"}
    elif disguise == "zipped":
        shutil.make_archive(copy, "zip", scan)
    else:
        write_nerfstudio(frames[2:] if disguise == "trimmed" else frames, copy)
        options["more"] = "reader = { depth_unit = 0.002 }\n" * (disguise == "unit")
    with pytest.raises(IntegrityError, match="Protected cohort" if role == "protected" else "Spent cohort"):
        on_scans(tmp_path / "second", "confirm", **options)


def test_other_scans_are_not_taken_for_spent_ones(scan, tmp_path):
    run_here(on_scans(tmp_path / "first"))
    write_nerfstudio(GeneratedCapture(1, 16, (24, 16), sensor="lidar"), tmp_path / "others/deeper/a")
    run_here(folder := on_scans(tmp_path / "second", "confirm", "../others", pattern="*/*"))
    assert list(result(folder)["cohorts"]["all"]["venues"]) == ["deeper/a"]


def test_a_ledger_with_names_alone_knows_a_scan_by_another_path(scan, tmp_path):
    entry = {"version": 1, "study_id": "0", "study": "old", "cohort": "c", "role": "confirm", "action": "read"}
    (tmp_path / "ledger.jsonl").write_text(json.dumps(entry | {"venues": ["a"], "scans": ["a"]}) + "\n")
    with pytest.raises(IntegrityError, match="Spent cohort"):
        on_scans(tmp_path / "second", "confirm", "../data", pattern="*/*")


def test_a_copy_of_a_scan_is_no_second_venue(scan, tmp_path):
    shutil.copytree(scan, scan.with_name("b"))
    with pytest.raises(IntegrityError, match="Overlapping cohorts: the same recording"):
        on_scans(tmp_path / "study")


@pytest.mark.parametrize("reader", ['poses = "refined"', 'poses = "Tracked"', "trajectory = '{}'"])
def test_poses_that_were_fitted_to_the_truth_are_refused(scan, tmp_path, reader):
    (tracked := tmp_path / "poses.txt").write_text("# depthcast trajectory 1\n0 0 0 0 0 0 0 1\n")
    with pytest.raises(InputError, match="stored poses only"):
        on_scans(tmp_path / "study", more=f"reader = {{ {reader.format(tracked)} }}\n")


ARM = {
    "mine.py": "import pathlib, helper\nhere = pathlib.Path(__file__).parent\n"
    "def predict(frames, cameras, table):\n    from parts.deep import gain\n"
    "    read = sum(float((here / name).read_text()) for name in ('weights/w.txt', 'shared.txt', table))\n"
    "    return [frames[0].depth * 0 + helper.METRES + gain.METRES + read for _ in cameras]\n",
    "helper.py": "from further import METRES\n",
    "further.py": "METRES = 0.1\n",
    "parts/deep/gain.py": "METRES = 0.1\n",
    "weights/w.txt": "0.1",
    "shared.txt": "0.1",
    "table.txt": "0.1",
}


def with_own_arm(folder, files=("weights",), top=""):
    for name, text in (ARM | {"plots.py": ""}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    arm = table("arms", name="mine", entry_point="mine:predict", files=files) + 'options = { table = "table.txt" }\n'
    return locked_study(folder, cohorts=ONE_ROOM, arms=arm, top=f'files = ["shared.txt"]\n{top}')


def sealed_metres(folder):
    with np.load(min(folder.glob("sealed/*.arm-mine.npz"))) as arrays:
        return pytest.approx(float(arrays["0.arm-mine"][0, 0]))


@pytest.mark.parametrize("name", ["further.py", "parts/deep/gain.py", "weights/w.txt", "shared.txt", "table.txt"])
def test_a_helper_or_weights_edited_after_the_lock_need_an_amendment_and_then_take_effect(tmp_path, name):
    run_here(with_own_arm(tmp_path), "predict")
    (tmp_path / "plots.py").write_text("# no arm imports this\n")
    run_here(tmp_path, "predict")
    before = (path := tmp_path / name).stat()
    path.write_text(ARM[name].replace("0.1", "0.9"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(IntegrityError, match=f"Changed code or model: .*{name.removesuffix('/w.txt')}"):
        run_here(tmp_path)
    assert sealed_metres(tmp_path) == 0.5
    amend(tmp_path, "tuned")
    report = report_of(run_here(tmp_path))
    assert sealed_metres(tmp_path) == 1.3 and len(report["amendments"][0]["changed"]) == 1
    assert report["unpinned_files"] == []


@pytest.mark.parametrize("files", [[], ["../lab"]])
def test_a_module_reached_through_sys_path_is_reported_in_every_seal_unless_it_is_listed(tmp_path, files):
    for folder in ("lab", "study"):
        (tmp_path / folder).mkdir()
    (tmp_path / "lab/net.py").write_text("METRES = 2\n")
    (tmp_path / "study/mine.py").write_text(
        f"import sys\nsys.path.insert(0, {str(tmp_path / 'lab')!r})\nimport net\n"
        "def predict(frames, cameras):\n    return [frames[0].depth * 0 + net.METRES] * 2\n"
    )
    arm = table("arms", name="mine", entry_point="mine:predict", files=files)
    run_here(folder := locked_study(tmp_path / "study", cohorts=ONE_ROOM, arms=arm), "predict")
    unpinned = [list(json.loads(path.read_text())["unpinned"]) for path in folder.glob("sealed/*.arm-mine.json")]
    assert unpinned == [[] if files else [str(tmp_path / "lab/net.py")]] * 2
    if files:
        (tmp_path / "lab/net.py").write_text("METRES = 3\n")
        amend(folder, "tuned")
        run_here(folder, "predict")
        assert sealed_metres(folder) == 3


def test_a_file_that_an_arm_reads_unlisted_is_reported_and_its_seals_are_not_reused(tmp_path, cli):
    done = cli("study", "run", with_own_arm(tmp_path / "first", files=[]), "--workers", 0)
    assert "1 file(s) that the lock does not pin" in done.out
    assert "w.txt, which the lock does not pin" in (tmp_path / "first/results/report.html").read_text("utf-8")
    second = run_here(with_own_arm(tmp_path / "second", files=[], top='reuse = ["../first"]'))
    assert report_of(second)["reused_seals"] == {"../first": 2}  # the two states, and not the arm's two
