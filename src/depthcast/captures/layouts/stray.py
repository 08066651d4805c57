"""Stray Scanner: a video, depth images, and a CSV row for each frame."""

import re
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from depthcast.captures.io.entries import Entry
from depthcast.captures.io.text import Row, read_columns, read_numbers
from depthcast.captures.io.video import Video
from depthcast.captures.layouts.arkit import sized_for_color
from depthcast.captures.lens import Lens, lens_of_matrix
from depthcast.captures.listing import Y_UP, Listing, Record, Streams, check_frame_count, wants_own_poses
from depthcast.captures.options import Options
from depthcast.captures.pairing import by_stamp
from depthcast.geometry.rigid import pose_of_values
from depthcast.support.errors import InputError

_COLUMNS = ("timestamp", "frame", "x", "y", "z", "qx", "qy", "qz", "qw")
_LENS_COLUMNS = ("fx", "fy", "cx", "cy")


def matches(root: Entry) -> bool:
    found = sum((root / name).is_file() for name in ("odometry.csv", "camera_matrix.csv", "rgb.mp4"))
    return found >= 2


def read(root: Entry, options: Options) -> Listing:
    file = root / "odometry.csv"
    depths = by_stamp((root / "depth").files((".png", ".npy")))
    streams = Streams(root, depth=depths, confidence=by_stamp((root / "confidence").files((".png", ".npy"))))
    video = Video(root / "rgb.mp4") if (root / "rgb.mp4").is_file() else None
    if not file.is_file():
        return _without_odometry(root, streams, video, options)
    names = _COLUMNS if wants_own_poses(options) else _COLUMNS[:2]
    columns, rows = read_columns(file, *names)
    check_frame_count(len(rows), file)
    table = np.array([row.picked([columns[name] for name in names]) for row in rows]).reshape(-1, len(names))
    poses = pose_of_values(table[:, 2:]) if wants_own_poses(options) else [None] * len(rows)
    lens_of = _lens_reader(root, columns)

    records: dict[int, Record] = {}
    for row, (time_s, frame), pose in zip(rows, table[:, :2].tolist(), poses, strict=True):
        if not (frame.is_integer() and 0 <= frame < 1e9) or int(frame) in records:
            raise InputError(f"{row}: the frame number {frame:g} is repeated, or is not a whole number. Mend it.")
        key = str(int(frame))
        lens = options.intrinsics or sized_for_color(lens_of(row), video.size if video else None, row)
        records[int(frame)] = streams.record(key, key.zfill(6), lens, pose=pose, pose_file=file, timestamp=time_s)
        depths.pop(key, None)
    unposed = [(depth.stem, f"it has no row in {file.name}") for depth in depths.values()]
    count = max(max(records, default=-1) + 1, len(records) + len(unposed))
    warnings = _attach_video(records, video, count)
    return Listing(records=list(records.values()), up=Y_UP, skipped=unposed, warnings=warnings)


def _without_odometry(root: Entry, streams: Streams, video: Video | None, options: Options) -> Listing:
    lens = options.intrinsics or sized_for_color(_last_lens(root), video.size if video else None, root)
    keys = [key for key in streams.frames() if re.fullmatch("[0-9]{1,9}", key)]
    records = {int(key): streams.record(key, key.zfill(6), lens) for key in keys}
    warnings = _attach_video(records, video, max(records, default=-1) + 1)
    return Listing(records=list(records.values()), why_no_poses="It has no odometry.csv.", warnings=warnings)


def _last_lens(root: Entry) -> Lens:
    return lens_of_matrix(read_numbers(root / "camera_matrix.csv", 9), root / "camera_matrix.csv")


def _lens_reader(root: Entry, columns: dict[str, int]) -> Callable[[Row], Lens]:
    """Each row's own intrinsics. Older files have only the last frame's."""
    positions = [columns[name] for name in _LENS_COLUMNS if name in columns]
    last_lens = cache(partial(_last_lens, root))

    def lens_of(row: Row) -> Lens:
        if len(positions) == 4 and any(row.cell(column) for column in positions):
            fx, fy, cx, cy = row.picked(positions)
            return Lens(fx, fy, cx, cy)
        return last_lens()

    return lens_of


def _attach_video(records: dict[int, Record], video: Video | None, count: int) -> list[str]:
    if video is None:
        return ["rgb.mp4 is missing, so there is no colour."]
    lost = count - video.length
    mismatch = f"{video.file} holds {video.length} frames, but the poses and depth images number {count}."
    if lost not in (0, 1):
        return [f"{mismatch} They cannot be paired, so colour is left out."]
    for frame, record in records.items():
        if frame >= lost:
            record.color = video.frame(frame - lost)
    if lost:
        return [
            f"{mismatch} The app stamps its first frame before the video's start, so that one is taken to be lost: "
            "frame 0 has no colour, and frame N has the video's frame N − 1."
        ]
    return []
