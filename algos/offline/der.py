"""DER: Dynamically Expandable Representation for Class Incremental Learning
(Yan, Xie and He, 2021), as PyCIL runs it: no pruning and no balanced retraining."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from algos.bases import Herding
from algos.config import CEdOption, OfflineConfig, OfflineRecipe
from algos.data import Batch, Joined
from algos.learner import Do, Fit, Task, TaskInfo
from algos.parts import recipe
from algos.parts.backbones import make_backbone
from algos.parts.branches import SparseBranches
from algos.parts.centroids import OptionalCEd
from algos.parts.heads import GrowingLinear
from algos.parts.losses import auxiliary_loss
from algos.randomness import Random


@dataclass(frozen=True, kw_only=True)
class DERConfig(CEdOption, OfflineRecipe, OfflineConfig):
    pass


class DER(Herding):
    Config = DERConfig
    config: DERConfig

    def __init__(self, config: DERConfig, image_size: int) -> None:
        super().__init__(config, image_size)
        self.branches = SparseBranches(
            make_backbone(config.backbone, image_size, config.input_size), keep_branches=True
        )
        self.head = GrowingLinear()

    def grow(self, info: TaskInfo) -> None:
        if info.index:
            self.branches.add_whole_branch()
        self.head.grow(info.classes, self.branches.width)
        self.auxiliary = GrowingLinear()
        self.auxiliary.grow(info.new_classes + 1, self.branches.newest.width)
        self.ced = OptionalCEd(self.config, info, self.branches.width)
        self.grow_readout(info, self.branches.width)

    def phases(self, task: Task) -> Sequence[Do | Fit]:
        config, herd = self.config, Do("herd", self.herd)
        if task.info.index == 0:
            return [
                recipe.first_task_with(config, task, self.parameters(), self.first_task_loss),
                herd,
            ]
        rows = Joined(task.data, self.memory)
        loss = partial(self.loss, task.info, self.ced.weights(rows))
        train = recipe.later_task(config, rows, self.parameters(), loss, epochs=config.epochs)
        return [*self.ced.start(self.branches, rows), train, Do("align", self.align), herd]

    def loss(self, info: TaskInfo, weights: Tensor | None, batch: Batch) -> dict[str, Tensor]:
        """The auxiliary head reads the newest branch alone."""
        features = self.branches(batch.images)
        auxiliary = self.auxiliary(features[:, -self.branches.newest.width :])
        return {
            "ce": self.cross_entropy(self.head(features), batch, weights),
            "auxiliary": auxiliary_loss(auxiliary, batch, info.old_classes),
        } | self.ced.terms(features, batch)

    def align(self, task: Task, random: Random) -> None:
        self.head.align(task.info.old_classes)

    def features(self, images: Tensor) -> Tensor:
        return self.branches(images)

    def classify(self, features: Tensor) -> Tensor:
        return self.head(features)
