"""Which trials cannot be told from a search's winner, on that much validation data."""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from orchestrator.reporting.conditions import classes_learnt
from orchestrator.reporting.groups import Spread
from orchestrator.reporting.names import METRIC_NAMES, counted, in_percent, number_text
from orchestrator.reporting.significance import LEVEL
from orchestrator.store.metrics import (
    THIRDS,
    correct_counts,
    measure,
    merit,
    task_classes,
    thirds,
)
from orchestrator.store.parts import Part, Row
from orchestrator.store.record import Record

NAMED_TIES = 5
Estimate = tuple[float | None, float | None]
"""A score and its standard error."""


@dataclass(frozen=True)
class Ranking:
    metric: str
    order: list[tuple[int | None, Row]]
    """Every trial and its rank, as `Part.in_order` gives them."""
    scores: dict[Row, float]
    """Best first."""
    errors: dict[Row, float | None]
    """Standard errors. None where nothing measures the noise, as for one run's seconds."""
    tied: dict[Row, float]
    """The trials that cannot be told from the winner, and their scores."""
    pruned: list[Row]

    @classmethod
    def of(cls, part: Part) -> "Ranking":
        """The truly best trial is the winner or a tied one, in 95% of searches or more."""
        metric, order = part.summary.metric, part.in_order()
        scores = {row: score for _, row in order if (score := row.score(metric)) is not None}
        errors = {row: _standard_error(row.seeds, metric) for row in scores}
        ranked = [(row, (score, errors[row])) for row, score in scores.items()]
        tied = {
            row: scores[row]
            for row, own in ranked[1:]
            if _is_close(metric, ranked[0][1], own, len(ranked) - 1)
        }
        pruned = [row for _, row in order if row.pruned and not row.held]
        return cls(metric, order, scores, errors, tied, pruned)

    @property
    def winner(self) -> Row | None:
        return next(iter(self.scores), None)

    def holds(self, row: Row) -> bool | None:
        """Whether it is the winner or tied with it. None without a score."""
        return (row is self.winner or row in self.tied) if row in self.scores else None

    def verdict(self) -> str:
        """How sure the winner is. Empty without one."""
        if not (winner := self.winner):
            return ""
        return " ".join(filter(None, [self._of_scored(winner), self._of_pruned(winner.seeds[0])]))

    def _of_scored(self, winner: Row) -> str:
        others, record = len(self.scores) - 1, winner.seeds[0]
        if not others:
            return "No other trial has a final score to compare it with."
        basis = counted(len(winner.seeds), "seed")
        if in_percent(self.metric):
            basis = f"{counted(_images(record, self.metric), 'validation image')} and {basis}"
        if not self.tied:
            alone = " Another seed could still differ." * (len(winner.seeds) == 1)
            return f"With {basis}, every other scored trial is clearly behind the winner.{alone}"
        return (
            f"With {basis}, {len(self.tied):,} of {counted(others, 'other scored trial')} cannot "
            f"be told from the winner: {_numbers(list(self.tied))}."
        )

    def _of_pruned(self, winner: Record) -> str:
        """Each is set beside the winner as that stood after as many tasks."""

        def after(record: Record, tasks: int) -> Estimate:
            then = replace(record, class_correct=record.class_correct[:tasks])
            return measure(record, self.metric, tasks), _standard_error([then], self.metric)

        if not self.pruned:
            return ""
        best = {tasks: after(winner, tasks) for tasks in {row.tasks_done for row in self.pruned}}
        stops = {row: after(row.record, row.tasks_done) for row in self.pruned if row.record}
        close = [
            row
            for row, own in stops.items()
            if _is_close(self.metric, best[row.tasks_done], own, len(stops))
        ]
        if not close:
            return "Every pruned trial was clearly behind the winner when it stopped."
        return (
            f"Of {counted(len(stops), 'pruned trial')}, {len(close):,} had not fallen clearly "
            f"behind the winner when stopped: {_numbers(close)}."
        )

    def score_text(self, row: Row) -> str:
        score = number_text(self.metric, self.scores[row]) + "%" * in_percent(self.metric)
        return f"{METRIC_NAMES[self.metric]} {score}"


def _is_close(metric: str, winner: Estimate, other: Estimate, others: int) -> bool:
    (best, ours), (score, theirs) = winner, other
    if ours is None or theirs is None:
        return True
    # Bonferroni's bound: the best must survive a comparison with each of the others.
    z = NormalDist().inv_cdf(1 - LEVEL / others)
    return merit(metric, best) - merit(metric, score) <= z * math.hypot(ours, theirs)


def _numbers(rows: list[Row]) -> str:
    return ", ".join(row.number for row in rows[:NAMED_TIES]) + " and more" * (
        len(rows) > NAMED_TIES
    )


def _standard_error(records: list[Record], metric: str) -> float | None:
    """All seeds meet the same images, so that noise stays, and the seeds' own is added to it."""
    seeds = Spread.of(measure(one, metric) for one in records) if len(records) > 1 else None
    of_seeds = seeds.deviation / math.sqrt(seeds.count) if seeds and seeds.deviation else 0.0
    if not in_percent(metric):
        return None if metric == "train_seconds" and not seeds else of_seeds
    return math.hypot(of_seeds, sum(_sampling_error(one, metric) for one in records) / len(records))


def _sampling_error(record: Record, metric: str) -> float:
    """Binomial within each class. Records do not say which images two trials both get right, so
    trials count as independent, which errs towards ties."""
    whole = metric in ("incremental_accuracy", "forgetting")
    correct = correct_counts(record) if whole else np.array(record.class_correct[-1:])
    images = np.array(record.scored_counts[: correct.shape[1]])
    # Half an image each way, or a class with one image would seem to have no noise.
    share = (correct + 0.5) / (images + 1)
    unbiased = (images + 1) ** 2 / (images**2 + images + 1)  # At a share of one half.
    variances = np.nan_to_num(100**2 * images * share * (1 - share) * unbiased)

    def error(classes: range | list[int], after: int = -1) -> float:
        return math.sqrt(variances[after, classes].sum()) / max(1, images[classes].sum())

    if metric == "mean_class_accuracy":
        scored = images > 0
        return math.sqrt((variances[-1, scored] / images[scored] ** 2).sum()) / scored.sum()
    if metric == "incremental_accuracy":  # The tasks share images: at worst their errors add up.
        seen = images.cumsum()[[len(row) - 1 for row in record.class_correct]]
        return float(np.mean(np.sqrt(variances.sum(1)) / seen.clip(min=1)))
    if metric == "forgetting":  # A task's best score is nearly always its first.
        tasks = [(at, one) for at, one in enumerate(task_classes(record)[:-1]) if images[one].any()]
        ends = [error(classes, after) for task, classes in tasks for after in (task, -1)]
        return math.hypot(*ends) / max(1, len(tasks))
    return error(_classes(record, metric))


def _classes(record: Record, metric: str) -> range | list[int]:
    return (
        thirds(record)[THIRDS.index(metric)] if metric in THIRDS else range(classes_learnt(record))
    )


def _images(record: Record, metric: str) -> int:
    return sum(record.scored_counts[label] for label in _classes(record, metric))
