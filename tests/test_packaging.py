"""What a plain install brings. `.ci/wheels` asks the package index about every platform."""

import re
import tomllib
from importlib.metadata import metadata, requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement

MACS = ("arm64", "x86_64")
REQUIRED = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]


def in_force(lines, **platform):
    requirements = map(Requirement, lines or [])
    return [each for each in requirements if not each.marker or each.marker.evaluate({"extra": ""} | platform)]


def test_no_required_package_is_copyleft():
    names = {each.name for each in in_force(REQUIRED)}
    while more := {each.name for name in names for each in in_force(requires(name))} - names:
        names |= more
    for name in names:
        about = metadata(name)
        classifiers = [line for line in about.get_all("Classifier", []) if line.startswith("License")]
        licence = about.get("License-Expression") or " ".join(classifiers) or about["License"]
        assert not re.search(r"GPL|General Public|MPL|Mozilla|EUPL|Eclipse|CDDL", licence), name


@pytest.mark.parametrize(
    ("machine", "name", "version"),
    [
        ("x86_64", "numba", "0.63"),
        *((machine, "opencv-python-headless", "5.1.0.95") for machine in ("arm64", "x86_64")),
    ],
)
def test_macos_14_gets_no_release_that_lacks_a_wheel(machine, name, version):
    requirements = in_force(REQUIRED, sys_platform="darwin", platform_machine=machine)
    assert any(version not in each.specifier for each in requirements if each.name == name)
