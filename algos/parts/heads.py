"""Classifiers over features."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from algos.data import Rows
from algos.parts.features import Encoder, class_means, encode

LDA_SHRINKAGE = 0.1


class GrowingLinear(nn.Module):
    """A linear head that gains classes and features and keeps what it has learnt."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(0, 0))
        self.bias = nn.Parameter(torch.empty(0))

    @torch.no_grad()
    def grow(self, classes: int, width: int) -> None:
        fresh = nn.Linear(width, classes)
        fresh.bias.zero_()
        old_classes, old_width = self.weight.shape
        fresh.weight[:old_classes, :old_width] = self.weight
        fresh.bias[:old_classes] = self.bias
        self.weight, self.bias = nn.Parameter(fresh.weight), nn.Parameter(fresh.bias)

    @torch.no_grad()
    def align(self, old_classes: int) -> None:
        """Give the new classes' rows the old rows' mean length."""
        lengths = self.weight.norm(dim=1)
        self.weight[old_classes:] *= lengths[:old_classes].mean() / lengths[old_classes:].mean()

    def forward(self, features: Tensor) -> Tensor:
        """Features from before the last widening meet only the columns that existed then."""
        return F.linear(features, self.weight[:, : features.shape[1]], self.bias)


class MemoryReadout(nn.Module):
    """Nearest class mean or LDA on normalised features, fitted on the memory alone.

    A class with no stored image is never predicted.
    """

    weight: Tensor
    bias: Tensor

    def __init__(self, kind: str, classes: int, width: int) -> None:
        super().__init__()
        self.kind = kind
        self.register_buffer("weight", torch.zeros(classes, width))
        self.register_buffer("bias", torch.full((classes,), -torch.inf))

    def fit(self, encoder: Encoder, memory: Rows) -> None:
        if len(memory):
            features, labels = encode(encoder, memory)
            self.fit_features(F.normalize(features, dim=1), labels)

    def fit_features(self, features: Tensor, labels: Tensor) -> None:
        means, present = class_means(features, labels, len(self.bias))
        if self.kind == "class_mean":
            weight, bias = F.normalize(means, dim=1), torch.zeros_like(self.bias)
        else:
            centred = features - means[labels]
            covariance = centred.T @ centred / len(centred)
            # With one image a class there is no spread to shrink towards.
            spread = covariance.diagonal().mean().clamp(min=1e-8)
            sphere = spread * torch.eye(len(covariance), device=covariance.device)
            weight = torch.linalg.solve(covariance.lerp(sphere, LDA_SHRINKAGE), means.T).T
            bias = -(weight * means).sum(1) / 2
        self.weight.copy_(weight)
        self.bias.copy_(bias.where(present, -torch.inf))

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(F.normalize(features, dim=1), self.weight, self.bias)
