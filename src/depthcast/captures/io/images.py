"""Where a frame's pixels come from. Sizes are read from headers, and checked before anything is decoded."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO

import numpy as np
from PIL import ExifTags, Image

from depthcast.captures.io.entries import Entry
from depthcast.captures.io.exr import decode_exr, exr_size
from depthcast.geometry.camera import checked_size
from depthcast.support.arrays import npy_header, read_array
from depthcast.support.errors import DepthcastError, InputError, LimitError

COLOR_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".ppm", ".tif", ".tiff", ".webp")
DEPTH_SUFFIXES = (".png", ".npy", ".pgm", ".tif", ".tiff", ".exr")
_FORMATS = ("PNG", "JPEG", "TIFF", "PPM", "BMP", "WEBP")

# Our own limit is lower, and its message is clearer.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@dataclass(frozen=True, slots=True)
class Pixels:
    """One image, which several threads may read at once. Its functions must be ones that can be pickled."""

    where: object  # for messages
    read: Callable[[], np.ndarray]  # the values as stored
    measure: Callable[[], tuple[int, int]] | tuple[int, int]
    file: Entry | None = None  # where it is a picture file's content, unchanged

    def __str__(self) -> str:
        return str(self.where)

    def size(self) -> tuple[int, int]:
        """(width, height), with nothing decoded."""
        return self.measure() if callable(self.measure) else self.measure


@contextmanager
def blaming(where: object) -> Iterator[None]:
    """Put the name of a file before the message of an error that does not know it."""
    try:
        yield
    except InputError as error:
        raise (error if str(where) in str(error) else type(error)(f"{where}: {error}")) from None


@contextmanager
def decoding(where: object, kind: str) -> Iterator[None]:
    """Decoders raise nearly anything on a damaged file."""
    try:
        with blaming(where):
            yield
    except DepthcastError:
        raise
    except Image.DecompressionBombError:
        raise LimitError(f"{where} is far past the limit on image size. Scale it and its intrinsics down.") from None
    except Exception as error:
        cause = "" if isinstance(error, Image.UnidentifiedImageError) else f" ({error})"
        raise InputError(f"{where} is truncated, damaged or not {kind}{cause}. Copy or export it again.") from None


def decode_image(file: IO[bytes], *, as_color: bool = False) -> np.ndarray:
    """Stored pixels: EXIF rotation is ignored, because intrinsics and poses describe the sensor's own grid."""
    with Image.open(file, formats=_FORMATS) as image:
        checked_size(*image.size)
        if not as_color and image.format == "PPM":
            return _stored_levels(file)
        if not as_color or image.mode == "RGB":
            return np.asarray(image)
        if image.mode.startswith("I"):
            return np.repeat((np.asarray(image) >> 8).astype(np.uint8)[..., None], 3, axis=2)
        return np.asarray(image.convert("RGB"))


def _stored_levels(file: IO[bytes]) -> np.ndarray:
    """Pillow would stretch a PGM file's values until the maximum in its header is 65535."""
    import cv2

    file.seek(0)
    if (levels := cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)) is None:
        raise EOFError("it ends early")
    return levels


def photo_bytes(file: Entry) -> bytes | None:
    """Of a JPEG or PNG file that every program shows as it is read here: in RGB, and with no EXIF rotation."""
    data = file.read_bytes()
    with decoding(file, "an image"), Image.open(io.BytesIO(data), formats=_FORMATS) as image:
        is_plain = image.format in ("JPEG", "PNG") and image.mode == "RGB"
        return data if is_plain and image.getexif().get(ExifTags.Base.Orientation, 1) == 1 else None


def image_size(file: IO[bytes]) -> tuple[int, int]:
    with Image.open(file, formats=_FORMATS) as image:
        return checked_size(*image.size)


def read_npy(file: Entry) -> np.ndarray:
    """Numbers of any shape."""
    stream = io.BytesIO(data := file.read_bytes())
    with decoding(file, "a NumPy array"):
        if (dtype := npy_header(stream)[1]).kind not in "buif":
            raise InputError(f"It holds {dtype} values. Save one array of numbers.")
        return read_array(stream, len(data))


def _npy_size(file: IO[bytes]) -> tuple[int, int]:
    shape, dtype = npy_header(file)
    if len(shape) < 2 or shape[2:] not in ((), (1,), (3,)) or dtype.kind not in "buif":
        raise InputError(f"It holds {dtype} values of the shape {shape}. Save numbers of the shape (height, width).")
    return checked_size(shape[1], shape[0])


def image_file(file: Entry, as_color: bool = False) -> Pixels:
    """A picture, a NumPy array or an OpenEXR image."""
    return Pixels(file, partial(_read_file, file, as_color), partial(_file_size, file), file)


def _file_size(file: Entry) -> tuple[int, int]:
    with file.open() as stream, decoding(file, "an image"):
        return {".exr": exr_size, ".npy": _npy_size}.get(file.suffix, image_size)(stream)


def _read_file(file: Entry, as_color: bool) -> np.ndarray:
    if file.suffix == ".npy":
        _file_size(file)
        array = read_npy(file)
        return array[..., 0] if array.shape[2:] == (1,) else array
    stream = io.BytesIO(file.read_bytes())
    with decoding(file, "an image"):
        return decode_exr(stream) if file.suffix == ".exr" else decode_image(stream, as_color=as_color)
