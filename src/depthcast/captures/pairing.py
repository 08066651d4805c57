"""Which colour image and which pose belong to a depth image. Nothing is paired by position unless the counts agree."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from depthcast.captures.io.entries import Entry, numeric_order
from depthcast.captures.io.images import Pixels
from depthcast.captures.io.pose_files import PoseFile
from depthcast.captures.listing import Listing, Record
from depthcast.captures.poses import SAME_TIME_S, Trajectory, nearest_in_time
from depthcast.support.errors import InputError

COLOR_LAG_S = 0.05  # colour that is further than this from a depth image is not used with it
_SAME_STAMP = 2e-6  # a Unix time's rounding
_LAST_NUMBER = re.compile(r"([0-9]{1,30}(?:\.[0-9]{1,30})?)[^0-9]*$")

Rows = list[int | None]  # for each frame, its row in a file of poses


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


def as_seconds(stamps: np.ndarray) -> np.ndarray:
    """Unix times come in seconds, or in milli-, micro- or nanoseconds, and their size says which."""
    finite = stamps[np.isfinite(stamps)]
    typical = np.median(finite) if len(finite) else 0
    return stamps / next((unit for unit in (1e9, 1e6, 1e3) if typical > 1e8 * unit), 1)


def times_of_names(stamps: Sequence[str]) -> np.ndarray | None:
    """Names are times if they have decimals, or are as large as Unix times. Otherwise they count frames."""
    if stamps and all(re.fullmatch(r"[0-9]*\.[0-9]+|[0-9]{10,}", stamp) for stamp in stamps):
        return as_seconds(np.array([float(stamp) for stamp in stamps]))
    return None


def frame_stamps(records: list[Record]) -> np.ndarray:
    """The first of these that tells all frames apart: their times, the numbers in their names, their positions."""
    numbers = [stamp_of(record.name) for record in records]
    counts = np.array([number if re.fullmatch("[0-9]{1,9}", number) else "nan" for number in numbers], float)
    for stamps in (np.array([record.timestamp for record in records], float), times_of_names(numbers), counts):
        if stamps is not None and np.isfinite(stamps).all() and (np.diff(np.sort(stamps)) > 2 * _SAME_STAMP).all():
            return stamps
    return np.arange(len(records), dtype=float)


def attach_color_by_time(records: list[Record], colors: Sequence[Pixels], times_s: np.ndarray) -> None:
    """Colour from another instant keeps its own time, and so gets its own pose."""
    nearest = nearest_in_time(times_s, np.array([record.timestamp for record in records], float), COLOR_LAG_S)
    for record, index in zip(records, nearest.tolist(), strict=True):
        if index >= 0:
            record.color = colors[index]
            if abs(times_s[index] - record.timestamp) > SAME_TIME_S:
                record.color_timestamp = float(times_s[index])


def attach_poses(listing: Listing, poses: PoseFile, *, by_clock: bool = False) -> None:
    """By the images that the file names, else by time, else by the frames' numbers, else in order."""
    records = listing.records
    listing.warnings += poses.warnings
    for name, value in poses.conventions.items():
        setattr(listing, name, value)
    times_s = _frame_times(records)
    if poses.is_own and times_s is not None and not np.array_equal(times_s, frame_stamps(records)):
        times_s = None
    trajectory = None if times_s is None else _trajectory(poses, times_s)
    rows = None if by_clock and not poses.is_own else _rows_by_label(records, poses)
    if (
        trajectory
        and times_s is not None
        and (rows is None or poses.is_own or _trusts_clock(poses, trajectory, times_s))
    ):
        listing.trajectory = trajectory
        for record, time_s in zip(records, times_s.tolist(), strict=True):
            record.timestamp = time_s
        return
    for record, row in zip(records, rows or _rows_in_order(listing, poses), strict=True):
        record.pose, record.pose_file = (None, None) if row is None else (poses.poses[row], poses.file)


def attach_lenses(records: list[Record], poses: PoseFile) -> None:
    """Where a file of poses has intrinsics too."""
    lenses, rows, times_s = poses.lenses() or [], _rows_by_label(records, poses), _frame_times(records)
    if rows is None and times_s is not None and (trajectory := _trajectory(poses, times_s)):
        rows = [row if row >= 0 else None for row in nearest_in_time(trajectory.times_s, times_s, np.inf).tolist()]
    for record, row in zip(records, rows or _rows_in_order(Listing(records=records), poses), strict=True):
        record.lens = lenses[row or 0]


def _frame_times(records: list[Record]) -> np.ndarray | None:
    if all(record.timestamp is not None for record in records):
        return as_seconds(np.array([record.timestamp for record in records]))
    return times_of_names([stamp_of(record.name) for record in records])


