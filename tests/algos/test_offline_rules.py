"""Each offline baseline's own rule, against values worked out another way."""

import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from algos import METHODS
from algos.data import Joined
from algos.learner import Fit, Task, TaskInfo
from algos.offline.ltcil import ClassCycles, margin_ranking
from algos.parts.feeds import Epochs
from algos.randomness import Random
from tests.support.training import make_engine, readers, same, saved, train

pytestmark = pytest.mark.usefixtures("shallow_resnet")
TASKS, SECOND = [[7, 2], [6, 1, 1]], TaskInfo(1, 2, 3)


class Trained:
    """A learner after two tasks, what it was after one, and a batch of the second."""

    def __init__(self, name, **settings):
        engine, self.data = (
            make_engine(METHODS[name], TASKS, precision="fp32", **settings),
            readers(TASKS),
        )
        self.before = copy.deepcopy(train(engine, self.data[:1]))
        self.learner = train(engine, self.data)
        old = self.before.memory if hasattr(self.before, "memory") else None
        self.rows = self.data[1] if old is None else Joined(self.data[1], old)
        self.batch = self.rows.fetch(torch.arange(len(self.rows)))
        self.images, self.labels = self.batch.images, self.batch.labels.numpy()
        if old is not None:
            self.memory, self.learner.memory = self.learner.memory, old
        phases = self.learner.phases(Task(SECOND, self.data[1]))
        self.fits = [phase for phase in phases if isinstance(phase, Fit)]

    def losses(self, fit=0):
        terms = self.fits[fit].updates[0].loss(self.batch)
        return pytest.approx(
            {name: term.item() for name, term in terms.items()}, rel=1e-3, abs=1e-5
        )


def array(tensor):
    return tensor.detach().double().numpy()


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(1, keepdims=True)


def ce(logits, labels, weights=1):
    return np.mean(-np.log(softmax(logits))[np.arange(len(labels)), labels] * weights)


def kd(logits, teacher, weights=1):
    targets = softmax(teacher / 2) * weights
    targets /= targets.sum(1, keepdims=True)
    return -(targets * np.log(softmax(logits / 2))).sum(1).mean()


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def effective(counts, beta):
    weights = (1 - beta) / (1 - beta ** np.array(counts))
    return weights / weights.mean()


def test_finetune_sees_only_the_new_logits():
    it = Trained("finetune")
    assert it.losses() == {"ce": ce(array(it.learner(it.images))[:, 2:], it.labels - 2)}


def test_lwf_distils_the_previous_model():
    it = Trained("lwf")
    logits, teacher = array(it.learner(it.images)), array(it.before(it.images))
    assert it.losses() == {
        "ce": ce(logits[:, 2:], it.labels - 2),
        "kd": 3 * kd(logits[:, :2], teacher),
    }


def test_ced_on_lwf_weights_and_separates_the_new_classes_alone():
    it = Trained("lwf", ced=True, beta=0.9, gamma2=2.0, gamma3=3.0)
    logits, features = array(it.learner(it.images)), array(it.learner.network.backbone(it.images))
    centroids = unit(array(it.learner.ced.centroids.vectors)[2:])
    assert it.losses() == {
        "ce": ce(logits[:, 2:], it.labels - 2, effective([6, 1, 1], 0.9)[it.labels - 2] ** 2),
        "kd": 3 * kd(logits[:, :2], array(it.before(it.images))),
        "min": -2 * (unit(features) * centroids[it.labels - 2]).sum(1).mean(),
        "max": 3 * ((centroids @ centroids.T).sum() - 3) / 6,
    }


def test_icarl_distils_on_exemplars_too_and_predicts_by_their_means():
    it = Trained("icarl")
    logits, teacher = array(it.learner.network(it.images)), array(it.before.network(it.images))
    assert it.losses() == {"ce": ce(logits, it.labels), "kd": kd(logits[:, :2], teacher)}
    # The memory holds every image here.
    features = unit(array(it.learner.network.backbone(it.images)))
    means = unit(np.stack([features[it.labels == label].mean(0) for label in range(5)]))
    assert array(it.learner(it.images)) == pytest.approx(features @ means.T, abs=1e-4)


