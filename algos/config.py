"""The settings that all methods share. A field's annotation states the values it accepts."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, TypeVar

from algos.acting import Later, ReadOut, declared
from algos.parts.backbones import BACKBONES
from algos.parts.views import VIEWS


@dataclass(frozen=True)
class Range:
    """Bounds of a numeric field, for use in `Annotated`."""

    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None

    def __contains__(self, value: float) -> bool:
        return (
            (self.at_least is None or value >= self.at_least)
            and (self.above is None or value > self.above)
            and (self.at_most is None or value <= self.at_most)
            and (self.below is None or value < self.below)
        )

    def __str__(self) -> str:
        bounds = {name: bound for name, bound in vars(self).items() if bound is not None}
        return " and ".join(f"{name.replace('_', ' ')} {bound:,}" for name, bound in bounds.items())


@dataclass(frozen=True, eq=False)
class OneOf:
    """The names that a field accepts, where users can add to them. For use in `Annotated`."""

    names: Collection[str]


class Drops(NamedTuple):
    """The rate drops tenfold `at` these epochs `of` so many. Other schedules are scaled to fit."""

    at: tuple[int, ...]
    of: int


Positive = Annotated[float, Range(above=0)]
Weight = Annotated[float, Range(at_least=0)]
BelowOne = Annotated[float, Range(at_least=0, below=1)]
ImageCount = Annotated[int, Range(at_least=0, at_most=10_000_000)]
SomeImages = Annotated[int, Range(at_least=1, at_most=10_000_000)]
BatchSize = Annotated[int, Range(at_least=1, at_most=65_536)]
EpochCount = Annotated[int, Range(at_least=1, at_most=100_000)]
Share = Annotated[float, Range(at_least=0, at_most=1)]
InputSize = Annotated[int, Range(at_least=8, at_most=1024)] | None
ReadoutName = Literal["linear", "class_mean", "lda"]
OptimizerName = Literal["sgd", "adam", "adamw", "muon"]
ScheduleName = Literal["steps", "cosine", "linear"]
BackboneName = Annotated[str, OneOf(BACKBONES)]
ViewName = Annotated[str, OneOf(VIEWS)]


@dataclass(frozen=True, kw_only=True)
class Config:
    QUICK_LIMITS: ClassVar[Mapping[str, int]] = {}
    """What `--quick` shortens the schedule to."""
    QUICK_DEFAULTS: ClassVar[Mapping[str, Any]] = {}
    """What suits so short a schedule, where the space has no opinion."""
    CHECKED_WITH: ClassVar[Mapping[str, Any]] = {}
    """What `check_learner` uses in place of defaults that are too large for it."""

    lr: Positive = 0.1
    """Learning rate."""
    batch_size: BatchSize = 16
    """Stream images per step."""
    backbone: BackboneName = "resnet32"
    """The feature extractor: a built-in ResNet, or one given to `register_backbone`."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """`auto` is bf16 where the hardware has it natively."""
    deterministic: bool = True
    """Use deterministic kernels on CUDA, which exact resume needs."""
    cuda_graphs: bool = True
    """Replay each step's kernels as a CUDA graph, where the method allows it."""

    def __post_init__(self) -> None:
        """Raises `ValueError` for settings that do not go together."""
        if isinstance(self, Recipe):
            self.check_recipe(self.keeps_images())

    def keeps_images(self) -> bool:
        return False

    def acts_from(self) -> Mapping[str, int]:
        """The settings that do not act from the start, and the task from which each does."""
        return declared(self.__class__)

    def planned_steps(self, tasks: Sequence[Sequence[int]]) -> list[int]:
        """Steps of each task, given its classes' image counts. Only estimates of time use it."""
        return [math.ceil(sum(counts) / self.batch_size) for counts in tasks]


@dataclass(frozen=True, kw_only=True)
class OnlineConfig(Config):
    """The setting of the comparison in DELTA's released code."""

    backbone: BackboneName = "reduced_resnet18"
    """The feature extractor."""
    weight_decay: Weight = 0.0
    """Weight decay. There is no momentum."""
    memory_size: ImageCount = 2000
    """Stored images."""
    replay_size: Annotated[int, Range(at_least=0, at_most=65_536)] = 32
    """Stored images replayed in each step."""

    def keeps_images(self) -> bool:
        return self.memory_size > 0


