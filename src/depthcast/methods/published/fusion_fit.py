"""Fitting the fusion tables. It holds one venue's pixels at a time, and a few thousand sums for each venue."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from depthcast.methods.published.fusion import (
    ARM_FEATURES,
    FEATURE_BINS,
    LOG_P_ARMS,
    TABLES_VERSION,
    CoveredPixels,
    FusionArm,
    FusionTable,
    bin_indices,
)
from depthcast.methods.published.fusion_quantiles import StreamedQuantiles
from depthcast.support.compiling import kernel
from depthcast.support.errors import InputError

WEIGHT_GRID = np.arange(21) / 20
EVEN = 10  # where the grid holds 0.5
# log P lies in [−6, 4], so the ends of this grid come within a few percent of w = 0 and w = 1.
LOG_R_GRID = np.arange(-40, 33) / 4


@dataclass(frozen=True, eq=False)
class FitQuery:
    pixels: CoveredPixels
    truth_m: np.ndarray  # (H, W); 0 is missing


Venue = Sequence[Sequence[FitQuery]]  # episodes, then their queries


@dataclass(frozen=True)
class FusionFit:
    tables: dict[str, FusionTable]
    bin_pixels: dict[str, list[int]]  # how many pixels each weight rests on
    fitted_abs_rel: dict[str, float]
    leave_one_out_abs_rel: dict[str, float]  # each venue scored by weights fitted on the others

    def to_dict(self) -> dict[str, Any]:
        """The contents of fusion_tables.json."""
        return {
            "version": TABLES_VERSION,
            "tables": [table.to_dict() for table in self.tables.values()],
            "bin_pixels": self.bin_pixels,
            "fitted_abs_rel": self.fitted_abs_rel,
            "leave_one_out_abs_rel": self.leave_one_out_abs_rel,
        }


def fit_tables(venues: Callable[[], Iterable[Venue]], jepa_sha256: str | None = None) -> FusionFit:
    """Fit every arm; those that need log P only where `jepa_sha256` names its model. Calls `venues` three times."""
    features = ARM_FEATURES["KF_FULL" if jepa_sha256 else "KF_BASE"]
    edges = _quantile_edges(venues, [name for name in features if name != "NEAR"])
    sums = [each for venue in venues() if (each := _venue_sums(venue, features, edges)) is not None]
    uncovered = np.mean([each.uncovered for each in sums])
    fit = FusionFit({}, {}, {}, {})
    for arm, own_features in ARM_FEATURES.items():
        if arm in LOG_P_ARMS and not jepa_sha256:
            continue
        # Every arm's bins are unions of the finest arm's, so one set of sums serves all.
        merged = tuple(axis for axis, name in enumerate(features) if name not in own_features)
        counts = np.stack([each.counts.sum(merged).ravel() for each in sums])
        if arm == "KALMAN":
            losses = np.stack([each.kalman for each in sums])[:, None]
        else:
            losses = np.stack([each.losses.sum(merged).reshape(-1, len(WEIGHT_GRID)) for each in sums])
        best, held_out = _choose(losses, counts, fixed=arm == "CORE_B")
        fit.tables[arm] = FusionTable(
            arm=cast(FusionArm, arm),
            edges={name: edges[name] for name in own_features if name in edges},
            weights=[] if arm == "KALMAN" else WEIGHT_GRID[best].tolist(),
            log_r=float(LOG_R_GRID[best[0]]) if arm == "KALMAN" else None,
            jepa_sha256=jepa_sha256 if arm in LOG_P_ARMS else None,
        )
        fit.bin_pixels[arm] = counts.sum(0).tolist()
        for scores, choices in ((fit.fitted_abs_rel, best[None]), (fit.leave_one_out_abs_rel, held_out)):
            scores[arm] = float(uncovered + np.take_along_axis(losses, choices[..., None], 2).sum((1, 2)).mean())
    return fit


def pixel_weights(venue: Venue) -> Iterator[tuple[FitQuery, float]]:
    """Each query that has truth, with the share of the venue's mean that one of its valid pixels holds."""
    episodes = [scored for episode in venue if (scored := [query for query in episode if query.truth_m.any()])]
    for queries in episodes:
        for query in queries:
            yield query, 1 / (len(episodes) * len(queries) * int(np.count_nonzero(query.truth_m)))


