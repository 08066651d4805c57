"""TUM RGB-D: lists of depth, colour and poses, each on its own clock ticks."""

import re

import numpy as np

from depthcast.captures.io.entries import Entry
from depthcast.captures.io.images import image_file
from depthcast.captures.io.text import data_rows, read_text
from depthcast.captures.lens import PRIMESENSE, Lens
from depthcast.captures.listing import Listing, Record, check_frame_count
from depthcast.captures.options import Options
from depthcast.captures.pairing import attach_color_by_time
from depthcast.support.errors import InputError

DEPTH_UNIT = 1 / 5000
# The published distortion is left in: undoing it on a real sample made the views agree no better, and lost pixels.
_LENSES = {
    "1": Lens(517.3, 516.5, 318.6, 255.3, (640, 480)),
    "2": Lens(520.9, 521.0, 325.1, 249.7, (640, 480)),
    "3": Lens(535.4, 539.2, 320.1, 247.6, (640, 480)),
}


def matches(root: Entry) -> bool:
    return (root / "depth.txt").is_file()


def read(root: Entry, options: Options) -> Listing:
    lens, warnings = options.intrinsics or _sensor_lens(root), []
    if lens is None:
        lens = PRIMESENSE
        warnings.append(
            f"{root} does not name a Freiburg sensor, so fx = fy = 525 at 640×480 is assumed. If that is wrong, pass "
            "--intrinsics fx,fy,cx,cy."
        )
    records = [
        Record(name=file.stem, lens=lens, timestamp=time_s, depth=image_file(file))
        for time_s, file in _timed_files(root / "depth.txt")
    ]
    if (root / "rgb.txt").is_file():
        colors = _timed_files(root / "rgb.txt")
        images = [image_file(file, as_color=True) for _, file in colors]
        attach_color_by_time(records, images, np.array([time_s for time_s, _ in colors]))
    poses = options.trajectory or root.first("groundtruth.txt", "pose.txt")
    if poses is None:
        raise InputError(f"{root / 'groundtruth.txt'} is missing. Restore it, or pass poses with --trajectory FILE.")
    return Listing(records=records, depth_unit=DEPTH_UNIT, pose_file=poses, warnings=warnings)


def _timed_files(listing: Entry) -> list[tuple[float, Entry]]:
    rows, folder, files = data_rows(listing), listing.parent, []
    check_frame_count(len(rows), listing)
    for row in rows:
        time_s = row.number(0)
        if len(row.cells) < 2 or not np.isfinite(time_s):
            raise InputError(f"{row} does not hold a time and a path. Mend or remove that line.")
        files.append((time_s, folder / " ".join(row.cells[1:])))
    return files


def _sensor_lens(root: Entry) -> Lens | None:
    """The sensor is named by the folder, and in the lists' comments."""
    lists = (root / name for name in ("depth.txt", "groundtruth.txt"))
    for text in (root.name, *(read_text(file)[:300] for file in lists if file.is_file())):
        if found := re.search(r"(?:freiburg|\bfr)([123])(?![0-9])", text):
            return _LENSES[found[1]]
    return None
