"""Every method on every episode of one capture. A method sees the inputs, and nothing of a query but its camera."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from depthcast.captures.capture import Capture
from depthcast.evaluation.episodes import episode_id, episodes_of
from depthcast.evaluation.examples import Example, example_of
from depthcast.evaluation.methods import Settings, has_depth, run_method
from depthcast.geometry.view import view_of
from depthcast.methods.published.exact import reproject
from depthcast.scoring import scores
from depthcast.scoring.episodes import Episode
from depthcast.support.errors import InputError

Entry = dict[str, Any]  # one of the captures in evaluation.json


@dataclass
class _Tally:
    """What the capture has given so far."""

    wants_examples: bool
    warnings: dict[str, None]
    episodes: list[dict[str, Any]] = field(default_factory=list)
    means: dict[str, list[scores.Scores]] = field(default_factory=lambda: defaultdict(list))
    examples: dict[str, Example] = field(default_factory=dict)
    worst_absrel: float = -1.0


def evaluate_capture(
    capture: Capture,
    name: str,
    settings: Settings,
    wants_examples: bool,
    report: Callable[[str, float], None] = lambda *_: None,
) -> tuple[Entry, list[Example]]:
    episodes, source = episodes_of(capture, settings.episodes, settings.regime)
    tally = _Tally(wants_examples, dict.fromkeys(capture.warnings))
    for number, episode in enumerate(episodes):
        report(f"{name}: episode {number + 1} of {len(episodes)}", number / len(episodes))
        _run_episode(capture, episode, episode_id(name, capture, episode), settings, tally)
    if not tally.episodes:
        raise InputError(f"No episode of {capture.path} has valid depth to score. `depthcast check` says more.")
    entry = {
        "name": name,
        "path": str(capture.path),
        "layout": capture.format,
        "conventions": capture.conventions,
        "episodes_from": source,
        "warnings": list(tally.warnings),
        "scores": {method: scores.average(rows) for method, rows in tally.means.items()},
        "episodes": tally.episodes,
    }
    return entry, [tally.examples[role] for role in sorted(tally.examples)]


def _run_episode(capture: Capture, episode: Episode, label: str, settings: Settings, tally: _Tally) -> None:
    inputs, cameras = [capture[index] for index in episode.inputs], [capture.camera(i) for i in episode.queries]
    if not any(map(has_depth, inputs)):
        tally.warnings[f"Left out the episode with inputs {list(episode.inputs)}: they have no valid depth."] = None
        return
    runs = {method: run_method(method, inputs, cameras, label, settings, capture) for method in settings.methods}
    tally.warnings |= {warning: None for run in runs.values() for warning in run.warnings}

    views, entries = [view_of(frame) for frame in inputs], []
    rows: dict[str, dict[str, list[scores.Scores]]] = {method: defaultdict(list) for method in runs}
    for position, index in enumerate(episode.queries):
        if not has_depth(frame := capture[index]):
            tally.warnings[f"Left out the query {index}: it has no valid depth to score against."] = None
            continue
        kind, observed = episode.kind_of(index), reproject(views, frame.camera, scores.OBSERVED_PX).near
        here = {method: run.estimates[position] for method, run in runs.items()}
        for method, estimate in here.items():
            rows[method][kind].append(scores.score_query(estimate, np.asarray(frame.depth), observed))
        scored = {method: scores.numbers_only(rows[method][kind][-1]) for method in here}
        entries.append({"index": index, "name": frame.name, "kind": kind, "scores": scored})
        absrel = scored[settings.methods[0]]["absrel"]
        # The first query of each kind is shown as it comes, and the worst so that no failure hides in a mean.
        roles = [kind] * (kind not in tally.examples) + ["worst"] * (absrel > tally.worst_absrel)
        tally.worst_absrel = max(absrel, tally.worst_absrel)
        for role in roles if tally.wants_examples else ():
            tally.examples[role] = example_of(role, index, frame, observed, here)
    if not entries:
        return

    means = {method: scores.episode_scores(by_kind) | runs[method].times for method, by_kind in rows.items()}
    for method, mean in means.items():
        tally.means[method].append(mean)
    plain = {method: scores.numbers_only(mean) for method, mean in means.items()}
    tally.episodes.append({"id": label, "inputs": list(episode.inputs), "scores": plain, "queries": entries})
