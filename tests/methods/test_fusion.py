"""Fusion tables and their fitting, against slow and direct computations."""

import json
from pathlib import Path

import numpy as np
import pytest

from depthcast.methods.published import exact
from depthcast.methods.published.fusion import ARM_FEATURES, FusionTable, bin_indices, covered_pixels, load_table
from depthcast.methods.published.fusion_fit import WEIGHT_GRID, FitQuery, fit_tables, pixel_weights
from depthcast.methods.published.fusion_quantiles import StreamedQuantiles
from depthcast.scoring.scores import Estimate, average, score_query
from depthcast.support.errors import InputError

FIXTURE = Path(__file__).parents[1] / "fixtures" / "study-v1" / "results" / "fusion_tables.json"
SHA = "0" * 64


def random_maps(rng, shape=(24, 32)):
    r7_m = rng.uniform(1, 4, shape).astype(np.float32)
    f7_m = (r7_m * np.exp(rng.normal(0, 0.2, shape))).astype(np.float32)
    alpha, log_p = rng.uniform(0.3, 1, shape).astype(np.float32), rng.uniform(-6, 4, shape).astype(np.float32)
    return r7_m, f7_m, alpha, rng.random(shape) < 0.6, log_p


def random_venues(seed, count=4):
    """Of unequal weight: queries differ in their valid pixels, episodes in queries, and venues in episodes."""
    rng = np.random.default_rng(seed)

    def query():
        maps = random_maps(rng)
        truth_m = np.sqrt(maps[0] * maps[1]) * np.exp(rng.normal(0, 0.1, maps[0].shape))
        return FitQuery(covered_pixels(*maps), np.where(rng.random(truth_m.shape) < rng.uniform(0.1, 1), truth_m, 0))

    return [[[query() for _ in range(rng.integers(1, 4))] for _ in range(rng.integers(1, 3))] for _ in range(count)]


def queries_of(venues):
    return [query for venue in venues for episode in venue for query in episode]


def abs_rel(depth_m, truth_m):
    valid = truth_m > 0
    return np.abs(depth_m[valid] / truth_m[valid] - 1)


def venue_mean(venue, table):
    return np.mean([np.mean([abs_rel(table.fuse(q.pixels), q.truth_m).mean() for q in episode]) for episode in venue])


def test_an_even_weight_is_core_b():
    r7_m, f7_m, alpha, near, _ = random_maps(np.random.default_rng(0))
    f7_m = np.where(alpha >= 0.5, f7_m, r7_m)
    fused = FusionTable(arm="CORE_B", weights=[0.5]).apply(r7_m, f7_m, alpha, near)
    np.testing.assert_allclose(fused, exact.core_b(r7_m, f7_m), rtol=2e-7)


def test_uncovered_pixels_keep_r7_under_every_arm():
    maps = random_maps(np.random.default_rng(1))
    uncovered = maps[2] < 0.5
    tables = fit_tables(lambda: random_venues(0), SHA).tables
    assert list(tables) == list(ARM_FEATURES)
    for table in tables.values():
        fused = table.apply(*maps)
        assert np.array_equal(fused[uncovered], maps[0][uncovered])
        assert (fused[~uncovered] != maps[0][~uncovered]).any()


def test_pixel_weights_give_the_venue_mean():
    for venue in random_venues(2):
        blank = FitQuery(venue[0][0].pixels, np.zeros_like(venue[0][0].truth_m))
        padded = [[*venue[0], blank], *venue[1:], [blank]]
        weighted = sum(w * abs_rel(q.pixels.r7_m, q.truth_m).sum() for q, w in pixel_weights(padded))
        assert weighted == pytest.approx(venue_mean(venue, FusionTable(arm="GEO_U", weights=[0])), rel=1e-6)
        scores = [[score_query(Estimate(q.pixels.r7_m), q.truth_m, q.pixels.mask) for q in e] for e in venue]
        assert weighted == pytest.approx(average([average(episode) for episode in scores])["absrel"], rel=1e-9)


@pytest.mark.parametrize("arm", ["GEO_U", "KF_DIS", "KF_BASE", "KF_JEPA", "KF_FULL", "KALMAN"])
def test_fitting_recovers_planted_weights(arm):
    venues = random_venues(3, count=12)
    first = fit_tables(lambda: venues, SHA).tables[arm]
    weights = np.random.default_rng(4).choice(WEIGHT_GRID, len(first.weights)).tolist()
    planted = first.model_copy(update={"log_r": -1.75} if arm == "KALMAN" else {"weights": weights})
    for query in queries_of(venues):
        query.truth_m[query.truth_m > 0] = planted.fuse(query.pixels)[query.truth_m > 0]
    fit = fit_tables(lambda: venues, SHA)
    assert fit.tables[arm] == planted
    assert fit.fitted_abs_rel[arm] < 1e-6


