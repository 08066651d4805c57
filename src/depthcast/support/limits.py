"""Limits on size. Past one, depthcast refuses at once instead of running out of memory later."""

from collections.abc import Iterator
from contextlib import contextmanager

from depthcast.support.errors import DepthcastError, UnavailableError

MAX_IMAGE_SIDE_PX = 8192
MAX_IMAGE_PIXELS = 4096 * 4096
MAX_FIT_FRAMES = 256
MAX_KEYFRAMES = 1024
MAX_GAUSSIANS = 40_000_000
MAX_MAP_CELLS = 50_000_000
MAX_CAPTURE_FRAMES = 200_000
MAX_UNPACKED_BYTES = 64 * 2**30
MAX_SCENE_BYTES = 16 * 2**30

# How OpenCV, ONNX Runtime, threading and the loader say it. They share no exception class for it.
_OUT_OF_MEMORY = (
    "Insufficient memory",
    "Failed to allocate",
    "bad_alloc",
    "Cannot allocate memory",
    "can't start new thread",
    "failed to map segment",
)


class OutOfMemoryError(UnavailableError, MemoryError):
    """The machine, or a limit on this process, has too little memory."""


@contextmanager
def within_memory(doing: str) -> Iterator[None]:
    """Turn a failed allocation into an error that names the cures. It also serves as a decorator."""
    try:
        yield
    except DepthcastError:
        raise
    except Exception as error:
        if not isinstance(error, MemoryError) and not any(sign in str(error) for sign in _OUT_OF_MEMORY):
            raise
        raise OutOfMemoryError(
            f"{doing} ran out of memory. Use a smaller size or resolution, fewer frames or a lower memory budget, "
            "or give the process more memory."
        ) from None
