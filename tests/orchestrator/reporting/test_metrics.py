import pytest

from orchestrator.reporting.importance import importances
from orchestrator.store.metrics import METRICS, accuracy_matrix, per_class
from tests.support.records import make_record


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


def test_importance_finds_the_setting_that_matters():
    points = [{"noise": n * 7 % 11, "kind": "abc"[n % 3]} for n in range(30)]
    shares = importances(points, [10.0 * (point["kind"] == "b") for point in points])
    assert shares == pytest.approx({"noise": 0, "kind": 1}, abs=0.01)
