"""Makes torch believe in the pretend GPU. It leans on private parts throughout."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.optim import optimizer
from torch.utils import _foreach_utils

from benchmarks.pretend_gpu.graph import Graph
from benchmarks.pretend_gpu.tensors import DEVICE, Intercept, OnDevice

# The place of `hasPrimaryContext` among the virtual functions of at::CUDAHooksInterface.
SLOT_BY_VERSION = {"2.14": 4}
LIBRARY = Path(torch.__path__[0], "lib", "libtorch_cpu.so")


def why_unavailable() -> str | None:
    if not (torch.backends.cuda.is_built() and LIBRARY.exists()):
        return "the pretend GPU needs a CUDA build of torch, on Linux"
    if _version() not in SLOT_BY_VERSION:
        return (
            f"the pretend GPU patches torch's binary, and knows only {', '.join(SLOT_BY_VERSION)}"
        )
    return None


@contextmanager
def installed() -> Iterator[None]:
    stream, generator = mock.Mock(), DEVICE.generator
    cuda: dict[str, Any] = {
        "_lazy_init": lambda: None,
        "is_available": lambda: True,
        "current_device": lambda: 0,
        "get_device_name": lambda *_: "pretend GPU",
        "is_bf16_supported": lambda **_: True,
        "empty_cache": lambda: None,
        "default_generators": (generator,),
        "get_rng_state": lambda *_: generator.get_state(),
        "set_rng_state": lambda state, *_: generator.set_state(state),
        "Stream": lambda: stream,
        "current_stream": lambda: stream,
        "stream": nullcontext,
        "CUDAGraph": Graph,
        "is_current_stream_capturing": lambda: DEVICE.capture is not None,
        "get_sync_debug_mode": lambda: DEVICE.sync_debug_mode,
        "set_sync_debug_mode": lambda mode: setattr(DEVICE, "sync_debug_mode", mode),
    }
    torch._C._ensureCUDADeviceGuardSet()
    with ExitStack() as stack:
        stack.callback(torch._C._set_only_lift_cpu_tensors, torch._C._only_lift_cpu_tensors())
        torch._C._set_only_lift_cpu_tensors(True)
        stack.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
        torch.backends.cudnn.enabled = False
        for module in (optimizer, _foreach_utils):
            kinds = [*module._foreach_supported_types, OnDevice]
            stack.enter_context(mock.patch.object(module, "_foreach_supported_types", kinds))
        stack.enter_context(_claiming_a_context())
        stack.enter_context(mock.patch.multiple(torch.cuda, **cuda))
        stack.enter_context(mock.patch.object(torch.accelerator, "current_accelerator", _nothing))
        stack.enter_context(mock.patch.object(nn.Module, "_apply", _apply))
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        stack.enter_context(Intercept())
        yield


def _nothing(*_: Any, **__: Any) -> None:
    return None


def _apply(
    module: nn.Module, convert: Callable[[Tensor], Tensor], recurse: bool = True
) -> nn.Module:
    """Torch's own assigns to `data`, which cannot change a tensor's class."""
    for child in module.children() if recurse else ():
        child._apply(convert)
    for name, old in module._parameters.items():
        with torch.no_grad():
            if old is not None and (new := convert(old)) is not old:
                module._parameters[name] = nn.Parameter(new, old.requires_grad)
    for name, buffer in module._buffers.items():
        module._buffers[name] = None if buffer is None else convert(buffer)
    return module


@contextmanager
def _claiming_a_context() -> Iterator[None]:
    """Autograd asks CUDA's hooks for a context. They get a copy of their table that says yes."""
    pointer, header = ctypes.POINTER(ctypes.c_void_p), 2
    find_hooks = ctypes.CDLL(str(LIBRARY))._ZN2at6detail12getCUDAHooksEv
    find_hooks.restype = ctypes.POINTER(pointer)
    hooks = find_hooks()
    original = ctypes.cast(hooks[0], ctypes.c_void_p).value or 0
    table = (ctypes.c_void_p * 96)(*(hooks[0][slot - header] for slot in range(96)))
    yes = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.c_int8)(lambda *_: True)
    table[header + SLOT_BY_VERSION[_version()]] = ctypes.cast(yes, ctypes.c_void_p)
    hooks[0] = ctypes.cast(ctypes.addressof(table) + header * ctypes.sizeof(pointer), pointer)
    try:
        yield
    finally:
        hooks[0] = ctypes.cast(original, pointer)


def _version() -> str:
    return ".".join(torch.__version__.split(".")[:2])
