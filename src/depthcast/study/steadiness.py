"""A user's function must be the same in all of its seals, though it may read what the lock does not pin."""

import uuid
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from depthcast.methods.published.shared_run import Layers
from depthcast.study import seals
from depthcast.study.folder import Study
from depthcast.study.producers import run_episode, unpacked
from depthcast.study.protocol import Arm
from depthcast.study.records import IntegrityError, Record
from depthcast.study.tasks import Task
from depthcast.support.pools import DIED, Pool

_ROUNDING = 1e-4  # of the mean depth
_SCATTER = 1000  # a change is this many times what two calls in a row differ by


def require_steady(study: Study, tasks: list[Task], pool: Pool) -> None:
    """Python's own reads are hashed. Those of other libraries show when an early episode is predicted once more."""
    for arm in (arm for arm in study.protocol.arms if arm.entry_point):
        for change in _changes(arm, tasks, pool):
            cure = 'Restore it; or have the arm predict anew, with: depthcast study amend --reason "…"'
            cause = f"Changed arm: {change}. " + (study.only_restore if study.has_read else cure)
            study.journal.add("refusal", cause=cause, arm=arm.name)
            raise IntegrityError(cause)


def _changes(arm: Arm, tasks: list[Task], pool: Pool) -> Iterator[str]:
    product = f"arm-{arm.name}"
    hashes: dict[str, str] = {}
    runs: dict[str, list[tuple[Record, Task]]] = defaultdict(list)
    for task in tasks:
        if receipt := seals.receipt_of(task.folder, task, product):
            runs[receipt["run_id"]].append((receipt, task))
            for file, found in receipt["unpinned"].items():
                if hashes.setdefault(file, found) != found:
                    yield f"{file}, which {arm.name} reads unlisted, changed between two of its episodes"
    for sealed in runs.values():
        # A process's first call, since a later one may depend on the state of a random generator.
        receipt, task = min(sealed, key=lambda each: (not each[0]["first"], each[0]["time_s"]))
        yield from _replayed(replace(task, products={product: arm}), receipt, pool)


def _replayed(task: Task, receipt: Record, pool: Pool) -> Iterator[str]:
    ((product, arm),) = task.products.items()
    assert arm is not None
    answers = [_flat(seals.data_of(task.folder, task, product, receipt), task)]
    for _ in range(2):
        ((_, outcome),) = pool.completed(run_episode, [replace(task, run_id=uuid.uuid4().hex)])
        if outcome is None or outcome.failure:
            cause = outcome.failure if outcome else DIED
            yield f"{arm.name} now fails on the episode {task.episode_id}, which it has sealed ({cause})"
            return
        again = outcome.products[product]
        answers.append(_flat(again.data, task))
        if again.processor != receipt["processor"] or _gap(answers[0], answers[-1]) < _ROUNDING:
            return
    if _gap(answers[0], answers[1]) > _SCATTER * _gap(answers[1], answers[2]):
        origin = f", as reused from {receipt['reused_from']}" if "reused_from" in receipt else ""
        yield (
            f"{arm.name} now answers the episode {task.episode_id} otherwise than in its seal{origin}. Something that "
            "it reads, and that the lock does not pin, has changed"
        )


def _flat(data: bytes, task: Task) -> np.ndarray:
    queries: list[Layers] = [{} for _ in task.episode.queries]
    unpacked(data, queries)
    return np.concatenate([layers[name].ravel() for layers in queries for name in sorted(layers)])


def _gap(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.abs(a - b).mean() / a.mean()) if a.shape == b.shape else np.inf
