"""The speed benchmark is fair only while its plain loops do the same arithmetic as the engine."""

import torch
from torch.testing import assert_close

from algos.config import CentroidSettings, Config
from algos.data import Batch
from algos.parts.backbones import make_backbone
from algos.parts.centroids import Centroids
from algos.parts.losses import supervised_contrastive
from algos.parts.recipe import classification
from benchmarks.plain import common, delta, tae


def test_the_same_network():
    ours, plain = make_backbone("resnet32", 32), common.resnet32()
    assert [one.shape for one in plain.parameters()] == [one.shape for one in ours.parameters()]


def test_the_same_losses():
    torch.manual_seed(0)
    features, logits, labels = torch.randn(12, 8), torch.randn(12, 3), torch.arange(12) % 3
    assert_close(
        delta.contrastive(features, labels), supervised_contrastive(features, labels, 0.09)
    )
    centroids, weights = Centroids(3, 8), torch.tensor([0.5, 1, 1.5])
    centroids.vectors.data.normal_()
    centroids.present.fill_(True)
    ours = classification(Config(), logits, batch := Batch(features, labels), weights)
    ours += sum(centroids.terms(features, batch, CentroidSettings()).values())
    assert_close(tae.total_loss(logits, features, labels, weights, centroids.vectors), ours)
