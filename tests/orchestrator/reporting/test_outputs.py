import csv
import io
import subprocess
import sys

import pytest
from ray import tune

from orchestrator import LongTail, Space
from orchestrator.reporting.outputs import Report
from orchestrator.reporting.tables import trials_csv
from orchestrator.reporting.terminal import seconds_left
from orchestrator.store.location import Location
from orchestrator.store.parts import Part
from tests.support.sweeps import open_ledger, play
from tests.support.toy import Toy


@pytest.fixture(scope="module")
def sweep(digits, tmp_path_factory):
    """Failed, diverged, completed, cut off after one task, and never started."""
    out = tmp_path_factory.mktemp("sweep")
    faults = tune.grid_search(["raise", "nan", "=1+1", "<script>", "[/red]"])
    ledger = open_ledger(
        out, Space(method=Toy, stream=LongTail("x"), params={"fault": faults}), digits
    )
    next(None for _ in play(ledger, digits) if ledger.trials[3].record)
    return out


def test_only_completed_trials_are_ranked_and_text_stays_text(sweep):
    (results,) = Part.read(Location.of(sweep))
    rows = list(csv.DictReader(io.StringIO(trials_csv([results]))))
    assert [(row["rank"], row["status"], row["fault"], row["tasks_done"]) for row in rows] == [
        ("1", "completed", "'=1+1", "5"),
        ("", "failed", "raise", "1"),
        ("", "diverged", "nan", "1"),
        ("", "unfinished", "<script>", "1"),
        ("", "waiting", "[/red]", "0"),
    ]
    assert float(rows[0]["final_accuracy"]) == results.trials[2].record.accuracies[-1]
    assert [row["final_accuracy"] for row in rows[1:]] == [""] * 4
    page = Report([results]).page()
    assert "&lt;script&gt;" in page and "<script>" not in page and "<b>broken" not in page
    assert "data:image/svg+xml" in page and "unfinished or failed" in page


def test_time_left_follows_the_pace(sweep):
    (results,) = Part.read(Location.of(sweep))
    for trial, steps in zip(results.trials[:4], (0, 0, 100, 25), strict=True):
        vars(trial.record).update(
            steps=steps, planned_steps=100, train_seconds=steps, evaluate_seconds=0
        )
    # A run takes 100 s. Left: the failed trial, 3/4 of one, a whole one, and then the final run.
    assert seconds_left([results], at_once=2) == pytest.approx(100 * (2.75 / 2 + 1))


def test_status_needs_neither_torch_nor_ray(sweep, tmp_path):
    for name in ("torch", "ray"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported')")
    command = [sys.executable, "-m", "orchestrator.status", sweep]
    output = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    assert "unfinished and not running" in output and "[/red]" in output
    assert "1 failed, 1 diverged, 1 completed, 1 unfinished, 1 waiting" in output
    assert "trial 1 failed: RuntimeError: =1+1 <b>broken</b>" in output and "log.txt" in output
