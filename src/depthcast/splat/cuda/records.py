"""The GPU's memory layout.

All views are drawn in one batch. A *tile* is 8×4 pixels, one warp. An *entry* is one splat in one tile, and has a
*slot* of its own for its gradient. No float is ever added to by two threads, so runs repeat bit for bit.
"""

from depthcast.splat.cuda import SIMULATED

THREADS = 8 if SIMULATED else 128  # a block, where each has a Gaussian
TILE_WIDTH, TILE_HEIGHT = 8, 4
WARP = TILE_WIDTH * TILE_HEIGHT

# A splat: one Gaussian in one view. log(alpha) = LOG_OPACITY + XX·dx² + XY·dx·dy + YY·dy².
U, V, XX, XY, YY, LOG_OPACITY, RED, GREEN, BLUE, DEPTH, SPLAT = range(11)
# Its tiles: the first column and row, and how many of each. Then its first slot, from its Gaussian's first.
COLUMN, ROW, COLUMNS, ROWS, FIRST_SLOT, SPAN = range(6)
# A slot: Σ v_log_alpha times 1, dx, dy, dx², dx·dy and dy²; v_red, v_green, v_blue; v_z.
SLOT = 10
# A view.
WIDTH, HEIGHT, FIRST_TILE, TILES_ACROSS, FIRST_PIXEL, VIEW = range(6)
# The status: entries so far in this step; entries that a step needed and did not have, or 0; steps completed.
# Once entries have run out, every kernel returns at once until the host has made room.
ENTRIES, SHORTAGE, STEPS_DONE, STATUS = range(4)
