import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.errors import BadInput
from orchestrator.reporting.outputs import Report
from orchestrator.reporting.sheets import trials_csv
from orchestrator.reporting.terminal import make_console, progress_line, ranking_table
from orchestrator.store.sweep_folder import DriverState
from tests.support.properties import seeded
from tests.support.records import make_record, write_sweep


@pytest.fixture
def results(tmp_path):
    """With 100, 10 and 10 images to score, the first trial knows the head and nothing else."""
    stream = {"validation_counts": [100, 10, 10]}
    trials = [
        make_record([[100], [100, 0], last], split="validation", stream=stream, config={"lr": lr})
        for lr, last in ((1.0, [100, 0, 0]), (2.0, [50, 7, 8]))
    ]
    return write_sweep(tmp_path, trials, searched=["lr"])


def test_the_head_does_not_decide_and_every_table_has_the_score(results):
    rows = list(csv.DictReader(io.StringIO(trials_csv([results]))))
    assert [(row["lr"], row["metric"], row["score"][:5]) for row in rows] == [
        ("2.0", "mean_class_accuracy", "66.66"),
        ("1.0", "mean_class_accuracy", "33.33"),
    ]
    make_console(terminal := io.StringIO()).print(ranking_table(results))
    for text in (terminal.getvalue(), Report([results]).page()):
        assert text.index("66.67") < text.index("33.33")


@seeded
@given(st.lists(st.integers(0, 7), min_size=3, max_size=3))
def test_on_even_classes_the_mean_per_class_is_the_accuracy_to_the_last_bit(correct):
    record = make_record([correct])
    record.stream["test_counts"] = [7] * 3
    assert record.score("mean_class_accuracy") == 100 * sum(correct) / 21


def test_an_unknown_metric_is_an_error():
    with pytest.raises(BadInput, match="Did you mean 'final_accuracy'"):
        make_record([[1]]).score("final_acuracy")


def test_a_stalled_trial_is_named_and_no_time_is_promised(results):
    (trial := results.trials[0]).record.status = "running"
    trial.record.steps, trial.record.planned_steps, trial.record.train_seconds = 2, 4, 5
    driver = DriverState(token="", active=[trial.id])
    assert "left" in progress_line([results], driver)
    driver.stalled = {trial.id: 300}
    assert progress_line([results], driver) == (
        "Trials: 1 stalled, 1 completed. "
        "Stalled: trial 1, whose worker is ended after 5 min without progress."
    )
