"""Muon (Jordan et al., 2024) for convolutions, which torch's own does not take."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from algos.parts.precision import mixed
from algos.parts.tensors import each

MOMENTUM = 0.9
# The published quintic. Five rounds bring every singular value near 1.
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
# With this size of entry an update is about as large as Adam's, so one rate serves both.
UPDATE_RMS = 0.2


class Muon(torch.optim.Adam):
    """Filters step along their orthogonalised momentum. Everything else takes Adam's step."""

    def __init__(self, weights: Any, filter_decay: float = 0.0, **options: Any) -> None:
        super().__init__(weights, **options)
        self.filter_decay = filter_decay

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.dim() == 4 and weight.grad is not None:
                    by_shape[weight.shape].append(weight)
            for filters in by_shape.values():
                self._step_filters(filters, group["lr"], group["weight_decay"])
        return super().step(closure)

    def _step_filters(self, filters: list[Any], lr: float | Tensor, decay: float) -> None:
        """All of one shape, so that they are orthogonalised as one batch."""
        directions = [weight.grad for weight in filters]
        for weight in filters:
            weight.grad = None  # Or Adam would step it too.
            if not self.state[weight]:
                self.state[weight].update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        momenta = [self.state[weight]["momentum"] for weight in filters]
        if decay:
            each("add_", directions, filters, alpha=decay)
        each("lerp_", momenta, directions, 1 - MOMENTUM)
        each("lerp_", directions, momenta, MOMENTUM)
        stacked = torch.stack([direction.permute(0, 2, 3, 1) for direction in directions])
        with mixed(stacked.device):
            steps = orthogonalise(stacked.flatten(2))
        steps = steps.float() * (lr * (-UPDATE_RMS * math.sqrt(max(steps.shape[1:]))))
        if self.filter_decay:
            each("mul_", filters, 1 - lr * self.filter_decay)
        each("add_", filters, list(steps.view(stacked.shape).permute(0, 1, 4, 2, 3)))


def orthogonalise(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT.contiguous()
    linear, cubic, quintic = NEWTON_SCHULZ
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices
