"""Where this machine trains. A GPU that PyTorch cannot use is an error, not days on the CPU."""

import os
import re
import shlex
import subprocess
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch

from orchestrator.errors import BadInput

NO_DEVICES = ("", "-1", "NoDevFiles")
"""Values of CUDA_VISIBLE_DEVICES. The last is Slurm's, for a job that asked for no GPU."""
PCI_DEVICES = Path("/sys/bus/pci/devices")
OLDEST_DRIVER = {12: 525, 13: 580}
"""For each major version of CUDA."""


@dataclass(frozen=True)
class Wheel:
    index: str
    oldest_driver: int
    capabilities: range


WHEELS = (
    Wheel("cu130", OLDEST_DRIVER[13], range(75, 130)),
    Wheel("cu126", OLDEST_DRIVER[12], range(50, 100)),
    Wheel("cu128", 570, range(75, 130)),
)
"""PyTorch's builds, the most wanted first."""


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int | None
    """Such as 86 for compute capability 8.6."""
    driver: int | None


def choose_device() -> Literal["cuda", "cpu"]:
    """Raises `BadInput` if there is a GPU that cannot be used. Takes none of a GPU's memory."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in NO_DEVICES:
        return "cpu"
    with warnings.catch_warnings(action="ignore"):  # The refusal says it all, once.
        if torch.cuda.is_available():
            for index in range(torch.cuda.device_count()):
                _check_kernels(index)
            return "cuda"
        if gpu := _drivers_gpu():
            raise _unavailable(gpu)
    return "cpu"


def why_the_cpu() -> str:
    if torch.backends.mps.is_available():
        return "Apple's GPU (MPS) is there but is not supported"
    return "No GPU was found"


def _check_kernels(index: int) -> None:
    major, minor = torch.cuda.get_device_capability(index)
    capability = 10 * major + minor
    built = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    # Machine code runs within its major version. PTX is compiled for any later GPU.
    if built and not any(
        int(code) <= capability and (kind == "compute" or int(code) // 10 == major)
        for kind, code in built
    ):
        listed = _drivers_gpu()
        gpu = Gpu(torch.cuda.get_device_name(index), capability, listed.driver if listed else None)
        cause = f"it has no kernels for compute capability {major}.{minor}"
        raise _refusal(gpu.name, cause, _remedy(gpu))


def _unavailable(gpu: Gpu) -> BadInput:
    if torch.version.cuda is None:
        return _refusal(gpu.name, "it is a build without CUDA", _remedy(gpu))
    needed = OLDEST_DRIVER.get(int(torch.version.cuda.split(".")[0]), 0)
    if gpu.driver and gpu.driver < needed:
        cause = f"CUDA {torch.version.cuda} needs driver {needed} or later, and yours is"
        return _refusal(gpu.name, f"{cause} {gpu.driver}", _remedy(gpu))
    cause = "CUDA does not start"
    try:
        torch.cuda.init()
    except RuntimeError as error:
        cause += f" ({str(error).strip()})"
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    suspect = "the driver" if visible is None else f"CUDA_VISIBLE_DEVICES, which is {visible!r},"
    return _refusal(gpu.name, cause, f"Check {suspect} with nvidia-smi.")


def _remedy(gpu: Gpu) -> str:
    if gpu.capability is None:  # A driver that cannot tell is older than any build allows.
        return f"Update the NVIDIA driver to {WHEELS[0].oldest_driver} or later."
    wheels = [wheel for wheel in WHEELS if gpu.capability in wheel.capabilities]
    if not wheels:
        return "No build that we know of supports this GPU: see https://pytorch.org/get-started."
    fitting = [wheel for wheel in wheels if not gpu.driver or gpu.driver >= wheel.oldest_driver]
    wheel, pip = (fitting or wheels)[0], f"{shlex.quote(sys.executable)} -m pip"
    update = f"Update the NVIDIA driver to {wheel.oldest_driver} or later. " * (not fitting)
    return (
        f"{update}Install a build that fits:\n  {pip} uninstall -y torch torchvision && {pip} "
        f"install torch torchvision --index-url https://download.pytorch.org/whl/{wheel.index}"
    )


def _refusal(name: str, cause: str, remedy: str) -> BadInput:
    return BadInput(
        f"PyTorch {torch.__version__} cannot use this machine's {name}: {cause}. {remedy}\n"
        'To train on the CPU, set CUDA_VISIBLE_DEVICES="".'
    )


def _drivers_gpu() -> Gpu | None:
    """The first GPU that NVIDIA's driver lets this process see."""
    try:
        listed, capability = _query("name,driver_version"), _query("compute_cap")
    except (OSError, subprocess.TimeoutExpired):
        return None
    if listed.returncode:
        # Machine images bring nvidia-smi to machines without a card, and schedulers hide cards.
        complaint = " ".join((listed.stdout + listed.stderr).split()).rstrip(".")
        if "No devices were found" in complaint or not _has_card():
            return None
        raise _refusal("GPU", f"its driver fails ({complaint})", "Reboot, or reinstall the driver.")
    found = re.search(r"^(.+), (\d+)\.", listed.stdout, re.MULTILINE)
    digits = re.search(r"^(\d+)\.(\d)$", capability.stdout, re.MULTILINE)
    return found and Gpu(found[1], digits and int(digits[1] + digits[2]), int(found[2]))


def _query(fields: str) -> subprocess.CompletedProcess[str]:
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def _has_card() -> bool:
    nvidia, display = "0x10de", "0x03"
    return any(
        (device / "vendor").read_text().startswith(nvidia)
        and (device / "class").read_text().startswith(display)
        for device in PCI_DEVICES.glob("*")
    )
