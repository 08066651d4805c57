""".npy files. NumPy allocates whatever a header claims, so the header is checked first. Damage raises ValueError."""

import math
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy


def npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and the type."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    try:
        shape, _, dtype = read_header(file)
    except (TokenError, SyntaxError, TypeError) as error:
        raise ValueError("its header is damaged") from error
    return shape, dtype


def read_array(file: IO[bytes], size_bytes: int) -> np.ndarray:
    """The array that starts a file of this size. It is never unpickled."""
    file.seek(0)
    shape, dtype = npy_header(file)
    if math.prod(shape) * dtype.itemsize > size_bytes:
        raise ValueError("it is shorter than its header says")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)
