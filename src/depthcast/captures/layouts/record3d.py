"""Record3D: an .r3d archive, packed or not, or the EXR and JPG export."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated

import numpy as np

from depthcast.captures.io.entries import Entry
from depthcast.captures.io.fields import Fields, Side, flat, validated
from depthcast.captures.io.images import Pixels, blaming, decoding
from depthcast.captures.io.text import read_json
from depthcast.captures.lens import Lens, lens_of_matrix
from depthcast.captures.listing import Listing, Streams
from depthcast.captures.options import Options
from depthcast.geometry.camera import checked_size
from depthcast.geometry.rigid import pose_of_values
from depthcast.support.errors import InputError
from depthcast.support.extras import require

_PHOTO = r"([0-9]{1,9})\.jpe?g"


class _Metadata(Fields):
    w: Side
    h: Side
    dw: Side | None = None
    dh: Side | None = None
    K: Annotated[np.ndarray | None, flat(9)] = None
    poses: Sequence[Annotated[np.ndarray, flat(7)]] = ()  # qx qy qz qw x y z
    perFrameIntrinsicCoeffs: Sequence[tuple[float, float, float, float]] = ()
    frameTimestamps: Sequence[float] = ()


def _unpacked(file: Entry) -> bytes:
    lzfse = require("lzfse", "formats", "Reading Record3D's depth")
    packed = file.read_bytes()
    with decoding(file, "LZFSE data"):
        if not packed.endswith(b"bvx$"):  # the decoder takes a stream without its end for a full buffer, and grows
            raise EOFError("no end marker")
        return lzfse.decompress(packed)


def _read_packed(file: Entry, dtype: str, size: tuple[int, int]) -> np.ndarray:
    data = _unpacked(file)
    if len(data) != math.prod(size) * np.dtype(dtype).itemsize:
        raise InputError(f"{file} does not hold {size[0]}×{size[1]} values. Export the capture again.")
    return np.frombuffer(data, dtype).reshape(size[::-1])


def matches(root: Entry) -> bool:
    if (root / "metadata").is_file() and (root / "rgbd").is_folder():
        return True
    return (root / "metadata.json").is_file() and (root / "rgb").is_folder() and (root / "depth").holds(r"[0-9]+\.exr")


def read(root: Entry, options: Options) -> Listing:
    packed = (root / "rgbd").is_folder()
    file = root / ("metadata" if packed else "metadata.json")
    metadata = validated(_Metadata, read_json(file), file)
    streams = _packed_streams(root / "rgbd", metadata, file) if packed else _exr_streams(root)
    keys = streams.frames()
    tables = (metadata.poses, metadata.perFrameIntrinsicCoeffs, metadata.frameTimestamps)
    if len(counts := {len(table) for table in tables if table}) > 1:
        poses, lenses, times = map(len, tables)
        raise InputError(
            f"{file} holds {poses} poses, {lenses} intrinsics and {times} times. Export the capture again."
        )
    count, lens_of = max(counts, default=10**9), _lens_reader(metadata, options, file)
    stored = pose_of_values(np.roll(np.reshape(metadata.poses, (-1, 7)), 3, axis=1))
    listing = Listing(records=[], depth_unit=1.0, axes="opengl")
    for key in keys:
        if (at := int(key)) >= count:
            listing.skipped.append((key, f"{file.name} describes only {count} frames"))
            continue
        time_s = metadata.frameTimestamps[at] if metadata.frameTimestamps else None
        pose = stored[at] if metadata.poses else None
        listing.records.append(streams.record(key, key, lens_of(at), pose=pose, pose_file=file, timestamp=time_s))
    absent = set(range(max(counts, default=0))) - {int(key) for key in keys}
    listing.skipped += streams.absent(map(str, sorted(absent)))
    return listing


def _lens_reader(metadata: _Metadata, options: Options, file: Entry) -> Callable[[int], Lens]:
    size = metadata.w, metadata.h
    if metadata.perFrameIntrinsicCoeffs:
        return lambda index: Lens(*metadata.perFrameIntrinsicCoeffs[index], size)
    lens = options.intrinsics or (None if metadata.K is None else lens_of_matrix(metadata.K, file, size))
    if lens is None:
        raise InputError(f"{file} has no 'K'. Export the capture again, or pass --intrinsics.")
    return lambda _: lens


def _exr_streams(root: Entry) -> Streams:
    return Streams(root, depth=(root / "depth").keyed(r"([0-9]{1,9})\.exr"), color=(root / "rgb").keyed(_PHOTO))


def _packed_streams(folder: Entry, metadata: _Metadata, file: Entry) -> Streams:
    depths, width, height = folder.keyed(r"([0-9]{1,9})\.depth"), metadata.dw, metadata.dh
    if depths and not (width and height):  # old files: depth has the shape of colour
        pixels = len(_unpacked(next(iter(depths.values())))) // 4
        width = round(math.sqrt(pixels * metadata.w / metadata.h))
        height = pixels // max(width, 1)
    with blaming(file):
        size = checked_size(width, height) if depths else (0, 0)
    depth, confidence = (
        {key: Pixels(each, partial(_read_packed, each, dtype, size), size) for key, each in files.items()}
        for files, dtype in ((depths, "<f4"), (folder.keyed(r"([0-9]{1,9})\.conf"), "u1"))
    )
    return Streams(folder, depth=depth, color=folder.keyed(_PHOTO), confidence=confidence)
