"""Machines with and without a usable GPU, made of a stand-in nvidia-smi and a patched torch."""

import os
from dataclasses import replace

import pytest
import torch

from orchestrator import LongTail, Space
from orchestrator.errors import BadInput
from orchestrator.runs import device
from orchestrator.runs.device import choose_device
from orchestrator.sweep.announcement import describe_resources
from tests.support.commands import Command, write_space

DRIVERS_GPU = device._drivers_gpu  # Other tests are shown no GPU.
CUDA_13_KERNELS = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
CUDA_12_KERNELS = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90a"]


@pytest.fixture(autouse=True)
def nvidia_smi(tmp_path, monkeypatch):
    """A machine without nvidia-smi or cards, until this is called with the former's script."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(device, "_drivers_gpu", DRIVERS_GPU)
    monkeypatch.setattr(device, "PCI_DEVICES", tmp_path / "pci")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)

    def install(script):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    return install


@pytest.fixture
def machine(nvidia_smi, monkeypatch):
    def build(capabilities, driver, cuda, kernels=None):
        """CUDA starts if `kernels` are given."""
        first = f"echo {capabilities[0]}" if driver >= 510 else "echo 'not a valid field'; exit 2"
        nvidia_smi(f"case $1 in *cap) {first};; *) echo 'Card 0, {driver}.54.03';; esac")

        def init():
            raise RuntimeError("No CUDA GPUs are available")

        monkeypatch.setattr(torch.version, "cuda", cuda)
        for name, stand_in in {
            "init": init,
            "is_available": lambda: kernels is not None,
            "device_count": lambda: len(capabilities),
            "get_arch_list": lambda: kernels,
            "get_device_name": "Card {}".format,
            "get_device_capability": lambda index: divmod(round(10 * capabilities[index]), 10),
        }.items():
            monkeypatch.setattr(torch.cuda, name, stand_in)

    return build


@pytest.mark.parametrize(
    ("capability", "kernels"),
    [
        (8.9, CUDA_13_KERNELS),
        (13.0, CUDA_13_KERNELS),
        (6.1, CUDA_12_KERNELS),
        (9.0, CUDA_12_KERNELS),
        (9.4, ["gfx942"]),
    ],
)
def test_a_gpu_with_kernels_is_chosen(machine, capability, kernels):
    machine([capability], 580, "13.0", kernels)
    assert choose_device() == "cuda"


@pytest.mark.parametrize(
    ("hardware", "message"),
    [
        (([8.6], 580, None), r"Card 0: it is a build without CUDA\. Install.*whl/cu130"),
        (([8.6], 535, None), r"without CUDA\. Install.*whl/cu126"),
        (([8.0], 535, "13.0"), r"needs driver 580 or later, and yours is 535\. Install.*cu126"),
        (([12.0], 570, "13.0"), r"yours is 570\. Install.*whl/cu128"),
        (([7.0], 515, "13.0"), r"Update the NVIDIA driver to 525 or later\. Install.*cu126"),
        (([7.5], 470, "13.0"), r"yours is 470\. Update the NVIDIA driver to 580 or later\.\nTo"),
        (([7.0], 580, "13.0", CUDA_13_KERNELS), r"compute capability 7\.0\. Install.*cu126"),
        (([8.6, 6.0], 580, "13.0", CUDA_13_KERNELS), r"Card 1: it has no kernels.*cu126"),
        (([12.0], 580, "12.6", CUDA_12_KERNELS), r"compute capability 12\.0\. Install.*cu130"),
        (([3.7], 580, "12.6", CUDA_12_KERNELS), r"3\.7\. No build"),
        (([8.6], 580, "13.0"), r"does not start \(No CUDA GPUs are available\)\. Check the driver"),
    ],
)
def test_an_unusable_gpu_is_refused_with_the_cause_and_the_cure(machine, hardware, message):
    machine(*hardware)
    with pytest.raises(BadInput, match=f"(?s){message}"):
        choose_device()


def test_hiding_the_gpus_asks_for_the_cpu_and_naming_a_missing_one_does_not(machine, monkeypatch):
    machine([8.6], 580, "13.0")
    for nothing in ("", "-1", "NoDevFiles"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", nothing)
        assert choose_device() == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    with pytest.raises(BadInput, match="CUDA_VISIBLE_DEVICES, which is '7'"):
        choose_device()


def test_a_failing_driver_matters_only_with_a_card_that_we_may_use(nvidia_smi, tmp_path):
    assert choose_device() == "cpu"
    nvidia_smi("echo 'Driver/library version mismatch'; exit 18")
    assert choose_device() == "cpu"
    (card := tmp_path / "pci/0000:01:00.0").mkdir(parents=True)
    (card / "vendor").write_text("0x10de\n")
    (card / "class").write_text("0x030200\n")
    with pytest.raises(BadInput, match=r"driver fails \(Driver/library version mismatch\)"):
        choose_device()
    nvidia_smi("echo 'No devices were found'; exit 6")
    assert choose_device() == "cpu"


def resources(**options):
    space = Space(method="er", stream=LongTail("digits"), **options)
    return describe_resources(replace(space, max_concurrent=1), address=None)


def test_a_sweep_that_asks_for_no_gpu_is_not_refused(machine):
    machine([8.6], 535, "13.0")
    assert resources(gpus_per_trial=0) == "Resources: 1 CPU core a trial, up to 1 at a time"


def test_a_sweep_says_that_apples_gpu_is_not_used(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert resources().endswith("(MPS) is there but is not supported, so trials run on the CPU")


def test_a_sweep_stops_before_it_writes_anything(machine, tmp_path):
    machine([8.6], 515, None)
    # No machine has this GPU, so the command's own torch finds none.
    env = {"CUDA_VISIBLE_DEVICES": "99", "PATH": f"{tmp_path}:{os.defpath}"}
    arguments = ["--space", write_space(tmp_path, ""), "--out", "out"]
    output = Command(tmp_path, "tune", *arguments, env=env).finish(2)
    assert output.startswith("error: PyTorch") and "pip install torch torchvision" in output
    assert not (tmp_path / "out").exists()
