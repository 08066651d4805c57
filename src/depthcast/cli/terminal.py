"""Progress and warnings. They go to stderr, which leaves stdout to results."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

Report = Callable[[str, float], None]  # what is being done, and the share of the whole that is done


def warn(*messages: str) -> None:
    for message in messages:
        print(f"warning: {message}", file=sys.stderr)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """The first row holds the titles. Empty columns are left out, and no cell is wrapped or read as markup."""
    from rich.console import Console
    from rich.table import Table

    titles, *body = zip(*(column for column in zip(*rows, strict=True) if any(column[1:])), strict=True)
    table = Table(*titles, box=None, pad_edge=False)
    for row in body:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False, width=10_000).print(table)


@contextmanager
def progress_bar() -> Iterator[Report]:
    """A bar on a terminal, which disappears when done. A log file gets a line for each tenth instead."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True, soft_wrap=True)
    if not console.is_terminal:
        yield _log_lines()
        return
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Reading", total=1)
        yield lambda doing, share: bar.update(task, description=doing, completed=share)


def _log_lines() -> Report:
    last_tenth = -1

    def report(doing: str, share: float) -> None:
        nonlocal last_tenth
        if int(10 * share) != last_tenth:
            last_tenth = int(10 * share)
            print(f"{share:4.0%} {doing}", file=sys.stderr)

    return report
