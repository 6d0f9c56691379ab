"""Which backbone suits a stream, and whether one that is not built in can run on it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from algos.config import Config, Recipe
from algos.frozen.base import FrozenConfig
from algos.learner import Learner
from algos.parts.augment import LARGEST_SMALL_IMAGE
from algos.parts.backbones import BUILT_IN, make_backbone
from orchestrator.errors import BadInput


def suited_defaults(method: type[Learner], image_size: int) -> dict[str, str]:
    """ResNet-32 never pools, so on large images it would take hours and tens of gigabytes."""
    for_cifar = method.Config.backbone in ("resnet32", "reduced_resnet18")
    return {"backbone": "resnet18"} if for_cifar and image_size > LARGEST_SMALL_IMAGE else {}


def check_configs(configs: Sequence[Config], image_size: int, others: Iterable[str] = ()) -> None:
    """Each backbone at each size that it is given, and the `others` at the first config's."""
    sizes = [input_size_of(type(config), vars(config)) for config in configs]
    used = {(config.backbone, size) for config, size in zip(configs, sizes, strict=True)}
    unused = set(others) - {name for name, _ in used}
    for name, input_size in used | {(name, sizes[0]) for name in unused}:
        check_backbones([name], image_size, input_size)


def input_size_of(config: type[Config], settings: Mapping[str, Any]) -> int | None:
    """A user's config may have a field of that name which means something else."""
    return settings.get("input_size") if issubclass(config, Recipe | FrozenConfig) else None


def check_backbones(names: Iterable[str], image_size: int, input_size: int | None = None) -> None:
    for name in set(names) - BUILT_IN:
        try:
            make_backbone(name, image_size, input_size)
        except BadInput:
            raise
        except Exception as error:
            raise BadInput(
                f"The backbone {name} fails on {input_size or image_size}-pixel images: "
                f"{type(error).__name__}: {error}"
            ) from None
