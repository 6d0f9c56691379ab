"""The device, precision and thread count of a run. Its bits depend on all three."""

import ctypes
import os
import platform
import re
from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch

from algos.config import Config
from algos.parts.precision import cpu_has_bf16, running_in

# On a full GPU, making a context or a library's handle fails with these, as plain RuntimeErrors.
NO_ROOM = re.compile(
    r"CUDA error: out of memory|CU[A-Z]+_STATUS_(ALLOC_FAILED|NOT_INITIALIZED|\w*ALLOCATION_FAILED)"
)


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str

    def in_use(self) -> AbstractContextManager[None]:
        return running_in(self.precision)

    def describe(self) -> dict[str, str | int]:
        on_gpu = self.device.type == "cuda"
        return {
            "device": self.device.type,
            "processor": (
                torch.cuda.get_device_name() if on_gpu else torch.backends.cpu.get_cpu_capability()
            ),
            "precision": self.precision,
            "threads": torch.get_num_threads(),
            "torch": str(torch.__version__),
        }


def prepare(config: Config, device_type: str) -> Hardware:
    """Resolve the precision and set this process's kernel choices."""
    if device_type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(config.deterministic)
        # That would also fill every new tensor, which takes a kernel each and fixes no result.
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        torch.backends.cudnn.benchmark = not config.deterministic
        torch.backends.cudnn.allow_tf32 = False  # Or fp32 would keep 10 bits of its 23.
    elif platform.libc_ver()[0] == "glibc":
        _keep_freed_memory()
    precision: str = config.precision
    if precision == "auto":
        precision = "bf16" if _has_native_bf16(device_type) else "fp32"
    return Hardware(torch.device(device_type), precision)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or bool(NO_ROOM.search(str(error)))


def explain(error: BaseException) -> str:
    operator, found, _ = str(error).partition(" does not have a deterministic implementation")
    if found:
        return (
            f"{operator} has no deterministic kernel on this GPU. Pass --set deterministic=false; "
            "a resumed run then differs from an unbroken one in its last bits"
        )
    return f"{type(error).__name__}: {error}"


def _keep_freed_memory() -> None:
    """glibc would return a step's activations to the kernel, and fault them in again next step."""
    trim_threshold, mmap_threshold, libc = -1, -3, ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 2**30)
    libc.mallopt(mmap_threshold, 2**25)  # The largest that it accepts.


def _has_native_bf16(device_type: str) -> bool:
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return cpu_has_bf16()
