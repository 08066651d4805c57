"""Seals, reuse and the ledger know data by its content, and the lock pins all that an arm is made of."""

import json
import os
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from layouts.nerfstudio import write_nerfstudio
from PIL import Image
from studies import cohort, locked_study, run_here, table, write_study

from depthcast.study.folder import Study
from depthcast.study.locking import amend
from depthcast.study.records import IntegrityError
from depthcast.study.report import report_of
from depthcast.study.report_text import cautions
from depthcast.study.venue_table import read_venue_table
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


def test_a_seal_is_reused_only_for_the_same_pixels(scan, tmp_path):
    run_here(on_scans(tmp_path / "first"), "predict")
    # Frame 1 is an input of one episode, and frame 0 of both.
    for changed, reused in ((None, 2), ("depth/00001.png", 1), ("color/00000.png", 0)):
        if changed:
            deepen(scan / changed)
        run_here(later := on_scans(tmp_path / f"later-{reused}", top='reuse = ["../first"]'), "predict")
        assert sum("reused_from" in path.read_text() for path in later.glob("sealed/*.json")) == reused


@pytest.mark.parametrize(("image", "refusal"), [("00005", IntegrityError), ("00014", InputError)])
def test_an_input_or_a_truth_that_changes_after_the_lock_is_refused(scan, tmp_path, image, refusal):
    folder = on_scans(tmp_path / "study")
    deepen(scan / f"depth/{image}.png")
    with pytest.raises(refusal, match="Changed data"):
        run_here(folder)
    assert not list(folder.glob("truth/*"))


@pytest.mark.parametrize(("role", "refusal"), [("describe", "Spent cohort"), ("protected", "Protected cohort")])
def test_the_ledger_knows_a_scan_in_disguise_and_takes_no_other_for_it(scan, frames, tmp_path, role, refusal):
    run_here(on_scans(tmp_path / "first", role))
    shutil.copytree(scan, tmp_path / "renamed/b")
    write_nerfstudio(frames[2:], tmp_path / "trimmed/b")
    shutil.make_archive(tmp_path / "zipped/b", "zip", scan)
    disguises = [
        {"captures": "../data", "pattern": "*/*"},
        {"captures": "../renamed"},
        {"captures": "../renamed", "more": "reader = { depth_unit = 0.002 }\n"},
        {"captures": "../trimmed"},
        {"captures": "../zipped"},  # which only its decoded depth gives away
    ]
    for options in disguises[: -1 if role == "protected" else None]:
        with pytest.raises(IntegrityError, match=refusal):
            on_scans(tmp_path / "second", "confirm", **options)
    write_nerfstudio(GeneratedCapture(1, 16, (24, 16), sensor="lidar"), tmp_path / "others/deeper/a")
    assert (
        Study(on_scans(tmp_path / "second", "confirm", "../others", pattern="*/*")).planned["all"][0].id == "deeper/a"
    )


def test_a_ledger_with_names_alone_knows_a_scan_by_another_path(scan, tmp_path):
    entry = {"version": 1, "study_id": "0", "study": "old", "cohort": "c", "role": "confirm", "action": "read"}
    (tmp_path / "ledger.jsonl").write_text(json.dumps(entry | {"venues": ["a"], "scans": ["a"]}) + "\n")
    with pytest.raises(IntegrityError, match="Spent cohort"):
        on_scans(tmp_path / "second", "confirm", "../data", pattern="*/*")


def in_a_project(folder, captures, role="confirm", ledger="ledger.jsonl", **source):
    """As the template `own` has it, with a ledger inside the study."""
    source = table("sources", name="rooms", captures=str(captures), strides=[1], crop=False, **source)
    return locked_study(folder, source=source, cohorts=cohort("all", role), arms=R7, ledger=ledger)


def test_real_captures_share_the_users_ledger_by_their_pixels(scan, tmp_path):
    run_here(in_a_project(tmp_path / "one/study", scan.parent))
    with pytest.raises(IntegrityError, match="Spent cohort"):
        in_a_project(tmp_path / "two/study", scan.parent)
    write_nerfstudio(GeneratedCapture(1, 16, (24, 16), sensor="lidar"), tmp_path / "namesakes/a")
    in_a_project(tmp_path / "three/study", tmp_path / "namesakes")
    chosen = run_here(in_a_project(tmp_path / "four/study", scan.parent, ledger="../lab.jsonl"))
    assert "whose truth another study had read" in " ".join(cautions(report_of(chosen)))


