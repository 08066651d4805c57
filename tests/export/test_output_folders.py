"""An output folder is whole or absent, and only depthcast's own files are ever replaced."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from layouts.nerfstudio import write_nerfstudio

from depthcast import DepthcastError
from depthcast.export.folder import staged_folder
from depthcast.synthetic.capture import GeneratedCapture

FIXTURE = Path(__file__).parents[1] / "fixtures" / "run-v1.json"


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def write(out, *names, overwrite=False, source=None):
    with staged_folder(out, overwrite, {}, source) as stage:
        for name in names:
            (stage / name).parent.mkdir(exist_ok=True)
            (stage / name).write_text("ours")


def test_an_existing_output_is_refused_before_the_capture_is_even_opened(cli, tmp_path):
    write(tmp_path / "out", "a/depth.npy")
    result = cli("predict", tmp_path / "absent", "--queries", 1, "--out", tmp_path / "out")
    assert result.code == 1 and "already exists" in result.err and "--overwrite" in result.err


def test_overwrite_replaces_our_files_and_keeps_everyone_elses(tmp_path):
    out, elsewhere = tmp_path / "out", tmp_path / "elsewhere"
    write(out, "a/depth.npy", "b/depth.npy", "c/depth.npy")
    for path in (out / "notes.txt", out / "a/mine.txt", out / "b/deep/mine.txt", elsewhere / "depth.npy"):
        path.parent.mkdir(exist_ok=True)
        path.write_text("theirs")
    (out / "link").symlink_to(elsewhere)
    (out / "empty").mkdir()
    write(out, "a/depth.png", overwrite=True)
    assert set(contents(out)) == {"run.json", "a/depth.png", "notes.txt", "a/mine.txt", "b/deep/mine.txt"}
    assert (out / "link/depth.npy").read_text() == "theirs" and (out / "empty").is_dir() and not (out / "c").exists()
    write(out, "d/depth.png", overwrite=True)  # kept files do not become ours
    assert (out / "a/mine.txt").read_text() == "theirs"
    assert names_in(tmp_path) == ["elsewhere", "out"]


def test_a_users_file_in_the_way_stops_the_swap(tmp_path):
    write(tmp_path / "out", "a/depth.npy")
    (tmp_path / "out/a/preview.png").write_text("theirs")
    before = contents(tmp_path)
    with pytest.raises(DepthcastError, match=r"preview\.png was not written by depthcast"):
        write(tmp_path / "out", "a/preview.png", overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("record", [None, "{", "[]", '{"format": "other", "files": ["thesis.tex"]}'])
def test_a_folder_that_is_not_ours_is_never_overwritten(tmp_path, record):
    (tmp_path / "thesis.tex").write_text("theirs")
    if record:
        (tmp_path / "run.json").write_text(record)
    before = contents(tmp_path)
    with pytest.raises(DepthcastError, match="not an earlier output"):
        write(tmp_path, "a/depth.npy", overwrite=True)
    assert contents(tmp_path) == before


def test_an_empty_folder_or_a_link_to_one_may_be_the_output(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "out").symlink_to(tmp_path / "real")
    write(tmp_path / "out", "a/depth.npy")
    assert (tmp_path / "out").is_symlink() and set(contents(tmp_path / "real")) == {"run.json", "a/depth.npy"}


def test_places_that_cannot_be_swapped_are_refused(tmp_path, monkeypatch):
    write(tmp_path / "demo", "capture/transforms.json")
    with pytest.raises(DepthcastError, match="holds the input"):
        write(tmp_path / "demo", overwrite=True, source=tmp_path / "demo/capture")
    with pytest.raises(DepthcastError, match="cannot be written"):
        write(tmp_path / "demo/run.json/out")
    monkeypatch.chdir(tmp_path / "demo")
    with pytest.raises(DepthcastError, match="working folder"):
        write(Path(), overwrite=True)


def test_a_version_1_output_can_be_replaced_and_a_newer_one_cannot(tmp_path):
    (tmp_path / "out/00002").mkdir(parents=True)
    (tmp_path / "out/00002/depth.npy").touch()
    (tmp_path / "out/run.json").write_text(FIXTURE.read_text().replace('"format_version": 1', '"format_version": 2'))
    with pytest.raises(DepthcastError, match="Upgrade depthcast"):
        write(tmp_path / "out", overwrite=True)
    shutil.copy(FIXTURE, tmp_path / "out/run.json")
    write(tmp_path / "out", overwrite=True)
    assert names_in(tmp_path / "out") == ["run.json"]


def test_a_killed_run_leaves_the_earlier_output_whole(cli, tmp_path):
    write_nerfstudio(GeneratedCapture(72, 200, (16, 12), sensor="exact")[:], tmp_path / "scan")
    out = tmp_path / "runs" / "out"
    command = ["predict", tmp_path / "scan", "--inputs", "0,1", "--method", "reproject", "--out", out, "--overwrite"]
    assert cli(*command, "--queries", 2).code == 0
    before = contents(out)

    arguments = [sys.executable, "-m", "depthcast", *command, "--queries", "2-199"]
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as run:
        while run.poll() is None and len(list(out.parent.glob(".out.*/*/depth.npy"))) < 2:
            time.sleep(0.02)
        assert run.poll() is None, "the run ended before it could be killed"
        run.kill()
    assert contents(out) == before

    assert cli(*command, "--queries", 3).code == 0
    assert names_in(out.parent) == ["out"]  # the next run clears what the killed one had staged


def test_a_run_that_dies_in_the_middle_of_the_swap_is_undone_by_the_next(tmp_path):
    write(tmp_path / "out", "a/depth.npy")
    before = contents(tmp_path)
    program = (
        "import os, pathlib, sys\nfrom depthcast.export.folder import staged_folder\n"
        "pathlib.Path.rename = lambda old, new: (os.rename(old, new), os._exit(9))\n"
        "with staged_folder(pathlib.Path(sys.argv[1]), True, {}): pass"
    )
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "out"]).returncode == 9
    with pytest.raises(DepthcastError, match="already exists"):
        write(tmp_path / "out")
    assert contents(tmp_path) == before
