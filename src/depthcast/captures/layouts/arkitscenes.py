"""ARKitScenes, raw and 3dod: images named by time, and world-to-camera poses at 10 Hz."""

from collections.abc import Callable
from functools import partial

import numpy as np

from depthcast.captures.io.entries import Entry
from depthcast.captures.io.images import image_file
from depthcast.captures.io.text import data_rows, read_columns, read_numbers
from depthcast.captures.lens import Lens, whole_size
from depthcast.captures.listing import Z_UP, Listing, Record, Streams, wants_own_poses
from depthcast.captures.options import Options
from depthcast.captures.poses import Trajectory, nearest_in_time
from depthcast.geometry.rigid import pose_of_values
from depthcast.support.errors import InputError

_NAME_SLACK_S = 0.0015  # names of one instant differ by up to a millisecond
_POSE_SLACK_S = 0.005  # as in Apple's loader
_PHOTO_STREAMS = ("lowres_wide", "vga_wide", "wide")  # from the smallest
_VENUE_TABLES = ("metadata.csv", "raw_train_val_splits.csv", "3dod_train_val_splits.csv")

Stream = dict[float, Entry]


def _frames_folder(root: Entry) -> Entry:
    return root.first(f"{root.name}_frames") or root


def matches(root: Entry) -> bool:
    return _frames_folder(root).first("lowres_depth", "lowres_wide.traj") is not None


def read(root: Entry, options: Options) -> Listing:
    folder = _frames_folder(root)
    depths, truths = _stream(folder / "lowres_depth"), _stream(folder / "highres_depth")
    color_folder = folder.first(*_PHOTO_STREAMS) or folder / "lowres_wide"
    colors = _stream(color_folder)
    frames = dict(depths)
    for stream in (colors, truths):
        extra = _matched(frames, list(stream))
        frames |= {time_s: file for (time_s, file), twin in zip(stream.items(), extra, strict=True) if twin is None}
    times_s = sorted(frames)

    pincams = _stream(folder.first("lowres_wide_intrinsics") or folder / f"{color_folder.name}_intrinsics", "pincam")
    if not pincams and options.intrinsics is None:
        raise InputError(f"{folder} has no lowres_wide_intrinsics. Download that asset too, or pass --intrinsics.")
    wide_pincams = _stream(folder / "wide_intrinsics", "pincam") if truths else {}
    images = {"depth": depths, "color": colors, "confidence": _stream(folder / "confidence"), "truth": truths}
    streams = Streams(folder, **{name: dict(enumerate(_matched(files, times_s))) for name, files in images.items()})
    records, skipped = [], []
    for index, (pincam, wide) in enumerate(
        zip(_matched(pincams, times_s), _matched(wide_pincams, times_s), strict=True)
    ):
        name = frames[times_s[index]].stem
        if lens := options.intrinsics or _lazy_lens(pincam or wide):
            records.append(streams.record(index, name, lens, timestamp=times_s[index], truth_lens=_lazy_lens(wide)))
        else:
            skipped.append((name, "it has no .pincam file"))
    _take_largest_photos(records, folder, color_folder)
    video_id = frames[times_s[0]].stem.rpartition("_")[0] if frames else ""
    file = folder.first("lowres_wide.traj", "color.traj")
    return Listing(
        records=records,
        trajectory=_trajectory(file) if file and wants_own_poses(options) else None,
        why_no_poses="" if file else "It has no lowres_wide.traj, like the upsampling subset and a few raw videos.",
        pose_direction="world-to-camera",
        up=Z_UP,
        venue=_venue(folder, video_id),
        skipped=skipped,
    )


def _take_largest_photos(records: list[Record], folder: Entry, smallest: Entry) -> None:
    """The larger streams are of the same camera, at lower rates. A frame takes the largest of its own instant."""
    times_s = [record.timestamp or 0 for record in records]
    for name in _PHOTO_STREAMS[_PHOTO_STREAMS.index(smallest.name.lower()) + 1 :]:
        photos, pincams = _stream(folder / name), _stream(folder / f"{name}_intrinsics", "pincam")
        for record, photo, pincam in zip(records, _matched(photos, times_s), _matched(pincams, times_s), strict=True):
            if photo is not None:
                record.color = image_file(photo, as_color=True)
                record.color_lens = _read_pincam(pincam) if pincam else None


def _stream(folder: Entry, suffix: str = "png") -> Stream:
    return {float(key): file for key, file in folder.keyed(rf".*_([0-9]{{1,12}}\.[0-9]+)\.{suffix}").items()}


def _matched(stream: Stream, times_s: list[float]) -> list[Entry | None]:
    files = [*stream.values(), None]
    return [files[index] for index in nearest_in_time(np.array(list(stream)), np.array(times_s), _NAME_SLACK_S)]


def _lazy_lens(pincam: Entry | None) -> Callable[[], Lens] | None:
    return partial(_read_pincam, pincam) if pincam else None


def _read_pincam(file: Entry) -> Lens:
    width, height, fx, fy, cx, cy = read_numbers(file, 6).tolist()
    return Lens(fx, fy, cx, cy, whole_size(width, height, file))


def _trajectory(file: Entry) -> Trajectory:
    table = np.array([row.numbers(7, "time rx ry rz tx ty tz") for row in data_rows(file)])
    with np.errstate(all="ignore"):
        angles = np.linalg.norm(table[:, 1:4], axis=1, keepdims=True)
        quaternions = np.hstack([table[:, 1:4] * np.sinc(angles / (2 * np.pi)) / 2, np.cos(angles / 2)])
    return Trajectory(table[:, 0], pose_of_values(np.c_[table[:, 4:], quaternions]), str(file), _POSE_SLACK_S)


def _venue(folder: Entry, video_id: str) -> str | None:
    """The visit id, from the table that the download leaves beside the fold folders."""
    for ancestor in folder.ancestors(4):
        if (file := ancestor.first(*_VENUE_TABLES)) is None:
            continue
        try:
            columns, rows = read_columns(file, "video_id", "visit_id")
        except InputError:
            continue  # someone else's metadata.csv
        for row in rows:
            if row.cell(columns["video_id"]).removesuffix(".0") == video_id:
                visit = row.cell(columns["visit_id"]).removesuffix(".0")
                return visit if visit.isdigit() else None
    return None
