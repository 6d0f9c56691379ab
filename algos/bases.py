"""What the built-in methods share: the recipe's way from an image to its scores."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Generator, Tensor
from torch.optim import Optimizer

from algos.data import Batch, Rows
from algos.learner import Do, Fit, Learner, Task, TaskInfo
from algos.parts import recipe, replay
from algos.parts.average import Averaged
from algos.parts.backbones import Backbone
from algos.parts.heads import MemoryReadout
from algos.parts.memory import Exemplars, Memory
from algos.parts.networks import Classifier
from algos.randomness import Random


class RecipeLearner(Learner):
    """A method whose config has the `Recipe` settings. It defines `features` and `classify`."""

    STATIC_LOSSES = True
    memory: Memory
    _midway_head: Callable[[Tensor], Tensor] | None = None

    def features(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def classify(self, features: Tensor) -> Tensor:
        """The method's own head, which `readout=linear` predicts with."""
        raise NotImplementedError

    def logits(self, images: Tensor) -> Tensor:
        return self.classify(self.features(images))

    def cross_entropy(
        self, logits: Tensor, batch: Batch, weights: Tensor | None = None, first: int = 0
    ) -> Tensor:
        return recipe.classification(self.config, logits, batch, weights, first)

    def first_task_loss(self, batch: Batch) -> dict[str, Tensor]:
        """An offline method's, before there is anything to forget."""
        return {"ce": recipe.classification(self.config, self.logits(batch.images), batch)}

    def grow_readout(self, info: TaskInfo, width: int) -> None:
        if self.config.readout != "linear":
            self.readout = MemoryReadout(self.config.readout, info.classes, width)

    def read_out(self) -> list[Do]:
        return [] if self.config.readout == "linear" else [Do("read-out", self.fit_readout)]

    def fit_readout(self, task: Task, random: Random) -> None:
        if self.config.readout != "linear":
            self.readout.fit(self.test_features, self.memory)

    def test_features(self, images: Tensor) -> Tensor:
        if self.config.test_flip:
            return (self.settled_features(images) + self.settled_features(images.flip(3))) / 2
        return self.settled_features(images)

    def settled_features(self, images: Tensor) -> Tensor:
        return self.features(images)

    def forward(self, images: Tensor) -> Tensor:
        head = self.classify if self.config.readout == "linear" else self.readout
        return (self._midway_head or head)(self.test_features(images))

    @contextmanager
    def scoring_midway(self) -> Iterator[None]:
        if isinstance(getattr(self, "readout", None), MemoryReadout):
            self._midway_head = self.midway_head()
        try:
            yield
        finally:
            self._midway_head = None

    def midway_head(self) -> Callable[[Tensor], Tensor]:
        """In place of the read-out, which has no exemplars of the new classes yet."""
        return self.classify


class OneNetwork(RecipeLearner):
    """A backbone under a linear head."""

    def __init__(self, config: Any, image_size: int) -> None:
        super().__init__(config, image_size)
        self.network = Classifier(config.backbone, image_size, config.input_size)

    def grow(self, info: TaskInfo) -> None:
        self.network.grow(info.classes)
        self.grow_readout(info, self.network.backbone.width)

    def features(self, images: Tensor) -> Tensor:
        return self.network.backbone(images)

    def classify(self, features: Tensor) -> Tensor:
        return self.network.head(features)


class Herding(RecipeLearner):
    """An offline method with exemplars."""

    memory: Exemplars

    def __init__(self, config: Any, image_size: int) -> None:
        super().__init__(config, image_size)
        self.memory = Exemplars(image_size)

    def herd(self, task: Task, random: Random) -> None:
        self.memory.renew(self.features, task.data, self.config.quota(task.info.classes))
        self.fit_readout(task, random)


class Online(RecipeLearner):
    """It never stops to settle, so a weight average is kept beside its `encoder`."""

    encoder: Backbone

    def grow(self, info: TaskInfo) -> None:
        if self.config.weight_average and info.index == 0:
            self.averaged = Averaged(self.encoder, self.config.weight_average)
        self.grow_readout(info, self.encoder.width)

    def features(self, images: Tensor) -> Tensor:
        return self.encoder(images)

    def settled_features(self, images: Tensor) -> Tensor:
        return self.averaged(images) if self.config.weight_average else self.features(images)

    def midway_head(self) -> Callable[[Tensor], Tensor]:
        readout = copy.deepcopy(self.readout)
        readout.fit(self.test_features, self.memory)
        return readout.forward

    def end_step(self, rows: Rows, indices: Tensor, generator: Generator) -> None:
        self.store(rows, indices, generator)
        self.update_average()

    def update_average(self) -> None:
        if self.config.weight_average:
            self.averaged.update(self.encoder)

    def store(self, rows: Rows, indices: Tensor, generator: Generator) -> None:
        self.memory.offer(rows, indices, generator)  # type: ignore[operator]


class Replay(Online, OneNetwork):
    """One network, trained online. A method sets `memory`, and changes what it must."""

    @property
    def encoder(self) -> Backbone:  # type: ignore[override]
        return self.network.backbone

    def grow(self, info: TaskInfo) -> None:
        self.info = info
        self.network.grow(info.classes)
        super().grow(info)

    def phases(self, task: Task) -> Sequence[Do | Fit]:
        learn = replay.one_pass(
            self.config,
            task,
            self.parameters(),
            retrieve=self.retrieve,
            loss=self.loss,
            store=self.end_step,
            optimizer=self.optimizer(),
        )
        return [learn, *self.read_out()]

    def optimizer(self) -> Callable[[Any], Optimizer]:
        return recipe.optimizer(self.config, self.config.weight_decay)

    def retrieve(self, stream: Batch, generator: Generator) -> Batch:
        return replay.beside(stream, self.memory.sample(self.config.replay_size, generator))

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """One pass over the stream's and the replayed images together."""
        return {"ce": self.cross_entropy(self.logits(batch.images), batch)}

    def separate_cross_entropies(self, batch: Batch) -> dict[str, Tensor]:
        """A pass each. While the memory is empty there is no replay term."""
        return {
            name: self.cross_entropy(self.logits(part.images), part)
            for name, part in zip(("stream", "replay"), replay.apart(batch), strict=True)
            if len(part)
        }
