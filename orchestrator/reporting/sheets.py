"""The CSV files. Users' text stays text in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from orchestrator.reporting.conditions import conditions, with_settings
from orchestrator.reporting.groups import Comparison, Group, Spread
from orchestrator.reporting.paper import TableOptions, lay_out
from orchestrator.reporting.ties import Ranking
from orchestrator.store.metrics import METRICS, RANKING, per_class, task_accuracies
from orchestrator.store.parts import Part
from orchestrator.store.record import METRICS as ACCURACIES

METRIC_OF = {short: metric for metric, short in RANKING.items()}
RESULTS_COLUMNS = (
    *("split", "stream", "method", "memory", "n"),
    *(f"{name}_{part}" for name in METRICS for part in ("mean", "deviation")),
    "caveats",
)
TRIAL_COLUMNS = (
    *("rank", "trial", "id", "status", "method", "split", "quick", "tasks_done", "metric", "score"),
    *(*ACCURACIES, "train_seconds", "device", "error"),
    *("seeds", "score_error", "tied_with_winner"),
)
MATRIX_COLUMNS = ("stream", "method", "id", "seed", "after_task", "on_task", "accuracy")
MATRIX, WHOLE_MATRIX = "accuracy_matrix.csv", "accuracy_matrix.parquet"
MOST_MATRIX_ROWS = 100_000


def results_csv(comparisons: Sequence[Comparison]) -> str:
    rows, p_values = [], _p_values(comparisons)
    for comparison in comparisons:
        caveats = " ".join(comparison.caveats())
        for group in comparison.groups:
            spreads = {name: group.spread(METRIC_OF[name]) for name in METRICS}
            cells = [comparison.first.split, comparison.title, group.label, group.memory]
            numbers = [part for one in spreads.values() for part in (one.mean, one.deviation)]
            row = dict(
                zip(RESULTS_COLUMNS, [*cells, len(group.records), *numbers, caveats], strict=True)
            )
            facts = conditions(group.first)
            row |= {"name": group.title, "memory_images": facts.pop("memory"), **facts}
            row |= {METRIC_OF[name]: one.mean for name, one in spreads.items()}
            row |= {f"{name}_interval": one.interval for name, one in spreads.items()}
            row["final_p_value"] = p_values.get(group)
            rows.append(with_settings(row, group.first.config))
    return _named_csv(RESULTS_COLUMNS, rows)


def _p_values(comparisons: Sequence[Comparison]) -> dict[Group, float | None]:
    """Of final accuracy, against the best of the row's first column in the usual table."""
    return {
        group: p_value
        for layout in lay_out(comparisons, TableOptions())
        for column in reversed(layout.columns)
        for group, p_value in layout.standing(column, "final_accuracy").p_values.items()
    }


def trials_csv(parts: Sequence[Part]) -> str:
    """The search alone, so every score in it is on validation. Ranks are within a method."""
    rows = []
    for part in parts:
        summary, ranking = part.summary, Ranking.of(part)
        for rank, row in ranking.order:
            cells: list[object] = [rank, row.number, row.id, row.state()]
            cells += [summary.method, "validation", summary.quick]
            cells += [row.tasks_done, summary.metric]
            cells += [ranking.scores.get(row), *map(row.score, ACCURACIES)]
            cells += [
                getattr(row.record, name, None) for name in ("train_seconds", "device", "error")
            ]
            cells += [len(row.seeds), ranking.errors.get(row), ranking.holds(row)]
            settings = dict.fromkeys(summary.searched) | summary.fixed | row.settings
            rows.append(with_settings(dict(zip(TRIAL_COLUMNS, cells, strict=True)), settings))
    return _named_csv(TRIAL_COLUMNS, rows)


def per_class_csv(comparisons: Sequence[Comparison]) -> str:
    def rows(title: str, group: Group) -> Iterator[list[object]]:
        scores: dict[tuple[int, str, int], list[float | None]] = {}
        for record in group.records:
            facts = (record.stream[name] for name in ("source_labels", "classes", "train_counts"))
            for key, score in zip(zip(*facts, strict=True), per_class(record), strict=False):
                scores.setdefault(key, []).append(score)
        for key, values in sorted(scores.items()):
            spread = Spread.of(values)
            yield [title, group.label, *key, len(values), spread.mean, spread.deviation]

    header = ["stream", "method", "label", "class", "train_count", "n", "accuracy_mean"]
    titled = [(one.title, one.groups) for one in comparisons]
    found = (row for title, groups in titled for group in groups for row in rows(title, group))
    return _csv([*header, "accuracy_deviation"], found)


def accuracy_matrix_files(comparisons: Sequence[Comparison]) -> dict[str, bytes]:
    """The matrices grow with the square of the tasks. Large ones go whole into Parquet, and the
    CSV file keeps the last row of each."""
    runs = [
        ((title, group.label, record.id, record.seed), task_accuracies(record))
        for comparison in comparisons
        for title in [comparison.title]
        for group in comparison.groups
        for record in group.started
    ]
    large = sum(len(one) * (len(one) + 1) // 2 for _, one in runs) > MOST_MATRIX_ROWS
    rows = (
        [*run, after, task, None if np.isnan(score) else score]
        for run, matrix in runs
        for after in range(1, len(matrix) + 1)
        if not large or after == len(matrix)
        for task, score in enumerate(matrix[after - 1, :after].tolist(), 1)
    )
    files = {MATRIX: _csv(MATRIX_COLUMNS, rows).encode()}
    return files | {WHOLE_MATRIX: _matrix_parquet(runs)} if large else files


def _matrix_parquet(runs: Sequence[tuple[Sequence[object], np.ndarray]]) -> bytes:
    import pyarrow as pa
    from pyarrow import parquet

    cells = [np.tril_indices(len(matrix)) for _, matrix in runs]
    owners = np.repeat(np.arange(len(runs)), [len(after) for after, _ in cells])
    *names, seeds = map(pa.array, zip(*(run for run, _ in runs), strict=True))
    columns = [one.dictionary_encode().take(owners) for one in names] + [seeds.take(owners)]
    columns += [np.concatenate(numbers) + 1 for numbers in zip(*cells, strict=True)]
    columns.append(np.concatenate([one[at] for (_, one), at in zip(runs, cells, strict=True)]))
    parquet.write_table(
        pa.table(columns, names=MATRIX_COLUMNS), file := io.BytesIO(), compression="zstd"
    )
    return file.getvalue()


def _named_csv(first: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> str:
    header = list(dict.fromkeys([*first, *(name for row in rows for name in row)]))
    return _csv(header, ([row.get(name) for name in header] for row in rows))


def _csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def inert(cell: object) -> object:
        """Keep a spreadsheet from running text as a formula."""
        is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{cell}" if is_formula else cell

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(inert, row) for row in (header, *rows))
    return text.getvalue()