@pytest.mark.parametrize(
    "saved",
    [
        b"scan,venue\na,hall\nb,hall\n",
        b'\xef\xbb\xbfVenue;Scan;note\r\nhall; a/ ;"first; dark"\r\n\r\nhall;.\\b;\r\n;;\r\n',
        "scan\tvenue\na\thall\nb\thall".encode("utf-16"),
    ],
)
def test_rescans_of_one_room_count_once(scan, tmp_path, saved):
    write_nerfstudio(GeneratedCapture(0, 16, (24, 16), sensor="exact"), scan.with_name("b"))
    scan.with_name("venues.csv").write_bytes(saved)
    study = Study(in_a_project(tmp_path / "study", scan.parent, "protected", venues="../data/scans/venues.csv"))
    assert [venue.id for venue in study.planned["all"]] == ["hall"] and not study.records[0]["skipped"]
    with pytest.raises(IntegrityError, match="Protected cohort"):
        in_a_project(tmp_path / "second", scan.parent, pattern="b")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,hall", "lacks the columns"),
        ("", "lacks the columns"),
        ("scan,venue\nA,hall", "not among the captures"),
        ("scan,venue\na,hall\na,den", "two venues"),
        ("scan,venue\na", "no venue"),
        ("scan,venue\na,hall\nb,Hall", "Spell them alike"),
    ],
)
def test_a_doubtful_table_of_venues_is_refused(tmp_path, text, cause):
    (tmp_path / "venues.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_venue_table(tmp_path / "venues.csv", {"a", "b"})


def test_the_lock_says_what_it_passes_over_and_that_scans_may_be_rescans(scan, frames, tmp_path, cli):
    blind = [replace(frame, depth=frame.depth * (index > 13)) for index, frame in enumerate(frames)]
    write_nerfstudio(blind, scan.with_name("blind"))
    source = table("sources", name="rooms", captures="data/scans", strides=[1])
    said = cli("study", "lock", write_study(tmp_path, source=source, cohorts=cohort("all", "confirm"), arms=R7))
    assert "all: 1 venues" in said.out and "blind: No input of its episode 0" in said.err and "venues.csv" in said.err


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


def test_a_helper_or_weights_edited_after_the_lock_need_an_amendment_and_then_take_effect(tmp_path):
    run_here(with_own_arm(tmp_path), "predict")
    (tmp_path / "plots.py").write_text("# no arm imports this\n")
    run_here(tmp_path, "predict")

    def edit(name, text):
        before = (path := tmp_path / name).stat()
        path.write_text(text)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    names = ["further.py", "parts/deep/gain.py", "weights/w.txt", "shared.txt", "table.txt"]
    for name in names:
        edit(name, ARM[name].replace("0.1", "0.9"))
        with pytest.raises(
            IntegrityError, match=f"Changed code or model: .*{name.removesuffix('/w.txt')}.*study amend"
        ):
            run_here(tmp_path)
        edit(name, ARM[name])
    for name in names:
        edit(name, ARM[name].replace("0.1", "0.9"))
    assert sealed_metres(tmp_path) == 0.5
    amend(tmp_path, "tuned")
    report = report_of(run_here(tmp_path))
    assert sealed_metres(tmp_path) == 4.5 and len(report["amendments"][0]["changed"]) == 5
    assert report["unpinned_files"] == []
    with zipfile.ZipFile(tmp_path / "audit/source_00.zip") as locked:
        assert {name: locked.read(name).decode() for name in locked.namelist()} == {
            f"mine/{name}": text for name, text in ARM.items() if name.endswith(".py")
        }
    edit("helper.py", "METRES = 1\n")
    with pytest.raises(IntegrityError, match=r"no amendment can record that. Restore it \(.*source_01.zip"):
        run_here(tmp_path)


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
