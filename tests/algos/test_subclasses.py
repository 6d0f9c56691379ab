"""Changing one thing in a built-in method."""

import ast
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch

from algos import METHODS
from algos.learner import Fit, Task, TaskInfo
from algos.testing import LearnerFault, check_learner
from tests.support.toy import Toy
from tests.support.training import make_engine, readers, same, train
from tests.support.variants import VARIANTS

pytestmark = pytest.mark.usefixtures("one_stage")
DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_loss_is_a_method(variant):
    name, settings = VARIANTS[variant]
    learner = make_engine(METHODS[name], **settings).learner
    for info, rows in zip((TaskInfo(0, 0, 2), TaskInfo(1, 2, 1)), readers(), strict=False):
        learner.grow(info)
        learner.sizes = [7, 2]  # DGR's, as the first task would leave them.
        for fit in (one for one in learner.phases(Task(info, rows)) if isinstance(one, Fit)):
            for update in fit.updates:
                loss = update.loss.func if isinstance(update.loss, partial) else update.loss
                assert loss == getattr(learner, loss.__name__)


def test_the_tutorial_changes_taes_loss_in_ten_lines():
    source = (DOCS / "tutorial" / "even_tae.py").read_text()
    classes = source[source.index("@dataclass") : source.index("space =")].strip()
    assert len([line for line in classes.splitlines() if line]) == 10
    assert classes in (DOCS / "own-method.md").read_text()

    tree, names = ast.parse(source), {"__name__": __name__}
    tree.body = [node for node in tree.body if "Space" not in ast.unparse(node)]
    exec(compile(tree, "even_tae.py", "exec"), names)
    check_learner(even := names["EvenTaE"])
    tae, without, with_it = (
        train(make_engine(method, **settings), readers()[:2]).state_dict()
        for method, settings in ((METHODS["tae"], {}), (even, {"evenness": 0}), (even, {}))
    )
    assert same(without, tae) and not same(with_it, tae)


class Static(Toy):
    STATIC_LOSSES = True


class Scheduled(Static):
    """Its state is saved, and it trains well without graphs."""

    def __init__(self, config, image_size):
        super().__init__(config, image_size)
        self.register_buffer("scale", torch.ones(()))
        self.steps = 0

    def phases(self, task):
        return [replace(fit, after_step=self.tick) for fit in super().phases(task)]

    def tick(self, step, random):
        self.steps += 1

    def get_extra_state(self):
        return self.steps

    def set_extra_state(self, state):
        self.steps = state

    def loss(self, task, batch):
        return {"ce": self.scaled(super().loss(task, batch)["ce"])}


class Number(Scheduled):
    def scaled(self, loss):
        return loss / (1 + self.steps)


class Branch(Scheduled):
    def scaled(self, loss):
        return loss if self.steps % 2 else loss.square()


class Replaced(Scheduled):
    def scaled(self, loss):
        self.scale = self.scale * 0.9
        return loss * self.scale


class InPlace(Scheduled):
    def scaled(self, loss):
        return loss * self.scale.mul_(0.9)


class ReadBack(Scheduled):
    """It is never captured."""

    def scaled(self, loss):
        return loss / (1 + loss.item())


class Withdrawn(Number):
    STATIC_LOSSES = False


@pytest.mark.parametrize(
    ("method", "words"),
    [
        (Number, r"scaled\(\) at .*test_subclasses.py:\d+ reads 2 in one step and 3 in a later"),
        (Branch, "does not make the same calls in every step"),
        (Replaced, "reads a tensor that is replaced"),
    ],
)
def test_check_learner_catches_a_broken_promise(method, words):
    with pytest.raises(LearnerFault, match=f"inherited from Static, is True, but .*{words}"):
        check_learner(method)


@pytest.mark.parametrize("method", [InPlace, ReadBack, Withdrawn])
def test_check_learner_passes_what_trains_well_on_a_gpu(method):
    check_learner(method)


def test_a_built_in_methods_promise_is_tested_in_its_subclass():
    class Fading(METHODS["er"]):
        def loss(self, batch):
            return {"ce": sum(super().loss(batch).values()) / (1 + self.memory.offered)}

    with pytest.raises(LearnerFault, match="inherited from RecipeLearner"):
        check_learner(Fading)
