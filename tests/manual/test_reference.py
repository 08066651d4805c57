"""The manual and --help agree with the commands that exist."""

import re
from pathlib import Path

import pytest
import typer

from depthcast.cli import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
JARGON = re.compile(r"\b(R7|F7|NEAR7|KF_BASE|CAJU|TTT|our lift)\b")
MOST_FLAGS_A_GROUP = 12


def commands(command=None, path=()):
    command = command or typer.main.get_command(app)
    yield path, command
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, (*path, name))


@pytest.mark.parametrize("path", [path for path, _ in commands()], ids=" ".join)
def test_help_is_in_groups_and_in_plain_words(cli, path):
    text = cli(*path, "--help").out
    assert text.startswith("Usage") and not JARGON.search(text)
    for group in re.split(r"^\S.*:$", text, flags=re.M):
        assert len(re.findall(r"^  --", group, re.M)) <= MOST_FLAGS_A_GROUP, group


def test_the_manual_names_every_command():
    table = (ROOT / "docs/commands.md").read_text("utf-8")
    assert [path for path, _ in commands() if path and f"`{path[-1]}`" not in table] == []


def anchors(page):
    text = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.S | re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", text, re.M)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"


def test_dn_splatter_is_given_the_weight_without_which_it_stops():
    (command,) = re.findall(r"ns-train dn-splatter(?:.*\\\n)*.*", (ROOT / "docs/clean.md").read_text("utf-8"))
    assert float(re.search(r"--pipeline.model.depth-lambda (\S+)", command)[1]) > 0
