"""depthcast clean, run as a user runs it. The data set is read by nerfstudio's conventions, not by our reader."""

import io
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from analytic import camera_at, plane_depth
from layouts.nerfstudio import write_nerfstudio
from PIL import Image
from ply_files import ply_vertices

import depthcast as dc
from depthcast.export import clean_folder
from depthcast.export.clean_frame import cleaned_frame
from depthcast.geometry.camera import resized_camera
from depthcast.methods.clean.model import CleanModel

NORMAL = np.array([0.5, 0.2, 1])  # of the plane NORMAL · x = 2


def write_scan(folder, shift_m=(0, 0, 0), unit=1):
    frames = []
    for number in range(4):
        camera = camera_at((0.2 * number, 0.05 * number, 0.1 * number), (0, -0.1 * number, 0.1), (32, 24))
        color = np.random.default_rng(number).integers(90, 140, (96, 128, 3), np.uint8)
        pose = camera.world_from_camera.copy()
        pose[:3, 3] += shift_m
        frames.append(
            dc.Frame(camera=replace(camera, world_from_camera=pose), depth=unit * plane_depth(camera), color=color)
        )
    write_nerfstudio(frames, folder)
    return folder


@pytest.fixture
def scan(tmp_path):
    return write_scan(tmp_path / "mon scan é")


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("shift_m", [(0, 0, 0), (500_000, 4_000_000, 0)])
def test_the_data_set_holds_the_photos_and_the_true_surface(cli, tmp_path, shift_m):
    scan, out = write_scan(tmp_path / "scan", shift_m), tmp_path / "out"
    result = cli("clean", scan, "--out", out)
    assert result.code == 0 and "4 frames" in result.out and "Cleaning" in result.err
    meta, given = (json.loads((folder / "transforms.json").read_text()) for folder in (out, scan))
    offset_m = np.subtract(meta.get("origin_m", (0, 0, 0)), shift_m)
    for entry, original in zip(meta["frames"], given["frames"], strict=True):
        assert (out / entry["file_path"]).read_bytes() == (scan / original["file_path"]).read_bytes()
        keys = ("depth_file_path", "depth_mask_path", "depth_error_path", "normal_file_path")
        depth_mm, mask, error, normals = (np.asarray(Image.open(out / entry[key])) for key in keys)
        assert depth_mm.shape == mask.shape == error.shape == normals.shape[:2] == (entry["h"], entry["w"]) == (96, 128)
        v, u = np.indices(depth_mm.shape) + 0.5
        rays = np.stack([(u - entry["cx"]) / entry["fl_x"], (entry["cy"] - v) / entry["fl_y"], -1 + 0 * u], -1)
        pose = np.float32(entry["transform_matrix"])
        points_m = (rays * depth_mm[..., None] / 1000) @ pose[:3, :3].T + pose[:3, 3] + offset_m
        assert np.abs(points_m @ NORMAL - 2).mean() < 0.004
        assert (mask == 255).all() and 5 < np.median(error) < 300
        in_world = ((normals / 127.5 - 1) * (1, -1, -1)) @ pose[:3, :3].T
        assert np.median(in_world @ -NORMAL) / np.linalg.norm(NORMAL) > 0.99
    cloud = ply_vertices(out / meta["ply_file_path"])
    points_m = np.float32([cloud[axis] for axis in "xyz"]).T + offset_m
    assert len(points_m) > 10_000 and np.abs(points_m @ NORMAL - 2).mean() < 0.004 and 90 <= cloud["red"].min() < 100


