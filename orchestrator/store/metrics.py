"""What a run's per-class counts say about it. Accuracies are in percent."""

import copy
import itertools
import math
import statistics
from collections.abc import Callable, Sequence

from orchestrator.store.manifest import even_sizes
from orchestrator.store.record import Record


def accuracy(record: Record, classes: Sequence[int], after: int = -1) -> float | None:
    """On these classes' images, after the task with this index. None if they have no images."""
    totals = record.scored_counts
    images = sum(totals[label] for label in classes)
    correct = sum(record.class_correct[after][label] for label in classes)
    return 100 * correct / images if images else None


def accuracy_matrix(record: Record) -> list[list[float | None]]:
    """Row i, column j: the accuracy on task j's classes after learning task i."""
    tasks = _ranges(record.stream["task_sizes"])
    return [
        [accuracy(record, classes, after) for classes in tasks[: after + 1]]
        for after in range(len(record.class_correct))
    ]


def forgetting(record: Record) -> float | None:
    """The mean, over all tasks but the last, of the best earlier accuracy minus the final one."""
    *earlier, last = accuracy_matrix(record)
    drops = [
        max(row[task] or 0 for row in earlier[task:]) - final
        for task, final in enumerate(last[:-1])
        if final is not None
    ]
    return statistics.fmean(drops) if drops else None


def per_class(record: Record) -> list[float | None]:
    return [accuracy(record, [label]) for label in range(len(record.class_correct[-1]))]


def thirds(record: Record) -> list[list[int]]:
    """Head, middle and tail: the classes seen, by training count; ties go by the data's labels."""
    counts, names = record.stream["train_counts"], record.stream["source_labels"]
    seen = range(len(record.class_correct[-1]))
    by_size = sorted(seen, key=lambda label: (-counts[label], names[label]))
    return [by_size[part.start : part.stop] for part in _ranges(even_sizes(len(seen), 3))]


def _ranges(sizes: Sequence[int]) -> list[range]:
    return [range(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]


METRICS: dict[str, Callable[[Record], float | None]] = {
    "final": lambda record: record.final_accuracy,
    "incremental": lambda record: record.incremental_accuracy,
    "mean_per_class": lambda record: record.score("mean_class_accuracy"),
    "forgetting": forgetting,
    "head": lambda record: accuracy(record, thirds(record)[0]),
    "middle": lambda record: accuracy(record, thirds(record)[1]),
    "tail": lambda record: accuracy(record, thirds(record)[2]),
    "model_bytes": lambda record: record.model_bytes,
    "exemplar_bytes": lambda record: record.exemplar_bytes,
    "train_seconds": lambda record: record.train_seconds,
}

RANKING = {
    "mean_class_accuracy": "mean_per_class",
    "final_accuracy": "final",
    "incremental_accuracy": "incremental",
    "head_accuracy": "head",
    "middle_accuracy": "middle",
    "tail_accuracy": "tail",
} | {name: name for name in ("forgetting", "model_bytes", "exemplar_bytes", "train_seconds")}
"""What a space can rank by, and each one's name in the tables."""
LOWER_IS_BETTER = ("forgetting", "model_bytes", "exemplar_bytes", "train_seconds")


def measure(record: Record, metric: str, tasks: int | None = None) -> float | None:
    """One of `RANKING`, as it stood after `tasks` tasks; by default, after the latest."""
    if metric in ("mean_class_accuracy", "final_accuracy", "incremental_accuracy"):
        return record.score(metric, tasks)
    if tasks is not None and tasks < record.tasks:
        if metric.endswith(("_bytes", "_seconds")):  # Known only for the whole run.
            return None
        record = copy.copy(record)
        record.class_correct = record.class_correct[:tasks]
    return METRICS[RANKING[metric]](record)


def merit(metric: str, value: float | None) -> float:
    """Higher is better."""
    if value is None:
        return -math.inf
    return -value if metric in LOWER_IS_BETTER else value
