"""predict, fit and demo, run as a user runs them."""

import gc
import inspect
import json
import subprocess
import sys
import weakref
from dataclasses import replace

import numpy as np
import pytest
from layouts.nerfstudio import write_nerfstudio
from PIL import Image

import depthcast as dc
from depthcast.cli import fit_options
from depthcast.export import run
from depthcast.export.comparison import compare
from depthcast.synthetic.capture import GeneratedCapture

QUICK = ("--method", "reproject")


@pytest.fixture(scope="module")
def room():
    return GeneratedCapture(72, 16, (64, 48), sensor="exact", pace=1.0)


@pytest.fixture(scope="module")
def scan(room, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scan") / "mon scan é"
    write_nerfstudio(room[:], folder)
    return folder


def record_of(out):
    return json.loads((out / "run.json").read_text())


def folder_of(out, position=0):
    return out / record_of(out)["queries"][position]["folder"]


def png(path):
    return np.asarray(Image.open(path))


def wall_camera(x_m=0.0, size=(32, 24)):
    pose = np.eye(4)
    pose[0, 3] = x_m
    K = [[size[0], 0, (size[0] - 1) / 2], [0, size[0], (size[1] - 1) / 2], [0, 0, 1]]
    return dc.Camera(K=K, world_from_camera=pose, width=size[0], height=size[1])


def cameras_file(path, names, pose=((1, 0, 0, 0), (0, -1, 0, 0), (0, 0, -1, 0), (0, 0, 0, 1))):
    frames = [{"file_path": name, "transform_matrix": pose} for name in names]
    path.write_text(json.dumps({"w": 32, "h": 24, "fl_x": 32, "fl_y": 32, "cx": 16, "cy": 12, "frames": frames}))
    return path


def test_help_imports_nothing_heavy():
    program = (
        "import sys\nfrom depthcast.cli import main\n"
        "for command in [], ['predict'], ['demo'], ['fit'], ['export'], ['view']:\n"
        "    try: main([*command, '--help'])\n"
        "    except SystemExit as stop: assert stop.code == 0\n"
        "print('heavy:', sorted({'numpy', 'numba', 'torch', 'matplotlib', 'viser'} & set(sys.modules)))"
    )
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "--observed-only" in printed
    assert printed.endswith("heavy: []\n")


def test_every_setting_of_fit_has_a_flag():
    assert set(fit_options._FLAGS) == set(inspect.signature(dc.fit).parameters) - {"frames", "progress"}


def test_predict_writes_what_the_library_predicts(cli, scan, tmp_path):
    out = tmp_path / "out"
    flags = ("--inputs", "0-4:2,9", "--queries", "6,3", "--method", "core-b", "--steps", 3, "--near-px", 2)
    result = cli("predict", scan, *flags, "--out", out)
    assert result.code == 0
    capture, record = dc.load(scan), record_of(out)
    expected = dc.fit([capture[i] for i in (0, 2, 4, 9)], "core-b", steps=3, near_px=2).predict(capture.camera(6))
    folder = folder_of(out)
    np.testing.assert_array_equal(np.load(folder / "depth.npy"), expected.depth, strict=True)
    assert np.abs(png(folder / "depth.png") - 1000.0 * expected.depth).max() < 0.501
    np.testing.assert_array_equal(png(folder / "observed.png"), 255 * expected.observed)
    np.testing.assert_array_equal(png(folder / "near7.png"), 255 * expected.layers["NEAR7"])
    assert png(folder / "preview.png").shape[1] > 1000
    assert not (folder / "uncertainty.npy").exists()

    truth_m = capture.depth(6)
    absrel = np.mean((np.abs(expected.depth - truth_m) / truth_m)[truth_m > 0])
    assert record["queries"][0]["score"]["absrel"] == pytest.approx(absrel, rel=1e-5)
    assert f"{absrel:.4f}" in result.out
    assert [query["index"] for query in record["queries"]] == [6, 3]
    assert (record["format_version"], record["version"], record["settings"]["steps"]) == (1, dc.__version__, 3)
    assert record["fits"][0]["inputs"] == [0, 2, 4, 9] and record["costs"]["fit_s"] > 0
    assert {path.relative_to(out).as_posix() for path in out.rglob("*.*")} == {"run.json", *record["files"]}


def test_the_default_method_writes_its_uncertainty_and_interval(cli, scan, tmp_path):
    assert cli("predict", scan, "--inputs", "2,9", "--queries", 6, "--out", tmp_path / "out").code == 0
    capture, folder = dc.load(scan), folder_of(tmp_path / "out")
    expected = dc.fit([capture[2], capture[9]]).predict(capture.camera(6))
    low_m, high_m = np.load(folder / "depth_low.npy"), np.load(folder / "depth_high.npy")
    np.testing.assert_array_equal(np.load(folder / "uncertainty.npy"), expected.uncertainty)
    np.testing.assert_array_equal((low_m, high_m), expected.interval(0.9))
    truth_m = capture.depth(6)
    inside = ((low_m <= truth_m) & (truth_m <= high_m))[truth_m > 0].mean()
    assert record_of(tmp_path / "out")["queries"][0]["score"]["interval_coverage"] == pytest.approx(inside, abs=1e-3)


def test_observed_only_zeroes_exactly_the_filled_pixels(cli, scan, tmp_path):
    cli("predict", scan, "--inputs", 0, "--queries", 8, *QUICK, "--observed-only", "--out", tmp_path / "out")
    folder = folder_of(tmp_path / "out")
    observed = png(folder / "observed.png") > 0
    assert 0.05 < observed.mean() < 0.95
    np.testing.assert_array_equal(np.load(folder / "depth.npy") > 0, observed)
    np.testing.assert_array_equal(png(folder / "depth.png") > 0, observed)


def test_depths_of_2_m_and_70_m_are_exact_and_do_not_wrap(cli, tmp_path):
    depth_m = np.full((24, 32), 2, np.float32)
    depth_m[:, 16:] = 70
    dc.fit([dc.Frame(camera=wall_camera(), depth=depth_m)], "reproject").save(tmp_path / "a.depthcast")
    cameras = cameras_file(tmp_path / "cameras.json", ["far.png"])
    result = cli("predict", tmp_path / "a.depthcast", "--cameras", cameras, "--out", tmp_path / "out")
    np.testing.assert_array_equal(np.load(tmp_path / "out/far/depth.npy"), depth_m)
    np.testing.assert_array_equal(png(tmp_path / "out/far/depth.png"), np.where(depth_m == 2, 2000, 0))
    assert "does not fit in depth.png" in result.err
    assert record_of(tmp_path / "out")["queries"][0]["pixels_too_far_for_png"] == 24 * 16


def test_a_path_never_uses_a_querys_own_frame_and_holds_one_scene_at_a_time(cli, scan, tmp_path, monkeypatch):
    scenes = []

    def watched_fit(*arguments, **keywords):
        gc.collect()
        assert all(earlier() is None for earlier in scenes)
        scene = dc.fit(*arguments, **keywords)
        scenes.append(weakref.ref(scene))
        return scene

    monkeypatch.setattr(run, "fit", watched_fit)
    flags = ("--queries", "0-15:3", "--input-count", 3, "--no-preview", *QUICK)
    assert cli("predict", scan, *flags, "--out", tmp_path / "out").code == 0
    record = record_of(tmp_path / "out")
    assert len(scenes) > 1 and [query["index"] for query in record["queries"]] == [0, 3, 6, 9, 12, 15]
    for query in record["queries"]:
        inputs = record["fits"][query["fit"]]["inputs"]
        assert len(inputs) == 3 and query["index"] not in inputs
        assert query["score"]["absrel"] < 0.1
    assert not list(tmp_path.rglob("preview.png"))


def test_a_query_among_the_inputs_is_warned_of(cli, scan, tmp_path):
    result = cli("predict", scan, "--inputs", "1-3", "--queries", "3,4", *QUICK, "--out", tmp_path / "out")
    assert result.code == 0 and "share frame 3." in result.err
    assert any("share frame 3." in warning for warning in record_of(tmp_path / "out")["warnings"])


def test_size_color_predicts_at_the_colour_camera(cli, room, tmp_path):
    frames = [replace(frame, color=frame.color.repeat(3, 0).repeat(3, 1)) for frame in room[:4]]
    write_nerfstudio(frames, tmp_path / "scan")
    cli("predict", tmp_path / "scan", "--queries", 2, "--size", "color", *QUICK, "--out", tmp_path / "out")
    query = record_of(tmp_path / "out")["queries"][0]
    assert np.load(folder_of(tmp_path / "out") / "depth.npy").shape == (144, 192)
    assert query["camera"]["K"][0][2] == pytest.approx(3 * room.camera(2).K[0, 2] + 1)
    assert query["score"]["pixels"] == np.count_nonzero(frames[2].depth)


def test_truth_from_another_camera_is_scored_where_it_falls():
    """A wall at 2 m, seen by a truth camera 8 px to the side. The prediction is 10% off in its right half."""
    depth_m = np.full((24, 32), 2, np.float32)
    predicted_m = np.where(np.arange(32) < 16, depth_m, 1.1 * depth_m)
    prediction = dc.Prediction(depth=predicted_m, observed=predicted_m == 2, color=np.zeros((24, 32, 3)), layers={})
    score = compare(prediction, wall_camera(), dc.Frame(camera=wall_camera(0.5), depth=depth_m)).score
    assert score["pixels"] == 24 * 24
    assert (score["absrel"], score["absrel_observed"], score["absrel_filled"]) == pytest.approx((0.2 / 3, 0, 0.1))


def test_camera_names_become_plain_distinct_folders(cli, scan, tmp_path):
    names = ["../../up.png", "a/[b]$x_{$.png", "Same.png", "same.png", "run.json.png"]
    cameras = cameras_file(tmp_path / "cameras.json", names)
    assert cli("predict", scan, "--inputs", 0, "--cameras", cameras, *QUICK, "--out", tmp_path / "out").code == 0
    folders = [query["folder"] for query in record_of(tmp_path / "out")["queries"]]
    assert len({folder.lower() for folder in folders}) == 5
    assert sorted(path.parent.name for path in tmp_path.glob("out/*/depth.npy")) == sorted(folders)


def test_a_saved_scene_predicts_as_its_capture_does(cli, scan, tmp_path):
    flags = ("--inputs", "0,5,9", "--method", "ttt", "--steps", 2)
    assert cli("fit", scan, *flags, "--out", tmp_path / "room.scene").code == 0
    where = ("--cameras", scan / "transforms.json", "--no-preview")
    assert cli("predict", tmp_path / "room.scene", *where, "--out", tmp_path / "a").code == 0
    assert cli("predict", scan, *flags, *where, "--out", tmp_path / "b").code == 0
    np.testing.assert_array_equal(*(np.load(folder_of(tmp_path / out, 7) / "depth.npy") for out in "ab"))

    refused = cli("predict", tmp_path / "room.scene", *where, "--steps", 5, "--out", tmp_path / "c")
    assert refused.code == 2 and "fitted already" in refused.err
    assert "pass --overwrite" in cli("fit", scan, "--out", tmp_path / "room.scene").err
    assert cli("fit", scan, *QUICK, "--input-count", 4, "--out", tmp_path / "room.scene", "--overwrite").code == 0
    assert len(dc.load_scene(tmp_path / "room.scene").info["frames"]) == 4


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        ((), 2, "exactly one"),
        (("--queries", "1", "--cameras", "a.json"), 2, "exactly one"),
        (("--queries", "9-5"), 2, "rising range"),
        (("--queries", "1,,2"), 2, "not a frame index"),
        (("--queries", "1", "--size", "big"), 2, "WIDTHxHEIGHT"),
        (("--queries", "1", "--method", "best"), 2, "core-b"),
        (("--queries", "1", "--inputs", "2", "--input-count", "3"), 2, "Leave one out"),
        (("--queries", "0-99999999999"), 1, "has frames 0 to 15"),
        (("--queries", "1", "--inputs", "16"), 1, "--inputs names frame 16"),
        (("--queries", "1", "--size", "90000x90000"), 1, "past the limit"),
        (("--queries", "1", "--steps", "-1"), 1, "steps"),
        (("--cameras", "absent.json"), 1, "absent.json"),
    ],
)
def test_bad_arguments_are_explained_and_leave_nothing(cli, scan, tmp_path, flags, code, message):
    result = cli("predict", scan, *flags, "--out", tmp_path / "out")
    assert result.code == code and message in result.err
    assert not list(tmp_path.iterdir())


