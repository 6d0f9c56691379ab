"""A backbone that grows by sparse differences."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from algos.parts.average import norm_statistics
from algos.parts.backbones import Backbone
from algos.parts.folding import unchanging


class Difference(nn.Module):
    """Which weights a task may change, and what undoes the change."""

    bits: Tensor
    weights: Tensor
    statistics: Tensor

    def __init__(self, total: int, weights: int, statistics: int) -> None:
        super().__init__()
        self.total = total
        self.register_buffer("bits", torch.zeros((total + 7) // 8, dtype=torch.uint8))
        self.register_buffer("weights", torch.zeros(weights))
        self.register_buffer("statistics", torch.zeros(statistics))

    def mask(self) -> Tensor:
        unpacked = np.unpackbits(self.bits.cpu().numpy(), count=self.total)
        return torch.from_numpy(unpacked).bool().to(self.bits.device)


class SparseBranches(nn.Module):
    """The features of every branch, side by side, oldest first.

    Only the newest branch is stored whole. Each earlier one is its successor with a `Difference`
    undone, and runs as a frozen copy. Without `keep_branches` there is one network,
    updated in place.
    """

    def __init__(self, backbone: Backbone, keep_branches: bool) -> None:
        super().__init__()
        self.newest = backbone
        self.keep_branches = keep_branches
        self.differences = nn.ModuleList()
        self._frozen: list[nn.Module] | None = None
        self._selected = 0
        self.register_load_state_dict_post_hook(_forget_frozen)

    @property
    def width(self) -> int:
        return self.newest.width * (1 + len(self.differences) * self.keep_branches)

    @torch.no_grad()
    def add_branch(self, fraction: float) -> None:
        """Add a branch equal to the last. It trains nothing until `select` is called."""
        total = sum(weight.numel() for weight in self.newest.parameters())
        free = sum(weight.numel() for weight in self.newest.parameters() if weight.requires_grad)
        self._selected = min(free, max(1, round(fraction * free)))
        if self.keep_branches:
            statistics = _flatten(norm_statistics(self.newest))
            difference = Difference(total, self._selected, len(statistics))
            difference.statistics.copy_(statistics)
        else:
            self.differences = nn.ModuleList()
            difference = Difference(total, 0, 0)
        self.differences.append(difference)
        self._frozen = None

    def add_whole_branch(self) -> None:
        """Add a branch that trains in full, as DER's do."""
        self.add_branch(fraction=1)
        self.select([weight.detach() for weight in self.newest.parameters()])

    @torch.no_grad()
    def select(self, sensitivities: list[Tensor]) -> None:
        """Let the most sensitive weights of the newest branch train, whichever their layers."""
        difference = self._differences()[-1]
        pairs = zip(sensitivities, self.newest.parameters(), strict=True)
        free = [one if weight.requires_grad else one - torch.inf for one, weight in pairs]
        scores = _flatten(free).to(difference.bits.device)
        mask = torch.zeros_like(scores, dtype=torch.bool)
        mask[scores.argsort(descending=True, stable=True)[: self._selected]] = True
        difference.bits.copy_(torch.from_numpy(np.packbits(mask.cpu().numpy())))
        if self.keep_branches:
            difference.weights.copy_(_flatten(list(self.newest.parameters()))[mask])

    def masks(self) -> list[tuple[nn.Parameter, Tensor]]:
        weights = list(self.newest.parameters())
        pieces = _unflatten(self._differences()[-1].mask(), weights)
        return [
            (weight, torch.empty_like(weight, dtype=torch.bool).copy_(piece))
            for weight, piece in zip(weights, pieces, strict=True)
        ]

    def forward(self, images: Tensor) -> Tensor:
        return self._side_by_side(self._frozen_branches(), images)

    def before_expansion(self, images: Tensor) -> Tensor:
        """The previous task's features, for as long as the newest branch has not trained."""
        return self._side_by_side(self._frozen_branches()[:-1], images)

    @torch.no_grad()
    def earlier_branches(self) -> list[nn.Module]:
        branches: list[nn.Module] = [self.newest]
        for difference in reversed(self._differences() if self.keep_branches else []):
            branch = copy.deepcopy(branches[0])
            weights = list(branch.parameters())
            _assign(
                weights, _flatten(weights).masked_scatter(difference.mask(), difference.weights)
            )
            _assign(norm_statistics(branch), difference.statistics)
            branches.insert(0, branch)
        return branches[:-1]

    def _side_by_side(self, frozen: list[nn.Module], images: Tensor) -> Tensor:
        with torch.no_grad(), unchanging():
            earlier = [branch(images) for branch in frozen]
        return torch.cat([*earlier, self.newest(images)], 1)

    def _frozen_branches(self) -> list[nn.Module]:
        if self._frozen is None:
            self._frozen = [branch.eval() for branch in self.earlier_branches()]
        return self._frozen

    def _differences(self) -> list[Difference]:
        return [module for module in self.differences if isinstance(module, Difference)]


def _forget_frozen(branches: SparseBranches, _incompatible_keys: object) -> None:
    branches._frozen = None


def _flatten(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors]) if tensors else torch.zeros(0)


def _unflatten(flat: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    pieces = flat.split([tensor.numel() for tensor in like])
    return [piece.view(tensor.shape) for piece, tensor in zip(pieces, like, strict=True)]


def _assign(tensors: Sequence[Tensor], flat: Tensor) -> None:
    for tensor, piece in zip(tensors, _unflatten(flat, tensors), strict=True):
        tensor.copy_(piece)
