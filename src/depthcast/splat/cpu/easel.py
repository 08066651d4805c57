"""What one thread draws a tile with.

A splat is drawn as *stamps*: blocks of 4×4 pixels, laid from the corner of its box. Most splats need one. Stamps all
take the same work, so the loops over them have no branch to mispredict. They go through those loops in *batches*,
because a processor overlaps the turns of a short loop better than those of a long one.
"""

from typing import NamedTuple

import numpy as np

from depthcast.splat.cpu.blocks import BLOCK, SIDE
from depthcast.splat.cpu.records import ROW, TILE_HEIGHT, TILE_WIDTH, aligned
from depthcast.splat.cpu.sort import BUCKETS, DIGITS
from depthcast.support.vector import LANES

# The canvas has a margin, for stamps that hang over the tile's edge. Its planes are the transmittance, which is zero
# once a pixel has stopped; the sum of the weights; the loss's gradients by the four sums of colour and depth; and the
# value of what lies behind. Then come those four sums, pixel by pixel down each column.
PLANE, COLUMN = ROW * (TILE_HEIGHT + SIDE), 4 * (TILE_HEIGHT + SIDE)
LIGHT, WEIGHT, BY_RED, BY_GREEN, BY_BLUE, BY_DEPTH, BEHIND, SUMS = (plane * PLANE for plane in range(8))

BATCH = 48
MOST_A_BATCH = BATCH + TILE_WIDTH * TILE_HEIGHT // BLOCK + LANES
FIRST_STAMP = 16  # the records before it stay -1, for the backward pass to look ahead at


class Tape(NamedTuple):
    """A tile's stamps, from front to back."""

    records: np.ndarray  # where each one's record is in the pool
    places: np.ndarray  # of its corner in a plane
    dx: np.ndarray  # from its splat's centre to its corner
    dy: np.ndarray
    alphas: np.ndarray  # a block each
    weights: np.ndarray


class Easel(NamedTuple):
    items: np.ndarray  # these two are the sort's
    cursors: np.ndarray
    canvas: np.ndarray
    steps: np.ndarray  # for each stamp of a batch, from its record's corner to its own
    sum_places: np.ndarray  # for each stamp of a batch, its place among the sums
    tape: Tape


def easel_for(stamps: int) -> Easel:
    """For tiles of up to this many stamps. It is one allocation, large enough for NumPy to ask for huge pages."""
    memory, used = aligned(stamps * (2 * BLOCK + 8) + SUMS + 4 * PLANE + DIGITS * BUCKETS + 4096), 0

    def take(count: int, dtype: type = np.float32) -> np.ndarray:
        nonlocal used
        array: np.ndarray = memory[used:].view(dtype)[:count]
        used += array.nbytes // 64 * 16 + 144  # nine lines apart, so that their starts fall in different cache sets
        return array

    blocks = take(stamps * BLOCK), take(stamps * BLOCK)
    tape = Tape(take(stamps, np.int32), take(stamps, np.int32), take(stamps), take(stamps), *blocks)
    tape.records[:FIRST_STAMP] = -1
    sorting = take(2 * stamps, np.int64), take(DIGITS * BUCKETS, np.int32)
    return Easel(*sorting, take(SUMS + 4 * PLANE), take(MOST_A_BATCH), take(MOST_A_BATCH, np.int32), tape)
