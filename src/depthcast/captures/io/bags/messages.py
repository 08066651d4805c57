"""Pixels from sensor_msgs."""

import io
import re
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from depthcast.captures.io.bags.bag import Bag
from depthcast.captures.io.bags.rvl import decode_rvl
from depthcast.captures.io.images import Pixels, decode_image, decoding, image_size
from depthcast.geometry.camera import checked_size
from depthcast.support.errors import InputError

_DEPTH_TYPES = {"16uc1": "u2", "mono16": "u2", "32fc1": "f4", "64fc1": "f8"}
# Bytes a pixel, and OpenCV's conversion. OpenCV names a Bayer pattern by its second row.
_COLOR_CONVERSIONS = {
    "rgb8": (3, None),
    **dict.fromkeys(("bgr8", "8uc3"), (3, "COLOR_BGR2RGB")),
    "rgba8": (4, "COLOR_RGBA2RGB"),
    "bgra8": (4, "COLOR_BGRA2RGB"),
    **dict.fromkeys(("mono8", "8uc1"), (1, "COLOR_GRAY2RGB")),
    **dict.fromkeys(("yuv422", "uyvy"), (2, "COLOR_YUV2RGB_UYVY")),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), (2, "COLOR_YUV2RGB_YUY2")),
}
_BAYER = {
    "rggb": "COLOR_BayerBG2RGB",
    "bggr": "COLOR_BayerRG2RGB",
    "gbrg": "COLOR_BayerGR2RGB",
    "grbg": "COLOR_BayerGB2RGB",
}
_COLOR_CONVERSIONS |= {f"bayer_{pattern}8": (1, conversion) for pattern, conversion in _BAYER.items()}
_PNG_MAGIC = b"\x89PNG"
_DEPTH_HEADER = struct.Struct("<iff")  # compressedDepth: a format number, and two floats that undo the quantisation
_RVL_SIZE = struct.Struct("<II")


def encoding_of(message: Any) -> str:
    """Such as 16uc1 or rgb8. A compressed image's format begins with it, or is only "jpeg" or "png"."""
    return (message.format.partition(";")[0] if hasattr(message, "format") else message.encoding).strip().lower()


def is_depth(message: Any, topic: str) -> bool:
    encoding = encoding_of(message)
    if encoding in ("mono16", "png", "tiff"):  # infrared and colour come so too
        return "depth" in topic.lower()
    return encoding in _DEPTH_TYPES


def loss_of(message: Any) -> int:
    """0 for raw pixels, 1 for a lossless code, 2 for floats in 16 bits, 3 for JPEG, and 4 for what is not read."""
    if not hasattr(message, "format"):
        return 0
    format = message.format.lower()
    if "compresseddepth" in format:
        return 2 if is_float(message) else 1
    return 3 if re.search("jpe?g", format) else 1 if re.search("png|tiff", format) else 4


def is_float(message: Any) -> bool:
    if encoding_of(message) == "tiff":
        return decode_image(_picture(message)).dtype.kind == "f"
    return "f" in _DEPTH_TYPES.get(encoding_of(message), "")


def depth_unit_of(message: Any, where: object) -> float:
    """By REP 118, floats are metres and integers are millimetres."""
    with decoding(where, "an image"):
        return 1.0 if is_float(message) else 0.001


def size_of(message: Any, where: object) -> tuple[int, int]:
    with decoding(where, "an image"):
        if not hasattr(message, "format"):
            return checked_size(message.width, message.height)
        if _is_rvl(message):
            return checked_size(*_RVL_SIZE.unpack_from(message.data, _DEPTH_HEADER.size))
        if re.search("zstd|h26[45]|hevc|theora|av1", message.format.lower()):
            raise InputError(f"Its format {message.format!r:.60} is not supported. Republish it as raw images.")
        return image_size(_picture(message))


def bag_image(bag: Bag, topic: str, logged_ns: int, ordinal: int, size: tuple[int, int], as_color: bool) -> Pixels:
    where = f"{bag}!{topic}@{logged_ns}" + (f"#{ordinal}" if ordinal else "")
    return Pixels(where, partial(_read, partial(bag.message, topic, logged_ns, ordinal), where, size, as_color), size)


