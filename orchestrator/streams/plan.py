"""Which images a stream holds, and in what order. Only labels are needed to decide that."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from orchestrator.errors import BadInput
from orchestrator.store.manifest import even_sizes
from orchestrator.streams.longtail import LongTail
from orchestrator.streams.source import Pool, Source

VALIDATION_PER_CLASS = 50
# Not the order's seed, so that every class order holds the same images.
SELECTION_SEED = 0
QUICK_CLASSES, QUICK_TASKS, QUICK_HEAD, QUICK_EVALUATION = 20, 5, 150, 20


@dataclass(frozen=True)
class Split:
    pool: Pool
    rows: list[np.ndarray]
    """For each class in order of arrival, its rows of the pool."""


@dataclass(frozen=True)
class Plan:
    classes: list[str]
    source_labels: list[int]
    task_sizes: list[int]
    train: Split
    validation: Split
    test: Split
    held_out: np.ndarray
    """Training rows that are validation images, or their copies. A search leaves them out."""
    order_seed: int
    quick: bool = False

    def task_rows(self, split: str, task: int) -> tuple[np.ndarray, np.ndarray]:
        """A task's rows and labels. Training images come shuffled."""
        first = sum(self.task_sizes[:task])
        by_class = getattr(self, split).rows[first : first + self.task_sizes[task]]
        rows = np.concatenate(by_class)
        labels = first + np.repeat(np.arange(len(by_class)), [len(some) for some in by_class])
        if split != "train":
            return rows, labels
        order = np.random.RandomState([self.order_seed, task]).permutation(len(rows))
        return rows[order], labels[order]


def plan_stream(source: Source, recipe: LongTail) -> Plan:
    classes = len(source.classes)
    task_sizes = recipe.task_sizes(classes)
    available = [
        np.random.RandomState([SELECTION_SEED, label]).permutation(rows)
        for label, rows in enumerate(rows_by_class(source.train.labels, classes))
    ]
    counts = kept_counts([len(rows) for rows in available], recipe.ratio, recipe.head)
    if recipe.class_order:
        order = given_order(source.classes, recipe.named("class_order"))
    elif recipe.order == "shuffled":
        order = np.random.RandomState(recipe.order_seed).permutation(classes).tolist()
    else:
        order = sorted(range(classes), key=lambda label: -counts[label])

    train = [rows[:count] for rows, count in zip(available, counts, strict=True)]
    if source.validation:
        validation, held_out = rows_by_class(source.validation.labels, classes), train[0][:0]
    else:
        validation = _made_validation(source.train, available, train)
        copies = np.flatnonzero(source.train.with_copies(np.concatenate(validation)))
        held_out = np.intersect1d(np.concatenate(train), copies)
    assert source.test is not None

    def in_order(pool: Pool, rows: list[np.ndarray]) -> Split:
        return Split(pool, [rows[label] for label in order])

    return Plan(
        classes=[source.classes[label] for label in order],
        source_labels=order,
        task_sizes=task_sizes,
        train=in_order(source.train, train),
        validation=in_order(source.validation or source.train, validation),
        test=in_order(source.test, rows_by_class(source.test.labels, classes)),
        held_out=held_out,
        order_seed=recipe.order_seed,
    )


def _made_validation(
    pool: Pool, available: list[np.ndarray], train: list[np.ndarray]
) -> list[np.ndarray]:
    distinct = [pool.distinct(rows) for rows in available]
    target = min(VALIDATION_PER_CLASS, max(1, max(map(len, distinct)) // 10))
    # The stream takes from the front and validation from the back: they meet only if they must.
    return [
        rows[len(rows) - validation_count(len(rows), len(pool.distinct(kept)), target) :]
        for rows, kept in zip(distinct, train, strict=True)
    ]


def given_order(classes: list[str], names: Sequence[str]) -> list[int]:
    labels = {name: label for label, name in enumerate(classes)}
    if strangers := [name for name in names if name not in labels]:
        raise BadInput(f"The class order names classes that are not there: {', '.join(strangers)}.")
    if len(names) < len(classes):
        left_out = ", ".join(sorted(labels.keys() - set(names))[:20]) or "a second of one name"
        raise BadInput(
            f"The class order leaves out {left_out}. To drop classes, pass --classes too."
        )
    return [labels[name] for name in names]


def kept_counts(available: list[int], ratio: float | None, cap: int | None = None) -> list[int]:
    """The class of rank c keeps ⌊n_max · ratio^(c/(C−1))⌋ images: at least one, at most what it
    has. The rank is the label in data that suits the ratio, and else goes by size."""
    capped = _capped(available, cap)
    if ratio is None:
        return capped
    ranked = list(range(len(capped)))
    if not suits_ratio(available, ratio, cap):
        ranked.sort(key=lambda label: -available[label])
    quotas = dict(zip(ranked, _quotas(capped, ratio), strict=True))
    return [min(has, quotas[label]) for label, has in enumerate(capped)]


def suits_ratio(available: list[int], ratio: float, cap: int | None) -> bool:
    """Whether the data has no tail of its own, and each class can fill its label's quota."""
    capped = _capped(available, cap)
    quotas = _quotas(capped, ratio)
    return is_balanced(available, cap) and all(map(operator.ge, capped, quotas))


def is_balanced(available: list[int], cap: int | None) -> bool:
    capped = _capped(available, cap)
    return 2 * min(capped) > max(capped)


def _capped(available: list[int], cap: int | None) -> list[int]:
    return [min(has, cap or has) for has in available]


def _quotas(counts: list[int], ratio: float) -> list[int]:
    head, last = max(counts), max(1, len(counts) - 1)
    # The margin keeps a product such as 100 × 0.29 from falling just short of a whole number.
    return [max(1, math.floor(head * ratio ** (rank / last) + 1e-9)) for rank in range(len(counts))]


def validation_count(available: int, kept: int, target: int) -> int:
    """Spare images where there are enough; else a tenth of the class, but never its only image."""
    share = max(1, available // 10) if available > 1 else 0
    return min(target, max(available - kept, share))


def shrink(plan: Plan) -> Plan:
    """The `--quick` stream: a few classes from across the order, and the tail's shape kept."""
    total = len(plan.classes)
    count = min(QUICK_CLASSES, total)
    picks = [index * total // count for index in range(count)]
    train = [plan.train.rows[pick] for pick in picks]
    train = [rows[~np.isin(rows, plan.held_out)] for rows in train]
    scale = min(1, QUICK_HEAD / max(map(len, train)))

    def fewer(split: Split) -> Split:
        return Split(split.pool, [split.rows[pick][:QUICK_EVALUATION] for pick in picks])

    return replace(
        plan,
        classes=[plan.classes[pick] for pick in picks],
        source_labels=[plan.source_labels[pick] for pick in picks],
        task_sizes=even_sizes(count, max(1, min(QUICK_TASKS, len(plan.task_sizes), count // 2))),
        train=Split(plan.train.pool, [rows[: max(1, round(len(rows) * scale))] for rows in train]),
        validation=fewer(plan.validation),
        test=fewer(plan.test),
        held_out=plan.held_out[:0],
        quick=True,
    )


def rows_by_class(labels: np.ndarray, classes: int) -> list[np.ndarray]:
    ends = np.bincount(labels, minlength=classes).cumsum()
    return np.split(labels.argsort(kind="stable"), ends[:-1])
