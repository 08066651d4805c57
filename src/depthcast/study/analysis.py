"""From sealed predictions and truth to fusion tables, scores and verdicts, one venue in memory at a time."""

import json
from collections.abc import Collection, Iterator
from dataclasses import asdict

import numpy as np

from depthcast.methods.published.fusion import TABLES_VERSION, CoveredPixels, FusionTable, covered_pixels
from depthcast.methods.published.fusion_fit import FitQuery, fit_tables
from depthcast.methods.published.shared_run import Layers, depth_of
from depthcast.scoring.episodes import Episode
from depthcast.scoring.scores import Regions, Scores, average
from depthcast.scoring.statistics import compare
from depthcast.study.folder import Study
from depthcast.study.protocol import Arm, Contrast, branch
from depthcast.study.records import Record, digest, encode, sha256
from depthcast.study.seals import SealedCohort
from depthcast.study.teacher import TeacherAccess

_REGIONS = {"all": "absrel"} | {region: f"{region}_absrel" for region in ("near", "far", "covered", "uncovered")}
_Episodes = list[list[tuple[Layers, np.ndarray]]]  # each query's layers and truth


def _venues(
    study: Study, teacher: TeacherAccess, cohort: str, purpose: str, products: Collection[str] | None = None
) -> Iterator[tuple[str, _Episodes]]:
    sealed = SealedCohort(study, cohort)
    for venue in study.venues(cohort):
        if not (episodes := sealed.episodes(venue, products)):
            continue
        truth = teacher.read(cohort, venue, purpose)
        yield venue.id, [_paired(queries, venue.episodes[number], truth) for number, queries in episodes.items()]


def _paired(queries: list[Layers], episode: Episode, truth: dict[int, np.ndarray]) -> list[tuple[Layers, np.ndarray]]:
    return [
        (layers, truth[index] if truth else np.zeros_like(layers["R7"]))
        for layers, index in zip(queries, episode.queries, strict=True)
    ]


def _covered(layers: Layers) -> CoveredPixels:
    return covered_pixels(layers["R7"], layers["FULL"], layers["alpha"], layers["NEAR7"], layers.get("log_p"))


def fitted_tables(study: Study, teacher: TeacherAccess) -> bytes:
    """The bytes of fusion_tables.json. A study with no fusion arm freezes an empty list."""

    def fit_venues() -> Iterator[list[list[FitQuery]]]:
        for cohort in study.protocol.named("fit"):
            for _, episodes in _venues(study, teacher, cohort, "fit", ("state", "jepa")):
                yield [[FitQuery(_covered(layers), truth_m) for layers, truth_m in queries] for queries in episodes]

    stored: Record = {"version": TABLES_VERSION, "tables": []}
    if study.protocol.fits_tables:
        stored = fit_tables(fit_venues, study.models["H-JEPA"] if study.protocol.needs_log_p else None).to_dict()
    return (json.dumps(stored, indent=1, allow_nan=False) + "\n").encode()


def analyse(study: Study, teacher: TeacherAccess, purpose: str) -> bytes:
    """The bytes of analysis.json. They hold no time, path or cost, so the same seals always give the same."""
    freeze = study.journal.last("freeze")
    assert freeze is not None
    tables = {each["arm"]: FusionTable.from_dict(each) for each in study.read_record(freeze)["tables"]}
    cohorts = {cohort: _score_cohort(study, teacher, cohort, tables, purpose) for cohort in study.scored}
    contrasts, named = [], {}
    for contrast in study.protocol.contrasts:
        for cohort in contrast.cohorts:
            differences = _differences(cohorts[cohort], contrast)
            comparison = named[contrast.name or ""] = compare(differences)
            where = {"cohort": cohort, "role": cohorts[cohort]["role"]}
            about = contrast.model_dump(exclude={"cohorts"}) | where
            contrasts.append(about | asdict(comparison) | {"differences": differences})
    return encode(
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


def arm_depth(arm: Arm, layers: Layers, pixels: CoveredPixels, tables: dict[str, FusionTable]) -> np.ndarray:
    if not arm.shares_state:
        return layers[f"arm-{arm.name}"]
    if arm.fusion:
        return tables[arm.fusion].fuse(pixels)
    return layers[arm.action] if arm.action else depth_of(str(arm.method), layers)


def _score_cohort(
    study: Study, teacher: TeacherAccess, cohort: str, tables: dict[str, FusionTable], purpose: str
) -> Record:
    arms = study.protocol.arms

    def score(layers: Layers, truth_m: np.ndarray) -> dict[str, Scores]:
        pixels = _covered(layers)
        regions = Regions(truth_m, {("near", "far"): layers["NEAR7"], ("covered", "uncovered"): pixels.mask})
        errors = {arm.name: regions.relative_errors(arm_depth(arm, layers, pixels, tables)) for arm in arms}
        return {name: regions.means("absrel", each) for name, each in errors.items()}

    def mean_of(rows: Collection[dict[str, Scores]]) -> dict[str, Scores]:
        return {arm.name: average([row[arm.name] for row in rows]) for arm in arms}

    def by_arm(scores: dict[str, Scores]) -> Record:
        return {arm: {region: own.get(name) for region, name in _REGIONS.items()} for arm, own in scores.items()}

    venues, queries, without_truth = {}, 0, []
    for venue, episodes in _venues(study, teacher, cohort, purpose):
        venues[venue] = mean_of([mean_of([score(*query) for query in episode]) for episode in episodes])
        blank = [not truth_m.any() for episode in episodes for _, truth_m in episode]
        queries += blank.count(False)
        without_truth += [{"venue": venue, "queries": sum(blank)}] if any(blank) else []
    sealed = SealedCohort(study, cohort)
    return {
        "role": study.protocol.cohort(cohort).role,
        "predictions_sha256": digest({file: each for file, each in sealed.files.items() if file.endswith(".npz")}),
        "queries": queries,
        "failures": sealed.failures,
        "without_truth": without_truth,
        "abs_rel": by_arm(mean_of(venues.values())),
        "venues": {venue: by_arm(scores) for venue, scores in venues.items()},
    }


def _differences(cohort: Record, contrast: Contrast) -> dict[str, float]:
    """A − B for each venue that has pixels in the region. Regions are the same for every arm."""
    return {
        venue: scores[contrast.a][contrast.region] - scores[contrast.b][contrast.region]
        for venue, scores in cohort["venues"].items()
        if scores[contrast.a][contrast.region] is not None
    }