def test_the_demo_is_scored_against_exact_truth_and_leaves_a_capture(cli, tmp_path):
    out = tmp_path / "demo"
    assert "against exact depth" in cli("demo", "--depth-only", *QUICK, "--out", out).out
    record = record_of(out)
    query, inputs = record["queries"][0], record["fits"][0]["inputs"]
    assert query["index"] not in inputs
    room, depth_m = GeneratedCapture(**record["room"]), np.load(folder_of(out) / "depth.npy")
    truth_m = room.truth(room.camera(query["index"])).depth
    assert query["score"]["absrel"] == pytest.approx(np.mean(np.abs(depth_m - truth_m) / truth_m), rel=1e-3)
    assert np.abs(room[query["index"]].depth - truth_m).mean() > 1e-3  # the sensor is noisy

    flags = ("--inputs", ",".join(map(str, inputs)), "--queries", query["index"], "--no-preview", *QUICK)
    assert cli("predict", out / "capture", *flags, "--out", tmp_path / "again").code == 0
    np.testing.assert_array_equal(np.load(folder_of(tmp_path / "again") / "depth.npy"), depth_m)


@pytest.mark.parametrize("capture", ["scenes/chair", "native/3d-scanner-app"])
def test_real_captures(cli, real_data, tmp_path, capture):
    flags = ("--queries", 2, "--input-count", 3, "--method", "core-b", "--steps", 2)
    assert cli("predict", real_data / capture, *flags, "--out", tmp_path / "out").code == 0
    assert record_of(tmp_path / "out")["score"]["absrel"] < 0.05
