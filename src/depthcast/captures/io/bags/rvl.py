"""RVL, the lossless depth code of Wilson's "Fast Lossless Depth Image Compression", as ROS writes it.

It is a stream of numbers, three bits to a nibble: a count of missing pixels, a count of measured ones, each of those as
its difference from the one before; and so on to the end of the image.
"""

import numpy as np

_LONGEST = 9  # nibbles in a number: enough to count the pixels of the largest image
_MOST_BYTES_A_PIXEL = 4


def decode_rvl(data: bytes, width: int, height: int) -> np.ndarray:
    pixels = width * height
    numbers = _numbers(data[: _MOST_BYTES_A_PIXEL * pixels + 16])
    is_difference = np.ones(len(numbers), bool)
    runs: list[int] = []
    at = done = 0
    while done < pixels:
        missing, measured = numbers[at : at + 2].tolist() if at + 2 <= len(numbers) else (0, 0)
        if not missing + measured:
            raise EOFError("its RVL data ends early")
        runs += missing, measured
        is_difference[at : at + 2] = False
        at, done = at + 2 + measured, done + missing + measured
    if done > pixels or at > len(numbers):
        raise ValueError("its RVL data does not fit the image")
    folded = numbers[:at][is_difference[:at]]  # 0, -1, 1, -2, … as 0, 1, 2, 3, …
    depth = np.zeros(pixels, np.uint16)
    # Sums wrap at 16 bits, as they do in coders that hold depth in signed integers.
    depth[np.repeat(np.arange(len(runs)) % 2 == 1, runs)] = np.cumsum((folded >> 1) ^ -(folded & 1), dtype=np.uint16)
    return depth.reshape(height, width)


def _numbers(data: bytes) -> np.ndarray:
    """Nibbles run from the top of each little-endian word. Low bits come first, and 8 means that more follow."""
    pairs = np.frombuffer(data, "<u4", len(data) // 4).astype(">u4").view(np.uint8)
    nibbles = np.column_stack([pairs >> 4, pairs & 15]).ravel()
    is_last = nibbles < 8
    numbers = nibbles[is_last].astype(np.int32)
    # From each number's last nibble back to its first.
    longer, at = np.arange(len(numbers), dtype=np.int32), np.flatnonzero(is_last).astype(np.int32)
    for _ in range(_LONGEST):
        at -= 1
        goes_on = (at >= 0) & ~is_last[at]
        longer, at = longer[goes_on], at[goes_on]
        numbers[longer] = numbers[longer] << 3 | nibbles[at] & 7
    if len(longer):
        raise ValueError("its RVL data holds a number that is too long")
    return numbers
