"""Resume, changes of mind, pruning and TPE: all that the driver decides from its files."""

import itertools
import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ray import tune

from orchestrator import Asha, Final, LongTail, Space
from orchestrator.reporting.terminal import closing_lines
from orchestrator.search.draws import Search
from orchestrator.search.pruning import review, rungs, should_prune, tasks_reached
from orchestrator.search.tpe import suggest
from orchestrator.store.parts import Part
from orchestrator.store.sweep_folder import DriverState
from orchestrator.streams.stream import Stream
from orchestrator.sweep import sweep as sweep_module
from tests.support.commands import spied_steps
from tests.support.properties import seeded
from tests.support.records import make_record
from tests.support.sweeps import (
    finish,
    only,
    open_sweep,
    outcome,
    play,
    play_one,
    start,
    trials_left,
)
from tests.support.toy import Toy

SPACE = Space(
    method=Toy, stream=LongTail("digits"), params={"lr": tune.loguniform(1e-3, 1)}, samples=2
)


def scored(*accuracies, status="running"):
    record = make_record([], status="running", tasks=10)
    record.accuracies, record.status = list(accuracies), status
    return record


def test_rungs_are_counted_in_tasks_and_spare_the_first_and_last():
    assert rungs(Asha(), 20) == [2, 6, 18]
    assert rungs(Asha(reduction=2), 8) == [2, 4]


@pytest.mark.parametrize(
    ("ours", "rivals", "metric", "pruned"),
    [
        ((0,), [(90, 90)], "final_accuracy", False),
        ((0, 0), [(90,)], "final_accuracy", False),
        ((90, 50), [(10, 60, 0)], "final_accuracy", True),
        ((90, 50), [(10, 60, 0)], "incremental_accuracy", False),
        ((0, 50), [(0, 50)], "final_accuracy", False),
        ((0, 50), [(0, 60), (0, 40), (0, 30)], "final_accuracy", False),
        ((0, 50), [(0, 60), (0, 55), (0, 30)], "final_accuracy", True),
        ((0, 0, 0), [(90, 90, 90)], "final_accuracy", False),
    ],
)
def test_one_in_three_goes_on(ours, rivals, metric, pruned):
    assert should_prune(Asha(), metric, scored(*ours), [scored(*one) for one in rivals]) == pruned


def test_a_trial_is_judged_only_beside_its_like():
    ours, ahead, alike = scored(0, 50), scored(0, 60), scored(0, 40)
    ahead.config["pairing"] = 10
    assert should_prune(Asha(), "final_accuracy", ours, [ahead, alike])
    assert not should_prune(Asha(within="pairing"), "final_accuracy", ours, [ahead, alike])
    assert str(Asha()) == "Asha(first_rung=2, reduction=3)"  # As stored sweeps have it.


@seeded
@given(st.lists(st.lists(st.integers(0, 9), min_size=9, max_size=9), min_size=1), st.integers(1, 3))
def test_a_replay_prunes_as_a_sweep_does(curves, leagues):
    asha, records = Asha(reduction=2, within="pairing"), []
    for index, curve in enumerate(curves):
        (record := scored()).config["pairing"] = index % leagues
        for score in curve:
            record.accuracies.append(score)
            if len(record.accuracies) < 9 and should_prune(asha, "final_accuracy", record, records):
                break
        records.append(record)
    replayed = tasks_reached(asha, curves, [one.config["pairing"] for one in records])
    assert replayed == [len(record.accuracies) for record in records]


def test_tpe_closes_in_on_an_optimum():
    params = {
        "lr": tune.loguniform(1e-4, 1),
        "batch_size": tune.randint(1, 9),
        "fault": tune.choice("ab"),
    }
    space = replace(SPACE, params=params, search="tpe", samples=40, metric="final_accuracy")
    search, history = Search(space, {}, False, None), []
    for _ in range(40):
        point = suggest(search, history)
        history.append((point, scored(-abs(point["lr"] ** 0.25 - 0.3), status="completed")))

    def near(points):
        return sum(0.002 < point["lr"] < 0.03 for point in points[20:])

    assert near([point for point, _ in history]) >= near(search.draws) + 5


