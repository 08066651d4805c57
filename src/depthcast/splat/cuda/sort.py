"""The kernels that give each tile its entries, front to back. A key is a depth's bits above a Gaussian's index."""

from typing import Any

from numba import cuda
from numpy import int32, int64

from depthcast.splat.cuda import SIMULATED
from depthcast.splat.cuda import records as rec

# The simulator spends a Python thread on each GPU thread. Its small sizes also make tests reach the long-list path.
SORT_THREADS, SCAN_THREADS, RUN = (2, 3, 8) if SIMULATED else (256, 1024, 2048)


def scan(counts: Any, starts: Any, status: Any, capacity: int) -> None:
    """One block turns the counts into starts, or reports that the entries do not fit."""
    totals = cuda.shared.array(SCAN_THREADS, int64)
    thread, share = cuda.threadIdx.x, (len(counts) + SCAN_THREADS - 1) // SCAN_THREADS
    first, last = min(thread * share, len(counts)), min((thread + 1) * share, len(counts))
    total = int64(0)
    for tile in range(first, last):
        total += counts[tile]
    totals[thread] = total
    cuda.syncthreads()
    start = int64(0)
    for earlier in range(thread):
        start += totals[earlier]
    for tile in range(first, last):
        starts[tile] = start
        start += counts[tile]
    if thread == SCAN_THREADS - 1:
        starts[len(counts)] = start
        status[rec.ENTRIES] = 0
        if start > capacity:
            status[rec.SHORTAGE] = start


def scatter(views: Any, splat_bits: Any, spans: Any, starts: Any, counts: Any, keys: Any, status: Any) -> None:
    """One thread a splat. The counts run down to zero, ready for the next step."""
    index, view = cuda.grid(1), cuda.blockIdx.y
    if index >= spans.shape[2] or status[rec.SHORTAGE] or spans[view, rec.ROWS, index] == 0:
        return
    key = int64(splat_bits[view, index, rec.DEPTH]) << 32 | index
    column, row = spans[view, rec.COLUMN, index], spans[view, rec.ROW, index]
    for y in range(row, row + spans[view, rec.ROWS, index]):
        for x in range(column, column + spans[view, rec.COLUMNS, index]):
            tile = views[view, rec.FIRST_TILE] + y * views[view, rec.TILES_ACROSS] + x
            keys[starts[tile] + cuda.atomic.add(counts, tile, -1) - 1] = key


@cuda.jit(device=True)
def _exchange(keys: Any, count: int32, half: int32, mirrored: bool) -> None:
    """One layer of a bitonic network in which every comparison ascends, so any count works with no padding."""
    partner = int32(2 * half - 1 if mirrored else half)
    pair = int32(cuda.threadIdx.x)
    while True:
        low = int32(pair + (pair & -half))
        if low >= count:
            break
        high = int32(low ^ partner)
        if high < count:
            a, b = keys[low], keys[high]
            if a > b:
                keys[low], keys[high] = b, a
        pair = int32(pair + SORT_THREADS)
    cuda.syncthreads()


@cuda.jit(device=True)
def _merge(keys: Any, count: int32, half: int32, mirrored: bool, least_half: int) -> None:
    while half >= least_half:
        _exchange(keys, count, half, mirrored)
        half, mirrored = int32(half >> 1), False


@cuda.jit(device=True)
def _within_runs(keys: Any, staged: Any, from_scratch: bool) -> None:
    """Sort each run, or finish its merge, in shared memory."""
    for first in range(0, len(keys), RUN):
        count = int32(min(RUN, len(keys) - first))
        for index in range(cuda.threadIdx.x, count, SORT_THREADS):
            staged[index] = keys[first + index]
        cuda.syncthreads()
        half = int32(1 if from_scratch else RUN // 2)
        while half < (count if from_scratch else RUN):
            _merge(staged, count, half, from_scratch, 1)
            half = int32(2 * half)
        for index in range(cuda.threadIdx.x, count, SORT_THREADS):
            keys[first + index] = staged[index]
        cuda.syncthreads()


def sort(starts: Any, keys: Any, status: Any) -> None:
    """One block a tile."""
    staged = cuda.shared.array(RUN, int64)
    if status[rec.SHORTAGE]:
        return
    own = keys[starts[cuda.blockIdx.x] : starts[cuda.blockIdx.x + 1]]
    _within_runs(own, staged, True)
    half = int32(RUN)
    while half < len(own):
        _merge(own, int32(len(own)), half, True, RUN)
        _within_runs(own, staged, False)
        half = int32(2 * half)
