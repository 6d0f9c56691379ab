"""ER-LAS: Online Continual Learning via Logit Adjusted Softmax (Huang, Li, Yuan, Wu and Huang,
2024)."""

from dataclasses import dataclass
from typing import Annotated

import torch
import torch.nn.functional as F
from torch import Tensor

from algos.bases import Replay
from algos.config import OnlineConfig, OnlineRecipe, Positive, Range, ViewName, Weight
from algos.data import Batch
from algos.learner import TaskInfo
from algos.parts.losses import count_labels
from algos.parts.memory import Reservoir


@dataclass(frozen=True, kw_only=True)
class ERLASConfig(OnlineRecipe, OnlineConfig):
    lr: Positive = 0.03
    """Learning rate."""
    view: ViewName = "crop"
    """The augmentation."""
    logit_adjustment: Weight = 1.0
    """τ, the weight of the log prior."""
    window: Annotated[int, Range(at_least=1, at_most=10_000)] = 1
    """l: the prior counts the labels of this many steps, the current one included."""


class ERLAS(Replay):
    Config = ERLASConfig
    config: ERLASConfig
    recent_counts: Tensor

    def __init__(self, config: ERLASConfig, image_size: int) -> None:
        super().__init__(config, image_size)
        self.memory = Reservoir(image_size, config.memory_size)
        self.register_buffer("recent_counts", torch.zeros(config.window, 0))

    def grow(self, info: TaskInfo) -> None:
        super().grow(info)
        self.recent_counts = F.pad(self.recent_counts, (0, info.new_classes))

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        counts = count_labels(batch.labels, self.info.classes)
        self.recent_counts.copy_(torch.cat([self.recent_counts[1:], counts[None]]))
        batch.extra["counts"] = self.recent_counts.sum(0)
        return {"ce": self.cross_entropy(self.logits(batch.images), batch)}
