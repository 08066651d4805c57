"""Which colour image and which pose belong to a depth image. Nothing is paired by position unless the counts agree."""

import re
from collections.abc import Sequence

import numpy as np

from depthcast.captures.io.entries import Entry
from depthcast.captures.io.images import Pixels
from depthcast.captures.io.pose_files import PoseFile, as_seconds
from depthcast.captures.listing import Listing, Record
from depthcast.captures.poses import SAME_TIME_S, Trajectory, nearest_in_time
from depthcast.support.errors import InputError

COLOR_LAG_S = 0.05  # colour that is further than this from a depth image is not used with it
_LAST_NUMBER = re.compile(r"([0-9]{1,30}(?:\.[0-9]{1,30})?)[^0-9]*$")


def stamp_of(stem: str) -> str:
    """The last number in a file's name, without leading zeros; or the whole stem."""
    found = _LAST_NUMBER.search(stem)
    return stem if found is None else found[1].lstrip("0") or "0"


def by_stamp(files: Sequence[Entry]) -> dict[str, Entry]:
    """By the number in each name or, where that does not tell them apart, by stem."""
    keyed = {stamp_of(file.stem): file for file in files}
    if len(keyed) < len(files):
        keyed = {file.stem: file for file in files}
    if len(keyed) < len(files):
        twin = next(file for file in files if keyed[file.stem] is not file)
        raise InputError(f"{twin} and {keyed[twin.stem].name} are the same frame. Keep one kind of file there.")
    return keyed


def attach_color_by_time(records: list[Record], colors: Sequence[Pixels], times_s: np.ndarray) -> None:
    """Colour from another instant keeps its own time, and so gets its own pose."""
    nearest = nearest_in_time(times_s, np.array([record.timestamp for record in records], float), COLOR_LAG_S)
    for record, index in zip(records, nearest.tolist(), strict=True):
        if index >= 0:
            record.color = colors[index]
            if abs(times_s[index] - record.timestamp) > SAME_TIME_S:
                record.color_timestamp = float(times_s[index])


def attach_poses(listing: Listing, poses: PoseFile) -> None:
    """By time where both have times, and else by the frames' numbers or their order."""
    records = listing.records
    if poses.stamps is not None and all(record.timestamp is not None for record in records):
        listing.trajectory = Trajectory(as_seconds(poses.stamps), poses.poses, str(poses.file))
        return
    keys = [stamp_of(record.name) for record in records]
    numbers = [int(key) for key in keys] if all(key.isascii() and key.isdigit() for key in keys) else []
    stamps, count = poses.stamps, len(poses.poses)
    is_numbered = stamps is not None and (stamps == np.floor(stamps)).all()
    labelled = {stamp: row for row, stamp in enumerate(stamps.tolist())} if stamps is not None and is_numbered else {}
    rows: Sequence[int | None]
    if len(labelled) == count and 2 * sum(number in labelled for number in numbers) > len(records):
        rows = [labelled.get(number) for number in numbers]
    elif count == len(records):
        rows = range(count)
    elif stamps is None and numbers and max(numbers) < count:
        rows = numbers
        listing.warnings.append(
            f"{poses.file} holds {count} poses for {len(records)} frames. Each frame took the pose that its number "
            "names, counting from 0."
        )
    else:
        raise InputError(
            f"{poses.file} holds {count} poses, but there are {len(records)} frames, so they cannot be paired. "
            "Give one pose a frame, or start each line with the number or the time in its image's name."
        )
    for record, row in zip(records, rows, strict=True):
        record.pose, record.pose_file = (None, None) if row is None else (poses.poses[row], poses.file)