@pytest.mark.parametrize(("kind", "wait"), [("random", False), ("tpe", False), ("random", True)])
def test_an_interrupted_sweep_draws_and_prunes_as_an_unbroken_one(digits, tmp_path, kind, wait):
    space = replace(SPACE, search=kind, samples=8, prune=Asha(reduction=2, wait=wait))
    unbroken = open_sweep(tmp_path / "unbroken", space, digits)
    finish(unbroken, digits)
    for launch in itertools.count():
        broken = open_sweep(tmp_path / "broken", space, digits)
        if not trials_left(broken):
            break
        list(itertools.islice(play(broken, digits), 1 + launch % 2))
    assert outcome(broken) == outcome(unbroken) and launch > 10
    assert {trial.record.status for trial in only(broken).trials} == {"completed", "pruned"}
    assert only(broken).finals[0].id == only(unbroken).finals[0].id
    assert (
        [trial.settings for trial in only(broken).trials] == broken.request.searches[""].draws
    ) == (kind == "random")


@pytest.mark.parametrize("kind", ["random", "tpe"])
def test_raising_samples_adds_trials_and_keeps_the_rest(digits, tmp_path, kind):
    space = replace(SPACE, search=kind)
    assert finish(open_sweep(tmp_path, space, digits), digits) == 10
    assert finish(open_sweep(tmp_path, replace(space, samples=3), digits), digits) == 5
    assert finish(open_sweep(tmp_path, space, digits), digits) == 0


def test_an_edited_space_reuses_what_is_identical_and_says_what_differs(digits, tmp_path):
    def grid(*rates):
        return replace(SPACE, params={"lr": tune.grid_search(list(rates))})

    finish(open_sweep(tmp_path, grid(0.1, 0.2), digits), digits)
    sweep = open_sweep(tmp_path, grid(0.2, 0.3), digits, said=(said := []))
    assert finish(sweep, digits) == 5
    assert [trial.record.config["lr"] for trial in only(sweep).trials] == [0.2, 0.3]
    assert "lr was each of 0.1, 0.2 and is now each of 0.2, 0.3" in said[0]
    assert "no longer in the sweep (their files stay): 1" in said[1]


def test_a_table_scores_every_setting_and_searches_nothing(digits, tmp_path):
    sweep = open_sweep(tmp_path, replace(SPACE, final=Final(best=None, seeds=[3, 4])), digits)
    assert (only(sweep).trials, trials_left(sweep)) == ([], 0)
    assert [
        (final.settings, final.spec.seed, final.spec.split) for final in only(sweep).finals
    ] == [(point, seed, "test") for point in sweep.request.searches[""].draws for seed in (3, 4)]


def test_other_data_shares_no_trial(digits, tmp_path):
    finish(open_sweep(tmp_path, SPACE, digits), digits)
    other = Stream(digits.location, replace(digits.manifest, fingerprint="other"))
    sweep = open_sweep(tmp_path, SPACE, other, said=(said := []))
    assert trials_left(sweep) == 2 and "fingerprint" in said[0]


def test_changed_code_starts_again_and_loses_nothing(digits, anywhere, monkeypatch):
    def launch(code, **options):
        monkeypatch.setattr(sweep_module, "source_hashes", lambda *_: {"toy": code})
        return open_sweep(str(anywhere), replace(SPACE, samples=1), digits, **options)

    finish(launch("a"), digits)
    edited = launch("b", said=(said := []))
    assert trials_left(edited) == 1 and "the code changed (toy)" in said[0]
    next(play(edited, digits))
    assert trials_left(launch("a")) == 0
    assert only(launch("b")).trials[0].record.accuracies == only(edited).trials[0].record.accuracies
    assert trials_left(launch("b", accept_changed_code=True)) == 0
    remembered = launch("b")
    assert trials_left(remembered) == 0 and "earlier code" in only(remembered).caveats()[0]
    assert trials_left(launch("c")) == 1


