"""What a method implements. It lists phases; the engine runs them and can stop between steps."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn
from torch.optim import Optimizer

from algos import config, curves
from algos.data import Batch, Rows
from algos.randomness import Random


@dataclass(frozen=True)
class TaskInfo:
    index: int
    old_classes: int
    new_classes: int

    @property
    def classes(self) -> int:
        return self.old_classes + self.new_classes


@dataclass(frozen=True)
class Task:
    info: TaskInfo
    data: Rows
    """The task's training images, in stream order."""


@dataclass(frozen=True)
class Do:
    """One indivisible action. It runs in evaluation mode, with gradients off."""

    name: str
    action: Callable[[Task, Random], None]


@dataclass(frozen=True, kw_only=True)
class Update:
    """One optimiser step on the sum of some named loss terms."""

    parameters: Sequence[nn.Parameter]
    optimizer: Callable[[Sequence[nn.Parameter]], Optimizer]
    loss: Callable[[Batch], Mapping[str, Tensor]]
    rate: Callable[[int], float | tuple[float, ...]] | None = None
    """The learning rate at a step, if it varies. A tuple has one for each of the optimiser's
    groups."""
    masks: Sequence[tuple[nn.Parameter, Tensor]] = ()
    """Parameters of which only the entries marked True may move."""
    continues: str | None = None
    """Take over the optimiser's state from the last update of this name, in any task. A parameter
    whose shape has changed starts afresh."""


@dataclass(frozen=True, kw_only=True)
class Fit:
    """Steps in training mode: `feed`, `prepare`, each update in turn, then `after_step`."""

    name: str
    steps: int
    feed: Callable[[int, Random], Batch]
    prepare: Callable[[Batch], Batch] | None = None
    """Work on the batch that needs only the device, and so can be part of the step's CUDA graph."""
    capture_prepare: bool = True
    updates: Sequence[Update]
    after_step: Callable[[int, Random], None] | None = None
    average: float = 0.0
    """End on a moving average of what is trained, with this decay per step."""


class Learner(nn.Module):
    """A method. Whatever outlives a step must be in its `state_dict`."""

    Config: ClassVar[type[config.Config]]
    STATIC_LOSSES: ClassVar[bool] = False
    """A promise that lets steps run as CUDA graphs: within a `Fit`, whatever a loss reads is in
    the batch, is a tensor that is updated in place, or is constant."""

    def __init__(self, config: Any, image_size: int) -> None:
        super().__init__()
        self.config = config
        self.image_size = image_size

    def grow(self, info: TaskInfo) -> None:
        """Add the structure that a task needs. Loading replays this, so it sees no data."""
        raise NotImplementedError

    def phases(self, task: Task) -> Sequence[Do | Fit]:
        """List the task's work, without side effects: it is asked again before each phase."""
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        """Score uint8 images over the classes seen so far."""
        raise NotImplementedError

    def log(self, name: str, value: Tensor | float) -> None:
        """Add to the run's curve of this name, from a step or an action. Nothing waits for it."""
        curves.log(name, value)

    def scoring_midway(self) -> AbstractContextManager[None]:
        """Let `forward` score in the middle of a task, and then leave all as it was."""
        return nullcontext()
