"""The CPU's memory layout.

Per-Gaussian arrays are (groups, rows, 8): one vector holds one row of eight Gaussians. A *chunk* of groups is one
thread's task. For each view a chunk writes a *record* for every tile that one of its splats touches, ordered by
tile. The tile's thread overwrites the record with its gradient, and the chunk then sums these in that fixed order.
No float is ever added to by two threads, so results do not depend on how many there are.
"""

import numpy as np

from depthcast.support.vector import LANES

CHUNK_GROUPS = 256
CHUNK = CHUNK_GROUPS * LANES
TILE_WIDTH_BITS, TILE_HEIGHT_BITS = 6, 5
TILE_WIDTH, TILE_HEIGHT = 1 << TILE_WIDTH_BITS, 1 << TILE_HEIGHT_BITS

# A record. log2(alpha) = LOG2_OPACITY + XX·dx² + XY·dx·dy + YY·dy². BOX packs the first and last column and row
# within the tile, six bits each. OWNER is the Gaussian's place in its chunk. Both are int32.
U, V, XX, XY, YY, LOG2_OPACITY, DEPTH, BOX, RED, GREEN, BLUE, OWNER = range(12)
RECORD = 12
# Its gradient: Σ v_log_alpha times 1, dx, dy, dx², dx·dy, dy²; v_z; v_red; v_green; v_blue. Then a negative
# number where BLUE was, which tells it from the record of a hidden splat.
GRADIENT_MARK = BLUE

# Counters that threads share.
NEXT_TASK, RECORDS_USED = 0, 1


def aligned(shape: int | tuple[int, ...]) -> np.ndarray:
    """Float32 zeros that start on a cache line."""
    size = int(np.prod(shape))
    spare = np.zeros(size + 16, np.float32)
    skip = -spare.ctypes.data % 64 // 4
    return spare[skip : skip + size].reshape(shape)


def to_groups(rows: np.ndarray) -> np.ndarray:
    """(rows, N) to (groups, rows, 8), padded with zeros."""
    whole, rest = divmod(rows.shape[1], LANES)
    groups = aligned((whole + (rest > 0), len(rows), LANES))
    groups[:whole] = rows[:, : whole * LANES].reshape(len(rows), whole, LANES).transpose(1, 0, 2)
    groups[whole:, :, :rest] = rows[:, whole * LANES :]
    return groups


def from_groups(groups: np.ndarray, count: int) -> np.ndarray:
    return groups.transpose(1, 0, 2).reshape(groups.shape[1], -1)[:, :count]
