"""ICL-NUIM's TUM-style export: numbered frames, and a negative fy that the poses rely on."""

from depthcast.captures.io.entries import Entry
from depthcast.captures.layouts.tum import DEPTH_UNIT
from depthcast.captures.lens import Lens
from depthcast.captures.listing import Listing, Streams, wants_own_poses
from depthcast.captures.options import Options
from depthcast.support.errors import InputError

_LENS = Lens(481.2, -480, 319.5, 239.5, (640, 480))


def matches(root: Entry) -> bool:
    return (root / "depth").is_folder() and root.holds(r".*\.freiburg")


def read(root: Entry, options: Options) -> Listing:
    depths, colors = ((root / name).keyed(r"([0-9]{1,9})\.png") for name in ("depth", "rgb"))
    streams = Streams(root, depth=depths, color=colors)
    listing = Listing(records=[streams.record(key, key, _LENS) for key in streams.frames()], depth_unit=DEPTH_UNIT)
    if options.intrinsics is None:
        listing.assume(_LENS, "ICL-NUIM's")
    if wants_own_poses(options):
        if len(files := root.files([".freiburg"])) > 1:
            raise InputError(
                f"{root} holds {len(files)} .gt.freiburg files. Name the one to use with --trajectory FILE."
            )
        listing.pose_file, listing.why_no_poses = (files[0], "") if files else (None, "It has no .gt.freiburg file.")
        if options.intrinsics and options.intrinsics.fy > 0:
            listing.warnings.append(
                "ICL-NUIM's poses need a negative fy. With a positive one, the views will not line up."
            )
    return listing
