"""A dry run of every arm, on a few venues that decide nothing."""

import itertools
import uuid
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from depthcast.methods.published.fusion import FusionTable
from depthcast.methods.published.shared_run import Layers
from depthcast.scoring import statistics
from depthcast.scoring.own_process import own_processes
from depthcast.study import analysis, seals
from depthcast.study.cohorts import Venue, plan_cohorts, reopen, require_unseen, spare_venues
from depthcast.study.copies import export_inputs
from depthcast.study.folder import JOURNAL, PROTOCOL, Study, read_protocol_text, working_on
from depthcast.study.journal import Journal
from depthcast.study.ledger import Ledgers
from depthcast.study.locking import rescans_warning, shortfalls
from depthcast.study.producers import run_episode, unpacked
from depthcast.study.protocol import Cohort, Protocol, Source, parse_protocol
from depthcast.study.provenance import code_record, model_records
from depthcast.study.records import IntegrityError, Record, encode
from depthcast.study.run import Execution
from depthcast.study.sources import truth_depth
from depthcast.study.tasks import Outcome, Task, products_of
from depthcast.support.atomic import write_bytes
from depthcast.support.pools import DIED

RESULT, INPUTS = "trial/trial.json", "trial/inputs"
_ROOMS = Source(name="generated", seeds=(999_000, 999_999))  # for a protocol whose cohorts leave no venue
_COHORT = Cohort(name="trial", role="describe", source=_ROOMS.name)
_USUAL_SCALES = (0.8, 1.25)


@dataclass
class Trial:
    venues: list[str]
    exported: bool  # whether an arm runs elsewhere
    warnings: dict[str, None] = field(default_factory=dict)
    failures: dict[str, list[tuple[str, Outcome]]] = field(default_factory=dict)  # by product, with the episodes' ids
    record: Record = field(default_factory=dict)  # what trial.json holds, if nothing failed


def try_study(path: Path, count: int, execution: Execution) -> Trial:
    """No truth is read unless every arm ran. The ledger then learns of the venues, so they can confirm nothing."""
    with working_on(path) as folder, own_processes():
        study = Study(folder, amending=True) if Journal(folder / JOURNAL).all("lock") else None
        protocol = parse_protocol(read_protocol_text(folder), folder / PROTOCOL)
        models, seen = model_records(protocol, folder)
        cohorts = study.planned if study else {}
        cohorts = cohorts | plan_cohorts(protocol, folder, cohorts)[0]
        require_unseen(cohorts, seen)
        ledgers = Ledgers.of(protocol, folder, uuid.uuid4().hex)
        chosen = list(itertools.islice(_harmless_venues(protocol, folder, cohorts, ledgers, locked=bool(study)), count))
        trial = Trial([venue.id for _, venue in chosen], any(arm.predictions for arm in protocol.arms))
        if not study:
            trial.warnings |= dict.fromkeys(_obstacles_to_the_lock(protocol, folder, cohorts, ledgers))
        if any(source is _ROOMS for source, _ in chosen):
            trial.warnings["The cohorts leave no venue to spare, so these are generated rooms."] = None
        tasks = [
            Task(folder, protocol, code_record(), models, "trial", source, venue, number, products_of(protocol))
            for source, venue in chosen
            for number in range(len(venue.episodes))
        ]
        for task in tasks if trial.exported else ():
            export_inputs(task, INPUTS)
        (folder / RESULT).unlink(missing_ok=True)
        layers, seconds = _predict(execution.placed(tasks), protocol, execution, trial)
        if not trial.failures:
            ledgers.enter([(_COHORT, [venue for _, venue in chosen])], "read")
            venues = {venue.id: _with_truth(source, folder, venue, layers) for source, venue in chosen}
            trial.record = _scored(protocol, venues, models, seconds, trial)
            write_bytes(folder / RESULT, encode(trial.record))
        return trial


def _harmless_venues(
    protocol: Protocol, folder: Path, cohorts: dict[str, list[Venue]], ledgers: Ledgers, locked: bool
) -> Iterator[tuple[Source, Venue]]:
    """Those of cohorts that decide nothing, until the lock puts them behind the gate. Then those in no cohort."""
    others = ledgers.others()
    own = [] if locked else protocol.named("fit", "describe")
    listed = ((protocol.source_of(name), venue) for name in own for venue in cohorts[name])
    real = itertools.chain(listed, spare_venues(protocol.sources, protocol.seed, folder, cohorts))
    found = False
    for source, venue in itertools.chain(real, spare_venues([_ROOMS], protocol.seed, folder, cohorts)):
        if source is _ROOMS and found:
            return
        entries = [use.entry for use in ledgers.uses([venue], others) if use.binding]
        roles = {entry.role for entry in entries}
        if "protected" not in roles and ("confirm" not in roles or any(entry.action == "read" for entry in entries)):
            found = found or source is not _ROOMS
            yield source, venue


