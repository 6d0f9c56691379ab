"""What becomes of steps that cannot be captured, and of graphs that are no longer needed."""

import gc
from dataclasses import replace

import pytest
import torch

from algos import METHODS
from algos.parts.views import VIEWS
from tests.support.toy import Toy
from tests.support.training import make_engine, readers, safe_points, same, saved, train

# Both tasks have whole batches and a short one, and each shape comes twice.
TASKS = [[9, 5], [13, 1]]


def trained(method, **settings):
    engine, notes = make_engine(method, TASKS, "cuda", precision="fp32", **settings), []
    engine._note = notes.append
    return train(engine, readers(TASKS, "cuda")).state_dict(), notes


class Static(Toy):
    """It has dropout."""

    STATIC_LOSSES = True


class Counting(Static):
    passes = 0

    def loss(self, task, batch):
        self.passes += 1
        return {"ce": super().loss(task, batch)["ce"] * self.passes}


class Reading(Static):
    def loss(self, task, batch):
        return {"ce": super().loss(task, batch)["ce"] / (1 + batch.labels.max().item())}


class Drawing(Static):
    def loss(self, task, batch):
        return {"ce": super().loss(task, batch)["ce"] * torch.rand(()).item()}


class Annotating(Static):
    def phases(self, task):
        (fit,) = super().phases(task)
        return [
            replace(fit, prepare=lambda one: replace(one, extra={"n": 1}), capture_prepare=False)
        ]


class Unusual(Static):
    def phases(self, task):
        (fit,) = super().phases(task)
        return [replace(fit, updates=[replace(fit.updates[0], optimizer=torch.optim.Adagrad)])]


@pytest.mark.parametrize("deterministic", [True, False])
def test_replays_draw_dropout_as_eager_steps_do(deterministic, replays):
    weights, notes = trained(Static, deterministic=deterministic)
    assert replays and notes == []
    torch.testing.assert_close(weights, trained(Static, cuda_graphs=False)[0])


def test_curves_from_graphs_are_those_of_eager_steps(replays):
    class Logging(Static):
        def loss(self, task, batch):
            if len(batch) == 4:  # Only one of the two graphs has it.
                self.log("labels", batch.labels)
            self.log("images", len(batch))
            return super().loss(task, batch)

    def points(**settings):
        engine = make_engine(Logging, TASKS, "cuda", precision="fp32", **settings)
        list(engine.train_task(readers(TASKS, "cuda")[0]))
        return engine.curves.points()

    found = points()
    assert replays and found == points(cuda_graphs=False)
    assert [step for step, name, _ in found if name == "labels"] == [1, 2, 3, 5, 6, 7]


@pytest.mark.parametrize("deterministic", [True, False])
def test_a_replay_that_differs_is_not_used(deterministic, replays):
    _, notes = trained(Counting, deterministic=deterministic)
    assert "differed from the eager step" in notes[0]
    assert len(replays) == 4 or not deterministic  # The check of two shapes, in two tasks.


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        (Reading, "synchronizing"),
        (Drawing, "random numbers on the host"),
        (Unusual, "optimiser"),
        (Annotating, "more than tensors"),
    ],
)
def test_what_cannot_be_captured_runs_eagerly_and_says_why(method, cause, replays):
    weights, notes = trained(method)
    assert not replays and cause in notes[0]
    assert same(weights, trained(method, cuda_graphs=False)[0])


def test_nothing_is_captured_unless_method_and_config_allow_it(replays):
    assert trained(Toy)[1] == trained(Static, cuda_graphs=False)[1] == replays == []


@pytest.mark.parametrize("name", ["delta", "er", "finetune"])
def test_a_users_view_draws_anew_in_each_step_beside_the_graph(name, replays, monkeypatch):
    monkeypatch.setitem(VIEWS, "dim", lambda images: images * torch.rand(()).item())
    weights, notes = trained(METHODS[name], view="dim", memory_size=4)
    assert replays and notes == []
    assert same(weights, trained(METHODS[name], view="dim", memory_size=4, cuda_graphs=False)[0])


def test_a_phases_graphs_go_with_it_without_a_collection(replays):
    gc.collect()
    gc.disable()
    try:
        trained(Static)
        assert replays and not any(type(one) is torch.cuda.CUDAGraph for one in gc.get_objects())
    finally:
        gc.enable()


@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
@pytest.mark.parametrize("optimizer", ["sgd", "muon"])
def test_a_run_moves_between_devices_in_mid_task(first, second, optimizer):
    settings = {"precision": "fp32", "lr": 1e-4, "optimizer": optimizer, "weight_average": 0.5}
    start, end = (
        make_engine(METHODS["finetune"], TASKS, one, **settings) for one in (first, second)
    )
    points = safe_points(start, readers(TASKS, first))
    next(cursor for cursor in points if (cursor.task, cursor.step) == (1, 3))
    end.load_state_dict(saved(start.state_dict()))
    list(points)
    ours, theirs = train(end, readers(TASKS, second)), start.learner
    torch.testing.assert_close(
        saved(ours.state_dict()), saved(theirs.state_dict()), atol=2e-3, rtol=2e-3
    )
