"""ScanNet as its SensReader exports it, from Python or from C++. BundleFusion and 3RScan have the second form."""

import re
from typing import Annotated

import numpy as np
from pydantic import Field

from depthcast.captures.io.entries import Entry
from depthcast.captures.io.fields import Fields, Side, flat, validated
from depthcast.captures.io.images import blaming
from depthcast.captures.io.lens_files import named_values
from depthcast.captures.io.pose_files import read_pose
from depthcast.captures.io.text import read_numbers, read_text
from depthcast.captures.layouts import seven_scenes
from depthcast.captures.lens import Lens, lens_of_matrix
from depthcast.captures.listing import Z_UP, Listing, Streams
from depthcast.captures.options import Options
from depthcast.geometry.camera import checked_pose


class _Info(Fields):
    m_depthWidth: Side
    m_depthHeight: Side
    m_colorWidth: Side
    m_colorHeight: Side
    m_depthShift: float = Field(gt=1e-6, lt=1e9)
    m_calibrationDepthIntrinsic: Annotated[np.ndarray, flat(16)]
    m_calibrationColorIntrinsic: Annotated[np.ndarray, flat(16)]
    m_calibrationDepthExtrinsic: Annotated[np.ndarray, flat(16)] = np.eye(4)
    m_calibrationColorExtrinsic: Annotated[np.ndarray, flat(16)] = np.eye(4)


def _info_file(root: Entry) -> Entry | None:
    file = root.first("_info.txt", "info.txt")
    return file if file and seven_scenes.sequences(root) and "m_calibration" in read_text(file) else None


def matches(root: Entry) -> bool:
    return (root / "intrinsic/intrinsic_depth.txt").is_file() or _info_file(root) is not None


def read(root: Entry, options: Options) -> Listing:
    listing = _from_cpp(root, info, options) if (info := _info_file(root)) else _from_python(root, options)
    if scene := re.fullmatch(r"scene([0-9]{4})_[0-9]{2}", root.name):  # ScanNet itself, whose scans were levelled
        listing.venue, listing.up = scene[1], Z_UP
    return listing


def _from_python(root: Entry, options: Options) -> Listing:
    poses = (root / "pose").keyed(r"([0-9]{1,9})\.txt")
    depths = (root / "depth").keyed(r"([0-9]{1,9})\.png")
    colors = (root / "color").keyed(r"([0-9]{1,9})\.(?:jpe?g|png)")
    streams = Streams(root, depth=depths, color=colors)
    lens = options.intrinsics or _lens(root / "intrinsic/intrinsic_depth.txt")
    color_lens = options.color_intrinsics or (_lens(root / "intrinsic/intrinsic_color.txt") if colors else None)
    records = [streams.record(key, key, lens, color_lens=color_lens, pose=poses.get(key)) for key in streams.frames()]
    listing = Listing(records=records, skipped=streams.absent(poses))
    if options.color_from_depth is None:
        for stream, file in (root / "intrinsic").keyed(r"extrinsic_(color|depth)\.txt").items():
            _take_extrinsic(listing, stream.lower(), read_pose(file), file)
    return listing


def _from_cpp(root: Entry, file: Entry, options: Options) -> Listing:
    info, listing = validated(_Info, named_values(read_text(file)), file), seven_scenes.frames_listing(root)
    listing.depth_unit = 1 / info.m_depthShift
    lens = lens_of_matrix(info.m_calibrationDepthIntrinsic, file, (info.m_depthWidth, info.m_depthHeight))
    color_lens = lens_of_matrix(info.m_calibrationColorIntrinsic, file, (info.m_colorWidth, info.m_colorHeight))
    for record in listing.records:
        record.lens, record.color_lens = lens, color_lens
    if options.color_from_depth is None:
        _take_extrinsic(listing, "depth", info.m_calibrationDepthExtrinsic.reshape(4, 4), file)
        _take_extrinsic(listing, "color", info.m_calibrationColorExtrinsic.reshape(4, 4), file)
    return listing


def _take_extrinsic(listing: Listing, stream: str, pose: np.ndarray, file: Entry) -> None:
    """SensReader takes points to the colour camera by depth's extrinsic, and never uses colour's."""
    if np.allclose(pose, np.eye(4), atol=1e-4):
        return
    if stream == "depth":
        with blaming(file):
            listing.color_from_depth = checked_pose(pose)
    else:
        listing.warnings.append(
            f"{file}: colour's extrinsic is not the identity. As in SensReader, it was not applied. If colour is "
            "misplaced, pass --color-from-depth."
        )


def _lens(file: Entry) -> Lens:
    """An export at another image size leaves K as it was for the sensor."""
    return lens_of_matrix(read_numbers(file, 16, 9), file).sized_as_one_of((640, 480), (1296, 968))