def test_a_verdict_binds_only_the_search_that_gave_it(digits, tmp_path):
    space = replace(SPACE, params={"lr": tune.grid_search([0.3, 1e-6])}, prune=Asha())
    finish(pruning := open_sweep(tmp_path, space, digits), digits)
    assert only(pruning).trials[1].record.status == "pruned"
    finish(plain := open_sweep(tmp_path, replace(space, prune=None), digits), digits)
    assert only(plain).trials[1].record.status == "completed"


CURVES = st.lists(st.lists(st.integers(0, 9), min_size=9, max_size=9), min_size=2)


def in_any_order(asha, curves, ends, data):
    """A trial diverges or fails once it has done as many tasks as its entry in `ends`."""
    records = [replace(scored(), id=str(index), tasks=9) for index in range(len(curves))]
    for index, record in enumerate(records):
        record.config = {"pairing": index % 2}
    while running := [index for index, one in enumerate(records) if one.status == "running"]:
        record = records[index := data.draw(st.sampled_from(running))]
        done = len(record.accuracies)
        if done == ends[index]:
            record.status = ("diverged", "failed")[index % 2]
        elif done == 9:
            record.status = "completed"
        else:
            record.accuracies.append(curves[index][done])
            if should_prune(asha, "final_accuracy", record, records):
                record.status = "pruned"
        for pruned, verdict in list(review(asha, "final_accuracy", records)):
            pruned.status = "running" if verdict == "void" else "pruned"
    return records


@seeded
@given(CURVES, st.booleans(), st.data())
def test_a_sound_trial_completes_whatever_the_others_do(curves, wait, data):
    ends = [data.draw(st.integers(1, 12)) for _ in curves[1:]] + [None]
    records = in_any_order(Asha(reduction=2, wait=wait), curves, ends, data)
    assert "completed" in {record.status for record in records}


@seeded
@given(CURVES, st.data())
def test_waiting_trials_get_as_far_in_any_order(curves, data):
    asha = Asha(reduction=2, within="pairing", wait=True)
    records = in_any_order(asha, curves, [None] * len(curves), data)
    replayed = tasks_reached(asha, curves, [one.config["pairing"] for one in records])
    assert [len(record.accuracies) for record in records] == replayed


def test_only_the_best_at_each_rung_go_on_from_waiting():
    curves = [[0, 1, 9, 9, 9], [0, 5, 0, 2, 0], [0, 5, 0, 3, 0], [0, 7, 0, 1, 0], [0, 5, 9, 9, 9]]
    assert tasks_reached(Asha(reduction=2, wait=True), curves, [()] * 5) == [2, 5, 5, 4, 2]


def test_a_waiting_trial_trains_no_task_twice_and_more_samples_keep_its_weights(digits, tmp_path):
    params = SPACE.params | {"spy": str(tmp_path)}
    space = replace(SPACE, params=params, samples=4, prune=Asha(reduction=4, wait=True))
    finish(sweep := open_sweep(tmp_path / "a", space, digits), digits)
    trials = only(sweep).trials
    assert sorted(len(trial.record.accuracies) for trial in trials) == [2, 2, 2, 5]
    assert len(spied_steps(tmp_path)) == sum(trial.record.steps for trial in trials)
    assert not list(tmp_path.glob("a/trials/*/checkpoints/*"))
    finish(more := open_sweep(tmp_path / "a", replace(space, samples=9), digits), digits)
    finish(fresh := open_sweep(tmp_path / "b", replace(space, samples=9), digits), digits)
    best = [one for one in outcome(fresh) if one[1] == "completed"]
    assert len(best) == 3 and all(one in outcome(more) for one in best)


