"""Replica as iMAP and NICE-SLAM render it."""

from depthcast.captures.io.entries import Entry
from depthcast.captures.io.images import color_file, image_file
from depthcast.captures.io.pose_files import read_pose_file
from depthcast.captures.lens import Lens
from depthcast.captures.listing import Listing, Record
from depthcast.captures.options import Options, read_lens
from depthcast.captures.pairing import attach_poses, in_number_order

_LENS = Lens(600, 600, 599.5, 339.5, (1200, 680))


def matches(root: Entry) -> bool:
    return (root / "results").holds(r"depth[0-9]+\.png")


def read(root: Entry, options: Options) -> Listing:
    depths = (root / "results").keyed(r"depth([0-9]{1,9})\.png")
    colors = (root / "results").keyed(r"frame([0-9]{1,9})\.(?:jpe?g|png)")
    calibration = root.first("cam_params.json", "../cam_params.json")
    lens = options.intrinsics or (read_lens(calibration) if calibration else _LENS)
    keys = in_number_order(depths, colors)
    records = [
        Record(name=key, lens=lens, depth=image_file(depths.get(key)), color=color_file(colors.get(key)))
        for key in keys
    ]
    warnings = attach_poses(records, keys, read_pose_file(options.trajectory or root / "traj.txt"))
    return Listing(records=records, depth_unit=1 / 6553.5, venue=root.name, warnings=warnings)
