"""Tiny studies for the tests."""

import json

import numpy as np
import pytest

import depthcast as dc
from depthcast.study.locking import lock
from depthcast.study.run import Execution, run

HEAD = """version = 1
name = "tiny"
ledger = "{ledger}"
{top}
[settings]
steps = 2
short_steps = 1
"""
ROOMS = """
[[sources]]
name = "rooms"
seeds = [10, 17]
size = [24, 16]
sensor = "lidar"
strides = [2]
"""


def table(kind, **values):
    """One [[kind]] table. JSON's strings, numbers and lists are TOML's too."""
    return f"\n[[{kind}]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items())


def cohort(name, role, **values):
    return table("cohorts", name=name, role=role, source=values.pop("source", "rooms"), **values)


COHORTS = cohort("fit", "fit", count=1) + cohort("confirm", "confirm", count=2)
ARMS = (
    table("arms", name="R7", method="reproject")
    + table("arms", name="KF", fusion="KF_BASE")
    + table("contrasts", name="P1", a="R7", b="KF", cohorts=["confirm"])
)


def write_study(folder, more="", *, source=ROOMS, cohorts=COHORTS, arms=ARMS, ledger="ledger.jsonl", top=""):
    folder.mkdir(parents=True, exist_ok=True)
    text = HEAD.format(ledger=ledger, top=top) + source + cohorts + arms + more
    (folder / "protocol.toml").write_text(text, "utf-8")
    return folder


def locked_study(folder, more="", **parts):
    lock(write_study(folder, more, **parts))
    return folder


def run_here(folder, until="confirm", **options):
    return run(folder, Execution(workers=0), until, **options)


def append(folder, text):
    with (folder / "protocol.toml").open("a", encoding="utf-8") as file:
        file.write(text)


def result(folder, name="analysis"):
    return json.loads((folder / "results" / f"{name}.json").read_text("utf-8"))


def direct_abs_rel(frames, stride, **options):
    """A venue's score through the public interface alone."""
    errors = []
    for context in ((0, 1, 2), (0, 3, 4)):
        scene = dc.fit([frames[stride * pick] for pick in (*context, 5, 8, 10, 13)], **options)
        for query in (frames[stride * 14], frames[stride * 15]):
            valid = query.depth > 0
            errors.append(np.abs(scene.predict(query.camera).depth[valid] / query.depth[valid] - 1).mean())
    return pytest.approx(np.mean(errors), rel=1e-4)


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
