"""The CPU's memory layout.

Per-Gaussian arrays are (groups, rows, 16): one vector holds one row of sixteen Gaussians. A *chunk* of groups is one
thread's task. In each view a chunk writes a *record* for every tile that one of its splats touches, ordered by
tile. The tile's thread overwrites the record with its gradient, and the chunk then sums these in a fixed order.
No float is ever added to by two threads, so results do not depend on how many there are.
"""

from typing import NamedTuple

import numpy as np

# Twice the lanes of AVX2, because projection is a long chain of operations and two of them overlap.
GROUP = 16
CHUNK_GROUPS = 64
CHUNK = CHUNK_GROUPS * GROUP
TILE_WIDTH, TILE_HEIGHT = 64, 32
ROW = TILE_WIDTH + 4  # the pixels in a row of a tile's canvas

# A record, in the tile's own pixels. log2(alpha) = LOG2_OPACITY + XX·dx² + XY·dx·dy + YY·dy². Its box begins at
# CORNER = ROW·y + x, and the int32 COVER says which blocks of 4×4 pixels cover that box.
U, V, XX, XY, YY, LOG2_OPACITY, CORNER, COVER, RED, GREEN, BLUE, DEPTH, RECORD = range(13)
# One block; two side by side; two in a column; a square of four; that square without its last. Any larger cover is
# LARGE + BLOCKS_ACROSS·down + across, which count the blocks after the first.
SINGLE, WIDE, TALL, SQUARE, BENT, LARGE = range(6)
BLOCKS_ACROSS = TILE_WIDTH // 4
# Its gradient: Σ v_log_alpha times 1, dx, dy, dx², dx·dy and dy²; a negative number, which tells it from the record
# of a hidden splat; and from RED on, the gradients by the colour and the depth.
DRAWN = CORNER

# Counters that threads share.
NEXT_TASK, RECORDS_USED = 0, 1


class Pool(NamedTuple):
    """The records of a few views. Chunk c's for tile t are numbers starts[view, c, t : t + 2], less a spare one."""

    floats: np.ndarray
    integers: np.ndarray  # the same memory
    starts: np.ndarray  # its last column is the length of the entries that follow a chunk's records
    corners: np.ndarray  # (tiles, 2) the x and y of each tile's first pixel
    counters: np.ndarray


def tile_corners(width: int, height: int) -> np.ndarray:
    y, x = np.mgrid[:height:TILE_HEIGHT, :width:TILE_WIDTH]
    return np.stack([x.ravel(), y.ravel()], 1).astype(np.float32)


def aligned(shape: int | tuple[int, ...]) -> np.ndarray:
    """Float32 zeros that start on a cache line."""
    size = int(np.prod(shape))
    spare = np.zeros(size + 16, np.float32)
    skip = -spare.ctypes.data % 64 // 4
    return spare[skip : skip + size].reshape(shape)


def to_groups(rows: np.ndarray) -> np.ndarray:
    """(rows, N) to (groups, rows, 16), padded with zeros."""
    whole, rest = divmod(rows.shape[1], GROUP)
    groups = aligned((whole + (rest > 0), len(rows), GROUP))
    groups[:whole] = rows[:, : whole * GROUP].reshape(len(rows), whole, GROUP).transpose(1, 0, 2)
    groups[whole:, :, :rest] = rows[:, whole * GROUP :]
    return groups


def from_groups(groups: np.ndarray, count: int) -> np.ndarray:
    return groups.transpose(1, 0, 2).reshape(groups.shape[1], -1)[:, :count]
