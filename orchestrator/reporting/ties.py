"""Which trials cannot be told from a search's winner, on that much validation data."""

import math
from dataclasses import dataclass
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

    @classmethod
    def of(cls, part: Part) -> "Ranking":
        """The truly best trial is the winner or a tied one, in 95% of searches or more."""
        metric, order = part.summary.metric, part.in_order()
        scores = {row: score for _, row in order if (score := row.score(metric)) is not None}
        errors = {row: _standard_error(row, metric) for row in scores}
        tied = {}
        if len(scores) > 1:
            winner, *others = scores
            # Bonferroni's bound: the best must survive a comparison with each of the others.
            z = NormalDist().inv_cdf(1 - LEVEL / len(others))
            for row in others:
                gap = merit(metric, scores[winner]) - merit(metric, scores[row])
                ours, theirs = errors[winner], errors[row]
                if ours is None or theirs is None or gap <= z * math.hypot(ours, theirs):
                    tied[row] = scores[row]
        return cls(metric, order, scores, errors, tied)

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
        others, record = len(self.scores) - 1, winner.seeds[0]
        if not others:
            return "No other trial has a score to compare it with."
        basis = counted(len(winner.seeds), "seed")
        if in_percent(self.metric):
            basis = f"{counted(_images(record, self.metric), 'validation image')} and {basis}"
        if not self.tied:
            alone = " Another seed could still differ." * (len(winner.seeds) == 1)
            return f"With {basis}, every other scored trial is clearly behind the winner.{alone}"
        numbers = ", ".join(row.number for row in list(self.tied)[:NAMED_TIES])
        return (
            f"With {basis}, {len(self.tied):,} of {counted(others, 'other scored trial')} cannot "
            f"be told from the winner: {numbers}{' and more' * (len(self.tied) > NAMED_TIES)}."
        )

    def score_text(self, row: Row) -> str:
        score = number_text(self.metric, self.scores[row]) + "%" * in_percent(self.metric)
        return f"{METRIC_NAMES[self.metric]} {score}"


def _standard_error(row: Row, metric: str) -> float | None:
    """All seeds meet the same images, so that noise stays, and the seeds' own is added to it."""
    records = row.seeds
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
