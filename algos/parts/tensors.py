"""Work on many tensors at once."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


@torch.no_grad()
def each(operation: str, tensors: Sequence[Tensor], *arguments: Any, **options: Any) -> None:
    """An in-place method on every tensor, in one kernel. A list has an argument for each tensor."""
    if not tensors:
        return
    if together := getattr(torch, f"_foreach_{operation}", None):  # Private, so it may go.
        together(tensors, *arguments, **options)
        return
    for index, tensor in enumerate(tensors):
        own = [one[index] if isinstance(one, list) else one for one in arguments]
        getattr(tensor, operation)(*own, **options)


def gradients(loss: Tensor, weights: Sequence[Tensor]) -> list[Tensor]:
    """Zero for a weight that is frozen, or that the loss does not use."""
    free = [weight for weight in weights if weight.requires_grad]
    found = iter(torch.autograd.grad(loss, free, materialize_grads=True) if free else ())
    return [next(found) if one.requires_grad else torch.zeros_like(one) for one in weights]