def _quantile_edges(venues: Callable[[], Iterable[Venue]], names: list[str]) -> dict[str, list[float]]:
    quantiles = {name: StreamedQuantiles(FEATURE_BINS[name]) for name in names}
    for take in (StreamedQuantiles.count, StreamedQuantiles.refine):
        for venue in venues():
            for query, _ in pixel_weights(venue):
                valid = query.truth_m[query.pixels.mask] > 0
                for name in names:
                    take(quantiles[name], query.pixels.features[name][valid])
        if not quantiles["DIS"].total():
            raise InputError(
                "The fit cohorts have no covered pixel with valid truth, so no fusion table can be fitted. "
                "Run depthcast check on their captures."
            )
    return {name: quantiles[name].values() for name in names}


@dataclass(eq=False)
class _VenueSums:
    """One venue's AbsRel, split into parts."""

    losses: np.ndarray  # (bins of each feature…, weights on the grid)
    counts: np.ndarray  # (bins of each feature…)
    kalman: np.ndarray  # (log R on the grid,)
    uncovered: float = 0.0


def _venue_sums(venue: Venue, features: tuple[str, ...], edges: dict[str, list[float]]) -> _VenueSums | None:
    weighted = list(pixel_weights(venue))
    if not weighted:
        return None
    shape = [FEATURE_BINS[name] for name in features]
    sums = _VenueSums(np.zeros((*shape, len(WEIGHT_GRID))), np.zeros(shape, np.int64), np.zeros(len(LOG_R_GRID)))
    for query, weight in weighted:
        pixels, valid = query.pixels, query.truth_m > 0
        r7_over_truth = np.maximum(pixels.r7_m, 1e-6).astype(np.float64) / np.where(valid, query.truth_m, 1)
        sums.uncovered += weight * float(np.abs(r7_over_truth[valid & ~pixels.mask] - 1).sum())
        kept = valid[pixels.mask]
        ratios = r7_over_truth[pixels.mask][kept], pixels.log_ratio[kept]
        bins = bin_indices(pixels, features, edges)[kept]
        sums.counts += np.bincount(bins, minlength=sums.counts.size).reshape(shape)
        _add_table_losses(*ratios, bins, weight, sums.losses.reshape(-1, len(WEIGHT_GRID)))
        if "LOGP" in features:
            p = np.exp(pixels.features["LOGP"][kept].astype(np.float64))
            _add_kalman_losses(*ratios, p, np.exp(LOG_R_GRID), weight, sums.kalman)
    return sums


@kernel
def _add_table_losses(
    r7_over_truth: np.ndarray, log_ratio: np.ndarray, bins: np.ndarray, weight: float, losses: np.ndarray
) -> None:
    for pixel in range(len(bins)):
        # On an even grid of w, the fused depths are a geometric series.
        fused, step = r7_over_truth[pixel], math.exp(log_ratio[pixel] / (losses.shape[1] - 1))
        for choice in range(losses.shape[1]):
            losses[bins[pixel], choice] += weight * abs(fused - 1)
            fused *= step


@kernel
def _add_kalman_losses(
    r7_over_truth: np.ndarray, log_ratio: np.ndarray, p: np.ndarray, r: np.ndarray, weight: float, losses: np.ndarray
) -> None:
    for pixel in range(len(p)):
        for choice in range(len(r)):
            w = r[choice] / (p[pixel] + r[choice])
            losses[choice] += weight * abs(r7_over_truth[pixel] * math.exp(w * log_ratio[pixel]) - 1)


def _choose(losses: np.ndarray, counts: np.ndarray, fixed: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each bin's best place on the grid, from all venues (bins,) and without each in turn (venues, bins)."""
    if fixed:
        return np.full(counts.shape[1], EVEN), np.full(counts.shape, EVEN)
    even = EVEN if losses.shape[2] == len(WEIGHT_GRID) else losses.shape[2] // 2
    # Sums of the others, not the total less one's own: subtracting would round exact ties apart.
    others = np.zeros_like(losses)
    others[1:] += np.cumsum(losses[:-1], 0)
    others[:-1] += np.cumsum(losses[:0:-1], 0)[::-1]
    best = np.where(counts.sum(0) > 0, losses.sum(0).argmin(-1), even)
    return best, np.where(counts.sum(0) - counts > 0, others.argmin(-1), even)
