"""Several methods in one space, and users' own methods and backbones."""

import csv
import runpy

import numpy as np
import pytest
from PIL import Image
from ray import tune

from algos import METHODS
from algos.testing import check_learner
from orchestrator import Final, LongTail, Space
from orchestrator.errors import BadInput
from orchestrator.runs.predictor import Predictor
from orchestrator.search.comparison import make_searches
from tests.support.commands import ROOT, Command, records
from tests.support.toy import Toy

TUTORIAL = ROOT / "docs/tutorial/replay_prior.py"


def searches(methods, overrides=None, quick=False, **fields):
    space = Space(method=methods, stream=LongTail("digits"), **{"samples": 3, **fields})
    return make_searches(space, overrides or {}, quick, samples=None)


def test_every_method_gets_its_usual_ranges_and_as_many_trials():
    found = searches(list(METHODS), params={"memory_size": 300}, overrides={"epochs": "2"})
    assert list(found) == list(METHODS)
    trials = {part: len(set(search.configs)) for part, search in found.items()}
    assert trials == dict.fromkeys(METHODS, 3) | {"simplecil": 1}
    configs = [vars(config) for search in found.values() for config in search.configs]
    usual = METHODS["delta"].Config.pairing
    for name, value in {"memory_size": 300, "epochs": 2, "pairing": usual}.items():
        assert {config[name] for config in configs if name in config} == {value}


def test_a_method_may_be_listed_twice_with_params_of_its_own():
    found = searches(["der", ("der", {"ced": True, "lr": 0.5})], params={"lr": 0.2})
    assert {part: (one.fixed["lr"], one.configs[0].ced) for part, one in found.items()} == {
        "der": (0.2, False),
        "der-2": (0.5, True),
    }


def test_classes_of_one_name_are_runs_of_their_own():
    first, second = (type("Mine", (Toy,), {}) for _ in range(2))
    found = searches([first, (first, {"lr": 1}), second, (second, {"lr": 1})])
    assert {part: one.method.__name__ for part, one in found.items()} == {
        "Mine": "Mine",
        "Mine-2": "Mine",
        "Mine-3": "Mine-3",
        "Mine-4": "Mine-3",
    }
    assert found["Mine"].method is first and issubclass(found["Mine-3"].method, second)


def test_a_table_runs_the_published_settings():
    found = searches(["er", "scr"], final=Final(best=None))
    assert [search.draws for search in found.values()] == [[{}], [{}]]


def test_final_settings_give_way_to_the_command_line_and_to_quick():
    final = Final(settings=[{"epochs": 170, "memory_size": size} for size in (10, 20)])
    found = searches(["lwf", "der"], final=final)
    assert found["lwf"].final_settings == [{"epochs": 170}] and found["der"].finals_per_stream == 2
    shortened = searches(["der"], {"memory_size": "5"}, quick=True, final=final)
    assert shortened["der"].final_settings == [{}]


@pytest.mark.parametrize(
    ("methods", "fields", "words"),
    [
        (["er", Toy], {}, "unequal numbers of trials: er 3, Toy 1"),
        (["er", "icarl"], {}, "er memory_size=2000; icarl memory_per_class=20"),
        (["er", ("scr", {"memory_size": 5})], {}, "share one memory budget"),
        (["er", "scr"], {"params": {"memory_size": tune.choice([5, 9])}, "samples": 9}, "budget"),
        (["er", "ER"], {}, "er and er-2 would make the same run"),
        (["er", "scr"], {"params": {"temprature": 1}}, "temperature"),
        (["er", ("scr", {"epochs": 1})], {}, "scr: .*epochs"),
        (["er", "scr"], {"final": Final(settings=[{"memory_size": 0}])}, "scr: memory_size must"),
        ([("er", "scr")], {}, r"\(method, params\) pair"),
        ([], {}, "from 1 to 100"),
        ([type("er", (Toy,), {})], {}, "another name"),
    ],
)
def test_unequal_terms_are_refused(methods, fields, words):
    with pytest.raises(BadInput, match=words):
        searches(methods, **fields)


def test_the_tutorial(tmp_path):
    check_learner(runpy.run_path(str(TUTORIAL))["ReplayPrior"])
    output = Command(tmp_path, "tune", "--space", TUTORIAL).finish()
    out = tmp_path / "runs/replay_prior-digits"
    trials, finals = records(out), records(out, "final")
    assert sorted(one["method"] for one in trials.values()) == ["ReplayPrior"] * 2 + ["er"] * 2
    for method in ("er", "ReplayPrior"):
        own = [one for one in trials.values() if one["method"] == method]
        best = max(one["mean_class_accuracy"] for one in own)
        winners = [one["config"] for one in own if one["mean_class_accuracy"] == best]
        runs = [one for one in finals.values() if one["method"] == method]
        assert sorted(one["seed"] for one in runs) == [0, 1]
        assert all(one["config"] in winners for one in runs)
    table = list(csv.DictReader((out / "final.csv").read_text().splitlines()))
    assert [(row["method"].split()[0], row["memory"], row["n"]) for row in table] == [
        ("er", "100 in all", "2"),
        ("ReplayPrior", "100 in all", "2"),
    ]
    assert output.count("Test accuracy on") == 1
    assert len((out / "trials.csv").read_text().splitlines()) == 1 + 4
    assert "is complete" in Command(tmp_path, "status", out).finish()
    again = Command(tmp_path, "tune", "--space", TUTORIAL).finish()
    assert "ReplayPrior: Resuming: 2 of 2" in again and "started" not in again

    record = next(one for one in finals.values() if one["method"] == "ReplayPrior")
    run, (stream,) = out / "final" / record["id"], (out / "streams").iterdir()
    arguments = ["--config", run, "--stream", stream, "--seed", record["seed"], "--out", "a/b/c"]
    Command(tmp_path, "run", *arguments, "--code", TUTORIAL).finish()
    assert records(tmp_path / "a", "b")["c"]["weights_sha256"] == record["weights_sha256"]

    Image.fromarray(np.zeros((8, 8), np.uint8)).save(image := tmp_path / "blank.png")
    assert Predictor(run, code=TUTORIAL)([image])[0] in "0123456789"
    with pytest.raises(BadInput, match=r"ReplayPrior is not built in.*--code"):
        Predictor(run)
    with pytest.raises(BadInput, match="compares several methods"):
        Predictor(out)
