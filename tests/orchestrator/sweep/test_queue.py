"""Nothing is trained twice: common starts, --reuse, and what runs beside what. Also seeds."""

import statistics
from dataclasses import dataclass, replace

import pytest
from ray import tune

from algos import METHODS
from algos.acting import Later
from orchestrator import Asha, Final, LongTail, Published, Space
from orchestrator.errors import BadInput
from orchestrator.runs.pace import Pace, measure_pace
from orchestrator.search.comparison import make_searches
from orchestrator.store.metrics import measure
from orchestrator.store.parts import Part, ranked
from orchestrator.sweep import estimate
from orchestrator.sweep import sweep as sweep_module
from tests.support.commands import spied_steps
from tests.support.sweeps import finish, only, open_sweep, outcome, play_one
from tests.support.toy import Toy, ToyConfig


@dataclass(frozen=True, kw_only=True)
class ForkingConfig(ToyConfig):
    scale: Later[float] = 1.0


class Forking(Toy):
    Config = ForkingConfig

    def loss(self, task, batch):
        return {"ce": super().loss(task, batch)["ce"] * (self.config.scale if task else 1)}


def grid(*values):
    return tune.grid_search(list(values))


def toy(method=Forking, **fields):
    return Space(method=method, stream=LongTail("digits"), **{"tune_tasks": 2, **fields})


def test_followers_wait_for_their_start_while_others_run(digits, tmp_path):
    space = toy(params={"lr": grid(0.1, 0.2), "scale": grid(1, 2, 3), "spy": str(tmp_path)})
    sweep = open_sweep(tmp_path / "out", space, digits)
    first, second = sweep.take(), sweep.take()
    assert (first.settings["lr"], second.settings["lr"], sweep.take()) == (0.1, 0.2, None)
    next(play_one(sweep, first, digits))
    assert sweep.goes_on(first)
    assert [sweep.take().settings["lr"], sweep.take().settings["lr"], sweep.take()] == [
        0.1,
        0.1,
        None,
    ]

    def first_task_steps():
        return sum(task == 0 for _, task, _ in spied_steps(tmp_path))

    once = first_task_steps()
    finish(sweep := open_sweep(tmp_path / "out", space, digits), digits)
    assert [trial.record.shared_tasks for trial in only(sweep).trials] == [0, 1, 1, 0, 1, 1]
    later = replace(space, params=space.params | {"lr": 0.1, "scale": 4})
    finish(added := open_sweep(tmp_path / "out", later, digits), digits)
    assert first_task_steps() == 2 * once
    finish(alone := open_sweep(tmp_path / "alone", later, digits), digits)
    assert outcome(alone) == outcome(added) and not (tmp_path / "alone/starts").exists()


def test_a_follower_leads_when_its_leader_fails(digits, tmp_path):
    sweep = open_sweep(tmp_path, toy(params={"scale": grid(1, 2, 3)}), digits)
    sweep.fail(leader := sweep.take(), "lost")
    sweep.ended(leader)
    assert (sweep.take().settings, sweep.take()) == ({"scale": 2}, None)


def test_changed_code_shares_no_start(digits, tmp_path, monkeypatch):
    space = toy(params={"scale": grid(1, 2)})
    finish(open_sweep(tmp_path, space, digits), digits)
    monkeypatch.setattr(sweep_module, "source_hashes", lambda *_: {"toy": "edited"})
    finish(sweep := open_sweep(tmp_path, space, digits), digits)
    assert [trial.record.shared_tasks for trial in only(sweep).trials] == [0, 1]


def test_read_outs_train_once_and_leave_one_start(digits, tmp_path):
    params = {"readout": grid("linear", "lda"), "batch_size": 200, "replay_size": 2, "lr": 0.01}
    finish(sweep := open_sweep(tmp_path, toy("er", params=params), digits), digits)
    assert [trial.record.shared_tasks for trial in only(sweep).trials] == [0, 2]
    assert [file.name[-2:] for file in (tmp_path / "starts").iterdir()] == ["-1"]


def test_one_methods_finals_start_while_another_searches(digits, tmp_path):
    space = toy([Toy, Forking], params={"lr": 0.1}, final=Final(seeds=[1, 2]))
    sweep = open_sweep(tmp_path, space, digits)
    quick, slow = sweep.take(), sweep.take()
    list(play_one(sweep, quick, digits))
    assert [sweep.take().label, sweep.take().label] == ["Toy final 1", "Toy final 2"]
    assert sweep.take() is None and not slow.finished


def test_reuse_copies_finished_runs_and_leaves_their_source_alone(digits, anywhere, tmp_path):
    space, source = toy(Toy, params={"lr": grid(0.1, 0.2)}), tmp_path / "source"
    finish(earlier := open_sweep(source, space, digits), digits, finals=True)
    before = {file: file.stat().st_mtime_ns for file in source.rglob("*")}
    wider = replace(space, params={"lr": grid(0.1, 0.2, 1e-6)})
    sweep = open_sweep(anywhere, wider, digits, said := [], reuse=[source])
    assert finish(sweep, digits, finals=True) == 2 and only(sweep).complete
    assert said[0] == f"Runs taken from {source}: 2."
    assert (only(sweep).finals[0].location / "checkpoints").names()
    assert {file: file.stat().st_mtime_ns for file in source.rglob("*")} == before
    one_run = str(only(earlier).trials[0].location)
    assert finish(open_sweep(tmp_path / "b", space, digits, reuse=one_run), digits) == 2


