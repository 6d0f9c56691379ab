"""Results as they are shown in a terminal or a log."""

import shlex
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import IO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from orchestrator.reporting.answers import certainty
from orchestrator.reporting.groups import Comparison, Group, compare
from orchestrator.reporting.layout import Layout
from orchestrator.reporting.names import number_text
from orchestrator.reporting.ties import Ranking
from orchestrator.store.parts import Part, Row, value_text
from orchestrator.store.record import LOG
from orchestrator.store.sweep_folder import DriverState

ACTIVE = ("running", "stalled")
SHOWN_ROWS, SHOWN_ERRORS, SHOWN_GROUPS = 20, 10, 20
TIED = "~"


def make_console(file: IO[str]) -> Console:
    # A log has no width to wrap at.
    return Console(
        file=file,
        width=None if file.isatty() else 400,
        highlight=False,
        force_jupyter=False,
        markup=False,
    )


def ranking_table(
    part: Part, driver: DriverState | None = None, limit: int | None = SHOWN_ROWS
) -> Table:
    """Of a large sweep, the best and the unfinished rows. A limit of None shows all."""
    summary, ranking = part.summary, Ranking.of(part)
    rows = list(ranking.order)
    if driver or not part.complete:
        rows += [(None, row) for row in part.repeats if not row.finished]
        rows += [(None, final) for final in part.finals]
    shown = rows if limit is None else _most_telling(rows, driver, limit)
    notes = [f"{TIED} cannot be told from the winner."] * any(
        row in ranking.tied for _, row in shown
    )
    notes += [f"{len(rows) - len(shown):,} more rows: status --all."] * (len(shown) < len(rows))
    table = Table(
        title=Text(f"{summary.name}: {summary.metric} on validation{' (QUICK)' * summary.quick}"),
        caption=Text(" ".join(notes)) if notes else None,
        title_justify="left",
        caption_justify="left",
        box=box.SIMPLE_HEAD,
        show_edge=False,
    )
    table.padding, table.pad_edge = (0, 0, 0, 1), False
    seeds = ["seeds"] * bool(part.repeats)
    for header in ("rank", "trial", "id", "state", "tasks", "score", *seeds, *summary.searched):
        table.add_column(Text(header), no_wrap=True, overflow="ellipsis")
    for rank, row in shown:
        # A final run's score is on test, and has no place in this column.
        score = ranking.scores.get(row)
        cells = [
            f"{rank or ''}{f' {TIED}' * (row in ranking.tied)}",
            row.label.removeprefix(summary.part).strip().removeprefix("trial "),
            row.id,
            row.state(driver),
            _progress(row),
            "" if score is None else number_text(summary.metric, score),
            *[str(len(row.seeds)) if rank else ""] * len(seeds),
            *(value_text(row.settings[name]) for name in summary.searched),
        ]
        table.add_row(*map(Text, cells))
    return table


