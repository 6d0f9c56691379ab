"""A CUDA graph's rules: fixed addresses, baked-in Python values, and no effect until a replay."""

from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from benchmarks.pretend_gpu.tensors import DEVICE, aten, execute, tensors_in


class Graph:
    def __init__(self) -> None:
        self._calls: list[tuple[Any, Any, Any, Any]] = []
        self._before: dict[int, tuple[torch.UntypedStorage, torch.UntypedStorage]] = {}

    def capture_begin(self, capture_error_mode: str = "global") -> None:
        self._generator = DEVICE.generator.get_state()
        DEVICE.capture = self._record

    def _record(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """It runs too, since only that tells the shapes. `capture_end` takes the effects back."""
        for tensor in tensors_in((args, kwargs)):
            storage = tensor.untyped_storage()
            if storage.data_ptr() not in self._before:
                self._before[storage.data_ptr()] = storage, storage.clone()
        result = execute(operator, args, kwargs)
        if not (operator.is_view or operator.overloadpacket is aten._unsafe_view):
            self._calls.append((operator, args, kwargs, result))
        return result

    def capture_end(self) -> None:
        DEVICE.capture, self._kernels = None, DEVICE.counts.pop("captured", 0)
        with _disable_current_modes():
            for storage, content in self._before.values():
                storage.copy_(content)
        self._before.clear()
        DEVICE.generator.set_state(self._generator)

    def replay(self) -> None:
        DEVICE.note("replay", "graph")
        DEVICE.note("replayed", "graph", self._kernels)
        with _disable_current_modes(), torch.no_grad():
            for operator, args, kwargs, kept in self._calls:
                fresh = execute(operator, args, kwargs)
                for old, new in zip(tensors_in(kept), tensors_in(fresh), strict=True):
                    if old is not new:
                        old.data.copy_(new)
