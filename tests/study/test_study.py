"""Studies from the user's side: commands, arms, failures and the report."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from layouts.data_sets import write_arkitscenes
from layouts.nerfstudio import write_nerfstudio
from studies import ARMS, ROOMS, cohort, direct_abs_rel, locked_study, result, run_here, table, write_study

import depthcast as dc
from depthcast.geometry.crop import published_frame
from depthcast.methods.published import depthsplat_checkout, gaussian_state
from depthcast.splat.lift import lift
from depthcast.study.folder import Study
from depthcast.study.locking import lock
from depthcast.study.report import report_of, write_report
from depthcast.support.errors import InputError, UnavailableError
from depthcast.synthetic.capture import GeneratedCapture

FIXTURE = Path(__file__).parents[1] / "fixtures" / "study-v1"
NEXT_TO_ZEROS = np.where(np.arange(2 * 16 * 24).reshape(2, 16, 24) == 0, 2.0, 0)  # its AbsRel is about 1


def test_every_arm_scores_as_fit_and_predict_do(tmp_path, monkeypatch):
    arms = {
        "cache": ({"method": "cache"}, {"method": "cache"}),
        "OFF": ({"action": "OFF"}, {"method": "cache"}),
        "SHORT": ({"action": "SHORT"}, {"method": "ttt", "steps": 1}),
        "FULL": ({"action": "FULL"}, {"method": "ttt", "steps": 2}),
        "ttt": ({"method": "ttt"}, {"method": "ttt", "steps": 2}),
        "core-b": ({"method": "core-b"}, {"method": "core-b", "steps": 2}),
        "CORE_B": ({"fusion": "CORE_B"}, {"method": "core-b", "steps": 2}),
        "auto": ({"method": "auto"}, {"method": "auto"}),
    }
    more = "".join(table("arms", name=name, **arm) for name, (arm, _) in arms.items())
    more += table("arms", name="longer", method="ttt") + "options = { steps = 3 }\n"
    more += table("arms", name="splat", method="splat") + "options = { steps = 2 }\n"
    runs, train = [], gaussian_state.train
    monkeypatch.setattr(gaussian_state, "train", lambda *args, **options: runs.append(1) or train(*args, **options))
    run_here(
        locked_study(tmp_path, more, cohorts=cohort("fit", "fit", count=1) + cohort("confirm", "confirm", count=1))
    )
    assert len(runs) == 8  # one an episode for all the arms that share it, and one for the longer arm
    venue, scores = result(tmp_path)["cohorts"]["confirm"]["venues"].popitem()
    frames = GeneratedCapture(int(venue.removeprefix("generated-")), 31, (24, 16), sensor="lidar")
    fused = {"method": "core-b", "steps": 2, "fusion": tmp_path / "results/fusion_tables.json", "fusion_arm": "KF_BASE"}
    expected = {name: options for name, (_, options) in arms.items()}
    expected |= {"R7": {"method": "reproject"}, "longer": {"method": "ttt", "steps": 3}, "KF": fused}
    expected["splat"] = {"method": "splat", "steps": 2}
    for name, options in expected.items():
        assert scores[name]["all"] == direct_abs_rel(frames, 2, **options), name


def test_captures_are_cropped_and_short_ones_are_named(tmp_path):
    write_nerfstudio(GeneratedCapture(3, 16, (48, 36), sensor="exact"), tmp_path / "scans/long")
    write_nerfstudio(GeneratedCapture(3, 5, (48, 36)), tmp_path / "scans/short")
    source = table("sources", name="rooms", captures="scans", strides=[1])
    arms = table("arms", name="R7", method="reproject")
    study = run_here(locked_study(tmp_path, source=source, cohorts=cohort("all", "describe"), arms=arms))
    frames = [published_frame(frame) for frame in dc.load(tmp_path / "scans/long")]
    assert result(tmp_path)["cohorts"]["all"]["abs_rel"]["R7"]["all"] == direct_abs_rel(frames, 1, method="reproject")
    assert [each["scan"] for each in report_of(study)["skipped"]] == ["short"]


def test_prediction_files_are_sealed_and_failures_are_never_silent(tmp_path, cli):
    locked_study(tmp_path, table("arms", name="own", predictions="own"))
    (tmp_path / "own").mkdir()
    episodes = json.loads((tmp_path / "episodes.json").read_text())["episodes"]
    assert all(set(query) == {"K", "world_from_camera", "width", "height"} for e in episodes for query in e["queries"])
    files = [tmp_path / "own" / f"{episode['id']}.npy" for episode in episodes]
    for file in files[:3]:
        np.save(file, NEXT_TO_ZEROS)
    np.save(files[3], np.zeros((2, 24, 16)))
    np.save(files[4], np.full((2, 16, 24), np.nan))
    refused = cli("study", "run", tmp_path, "--workers", 0)
    assert refused.code == 1 and "3 of 6 episodes failed" in refused.err
    assert all(cause in refused.err for cause in ("shapes", "not finite", "No such file"))
    assert not (tmp_path / "truth").exists()
    np.save(files[0], np.ones((2, 16, 24)))  # too late: it is sealed
    for file in files[3:5]:
        np.save(file, NEXT_TO_ZEROS)
    done = cli("study", "run", tmp_path, "--workers", 0, "--accept-failures")
    assert done.code == 0 and "Predicting 3 episodes" in done.err and "1 episode(s) failed" in done.out
    cohorts = result(tmp_path)["cohorts"]
    assert [each["abs_rel"]["own"]["all"] for each in cohorts.values()] == pytest.approx([1, 1], abs=0.005)
    assert [each["episode"] for each in cohorts["confirm"]["failures"]] == [episodes[5]["id"]]
    assert episodes[5]["id"] + ".npy" in (tmp_path / "results/report.html").read_text("utf-8")


def test_an_installed_entry_point_gets_frames_cameras_and_options(tmp_path, monkeypatch):
    (package := tmp_path / "site" / "walls-1.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Name: walls\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[depthcast.arms]\nwall = installed_wall:predict\n")
    (package.parent / "installed_wall.py").write_text(
        "import numpy\ndef predict(frames, cameras, metres):\n    assert len(frames) == 7\n"
        "    return [numpy.full((camera.height, camera.width), metres) for camera in cameras]\n"
    )
    monkeypatch.syspath_prepend(package.parent)
    arm = table("arms", name="wall", entry_point="wall") + "options = { metres = 2 }\n"
    run_here(folder := locked_study(tmp_path / "study", arm))
    with np.load(min(folder.glob("sealed/*.arm-wall.npz"))) as sealed:
        assert (sealed["0.arm-wall"] == 2).all()


def test_the_split_follows_the_seed(tmp_path):
    def split(name, seed):
        study = Study(locked_study(tmp_path / name, top=f"seed = {seed}"))
        return [venue.id for venues in study.planned.values() for venue in venues]

    assert split("a", 1) == split("b", 1) != split("c", 2)


def cut_down(folder, seeds):
    text = (folder / "protocol.toml").read_text("utf-8")
    for key, value in {"steps": 1, "count": 1, "size": '[24, 16]\nsensor = "lidar"', "seeds": seeds}.items():
        text = re.sub(rf"(?m)^{key} = .*", f"{key} = {value}", text)
    (folder / "protocol.toml").write_text(text, "utf-8")


def test_the_small_protocol_through_every_command(tmp_path, cli):
    folder = tmp_path / "small"
    assert cli("study", "init", folder).code == 0
    assert "already exists" in cli("study", "init", folder).err
    cut_down(folder, [0, 2])
    assert "confirm: 1 venues" in cli("study", "lock", folder).out
    assert "never replaced" in cli("study", "init", folder, "--overwrite").err
    assert "no analysis yet" in cli("study", "report", folder).err
    assert "amendment_1.json" in cli("study", "amend", folder, "--reason", "a remark").out
    assert cli("study", "run", folder, "--workers", 1, "--scheduler", "x").code == 2
    assert "Outcome: " in cli("study", "run", folder, "--workers", 0).out
    assert "Predicting" not in cli("study", "run", folder).err
    assert "same analysis" in cli("study", "verify", folder / "protocol.toml").out
    assert cli("study", "report", folder, "--out", tmp_path / "copy").code == 0
    assert "--overwrite" in cli("study", "report", folder, "--out", tmp_path / "copy").err
    assert "not a study" in cli("study", "run", tmp_path / "absent").err


def test_kfuse_on_generated_venues_with_jepa_and_its_gate(tmp_path, cli):
    pytest.importorskip("torch")
    cli("study", "init", tmp_path, "--template", "kfuse-generated")
    cut_down(tmp_path, [0, 2])
    text = (tmp_path / "protocol.toml").read_text("utf-8").replace("[settings]", "[settings]\ngate = true")
    (tmp_path / "protocol.toml").write_text(text.replace('"real-captures"', '"real-captures"\ncrop = false'), "utf-8")
    assert "real-captures" in cli("study", "lock", tmp_path).err
    write_nerfstudio(GeneratedCapture(3, 16, (24, 16), sensor="lidar"), tmp_path / "real-captures/one")
    assert cli("study", "lock", tmp_path).code == 0
    run_here(tmp_path)
    tables = {each["arm"]: each for each in result(tmp_path, "fusion_tables")["tables"]}
    assert len(tables) == 7 and tables["KF_JEPA"]["jepa_sha256"] == result(tmp_path)["models"]["H-JEPA"]
    assert len(set(tables["KF_JEPA"]["edges"]["LOGP"])) == 3


def test_kfuse_on_a_download_of_arkitscenes(tmp_path, cli):
    pytest.importorskip("torch")
    scans = [("Training", 11), ("Training", 11), ("Training", 12), ("Training", "NA"), ("Training", 381879)]
    scans.append(("Validation", 381879))
    rows = ["video_id,visit_id,fold"]
    for video, (fold, visit) in enumerate(scans, 41000000):
        frames = list(GeneratedCapture(video % 10, 18, (24, 18), sensor="lidar"))
        written = write_arkitscenes(frames, tmp_path / "ARKitScenes", video=str(video))
        (tmp_path / "ARKitScenes/raw" / fold).mkdir(exist_ok=True)
        written.rename(tmp_path / "ARKitScenes/raw" / fold / written.name)
        rows.append(f"{video},{visit},{fold}")
    (tmp_path / "ARKitScenes/raw/metadata.csv").write_text("\n".join(rows))
    cli("study", "init", folder := tmp_path / "kfuse", "--template", "kfuse")
    cut_down(folder, None)
    text = (folder / "protocol.toml").read_text("utf-8")
    text = text.replace('captures = "', 'strides = [1]\ncrop = false\ncaptures = "../')
    (folder / "protocol.toml").write_text(text, "utf-8")
    assert "41000003: Its venue is unknown" in cli("study", "lock", folder).err
    study = run_here(folder)
    used = {venue.id: venue.scan for venues in study.planned.values() for venue in venues}
    assert used == {"11": "41000000", "12": "41000002", "381879": "41000005"}
    assert [len(cohort["venues"]) for cohort in result(folder)["cohorts"].values()] == [1, 1, 1]


def test_the_encoder_gets_the_finer_crop_and_its_checkpoint_and_dinov2_are_locked(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    (checkpoint := tmp_path / "weights").write_bytes(b"stand-in")
    monkeypatch.setenv("DEPTHCAST_DEPTHSPLAT_CHECKPOINT", str(checkpoint))
    record, shapes = {"checkpoint_sha256": hashlib.sha256(b"stand-in").hexdigest()}, set()
    (module := tmp_path / "dinov2/dinov2/hub/backbones.py").parent.mkdir(parents=True)
    module.write_text("# stand-in")
    monkeypatch.setattr(depthsplat_checkout, "find_checkouts", lambda: (None, tmp_path / "dinov2"))
    record["dinov2_source_sha256"] = depthsplat_checkout.dinov2_sha256(tmp_path / "dinov2")

    def encode(views, device):
        shapes.update(view.depth_m.shape for view in views)
        return lift(views[:1]).subset(slice(100)), record

    monkeypatch.setattr("depthcast.methods.published.depthsplat.encode", encode)
    parts = {"cohorts": cohort("all", "describe", count=1), "arms": table("arms", name="OFF", action="OFF")}
    source = 'encoder = "depthsplat"\nlift_scale = 2\n' + ROOMS + "crop = true\n"
    run_here(locked_study(tmp_path, source=source, **parts))
    assert shapes == {(256, 320)} and list(result(tmp_path)["models"].values()) == list(record.values())
    assert "Encoder: <b>depthsplat" in write_report(tmp_path)[1].read_text("utf-8")
    checkpoint.write_bytes(b"another")
    module.write_text("# edited")
    with pytest.raises(dc.DepthcastError, match=r"Changed code or model: .*DINOv2 and of DepthSplat"):
        run_here(tmp_path)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"top": "name ="}, "not valid TOML"),
        ({"top": 'files = [".."]'}, "holds the study"),
        ({"top": 'files = ["absent.pt"]'}, "absent.pt cannot be read"),
        ({"top": "sead = 1"}, "In sead: no such key"),
        ({"arms": ARMS + table("arms", name="../x", method="ttt")}, "In arms #3 name"),
        ({"arms": ARMS + table("arms", name="r7", method="ttt")}, "more than one arm"),
        ({"arms": ARMS + table("arms", name="x")}, "exactly one of"),
        ({"arms": ARMS + table("arms", name="x", entry_point="absent:predict")}, "is not found"),
        ({"arms": ARMS + table("arms", name="x", entry_point="not a name")}, "is not found"),
        ({"arms": ARMS + table("arms", name="x", method="ttt") + "options = { step = 1 }"}, "no option 'step'"),
        ({"arms": ARMS.replace('b = "KF"', 'b = "KG"')}, "no arm named 'KG'"),
        ({"arms": ARMS.replace('["confirm"]', '["fit"]') + table("rules", outcome="X", positive=["P1"])}, "'P1'"),
        ({"cohorts": cohort("confirm", "confirm")}, 'needs a cohort with role = "fit"'),
        ({"cohorts": cohort("fit", "fit", count=6) + cohort("confirm", "confirm", count=3)}, "has 2 left"),
        ({"source": table("sources", name="rooms", captures=".") + "reader = { unit = 1 }"}, "'unit'"),
    ],
)
def test_a_bad_protocol_is_refused_at_the_lock(tmp_path, cli, parts, message):
    refused = cli("study", "lock", write_study(tmp_path, **parts))
    assert refused.code == 1 and message in refused.err


def test_a_protocol_saved_on_windows_locks_as_it_is(tmp_path):
    path = write_study(tmp_path) / "protocol.toml"
    path.write_bytes(saved := b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert lock(tmp_path).protocol.name == "tiny"
    assert (tmp_path / "audit/protocol.locked.toml").read_bytes() == saved


@pytest.mark.parametrize("file", ["protocol.toml", "ledger.jsonl", "audit/journal.jsonl"])
def test_newer_formats_are_refused(tmp_path, cli, file):
    write_study(tmp_path)
    (tmp_path / "audit").mkdir()
    (tmp_path / file).write_text("version = 2\n" if file == "protocol.toml" else '{"version": 2}\n')
    assert re.search(f"{Path(file).name} has format version 2.*Upgrade", cli("study", "lock", tmp_path).err)


def test_the_page_stands_alone_and_keeps_text_as_text(tmp_path):
    shutil.copytree(FIXTURE, folder := tmp_path / "study")
    report, page = write_report(folder, tmp_path / "out", overwrite=False)
    html = page.read_text("utf-8")
    assert "<b>bold</b>" in report["question"] and "<b>bold" not in html and "&lt;b&gt;bold" in html
    assert not re.search(r"<script|<link|src=|href=|url\(", html)
    for heading in ("Arms", "Contrasts", "Differences by venue", "Scores", "Fusion weights", "Costs", "Failures"):
        assert f"<h2>{heading}</h2>" in html
    assert f"{report['analysis']['contrasts'][0]['mean']:+.5f}" in html
    assert "_s" not in json.dumps(report["analysis"]).replace("_sha", "")  # costs are kept apart


def test_a_missing_gpu_stops_the_run_at_once(tmp_path, monkeypatch, cli):
    def no_gpu(*arguments, **options):
        raise UnavailableError("No GPU was found.")

    monkeypatch.setattr(gaussian_state, "train", no_gpu)
    refused = cli("study", "run", locked_study(tmp_path), "--workers", 0)
    assert refused.code == 1 and refused.err.count("No GPU") == 1
    with pytest.raises(InputError, match="no analysis"):
        report_of(Study(tmp_path))
