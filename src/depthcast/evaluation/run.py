"""An evaluation of many captures, here or on a pool's workers."""

import platform
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from depthcast.captures import load
from depthcast.captures.capture import Capture
from depthcast.evaluation.capture_run import Entry, evaluate_capture
from depthcast.evaluation.episodes import episode_id, episodes_of
from depthcast.evaluation.examples import Example
from depthcast.evaluation.methods import Settings
from depthcast.export.episode_inputs import episode_files
from depthcast.scoring import scores
from depthcast.scoring.own_process import own_processes
from depthcast.support.errors import InputError
from depthcast.support.pools import Pool
from depthcast.support.threads import thread_count
from depthcast.version import __version__

FORMAT, FORMAT_VERSION = "depthcast-evaluation", 1
CAPTURES_WITH_EXAMPLES = 12
Report = Callable[[str, float], None]


@dataclass
class Evaluation:
    record: dict[str, Any]  # what evaluation.json holds
    examples: list[list[Example]]  # for the first few captures


def evaluate(captures: Sequence[Capture], settings: Settings, report: Report = lambda *_: None) -> Evaluation:
    for capture in captures:  # a bad list of episodes shows before any work
        episodes_of(capture, settings.episodes, settings.regime)

    def report_part(number: int, doing: str, share: float) -> None:
        report(doing, (number + share) / len(captures))

    names = _names([capture.path for capture in captures])
    with own_processes():
        results = [
            evaluate_capture(capture, name, settings, number < CAPTURES_WITH_EXAMPLES, partial(report_part, number))
            for number, (capture, name) in enumerate(zip(captures, names, strict=True))
        ]
    return _gathered(results, settings, _machine())


def evaluate_on(
    pool: Pool, paths: Sequence[Path], reader: dict[str, Any], settings: Settings, report: Report
) -> Evaluation:
    """A worker opens a capture and runs all of its episodes, so no image crosses the network."""
    # A worker may stand in another folder.
    reader = reader | {name: Path(value).resolve() for name, value in reader.items() if Path(str(value)).is_file()}
    tasks = [
        (path.absolute(), name, n < CAPTURES_WITH_EXAMPLES)
        for n, (path, name) in enumerate(zip(paths, _names(paths), strict=True))
    ]
    results = []
    for result, machine in pool.map(partial(_on_a_worker, reader, settings), tasks):  # noqa: B007
        results.append(result)
        report(f"{len(results)} of {len(tasks)} captures", len(results) / len(tasks))
    return _gathered(results, settings, machine)


def _on_a_worker(
    reader: dict[str, Any], settings: Settings, task: tuple[Path, str, bool]
) -> tuple[tuple[Entry, list[Example]], dict[str, Any]]:
    path, name, wants_examples = task
    return evaluate_capture(load(path, **reader), name, settings, wants_examples), _machine()


def exported_inputs(captures: Sequence[Capture], settings: Settings) -> Iterator[tuple[str, dict[str, bytes]]]:
    """Each episode's id, and the files that a method needs for it."""
    for capture, name in zip(captures, _names([capture.path for capture in captures]), strict=True):
        for episode in episodes_of(capture, settings.episodes, settings.regime)[0]:
            inputs, cameras = [capture[i] for i in episode.inputs], [capture.camera(i) for i in episode.queries]
            yield episode_id(name, capture, episode), episode_files(inputs, cameras)


def _gathered(results: list[tuple[Entry, list[Example]]], settings: Settings, machine: dict[str, Any]) -> Evaluation:
    entries = [entry for entry, _ in results]
    for method in settings.methods:  # else its error bars would be scored only where it chose to give them
        if len({"cover90" in episode["scores"][method] for entry in entries for episode in entry["episodes"]}) > 1:
            raise InputError(f"{method} gives error bars in some episodes only. Give them in all, or in none.")
    record = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "version": __version__,
        "settings": {key: value for key, value in asdict(settings).items() if key not in ("folder", "run_id")}
        | {"observed_px": scores.OBSERVED_PX},
        "machine": machine,
        "curves": {"levels": list(scores.LEVELS), "kept_shares": list(scores.KEPT_SHARES)},
        "mean": {method: scores.average([each["scores"][method] for each in entries]) for method in settings.methods},
        "captures": entries,
    }
    return Evaluation(record, [examples for _, examples in results])


def _machine() -> dict[str, Any]:
    return {"system": platform.system(), "processor": platform.machine(), "threads": thread_count()}


def _names(paths: Sequence[Path]) -> list[str]:
    """Folder names, or whole paths where two are alike."""
    names = [path.resolve().name for path in paths]
    return [name if names.count(name) == 1 else str(path) for name, path in zip(names, paths, strict=True)]
