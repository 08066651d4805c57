"""Replica as iMAP and NICE-SLAM render it."""

from depthcast.captures.io.entries import Entry
from depthcast.captures.io.lens_files import read_lens
from depthcast.captures.lens import Lens
from depthcast.captures.listing import Listing, Streams
from depthcast.captures.options import Options

_LENS = Lens(600, 600, 599.5, 339.5, (1200, 680))


def matches(root: Entry) -> bool:
    return (root / "results").holds(r"depth[0-9]+\.png")


def read(root: Entry, options: Options) -> Listing:
    depths = (root / "results").keyed(r"depth([0-9]{1,9})\.png")
    colors = (root / "results").keyed(r"frame([0-9]{1,9})\.(?:jpe?g|png)")
    streams = Streams(root, depth=depths, color=colors)
    calibration = None if options.intrinsics else root.first("cam_params.json", "../cam_params.json")
    lens = read_lens(calibration) if calibration else _LENS
    listing = Listing(
        records=[streams.record(key, key, lens) for key in streams.frames()], depth_unit=1 / 6553.5, venue=root.name
    )
    if not (calibration or options.intrinsics):
        listing.assume(_LENS, "Replica's")
    listing.pose_file = root.first("traj.txt")
    listing.why_no_poses = "" if listing.pose_file else "It has no traj.txt."
    return listing
