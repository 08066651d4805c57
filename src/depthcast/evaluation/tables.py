"""The columns of the scores, and their table for the terminal."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from depthcast.scoring.scores import MEANINGS, Scores
from depthcast.support.tables import Rows

_MEANINGS = MEANINGS | {
    "ahead": "AbsRel on queries past the inputs in time.",
    "between": "AbsRel on queries between the inputs in time.",
    "seconds": "One fit with its predictions.",
    "query_s": "The seconds of one prediction.",
}


@dataclass(frozen=True)
class Column:
    score: str
    title: str
    digits: int = 4
    better: int = 0  # 1 where higher is better, and -1 where lower is

    @property
    def meaning(self) -> str:
        return _MEANINGS[self.score]

    def text(self, scores: Scores) -> str:
        return f"{scores[self.score]:.{self.digits}f}" if self.score in scores else "-"

    def is_best(self, scores: Scores, rivals: Iterable[Scores]) -> bool:
        """As printed, so that two equal figures are marked alike. Where all are equal, none is."""
        merits = {self.text(each): self.better * each[self.score] for each in rivals if self.score in each}
        return bool(self.better) and len(merits) > 1 and self.text(scores) == max(merits, key=merits.__getitem__)


def accuracy_columns(prefix: str = "") -> list[Column]:
    return [
        Column(prefix + "absrel", "AbsRel", 4, -1),
        Column(prefix + "rmse_m", "RMSE, m", 3, -1),
        Column(prefix + "within5", "within 5%", 3, 1),
        *(Column(f"{prefix}delta{n}", f"δ{n}", 3, 1) for n in (1, 2, 3)),
    ]


KIND_COLUMNS = [Column("ahead", "ahead", 4, -1), Column("between", "between", 4, -1)]
REGION_COLUMNS = [Column("observed_absrel", "observed", 4, -1), Column("unobserved_absrel", "unobserved", 4, -1)]
UNCERTAINTY_COLUMNS = [
    Column("ause", "ause", 3, -1),
    Column("cover90", "cover90", 3),
    Column("score90", "score90", 3, -1),
    Column("claimed", "claimed"),
]
TIME_COLUMNS = [Column("seconds", "seconds", 2, -1), Column("query_s", "query_s", 3, -1)]
SECTIONS = {
    "accuracy": [*accuracy_columns(), *KIND_COLUMNS, *TIME_COLUMNS],
    "regions": [*accuracy_columns("observed_"), *accuracy_columns("unobserved_")],
    "uncertainty": [*accuracy_columns()[:1], *UNCERTAINTY_COLUMNS],
}


def groups(record: dict[str, Any]) -> list[tuple[str, dict[str, Scores]]]:
    """Each capture's scores by method, then their mean if there are several."""
    named = [(capture["name"], capture["scores"]) for capture in record["captures"]]
    return [*named, ("mean", record["mean"])] if len(named) > 1 else named


def headline(record: dict[str, Any]) -> str:
    """The result in one sentence."""
    (best, scores), *others = sorted(record["mean"].items(), key=lambda item: item[1]["absrel"])
    queries = sum(len(episode["queries"]) for capture in record["captures"] for episode in capture["episodes"])
    claim = "the lowest mean error:" if others else "a mean error of"
    text = f"On {queries:,} queries, {best} has {claim} {scores['absrel']:.2%}"
    text += f", against {others[0][1]['absrel']:.2%} for {others[0][0]}" if others else ""
    return text + (
        f". The 90% intervals of {best} hold {scores['cover90']:.0%} of the truth." if "cover90" in scores else "."
    )


def pose_caution(poses: str) -> list[str]:
    caution = (
        f"The poses were {poses}, so each query's camera was fitted to its own depth, which is the truth here. "
        "These scores are flattered, and do not compare with scores on stored poses."
    )
    return [] if poses == "stored" else [caution]


def report_tables(record: dict[str, Any]) -> dict[str, Rows]:
    """The report's tables in numbers, by the name of their files."""
    rows = [(name, *pair) for name, by_method in groups(record) for pair in by_method.items()]
    return {
        title: [
            ["capture", "method", "poses", *(column.score for column in columns)],
            *(
                [name, method, record["settings"]["poses"], *(each.get(c.score) for c in columns)]
                for name, method, each in rows
            ),
        ]
        for title, columns in SECTIONS.items()
    }


def summary_rows(record: dict[str, Any]) -> list[list[str]]:
    columns = [
        Column("absrel", "absrel"),
        *REGION_COLUMNS,
        Column("rmse_m", "rmse_m", 3),
        Column("delta1", "delta1", 3),
    ]
    columns += [*UNCERTAINTY_COLUMNS, TIME_COLUMNS[0]]
    columns = [column for column in columns if any(column.score in mean for mean in record["mean"].values())]
    rows = [["capture", "method", *(column.title for column in columns)]]
    for name, by_method in groups(record):
        rows += [[name, method, *(column.text(each) for column in columns)] for method, each in by_method.items()]
    return rows
