"""Plain folders of depth, colour and poses."""

import re

import numpy as np

from depthcast.captures.io.entries import Entry
from depthcast.captures.io.images import COLOR_SUFFIXES, DEPTH_SUFFIXES, image_file
from depthcast.captures.io.lens_files import read_lens
from depthcast.captures.io.pose_files import as_seconds
from depthcast.captures.lens import Lens
from depthcast.captures.listing import Listing, Streams
from depthcast.captures.options import Options
from depthcast.captures.pairing import attach_color_by_time, by_stamp
from depthcast.support.errors import InputError

_DEPTH = ("depth", "depths", "depth_images")
_COLOR = ("color", "colour", "rgb", "images", "image")
_POSES = ("poses.txt", "poses.csv", "trajectory.txt", "trajectory.csv", "traj.txt", "groundtruth.txt", "poses", "pose")
_INTRINSICS = (
    "intrinsics.txt",
    "intrinsics.csv",
    "intrinsics.json",
    "intrinsic.json",
    "camera_intrinsic.json",
    "camera.json",
    "K.txt",
    "cam_K.txt",
)


def matches(root: Entry) -> bool:
    return any((root / name).is_folder() for name in _DEPTH)


def stored_lens(root: Entry) -> Lens | None:
    file = root.first(*_INTRINSICS)
    return read_lens(file) if file else None


def read(root: Entry, options: Options) -> Listing:
    depths = _stream(root, _DEPTH, DEPTH_SUFFIXES)
    if not depths:
        raise InputError(f"{root} has no depth images ({', '.join(DEPTH_SUFFIXES)}) in depth/. Check the path.")
    colors = _stream(root, _COLOR, COLOR_SUFFIXES)
    lens = options.intrinsics or stored_lens(root)
    if lens is None:
        raise InputError(f"{root} has no intrinsics. Pass --intrinsics fx,fy,cx,cy, or save them as intrinsics.txt.")
    pose_source = options.trajectory or root.first(*_POSES)
    if pose_source is None:
        raise InputError(f"{root} has no poses. Pass --trajectory FILE, or save them as poses.txt or in poses/.")

    listing = Listing(records=[], depth_unit=options.depth_unit or _depth_unit(next(iter(depths.values()))))
    times_s, color_times_s = _times(depths), _times(colors)
    if times_s is None and colors and not colors.keys() & depths.keys():
        colors = _renamed(colors, depths, root, listing)
    confidences, masks = _stream(root, ("confidence",), (".png", ".npy")), _stream(root, ("mask", "masks"), (".png",))
    streams = Streams(root, depth=depths, color=colors, confidence=confidences, mask=masks)
    poses = by_stamp(pose_source.files([".txt", ".csv"]))
    listing.pose_file = None if pose_source.is_folder() else pose_source
    for position, key in enumerate(streams.frames() if times_s is None else depths):
        time_s, name = None if times_s is None else float(times_s[position]), (depths.get(key) or colors[key]).stem
        listing.records.append(streams.record(key, name, lens, timestamp=time_s, pose_file=poses.get(key)))
    if times_s is not None and color_times_s is not None:
        attach_color_by_time(listing.records, [image_file(file, True) for file in colors.values()], color_times_s)
    return listing


def _stream(root: Entry, names: tuple[str, ...], suffixes: tuple[str, ...]) -> dict[str, Entry]:
    folder = root.first(*names)
    return by_stamp(folder.files(suffixes) if folder else [])


def _depth_unit(first: Entry) -> float:
    """Integers are millimetres, and floats are metres."""
    return 1.0 if first.suffix not in (".png", ".pgm") and image_file(first).read().dtype.kind == "f" else 0.001


def _times(files: dict[str, Entry]) -> np.ndarray | None:
    """Names are times if they have decimals, or are as large as Unix times. Otherwise they count frames."""
    if files and all(re.fullmatch(r"[0-9]*\.[0-9]+|[0-9]{10,}", key) for key in files):
        return as_seconds(np.array([float(key) for key in files]))
    return None


def _renamed(colors: dict[str, Entry], depths: dict[str, Entry], root: Entry, listing: Listing) -> dict[str, Entry]:
    if len(colors) != len(depths):
        raise InputError(
            f"{root} has {len(depths)} depth and {len(colors)} colour images, whose names share no number, so they "
            "cannot be paired. Give the images of a frame the same number."
        )
    listing.warnings.append("The names of colour and depth images share no number, so they were paired in order.")
    return dict(zip(depths, colors.values(), strict=True))