def _obstacles_to_the_lock(
    protocol: Protocol, folder: Path, cohorts: dict[str, list[Venue]], ledgers: Ledgers
) -> Iterator[str]:
    yield from rescans_warning(protocol, cohorts)
    yield from shortfalls(protocol, cohorts, statistics.LEAST_VENUES)
    yield from (f"The lock will be refused: {text}" for text in seals.missing_reuse(protocol, folder))
    for cohort in protocol.cohorts:
        try:
            ledgers.check(cohort, cohorts[cohort.name])
        except IntegrityError as error:
            yield f"The lock will be refused. {error}"


def _predict(
    tasks: list[Task], protocol: Protocol, execution: Execution, trial: Trial
) -> tuple[dict[str, list[Layers]], dict[str, list[float]]]:
    """Each product is a task of its own, so that one arm's fault hides no other's."""
    singles = [replace(task, products={name: arm}) for task in tasks for name, arm in task.products.items()]
    layers: dict[str, list[Layers]] = {task.episode_id: [{} for _ in task.episode.queries] for task in tasks}
    seconds: dict[str, list[float]] = {}
    for done, (task, outcome) in enumerate(execution.pool(protocol).completed(run_episode, singles), 1):
        execution.progress(f"{done} of {len(singles)} predictions", done / len(singles))
        (name,), outcome = task.products, outcome or Outcome(failure=DIED)
        if outcome.failure:
            trial.failures.setdefault(name, []).append((task.episode_id, outcome))
            continue
        product = outcome.products[name]
        unpacked(product.data, layers[task.episode_id])
        seconds.setdefault(name, []).append(product.costs.get("total_s", 0))
        unpinned = [f"It read {file}, which the lock would not pin. List it in files." for file in product.unpinned]
        trial.warnings |= dict.fromkeys(f"{name}: {text}" for text in (*product.warnings, *unpinned))
    return layers, seconds


def _with_truth(source: Source, folder: Path, venue: Venue, layers: dict[str, list[Layers]]) -> analysis.Episodes:
    scan = reopen(source, folder, venue)
    truth = {index: truth_depth(scan, source, index) for index in venue.queries}
    return [analysis.paired(layers[venue.episode_id(n)], episode, truth) for n, episode in enumerate(venue.episodes)]


def _scored(
    protocol: Protocol,
    venues: dict[str, analysis.Episodes],
    models: dict[str, str],
    seconds: dict[str, list[float]],
    trial: Trial,
) -> Record:
    fitted = analysis.fit_fusion(protocol, models, venues.values)
    tables = {each["arm"]: FusionTable.from_dict(each) for each in fitted["tables"]}
    if tables:
        trial.warnings["The fusion tables were fitted on these same venues, which flatters them."] = None
    scores = analysis.score_venues(protocol.arms, protocol.contrasts, venues.items(), tables, defaultdict(list))
    arms = {}
    for arm in protocol.arms:
        queries = [query for episodes in venues.values() for episode in episodes for query in episode]
        pairs = [
            (analysis.arm_depth(arm, layers, analysis.covered(layers), tables), truth) for layers, truth in queries
        ]
        scale, trend = _against_truth(pairs)
        if trend is not None and trend < -0.3:
            trial.warnings[f"{arm.name} falls where the truth rises. Is it inverse depth, or disparity?"] = None
        elif scale is not None and not _USUAL_SCALES[0] < scale < _USUAL_SCALES[1]:
            trial.warnings[f"{arm.name} is {scale:.3g} times the truth. No scale is aligned: is it in metres?"] = None
        own_s = seconds.get(f"arm-{arm.name}")
        arms[arm.name] = {"absrel": scores["abs_rel"][arm.name]["all"], "scale": scale}
        arms[arm.name]["seconds"] = float(np.median(own_s)) if own_s else None
    contrasts = [
        analysis.about(each) | {"differences": analysis.differences(scores, each)} for each in protocol.contrasts
    ]
    return {"venues": list(venues), "arms": arms, "contrasts": contrasts}


def _against_truth(pairs: list[tuple[np.ndarray, np.ndarray]]) -> tuple[float | None, float | None]:
    """The median of depth over truth, and the correlation of their logarithms."""
    values = np.concatenate([np.reshape(pair, (2, -1)) for pair in pairs], axis=1)
    logs = np.log(values[:, values.all(axis=0)])
    if not logs.size:
        return None, None
    return float(np.exp(np.median(logs[0] - logs[1]))), float(np.corrcoef(logs)[0, 1]) if np.ptp(
        logs, 1
    ).all() else None