@pytest.mark.parametrize(("fault", "relaunch"), [("nan", False), ("raise", True)])
def test_those_whom_a_leader_displaced_go_on_when_it_falls(digits, tmp_path, fault, relaunch):
    variants = [{"lr": 0.3, "fault": fault, "faulty_task": 3}, {"lr": 1e-6}]
    space = replace(SPACE, params={}, variants=variants, prune=Asha())
    sweep = open_sweep(tmp_path, space, digits, said=(said := []))

    def advance(trial, tasks):
        run = start(sweep, trial, digits)
        for _ in range(tasks):
            run.advance()
        trial.refresh()

    leader, other = sweep.take(), sweep.take()
    advance(leader, 2)
    advance(other, 2)
    assert not sweep.goes_on(other)
    sweep.ended(other)
    assert sweep.take() is None
    advance(leader, 2)
    if relaunch:
        sweep = open_sweep(tmp_path, space, digits, said=said)
    else:
        sweep.ended(leader)
        assert [*sweep.queue] == [other]
    assert "trial 2 goes on" in said[0]
    finish(sweep, digits)
    assert [trial.record.status for trial in only(sweep).trials][1] == "completed"
    assert only(sweep).finals[0].spec.config.lr == 1e-6
    assert "after 2 tasks" in (other.location / "log.txt").read().decode()


BACKBONES = """
from algos.parts.backbones import register_backbone

@register_backbone
def first(image_size): return 1

@register_backbone
def second(image_size): return 2
"""


def test_a_run_depends_on_its_own_backbone_alone(digits, tmp_path, own_code):
    def launch(*names, text=BACKBONES, **options):
        space = own_code.load("Toy", text, f"params={{'backbone': dict(grid_search={[*names]})}}")
        sweep = open_sweep(tmp_path / "out", replace(space, tune_tasks=1), digits, **options)
        again = [trial.settings["backbone"] for trial in only(sweep).trials if not trial.finished]
        finish(sweep, digits)
        return again, only(sweep).caveats()

    launch("resnet32")
    assert launch("resnet32", "first") == (["first"], [])
    assert launch("resnet32", "first", "second") == (["second"], [])
    edited = BACKBONES.replace("return 2", "return 3")
    assert launch("resnet32", "first", "second", text=edited) == (["second"], [])
    assert launch("second") == ([], [])
    again, (caveat,) = launch("second", text=BACKBONES.replace("2", "4"), accept_changed_code=True)
    assert not again and "earlier code" in caveat


def test_a_sweep_from_before_the_default_metric_keeps_its_draws_and_verdicts(digits, tmp_path):
    space = replace(SPACE, search="tpe", samples=7, prune=Asha(), tune_tasks=3)
    finish(old := open_sweep(tmp_path, replace(space, metric="final_accuracy"), digits), digits)
    summary = json.loads((tmp_path / "sweep.json").read_text())
    del summary["backbone_code"]
    (tmp_path / "sweep.json").write_text(json.dumps(summary))
    for _ in range(2):
        assert outcome(open_sweep(tmp_path, space, digits)) == outcome(old)
    assert "pruned" in {trial.record.status for trial in only(old).trials}


def test_a_trial_is_waiting_until_its_own_rivals_have_come_to_its_rung(digits, tmp_path):
    params = {"lr": tune.grid_search([0.01, 0.1]), "batch_size": tune.grid_search([8, 16])}
    space = replace(SPACE, params=params, prune=Asha(reduction=8, within="lr", wait=True))
    sweep, driver = open_sweep(tmp_path, space, digits), DriverState(token="")
    list(play_one(sweep, first := sweep.take(), digits))
    (stored,) = Part.read(sweep.out)
    assert first.record.status == "pruned"
    assert [stored.trials[0].state(one) for one in (driver, None)] == ["waiting", "unfinished"]
    open_sweep(tmp_path, space, digits, said := [])
    assert "Resuming: 0 of 4 trials are finished." in said
    list(play_one(sweep, second := sweep.take(), digits))
    assert second.settings["lr"] == first.settings["lr"]
    assert [row.state(driver) for row in only(sweep).trials].count("pruned") == 1


def test_a_search_can_leave_the_test_split_unseen_and_score_its_winner_later(digits, tmp_path):
    searching = open_sweep(tmp_path, replace(SPACE, final=Final(best=0)), digits)
    assert not only(searching).complete
    assert finish(searching, digits, finals=True) == 2 * 5
    (part,) = Part.read(searching.out)
    assert part.complete and not (tmp_path / "final").exists()
    assert closing_lines([part])[0].startswith("Best settings (trial")
    assert finish(scoring := open_sweep(tmp_path, SPACE, digits), digits, finals=True) == 5
    assert only(scoring).complete
