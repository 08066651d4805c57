"""All that release 0.1.0 offered is still offered.

fixtures/public-v1.txt holds the lines that `surface` and `outputs` give with that release. Later ones may only add.
"""

import dataclasses
import inspect
import json
import re
import shutil
from pathlib import Path

import typer

import depthcast as dc
from depthcast.cli import app

FIXTURES = Path(__file__).parent / "fixtures"
RECORDS = ("run.json", "evaluation.json", "transforms.json", "analysis.json", "report.json")


def arguments_of(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name != "self" and not parameter.name.startswith("_"):
            place = "" if parameter.kind is parameter.KEYWORD_ONLY else f" at {position}"
            yield f"argument {name}({parameter.name}){place}"
            if parameter.default is not parameter.empty:
                yield f"optional {name}({parameter.name})"


def flags_of(path, command):
    for parameter in command.params:
        for flag in (name for name in parameter.opts if name.startswith("-")):
            yield f"flag {path} {flag}"
            yield from (f"flag {path} {flag} {choice}" for choice in getattr(parameter.type, "choices", ()))
            if not parameter.required:
                yield f"optional {path} {flag}"
    for name, child in getattr(command, "commands", {}).items():
        yield f"command {path} {name}"
        yield from flags_of(f"{path} {name}", child)


def surface():
    yield from (f"name {name}" for name in dc.__all__ if getattr(dc, name))
    for kind in (dc.Camera, dc.Frame, dc.Prediction, dc.Scene):
        fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
        for name in (name for name in {*dir(kind), *fields} if not name.startswith("_")):
            yield f"name {kind.__name__}.{name}"
            if inspect.isfunction(member := getattr(kind, name, None)):
                yield from arguments_of(f"{kind.__name__}.{name}", member)
    for function in (dc.Camera, dc.Frame, dc.Prediction, dc.fit, dc.load, dc.load_scene):
        yield from arguments_of(function.__name__, function)
    yield from flags_of("depthcast", typer.main.get_command(app))
    for file in Path(dc.__file__).parent.rglob("*.py"):
        yield from (f"variable {name}" for name in re.findall(r'"(DEPTHCAST_\w+)"', file.read_text("utf-8")))


def keys_of(value, path, levels=3):
    if isinstance(value, list) and value:
        yield from keys_of(value[0], f"{path}[]", levels)
    elif isinstance(value, dict) and levels:
        for key in set(value) - {"costs"}:  # those name the inner steps of a method
            yield f"field {path}.{key}"
            yield from keys_of(value[key], f"{path}.{key}", levels - 1)


def outputs(run, folder):
    """Runs each command that writes files, but for `train`. `run` takes a command line's words."""
    scan, scene, study = folder / "demo/capture", folder / "room.depthcast", folder / "study"
    small = ("--inputs", "0,3", "--resolution", "32x24")
    where = ("--queries", 1, "--size", "32x24")
    run("demo", "--method", "reproject", "--out", folder / "demo")
    run("predict", scan, *small, *where, "--out", folder / "auto")
    run("predict", scan, *small, *where, "--method", "core-b", "--steps", 1, "--out", folder / "core-b")
    run("fit", scan, *small, "--method", "reproject", "--out", scene)
    run("export", scene, "--splats", folder / "a.ply", "--points", folder / "b.ply", "--nerfstudio", folder / "set")
    run("evaluate", scan, "--methods", "reproject", "--episodes", 1, "--out", folder / "evaluation")
    study.mkdir()
    shutil.copy(FIXTURES / "study-v1/protocol.toml", study)
    run("study", "lock", study)
    run("study", "run", study, "--workers", 1)
    for file in (path for path in folder.rglob("[!.]*") if path.is_file()):
        name = file.relative_to(folder).as_posix()
        yield "file " + re.sub(r"\d{2,}", "N", name)
        if file.name in RECORDS:
            yield from keys_of(json.loads(file.read_text("utf-8")), name)

    capture = dc.load(scan)
    yield from (f"name capture.{name}" for name in dir(capture) if not name.startswith("_"))
    for method in ("auto", "reproject", "cache", "ttt", "core-b"):
        fitted = dc.fit(capture[:2], method, resolution=(32, 24), steps=1)
        yield from (f"layer {method} {name}" for name in fitted.predict(capture.camera(2)).layers)
        yield from keys_of(fitted.info, f"info({method})", levels=2)


def test_nothing_that_was_public_is_gone(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("depthcast.scoring.statistics.LEAST_VENUES", 1)  # to keep the study tiny

    def run(*words):
        result = cli(*words)
        assert result.code == 0, result.err

    promised = set((FIXTURES / "public-v1.txt").read_text("utf-8").splitlines())
    assert sorted(promised - {*surface(), *outputs(run, tmp_path)}) == []
