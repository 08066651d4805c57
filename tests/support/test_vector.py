"""The vector type against NumPy."""

import numba
import numpy as np
import pytest
from numpy import float32

from depthcast.support.vector import gather, lane, load, store, sums, where

A, B = np.random.default_rng(0).integers(0, 4, (2, 8)).astype(np.float32)


def test_masks_combine_and_select():
    @numba.njit
    def run(a, b, out):
        x, y = load(a, 0), load(b, 0)
        chosen = (x < y) | ~(x > float32(0))
        chosen &= ~(y == float32(3))
        store(out, 0, where(chosen, x, -1))
        return lane(sums((x, y)), 1)

    out = np.empty(8, np.float32)
    assert run(A, B, out) == B.sum()
    assert np.array_equal(out, np.where(((A < B) | (A <= 0)) & (B != 3), A, -1))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_gather_takes_flat_indices(dtype):
    table, out = np.array([[200, 7], [9, 31]], dtype), np.empty(8, np.float32)
    numba.njit(lambda table, a, out: store(out, 0, gather(table, load(a, 0))))(table, A, out)
    assert np.array_equal(out, table.ravel()[A.astype(int)])
