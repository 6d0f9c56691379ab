"""ER-ACE: New Insights on Reducing Abrupt Representation Change in Online Continual Learning
(Caccia, Aljundi, Asadi, Tuytelaars, Pineau and Belilovsky, 2022)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from algos.bases import Replay
from algos.config import OnlineConfig, OnlineRecipe, Positive
from algos.data import Batch
from algos.parts import replay
from algos.parts.losses import count_labels
from algos.parts.memory import Reservoir


@dataclass(frozen=True, kw_only=True)
class ERACEConfig(OnlineRecipe, OnlineConfig):
    scale: Positive = 10.0
    """A logit is this times a cosine."""


class ERACE(Replay):
    Config = ERACEConfig
    config: ERACEConfig
    highest_label: Tensor

    def __init__(self, config: ERACEConfig, image_size: int) -> None:
        super().__init__(config, image_size)
        self.memory = Reservoir(image_size, config.memory_size)
        self.register_buffer("highest_label", torch.zeros((), dtype=torch.int64))

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """The stream's images compete among their own classes, so they push no old class away."""
        stream, replayed = replay.apart(batch)
        self.highest_label.clamp_(min=stream.labels.max())
        labels = torch.cat([stream.labels, stream.extra.get("partners", stream.labels)])
        classes = torch.arange(self.info.classes, device=labels.device)
        rivals = (count_labels(labels, len(classes)) > 0) | (classes >= self.highest_label)
        logits = self.logits(stream.images).masked_fill(~rivals, -torch.inf)
        terms = {"stream": self.cross_entropy(logits, stream)}
        if len(replayed):
            terms["replay"] = self.cross_entropy(self.logits(replayed.images), replayed)
        return terms

    def classify(self, features: Tensor) -> Tensor:
        return self.config.scale * unit(features) @ unit(self.network.head.weight).T


def unit(rows: Tensor) -> Tensor:
    return rows / (rows.norm(dim=1, keepdim=True) + 1e-5)
