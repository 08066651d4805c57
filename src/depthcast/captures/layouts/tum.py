"""TUM RGB-D: lists of depth, colour and poses, each on its own clock ticks."""

import re

import numpy as np

from depthcast.captures.io.entries import Entry
from depthcast.captures.io.images import image_file
from depthcast.captures.io.text import data_rows, read_text
from depthcast.captures.layouts.folder import attach_stored_lenses, pose_file
from depthcast.captures.lens import PRIMESENSE, UNKNOWN_LENS, Lens
from depthcast.captures.listing import Z_UP, Listing, Record, check_frame_count, wants_own_poses
from depthcast.captures.options import Options
from depthcast.captures.pairing import attach_color_by_time
from depthcast.support.errors import InputError

DEPTH_UNIT = 1 / 5000
# TUM's calibrations, without their distortion, which TUM advises against undoing in registered depth.
_LENSES = {
    "1": Lens(517.3, 516.5, 318.6, 255.3, (640, 480)),
    "2": Lens(520.9, 521.0, 325.1, 249.7, (640, 480)),
    "3": Lens(535.4, 539.2, 320.1, 247.6, (640, 480)),
}


def matches(root: Entry) -> bool:
    return (root / "depth.txt").is_file()


def read(root: Entry, options: Options) -> Listing:
    records = [
        Record(name=file.stem, lens=UNKNOWN_LENS, timestamp=time_s, depth=image_file(file))
        for time_s, file in _timed_files(root / "depth.txt")
    ]
    if (root / "rgb.txt").is_file():
        colors = _timed_files(root / "rgb.txt")
        images = [image_file(file, as_color=True) for _, file in colors]
        attach_color_by_time(records, images, np.array([time_s for time_s, _ in colors]))
    listing, sensor = Listing(records=records, depth_unit=DEPTH_UNIT), _sensor(root)
    if not attach_stored_lenses(listing, options, root):
        listing.assume(*(_LENSES[sensor], f"freiburg{sensor}'s") if sensor else (PRIMESENSE, "a Kinect's"))
    if not sensor and options.depth_unit is None:
        listing.warnings.append(
            "Depth is assumed to have 5000 units a metre, as TUM's has. --depth-unit gives another."
        )
    if wants_own_poses(options):
        listing.pose_file = root.first("groundtruth.txt", "pose.txt") or pose_file(root, listing)
        listing.why_no_poses = "" if listing.pose_file else "It has no groundtruth.txt."
        listing.up = Z_UP if sensor and root.first("groundtruth.txt") else None  # of TUM's motion capture
    return listing


def _timed_files(listing: Entry) -> list[tuple[float, Entry]]:
    rows, folder, files = data_rows(listing), listing.parent, []
    check_frame_count(len(rows), listing)
    for row in rows:
        time_s = row.number(0)
        if len(row.cells) < 2 or not np.isfinite(time_s):
            raise InputError(f"{row} does not hold a time and a path. Mend or remove that line.")
        files.append((time_s, folder / " ".join(row.cells[1:])))
    return files


def _sensor(root: Entry) -> str | None:
    """The sensor is named by the folder, and in the lists' comments."""
    lists = (root / name for name in ("depth.txt", "groundtruth.txt"))
    for text in (root.name, *(read_text(file)[:300] for file in lists if file.is_file())):
        if found := re.search(r"(?:freiburg|\bfr)([123])(?![0-9])", text):
            return found[1]
    return None