def message_image(message: Any, where: str, as_color: bool) -> Pixels:
    """Of a message that came live."""
    size = size_of(message, where)
    return Pixels(where, partial(_read, lambda: message, where, size, as_color), size)


def _read(fetch: Callable[[], Any], where: str, size: tuple[int, int], as_color: bool) -> np.ndarray:
    message = fetch()
    with decoding(where, "an image"):
        if size_of(message, where) != size:
            raise InputError("The image size changes within the topic. Split the bag where it does.")
        if hasattr(message, "format"):
            return _decompressed_color(message) if as_color else _decompressed_depth(message, size)
        return _raw_color(message) if as_color else _raw_depth(message)


def _is_rvl(message: Any) -> bool:
    return "rvl" in message.format.lower()


def _has_depth_header(message: Any) -> bool:
    return _is_rvl(message) or message.data[_DEPTH_HEADER.size :][:4].tobytes() == _PNG_MAGIC


def _picture(message: Any) -> io.BytesIO:
    return io.BytesIO(message.data[_DEPTH_HEADER.size * _has_depth_header(message) :].tobytes())


def _decompressed_depth(message: Any, size: tuple[int, int]) -> np.ndarray:
    picture = _picture(message)
    pixels = decode_rvl(picture.getvalue()[_RVL_SIZE.size :], *size) if _is_rvl(message) else decode_image(picture)
    if pixels.dtype.kind == "f" or not is_float(message):
        return pixels
    if not _has_depth_header(message):
        raise InputError(f"Its format is {message.format!r:.60}, but it holds no floats. Name another --depth-topic.")
    _, scale, offset = _DEPTH_HEADER.unpack_from(message.data)
    with np.errstate(all="ignore"):
        return np.where(pixels > 0, scale / (pixels - np.float64(offset)), 0)


def _decompressed_color(message: Any) -> np.ndarray:
    """OpenCV takes what it is given for BGR. The format ends in what that was; for TIFF, it is the camera's own."""
    color, (codec, _, given) = decode_image(_picture(message), as_color=True), message.format.partition("compressed")
    given = given.strip().lower() or (encoding_of(message) if "tiff" in codec else "")
    if (given or encoding_of(message)).startswith("bayer"):
        return _as_rgb(np.ascontiguousarray(color[..., :1]), encoding_of(message).replace("16", "8"))
    return color[..., ::-1] if given.startswith("rgb") else color


def _rows(message: Any, pixel_bytes: int) -> np.ndarray:
    """(H, W × pixel_bytes), without the padding at the end of each row."""
    rows = np.asarray(message.data).reshape(message.height, message.step)
    return rows[:, : message.width * pixel_bytes].reshape(message.height, message.width * pixel_bytes).copy()


def _raw_depth(message: Any) -> np.ndarray:
    if (kind := _DEPTH_TYPES.get(encoding_of(message))) is None:
        raise InputError(f"Its encoding is {message.encoding}, not 16UC1 or 32FC1. Name another --depth-topic.")
    dtype = np.dtype((">" if message.is_bigendian else "<") + kind)
    return _rows(message, dtype.itemsize).view(dtype)


def _raw_color(message: Any) -> np.ndarray:
    encoding = encoding_of(message).replace("16", "8")
    if encoding not in _COLOR_CONVERSIONS:
        raise InputError(
            f"Its encoding {message.encoding!r:.60} is not supported as colour. Name another --color-topic."
        )
    width = 2 if "16" in message.encoding else 1  # of a value, whose high byte is kept
    rows = _rows(message, _COLOR_CONVERSIONS[encoding][0] * width)[:, 0 if message.is_bigendian else width - 1 :: width]
    return _as_rgb(np.ascontiguousarray(rows).reshape(message.height, message.width, -1), encoding)


def _as_rgb(pixels: np.ndarray, encoding: str) -> np.ndarray:
    import cv2

    conversion = _COLOR_CONVERSIONS[encoding][1]
    return cv2.cvtColor(pixels, getattr(cv2, conversion)) if conversion else pixels