@dataclass(frozen=True, kw_only=True)
class ScheduleConfig(Config):
    """PyCIL's CIFAR recipe."""

    QUICK_LIMITS: ClassVar[Mapping[str, int]] = {"first_epochs": 10, "epochs": 8}
    QUICK_DEFAULTS: ClassVar[Mapping[str, Any]] = {"batch_size": 16, "lr": 0.02}
    FIRST_DROPS: ClassVar[Drops] = Drops(at=(60, 120, 170), of=200)
    DROPS: ClassVar[Drops] = Drops(at=(80, 120, 150), of=170)

    batch_size: BatchSize = 128
    """Images per step, exemplars included."""
    first_epochs: EpochCount = 200
    """Epochs of the first task."""
    epochs: Later[EpochCount] = 170
    """Epochs of each later task."""
    momentum: BelowOne = 0.9
    """SGD's momentum."""
    first_weight_decay: Weight = 5e-4
    """Weight decay of the first task."""
    weight_decay: Later[Weight] = 2e-4
    """Weight decay of later tasks."""

    def quota(self, classes: int) -> int:
        """Exemplars allowed per class once `classes` have been seen."""
        return 0

    def keeps_images(self) -> bool:
        return self.quota(1) > 0

    def epochs_of(self, task: int) -> int:
        return self.epochs if task else self.first_epochs

    def planned_steps(self, tasks: Sequence[Sequence[int]]) -> list[int]:
        steps = []
        stored: list[int] = []
        for task, counts in enumerate(tasks):
            stored += counts
            steps.append(self.epochs_of(task) * math.ceil(sum(stored) / self.batch_size))
            quota = self.quota(len(stored))
            stored = [min(count, quota) for count in stored]
        return steps


@dataclass(frozen=True, kw_only=True)
class OfflineConfig(ScheduleConfig):
    """The same, with exemplars."""

    memory_per_class: ImageCount | None = None
    """Exemplars kept of each class; 20 if `memory_size` is not set either."""
    memory_size: ImageCount | None = None
    """Exemplars in all, split evenly over the classes seen. If both are set, both limits hold."""

    def __post_init__(self) -> None:
        if self.memory_per_class is None and self.memory_size is None:
            object.__setattr__(self, "memory_per_class", 20)
        super().__post_init__()

    def quota(self, classes: int) -> int:
        share = None if self.memory_size is None else self.memory_size // classes
        return min(limit for limit in (self.memory_per_class, share) if limit is not None)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Settings that `algos.bases` and the shared phases obey. A config opts in by inheriting."""

    input_size: InputSize = None
    """The side that images are resized to for the backbone; by default, the stream's."""
    optimizer: OptimizerName = "sgd"
    """All but SGD want a rate of 1e-3 to 1e-2."""
    filter_decay: Weight = 0.0
    """Muon's decoupled decay of convolutions' filters."""
    weight_average: BelowOne = 0.0
    """Predict with a moving average of the weights, with this decay per step; 0 for none."""
    test_flip: ReadOut[bool] = False
    """Predict from the mean feature of an image and its mirror image."""
    readout: ReadOut[ReadoutName] = "linear"
    """`class_mean` and `lda` are fitted on the stored images after each task."""

    def check_recipe(self, keeps_images: bool) -> None:
        if self.readout != "linear" and not keeps_images:
            raise ValueError(
                f"readout={self.readout} is fitted on stored images, but none are kept; "
                "set readout=linear"
            )
        if self.filter_decay and self.optimizer != "muon":
            raise ValueError("filter_decay is Muon's, so it needs optimizer=muon")


@dataclass(frozen=True, kw_only=True)
class Smoothing:
    label_smoothing: BelowOne = 0.0
    """The share of each target that is spread over all classes."""


@dataclass(frozen=True, kw_only=True)
class Targets(Smoothing):
    logit_adjustment: Weight = 0.0
    """In training, add this times the log of each class's count to its logit."""
    cutmix: Share = 0.0
    """The share of images that get a square of another pasted in."""


@dataclass(frozen=True, kw_only=True)
class OnlineRecipe(Targets, Recipe):
    view: ViewName = "none"
    """The augmentation: a built-in one, or one given to `register_view`."""


@dataclass(frozen=True, kw_only=True)
class OfflineRecipe(Targets, Recipe):
    view: ViewName = "light"
    """The augmentation: a built-in one, or one given to `register_view`."""
    schedule: ScheduleName = "steps"
    """How the rate falls within each phase."""
    milestones: tuple[Share, ...] | None = None
    """The shares of a phase after which `steps` drops tenfold; by default, the method's own."""
    warmup_steps: ImageCount = 0
    """Steps over which each phase's rate rises from zero."""

    def check_recipe(self, keeps_images: bool) -> None:
        super().check_recipe(keeps_images)
        if self.milestones is not None and self.schedule != "steps":
            raise ValueError("milestones need schedule=steps")


Settings = TypeVar("Settings")


def settings_of(kind: type[Settings], config: object) -> Settings:
    """The config if it has these settings, and otherwise their defaults."""
    return config if isinstance(config, kind) else kind()


@dataclass(frozen=True, kw_only=True)
class CentroidSettings:
    gamma2: Later[Weight] = 0.5
    """γ2, the weight of L_min, which pulls features to their centroid."""
    gamma3: Later[Weight] = 0.5
    """γ3, the weight of L_max, which pushes centroids apart."""


@dataclass(frozen=True, kw_only=True)
class CEdOption(CentroidSettings):
    ced: bool = False
    """After the first task, add TaE's centroid losses and class weights (its Table 4)."""
    beta: Later[BelowOne] = 0.97
    """β of those class weights."""