def test_ewc_penalises_movement_by_a_running_capped_fisher():
    it = Trained("ewc", batch_size=8, fisher_cap=0.01)
    learner = it.learner
    learner.fisher.copy_(F.pad(torch.full_like(it.before.fisher, 0.004), (0, 3 * 65)))
    twin, batch = copy.deepcopy(learner).train(), Epochs(it.data[1], 8, 1).feed(0, Random(0))
    F.cross_entropy(twin(batch.images), batch.labels).backward()
    fresh = {name: (one.grad**2).clamp(max=0.01) for name, one in twin.named_parameters()}
    with torch.no_grad():
        learner.consolidate(Task(SECOND, it.data[1]), Random(0))
        expected = 0
        for name, weight in learner.named_parameters():
            old = slice(2) if "head" in name else slice(None)
            fresh[name][old] = 2 / 5 * 0.004 + 3 / 5 * fresh[name][old]
            moved = torch.randn(weight.shape, generator=torch.Generator().manual_seed(0)) / 100
            weight += moved
            expected += 500 * (fresh[name] * moved**2).sum().item()
    assert learner.loss(2, it.batch)["penalty"].item() == pytest.approx(expected, rel=1e-3)


def test_memo_trains_the_shared_stages_through_a_frozen_last_one():
    it = Trained("memo", auxiliary=0.5)
    learner, old = it.learner, it.before.backbone
    assert same(learner.earlier[0].network.state_dict(), old.stages[-1].state_dict())
    assert not torch.equal(learner.backbone.stem[0].conv.weight, old.stem[0].conv.weight)
    hybrid = copy.deepcopy(learner.backbone)
    hybrid.stages[-1] = old.stages[-1]
    features = learner.features(it.images)
    assert_close(features, torch.cat([hybrid(it.images), learner.backbone(it.images)], 1))
    stem = learner.backbone.stem[0].conv.weight
    assert torch.autograd.grad(features[:, :64].sum(), stem)[0].any()
    assert it.losses() == {
        "ce": ce(array(learner(it.images)), it.labels),
        "auxiliary": 0.5
        * ce(array(learner.auxiliary(features[:, 64:])), np.maximum(it.labels - 1, 0)),
    }
    lengths = learner.head.weight.norm(dim=1)
    assert_close(lengths[:2].mean(), lengths[2:].mean())


def test_foster_boosts_with_aligned_logits_and_compresses_with_weighted_targets():
    # The counts are 7, 2, 6, 1 and 1, cut to a quota of 3 for old classes and raised to it for all.
    it, counts = Trained("foster", epochs=4, memory_per_class=3), [3, 3, 6, 3, 3]
    learner = it.learner
    new = learner.new_backbone(it.images)
    boosted = array(learner.head(torch.cat([it.before.student.backbone(it.images), new], 1)))
    assert array(learner(it.images)) == pytest.approx(boosted, abs=1e-4)
    assert it.losses() == {
        "aligned": ce(boosted / effective(counts, 0.96), it.labels),
        "new feature": ce(array(learner.new_feature_head(new)), it.labels),
        "kd": kd(boosted[:, :2], array(it.before(it.images))),
    }
    student = array(learner.student(it.images))
    assert it.losses(1) == {"kd": kd(student, boosted, effective(counts, 0.97))}
    assert [fit.steps for fit in it.fits] == [4 * 4, 3 * 4]
    assert it.fits[0].updates[0].rate(2 * 4) == pytest.approx(0.01)


def test_ltcil_representation_loss_and_what_each_stage_trains():
    it = Trained("ltcil", too_few=0, classifier_epochs=2)
    learner = it.learner
    features, old = (unit(array(one.backbone(it.images))) for one in (learner, it.before))
    assert features.min() < 0
    cosines = features @ unit(np.concatenate([array(rows) for rows in learner.rows])).T
    ranking = [
        max(0, 0.5 - row[label] + rival)
        for row, label in zip(cosines, it.labels, strict=True)
        for rival in sorted(row[2:])[-2:]
        if label < 2
    ]
    assert it.losses() == {
        "ce": ce(learner.sigma.item() * cosines, it.labels),
        "less forgetting": 5 * math.sqrt(2 / 3) * (1 - (features * old).sum(1)).mean(),
        "ranking": np.mean(ranking),
    }
    scaled = array(learner.scales * learner.sigma) * cosines
    assert it.losses(1) == {"ce": ce(scaled, it.labels)} and (learner.scales != 1).all()
    assert torch.equal(learner.rows[0], it.before.rows[0])
    assert it.fits[1].updates[0].rate(5) == pytest.approx((0.01, 0.001))