def _trajectory(poses: PoseFile, frame_times_s: np.ndarray) -> Trajectory | None:
    if poses.stamps is not None:
        times_s = by_size = as_seconds(poses.stamps)
        if poses.stamps_a_second:
            # The images' names may count in the header's unit too, and then their size alone has scaled them.
            stated = poses.stamps / poses.stamps_a_second
            times_s = by_size if _overlap(by_size, frame_times_s) and not _overlap(stated, frame_times_s) else stated
    elif (named_s := times_of_names([stamp_of(_stem(label)) for label in poses.labels or ()])) is not None:
        times_s = named_s
    else:
        return None
    return Trajectory(times_s, poses.poses, str(poses.file), _SAME_STAMP if poses.is_own else SAME_TIME_S)


def _overlap(times_s: np.ndarray, others_s: np.ndarray) -> bool:
    """Whether most of the second lie within the span of the first."""
    return 2 * ((others_s >= np.fmin.reduce(times_s)) & (others_s <= np.fmax.reduce(times_s))).sum() > len(others_s)


def _trusts_clock(poses: PoseFile, trajectory: Trajectory, frame_times_s: np.ndarray) -> bool:
    """Where the frames could be paired by their labels too."""
    if poses.labels is None:  # the stamps are frame numbers, unless they are the frames' very times
        own = nearest_in_time(frame_times_s, trajectory.times_s, trajectory.same_time_s)
        return 2 * (own >= 0).sum() > len(own)
    names_images = not all(re.fullmatch("[0-9.]*", label) for label in poses.labels)
    return not names_images and _overlap(trajectory.times_s, frame_times_s)


def _stem(label: str) -> str:
    return re.sub(r"\.([A-Za-z][A-Za-z0-9]*|0)$", "", label.replace("\\", "/").rpartition("/")[2])


def _rows_by_label(records: list[Record], poses: PoseFile) -> Rows | None:
    """None unless most frames, or most rows, find their match."""
    if poses.is_own and poses.stamps is not None:
        nearest = nearest_in_time(poses.stamps, frame_stamps(records), _SAME_STAMP)
        return [row if row >= 0 else None for row in nearest.tolist()]
    labels = poses.labels
    if labels is None and poses.stamps is not None and (poses.stamps == np.floor(poses.stamps)).all():
        labels = [f"{stamp:.0f}" for stamp in poses.stamps.tolist()]
    if labels is None:
        return None
    stems, names = [_stem(label) for label in labels], [record.name for record in records]
    photos = [record.color.file.stem if record.color and record.color.file else record.name for record in records]
    numbers = [stamp_of(stem) for stem in stems], [stamp_of(name) for name in names]
    if len(labels) == len(records) and _are_offset(*numbers):
        return None
    for ours, theirs in ((photos, stems), (names, stems), numbers[::-1]):
        row_of, uses = {label: row for row, label in enumerate(theirs)}, Counter(ours)
        rows = [row_of.get(key) if uses[key] == 1 else None for key in ours]
        if 2 * sum(row is not None for row in rows) > min(len(records), len(labels)):
            for row, label in enumerate(theirs):
                if row != row_of[label] and not np.array_equal(poses.poses[row], poses.poses[row_of[label]]):
                    raise InputError(f"{poses.file} gives the frame {label:.60} two poses. Remove one.")
            return rows
    return None


def _are_offset(labels: list[str], numbers: list[str]) -> bool:
    """As where one counts from 0 and the other from 1."""
    if not all(re.fullmatch("[0-9]{1,9}", each) for each in labels + numbers):
        return False
    offsets = np.sort(np.array(labels, int)) - np.sort(np.array(numbers, int))
    return bool(offsets[0] and (offsets == offsets[0]).all())


def _rows_in_order(listing: Listing, poses: PoseFile) -> Rows:
    records, count = listing.records, len(poses.poses)
    if count == len(records):
        if poses.labels is not None:
            keys = [numeric_order(_stem(label)) for label in poses.labels]
            order = sorted(range(count), key=keys.__getitem__)
        else:
            order = list(range(count)) if poses.stamps is None else np.argsort(poses.stamps, kind="stable").tolist()
        if poses.labels is not None or (poses.stamps is not None and (poses.stamps == np.floor(poses.stamps)).all()):
            listing.warnings.append(
                f"{poses.file} names or numbers its poses otherwise than the images are, so they were paired in order."
            )
        return list(order)
    numbers = [stamp_of(record.name) for record in records]
    counts_frames = all(re.fullmatch("[0-9]{1,9}", number) and int(number) < count for number in numbers)
    if poses.stamps is None and poses.labels is None and counts_frames and len(set(numbers)) == len(numbers):
        listing.warnings.append(
            f"{poses.file} holds {count} poses for {len(records)} frames. Each frame took the pose that its number "
            "names, counting from 0."
        )
        return [int(number) for number in numbers]
    raise InputError(
        f"{poses.file} holds {count} poses, but there are {len(records)} frames, so they cannot be paired. Give one "
        "pose a frame, or start each line with the number or the time in its image's name; or pass --poses tracked."
    )
