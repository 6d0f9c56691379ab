"""The error rates of the tests and ties, on simulated runs."""

import csv
import io
import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from orchestrator.reporting.groups import Spread, compare
from orchestrator.reporting.outputs import Report
from orchestrator.reporting.sheets import trials_csv
from orchestrator.reporting.significance import paired_p_values
from orchestrator.reporting.standing import Standing
from orchestrator.reporting.terminal import closing_lines, make_console, ranking_table
from orchestrator.reporting.ties import Ranking
from orchestrator.store.metrics import THIRDS, measure
from orchestrator.store.parts import Part
from tests.support.records import as_rows, make_record, simulated, write_sweep

ACCURACIES = ("final_accuracy", "mean_class_accuracy", "incremental_accuracy", THIRDS[2])


def p_values(table, grain=0):
    return paired_p_values([dict(enumerate(row)) for row in table], grain)


def ranking(metric, *records):
    return Ranking.of(
        Part(SimpleNamespace(metric=metric, waits_within=None), as_rows(*records), [])
    )


def test_intervals_and_tests_are_scipys():
    table = np.random.default_rng(0).normal([[0], [1], [4]], size=(3, 6))
    raw = sorted(stats.ttest_rel(a, b).pvalue for a, b in itertools.combinations(table, 2))
    holm = np.maximum.accumulate(np.multiply(raw, [3, 2, 1])).clip(max=1)
    assert sorted(p_values(table)[np.triu_indices(3, 1)]) == pytest.approx(holm)
    low, high = stats.ttest_1samp(table[0], 0).confidence_interval()
    assert Spread.of(table[0]).interval == pytest.approx((high - low) / 2)


@pytest.mark.parametrize(
    ("rows", "runs", "grain"), [(2, 5, 0), (9, 3, 0), (9, 5, 0), (9, 15, 0), (9, 3, 1)]
)
def test_with_no_true_difference_at_most_one_table_in_twenty_has_a_mark(rows, runs, grain):
    """Each seed moves all rows together. With a grain, scores are whole numbers of images."""
    random, marked = np.random.default_rng(1), 0
    for _ in range(1000):
        table = random.normal(size=(rows, runs)) + random.normal(0, 3, runs)
        table = table.round() if grain else table
        marked += np.nanmin(p_values(table, grain)[table.mean(1).argmax()]) < 0.05
    # 65 is two standard errors above the nominal 50.
    assert (30 if rows == 2 else 0) <= marked <= 65


def test_runs_are_paired_by_seed_and_too_few_are_not_tested():
    def runs(method, scores, seeds):
        pairs = zip(scores, seeds, strict=True)
        stream = {"test_counts": [1000] * 3}
        return [
            make_record([[0], [0, 0], [score] * 3], method=method, seed=seed, stream=stream)
            for score, seed in pairs
        ]

    records = runs("a", [200, 500, 800], [0, 1, 2]) + runs("b", [780, 479, 181], [2, 1, 0])
    records += runs("c", [180, 480, 780], [2, 1, 0]) + runs("d", [1, 2, 3], [1, 2, 3])
    a, b, c, d = compare(as_rows(*records))[0].groups
    standing = Standing.of([a, b, c, d], "final_accuracy")
    assert (standing.best, standing.untested) == ([a], [d])
    assert [standing.differs(one) for one in (b, c, d)] == [True, False, False]


@pytest.mark.parametrize("metric", [*ACCURACIES, "forgetting"])
def test_a_scores_error_covers_its_spread_over_validation_sets(metric):
    random = np.random.default_rng(2)
    records = [simulated(random, 0.5, classes=3, split="validation") for _ in range(200)]
    spread = np.std([measure(one, metric) for one in records])
    found = ranking(metric, *records)
    # Simulated tasks share no images, which incremental accuracy's error allows for.
    most = 2 if metric == "incremental_accuracy" else 1.25
    assert 0.85 < np.mean(list(found.errors.values())) / spread < most


def test_the_truly_best_of_nearly_equal_trials_is_seldom_ruled_out():
    random, missed = np.random.default_rng(3), 0
    for _ in range(200):
        records = [simulated(random, 0.5, images=5, split="validation") for _ in range(8)]
        found = ranking("mean_class_accuracy", *records)
        missed += not next(found.holds(row) for row in found.scores if row.record is records[0])
    assert missed <= 16  # Two standard errors above the nominal 10.


def test_a_lead_of_three_images_in_240_is_a_tie_everywhere(tmp_path):
    stream = {"validation_counts": [80] * 3}
    trials = [
        make_record([[0], [0, 0], last], split="validation", stream=stream, config={"lr": lr})
        for lr, last in enumerate(([40, 40, 40], [41, 41, 41], [10, 10, 10]))
    ]
    part = write_sweep(tmp_path, trials, searched=["lr"])
    rows = csv.DictReader(io.StringIO(trials_csv([part])))
    assert [row["tied_with_winner"] for row in rows] == ["True", "True", "False"]
    verdict = "240 validation images and 1 seed, 1 of 2 other scored trials cannot be told"
    assert verdict in "".join(closing_lines([part])) and verdict in Report([part]).page()
    make_console(terminal := io.StringIO()).print(ranking_table(part))
    assert "\n2 ~ " in terminal.getvalue() and "3 ~" not in terminal.getvalue()


def test_seeds_that_disagree_widen_a_tie(tmp_path):
    def run(lr, correct, seed):
        known = {"split": "validation", "stream": {"validation_counts": [1000] * 3}}
        return make_record([[0], [0, 0], [correct] * 3], config={"lr": lr}, seed=seed, **known)

    def tied(name, first, second):
        trials, repeats = (
            [run(1, first, 0), run(2, 500, 0)],
            [[run(1, second, 1)], [run(2, 500, 1)]],
        )
        return len(Ranking.of(write_sweep(tmp_path / name, trials, repeats=repeats)).tied)

    assert (tied("steady", 600, 600), tied("wild", 800, 400)) == (0, 1)


def test_lower_costs_win_and_one_runs_seconds_prove_nothing():
    records = [make_record([[1]], model_bytes=n, train_seconds=n) for n in (9, 2, 2)]
    by_size, by_time = ranking("model_bytes", *records), ranking("train_seconds", *records)
    assert by_size.winner.record is records[1] and list(by_size.tied.values()) == [2]
    assert list(by_time.tied.values()) == [2, 9]


@pytest.mark.parametrize("metric", ["mean_class_accuracy", "incremental_accuracy", THIRDS[0]])
def test_a_lone_survivor_is_set_beside_the_pruned_where_they_stopped(tmp_path, metric):
    """It stood at 80% then, give or take one point, and ends far below them all."""

    def trial(lr, *correct, **changes):
        stream = {"validation_counts": [1000] * 3}
        return make_record(
            [*correct], split="validation", stream=stream, config={"lr": lr}, **changes
        )

    winner = trial(1, [800], [800, 800], [100, 100, 100])
    close, behind = (trial(n, [n], [n, n], status="pruned") for n in (790, 700))
    both = write_sweep(tmp_path / "a", [winner, behind, close], searched=["lr"], metric=metric)
    assert (
        Ranking.of(both)
        .verdict()
        .endswith("Of 2 pruned trials, 1 had not fallen clearly behind the winner when stopped: 3.")
    )
    one = write_sweep(tmp_path / "b", [winner, behind], searched=["lr"], metric=metric)
    assert "Every pruned trial was clearly behind" in Ranking.of(one).verdict()
