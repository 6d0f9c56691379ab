"""The speed benchmark is fair only while its plain loops do the same arithmetic as the engine."""

import numpy as np
import torch
from torch.testing import assert_close

from algos.config import CentroidSettings, Config
from algos.data import Batch
from algos.parts.backbones import make_backbone
from algos.parts.centroids import Centroids
from algos.parts.losses import supervised_contrastive
from algos.parts.recipe import classification
from benchmarks.plain import common, delta, tae
from benchmarks.plain.sweep import WholeRun
from orchestrator.streams.stream import RunData, Shard
from tests.support.records import make_record


def test_the_same_network():
    ours, plain = make_backbone("resnet32", 32), common.resnet()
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


def test_a_whole_plain_run_takes_the_schedules_steps_on_new_images_and_exemplars(monkeypatch):
    def shards(count):
        pixels = np.zeros((2 * count, 8, 8, 3), np.uint8)
        return [Shard(pixels, np.arange(2).repeat(count) + first, None) for first in (0, 2)]

    config = {"backbone": "resnet8", "batch_size": 4, "memory_per_class": 3}
    config |= {"first_epochs": 3, "epochs": 2}
    record = make_record(
        [], status="running", tasks=2, config=config, stream={"task_sizes": [2, 2]}
    )
    plan, steps, taken = WholeRun.of(record, RunData(shards(10), shards(2))), [], []
    monkeypatch.setattr(torch.optim.SGD, "step", lambda _: steps.append(1))
    for _, kind, _ in tae.pieces(plan):
        taken += [len(steps)] * (kind == "step")
    assert taken == [3 * 20 // 4, 15 + 2 * (20 + 6) // 4]
    assert len(plan.test_images(1)[1]) == 8
