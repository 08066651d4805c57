"""Files as people save them, damaged files, and files past the limits."""

import io
import json
import os
import random
import re
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from layouts.common import save_text
from layouts.room import assert_same
from layouts.samples import SAMPLES, write_sample

import depthcast as dc
from depthcast.support.errors import LimitError
from depthcast.support.limits import MAX_CAPTURE_FRAMES

ROUNDS = 80
TABLES = (".txt", ".csv", ".log", ".traj", ".pincam", ".freiburg")
WITH_TABLES = ["stray-scanner", "arkitscenes", "replica", "tum", "icl-nuim", "scannet", "3dmatch", "redwood", "folder"]
WITH_JSON = ["nerfstudio", "3d-scanner-app", "polycam"]


def separated_by(separator):
    def change(text):
        lines = text.splitlines()
        return "\n".join(line if "#" in line else separator.join(re.split(r",\s*|\s+", line.strip())) for line in lines)

    return change


SAVINGS = [
    lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    lambda text: text.encode("utf-16"),
    lambda text: ("# Küche\n\n" + text.replace("\n", "  # fine\n\n") + "\n \n").encode("cp1252"),
    *(lambda text, separator=separator: separated_by(separator)(text).encode() for separator in ("\t", ",", "; ")),
]


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("name", WITH_TABLES + WITH_JSON)
def test_text_as_people_save_it(name, tmp_path):
    path, frames = write_sample(name, tmp_path, count=2)
    texts = {file: file.read_text() for file in files_in(tmp_path) if file.suffix in (*TABLES, ".json")}
    for saving in SAVINGS[:2] if name in WITH_JSON else SAVINGS:
        for file, text in texts.items():
            file.write_bytes(saving(text))
        assert_same(dc.load(path), frames)


@pytest.mark.parametrize("name", WITH_TABLES + WITH_JSON)
def test_capital_extensions_and_a_macs_litter(name, tmp_path):
    path, frames = write_sample(name, tmp_path, count=2)
    for file in files_in(tmp_path):
        file.rename(file.with_suffix(file.suffix.upper()))
        for litter in (".DS_Store", f"._{file.name}"):
            (file.parent / litter).write_bytes(b"\0\5\26\7")
    assert_same(dc.load(path), frames)


@pytest.mark.parametrize("separator", [" ", ";"])
def test_decimal_commas_are_read_unless_there_are_decimal_points_too(separator, tmp_path):
    path, frames = write_sample("folder", tmp_path, count=2)
    file = path / "poses.txt"
    file.write_text(file.read_text().replace(".", ",").replace(" ", separator))
    assert_same(dc.load(path), frames)
    file.write_text(file.read_text().replace(",", ".", 1))
    with pytest.raises(dc.DepthcastError, match=r"poses\.txt, line 1: column 3 .*with a point"):
        dc.load(path)


def outcome(path):
    """Everything is read. Only a DepthcastError may stop that."""
    try:
        return len(list(dc.load(path)))
    except dc.DepthcastError as error:
        return str(error)