def _most_telling(
    rows: list[tuple[int | None, Row]], driver: DriverState | None, limit: int
) -> list[tuple[int | None, Row]]:
    """What is running, the best, what was begun or is waiting, and then the next best."""

    def urgency(entry: tuple[int | None, Row]) -> int:
        rank, row = entry
        if row.state(driver) in ACTIVE:
            return 0
        if rank and rank <= max(1, limit // 2):
            return 1
        return 4 if row.finished else 2 if row.record else 3

    kept = set(sorted(rows, key=urgency)[:limit])
    return [entry for entry in rows if entry in kept]


def progress_line(results: Sequence[Part], driver: DriverState | None) -> str:
    parts, finals = [], [row for one in results for row in one.finals]
    trials = [row for one in results for row in one.trials]
    repeats = [row for one in results for row in one.repeats]
    for name, rows, planned in (
        ("Trials", trials, sum(one.summary.planned for one in results)),
        ("Other seeds", repeats, sum(one.summary.planned_repeats for one in results)),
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
            for row in (*trials, *repeats, *finals)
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
        # A first step alone says nothing of the pace: it can take twenty times as long as the rest.
        records = [row.record for row in part.rows if row.record and row.record.steps > 1]
        if not records or not at_once:
            return None
        # Tasks taken over from another run bring their seconds, so this is the pace of a run alone.
        seconds = sum(record.train_seconds + record.evaluate_seconds for record in records)
        per_task = seconds / sum(record.progress * record.tasks for record in records)
        summary, tasks = part.summary, len(records[0].stream["task_sizes"])
        trial, final = per_task * records[0].tasks, per_task * tasks
        searching += _left(part.trials, summary.planned, trial)
        searching += _left(part.repeats, summary.planned_repeats, trial)
        scoring += _left(part.finals, len(part.finals) or summary.planned_finals, final)
    return sum(max([sum(runs) / at_once, *runs]) for runs in (searching, scoring))


def _left(rows: Sequence[Row], planned: int, whole: float) -> list[float]:
    """Seconds for each run. One that is yet to start will take over as much as the others did."""
    shared = [row.record.shared_seconds for row in rows if row.record and row.record.steps]
    fresh = max(0, whole - statistics.fmean(shared or [0]))
    return [
        whole * (1 - row.record.progress) if row.record and row.record.steps else fresh
        for row in rows
        if not row.finished
    ] + [fresh] * (planned - len(rows))


def closing_lines(results: Sequence[Part]) -> list[str]:
    lines: list[str] = []
    for part in results:
        lines += _error_lines(part)
        lines += [caveat for caveat in part.caveats() if caveat not in lines]
        lines += _search_lines(part)
    return lines + table_lines(compare(sweeps=results))


def table_lines(comparisons: Sequence[Comparison]) -> list[str]:
    lines = []
    for comparison in comparisons:
        done = [group for group in comparison.groups if group.records]
        lines += [comparison.title + ":", *map(_group_line, done[:SHOWN_GROUPS])]
        lines += [f"  and {len(done) - SHOWN_GROUPS:,} more, in final.csv"] * (
            len(done) > SHOWN_GROUPS
        )
        # The runners-up of one search were ranked on validation, and are not ranked again.
        if len({id(group.sweep) for group in done}) > 1 or not any(one.tuned for one in done):
            lines += _standing_lines(Layout([comparison]))
    return lines


def _group_line(group: Group) -> str:
    final, incremental, per_class = (
        group.spread(f"{name}_accuracy").text() for name in ("final", "incremental", "mean_class")
    )
    runs = f"in {group.rows[0].location}" if len(group.rows) == 1 else f"n = {len(group.records)}"
    uneven = f"mean per class {per_class}%, " * group.first.scored_unevenly
    return f"  {group.label}: final {final}%, incremental {incremental}%, {uneven}{runs}"


def _standing_lines(layout: Layout) -> list[str]:
    lines = []
    for column in layout.columns:
        if (standing := layout.standing(column, "final_accuracy")).best:
            names = {group: line.name for line, group in layout.lines_in(column).items()}
            where = "".join(f" at {heading}" for heading in layout.headings(column))
            best = f"Best final accuracy{where}: {names[standing.best[0]]}."
            lines.append(f"  {best} {certainty(standing, names)}")
    return lines


def _error_lines(part: Part) -> list[str]:
    errors = [
        f"{row.label} {row.record.status}: {row.record.error}\n  log: {row.location / LOG}"
        for row in part.rows
        if row.record and row.record.error
    ]
    more = f"{len(errors) - SHOWN_ERRORS:,} more runs have errors; the report lists them."
    return "\n".join(errors[:SHOWN_ERRORS]).splitlines() + [more] * (len(errors) > SHOWN_ERRORS)


def _search_lines(results: Part) -> list[str]:
    summary, ranking, lines = results.summary, Ranking.of(results), []
    if winner := ranking.winner:
        settings = summary.fixed | winner.settings
        options = shlex.join(
            word for name in settings for word in ("--set", f"{name}={settings[name]}")
        )
        title = "Best settings" if results.decided else "Best settings so far"
        lines.append(f"{title} ({winner.label}): {options or 'the defaults'}")
        lines.append(f"  {ranking.verdict()}")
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
