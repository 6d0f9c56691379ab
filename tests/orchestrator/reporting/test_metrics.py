import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.reporting.importance import importances
from orchestrator.store.metrics import (
    METRICS,
    RANKING,
    accuracy,
    accuracy_matrix,
    by_task,
    measure,
    per_class,
)
from tests.support.properties import seeded
from tests.support.records import make_record, simulated


def test_a_worked_example():
    # Three tasks of one class with ten test images each. Classes keep 5, 500 and 50 images.
    record = make_record([[8], [9, 3], [2, 1, 9]])
    assert record.accuracies == [80, 60, 40]
    assert accuracy_matrix(record) == [[80], [90, 30], [20, 10, 90]]
    assert per_class(record) == [20, 10, 90]
    names = ("final", "incremental", "forgetting", "head", "middle", "tail")
    assert [METRICS[name](record) for name in names] == [40, 60, (70 + 20) / 2, 10, 90, 20]


def test_one_task_forgets_nothing_and_has_no_tail():
    record = make_record([[8]])
    assert [METRICS[name](record) for name in ("forgetting", "head", "tail")] == [None, 80, None]


@seeded
@given(st.integers(0, 99), st.integers(1, 5), st.sets(st.integers(2, 9)))
def test_arrays_agree_with_the_definitions_when_classes_have_no_images(seed, tasks, unscored):
    record = simulated(np.random.default_rng(seed), 0.5, tasks=tasks)
    for counts in (record.scored_counts, *record.class_correct):
        counts[:] = [0 if label in unscored else one for label, one in enumerate(counts)]
    matrix = [
        [accuracy(record, [2 * task, 2 * task + 1], after) for task in range(after + 1)]
        for after in range(tasks)
    ]
    assert accuracy_matrix(record) == matrix
    drops = [
        max(row[task] for row in matrix[task:-1]) - final
        for task, final in enumerate(matrix[-1][:-1])
        if final is not None
    ]
    assert measure(record, "forgetting") == (pytest.approx(np.mean(drops)) if drops else None)
    for metric in RANKING:
        stepwise = [measure(record, metric, task + 1) for task in range(tasks)]
        assert by_task(record, metric) == pytest.approx(stepwise)


def test_importance_finds_the_setting_that_matters():
    points = [{"noise": n * 7 % 11, "kind": "abc"[n % 3]} for n in range(30)]
    shares = importances(points, [10.0 * (point["kind"] == "b") for point in points])
    assert shares == pytest.approx({"noise": 0, "kind": 1}, abs=0.01)
