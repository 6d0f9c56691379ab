"""iCaRL: Incremental Classifier and Representation Learning (Rebuffi, Kolesnikov, Sperl and
Lampert, 2017), as PyCIL runs it: softmax losses in place of the paper's sigmoids."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from algos.acting import Later, ReadOut
from algos.bases import Herding, OneNetwork
from algos.config import CEdOption, Drops, OfflineConfig, OfflineRecipe, ReadoutName, Weight
from algos.data import Batch, Joined
from algos.learner import Do, Fit, Task, TaskInfo
from algos.parts import recipe
from algos.parts.centroids import OptionalCEd
from algos.parts.folding import unchanging
from algos.parts.losses import distillation
from algos.parts.networks import Classifier, Frozen, trainable


@dataclass(frozen=True, kw_only=True)
class ICaRLConfig(CEdOption, OfflineRecipe, OfflineConfig):
    DROPS: ClassVar[Drops] = Drops(at=(80, 120), of=170)

    readout: ReadOut[ReadoutName] = "class_mean"
    """The nearest mean of exemplars is the method's own classifier."""
    distillation: Later[Weight] = 1.0
    """The weight of the distillation of logits."""
    feature_distillation: Later[Weight] = 0.0
    """The weight of 1 − cos between the features and the teacher's. Not in the paper."""


class ICaRL(Herding, OneNetwork):
    Config = ICaRLConfig
    config: ICaRLConfig

    def grow(self, info: TaskInfo) -> None:
        if info.index:
            self.teacher = Frozen(self.network)
        super().grow(info)
        self.ced = OptionalCEd(self.config, info, self.network.backbone.width)

    def phases(self, task: Task) -> Sequence[Do | Fit]:
        config, herd = self.config, Do("herd", self.herd)
        if task.info.index == 0:
            return [
                recipe.first_task_with(config, task, self.parameters(), self.first_task_loss),
                herd,
            ]
        rows = Joined(task.data, self.memory)
        loss = partial(self.loss, self.ced.weights(rows))
        train = recipe.later_task(config, rows, trainable(self), loss, epochs=config.epochs)
        return [*self.ced.start(self.network.backbone, rows), train, herd]

    def loss(self, weights: Tensor | None, batch: Batch) -> dict[str, Tensor]:
        config, features = self.config, self.features(batch.images)
        teacher = cast(Classifier, self.teacher.network)
        with torch.no_grad(), unchanging():
            taught = teacher.backbone(batch.images)
            targets = teacher.head(taught)
        logits = self.classify(features)
        terms = {
            "ce": self.cross_entropy(logits, batch, weights),
            "kd": config.distillation * distillation(logits, targets),
        }
        if config.feature_distillation:
            drift = 1 - F.cosine_similarity(features, taught)
            terms["feature kd"] = config.feature_distillation * drift.mean()
        return terms | self.ced.terms(features, batch)
