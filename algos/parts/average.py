"""A moving average of weights."""

import copy
from collections.abc import Iterable, Sequence

from torch import Tensor, nn

from algos.parts.tensors import each


def blend(averages: Sequence[Tensor], latest: Sequence[Tensor], decay: float, count: int) -> None:
    """The plain mean of the `count` values so far, until that forgets more slowly than `decay`."""
    each("lerp_", averages, list(latest), max(1 - decay, 1 / count))


def averaged_state(network: nn.Module, weights: Iterable[Tensor]) -> list[Tensor]:
    """The weights, and the batch-norm statistics that go with them."""
    return [*weights, *norm_statistics(network)]


def norm_statistics(network: nn.Module) -> list[Tensor]:
    return [buffer for name, buffer in network.named_buffers() if "running_" in name]


class Averaged(nn.Module):
    """A copy of a network that follows it."""

    def __init__(self, network: nn.Module, decay: float) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).requires_grad_(False)
        self.decay, self.updates = decay, 0

    def update(self, network: nn.Module) -> None:
        self.updates += 1
        blend(_floats(self.network), _floats(network), self.decay, self.updates)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def get_extra_state(self) -> int:
        return self.updates

    def set_extra_state(self, state: int) -> None:
        self.updates = state


def _floats(network: nn.Module) -> list[Tensor]:
    return [one for one in (*network.parameters(), *network.buffers()) if one.is_floating_point()]
