import math
from dataclasses import replace

import pytest
import torch

from algos.learner import Task, TaskInfo
from algos.online.delta import Delta
from algos.parts.average import Averaged
from algos.parts.feeds import OnePass
from algos.parts.muon import Muon
from algos.presets import DELTA_PRINTED
from algos.randomness import Random
from tests.support.training import make_engine, readers, same, saved, train

pytestmark = pytest.mark.usefixtures("shallow_resnet")


def test_each_stream_image_is_trained_on_exactly_once_and_in_order():
    seen = []

    class Watched(Delta):
        def stage1(self, batch):
            seen.append(batch.images[: len(batch) // 2])
            return super().stage1(batch)

    data = readers()
    train(make_engine(Watched, pairing=0), data)
    stream = torch.cat([rows.fetch(torch.arange(len(rows))).images for rows in data])
    assert [len(images) for images in seen] == [4, 4, 1, 1, 4, 4]
    assert torch.equal(torch.cat(seen), stream / 255)


@pytest.mark.parametrize("features", ["fresh", "reused"])
def test_stage_two_moves_the_classifier_and_nothing_else(features):
    changed = []

    class Watched(Delta):
        def stage2(self, batch):
            self.before = saved(self.state_dict())
            return super().stage2(batch)

        def store(self, *arguments):
            now = self.state_dict()
            assert any("running_mean" in name for name in now)
            changed.append({name for name in now if not same(now[name], self.before[name])})
            super().store(*arguments)

    train(make_engine(Watched, stage2_features=features), readers())
    assert changed == [{"classifier.weight", "classifier.bias"}] * 6


@pytest.mark.parametrize(("pairing", "replayed"), [(0, 0), (1, 4), (3, 12), (10, 18)])
def test_pairing_sets_the_replay_and_the_prior_counts_the_joined_batch(pairing, replayed):
    data = readers()
    learner = train(make_engine(Delta, pairing=pairing), data)
    batch = learner.add_views(learner.pair(OnePass(data[2], 4), 0, Random(0)))
    assert len(batch) == 2 * (4 + replayed)
    assert batch.labels[: 4 + replayed].tolist() == batch.labels[4 + replayed :].tolist()
    assert batch.extra["counts"].tolist() == [batch.labels.tolist().count(c) for c in range(5)]


def test_the_task_prior_accumulates_and_restarts_with_each_task():
    learner = train(make_engine(Delta, prior="task", pairing=0, augment=False), readers())
    assert learner.task_counts.tolist() == [0, 0, 0, 5, 3]


def test_the_published_rate_does_not_blow_up_the_classifier():
    learner = train(
        make_engine(Delta, [[40, 24]], lr=0.1, batch_size=16, **DELTA_PRINTED), readers([[40, 24]])
    )
    assert learner.classifier.weight.abs().max() < math.exp(2)


def test_the_weight_average_is_a_mean_and_then_a_moving_one():
    network = torch.nn.Linear(1, 1, bias=False)
    averaged, seen = Averaged(network, decay=0.75), []
    for value in (4, 8, 0, 4, 12):
        torch.nn.init.constant_(network.weight, value)
        averaged.update(network)
        seen.append(averaged(torch.ones(1)).item())
    assert seen == pytest.approx([4, 6, 4, 4, 0.75 * 4 + 0.25 * 12])


def test_stage_one_has_both_losses_by_default():
    data = readers()
    learner = make_engine(Delta).learner
    learner.grow(TaskInfo(0, 0, 2))
    fit, _ = learner.phases(Task(TaskInfo(0, 0, 2), data[0]))
    batch = fit.prepare(fit.feed(0, Random(0)))
    assert set(learner.stage1(batch)) == {"contrastive", "classification"}
    learner.config = replace(learner.config, stage1_loss="contrastive")
    assert set(learner.stage1(batch)) == {"contrastive"}


def test_muon_steps_along_the_orthogonalised_gradient():
    torch.manual_seed(0)
    filters, bias = torch.zeros(4, 2, 3, 3, requires_grad=True), torch.zeros(2, requires_grad=True)
    filters.grad, bias.grad = torch.randn(4, 2, 3, 3), torch.tensor([5.0, -0.01])
    left, _, right = torch.linalg.svd(filters.grad.flatten(1), full_matrices=False)
    Muon([filters, bias], lr=0.1).step()
    along = left.T @ filters.detach().flatten(1) @ right.T / (-0.1 * 0.2 * 18**0.5)
    # The gradient's singular vectors, with every singular value near 1.
    assert (along - along.diag().diag()).abs().max() < 1e-4
    assert ((along.diag() - 1).abs() < 0.33).all()
    assert bias.tolist() == pytest.approx([-0.1, 0.1], rel=1e-4)


@pytest.mark.parametrize(
    ("settings", "passes"),
    [({}, [4, 4, 8, 4]), ({"stage1_passes": "one", "stage2_features": "fresh"}, [8, 8])],
)
def test_which_images_share_their_batch_statistics(settings, passes):
    engine, sizes = make_engine(Delta, [[2, 2]], readout="linear", **settings), []
    engine.learner.encoder.register_forward_hook(lambda _, given, __: sizes.append(len(given[0])))
    train(engine, readers([[2, 2]]))
    assert sizes == passes


def test_muon_steps_equal_shapes_together_as_it_would_each_alone():
    torch.manual_seed(0)
    together = [
        torch.randn(shape, requires_grad=True) for shape in [(4, 2, 3, 3)] * 2 + [(8, 2, 1, 1)]
    ]
    alone = [weight.detach().clone().requires_grad_() for weight in together]
    muons = [Muon(one, lr=0.1, weight_decay=0.01) for one in (together, *([one] for one in alone))]
    for scale in (1, 2):
        for index, (ours, theirs) in enumerate(zip(together, alone, strict=True)):
            ours.grad = torch.randn_like(ours) * scale * 10**index
            theirs.grad = ours.grad.clone()
        for muon in muons:
            muon.step()
    torch.testing.assert_close(together, alone, atol=1e-4, rtol=1e-4)


def test_muons_filter_decay_is_decoupled():
    filters, bias = torch.ones(2, 2, 1, 1, requires_grad=True), torch.ones(2, requires_grad=True)
    filters.grad, bias.grad = torch.zeros(2, 2, 1, 1), torch.zeros(2)
    Muon([filters, bias], lr=0.1, filter_decay=0.5).step()
    assert filters.flatten().tolist() == pytest.approx([0.95] * 4) and bias.tolist() == [1, 1]
