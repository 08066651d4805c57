"""Exact quantiles of more float32 values than fit in memory, from two passes over them."""

import numpy as np

_HALF = 1 << 16


class StreamedQuantiles:
    """Radix selection: `count` every batch, then `refine` with every batch again, then ask for `values`."""

    def __init__(self, bins: int) -> None:
        self._levels = np.arange(1, bins) / bins
        self._coarse = np.zeros(_HALF, np.int64)  # by the upper 16 bits
        self._fine: dict[int, np.ndarray] = {}  # by the lower 16, in the buckets that hold a quantile

    def count(self, batch: np.ndarray) -> None:
        np.add.at(self._coarse, _sortable(batch) >> 16, 1)

    def refine(self, batch: np.ndarray) -> None:
        if not self._fine:
            ranks = np.concatenate([np.floor(self._ranks()), np.ceil(self._ranks())])
            buckets = np.searchsorted(np.cumsum(self._coarse), ranks, side="right")
            self._fine = {int(bucket): np.zeros(_HALF, np.int64) for bucket in buckets}
        keys = _sortable(batch)
        upper = keys >> 16
        for bucket, counts in self._fine.items():
            np.add.at(counts, keys[upper == bucket] & (_HALF - 1), 1)

    def values(self) -> list[float]:
        """The edges between bins of equal count, interpolated linearly as `numpy.quantile` does."""
        edges = []
        for rank in self._ranks():
            below, above = self._value_at(int(np.floor(rank))), self._value_at(int(np.ceil(rank)))
            edges.append(below + (above - below) * float(rank % 1))
        return edges

    def total(self) -> int:
        return int(self._coarse.sum())

    def _ranks(self) -> np.ndarray:
        return self._levels * (self.total() - 1)

    def _value_at(self, rank: int) -> float:
        bucket = int(np.searchsorted(np.cumsum(self._coarse), rank, side="right"))
        within = rank - self._coarse[:bucket].sum()
        key = bucket << 16 | int(np.searchsorted(np.cumsum(self._fine[bucket]), within, side="right"))
        bits = key ^ (0x80000000 if key >> 31 else 0xFFFFFFFF)
        return float(np.array(bits, np.uint32).view(np.float32))


def _sortable(values: np.ndarray) -> np.ndarray:
    """Integers in the order of the floats."""
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    return bits ^ np.where(bits >> 31, np.uint32(0xFFFFFFFF), np.uint32(0x80000000))
