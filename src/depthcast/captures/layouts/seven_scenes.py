"""7-Scenes, and 3DMatch, which adds a file of intrinsics to the same layout."""

from depthcast.captures.io.entries import Entry
from depthcast.captures.io.lens_files import read_lens
from depthcast.captures.lens import Lens
from depthcast.captures.listing import Listing, Record, Streams
from depthcast.captures.options import Options

_DEPTH_LENS = Lens(585, 585, 320, 240, (640, 480))
_COLOR_LENS = Lens(525, 525, 320, 240, (640, 480))
_POSE = r"frame-([0-9]{1,9})\.pose\.txt"


def _sequences(root: Entry) -> list[Entry]:
    if root.holds(_POSE):
        return [root]
    return [folder for folder in root.folders() if folder.name.lower().startswith("seq") and folder.holds(_POSE)]


def _calibration(root: Entry) -> Entry | None:
    return root.first("camera-intrinsics.txt", "../camera-intrinsics.txt")


def matches(root: Entry) -> bool:
    return bool(_sequences(root))


def matches_3dmatch(root: Entry) -> bool:
    return matches(root) and _calibration(root) is not None


def read(root: Entry, options: Options) -> Listing:
    listing = _listing(root, options.intrinsics or _DEPTH_LENS, None if options.intrinsics else _COLOR_LENS)
    if options.intrinsics is None and options.color_from_depth is None:
        listing.warnings.append(
            "7-Scenes has no calibration between colour and depth, so colour is placed only roughly. If you have one, "
            "pass --color-intrinsics and --color-from-depth."
        )
    return listing


def read_3dmatch(root: Entry, options: Options) -> Listing:
    lens = options.intrinsics or read_lens(_calibration(root) or root / "camera-intrinsics.txt")
    from_seven_scenes = (lens.fx, lens.fy, lens.cx, lens.cy) == (585, 585, 320, 240)
    return _listing(root, lens, _COLOR_LENS if from_seven_scenes else None)


def _listing(root: Entry, lens: Lens, color_lens: Lens | None) -> Listing:
    records: list[Record] = []
    for sequence in _sequences(root):
        poses = sequence.keyed(_POSE)
        depths = sequence.keyed(r"frame-([0-9]{1,9})\.depth\.png")
        colors = sequence.keyed(r"frame-([0-9]{1,9})\.color\.(?:png|jpe?g)")
        streams = Streams(root, depth=depths, color=colors)
        prefix = "" if sequence == root else f"{sequence.name}_"
        records += [
            streams.record(key, f"{prefix}frame-{key}", lens, color_lens=color_lens, pose_file=poses.get(key))
            for key in streams.frames()
        ]
    scene = root.parent if root.name.lower().startswith("seq") else root
    return Listing(records=records, venue=scene.name or None)
