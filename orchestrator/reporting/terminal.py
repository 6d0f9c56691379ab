"""Results as they are shown in a terminal or a log."""

import shlex
from collections import Counter
from collections.abc import Sequence
from typing import IO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from orchestrator.reporting.groups import compare
from orchestrator.store.parts import Part, Row, ranked, value_text
from orchestrator.store.record import LOG
from orchestrator.store.sweep_folder import DriverState

ACTIVE = ("running", "stalled")


def make_console(file: IO[str]) -> Console:
    # A log has no width to wrap at.
    return Console(file=file, width=None if file.isatty() else 400, highlight=False, markup=False)


def ranking_table(
    results: Part, driver: DriverState | None = None, limit: int | None = None
) -> Table:
    summary = results.summary
    title = f"{summary.name}: {summary.metric} on validation{' (QUICK)' * summary.quick}"
    table = Table(title=Text(title), title_justify="left", box=box.SIMPLE_HEAD, show_edge=False)
    table.padding, table.pad_edge = (0, 0, 0, 1), False
    for header in ("rank", "trial", "id", "state", "tasks", "score", *summary.searched):
        table.add_column(Text(header), no_wrap=True, overflow="ellipsis")
    rows = results.in_order()
    if driver or not results.complete:
        rows += [(None, final) for final in results.finals]
    if limit is not None and len(rows) > limit:  # A live table keeps what is running in sight.
        rows = sorted(rows, key=lambda entry: entry[1].state(driver) not in ACTIVE)[:limit]
    for rank, row in rows:
        # A final run's score is on test, and has no place in this column.
        score = row.score(summary.metric) if rank else None
        cells = [
            str(rank or ""),
            row.label.removeprefix(summary.part).strip().removeprefix("trial "),
            row.id,
            row.state(driver),
            _progress(row),
        ]
        cells.append("" if score is None else f"{score:.2f}")
        cells += [value_text(row.point[name]) for name in summary.searched]
        table.add_row(*map(Text, cells))
    return table


def progress_line(results: Sequence[Part], driver: DriverState | None) -> str:
    parts, finals = [], [row for one in results for row in one.finals]
    trials = [row for one in results for row in one.trials]
    for name, rows, planned in (
        ("Trials", trials, sum(one.summary.planned for one in results)),
        ("Final runs", finals, len(finals)),
    ):
        states = Counter(row.state(driver) for row in rows) + Counter(waiting=planned - len(rows))
        if states:
            parts.append(
                f"{name}: " + ", ".join(f"{count} {state}" for state, count in states.items())
            )
    if driver and driver.stopping:
        parts.append("Saving and stopping")
    elif driver and driver.awaiting:
        parts.append(f"Waiting for {driver.awaiting}")
    elif driver and driver.stalled:  # There is no telling how long is left.
        parts += [
            f"Stalled: {row.label}, whose worker is ended after "
            f"{duration_text(driver.stalled[row.id])} without progress"
            for row in (*trials, *finals)
            if row.id in driver.stalled
        ]
    elif driver and (seconds := seconds_left(results, len(driver.active))):
        parts.append(f"About {duration_text(seconds)} left")
    return ". ".join(parts) + "."


def seconds_left(results: Sequence[Part], at_once: int) -> float | None:
    """From each method's pace so far, supposing that no more trials are pruned."""
    searching: list[float] = []
    scoring: list[float] = []
    for part in results:
        records = [row.record for row in part.rows if row.record and row.record.steps]
        if not records or not at_once:
            return None
        spent = sum(record.train_seconds + record.evaluate_seconds for record in records)
        per_task = spent / sum(record.progress * record.tasks for record in records)
        summary, tasks = part.summary, len(records[0].stream["task_sizes"])
        searching += [
            per_task * records[0].tasks * one for one in _left(part.trials, summary.planned)
        ]
        planned = len(part.finals) or summary.planned_finals
        scoring += [per_task * tasks * one for one in _left(part.finals, planned)]
    return sum(max([sum(runs) / at_once, *runs]) for runs in (searching, scoring))


def _left(rows: Sequence[Row], planned: int) -> list[float]:
    shares = [1 - row.record.progress if row.record else 1 for row in rows if not row.finished]
    return shares + [1] * (planned - len(rows))


def closing_lines(results: Sequence[Part]) -> list[str]:
    lines = list(dict.fromkeys(line for part in results for line in _search_lines(part)))
    for comparison in compare(final for part in results for final in part.finals):
        lines += [comparison.title + ":"]
        for group in comparison.groups:
            final, incremental = (group.spread(name) for name in ("final", "incremental"))
            if group.records:
                runs = (
                    f"in {group.rows[0].location}"
                    if len(group.rows) == 1
                    else f"n = {len(group.records)}"
                )
                per_class = f"mean per class {group.spread('mean_per_class').text()}%, "
                lines.append(
                    f"  {group.label}: final {final.text()}%, incremental {incremental.text()}%, "
                    f"{per_class * comparison.first.scored_unevenly}{runs}"
                )
    return lines


def _search_lines(results: Part) -> list[str]:
    summary, lines = results.summary, []
    for row in results.rows:
        if row.record and row.record.error:
            lines.append(f"{row.label} {row.record.status}: {row.record.error}")
            lines.append(f"  log: {row.location / LOG}")
    lines += results.caveats()
    if best := ranked(results.trials, summary.metric):
        settings = summary.fixed | best[0].point
        options = shlex.join(
            word for name in settings for word in ("--set", f"{name}={settings[name]}")
        )
        title = "Best settings" if results.finals else "Best settings so far"
        lines.append(f"{title} ({best[0].label}): {options or 'the defaults'}")
    elif summary.planned:
        whose = f" of {summary.part}" * bool(summary.part)
        lines.append(f"No trial{whose} has completed, so there is no winner.")
    return lines


def _progress(row: Row) -> str:
    if row.record is None:
        return ""
    tasks = f"{len(row.record.accuracies)}/{row.record.tasks}"
    return tasks if row.finished else f"{tasks} {row.record.progress:.0%}"


def duration_text(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
