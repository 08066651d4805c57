"""Plain folders of depth, colour and poses."""

import re
from functools import partial

from depthcast.captures.io import colmap
from depthcast.captures.io.entries import Entry
from depthcast.captures.io.images import COLOR_SUFFIXES, DEPTH_SUFFIXES, image_file
from depthcast.captures.io.lens_files import LENS_SUFFIXES, read_lens, read_lenses
from depthcast.captures.io.pose_files import POSE_SUFFIXES, read_pose_file
from depthcast.captures.lens import UNKNOWN_LENS, Lens
from depthcast.captures.listing import Listing, Streams, wants_own_poses
from depthcast.captures.options import Options
from depthcast.captures.pairing import attach_color_by_time, attach_lenses, by_stamp, stamp_of, times_of_names
from depthcast.support.errors import InputError

_DEPTH = ("depth", "depths", "depth_images", "depth_maps", "depth_left")
_COLOR = ("color", "colour", "rgb", "images", "image", "colors", "rgbs", "color_images", "rgb_images", "image_left")
# The usual names, in the order of preference; and what any other must hold.
_POSES = ("poses.txt", "poses.csv", "trajectory.txt", "trajectory.csv", "traj.txt", "groundtruth.txt", "poses", "pose")
_POSE_WORDS = r"pose|traj|ground_?truth|odom|c2w|w2c"
_INTRINSICS = (
    *("intrinsics.txt", "intrinsics.csv", "intrinsics.json", "intrinsic.json"),
    *("camera_intrinsic.json", "camera.json", "K.txt", "cam_K.txt"),
)
_LENS_WORDS = r"intrinsic|calib|cam(era)?[-_]?(matrix|info|param|k$)|^(k|cam|camera)$"
_COLOR_WORDS = r"colou?r|rgb"


def matches(root: Entry) -> bool:
    return any((root / name).is_folder() for name in _DEPTH)


def read(root: Entry, options: Options, assumed: tuple[Lens, str] | None = None, poses: Entry | None = None) -> Listing:
    """`assumed` holds the intrinsics to take where the folder has none, and whose they are."""
    depths, colors = _stream(root, _DEPTH, DEPTH_SUFFIXES), _stream(root, _COLOR, COLOR_SUFFIXES)
    if not depths:
        raise InputError(f"{root} has no depth images ({', '.join(DEPTH_SUFFIXES)}) in depth/. Check the path.")
    listing = Listing(records=[], depth_unit=options.depth_unit or _depth_unit(next(iter(depths.values()))))
    if wants_own_poses(options):
        listing.pose_file = poses or pose_file(root, listing)
        listing.why_no_poses = "" if listing.pose_file else "It has no poses.txt, poses/ or COLMAP model."
    times_s, color_times_s = times_of_names(list(depths)), times_of_names(list(colors))
    if colors and (times_s is None or color_times_s is None) and not colors.keys() & depths.keys():
        if times_s is None or len(colors) == len(depths):
            colors = _renamed(colors, depths, root, listing)
        else:
            listing.warnings.append("Depth images are named by time, and colour images are not, so colour is left out.")
    confidences, masks = _stream(root, ("confidence",), (".png", ".npy")), _stream(root, ("mask", "masks"), (".png",))
    streams = Streams(root, depth=depths, color=colors, confidence=confidences, mask=masks)
    for position, key in enumerate(streams.frames() if times_s is None else depths):
        time_s, name = None if times_s is None else float(times_s[position]), (depths.get(key) or colors[key]).stem
        listing.records.append(streams.record(key, name, UNKNOWN_LENS, timestamp=time_s))
    if times_s is not None and color_times_s is not None:
        attach_color_by_time(listing.records, [image_file(file, True) for file in colors.values()], color_times_s)
    if not attach_stored_lenses(listing, options, root) and not _attach_lenses_by_frame(listing, options, root):
        if assumed is None:
            raise InputError(
                f"{root} has no intrinsics. Pass --intrinsics fx,fy,cx,cy, or save them as intrinsics.txt."
            )
        listing.assume(*assumed)
    return listing


