"""A backbone under a linear head, and a frozen copy of any network."""

import copy
from typing import Self

import torch
from torch import Tensor, nn

from algos.parts.backbones import make_backbone
from algos.parts.folding import unchanging
from algos.parts.heads import GrowingLinear


class Classifier(nn.Module):
    def __init__(self, backbone: str, image_size: int, input_size: int | None = None) -> None:
        super().__init__()
        self.backbone = make_backbone(backbone, image_size, input_size)
        self.head = GrowingLinear()

    def grow(self, classes: int) -> None:
        self.head.grow(classes, self.backbone.width)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.backbone(images))


class Frozen(nn.Module):
    """Its weights and statistics never change. Gradients still pass through to its input."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return self

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.set_grad_enabled(torch.is_grad_enabled() and inputs.requires_grad), unchanging():
            return self.network(inputs)


def trainable(*modules: nn.Module) -> list[nn.Parameter]:
    return [weight for module in modules for weight in module.parameters() if weight.requires_grad]
