"""A user's function is given its inputs, reaches no truth, and stays the same in all of its seals."""

import json
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from layouts.nerfstudio import write_nerfstudio
from studies import cohort, locked_study, run_here, table

from depthcast.study import memory
from depthcast.study.folder import Study
from depthcast.study.locking import amend
from depthcast.study.noise_floor import floor_of
from depthcast.study.records import IntegrityError
from depthcast.study.report import report_of
from depthcast.support.errors import InputError
from depthcast.synthetic.capture import GeneratedCapture

MINE = table("arms", name="mine", entry_point="mine:predict")
ONE = cohort("all", "describe", count=1)
HEAD = "import contextlib, os, pathlib, subprocess, numpy\nroot = pathlib.Path(__file__).parents[1]\n"


@pytest.fixture(scope="module")
def frames():
    return GeneratedCapture(0, 16, (32, 24), sensor="lidar")[:]


def study_of(root, body, name="study", arms=MINE, cohorts=ONE, captures=None, **parts):
    (root / name).mkdir()
    lines = "".join(f"    {line}\n" for line in body.strip().splitlines())
    (root / name / "mine.py").write_text(f"{HEAD}def predict(frames, cameras):\n{lines}")
    if captures:
        parts["source"] = table("sources", name="rooms", captures=captures, strides=[1], crop=False)
    return locked_study(root / name, cohorts=cohorts, arms=arms, **parts)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot confine a process")
def test_no_library_or_program_reads_the_capture_even_through_links(frames, tmp_path):
    scan = write_nerfstudio(frames, tmp_path / "store/a")
    (tmp_path / "scans").mkdir()
    (tmp_path / "scans/a").symlink_to(scan)
    (scan / "depth/00015.png").rename(tmp_path / "annex.png")
    (scan / "depth/00015.png").symlink_to(tmp_path / "annex.png")
    shutil.copy(scan / "depth/00000.png", tmp_path / "weights.png")
    body = """
import cv2, tempfile
for name in ("scans/a/depth/00014.png", "store/a/depth/00013.png", "annex.png", "weights.png"):
    read = cv2.imread(str(root / name)) is not None, not subprocess.run(["cat", root / name], stdout=-3).returncode
    assert read == (name == "weights.png",) * 2, name
with tempfile.TemporaryDirectory() as folder:
    numpy.save(folder + "/d.npy", frames[0].depth)
    os.rename(folder + "/d.npy", root / "study/d.npy")
return [numpy.load(root / "study/d.npy")] * 2
"""
    report = report_of(run_here(study_of(tmp_path, body, captures="../scans")))
    assert report["unconfined_arms"] == []


@pytest.mark.parametrize("zipped", [False, True])
def test_an_attempt_through_python_stops_the_run_though_the_arm_hides_it(frames, tmp_path, zipped):
    scan = write_nerfstudio(frames, tmp_path / ("plain" if zipped else "scans") / "a")
    file = shutil.make_archive(tmp_path / "scans/a", "zip", scan) if zipped else str(scan / "color/00014.png")
    body = f"with contextlib.suppress(OSError):\n    open({file!r})\nreturn [frames[0].depth] * 2"
    with pytest.raises(IntegrityError, match=r"Capture opened: .* tried to read .*(a\.zip|00014\.png)"):
        run_here(folder := study_of(tmp_path, body, captures="../scans"))
    assert not list(folder.glob("sealed/*")) and Study(folder).journal.all("refusal")


@pytest.mark.parametrize(
    ("gains", "where"), [([1, 1], "a query of a"), ([1, 1.2], "a query of a"), ([1.004] * 2, "4 queries")]
)
def test_a_score_under_the_sensors_noise_is_refused(frames, tmp_path, gains, where):
    write_nerfstudio(frames, tmp_path / "scans/a")
    folder = study_of(tmp_path, "pass", arms=table("arms", name="far", predictions="far"), captures="../scans")
    (folder / "far").mkdir()
    for episode in ("a.0", "a.1"):
        np.save(
            folder / f"far/{episode}.npy",
            [frames[query].depth * gain for query, gain in zip((14, 15), gains, strict=True)],
        )
    with pytest.raises(IntegrityError, match=f"Under the sensor's noise: the arm far .* on {where}"):
        run_here(folder)
    assert not (folder / "results/analysis.json").exists()


@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_perfect_method_stays_above_the_floor(noise):
    rng, plane_m = np.random.default_rng(0), 1 / np.linspace(0.3, 0.6, 60) * np.ones((40, 1))
    truth_m, seen_m = plane_m * (1 + rng.normal(0, noise, (2, 40, 60)))
    floor = floor_of({"R7": seen_m, "NEAR7": plane_m > 0}, truth_m)
    assert max(floor) < np.abs(plane_m / truth_m - 1).mean() and (min(floor) > 0) == bool(noise)


