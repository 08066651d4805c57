"""Run every method on every episode. A method sees the inputs, and nothing of a query but its camera."""

import platform
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from depthcast.captures.capture import Capture
from depthcast.evaluation.episodes import episodes_of
from depthcast.evaluation.examples import Example, example_of
from depthcast.evaluation.methods import fitted
from depthcast.geometry.frame import Frame
from depthcast.geometry.view import view_of
from depthcast.methods.published.exact import reproject
from depthcast.scoring import scores
from depthcast.scoring.episodes import Episode
from depthcast.scoring.scores import Estimate
from depthcast.support.costs import timed
from depthcast.support.errors import InputError
from depthcast.support.threads import thread_count
from depthcast.version import __version__

FORMAT, FORMAT_VERSION = "depthcast-evaluation", 1
# One mask serves all methods. The margin closes the cracks between points when the query moves closer.
OBSERVED_PX = 2.0
CAPTURES_WITH_EXAMPLES = 12


@dataclass(frozen=True)
class Settings:
    methods: list[str]
    episodes: int | None = None  # the most of a capture
    steps: int | None = None
    device: str = "cpu"


@dataclass
class Evaluation:
    record: dict[str, Any]  # what evaluation.json holds
    examples: list[list[Example]]  # for the first few captures


@dataclass
class _Tally:
    """What one capture has given so far."""

    wants_examples: bool
    episodes: list[dict[str, Any]] = field(default_factory=list)
    means: dict[str, list[scores.Scores]] = field(default_factory=lambda: defaultdict(list))
    warnings: dict[str, None] = field(default_factory=dict)
    examples: dict[str, Example] = field(default_factory=dict)
    worst_absrel: float = -1.0


def evaluate(
    captures: Sequence[Capture], settings: Settings, report: Callable[[str, float], None] = lambda *_: None
) -> Evaluation:
    plans = [episodes_of(capture, settings.episodes) for capture in captures]
    total, done, cold = sum(len(episodes) for episodes, _ in plans), 0, set(settings.methods)
    entries: list[dict[str, Any]] = []
    examples = []
    for name, capture, (episodes, source) in zip(_names(captures), captures, plans, strict=True):
        tally = _Tally(len(entries) < CAPTURES_WITH_EXAMPLES, warnings=dict.fromkeys(capture.warnings))
        for number, episode in enumerate(episodes):
            report(f"{name}: episode {number + 1} of {len(episodes)}", done / total)
            _run_episode(capture, episode, settings, tally, cold)
            done += 1
        if not tally.episodes:
            raise InputError(f"No episode of {capture.path} has valid depth to score. `depthcast check` says more.")
        entries.append(
            {
                "name": name,
                "path": str(capture.path),
                "layout": capture.format,
                "conventions": capture.conventions,
                "episodes_from": source,
                "warnings": list(tally.warnings),
                "scores": {method: scores.average(rows) for method, rows in tally.means.items()},
                "episodes": tally.episodes,
            }
        )
        examples.append([tally.examples[role] for role in sorted(tally.examples)])
    record = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "version": __version__,
        "settings": asdict(settings) | {"observed_px": OBSERVED_PX},
        "machine": {"system": platform.system(), "processor": platform.machine(), "threads": thread_count()},
        "curves": {"levels": list(scores.LEVELS), "kept_shares": list(scores.KEPT_SHARES)},
        "mean": {method: scores.average([each["scores"][method] for each in entries]) for method in settings.methods},
        "captures": entries,
    }
    return Evaluation(record, examples)


def _names(captures: Sequence[Capture]) -> list[str]:
    """Folder names, or whole paths where two are alike."""
    names = [capture.path.resolve().name for capture in captures]
    return [name if names.count(name) == 1 else str(each.path) for name, each in zip(names, captures, strict=True)]


def _run_episode(capture: Capture, episode: Episode, settings: Settings, tally: _Tally, cold: set[str]) -> None:
    inputs = [capture[index] for index in episode.inputs]
    if not any(_has_depth(frame) for frame in inputs):
        tally.warnings[f"Left out the episode with inputs {list(episode.inputs)}: they have no valid depth."] = None
        return
    queries = []
    for index in episode.queries:
        if _has_depth(frame := capture[index]):
            queries.append((episode.kind_of(index), index, frame))
        else:
            tally.warnings[f"Left out the query {index}: it has no valid depth to score against."] = None
    if not queries:
        return

    estimates, times = {}, {}
    for method in settings.methods:
        if method in cold:  # imports and compiling stay out of the times
            few = [frame for frame in inputs if _has_depth(frame)][:3]
            fitted(method, few, 1, settings.device)[0](queries[0][2].camera)
            cold.remove(method)
        estimates[method], times[method] = _timed_run(method, inputs, [q[2] for q in queries], settings, tally)

    views, entries = [view_of(frame) for frame in inputs], []
    rows: dict[str, dict[str, list[scores.Scores]]] = {method: defaultdict(list) for method in settings.methods}
    for position, (kind, index, frame) in enumerate(queries):
        truth_m, observed = np.asarray(frame.depth), reproject(views, frame.camera, OBSERVED_PX).near
        here = {method: each[position] for method, each in estimates.items()}
        for method, estimate in here.items():
            rows[method][kind].append(scores.score_query(estimate, truth_m, observed))
        scored = {method: scores.numbers_only(rows[method][kind][-1]) for method in here}
        entries.append({"index": index, "name": frame.name, "kind": kind, "scores": scored})
        absrel = scored[settings.methods[0]]["absrel"]
        # The first query of each kind is shown as it comes, and the worst so that no failure hides in a mean.
        roles = [kind] * (kind not in tally.examples) + ["worst"] * (absrel > tally.worst_absrel)
        tally.worst_absrel = max(absrel, tally.worst_absrel)
        for role in roles if tally.wants_examples else ():
            tally.examples[role] = example_of(role, index, frame, observed, here)

    means = {method: scores.episode_scores(by_kind) | times[method] for method, by_kind in rows.items()}
    for method, mean in means.items():
        tally.means[method].append(mean)
    plain = {method: scores.numbers_only(mean) for method, mean in means.items()}
    tally.episodes.append({"inputs": list(episode.inputs), "scores": plain, "queries": entries})


def _has_depth(frame: Frame) -> bool:
    return frame.depth is not None and bool(frame.depth.any())


def _timed_run(
    method: str, inputs: list[Frame], queries: list[Frame], settings: Settings, tally: _Tally
) -> tuple[list[Estimate], dict[str, float]]:
    costs: dict[str, float] = {}
    with timed(costs, "fit"):
        predict, warnings = fitted(method, inputs, settings.steps, settings.device)
    with timed(costs, "queries"):
        estimates = [predict(query.camera) for query in queries]
        for estimate in estimates:
            if estimate.interval is not None:  # an error bar is part of the answer
                estimate.interval(0.9)
    tally.warnings |= dict.fromkeys(warnings)
    return estimates, {"seconds": costs["fit"] + costs["queries"], "query_s": costs["queries"] / len(queries)}
