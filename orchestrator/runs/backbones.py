"""Which backbone suits a stream, and whether one that is not built in can run on it."""

from collections.abc import Iterable

from algos.learner import Learner
from algos.parts.augment import LARGEST_SMALL_IMAGE
from algos.parts.backbones import BUILT_IN, make_backbone
from orchestrator.errors import BadInput


def suited_defaults(method: type[Learner], image_size: int) -> dict[str, str]:
    """ResNet-32 never pools, so on large images it would take hours and tens of gigabytes."""
    for_cifar = method.Config.backbone in ("resnet32", "reduced_resnet18")
    return {"backbone": "resnet18"} if for_cifar and image_size > LARGEST_SMALL_IMAGE else {}


def check_backbones(names: Iterable[str], image_size: int) -> None:
    for name in set(names) - BUILT_IN:
        try:
            make_backbone(name, image_size)
        except BadInput:
            raise
        except Exception as error:
            raise BadInput(
                f"The backbone {name} fails on {image_size}-pixel images: "
                f"{type(error).__name__}: {error}"
            ) from None
