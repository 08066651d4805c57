"""From sealed predictions and truth to fusion tables, scores and verdicts, one venue in memory at a time."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import asdict

import numpy as np
from scipy import ndimage

from depthcast.methods.published.fusion import TABLES_VERSION, CoveredPixels, FusionTable, covered_pixels
from depthcast.methods.published.fusion_fit import FitQuery, fit_tables
from depthcast.methods.published.shared_run import Layers, depth_of
from depthcast.scoring.answers import MAPS, estimate_of
from depthcast.scoring.episodes import Episode
from depthcast.scoring.scores import OBSERVED_PX, Regions, Scores, average, loss, numbers_only, score_query
from depthcast.scoring.statistics import Comparison, compare
from depthcast.study.folder import Study
from depthcast.study.noise_floor import Floor, floor_of, require_above_noise
from depthcast.study.producers import layer_name
from depthcast.study.protocol import Arm, Contrast, Protocol, branch
from depthcast.study.records import Record, digest, encode, sha256
from depthcast.study.seals import SealedCohort
from depthcast.study.teacher import TeacherAccess

_REGIONS = {"all": "absrel"} | {region: f"{region}_absrel" for region in ("near", "far", "covered", "uncovered")}
Episodes = list[list[tuple[Layers, np.ndarray]]]  # each query's layers and truth
Costs = dict[tuple[str, str], list[float]]  # each episode's, by product and kind of cost
_Scored = dict[tuple[str, str], Scores]  # by arm and region; with no region, AbsRel in each published one


def _venues(
    study: Study, teacher: TeacherAccess, cohort: str, purpose: str, products: Collection[str] | None = None
) -> Iterator[tuple[str, Episodes]]:
    sealed = SealedCohort(study, cohort)
    for venue in study.venues(cohort):
        if not (episodes := sealed.episodes(venue, products)):
            continue
        truth = teacher.read(cohort, venue, purpose)
        yield venue.id, [paired(queries, venue.episodes[number], truth) for number, queries in episodes.items()]


def paired(queries: list[Layers], episode: Episode, truth: dict[int, np.ndarray]) -> list[tuple[Layers, np.ndarray]]:
    return [
        (layers, truth[index] if truth else np.zeros_like(layers["R7"]))
        for layers, index in zip(queries, episode.queries, strict=True)
    ]


def covered(layers: Layers) -> CoveredPixels:
    return covered_pixels(layers["R7"], layers["FULL"], layers["alpha"], layers["NEAR7"], layers.get("log_p"))


def fitted_tables(study: Study, teacher: TeacherAccess) -> bytes:
    """The bytes of fusion_tables.json. A study with no fusion arm freezes an empty list."""

    def venues() -> Iterator[Episodes]:
        for cohort in study.protocol.named("fit"):
            yield from (episodes for _, episodes in _venues(study, teacher, cohort, "fit", ("state", "jepa")))

    return (json.dumps(fit_fusion(study.protocol, study.models, venues), indent=1, allow_nan=False) + "\n").encode()


def fit_fusion(protocol: Protocol, models: dict[str, str], venues: Callable[[], Iterable[Episodes]]) -> Record:
    def fit_venues() -> Iterator[list[list[FitQuery]]]:
        for episodes in venues():
            yield [[FitQuery(covered(layers), truth_m) for layers, truth_m in queries] for queries in episodes]

    if not protocol.fits_tables:
        return {"version": TABLES_VERSION, "tables": []}
    return fit_tables(fit_venues, models["H-JEPA"] if protocol.needs_log_p else None).to_dict()


def analyse(study: Study, teacher: TeacherAccess, purpose: str) -> tuple[bytes, Costs]:
    """The bytes of analysis.json, which the same seals always give again; and, apart, the fused read-outs' times."""
    freeze = study.journal.last("freeze")
    assert freeze is not None
    tables = {each["arm"]: FusionTable.from_dict(each) for each in study.read_record(freeze)["tables"]}
    costs: Costs = defaultdict(list)
    cohorts = {cohort: _score_cohort(study, teacher, cohort, tables, purpose, costs) for cohort in study.scored}
    contrasts, named = [], {}
    for contrast in study.protocol.contrasts:
        for cohort in contrast.cohorts:
            by_venue = differences(cohorts[cohort], contrast)
            comparison = compare(by_venue, study.interval)
            # Few venues may have pixels in a region, or readable truth. Such a contrast decides nothing.
            enough = comparison.venues >= study.least_venues
            named[contrast.name or ""] = comparison if enough else Comparison("NOT_ESTABLISHED", comparison.venues)
            where = {"cohort": cohort, "role": cohorts[cohort]["role"]}
            contrasts.append(about(contrast) | where | asdict(comparison) | {"differences": by_venue})
    data = encode(
        {
            "study": study.protocol.name,
            "protocol_sha256": sha256(study.text.encode()),
            "code": study.code,
            "models": study.models,
            "fusion_tables_sha256": freeze["sha256"],
            "outcome": branch(study.protocol.rules, named),
            "contrasts": contrasts,
            "cohorts": cohorts,
        }
    )
    return data, costs


def cost_rows(costs: Costs) -> list[Record]:
    return [
        {"product": product, "cost": cost, "episodes": len(each), "median": float(np.median(each)), "max": max(each)}
        for (product, cost), each in costs.items()
    ]


def about(contrast: Contrast) -> Record:
    """The default score is left out, as in the analyses of 0.1.0, which must come out the same."""
    return contrast.model_dump(exclude={"cohorts", "score"} if contrast.score == "absrel" else {"cohorts"})