BY_PYTHON = "float((root / 'gain').read_text())"
BY_ANOTHER = "float(subprocess.check_output(['cat', root / 'gain']))"


@pytest.mark.parametrize(("read", "cause"), [(BY_PYTHON, "gain, which mine reads unlisted"), (BY_ANOTHER, "otherwise")])
def test_an_unlisted_file_that_changes_during_a_run_is_refused(tmp_path, read, cause):
    (tmp_path / "gain").write_text("1")
    change = "subprocess.run(['sh', '-c', 'echo $(($(cat gain) > 1 ? 3 : 2)) > gain'], cwd=root)"
    folder = study_of(tmp_path, f"{change}\nreturn [frames[0].depth * {read}] * 2")
    with pytest.raises(IntegrityError, match=f"Changed arm: .*{cause}.*study amend"):
        run_here(folder)
    assert not (folder / "truth").exists()
    amend(folder, "another gain")
    report = report_of(run_here(folder))
    assert report["analysis"]["cohorts"]["all"]["abs_rel"]["mine"]["all"] > 1.5 and len(report["refusals"]) == 1


def test_seals_are_reused_until_an_unlisted_file_changes(tmp_path):
    (tmp_path / "gain").write_text("1")
    body, top = f"return [frames[0].depth * {BY_ANOTHER}] * 2", 'reuse = ["../study"]'
    run_here(study_of(tmp_path, body), "predict")
    assert report_of(run_here(study_of(tmp_path, body, "same", top=top)))["reused_seals"] == {"../study": 4}
    (tmp_path / "gain").write_text("2")
    with pytest.raises(IntegrityError, match=r"Changed arm: .* as reused from \.\./study"):
        run_here(study_of(tmp_path, body, "stale", top=top))


def test_a_random_arm_is_not_taken_for_a_changed_one(tmp_path):
    run_here(study_of(tmp_path, "return [frames[0].depth * numpy.random.uniform(1, 2, (16, 24))] * 2"), "predict")
    assert Study(tmp_path / "study").journal.all("seal")


def test_an_arm_that_dies_fails_its_episode_and_not_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr("depthcast.study.own_arms.ATTEMPTS", 1)
    with pytest.raises(InputError, match=r"(?s)2 of 2 episodes failed.*ended with the code 9"):
        run_here(study_of(tmp_path, "os._exit(9)"))


def test_each_arm_has_its_own_costs(tmp_path):
    (tmp_path / "lean.py").write_text("def predict(frames, cameras):\n    return [frames[0].depth] * 2\n")
    arms = (
        MINE + table("arms", name="lean", entry_point="../lean.py:predict") + table("arms", name="KF", fusion="GEO_U")
    )
    body = "global held\nheld = numpy.ones(150 * 2**20, 'u1')\nreturn [frames[0].depth] * 2"
    run_here(study_of(tmp_path, body, arms=arms, cohorts=cohort("all", "fit", count=1)))
    costs = {(each["product"], each["cost"]): each for each in report_of(Study(tmp_path / "study"))["costs"]}
    peaks = {product: each["median"] for (product, cost), each in costs.items() if cost == "peak_memory_mb"}
    assert peaks["arm-mine"] > peaks["arm-lean"] + 140 and peaks["arm-lean"] < 150
    assert json.loads(max(tmp_path.glob("study/sealed/*.state.json")).read_text())["costs"]["peak_memory_mb"] < 30
    assert costs["arm-KF", "fusion_s"]["episodes"] == 2 and costs["arm-KF", "fusion_s"]["median"] > 0


def test_memory_is_what_the_work_adds_here_and_on_the_gpu(monkeypatch):
    pynvml = pytest.importorskip("pynvml")
    users = [SimpleNamespace(pid=pid, usedGpuMemory=2**30) for pid in (memory.os.getpid(), -1)]
    driver = {"Init": None, "DeviceGetCount": 1, "DeviceGetHandleByIndex": 0, "DeviceGetComputeRunningProcesses": users}
    for name, answer in driver.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", lambda *_, answer=answer: answer)
    monkeypatch.delitem(sys.modules, "depthcast.splat.cuda.engine", raising=False)
    with memory.peak_memory(costs := {}, on_gpu=True):
        held = np.ones(60 * 2**20, np.uint8)
        users[0].usedGpuMemory += 5 * held.size
    assert costs == {"peak_memory_mb": pytest.approx(60, abs=10), "peak_gpu_memory_mb": 300}
