"""Replay, with the labels' running frequencies added to the logits, set beside ER."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from ray import tune

from algos.config import OnlineConfig, Weight
from algos.learner import Learner
from algos.parts import replay
from algos.parts.losses import count_labels
from algos.parts.memory import Reservoir
from algos.parts.networks import Classifier
from orchestrator import Final, LongTail, Space


@dataclass(frozen=True, kw_only=True)
class ReplayPriorConfig(OnlineConfig):
    strength: Weight = 1.0


class ReplayPrior(Learner):
    Config = ReplayPriorConfig

    def __init__(self, config, image_size):
        super().__init__(config, image_size)
        self.network = Classifier(config.backbone, image_size)
        self.memory = Reservoir(image_size, config.memory_size)

    def grow(self, info):
        self.network.grow(info.classes)
        self.register_buffer("counts", torch.ones(info.classes))  # Buffers are saved.

    def phases(self, task):
        hooks = {"retrieve": self.retrieve, "loss": self.loss, "store": self.memory.offer}
        return [replay.one_pass(self.config, task, self.parameters(), **hooks)]

    def retrieve(self, stream, generator):
        batch = stream + self.memory.sample(self.config.replay_size, generator)
        self.counts += count_labels(batch.labels, len(self.counts))
        return batch

    def loss(self, batch):
        logits = self(batch.images) + self.config.strength * self.counts.log()
        return {"ce": F.cross_entropy(logits, batch.labels)}

    def forward(self, images):
        return self.network(images)


ranges = {"lr": tune.loguniform(0.01, 0.3), "strength": tune.uniform(0.5, 2.0)}
space = Space(
    method=["er", (ReplayPrior, ranges)],
    stream=LongTail("digits", ratio=0.1, tasks=5),
    params={"memory_size": 100, "replay_size": 16},
    samples=2,
    final=Final(seeds=[0, 1]),
)
