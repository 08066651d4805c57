"""Pixels and intrinsics from sensor_msgs."""

import io
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from depthcast.captures.io.bags.bag import Bag
from depthcast.captures.io.images import Pixels, decode_image, decoding, image_size
from depthcast.captures.lens import Lens, lens_of_matrix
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
    "bayer_rggb8": (1, "COLOR_BayerBG2RGB"),
    "bayer_bggr8": (1, "COLOR_BayerRG2RGB"),
    "bayer_gbrg8": (1, "COLOR_BayerGR2RGB"),
    "bayer_grbg8": (1, "COLOR_BayerGB2RGB"),
}
_PNG_MAGIC = b"\x89PNG"
_DEPTH_HEADER_BYTES = 12  # compressedDepth: a format number, and two floats that undo the quantisation


def encoding_of(message: Any) -> str:
    """Such as 16uc1 or rgb8. A compressed image's format begins with it, or is only "jpeg" or "png"."""
    return (message.format.partition(";")[0] if hasattr(message, "format") else message.encoding).strip().lower()


def is_depth(message: Any, topic: str) -> bool:
    encoding = encoding_of(message)
    if encoding in ("mono16", "png"):  # infrared and colour come so too
        return "depth" in topic.lower()
    return encoding in _DEPTH_TYPES


def is_float(message: Any) -> bool:
    return "f" in _DEPTH_TYPES.get(encoding_of(message), "")


def size_of(message: Any, where: object) -> tuple[int, int]:
    with decoding(where, "an image"):
        return (
            image_size(_picture(message)) if hasattr(message, "format") else checked_size(message.width, message.height)
        )


def bag_image(bag: Bag, topic: str, logged_ns: int, ordinal: int, size: tuple[int, int], as_color: bool) -> Pixels:
    where = f"{bag}!{topic}@{logged_ns}" + (f"#{ordinal}" if ordinal else "")
    return Pixels(where, partial(_read, partial(bag.message, topic, logged_ns, ordinal), where, size, as_color), size)


def _read(fetch: Callable[[], Any], where: str, size: tuple[int, int], as_color: bool) -> np.ndarray:
    message = fetch()
    with decoding(where, "an image"):
        if size_of(message, where) != size:
            raise InputError("The image size changes within the topic. Split the bag where it does.")
        if hasattr(message, "format"):
            return _decompressed(message, as_color)
        return _raw_color(message) if as_color else _raw_depth(message)


def _picture(message: Any) -> io.BytesIO:
    data = message.data.tobytes()
    if "rvl" in message.format.lower():
        raise InputError("Its depth is RVL-compressed, which is not supported. Record raw or PNG depth.")
    has_header = data[_DEPTH_HEADER_BYTES:].startswith(_PNG_MAGIC)
    return io.BytesIO(data[_DEPTH_HEADER_BYTES:] if has_header else data)


def _decompressed(message: Any, as_color: bool) -> np.ndarray:
    pixels = decode_image(_picture(message), as_color=as_color)
    if as_color or not is_float(message):
        return pixels
    _, scale, offset = struct.unpack_from("<iff", message.data.tobytes())
    with np.errstate(all="ignore"):
        return np.where(pixels > 0, scale / (pixels - np.float64(offset)), 0)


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
    import cv2

    if encoding_of(message) not in _COLOR_CONVERSIONS:
        raise InputError(f"Its encoding {message.encoding} is not supported as colour. Name another --color-topic.")
    pixel_bytes, conversion = _COLOR_CONVERSIONS[encoding_of(message)]
    pixels = _rows(message, pixel_bytes).reshape(message.height, message.width, -1)
    return cv2.cvtColor(pixels, getattr(cv2, conversion)) if conversion else pixels


def lens_of_info(info: Any, image_topic: str, where: str, warnings: list[str]) -> Lens:
    """A rectified topic is described by P, and a raw one by K and D."""
    K, D, P = (np.asarray(getattr(info, name if hasattr(info, name) else name.lower()), float) for name in "KDP")
    size = (info.width, info.height) if info.width and info.height else None
    if "_rect" in image_topic.lower():
        return lens_of_matrix(P.reshape(3, 4)[:, :3] if P[0] else K, where, size)
    lens = lens_of_matrix(K, where, size)
    model = info.distortion_model.lower().replace(" ", "_")
    fisheye = model in ("equidistant", "fisheye", "kannala_brandt4")
    if fisheye or (model in ("plumb_bob", "rational_polynomial", "brown_conrady", "") and not D[8:].any()):
        return Lens(lens.fx, lens.fy, lens.cx, lens.cy, size, lens.skew, tuple(D[:8].tolist()), fisheye)
    if D.any():
        warnings.append(f"{where}: the distortion model {info.distortion_model!r} is not supported, and was left in.")
    return lens
