"""Redwood and Open3D: folders of images, and a .log file of poses."""

from depthcast.captures.io.entries import Entry
from depthcast.captures.io.text import starts_with
from depthcast.captures.layouts import folder
from depthcast.captures.lens import PRIMESENSE
from depthcast.captures.listing import Listing, wants_own_poses
from depthcast.captures.options import Options
from depthcast.support.errors import InputError

_LOG_START = r"\d+ \d+ \d+"


def _logs(root: Entry) -> list[Entry]:
    """Open3D's reconstruction system leaves its path in scene/. Other programs' .log files are passed over."""
    files = root.files([".log"]) + (root / "scene").files(["trajectory.log"])
    return [file for file in files if "traj" in file.name.lower() or starts_with(file, _LOG_START)]


def matches(root: Entry) -> bool:
    return (root / "depth").is_folder() and bool(_logs(root))


def read(root: Entry, options: Options) -> Listing:
    logs = _logs(root) if wants_own_poses(options) else []
    logs = [log for log in logs if log.name.lower() == "trajectory.log"][:1] or logs
    if len(logs) > 1:
        raise InputError(f"{root} holds {len(logs)} .log files of poses. Name the one to use with --trajectory FILE.")
    return folder.read(root, options, (PRIMESENSE, "Redwood's"), logs[0] if logs else None)
