"""What every method must do, and what `check_learner` tells the author of one that does not."""

import random

import numpy as np
import pytest
import torch

from algos import METHODS
from algos.learner import Do
from algos.parts.heads import MemoryReadout
from algos.parts.memory import Exemplars
from algos.testing import LearnerFault, check_learner
from tests.support.toy import Toy
from tests.support.training import make_engine, readers, train
from tests.support.variants import VARIANTS

pytestmark = pytest.mark.usefixtures("shallow_resnet")
CED = [(name, {"ced": True}) for name in ("lwf", "icarl", "der", "foster")]
EVERY = [*((name, {}) for name in METHODS), *CED]
HERDING = [name for name, method in METHODS.items() if hasattr(method.Config, "memory_per_class")]


@pytest.mark.parametrize(
    ("name", "settings"), [*VARIANTS.values(), ("ltcil", {})], ids=[*VARIANTS, "ltcil-skipping"]
)
def test_every_method_passes_check_learner(name, settings, request):
    if name not in ("delta", "memo") and (name, settings) != ("tae", {}):  # Those have shortcuts.
        request.getfixturevalue("one_stage")
    check_learner(METHODS[name], **settings)


@pytest.mark.parametrize(("name", "settings"), EVERY, ids=str)
@pytest.mark.parametrize("memory_size", [3, 14])
def test_uneven_tasks_and_a_memory_too_small_for_every_class(name, settings, memory_size):
    tasks = [[6, 1, 1, 1], [1, 1, 3, 1, 1], [1, 1, 1, 1, 1]]
    settings = settings | ({"too_few": 0} if name == "ltcil" else {})
    engine, data = (
        make_engine(METHODS[name], tasks, memory_size=memory_size, **settings),
        readers(tasks),
    )
    learner = train(engine, data)  # The engine raises on a loss that is not finite.
    scores = learner(data[0].fetch(torch.arange(9)).images)
    assert scores.shape == (9, 14) and not scores.isnan().any()
    stored = learner.memory.labels.tolist() if hasattr(learner, "memory") else []
    assert len(stored) <= memory_size or name == "joint"
    by_means = isinstance(getattr(learner, "readout", None), MemoryReadout)
    scored = scores.isfinite().all(0).nonzero()[:, 0].tolist()
    assert scored == (sorted(set(stored)) if by_means else list(range(14)))


@pytest.mark.parametrize("name", HERDING)
def test_herding_stops_when_a_class_runs_out(name):
    tasks = [[30, 5, 1]]
    engine = make_engine(METHODS[name], tasks, batch_size=36, first_epochs=1)
    memory = train(engine, readers(tasks)).memory
    assert isinstance(memory, Exemplars) and memory.labels.bincount().tolist() == [20, 5, 1]
    assert len(memory.pixels[: len(memory)].unique(dim=0)) == 26


@pytest.mark.usefixtures("one_stage")
@pytest.mark.parametrize(("name", "settings"), CED, ids=str)
def test_ced_changes_later_tasks_only(name, settings):
    def scores(tasks, **settings):
        data = readers()
        learner = train(make_engine(METHODS[name], **settings), data[:tasks])
        return learner(data[0].fetch(torch.arange(4)).images)

    assert torch.equal(scores(1), scores(1, ced=True))
    for gamma in ("gamma2", "gamma3"):
        assert not torch.equal(scores(3, ced=True), scores(3, ced=True, **{gamma: 5.0}))


class Forgetful(Toy):
    def __init__(self, config, image_size):
        super().__init__(config, image_size)
        self.seen = 0

    def loss(self, task, batch):
        self.seen += 1
        return {"ce": super().loss(task, batch)["ce"] / self.seen}


class NumPyRandom(Toy):
    def loss(self, task, batch):
        return {"ce": super().loss(task, batch)["ce"] * np.random.rand()}


class PythonRandom(Toy):
    def loss(self, task, batch):
        return {"ce": super().loss(task, batch)["ce"] * random.random()}


class Unseeded(Toy):
    def loss(self, task, batch):
        return {"ce": super().loss(task, batch)["ce"] * np.random.default_rng().random()}


class TooWide(Toy):
    def grow(self, info):
        self.head.grow(100, 3 * self.image_size**2)


class LateBuffer(Toy):
    def phases(self, task):
        late = Do("late", lambda task, _: self.register_buffer("mean", torch.zeros(3)))
        return [*super().phases(task), late]


class Meddling(Toy):
    def phases(self, task):
        self.head.bias.data += 1
        return super().phases(task)


class Pickled(Toy):
    def get_extra_state(self):
        return np.zeros(2)


@pytest.mark.parametrize(
    ("method", "words"),
    [
        (Forgetful, "What a checkpoint loses: seen"),
        (NumPyRandom, "NumPy's global generator"),
        (PythonRandom, "Python's global generator"),
        (Unseeded, "Two runs with one seed"),
        (TooWide, r"\[3, 2\] after task 1, but the shape is \[3, 100\]"),
        (LateBuffer, r"(?s)in __init__\(\) or grow\(\).*mean"),
        (Meddling, r"phases\(\) changes head.bias"),
        (Pickled, "could not be loaded safely"),
    ],
)
def test_check_learner_names_the_fault(method, words):
    with pytest.raises(LearnerFault, match=words):
        check_learner(method)