@pytest.mark.parametrize("name", SAMPLES)
def test_missing_and_truncated_files(name, tmp_path):
    path, _ = write_sample(name, tmp_path, count=2)
    used = {file.partition("!")[0] for index in (0, 1) for file in dc.load(path).files(index)}
    for file in files_in(tmp_path):
        whole = file.read_bytes()
        file.unlink()
        outcome(path)
        for length in (0, len(whole) // 2):
            file.write_bytes(whole[:length])
            result = outcome(path)
            if str(file) in used:
                assert file.name in str(result)
        file.write_bytes(whole)
    assert outcome(path) == 2


ODD_WORDS = [
    "",
    "nan",
    "-inf",
    "1e999",
    "1e300",
    "-1",
    "0",
    "9" * 400,
    "x",
    '"',
    "\0",
    "\n",
    "1,5",
    "[]",
    "{}",
    "null",
    "true",
    '"é"',
    "²",
]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", [*WITH_TABLES, *WITH_JSON, "record3d-exr"])
def test_any_edit_of_a_text_file_ends_in_frames_or_a_clear_error(name, tmp_path):
    path, _ = write_sample(name, tmp_path, count=2)
    texts = {file: file.read_text() for file in files_in(tmp_path) if file.suffix in (*TABLES, ".json")}
    rng, kinds = random.Random(name), set()
    for _ in range(ROUNDS):
        file = rng.choice(list(texts))
        pieces = re.findall(
            r'"[^"]*"|\[[^][]*\]|[\w.+-]+|.' if rng.random() < 0.3 else r"[\w.+-]+|.", texts[file], re.S
        )
        for _ in range(rng.randint(1, 2)):
            position = rng.choice([index for index, piece in enumerate(pieces) if piece.strip(" ,:\n")] or [0])
            pieces[position] = rng.choice([*ODD_WORDS, rng.choice(pieces)])
        file.write_text("".join(pieces), encoding="utf-8")
        kinds.add(type(outcome(path)))
        file.write_text(texts[file])
    assert str in kinds


@pytest.mark.parametrize("name", ["nerfstudio", "record3d", "stray-scanner", "ros1", "mcap"])
def test_any_damage_to_a_binary_file_ends_in_frames_or_a_clear_error(name, tmp_path):
    path, _ = write_sample(name, tmp_path, count=2)
    contents = {file: file.read_bytes() for file in files_in(tmp_path) if file.suffix not in (*TABLES, ".json")}
    rng, kinds = random.Random(name), set()
    for _ in range(ROUNDS // 4):
        file = rng.choice(list(contents))
        damaged = bytearray(contents[file])
        for _ in range(30):
            damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        file.write_bytes(damaged)
        kinds.add(type(outcome(path)))
        file.write_bytes(contents[file])
    assert str in kinds


@pytest.mark.parametrize("side", [9000, 100_000])
def test_a_huge_image_is_refused_from_its_header(side, tmp_path):
    path, _ = write_sample("nerfstudio", tmp_path, count=2)
    png = bytearray((path / "depth/00000.png").read_bytes())
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (path / "depth/00000.png").write_bytes(png)
    with pytest.raises(LimitError, match=r"00000\.png"):
        dc.load(path)[0]


def test_arrays_are_checked_before_they_are_loaded(tmp_path):
    path, _ = write_sample("folder", tmp_path, count=2)
    (path / "depth/depth_001.png").unlink()
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**5, 10**5)})
    (path / "depth/depth_001.npy").write_bytes(header.getvalue())
    with pytest.raises(LimitError, match=r"depth_001\.npy"):
        dc.load(path)[1]
    np.save(path / "depth/depth_001.npy", np.full((48, 64), None), allow_pickle=True)
    with pytest.raises(dc.DepthcastError, match="object values"):
        dc.load(path)[1]


def test_too_many_frames(tmp_path):
    save_text(tmp_path / "transforms.json", [json.dumps({"frames": [{}] * (MAX_CAPTURE_FRAMES + 1)})])
    with pytest.raises(LimitError, match="200,001 frames"):
        dc.load(tmp_path)


@pytest.mark.parametrize(("members", "message"), [(70, "unpacks to 70 GiB"), (1, "1,024 MiB, past the limit")])
def test_an_archive_that_unpacks_past_the_limit(members, message, tmp_path):
    with zipfile.ZipFile(tmp_path / "huge.zip", "w") as archive:
        for name in ["transforms.json", *map(str, range(members - 1))]:
            archive.writestr(name, "{}")
            archive.getinfo(name).file_size = 2**30
    with pytest.raises(LimitError, match=message):
        dc.load(tmp_path / "huge.zip")


def test_columns_are_read_by_their_names(tmp_path):
    path, frames = write_sample("folder", tmp_path, count=2)
    save_text(path / "intrinsics.txt", ["cy,cx,FY,FX,note", "24.4,30.2,51,50,checked"])
    assert_same(dc.load(path), frames)
    save_text(path / "poses.txt", ["time,x,y,z,qx,qy,qz", "0,0,0,0,0,0,1", "1,0,0,0,0,0,1"])
    with pytest.raises(dc.DepthcastError, match="no column named qw"):
        dc.load(path)


@pytest.mark.parametrize(("cell", "message"), [("#DIV/0!", "line 2: column 1"), ("inf", "its time is inf")])
def test_a_time_that_is_none_is_not_passed_over(cell, message, tmp_path):
    path, _ = write_sample("stray-scanner", tmp_path, count=2)
    (path / "odometry.csv").write_text((path / "odometry.csv").read_text().replace("100.0,", f"{cell},", 1))
    with pytest.raises(dc.DepthcastError, match=message):
        dc.load(path)


@pytest.mark.skipif(sys.platform != "linux", reason="the caps on memory and time are Linux's")
def test_our_own_parsers_raise_only_clear_errors_within_caps_on_memory_and_time(tmp_path):
    script = Path(__file__).with_name("fuzzing.py")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run([sys.executable, script, tmp_path], env=environment, capture_output=True, text=True)
    assert re.fullmatch(r"[1-9]\d+ read, [1-9]\d+ refused\n", result.stdout), result.stderr
