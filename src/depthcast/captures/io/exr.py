"""Depth in OpenEXR images."""

from typing import IO, Any

import numpy as np

from depthcast.geometry.camera import checked_size
from depthcast.support.errors import InputError
from depthcast.support.extras import require


def _opened(file: IO[bytes], *, header_only: bool) -> Any:
    file.seek(0)
    return require("OpenEXR", "formats", "Reading EXR depth").File(file, True, header_only)


def _sizes(header: dict[str, Any]) -> list[tuple[int, int]]:
    """Of the whole image, and of the region that holds data."""
    windows = (np.array(header[name], np.int64) for name in ("displayWindow", "dataWindow"))
    return [checked_size(*(last - first + 1).tolist()) for first, last in windows]


def exr_size(file: IO[bytes]) -> tuple[int, int]:
    image = _opened(file, header_only=True)
    return _sizes(image.header())[0]


def decode_exr(file: IO[bytes]) -> np.ndarray:
    width, height = exr_size(file)
    image = _opened(file, header_only=False)
    channels = image.channels()
    names = list(channels) if len(channels) == 1 else [name for name in ("Z", "R", "Y", "V") if name in channels]
    if not names:
        raise InputError(f"It has the channels {', '.join(channels)}. Save depth alone, or in a channel named Z.")
    stored, depth = channels[names[0]].pixels, np.zeros((height, width), np.float32)
    left, top = (
        int(a) - int(b)
        for a, b in zip(*(image.header()[name][0] for name in ("dataWindow", "displayWindow")), strict=True)
    )
    region = depth[max(top, 0) : max(top + stored.shape[0], 0), max(left, 0) : max(left + stored.shape[1], 0)]
    region[:] = stored[max(-top, 0) :, max(-left, 0) :][: region.shape[0], : region.shape[1]]
    return depth
