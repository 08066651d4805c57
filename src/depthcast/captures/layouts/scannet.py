"""ScanNet as its SensReader exports it."""

import re

import numpy as np

from depthcast.captures.io.entries import Entry
from depthcast.captures.io.pose_files import read_pose
from depthcast.captures.io.text import read_numbers
from depthcast.captures.lens import Lens, lens_of_matrix
from depthcast.captures.listing import Listing, Streams
from depthcast.captures.options import Options


def matches(root: Entry) -> bool:
    return (root / "intrinsic/intrinsic_depth.txt").is_file()


def read(root: Entry, options: Options) -> Listing:
    poses = (root / "pose").keyed(r"([0-9]{1,9})\.txt")
    depths = (root / "depth").keyed(r"([0-9]{1,9})\.png")
    colors = (root / "color").keyed(r"([0-9]{1,9})\.(?:jpe?g|png)")
    streams = Streams(root, depth=depths, color=colors)
    lens = options.intrinsics or _lens(root / "intrinsic/intrinsic_depth.txt")
    color_lens = options.color_intrinsics or (_lens(root / "intrinsic/intrinsic_color.txt") if colors else None)
    records = [
        streams.record(key, key, lens, color_lens=color_lens, pose_file=poses.get(key)) for key in streams.frames()
    ]
    warnings = [
        f"{file} is not the identity, and was not applied. If colour is misplaced, pass --color-from-depth."
        for file in (root / "intrinsic").keyed(r"extrinsic_(color|depth)\.txt").values()
        if options.color_from_depth is None and not np.allclose(read_pose(file), np.eye(4), atol=1e-4)
    ]
    scene = re.fullmatch(r"scene([0-9]{4})_[0-9]{2}", root.name)
    return Listing(records=records, venue=scene[1] if scene else None, warnings=warnings)


def _lens(file: Entry) -> Lens:
    """An export at another image size leaves K as it was for the sensor."""
    return lens_of_matrix(read_numbers(file, 16, 9), file).sized_as_one_of((640, 480), (1296, 968))