def arm_depth(arm: Arm, layers: Layers, pixels: CoveredPixels, tables: dict[str, FusionTable]) -> np.ndarray:
    if not arm.shares_state:
        return layers[layer_name(arm, "depth")]
    if arm.fusion:
        return tables[arm.fusion].fuse(pixels)
    return layers[arm.action] if arm.action else depth_of(str(arm.method), layers)


def _score_cohort(
    study: Study, teacher: TeacherAccess, cohort: str, tables: dict[str, FusionTable], purpose: str, costs: Costs
) -> Record:
    contrasts = [contrast for contrast in study.protocol.contrasts if cohort in contrast.cohorts]
    scores = score_venues(study.protocol.arms, contrasts, _venues(study, teacher, cohort, purpose), tables, costs)
    sealed = SealedCohort(study, cohort)
    return {
        "role": study.protocol.cohort(cohort).role,
        "predictions_sha256": digest({file: each for file, each in sealed.files.items() if file.endswith(".npz")}),
        "queries": scores["queries"],
        "failures": sealed.failures,
    } | scores


def score_venues(
    arms: Sequence[Arm],
    contrasts: Sequence[Contrast],
    venues: Iterable[tuple[str, Episodes]],
    tables: dict[str, FusionTable],
    costs: Costs,
) -> Record:
    """Every arm's AbsRel in the published regions. Under "scores", all scores where a contrast asks for another."""
    asked = sorted({(name, each.region) for each in contrasts if not each.is_published for name in (each.a, each.b)})

    def mean_of(rows: Collection[_Scored]) -> _Scored:
        return {key: average([row[key] for row in rows]) for key in (*((arm.name, "") for arm in arms), *asked)}

    def abs_rel(scored: _Scored) -> Record:
        return {arm.name: {region: scored[arm.name, ""].get(key) for region, key in _REGIONS.items()} for arm in arms}

    def others(scored: _Scored) -> Record:
        return {name: {region: scored[arm, region] for arm, region in asked if arm == name} for name, _ in asked}

    means, queries, without_truth = {}, 0, []
    checked: dict[str, list[tuple[str, float, Floor]]] = {arm.name: [] for arm in arms if arm.is_users}
    for venue, episodes in venues:
        scored: list[list[_Scored]] = []
        for episode in episodes:
            seconds: dict[str, float] = defaultdict(float)
            scored.append([_score_query(arms, asked, tables, *query, seconds) for query in episode])
            for name, taken_s in seconds.items():
                costs[f"arm-{name}", "fusion_s"].append(taken_s)
            for query, row in zip(episode, scored[-1], strict=True):
                for name in checked if query[1].any() else ():
                    checked[name].append((venue, row[name, ""]["absrel"], floor_of(*query)))
        means[venue] = mean_of([mean_of(episode) for episode in scored])
        blank = [not truth_m.any() for episode in episodes for _, truth_m in episode]
        queries += blank.count(False)
        without_truth += [{"venue": venue, "queries": sum(blank)}] if any(blank) else []
    for name, found in checked.items():
        require_above_noise(name, found)
    overall = mean_of(means.values())
    record = {"queries": queries, "without_truth": without_truth, "abs_rel": abs_rel(overall)}
    record["venues"] = {venue: abs_rel(each) for venue, each in means.items()}
    if asked:
        record |= {"scores": others(overall), "venue_scores": {venue: others(each) for venue, each in means.items()}}
    return record


def _score_query(
    arms: Sequence[Arm],
    asked: Sequence[tuple[str, str]],
    tables: dict[str, FusionTable],
    layers: Layers,
    truth_m: np.ndarray,
    seconds: dict[str, float],
) -> _Scored:
    start_s = time.perf_counter()
    pixels, scored = covered(layers), {}
    features_s = time.perf_counter() - start_s
    splits = {("near", "far"): layers["NEAR7"], ("covered", "uncovered"): pixels.mask}
    regions, masks = Regions(truth_m, splits), {"all": truth_m > 0}
    if asked:
        observed = (ndimage.distance_transform_edt(~layers["hit"]) <= OBSERVED_PX) & layers["hit"].any()
        for (inside, outside), mask in (splits | {("observed", "unobserved"): observed}).items():
            masks |= {inside: mask & masks["all"], outside: ~mask & masks["all"]}
    for arm in arms:
        start_s = time.perf_counter()
        depth_m = arm_depth(arm, layers, pixels, tables)
        if arm.fusion or (arm.shares_state and arm.method == "core-b"):
            seconds[arm.name] += time.perf_counter() - start_s + features_s * bool(arm.fusion)
        scored[arm.name, ""] = regions.means("absrel", regions.relative_errors(depth_m))
        for region in (region for name, region in asked if name == arm.name):
            answer = {kind: layers[layer_name(arm, kind)] for kind in MAPS if layer_name(arm, kind) in layers}
            estimate, mask = estimate_of(answer | {"depth": depth_m}), masks[region]
            found = numbers_only(score_query(estimate, truth_m * mask, observed)) if mask.any() else {}
            scored[arm.name, region] = {name: value for name, value in found.items() if "observed" not in name}
    return scored


def differences(cohort: Record, contrast: Contrast) -> dict[str, float]:
    """A's loss less B's, for each venue that has the score in the region. Regions are the same for every arm."""
    a, b, region, score = contrast.a, contrast.b, contrast.region, contrast.score
    if contrast.is_published:
        venues = cohort["venues"].items()
        return {venue: each[a][region] - each[b][region] for venue, each in venues if each[a][region] is not None}
    return {
        venue: loss(score, each[a][region]) - loss(score, each[b][region])
        for venue, each in cohort["venue_scores"].items()
        if score in each[a][region] and score in each[b][region]
    }
