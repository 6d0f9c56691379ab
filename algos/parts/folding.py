"""Convolutions with their batch norm folded in, for passes that need no gradient.

Nothing tells when a weight changes: a graph's replay and some kernels move no version counter. So
folded weights are never checked. They last for a scope, which must end before the weights change.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from algos.parts.precision import cpu_has_bf16

Folds = dict[tuple[nn.Conv2d, torch.dtype], "FoldedConv"]
# Private operators. Without them, the public convolution does the work.
ONEDNN = ("_reorder_convolution_weight", "_convolution_pointwise", "_convolution_pointwise_")

_SCOPE = ContextVar[tuple[Folds | None, bool]]("folds", default=(None, False))


@contextmanager
def folding(folds: Folds, everything: bool = True) -> Iterator[None]:
    """Keep folded weights in `folds`: of every network, or only of those run as `unchanging`."""
    token = _SCOPE.set((folds, everything))
    try:
        yield
    finally:
        _SCOPE.reset(token)


def unchanging() -> AbstractContextManager[None]:
    """A promise that the networks run here stay as they are until the phase ends."""
    folds, _ = _SCOPE.get()
    return folding({} if folds is None else folds)


def folded(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> "FoldedConv | None":
    folds, active = _SCOPE.get()
    if folds is None or not active or norm.training or torch.is_grad_enabled():
        return None
    device = conv.weight.device.type
    mixed = torch.is_autocast_enabled(device)
    key = conv, torch.get_autocast_dtype(device) if mixed else conv.weight.dtype
    if key not in folds:
        folds[key] = FoldedConv(conv, norm, key[1])
    return folds[key]


class FoldedConv:
    """The weights are cast once. In bf16 on the CPU they are also laid out once for oneDNN,
    which then adds the shortcut and rectifies in the same pass as it convolves."""

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d, dtype: torch.dtype) -> None:
        assert norm.running_mean is not None and norm.running_var is not None
        weight, bias = fuse_conv_bn_weights(
            conv.weight, None, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
        self._weight = weight.detach().to(dtype, memory_format=torch.channels_last)
        self._bias = bias.detach().to(dtype)
        self._stride, self._padding = conv.stride, conv.padding
        self._geometry = (conv.padding, conv.stride, conv.dilation, conv.groups)
        self._fuses = (
            weight.is_cpu
            and dtype == torch.bfloat16
            and cpu_has_bf16()
            and all(hasattr(torch.ops.mkldnn, name) for name in ONEDNN)
        )
        if self._fuses:
            self._weight = torch.ops.mkldnn._reorder_convolution_weight(
                self._weight, *self._geometry
            )

    def __call__(self, maps: Tensor, rectify: bool, shortcut: Tensor | None = None) -> Tensor:
        """`shortcut` may be overwritten."""
        maps = maps.to(self._bias.dtype)
        if not self._fuses:
            maps = F.conv2d(maps, self._weight, self._bias, self._stride, self._padding)
            maps = maps if shortcut is None else maps.add_(shortcut)
            return maps.relu_() if rectify else maps
        layer = (maps, self._weight, self._bias, *self._geometry)
        if shortcut is None:
            return torch.ops.mkldnn._convolution_pointwise(
                *layer, "relu" if rectify else "none", (), ""
            )
        shortcut = shortcut.contiguous(memory_format=torch.channels_last)
        return torch.ops.mkldnn._convolution_pointwise_.binary(
            shortcut, *layer, "add", 1, "relu" if rectify else None, (), ""
        )
