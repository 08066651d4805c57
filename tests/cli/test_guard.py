"""No command replaces what it reads, and a killed one leaves nothing for good."""

import errno
import os
import shutil
import subprocess
import sys

import filelock
import pytest
from layouts.data_sets import write_tum
from layouts.nerfstudio import write_nerfstudio

import depthcast as dc
from depthcast.support.atomic import atomic_file, write_bytes
from depthcast.support.guard import claim, guarded, reading
from depthcast.support.locks import locked, sweep
from depthcast.synthetic.capture import GeneratedCapture

QUICK = "--method reproject --inputs 0,1"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def frames():
    return GeneratedCapture(72, 3, (32, 24), sensor="exact")[:]


@pytest.fixture
def run(cli, frames, tmp_path, monkeypatch):
    """Runs a command line in a folder with two captures, and other names for their files."""
    monkeypatch.chdir(tmp_path)
    write_nerfstudio(frames, tmp_path / "scan")
    write_tum(frames, tmp_path / "tum")
    (tmp_path / "scan/phone.ply").write_text("the phone's own mesh")
    (tmp_path / "alias").symlink_to("scan")
    (tmp_path / "cameras.ply").write_bytes((tmp_path / "scan/transforms.json").read_bytes())
    shutil.copy(tmp_path / "tum/groundtruth.txt", tmp_path / "poses.txt")
    depth = dc.load("scan").files(2)[0]
    os.rename(depth, "moved.png")  # noqa: PTH104
    os.symlink(tmp_path / "moved.png", depth)  # noqa: PTH211
    (tmp_path / "hard.png").hardlink_to("moved.png")
    return lambda line: cli(*line.format(depth=depth).split())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit scan --out scan/transforms.json", "must end in .depthcast"),
        ("track tum --out tum/groundtruth.txt", "not even --overwrite"),
        ("track tum --out tum/../tum/depth.txt", "is an input"),
        ("track tum --poses refined --trajectory poses.txt --out poses.txt", "is an input"),
        ("track scan --out poses.csv", "must end in .txt"),
        ("track scan --out new.txt --picture moved.png", "is an input"),
        ("check scan --picture {depth}", "is an input"),
        ("check alias --picture moved.png", "is an input"),
        ("check scan --picture hard.png", "is an input"),
        ("export alias --points scan/phone.ply", "part of the capture"),
        ("export scan --points alias/phone.ply", "part of the capture"),
        (f"export scan {QUICK} --nerfstudio set --cameras cameras.ply --points cameras.ply", "is an input"),
        ("export scan --points a.las", "must end in .ply"),
        ("export scan --points a.ply --splats A.PLY", "written twice"),
        ("export scan --nerfstudio set.zip", "would be a folder"),
        ("predict scan --queries 1 --out depth.png", "would be a folder"),
    ],
)
def test_an_input_or_a_misleading_name_is_refused(run, tmp_path, line, message):
    before = contents(tmp_path)
    result = run(f"{line} --overwrite")
    assert result.code and message in result.err
    assert contents(tmp_path) == before


def test_an_output_inside_the_capture_can_be_written_again_until_the_user_changes_it(run, tmp_path):
    line = f"export scan {QUICK} --points scan/cloud.ply --overwrite"
    assert run(line).code == run(line).code == 0
    (tmp_path / "scan/cloud.ply").write_text("edited")
    assert "part of the capture" in run(line).err


def test_an_earlier_output_that_is_read_is_not_replaced(run, tmp_path):
    assert run(f"export scan {QUICK} --nerfstudio set").code == 0
    shutil.copytree("set", "linked", copy_function=lambda old, new: os.symlink(tmp_path / old, new))  # noqa: PTH211
    before = contents(tmp_path)
    assert "is an input" in run("predict linked --method reproject --queries 1 --out set --overwrite").err
    assert "is an input" in run(f"predict scan {QUICK} --cameras set/transforms.json --out set --overwrite").err
    assert contents(tmp_path) == before


def test_one_capture_of_many_does_not_replace_a_file_of_another(run, tmp_path):
    assert run(f"export scan tum {QUICK} --nerfstudio out/set").code == 0
    shutil.copytree("out/scan/set", "linked", copy_function=lambda old, new: os.symlink(tmp_path / old, new))  # noqa: PTH211
    before = contents(tmp_path)
    assert "is an input" in run(f"export scan linked {QUICK} --nerfstudio out/set --overwrite").err
    assert contents(tmp_path) == before


def test_a_write_that_no_flag_names_is_guarded_too(tmp_path):
    (bag := tmp_path / "a!b.bag").write_text("frames")
    with guarded(), pytest.raises(dc.DepthcastError, match="is an input"):
        reading(tmp_path / "list.txt", [f"{bag}!/camera/depth!7"])
        write_bytes(bag, b"")
    assert contents(tmp_path) == {bag: b"frames"}


def test_a_claimed_file_is_refused_as_soon_as_it_is_opened(tmp_path):
    (path := tmp_path / "room.depthcast").write_text("yesterday")
    with guarded(), pytest.raises(dc.DepthcastError, match="is an input"):
        claim(path, overwrite=True)
        dc.load_scene(path)


def test_a_file_that_appears_during_the_run_is_kept(tmp_path):
    with guarded(), pytest.raises(dc.DepthcastError, match="Another program wrote"):
        claim(path := tmp_path / "room.ply", overwrite=False)
        path.write_text("theirs")
        write_bytes(path, b"ours")
    assert contents(tmp_path) == {path: b"theirs"}


def test_a_second_run_on_a_folder_is_refused(run, tmp_path):
    with locked(tmp_path / "out"):
        assert "Another depthcast command" in run("predict scan --queries 1 --out out").err


@pytest.mark.parametrize("next_name", ["room.depthcast", "other.depthcast"])
def test_the_next_run_removes_what_a_killed_one_left_and_spares_a_live_one(tmp_path, next_name):
    program = (
        "import os, pathlib\nfrom depthcast.support.atomic import atomic_file\n"
        "with atomic_file(pathlib.Path('room.depthcast')): os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == 9
    assert list(tmp_path.glob(".*.partial"))
    (tmp_path / ".mine.partial").touch()
    with atomic_file(tmp_path / "live"), guarded():
        write_bytes(tmp_path / next_name, b"")
    assert {path.name for path in tmp_path.iterdir()} == {next_name, "live", ".mine.partial"}


def test_a_file_system_without_locks_is_written_and_never_swept(tmp_path, monkeypatch):
    def no_locks(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.FileLock, "acquire", no_locks)
    with atomic_file(tmp_path / "live") as file:
        file.write(b"whole")
        sweep(tmp_path)
    assert contents(tmp_path) == {tmp_path / "live": b"whole"}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_in_latin_1_is_printed_and_recorded(run, tmp_path):
    (tmp_path / (name := os.fsdecode(b"caf\xe9"))).symlink_to("scan")
    for _ in range(2):
        result = run(f"export {name} {QUICK} --nerfstudio {name}-set --points {name}/{name}.ply --overwrite")
        assert result.code == 0 and "caf\\udce9-set" in result.out
