"""What a run's per-class counts say about it. Accuracies are in percent."""

import copy
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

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
    rows = task_accuracies(record).tolist()
    return [[_known(one) for one in row[:after]] for after, row in enumerate(rows, 1)]


def task_accuracies(record: Record) -> np.ndarray:
    """That matrix as a square array, with NaN for a task that is yet to come or has no images."""
    correct = correct_counts(record)
    if not correct.size:
        return np.empty((0, 0))
    starts = [task.start for task in task_classes(record)]
    images = np.add.reduceat(record.scored_counts[: correct.shape[1]], starts)
    return 100 * np.add.reduceat(correct, starts, axis=1) / np.where(images, images, np.nan)


def correct_counts(record: Record) -> np.ndarray:
    """By task and class, with NaN for a class that is yet to come."""
    rows = record.class_correct
    counts = np.full((len(rows), len(rows[-1]) if rows else 0), np.nan)
    for counted, row in zip(counts, rows, strict=True):
        counted[: len(row)] = row
    return counts


def task_classes(record: Record) -> list[range]:
    """Of each task that has been scored."""
    return _ranges(record.stream["task_sizes"][: len(record.class_correct)])


def forgetting(record: Record) -> float | None:
    """The mean, over all tasks but the last, of the best earlier accuracy minus the final one."""
    return _forgetting_by_task(record)[-1]


def _forgetting_by_task(record: Record) -> list[float | None]:
    matrix = task_accuracies(record)
    drops = np.fmax.accumulate(matrix)[:-1] - matrix[1:]
    counts = np.isfinite(drops).sum(1)
    means = np.nansum(drops, 1) / np.where(counts, counts, np.nan)
    return [None, *map(_known, means.tolist())]


def per_class(record: Record) -> list[float | None]:
    counted = zip(record.class_correct[-1], record.scored_counts, strict=False)
    return [100 * correct / images if images else None for correct, images in counted]


def thirds(record: Record) -> list[list[int]]:
    """Head, middle and tail: the classes seen, by training count; ties go by the data's labels."""
    return [third.tolist() for third in _thirds(_by_size(record), len(record.class_correct[-1]))]


def _by_size(record: Record) -> np.ndarray:
    return np.lexsort((record.stream["source_labels"], np.negative(record.stream["train_counts"])))


def _thirds(by_size: np.ndarray, seen: int) -> list[np.ndarray]:
    known = by_size[by_size < seen]
    return [known[part.start : part.stop] for part in _ranges(even_sizes(seen, 3))]


def _third_by_task(record: Record, third: int) -> list[float | None]:
    by_size, images, scores = _by_size(record), np.array(record.scored_counts), []
    for row, correct in zip(record.class_correct, correct_counts(record), strict=True):
        classes = _thirds(by_size, len(row))[third]
        total = images[classes].sum()
        scores.append(float(100 * correct[classes].sum() / total) if total else None)
    return scores


def _ranges(sizes: Sequence[int]) -> list[range]:
    return [range(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]


def _known(value: float) -> float | None:
    return None if math.isnan(value) else value


THIRDS = ("head_accuracy", "middle_accuracy", "tail_accuracy")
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


def by_task(record: Record, metric: str) -> list[float | None]:
    """`measure` after each task so far, and quick on a long stream."""
    if metric in THIRDS:
        return _third_by_task(record, THIRDS.index(metric))
    if metric == "forgetting" and record.class_correct:
        return _forgetting_by_task(record)
    return [measure(record, metric, task + 1) for task in range(len(record.class_correct))]


def merit(metric: str, value: float | None) -> float:
    """Higher is better."""
    if value is None:
        return -math.inf
    return -value if metric in LOWER_IS_BETTER else value
