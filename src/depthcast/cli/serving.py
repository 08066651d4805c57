"""Serve a list of queries, one fit at a time, and print how it went."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from depthcast.cli.terminal import counted, progress_bar
from depthcast.export.folder import RECORD_NAME
from depthcast.export.images import folder_names
from depthcast.export.run import Query, Run
from depthcast.scene.scene import Scene
from depthcast.support.costs import timed

Plan = Iterable[tuple[list[int] | None, list[int]]]  # for each fit: its frames, and positions among the queries
Fitter = Callable[[Any, Callable[[float], None]], Scene]  # of those frames, and a callback for the share done

_FIT_WEIGHT = 5  # a fit's share of the progress bar, in queries
_MAX_TABLE_ROWS = 20


def serve(run: Run, queries: list[Query], plan: Plan, fitter: Fitter) -> None:
    """Only one scene and one prediction are alive at a time, so memory does not grow with the path."""
    plan, folders = list(plan), folder_names((query.name for query in queries), reserved=[RECORD_NAME])
    total, done, served = _FIT_WEIGHT * len(plan) + len(queries), 0, 0
    with progress_bar() as report:
        for number, (inputs, positions) in enumerate(plan, 1):
            doing = "Loading" if inputs is None else f"Fitting {counted(len(inputs), 'frame')}"
            doing += f" (fit {number} of {len(plan)})" if len(plan) > 1 else ""

            def on_share(share: float, doing: str = doing, done: int = done) -> None:
                report(doing, (done + _FIT_WEIGHT * share) / total)

            with timed(run.record["costs"], "fit_s"):
                scene = fitter(inputs, on_share)
            run.add_fit(scene, inputs)
            done += _FIT_WEIGHT
            for position in positions:
                report(f"Predicting {served + 1} of {len(queries)}", done / total)
                run.add_query(scene, queries[position], folders[position], position)
                done, served = done + 1, served + 1
            del scene
    run.finish()


def print_summary(record: dict[str, Any], out: Path) -> None:
    queries = record["queries"]
    rows = [["query", "observed", "AbsRel", "in 90% interval", "inputs"]]
    for entry in queries[:_MAX_TABLE_ROWS]:
        score = entry["score"] or {}
        rows.append(
            [
                entry["folder"],
                f"{entry['observed_share']:.1%}",
                f"{score['absrel']:.4f}" if score else "",
                "" if score.get("interval_coverage") is None else f"{score['interval_coverage']:.1%}",
                ",".join(map(str, record["fits"][entry["fit"]]["inputs"] or [])),
            ]
        )
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    for row in zip(*padded, strict=True):
        print("  ".join(row).rstrip())
    if len(queries) > _MAX_TABLE_ROWS:
        print(f"... and {len(queries) - _MAX_TABLE_ROWS:,} more in {RECORD_NAME}")
    if score := record["score"]:
        kinds = " and ".join(sorted({entry["truth"] for entry in queries if entry["score"]}))
        print(
            f"Mean AbsRel {score['absrel']:.4f} over {counted(score['queries'], 'query', 'queries')}, "
            f"against {kinds} depth."
        )
    print(f"Wrote {counted(len(queries), 'query', 'queries')} and {RECORD_NAME} to {out}")