def test_a_stopped_run_resumes_to_the_same_files(cli, scan, tmp_path, monkeypatch):
    assert cli("clean", scan, "--out", tmp_path / "whole").code == 0
    write_bytes = clean_folder.write_bytes

    def dies_in_the_third_frame(path, data):
        if path.match("errors/000002.png"):
            raise SystemExit(137)
        write_bytes(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(clean_folder, "write_bytes", dies_in_the_third_frame)
        assert cli("clean", scan, "--out", tmp_path / "parts").code == 137
    assert not (tmp_path / "parts" / "transforms.json").exists()
    (tmp_path / "parts" / "depth" / ".0123456789ab.partial").write_bytes(b"half")
    assert "2 of them from an earlier run" in cli("clean", scan, "--out", tmp_path / "parts").out
    assert contents(tmp_path / "parts") == contents(tmp_path / "whole")


def test_nothing_is_replaced_unasked(cli, scan, tmp_path):
    out = tmp_path / "out"
    assert cli("clean", scan, "--out", out).code == 0
    (out / "images" / "notes.txt").write_text("mine")
    before = contents(out)
    assert "4 of them from an earlier run" in cli("clean", scan, "--out", out).out
    assert "differs in: --every" in cli("clean", scan, "--out", out, "--every", 3).err
    assert "differs in: the capture's frames" in cli("clean", write_scan(tmp_path / "b", (1, 0, 0)), "--out", out).err
    assert "holds the capture" in cli("clean", out, "--out", out, "--overwrite").err
    assert "not even --overwrite" in cli("clean", scan, "--out", tmp_path / "b", "--overwrite").err
    assert contents(out) == before
    assert cli("clean", scan, "--out", out, "--every", 3, "--max-error", 1e-6, "--overwrite").code == 0
    assert sorted(path.stem for path in (out / "images").iterdir()) == ["000000", "000003", "notes"]
    assert not np.asarray(Image.open(out / "depth" / "000003.png")).any()


def test_only_recorded_files_are_deleted_and_never_an_input(cli, scan, tmp_path):
    out, sub, flags = tmp_path / "out" / "set", tmp_path / "sub", ("--every", 2, "--overwrite")
    assert cli("clean", scan, "--out", out, *flags).code == 0
    assert not (out / "masks").exists()  # Brush would take them for masks of the photos
    shutil.copytree(out, sub, copy_function=os.symlink)
    (other := tmp_path / "set").symlink_to(scan)
    mine = [out / "images" / name for name in ("20240101.jpg", "000001.png", "000001.jpg", "000077.png")]
    for path in mine:
        path.write_text("mine")
    before = contents(out)
    assert "holds files of the capture" in cli("clean", sub, "--out", out, *flags).err
    assert "holds files of the capture" in cli("clean", other, sub, "--out", out.parent, *flags).err
    assert contents(out) == before
    assert cli("clean", scan, "--out", out, *flags).code == 0
    assert contents(out) == before
    assert "was not written by depthcast" in cli("clean", scan, "--out", out, "--overwrite").err
    assert all(path.read_text() == "mine" for path in mine)


def test_a_second_run_on_the_folder_is_refused(cli, scan, tmp_path):
    with clean_folder.held(tmp_path / "out"):
        assert "Another depthcast command" in cli("clean", scan, "--out", tmp_path / "out", "--overwrite").err


def test_what_was_deleted_is_restored_and_what_was_edited_stays(cli, scan, tmp_path):
    command = ("clean", scan, "--out", out := tmp_path / "out", "--every", 2)
    assert cli(*command).code == 0
    (out / "observed/000002.png").write_text("edited")
    before = contents(out)
    shutil.rmtree(out / "depth")
    assert cli(*command).code == 0 and contents(out) == before
    (out / "errors/000002.png").unlink()
    assert "1 of them from an earlier run" in cli(*command).out
    (out / "transforms.json").unlink()
    assert cli(*command).code == 0 and contents(out) == before


@pytest.fixture
def version_1(tmp_path, monkeypatch):
    """What 0.2.0 wrote, with the files' times as they were then."""
    monkeypatch.chdir(folder := shutil.copytree(Path(__file__).parents[1] / "fixtures/clean-v1", tmp_path / "v1"))
    for path in folder.rglob("*"):
        os.utime(path, (1e9, 1e9))
    return folder


def test_a_finished_data_set_of_format_1_opens_is_restored_and_is_replaced(cli, version_1):
    command, before = ("clean", "capture", "--out", "finished"), contents(out := version_1 / "finished")
    assert [frame.depth.shape for frame in dc.load(out)] == [(24, 32)] * 3
    assert "3 of them from an earlier run" in cli(*command).out and contents(out) == before
    shutil.rmtree(out / "masks")
    rewrite_record(out, version="0.2.0", model="another")
    assert "differs in: the model" in cli(*command).err
    rewrite_record(out, version="0.2.0", model=CleanModel.load().sha256)
    assert cli(*command).code == 0 and contents(out).keys() == before.keys()
    (out / "images/000009.png").write_text("mine")
    assert cli(*command, "--every", 3, "--overwrite").code == 0
    assert sorted(path.stem for path in (out / "images").iterdir()) == ["000000", "000009"]
    assert not (out / "masks").exists()
    (out / "clean.json").write_text(json.dumps({"format": "depthcast-clean", "format_version": 3}))
    assert "Upgrade depthcast" in cli(*command, "--overwrite").err


def rewrite_record(out, version, model):
    record = json.loads((out / "clean.json").read_text())
    record["version"], record["made_from"]["the model"] = version, model
    (out / "clean.json").write_text(json.dumps(record))


@pytest.mark.parametrize("upgraded", [False, True])
def test_a_stopped_run_of_format_1_goes_on(cli, version_1, upgraded):
    if upgraded:
        rewrite_record(version_1 / "stopped", version="0.1.9", model="another")
        (version_1 / "stopped/errors/000001.png").write_text("of the frame that the other model began")
    assert "1 of them from an earlier run" in cli("clean", "capture", "--out", "stopped").out
    assert contents(version_1 / "stopped").keys() == contents(version_1 / "finished").keys()
    assert Image.open(version_1 / "stopped/errors/000001.png").size == (32, 24)
    for resumed, whole in zip(dc.load("stopped"), dc.load("finished"), strict=True):
        assert np.median(np.abs(resumed.depth - whole.depth)) < 0.02


def test_faults_are_told_first_and_one_bad_capture_does_not_stop_the_rest(cli, scan, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    result = cli(
        "clean", scan, write_scan(tmp_path / "too far", unit=4), empty, "--out", tmp_path / "out", "--every", 4
    )
    assert result.code == 1 and "Cleaned 2 of 3" in result.out
    first = result.err[: result.err.index("Fitting")]
    assert f"warning: {tmp_path / 'too far'}" in first and f"error: {empty}" in first
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["mon_scan_é", "too_far"]


def test_captures_of_one_name_on_dask(cli, scan, tmp_path, scheduler):
    scans = [shutil.copytree(scan, tmp_path / room / "iphone") for room in ("hall", "kitchen")]
    result = cli("clean", *scans, "--out", tmp_path / "out", "--every", 4, "--scheduler", scheduler)
    assert result.code == 0
    assert [len(dc.load(tmp_path / "out" / name)) for name in ("hall-iphone", "kitchen-iphone")] == [1, 1]


def test_a_skewed_camera_is_straightened_with_its_photo():
    camera = camera_at(size=(32, 24))
    camera = replace(camera, K=camera.K + np.array([[0, 3, 0], [0, 0, 0], [0, 0, 0]]))
    grey = np.uint8(100 * plane_depth(resized_camera(camera, 128, 96)) - 100)  # so that the photo tells the depth
    frame = dc.Frame(camera=camera, depth=plane_depth(camera), color=np.dstack([grey] * 3))
    files = cleaned_frame(0, dc.fit([frame]), frame, b"stale", 1, 10, "observed").files
    photo, depth_mm = (np.asarray(Image.open(io.BytesIO(files[f"{kind}/000000.png"]))) for kind in ("images", "depth"))
    truth_m = plane_depth(camera_at(size=(128, 96)))[:, 8:-8]
    assert np.abs(photo[:, 8:-8, 0] / 100 + 1.005 - truth_m).mean() < 0.006
    assert np.abs(depth_mm[:, 8:-8] / 1000 - truth_m).mean() < 0.006
