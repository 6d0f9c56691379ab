"""Expected values are worked out in plain Python, from the papers' formulas."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from algos.config import Config, OfflineRecipe
from algos.data import Batch
from algos.parts.centroids import Centroids
from algos.parts.losses import (
    effective_number_weights,
    equalisation,
    supervised_contrastive,
)
from algos.parts.recipe import classification
from tests.support.properties import seeded


def cosine(u, v):
    return sum(a * b for a, b in zip(u, v, strict=True)) / math.hypot(*u) / math.hypot(*v)


@seeded
@given(st.lists(st.integers(0, 3), min_size=1, max_size=9), st.floats(0.05, 1))
def test_contrastive_loss_matches_its_definition(labels, tau):
    embeddings = torch.randn(len(labels), 5, generator=torch.Generator().manual_seed(len(labels)))
    v, anchors = embeddings.tolist(), []
    for i, label in enumerate(labels):
        terms = {k: math.exp(cosine(v[i], v[k]) / tau) for k in range(len(v)) if k != i}
        losses = [-math.log(terms[p] / sum(terms.values())) for p in terms if labels[p] == label]
        anchors += [sum(losses) / len(losses)] if losses else []
    embeddings.requires_grad_()
    loss = supervised_contrastive(embeddings, torch.tensor(labels), tau)
    assert loss.item() == pytest.approx(sum(anchors) / max(1, len(anchors)), abs=1e-4)
    assert torch.autograd.grad(loss, embeddings)[0].isfinite().all()


def test_equalisation_adds_the_prior_and_drops_absent_classes():
    logits = torch.tensor([[1.0, 2.0, 50.0], [0.5, -1.0, 50.0]], requires_grad=True)
    loss = equalisation(logits, torch.tensor([0, 1]), torch.tensor([3, 1, 0]))
    e = math.exp
    first = -math.log(0.75 * e(1) / (0.75 * e(1) + 0.25 * e(2)))
    second = -math.log(0.25 * e(-1) / (0.75 * e(0.5) + 0.25 * e(-1)))
    assert loss.item() == pytest.approx((first + second) / 2)
    assert torch.autograd.grad(loss, logits)[0][:, 2].tolist() == [0, 0]


def test_weighted_cross_entropy_divides_by_the_batch_size():
    logits = torch.tensor([[0.0, 0.0], [0.0, math.log(3)]])
    loss = classification(
        Config(), logits, Batch(None, torch.tensor([0, 1])), torch.tensor([2.0, 6.0])
    )
    assert loss.item() == pytest.approx((2 * math.log(2) + 6 * math.log(4 / 3)) / 2)


@pytest.mark.parametrize(("beta", "expected"), [(0.5, [1, 2 / 3, 4 / 7, 0]), (0.0, [1, 1, 1, 0])])
def test_effective_number_weights(beta, expected):
    weights = effective_number_weights(torch.tensor([1, 2, 3, 0]), beta)
    assert weights.tolist() == pytest.approx(expected)


def centroids_at(vectors, present):
    centroids = Centroids(len(vectors), 2)
    centroids.load_state_dict({"vectors": torch.tensor(vectors), "present": torch.tensor(present)})
    return centroids


def test_centroid_losses():
    centroids = centroids_at([[2.0, 0], [0, 5], [3, 4], [0, 0]], [True, True, True, False])
    pull = centroids.pull(torch.tensor([[3.0, 4], [0, -2], [4, 3]]), torch.tensor([0, 1, 2])).mean()
    assert pull.item() == pytest.approx(-(0.6 - 1 + 24 / 25) / 3)
    assert centroids.push().item() == pytest.approx((0 + 0.6 + 0.8) / 3)
    gradient = torch.autograd.grad(pull + centroids.push(), centroids.vectors)[0]
    assert gradient[:3].abs().sum(1).min() > 0
    assert gradient[3].tolist() == [0, 0]


def test_one_centroid_has_nothing_to_push_against():
    assert centroids_at([[1.0, 2]], [True]).push().item() == 0


def test_smoothing_adjustment_and_cutmix_together():
    """The adjusted chances are 1 × 1 : 3 × 2², and class 2 has no image."""
    logits = torch.tensor([[0, math.log(3), 9.0]], requires_grad=True)
    extra = {"counts": [1, 2, 0], "partners": [1], "shares": [0.25]}
    batch = Batch(None, torch.tensor([0]), {name: torch.tensor(one) for name, one in extra.items()})
    loss = classification(OfflineRecipe(label_smoothing=0.2, logit_adjustment=2), logits, batch)
    targets = (0.8 * 0.75 + 0.1, 0.8 * 0.25 + 0.1)
    assert loss.item() == pytest.approx(
        -targets[0] * math.log(1 / 13) - targets[1] * math.log(12 / 13)
    )
    gradient = torch.autograd.grad(loss, logits)[0][0].tolist()
    assert gradient == pytest.approx([1 / 13 - targets[0], 12 / 13 - targets[1], 0])
