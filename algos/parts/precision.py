"""bf16 is for backbones. Heads, losses and read-outs are cheap, and it would blur them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

import torch

_ALLOWED = ContextVar("bf16", default=False)


@contextmanager
def running_in(precision: str) -> Iterator[None]:
    """Sets what `mixed` does. Outside it, everything is fp32."""
    token = _ALLOWED.set(precision == "bf16")
    try:
        yield
    finally:
        _ALLOWED.reset(token)


def mixed(device: torch.device) -> AbstractContextManager[object]:
    """Autocast, if the run is in bf16. A `Backbone` enters this by itself."""
    if not _ALLOWED.get():
        return nullcontext()
    # A cached cast made with gradients off would cut the graph of a later pass.
    return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)


def cpu_has_bf16() -> bool:
    """Torch has no public way to ask. Should this one go, the answer is the safe one."""
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())
