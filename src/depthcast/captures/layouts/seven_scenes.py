"""Folders of frame-N files: 7-Scenes, and 3DMatch, which adds a file of intrinsics."""

from depthcast.captures.io.entries import Entry
from depthcast.captures.layouts.folder import attach_stored_lenses, lens_files
from depthcast.captures.lens import UNKNOWN_LENS, Lens
from depthcast.captures.listing import Listing, Streams
from depthcast.captures.options import Options
from depthcast.support.errors import InputError

_DEPTH_LENS = Lens(585, 585, 320, 240, (640, 480))
_COLOR_LENS = Lens(525, 525, 320, 240, (640, 480))
_FRAME = r"frame-([0-9]{1,9})\."
_POSE, _DEPTH, _COLOR = (_FRAME + kind for kind in (r"pose\.txt", r"depth\.(?:png|pgm)", r"color\.(?:png|jpe?g)"))


def sequences(root: Entry) -> list[Entry]:
    if root.holds(f"{_POSE}|{_DEPTH}"):
        return [root]
    return [each for each in root.folders() if each.name.lower().startswith("seq") and each.holds(f"{_POSE}|{_DEPTH}")]


def _scene(root: Entry) -> Entry:
    return root.parent if root.name.lower().startswith("seq") else root


def _calibrated_folders(root: Entry) -> list[Entry]:
    has_parent = _scene(root) != root or (root / "../camera-intrinsics.txt").is_file()
    return [root, *[root.parent] * has_parent, *sequences(root)[:1]]


def matches(root: Entry) -> bool:
    """The data set's frames lie in seq-NN, with nothing that calibrates them."""
    found = sequences(root)
    return (
        bool(found) and found[0].name.lower().startswith("seq") and not any(map(lens_files, _calibrated_folders(root)))
    )


def matches_3dmatch(root: Entry) -> bool:
    return bool(sequences(root))


def read(root: Entry, options: Options) -> Listing:
    listing = frames_listing(root)
    if options.intrinsics is None:
        listing.assume(_DEPTH_LENS, "7-Scenes'")
        _assume_color_lens(listing, options)
    return listing


def read_3dmatch(root: Entry, options: Options) -> Listing:
    listing = frames_listing(root)
    if not attach_stored_lenses(listing, options, *_calibrated_folders(root)):
        raise InputError(
            f"{root} has no intrinsics. Pass --intrinsics fx,fy,cx,cy, or save them as camera-intrinsics.txt. If the "
            "frames are from 7-Scenes, pass --format 7-scenes."
        )
    lens = options.intrinsics or next((record.lens for record in listing.records), None)
    if isinstance(lens, Lens) and (lens.K == _DEPTH_LENS.K).all():
        _assume_color_lens(listing, options)
    return listing


def _assume_color_lens(listing: Listing, options: Options) -> None:
    for record in listing.records:
        record.color_lens = _COLOR_LENS
    if options.color_intrinsics is None:
        listing.warnings.append(
            "7-Scenes has no calibration between colour and depth, so colour is placed only roughly, with f = 525. If "
            "you have one, pass --color-intrinsics and --color-from-depth."
        )


def frames_listing(root: Entry) -> Listing:
    """With no intrinsics yet."""
    listing = Listing(records=[], venue=_scene(root).name or None)
    for sequence in sequences(root):
        poses = sequence.keyed(_POSE)
        streams = Streams(root, depth=sequence.keyed(_DEPTH), color=sequence.keyed(_COLOR))
        prefix = "frame-" if sequence == root else f"{sequence.name}_frame-"
        listing.records += [
            streams.record(key, prefix + key, UNKNOWN_LENS, pose=poses.get(key)) for key in streams.frames()
        ]
        listing.skipped += streams.absent(poses, prefix)
    return listing