def test_reuse_takes_no_run_of_other_code(digits, tmp_path, monkeypatch):
    finish(open_sweep(tmp_path / "a", toy(), digits), digits)
    monkeypatch.setattr(sweep_module, "source_hashes", lambda *_: {"toy": "edited"})
    sweep = open_sweep(tmp_path / "b", toy(), digits, said := [], reuse=tmp_path / "a")
    assert finish(sweep, digits) == 2 and "not taken" in said[0] and "code changed" in said[0]


@pytest.mark.parametrize(
    ("fields", "seeds"),
    [({}, [3, 3, 3]), ({"seeds_for_best": 2}, [3, 3, 1]), ({"prune": Asha()}, [3, 0, 0])],
)
def test_trials_are_ranked_on_their_mean_over_seeds(digits, tmp_path, fields, seeds):
    params = {"lr": grid(0.3, 1e-3, 1e-6)}
    space = toy(
        Toy, params=params, seeds=[4, 5, 6], tune_tasks=3, metric="incremental_accuracy", **fields
    )
    finish(sweep := open_sweep(tmp_path, space, digits), digits, finals=True)
    (part,) = Part.read(sweep.out)
    assert part.complete and [len(trial.seeds) for trial in part.trials] == seeds
    best = ranked(part.trials, space.metric)[0]
    assert [record.seed for record in best.seeds] == [4, 5, 6]
    scores = [record.incremental_accuracy for record in best.seeds]
    assert best.score(space.metric) == statistics.fmean(scores) and len(set(scores)) > 1
    assert [(one.settings, one.record.seed) for one in part.finals] == [
        (best.settings, n) for n in (4, 5, 6)
    ]
    assert not open_sweep(tmp_path, space, digits).unfinished


@pytest.mark.parametrize(("metric", "best"), [("head_accuracy", max), ("forgetting", min)])
def test_any_metric_ranks(digits, tmp_path, metric, best):
    space = toy(Toy, params={"lr": grid(0.3, 0.01, 1e-6)}, metric=metric, tune_tasks=3)
    finish(sweep := open_sweep(tmp_path, space, digits), digits)
    scores = {one.settings["lr"]: measure(one.record, metric) for one in only(sweep).trials}
    assert only(sweep).finals[0].settings["lr"] == best(scores, key=scores.get)
    assert len(set(scores.values())) > 1


def test_a_published_method_is_not_tuned_and_is_marked(digits, tmp_path):
    params = {"lr": tune.uniform(0.1, 0.2), "batch_size": 50}
    space = toy([Published(Toy), Forking], params=params, names={"Toy": "A toy"}, samples=3)
    held, tuned = open_sweep(tmp_path, space, digits).parts
    assert (held.summary.published, held.summary.title, held.trials) == (True, "A toy", [])
    assert [final.spec.chosen for final in held.finals] == [{"batch_size": 50}]
    assert (tuned.summary.published, len(tuned.trials)) == (False, 3)
    with pytest.raises(BadInput, match="must be a plain value"):
        open_sweep(tmp_path, toy([Published(Toy, params)]), digits)


def test_a_subclass_keeps_its_parents_ranges():
    found = make_searches(toy(["tae", type("Mine", (METHODS["tae"],), {})]), {}, False, None)
    assert found["Mine"].draws == found["tae"].draws and "p" in found["Mine"].domains


def test_a_dry_run_subtracts_what_is_done_or_shared(digits, tmp_path, monkeypatch):
    """Each step costs a minute, and nothing else costs anything."""
    free = {0: 0.0}
    monkeypatch.setattr(estimate, "measure_pace", lambda *_: Pace({0: 60}, free, free, free, False))
    monkeypatch.setattr(estimate, "duration_text", lambda seconds: f"{seconds // 60:.0f} steps")
    space = toy(params={"scale": grid(1, 2, 3), "batch_size": 1000})

    def cost(**options):
        sweep = open_sweep(tmp_path, space, digits, said := [], dry_run=True, **options)
        return " ".join([*said, *estimate.describe_cost(sweep, 0)])

    # Three trials of two tasks, the first of them once; then a final run of five.
    assert "Work: about 9 steps on 1 CPU core, after 2 steps saved" in cost()
    assert "Time: about 9 steps" in cost(max_concurrent=1) and not list(tmp_path.iterdir())
    sweep = open_sweep(tmp_path, space, digits)
    list(play_one(sweep, sweep.take(), digits))
    assert "Work: about 7 steps" in cost() and "1 are finished" in cost()
    monkeypatch.setattr(sweep_module, "source_hashes", lambda *_: {"toy": "edited"})
    assert "would be moved to set-aside/" in cost() and "Work: about 9 steps" in cost()
    assert not (tmp_path / "set-aside").exists()


@pytest.mark.parametrize("method", ["tae", "delta", "simplecil"])
def test_a_rehearsal_times_each_kind_of_work(digits, tmp_path, method, monkeypatch):
    monkeypatch.setattr("orchestrator.runs.pace.FIT_SECONDS", 0)
    sweep = open_sweep(
        tmp_path,
        toy(method, params={"backbone": "reduced_resnet18"}),
        digits,
        set={"input_size": 8},
    )
    spec = sweep.take().spec
    pace = measure_pace(spec, "cpu")
    assert (
        list(pace.scoring) == ([0] if method == "simplecil" else [0, 1, 4])
        and min(pace.seconds(spec) + pace.scoring_seconds(spec)) > 0
    )
    assert pace.checkpoint_bytes(spec, 5) > 4e6  # The backbone has 1.1 million weights.