def test_ltcil_leaves_the_backbone_alone_on_a_small_task():
    it = Trained("ltcil")
    assert same(it.learner.backbone.state_dict(), saved(it.before.backbone.state_dict()))


def test_ltcil_ranking_without_an_old_image_is_zero():
    assert margin_ranking(torch.rand(2, 3), torch.tensor([2, 2]), old_classes=2) == 0


def test_ltcil_draws_every_class_equally_often():
    (rows,) = readers([[21, 2, 1]])
    order = ClassCycles(rows, 8, 1).order(rows, torch.Generator())
    assert rows.labels[order].bincount().tolist() == [8, 8, 8] and len(order.unique()) == 8 + 2 + 1


def test_icarl_can_distil_features_too():
    it = Trained("icarl", distillation=4.0, feature_distillation=3.0, readout="linear")
    logits, teacher = array(it.learner(it.images)), array(it.before(it.images))
    ours, theirs = (unit(array(one.features(it.images))) for one in (it.learner, it.before))
    assert it.losses() == {
        "ce": ce(logits, it.labels),
        "kd": 4 * kd(logits[:, :2], teacher),
        "feature kd": 3 * (1 - (ours * theirs).sum(1)).mean(),
    }


def test_dgr_replaces_the_heads_gradient_and_leaves_the_backbones():
    """Of classes of 7 and 2 images one each is kept, so 6 and 1 are lost. The new task has 8."""
    it = Trained("dgr", memory_per_class=1)
    learner, head, counts = it.learner, it.learner.network.head, torch.tensor([1, 1, 6, 1, 1])
    weights = [head.weight, head.bias, learner.network.backbone.stem[0].conv.weight]
    logits, teacher = learner(it.images), it.before(it.images).detach()
    shares, chances = torch.tensor([6, 1]) / 37**0.5, np.array([6.001, 1.001]) / 7.002
    sigma = -(chances * np.log(chances)).sum() / math.log(2)

    def distil(ours):
        return -((teacher / 2).softmax(1) * (ours / 2).log_softmax(1)).sum(1).mean()

    blended = shares * logits[:, :2] + (1 - shares) * teacher
    of_ce = F.cross_entropy(logits + (counts / 10).log(), it.batch.labels)
    of_kd = (
        0.7 * (9 / 8) ** 0.5 * 4 * (sigma * distil(logits[:, :2]) + (1 - sigma) * distil(blended))
    )
    g, k = (
        [*map(array, torch.autograd.grad(one, weights, retain_graph=True))]
        for one in (of_ce, of_kd)
    )
    phi = array(learner.accumulated) + np.linalg.norm(g[0], axis=1)
    u = phi[2:].mean() / phi[:2].mean()
    w = np.concatenate(
        [
            min(1, u) * phi[:2].min() / phi[:2],
            min(1, math.exp(-9 / 17) * u) * phi[2:].min() / phi[2:],
        ]
    )
    b = np.linalg.norm(w[:, None] * g[0]) / np.linalg.norm(k[0])

    it.batch.extra["counts"] = counts
    loss = sum(it.fits[0].updates[0].loss(it.batch).values())
    assert loss.item() == pytest.approx((of_ce + of_kd).item(), rel=1e-3)
    expected = [w[:, None] * g[0] + b * k[0], w * g[1] + b * k[1], g[2] + k[2]]
    for ours, theirs in zip(torch.autograd.grad(loss, weights), expected, strict=True):
        assert np.linalg.norm(array(ours) - theirs) < 2e-3 * np.linalg.norm(theirs)
    assert array(learner.accumulated) == pytest.approx(phi, rel=1e-3)


def test_joint_trains_on_every_image_so_far():
    seen = []

    class Watched(METHODS["joint"]):
        def loss(self, batch):
            seen.append(batch.labels)
            return super().loss(batch)

    train(make_engine(Watched, TASKS, epochs=1), readers(TASKS))
    assert torch.cat(seen).bincount().tolist() == [7, 2, 6, 1, 1]
