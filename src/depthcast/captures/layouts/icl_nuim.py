"""ICL-NUIM's TUM-style export: numbered frames, and a negative fy that the poses rely on."""

from depthcast.captures.io.entries import Entry
from depthcast.captures.layouts.tum import DEPTH_UNIT
from depthcast.captures.lens import Lens
from depthcast.captures.listing import Listing, Streams
from depthcast.captures.options import Options
from depthcast.support.errors import InputError

_LENS = Lens(481.2, -480, 319.5, 239.5, (640, 480))


def matches(root: Entry) -> bool:
    return (root / "depth").is_folder() and root.holds(r".*\.freiburg")


def read(root: Entry, options: Options) -> Listing:
    depths, colors = ((root / name).keyed(r"([0-9]{1,9})\.png") for name in ("depth", "rgb"))
    streams, warnings = Streams(root, depth=depths, color=colors), []
    records = [streams.record(key, key, _LENS) for key in streams.frames()]
    files = [options.trajectory] if options.trajectory else root.files([".freiburg"])
    if len(files) != 1:
        raise InputError(f"{root} holds {len(files)} .gt.freiburg files. Name the one to use with --trajectory FILE.")
    if options.intrinsics and options.intrinsics.fy > 0 and options.trajectory is None:
        warnings.append("ICL-NUIM's own poses need a negative fy. With a positive one, the views will not line up.")
    return Listing(records=records, depth_unit=DEPTH_UNIT, pose_file=files[0], warnings=warnings)
