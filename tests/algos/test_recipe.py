"""The shared settings act on every method that has them."""

from dataclasses import fields

import pytest
import torch
from torch.testing import assert_close

from algos import METHODS
from algos.config import Drops, OfflineRecipe, Recipe
from algos.parts.backbones import BACKBONES, ResNet
from algos.parts.feeds import Epochs
from algos.parts.recipe import schedule
from orchestrator.errors import BadInput
from orchestrator.runs.settings import make_config
from tests.support.training import make_engine, readers, safe_points, train

TASKS = [[5, 3], [4, 2]]
CHANGES = [
    {"optimizer": "adamw", "weight_decay": 0.1},
    {"optimizer": "muon"},
    {"view": "strong"},
    {"cutmix": 1.0},
    {"label_smoothing": 0.3},
    {"logit_adjustment": 2.0},
    {"weight_average": 0.9},
    {"test_flip": True},
    {"readout": "lda"},
    {"schedule": "linear"},
    {"schedule": "steps", "milestones": (0.0,)},
    {"warmup_steps": 5},
    {"input_size": 12},
]


@pytest.fixture(autouse=True)
def tiny_backbones(monkeypatch):
    for name in ("resnet32", "reduced_resnet18"):
        monkeypatch.setitem(BACKBONES, name, lambda _: ResNet((8, 16), 1, False, False))


def scores(method, **settings):
    data, more = readers(TASKS), {"too_few": 0} if method is METHODS["ltcil"] else {}
    engine = make_engine(method, TASKS, precision="fp32", lr=2e-3, **settings, **more)
    train(engine, data)
    return engine.scores(data[0].fetch(torch.arange(4)).images)


@pytest.mark.parametrize(
    "name", [name for name, one in METHODS.items() if issubclass(one.Config, Recipe)]
)
@pytest.mark.usefixtures("one_stage")
def test_no_setting_that_a_method_accepts_is_ignored(name):
    method = METHODS[name]
    usual, known = scores(method), {field.name for field in fields(method.Config)}
    for change in CHANGES:
        if known >= change.keys() and ("readout" not in change or method.Config().keeps_images()):
            changed = scores(method, **change)
            assert not torch.equal(changed, usual) and not changed.isnan().any(), change


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({"schedule": "linear"}, [8, 7, 6, 5, 4, 3, 2, 1]),
        ({"schedule": "linear", "warmup_steps": 4}, [2, 3.5, 4.5, 5, 4, 3, 2, 1]),
        ({"schedule": "cosine"}, [8, 8, 4 + 8**0.5, 4 + 8**0.5, 4, 4, 4 - 8**0.5, 4 - 8**0.5]),
        ({}, [8] * 6 + [0.8] * 2),
        ({"milestones": (0.25, 0.5)}, [8, 8, 0.8, 0.8] + [0.08] * 4),
        ({"milestones": ()}, [8] * 8),
    ],
)
def test_schedules(settings, rates):
    rate = schedule(OfflineRecipe(**settings), Epochs(readers([[8]])[0], 4, 4), 8, Drops((3,), 4))
    assert list(map(rate, range(8))) == pytest.approx(rates)


def test_an_offline_phase_ends_on_the_average_of_its_steps():
    def weights(**settings):
        engine = make_engine(METHODS["finetune"], [[5, 3]], precision="fp32", **settings)
        stem = engine.learner.network.backbone.stem[0]
        return [
            torch.cat([stem.conv.weight.detach().flatten(), stem.norm.running_var])
            for _ in safe_points(engine, readers([[5, 3]]))
        ]

    _, first, second, third, fourth, *_ = weights()
    assert_close(
        weights(weight_average=0.6)[-1], 0.4 * fourth + 0.6 * (0.4 * third + 0.3 * (first + second))
    )


def test_the_flip_makes_scores_symmetric():
    data = readers(TASKS)
    learner = train(make_engine(METHODS["der"], TASKS, test_flip=True, precision="fp32"), data)
    images = data[0].fetch(torch.arange(4)).images
    assert_close(learner(images), (learner.logits(images) + learner.logits(images.flip(3))) / 2)


@pytest.mark.parametrize("typed", ["0.5,0.75", "(0.5, 0.75)", "[.5,.75,]", [0.5, 0.75]])
def test_milestones_as_users_type_them(typed):
    assert make_config(METHODS["tae"], {"milestones": typed}).milestones == (0.5, 0.75)


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("lwf", {"readout": "lda"}, "none are kept"),
        ("delta", {"memory_size": 0}, "set readout=linear"),
        ("tae", {"filter_decay": 0.1}, "needs optimizer=muon"),
        ("foster", {"milestones": "0.5"}, "need schedule=steps"),
        ("tae", {"milestones": "80,120"}, "at most 1, not 80"),
        ("scr", {"label_smoothing": 0.1}, "label_smoothing"),
        ("er", {"view": "strng"}, "strong"),
    ],
)
def test_settings_without_a_meaning_are_refused(name, settings, words):
    with pytest.raises(BadInput, match=words):
        make_config(METHODS[name], settings)