def pose_file(root: Entry, listing: Listing) -> Entry | None:
    usual = [entry for name in _POSES if (entry := root.first(name))]
    found = [file for file in root.files(POSE_SUFFIXES) if re.search(_POSE_WORDS, file.stem, re.IGNORECASE)]
    found += [
        each
        for each in root.folders()
        if re.search(_POSE_WORDS, each.name, re.IGNORECASE) and each.files(POSE_SUFFIXES)
    ]
    others = [entry for entry in (*found, colmap.images_file(root)) if entry and entry not in usual]
    if not usual and len(others) > 1:
        raise InputError(f"{root} has poses in {_listed(others)}. Name the one to use with --trajectory.")
    if passed_over := (usual + others)[1:]:
        listing.warnings.append(f"The poses are from {usual[0]}, not {_listed(passed_over)}. --trajectory chooses.")
    return next(iter(usual + others), None)


def lens_files(folder: Entry) -> list[Entry]:
    files = [file for file in folder.files(LENS_SUFFIXES) if re.search(_LENS_WORDS, file.stem, re.IGNORECASE)]
    return [file for file in files if not re.search(r"^frame|extrinsic|imu", file.stem, re.IGNORECASE)]


def attach_stored_lenses(listing: Listing, options: Options, *folders: Entry) -> bool:
    """From the first of these folders with a file of intrinsics. Returns whether the frames now have some."""
    if options.intrinsics is not None:
        return True
    for folder in folders:
        if not (files := lens_files(folder)):
            continue
        of_color = [file for file in files if re.search(_COLOR_WORDS, file.stem, re.IGNORECASE)]
        of_depth = [file for file in files if "depth" in file.stem.lower()]
        choices = [usual] if (usual := folder.first(*_INTRINSICS)) else of_depth or files
        lenses = read_lenses(choices[0])
        if any(read_lenses(other) != lenses for other in choices[1:]):
            raise InputError(f"{folder} has intrinsics in {_listed(choices)}. Name the one to use with --intrinsics.")
        lens, color_lens = next(iter(lenses.values())), lenses.get("color") if len(lenses) > 1 else None
        if choices == of_depth and len(of_color) == 1 and of_color != of_depth:
            color_lens = read_lens(of_color[0], "color")
        for record in listing.records:
            record.lens, record.color_lens = lens, None if color_lens == lens else color_lens
        listing.warnings += _lens_warnings(choices[0], lens, color_lens, options)
        return True
    return False


def _lens_warnings(file: Entry, lens: Lens, color_lens: Lens | None, options: Options) -> list[str]:
    warnings = []
    if lens.distorts and options.distortion is None:
        warnings.append(
            f"The distortion in {file} is removed. If the images have none left, pass --distortion 0,0,0,0."
        )
    if color_lens not in (None, lens) and options.color_from_depth is None:
        warnings.append(
            f"{file} is taken to mean that depth is not aligned to colour, which is placed only roughly without "
            "--color-from-depth. If depth is aligned, pass the colour camera's as --intrinsics."
        )
    return warnings


def _attach_lenses_by_frame(listing: Listing, options: Options, root: Entry) -> bool:
    """From a file for each frame, or from the file of poses."""
    if files := _stream(root, ("intrinsics", "intrinsic"), LENS_SUFFIXES):
        if not all(stamp_of(record.name) in files for record in listing.records):
            return attach_stored_lenses(listing, options, next(iter(files.values())).parent)
        for record in listing.records:
            record.lens = partial(read_lens, files[stamp_of(record.name)])
        return True
    for source in filter(None, (options.trajectory, listing.pose_file, colmap.images_file(root))):
        if (poses := read_pose_file(source)).lenses():
            attach_lenses(listing.records, poses)
            return True
    return False


def _listed(entries: list[Entry]) -> str:
    return ", ".join(entry.name for entry in entries[:5]) + ", …" * (len(entries) > 5)


def _stream(root: Entry, names: tuple[str, ...], suffixes: tuple[str, ...]) -> dict[str, Entry]:
    folder = root.first(*names)
    return by_stamp(folder.files(suffixes) if folder else [])


def _depth_unit(first: Entry) -> float:
    """Integers are millimetres, and floats are metres."""
    return 1.0 if first.suffix not in (".png", ".pgm") and image_file(first).read().dtype.kind == "f" else 0.001


def _renamed(colors: dict[str, Entry], depths: dict[str, Entry], root: Entry, listing: Listing) -> dict[str, Entry]:
    if len(colors) != len(depths):
        raise InputError(
            f"{root} has {len(depths)} depth and {len(colors)} colour images, whose names share no number, so they "
            "cannot be paired. Give the images of a frame the same number."
        )
    listing.warnings.append("The names of colour and depth images share no number, so they were paired in order.")
    return dict(zip(depths, colors.values(), strict=True))
