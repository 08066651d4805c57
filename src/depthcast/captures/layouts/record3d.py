"""Record3D: an .r3d archive, packed or not, or the EXR and JPG export."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from depthcast.captures.io.entries import Entry
from depthcast.captures.io.images import ImageFile, Pixels, blaming, color_file, decoding
from depthcast.captures.io.text import number, numbers, read_json
from depthcast.captures.lens import Lens, lens_of_matrix, whole_size
from depthcast.captures.listing import Listing, Record, check_frame_count
from depthcast.captures.options import Options
from depthcast.captures.pairing import in_number_order
from depthcast.captures.poses import poses_of_quaternions
from depthcast.geometry.camera import checked_size
from depthcast.support.errors import InputError
from depthcast.support.extras import require


def _unpacked(file: Entry) -> bytes:
    lzfse = require("lzfse", "formats", "Reading Record3D's depth")
    packed = file.read_bytes()
    with decoding(file, "LZFSE data"):
        if not packed.endswith(b"bvx$"):  # the decoder takes a stream without its end for a full buffer, and grows
            raise EOFError("no end marker")
        return lzfse.decompress(packed)


@dataclass(frozen=True, slots=True)
class _PackedImage:
    file: Entry
    dtype: str
    shape: tuple[int, int]

    def __str__(self) -> str:
        return str(self.file)

    def size(self) -> tuple[int, int]:
        return self.shape[1], self.shape[0]

    def read(self) -> np.ndarray:
        data = _unpacked(self.file)
        if len(data) != math.prod(self.shape) * np.dtype(self.dtype).itemsize:
            raise InputError(f"{self} does not hold {self.shape[1]}×{self.shape[0]} values. Export the capture again.")
        return np.frombuffer(data, self.dtype).reshape(self.shape)


def matches(root: Entry) -> bool:
    if (root / "metadata").is_file() and (root / "rgbd").is_folder():
        return True
    return (root / "metadata.json").is_file() and (root / "rgb").is_folder() and (root / "depth").holds(r"[0-9]+\.exr")


def read(root: Entry, options: Options) -> Listing:
    packed = (root / "rgbd").is_folder()
    file = root / ("metadata" if packed else "metadata.json")
    fields = read_json(file)
    size = whole_size(number(fields, "w", file), number(fields, "h", file), file)
    values = _table(fields, "poses", 7, file)
    check_frame_count(len(values), file)
    poses = poses_of_quaternions(values[:, 4:], values[:, :4])
    lenses = [options.intrinsics] * len(poses) if options.intrinsics else _lenses(fields, len(poses), size, file)
    times_s = numbers(fields, "frameTimestamps", len(poses), file).tolist() if fields.get("frameTimestamps") else None

    colors = (root / ("rgbd" if packed else "rgb")).keyed(r"([0-9]{1,9})\.jpe?g")
    depths = (root / "rgbd").keyed(r"([0-9]{1,9})\.depth") if packed else (root / "depth").keyed(r"([0-9]{1,9})\.exr")
    confidences = (root / "rgbd").keyed(r"([0-9]{1,9})\.conf")
    shape = _depth_shape(fields, size, next(iter(depths.values())), file) if packed and depths else (0, 0)

    def depth_of(file: Entry) -> Pixels:
        return _PackedImage(file, "<f4", shape) if packed else ImageFile(file)

    records, skipped = [], []
    for key in in_number_order(colors, depths):
        if (index := int(key)) >= len(poses):
            skipped.append((key, f"{file.name} holds only {len(poses)} poses"))
            continue
        records.append(
            Record(
                name=key,
                lens=lenses[index],
                pose=poses[index],
                pose_file=file,
                timestamp=times_s[index] if times_s else None,
                color=color_file(colors.get(key)),
                depth=depth_of(depths[key]) if key in depths else None,
                confidence=_PackedImage(confidences[key], "u1", shape) if key in confidences else None,
            )
        )
    return Listing(records=records, depth_unit=1.0, axes="opengl", skipped=skipped)


def _table(fields: dict[str, Any], key: str, width: int, file: Entry) -> np.ndarray:
    values = numbers(fields, key, None, file)
    if not isinstance(fields[key], list) or len(values) != width * len(fields[key]):
        raise InputError(f"{file}: {key!r} does not hold {width} numbers a frame. Export the capture again.")
    return values.reshape(-1, width)


def _lenses(fields: dict[str, Any], count: int, size: tuple[int, int], file: Entry) -> list[Lens]:
    if fields.get("perFrameIntrinsicCoeffs"):
        table = _table(fields, "perFrameIntrinsicCoeffs", 4, file)
        if len(table) != count:
            raise InputError(f"{file} holds {len(table)} intrinsics for {count} poses. Export the capture again.")
        return [Lens(fx, fy, cx, cy, size) for fx, fy, cx, cy in table.tolist()]
    return [lens_of_matrix(numbers(fields, "K", 9, file).reshape(3, 3).T, file, size)] * count


def _depth_shape(fields: dict[str, Any], color_size: tuple[int, int], first: Entry, file: Entry) -> tuple[int, int]:
    if "dw" in fields:
        width, height = whole_size(number(fields, "dw", file), number(fields, "dh", file), file)
    else:  # old files: depth has the shape of colour
        pixels = len(_unpacked(first)) // 4
        width = round(math.sqrt(pixels * color_size[0] / color_size[1]))
        height = pixels // max(width, 1)
    with blaming(file):
        return checked_size(width, height)[::-1]
