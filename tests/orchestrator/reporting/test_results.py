from pathlib import Path

import numpy as np
import pytest

from orchestrator.errors import BadInput
from orchestrator.results import Results
from orchestrator.runs import predictor
from orchestrator.store.curves import CURVES, SCHEMA, encode_curves, with_task
from orchestrator.store.location import Location
from orchestrator.store.metrics import RANKING
from orchestrator.store.sweep_folder import list_parts
from tests.support.records import simulated, write_sweep

OLD = Path(__file__).parents[2] / "format1"


class Mine:
    pass


def run(method, skill, lr, **changes):
    config = {"lr": lr, "memory_size": 50, "memory": "balanced"}
    return simulated(np.random.default_rng(0), skill, method=method, config=config, **changes)


@pytest.fixture
def sweep(tmp_path):
    """ER's second trial wins over two seeds. Mine has a final run, and a trial still waiting."""
    trials = [run("er", skill, lr, split="validation") for skill, lr in ((0.2, 0.1), (0.7, 0.2))]
    repeats = [[], [run("er", 0.5, 0.2, split="validation", seed=1)]]
    finals = [
        run("er", 0.6, 0.2, seed=seed, ratio=ratio) for ratio in (0.1, 0.01) for seed in (3, 4)
    ]
    write_sweep(tmp_path, trials, finals, searched=["lr"], repeats=repeats, part="er")
    write_sweep(
        tmp_path, [], [run("Mine", 0.9, 1)], searched=["lr"], waiting=[{"lr": 5}], part="Mine"
    )
    list_parts(Location.of(tmp_path), ["er", "Mine"])
    curves = with_task(SCHEMA.empty_table(), 1, [(10, "lr", 0.2), (20, "lr", 0.1)])
    Location.of(tmp_path / "final" / finals[0].id / CURVES).write(encode_curves(curves))
    return tmp_path


def test_a_row_a_run_and_a_column_for_each_setting_condition_and_metric(sweep):
    results = Results.open(sweep, *sweep.glob("final/*"), sweep)
    trials, finals = results.trials, results.finals
    assert trials.lr.tolist() == [0.2, 0.2, 0.1, 5] and trials.seed.tolist()[:3] == [0, 1, 0]
    assert trials["rank"].tolist()[:3] == [1, 1, 2] and trials.status.iloc[3] == "waiting"
    assert trials.score[0] == pytest.approx(trials.mean_class_accuracy[:2].mean())
    assert finals.groupby(["method", "ratio"]).size().tolist() == [1, 2, 2]
    first = finals.iloc[0]
    assert (first.tasks, first.memory, first.setting_memory) == (3, 50, "balanced")
    assert all(finals[metric].dtype == float for metric in RANKING) and first.tail_accuracy > 0
    assert results.curves.to_dict("list") == {
        "id": [first.id] * 2,
        "task": [1, 1],
        "step": [10, 20],
        "name": ["lr"] * 2,
        "value": [0.2, 0.1],
    }
    assert not results.complete and "3 trials, 5 final runs" in repr(results)


def test_old_and_unfinished_runs_open():
    results = Results.open(OLD / "sweep")
    assert results.complete and results.finals.final_accuracy.tolist() == [31.25]
    assert results.curves.empty and list(results.curves) == ["id", "task", "step", "name", "value"]
    stopped = Results(OLD / "stopped-tae/record.json")
    assert stopped.trials.empty and "tail_accuracy" in stopped.trials and not stopped.complete
    assert stopped.finals.final_accuracy.isna().all()
    with pytest.raises(BadInput, match="no final run has completed"):
        stopped.predictor()


def test_the_model_is_chosen_by_method_and_seed_and_gets_its_class(sweep, monkeypatch):
    monkeypatch.setattr(predictor, "Predictor", lambda run, **options: (run, options))
    results = Results([Location.of(sweep)], methods=[Mine, "er"])
    assert results.predictor("ER", 4) == (str(sweep), {"method": "er", "seed": 4, "code": None})
    assert results.predictor("Mine")[1] == {"method": "Mine", "seed": 0, "code": Mine}
    for arguments, message in (((), "Name one: Mine, er"), (("er", 0), "3, 4"), (("err",), "'er'")):
        with pytest.raises(BadInput, match=message):
            results.predictor(*arguments)


def test_the_report_is_written_from_python(tmp_path, monkeypatch):
    monkeypatch.setattr("orchestrator.reporting.figures.pdf", lambda chart: b"")
    results = Results.open(OLD / "sweep")
    assert results.report(tmp_path, metrics=["tail"]) == str(tmp_path / "report.html")
    assert "| Method | Tail |" in (tmp_path / "table.md").read_text()
    with pytest.raises(BadInput, match="Did you mean 'metrics'"):
        results.report(tmp_path, metric="tail")
    with pytest.raises(BadInput, match="needs the folders"):
        Results.open()
    assert Results([]).finals.empty and not Results([]).complete
