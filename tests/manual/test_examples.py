"""The manual's examples run, and so do those of the last release's manual.

Every command line is parsed. Those that need no GPU, server, download or long training also run, on a tiny capture.
"""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import typer
from layouts.nerfstudio import write_nerfstudio

import depthcast as dc
from depthcast.cli import app
from depthcast.synthetic.capture import GeneratedCapture

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "tests/fixtures/examples-0.2.0.md"]
COMMANDS = typer.main.get_command(app)
FRAMES = 16  # of each capture. A program that asks for a later one gets each three times
CAPTURES = ("chair_scan", "kitchen", "hall")  # other names for scan
# Their own tests run these.
ONLY_PARSED = re.compile(
    r"depthcast (train|study (?!init)|view|ros|demo|check-gpu)|cuda|published|depthsplat|fusion|--scheduler|--workers"
    r"|\.(bag|mcap|db3)\b|\.onnx|scans/"
)
SMALLER = {"0-900:10": "0-10:10", "0-90:10": "0-15:5", "42,45": "12,15"}


def blocks():
    for page in PAGES:
        yield from re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def command_lines():
    """Optional parts, in brackets, are given. Of alternatives, the first is."""
    text = "".join(block for language, block in blocks() if language != "python").replace("\\\n", " ")
    lines = re.findall(r"^(?:\w+=\S+ )*depthcast [^#\n]*", text, re.M)
    return list(dict.fromkeys(" ".join(re.sub(r"\| --[^]]*|[][]", "", line).split()) for line in lines))


RUN = [line for line in command_lines() if not ONLY_PARSED.search(line)]


def is_part_of_another(line):
    """Whether an earlier or a longer example does all that this one does, but for names and numbers."""

    def essence(text):
        words = text.partition("depthcast ")[2].split()
        return {
            *words[:1],
            *(Path(word).suffix or word for word in words if re.search(r"^--|\.[a-z]|^[a-z:,-]+$", word)),
        }

    others = [essence(other) for other in RUN]
    return essence(line) in others[: RUN.index(line)] or any(essence(line) < other for other in others)


def parsed(line):
    """The command, its words, and the names of its parameters."""
    words = shlex.split(line.partition("depthcast ")[2])
    command, rest = COMMANDS, words
    while hasattr(command, "commands") and not rest[0].startswith("-"):
        command, rest = command.commands[rest[0]], rest[1:]
    command.make_context("depthcast", list(rest))
    return words, {flag for parameter in command.params for flag in parameter.opts}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """The files that the examples name."""
    folder = tmp_path_factory.mktemp("examples")
    write_nerfstudio(GeneratedCapture(72, FRAMES, (48, 36), sensor="exact", pace=0.5)[:], folder / "scan")
    for name in CAPTURES:
        shutil.copytree(folder / "scan", folder / name)
    dc.fit((capture := dc.load(folder / "scan"))[:4]).save(folder / "room.depthcast")
    rows = [[index, *pose[:3].ravel()] for index, pose in enumerate(capture.poses)]
    np.savetxt(folder / "poses.txt", rows)
    for language, block in blocks():
        if language == "json" and "transform_matrix" in block:
            (folder / "cameras.json").write_text(block)
        if block.startswith("# mine.py"):
            (folder / "mine.py").write_text(block)
    return folder


@pytest.fixture
def workplace(prepared, tmp_path, monkeypatch):
    for path in prepared.iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run_cheaply(cli, line):
    words, flags = parsed(line)
    words = [SMALLER.get(word, word) for word in words] + ["--overwrite"] * ("--overwrite" in flags)
    if re.search(r"ttt|core-b|--splats|--method splat", line):
        words += ["--steps", 1]
    thinner = {"--every": FRAMES, "--episodes": 1}
    result = cli(*words, *(word for pair in thinner.items() if pair[0] in flags for word in pair))
    assert result.code == 0, result.err


@pytest.mark.parametrize("line", command_lines())
def test_a_command(cli, request, line):
    parsed(line)
    if line in RUN and not is_part_of_another(line):
        request.getfixturevalue("workplace")
        if "--gaussians" in line:
            run_cheaply(cli, "depthcast export room.depthcast --splats room.ply")
        run_cheaply(cli, line)


@pytest.mark.parametrize(
    "program",
    dict.fromkeys(block for language, block in blocks() if language == "python" and not ONLY_PARSED.search(block)),
    ids=lambda program: program.replace("import depthcast as dc", "").strip()[:50],
)
def test_a_program(workplace, monkeypatch, program):
    def briefly(frames, method="auto", **settings):
        return fit(frames, method, **settings | ({"steps": 1} if method in ("ttt", "core-b", "splat") else {}))

    def longer(*arguments, **options):
        return (short := load(*arguments, **options))._part(np.arange(len(short)).repeat(3).tolist())

    fit, load = dc.fit, dc.load
    monkeypatch.setattr(dc, "fit", briefly)
    if re.search(r"\[:?[2-4]\d\]", program):
        monkeypatch.setattr(dc, "load", longer)
    capture, scene = dc.load("scan"), dc.load_scene("room.depthcast")
    if ".save(" in program:
        Path("room.depthcast").unlink()
    frame = capture[5]
    names = {"dc": dc, "depthcast": dc, "capture": capture, "scene": scene, "frames": capture[:3], "frame": frame}
    names |= {"K": frame.camera.K, "pose": capture.poses[5], "points": capture.poses[:, :3, 3], "camera": frame.camera}
    names |= {"rgb": np.zeros((192, 256, 3), np.uint8), "metres": np.ones((192, 256), np.float32)}
    names |= {"means": capture.poses[:, :3, 3], "covariances": np.tile(np.eye(3) / 100, (FRAMES, 1, 1))}
    names |= {"harmonics": np.zeros((FRAMES, 3, 1)), "opacities": np.full(FRAMES, 0.5)}
    exec(program, names)


def test_predict_writes_the_files_and_fields_that_the_last_manual_lists(cli, workplace):
    assert cli("predict", "scan", "--inputs", "0,3", "--queries", 1, "--out", "run").code == 0
    record = json.loads(Path("run/run.json").read_text())
    (query,) = record["queries"]
    files = "depth.npy depth.png observed.png uncertainty.npy depth_low.npy depth_high.npy color.png preview.png"
    for promised, found in (
        (files, {path.name for path in Path("run", query["folder"]).iterdir()}),
        ("format format_version version command source capture settings score costs warnings fits files", record),
        ("name index folder fit camera observed_share truth score costs", query),
        ("absrel pixels absrel_observed absrel_filled interval_coverage", query["score"]),
    ):
        assert set(promised.split()) <= set(found)
