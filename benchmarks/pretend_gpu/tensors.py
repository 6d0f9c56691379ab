"""The pretend GPU's tensors, and the rules that its operators keep."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

aten, CUDA, CPU = torch.ops.aten, torch.device("cuda", 0), torch.device("cpu")
WAITING = {
    *(aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.bincount, aten.equal),
    *(aten._unique2, aten.allclose, aten._linalg_check_errors),
}
INDEXING = {aten.index, aten.index_put_, aten.index_put, aten._index_put_impl_}
NESTS, PLAIN = {list, tuple}, {int, float, bool}
NO_KERNEL = ("empty", "new_empty", "_unsafe_view", "detach", "_has_compatible")


@dataclass
class Device:
    counts: Counter[str] = field(default_factory=Counter)
    """Of `kernel`, `copy` from the host, `wait`, `replay`, and `replayed` kernels."""
    generator: torch.Generator = field(default_factory=torch.Generator)
    sync_debug_mode: int | str = 0
    capture: Callable[[Any, Any, Any], Any] | None = None

    def note(self, event: str, operator: object, times: int = 1) -> None:
        if self.capture and event != "kernel":
            raise RuntimeError(f"{operator}: operation not permitted when stream is capturing")
        if event == "wait" and self.sync_debug_mode in ("error", 2):
            raise RuntimeError(f"{operator} called a synchronizing CUDA operation")
        self.counts["captured" if self.capture else event] += times


DEVICE = Device()


class OnDevice(Tensor):
    host: Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, host: Tensor) -> "OnDevice":
        self = Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=CUDA
        )
        self.host = host
        return self

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return dispatch(operator, args, kwargs or {})

    def __repr__(self) -> str:  # type: ignore[override]
        return f"OnDevice({self.host})"

    def tolist(self) -> Any:
        DEVICE.note("wait", "tolist")
        return self.host.tolist()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.host.__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        if id(self) not in memo:
            copy = memo[id(self)] = OnDevice(self.host.clone()).requires_grad_(self.requires_grad)
            vars(copy).update(_is_param=getattr(self, "_is_param", False))
        return memo[id(self)]


class Intercept(TorchDispatchMode):
    """Also sees the operators that make a device's tensor from none."""

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return dispatch(operator, args, kwargs or {})


def dispatch(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    tensors = tensors_in((args, kwargs))
    theirs, target = [one for one in tensors if isinstance(one, OnDevice)], kwargs.get("device")
    if not theirs and (target is None or target.type != "cuda"):
        return operator(*args, **kwargs)
    stays = target is None or target.type == "cuda"
    if operator.overloadpacket is aten.copy_:
        stays = isinstance(args[0], OnDevice)
    _check(operator, args, kwargs, tensors, stays)
    result = (DEVICE.capture or execute)(operator, *_mapped(_on_host, (args, kwargs)))
    # No version counter moves here, as for some of CUDA's kernels: nothing may rely on them.
    if operator._schema.is_mutable and isinstance(result, Tensor):
        for tensor in tensors:
            if _on_host(tensor) is result and tensor.stride() == result.stride():
                return tensor
    if not stays or result is None:
        return result
    result = _mapped(lambda one: OnDevice(one) if isinstance(one, Tensor) else one, result)
    if theirs and (operator.is_view or operator._schema.is_mutable):
        return return_and_correct_aliasing(operator, args, kwargs, result)
    return result


def execute(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    with torch._C._DisableAutocast():
        if torch.Tag.nondeterministic_seeded not in operator.tags:
            return operator(*args, **kwargs)
        with _drawing_on_device():
            return operator(*args, **kwargs)


@contextmanager
def _drawing_on_device() -> Iterator[None]:
    with torch.random.fork_rng([]):
        torch.set_rng_state(DEVICE.generator.get_state())
        yield
        DEVICE.generator.set_state(torch.get_rng_state())


def tensors_in(value: Any) -> list[Tensor]:
    """Torch's pytrees take longer than most of these operators."""
    if isinstance(value, Tensor):
        return [value]
    parts = value.values() if type(value) is dict else value if type(value) in NESTS else ()
    return [tensor for part in parts if type(part) not in PLAIN for tensor in tensors_in(part)]


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is dict:
        return {name: _mapped(function, part) for name, part in value.items()}
    if type(value) in NESTS:
        return type(value)([one if type(one) in PLAIN else _mapped(function, one) for one in value])
    return function(value)


def _on_host(value: Any) -> Any:
    if isinstance(value, OnDevice):
        return value.host
    return CPU if isinstance(value, torch.device) else value


def _check(operator: Any, args: Any, kwargs: Any, tensors: list[Tensor], stays: bool) -> None:
    """Raise where CUDA would, and count what it would do."""
    family, name = operator.overloadpacket, operator.__name__
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{operator}: expected a 'cuda' generator but found 'cpu'")
    if family in (aten._to_copy, aten.copy_):
        source = args[family is aten.copy_]
        if not source.numel():
            return
        if not (stays and isinstance(source, OnDevice)):
            DEVICE.note("copy" if stays else "wait", operator)
            if stays and not (kwargs.get("non_blocking") or any(args[2:])):
                DEVICE.note("wait", operator)
            return
    elif family in INDEXING:
        if not all(isinstance(one, OnDevice) or not one.dim() for one in (args[0], *args[2:3])):
            raise RuntimeError(f"{operator}: the indexed tensor or the values are on the host")
        for index in args[1]:
            on_host = index is not None and not isinstance(index, OnDevice) and index.numel()
            if on_host or (index is not None and index.dtype == torch.bool):
                DEVICE.note("wait", operator)
    elif not name.startswith("_has_compatible"):
        for tensor in tensors:
            written = operator._schema.is_mutable and tensor is args[0]
            if not isinstance(tensor, OnDevice) and (tensor.dim() or written):
                raise RuntimeError(f"{operator}: expected all tensors to be on the same device")
    if family in WAITING:
        DEVICE.note("wait", operator)
    elif name.startswith(("_foreach", "_fused")) and not _alike(args):
        if name.startswith("_fused"):
            raise RuntimeError(f"{operator}: the tensors must have one dtype and layout")
        DEVICE.note("kernel", operator, len(args[0]))
    elif not (operator.is_view or name.startswith(NO_KERNEL)):
        DEVICE.note("kernel", operator)


def _alike(args: Any) -> bool:
    """Whether CUDA takes these lists in one kernel. The fused Adam's fifth and later are exempt."""

    def layout(tensor: Tensor) -> object:
        strides = [
            step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1
        ]
        return tensor.dtype, tensor.shape, strides

    lists = [one for one in args[:4] if isinstance(one, list) and one and torch.is_tensor(one[0])]
    layouts = [list(map(layout, one)) for one in lists]
    return len({one.dtype for one in lists[0]}) == 1 and all(one == layouts[0] for one in layouts)
