"""Depth in OpenEXR images."""

from typing import IO, Any

import numpy as np

from depthcast.geometry.camera import checked_size
from depthcast.support.errors import InputError
from depthcast.support.extras import require


def _opened(file: IO[bytes], *, header_only: bool) -> Any:
    file.seek(0)
    return require("OpenEXR", "formats", "Reading EXR depth").File(file, True, header_only)


def exr_size(file: IO[bytes]) -> tuple[int, int]:
    image = _opened(file, header_only=True)
    (left, top), (right, bottom) = image.header()["dataWindow"]
    return checked_size(int(right) - int(left) + 1, int(bottom) - int(top) + 1)


def decode_exr(file: IO[bytes]) -> np.ndarray:
    exr_size(file)
    image = _opened(file, header_only=False)
    channels = image.channels()
    names = list(channels) if len(channels) == 1 else [name for name in ("Z", "R", "Y", "V") if name in channels]
    if not names:
        raise InputError(f"It has the channels {', '.join(channels)}. Save depth alone, or in a channel named Z.")
    return np.array(channels[names[0]].pixels, np.float32)
