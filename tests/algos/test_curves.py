"""What the engine records of training, and what it says of a run that diverges."""

import itertools
import statistics
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from algos import METHODS, curves
from algos.curves import Curves
from algos.engine import Diverged
from algos.learner import Do
from tests.support.properties import seeded
from tests.support.toy import Toy
from tests.support.training import make_engine, readers, saved, train


def first_task(method, **settings):
    engine, found = make_engine(method, **settings), {}
    list(engine.train_task(readers()[0]))
    for step, name, value in engine.curves.points():
        found.setdefault(name, {})[step] = value
    return found


@seeded
@given(st.integers(1, 320), st.integers(1, 4), st.sets(st.integers(1, 320), max_size=4))
def test_points_are_few_and_are_means_wherever_the_run_was_stopped(steps, gap, stops):
    recorded = Curves(torch.device("cpu"))
    for step in range(1, steps + 1):
        recorded.write(("always",), torch.tensor(step))
        if step % gap == 0:
            recorded.write(("sometimes",), step)
        recorded.end_step(step, step, steps, {})
        if step in stops:
            state, recorded = saved(recorded.state_dict()), Curves(torch.device("cpu"))
            recorded.load_state_dict(state)
    ends = [step for step, name, _ in recorded.points() if name == "always"]
    assert ends[-1] == steps and min(steps, 25) <= len(ends) <= curves.POINTS_A_FIT
    assert recorded.points() == [
        (end, name, statistics.fmean(taken))
        for start, end in itertools.pairwise([0, *ends])
        for name, every in (("always", 1), ("sometimes", gap))
        if (taken := [step for step in range(start + 1, end + 1) if step % every == 0])
    ]


def test_a_task_of_many_phases_and_names_stays_bounded(monkeypatch):
    monkeypatch.setattr(curves, "POINTS_A_TASK", 10)

    class Busy(Toy):
        def phases(self, task):
            flood = Do("flood", lambda *_: [self.log(f"n{index}", 1) for index in range(300)])
            return [*super().phases(task) * 5, flood]

    found = first_task(Busy)
    assert 5 <= len(found["loss/ce"]) <= 10 and max(found["loss/ce"]) == 30
    assert len(found) == 2 + curves.MOST_NAMES


def test_terms_rates_and_logged_values_are_those_of_the_steps():
    losses = []

    class Logging(Toy):
        def phases(self, task):
            (fit,) = super().phases(task)
            update = replace(fit.updates[0], rate=lambda step: 0.01 / (1 + step))
            fit = replace(fit, updates=[update], after_step=lambda step, _: self.log("at", step))
            return [fit, Do("count", lambda task, _: self.log("images", len(task.data)))]

        def loss(self, task, batch):
            losses.append(super().loss(task, batch)["ce"])
            self.log("pair", torch.tensor([1, 2]))
            return {"ce": losses[-1], "half": losses[-1] / 2}

    found, steps = first_task(Logging), range(1, 7)
    assert found == {
        "loss/ce": {step: losses[step - 1].item() for step in steps},
        "loss/half": {step: losses[step - 1].item() / 2 for step in steps},
        "lr": {step: 0.01 / step for step in steps},
        "pair": dict.fromkeys(steps, 1.5),
        "at": {step: step - 1 for step in steps},
        "images": {6: 9},
    }


@pytest.mark.usefixtures("shallow_resnet")
def test_each_update_and_group_has_its_own_curves():
    stage1 = {"loss/contrastive", "loss/classification", "lr"}
    assert set(first_task(METHODS["delta"])) == stage1 | {
        "loss/stage 2/classification",
        "lr/stage 2",
    }
    assert set(first_task(METHODS["ltcil"])) == {"loss/ce", "lr", "lr/group 2"}


def test_terms_with_a_value_for_each_image_are_summed():
    class Unreduced(Toy):
        def loss(self, task, batch):
            return {"each": 0 * self(batch.images)[:, 0] + 2}

    assert list(first_task(Unreduced)["loss/each"].values()) == [8, 8, 2] * 2


def diverging(term):
    class Diverging(Toy):
        steps = 0

        def loss(self, task, batch):
            self.steps += 1
            return super().loss(task, batch) | {"mine": term(self.steps, self.head.bias.sum())}

    with pytest.raises(Diverged) as raised:
        train(make_engine(Diverging), readers())
    return str(raised.value)


def test_divergence_names_the_term_that_went_first_with_its_last_values():
    """The other term follows it a step later, long before the engine looks."""
    message = diverging(lambda step, weight: (0 * weight + step) * (torch.inf if step == 4 else 1))
    assert message == (
        "the loss is not finite at step 4 of 'toy' in task 1: loss/mine (1, 2, 3, inf) went first"
    )


def test_of_terms_that_go_together_the_largest_comes_first():
    message = diverging(lambda step, weight: 100 + (0 * weight + (step != 2)).sqrt())
    assert "step 3 " in message
    assert "loss/mine (101, 100, nan) went first, in one step with loss/ce (" in message


def test_a_weight_that_goes_in_the_last_step_is_named():
    message = diverging(lambda step, weight: (0 * weight + (step != 6)).sqrt())
    assert message.startswith("the weight head.bias is not finite by step 6")