def test_kalman_weighs_the_state_by_one_less_the_mask():
    one = np.ones((1, 1), np.float32)
    fused = FusionTable(arm="KALMAN", log_r=0).apply(one, 16 * one, one, one > 0, np.log(3 * one))
    assert fused.item() == pytest.approx(16 ** (1 - 3 / (3 + 1)))
    with pytest.raises(InputError, match="log P"):
        FusionTable(arm="KALMAN", log_r=0).apply(one, one, one, one > 0)


def test_the_fit_and_leaving_one_out_match_a_search_by_brute_force():
    venues = random_venues(5)
    candidates = [FusionTable(arm="GEO_U", weights=[w]) for w in WEIGHT_GRID]
    scores = np.array([[venue_mean(venue, table) for table in candidates] for venue in venues])
    fit = fit_tables(lambda: venues)
    assert fit.tables["GEO_U"] == candidates[scores.mean(0).argmin()]
    held_out = [scores[venue, np.delete(scores, venue, 0).mean(0).argmin()] for venue in range(len(venues))]
    assert fit.leave_one_out_abs_rel["GEO_U"] == pytest.approx(np.mean(held_out), rel=1e-6)
    for arm, table in fit.tables.items():
        assert fit.fitted_abs_rel[arm] == pytest.approx(np.mean([venue_mean(v, table) for v in venues]), rel=1e-6)
    assert fit.leave_one_out_abs_rel["KF_BASE"] > fit.fitted_abs_rel["KF_BASE"]
    assert "KF_JEPA" not in fit.tables


def test_edges_are_quantiles_of_covered_pixels_with_truth():
    venues = random_venues(6)
    for name, edges in fit_tables(lambda: venues, SHA).tables["KF_FULL"].edges.items():
        values = np.concatenate([q.pixels.features[name][q.truth_m[q.pixels.mask] > 0] for q in queries_of(venues)])
        levels = np.arange(1, len(edges) + 1) / (len(edges) + 1)
        np.testing.assert_allclose(edges, np.quantile(values.astype(np.float64), levels), rtol=1e-12)


@pytest.mark.parametrize("values", [[3.0], [-1, -1, -1, 0, 2], [-1e30, -1e-30, 1e-40, 1, 1 + 1e-7, 1e30]])
def test_streamed_quantiles_at_extremes(values):
    values, quantiles = np.array(values, np.float32), StreamedQuantiles(8)
    for take in (quantiles.count, quantiles.refine):
        for batch in (values[:2], values[:0], values[2:]):
            take(batch)
    np.testing.assert_allclose(quantiles.values(), np.quantile(values.astype(float), np.arange(1, 8) / 8), rtol=1e-12)


def test_ties_take_the_smaller_weight_and_empty_bins_a_half():
    one = np.ones((4, 4), np.float32)
    fit = fit_tables(lambda: [[[FitQuery(covered_pixels(one, one, one, one > 0), 2 * one)]]])
    assert fit.tables["KF_BASE"].weights == [0.5] * 63 + [0]
    with pytest.raises(InputError, match="no covered pixel"):
        fit_tables(lambda: [[[FitQuery(covered_pixels(one, one, 0 * one, one > 0), one)]]])


def test_bins_stay_in_range_and_an_edge_goes_up():
    edges = {"DIS": [0.1 * n for n in range(1, 8)], "ALPHA": [0.625, 0.75, 0.875], "LOGP": [-1.0, 0.0, 1.0]}
    one = np.ones((1, 4), np.float32)
    f7_m, alpha, log_p = one * [1, 1e30, 0, 1], one * [0.5, 9, 1, 0.75], one * [-np.inf, np.inf, 9, 0]
    pixels = covered_pixels(one, f7_m, alpha, one * [0, 1, 1, 0] > 0, log_p)
    assert bin_indices(pixels, ARM_FEATURES["KF_FULL"], edges).tolist() == [0, 255, 255, (2 * 4 + 2) * 2]


def test_the_stored_format_opens():
    table = load_table(FIXTURE, "KF_BASE")
    assert len(table.weights) == 64 and not table.needs_log_p
    assert FusionTable.from_dict(json.loads(json.dumps(table.to_dict()))) == table
    with pytest.raises(InputError, match="no table for the arm 'KF_JEPA'"):
        load_table(FIXTURE, "KF_JEPA")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[", "not JSON"),
        ("[]", "not a fusion table"),
        ('{"version": 2}', "Upgrade"),
        ('{"version": 1, "tables": [{"version": 1, "arm": "GEO_U", "weights": [NaN]}]}', "damaged"),
        ('{"version": 1, "tables": [{"version": 1, "arm": "KF_DIS", "weights": [1]}]}', "8 weights"),
    ],
)
def test_bad_files_are_refused(tmp_path, text, message):
    (tmp_path / "tables.json").write_text(text)
    with pytest.raises(InputError, match=rf"tables\.json.*{message}"):
        load_table(tmp_path / "tables.json", "GEO_U")
