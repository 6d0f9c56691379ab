"""These tests run on the GPU if there is one, and otherwise on a pretend one."""

from contextlib import nullcontext

import pytest
import torch

from algos.parts.backbones import BACKBONES, BUILT_IN, ResNet

REAL = torch.cuda.is_available()
WITH_SHORTCUTS = ("[delta]", "[delta-plus]", "[tae]", "[memo]")
"""The tests whose backbone has two stages, and so strides and either kind of shortcut."""


@pytest.fixture(autouse=True)
def gpu(monkeypatch, request):
    device = nullcontext()
    if not REAL:
        from benchmarks import pretend_gpu

        if reason := pretend_gpu.why_unavailable():
            pytest.skip(f"there is no GPU, and {reason}")
        device = pretend_gpu.installed()
    # Every operator of the pretend GPU passes through Python, and a real one has many tests.
    widths = (8, 16) if request.node.name.lower().endswith(WITH_SHORTCUTS) else (8,)
    for name in BUILT_IN:
        widths, project = (16, 32, 64) if REAL else widths, name != "resnet32"
        monkeypatch.setitem(BACKBONES, name, lambda _, w=widths, p=project: ResNet(w, 1, p, False))
    with device:
        yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def replays(gpu, monkeypatch):
    """Grows with each replay of a graph."""
    seen, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(
        torch.cuda.CUDAGraph, "replay", lambda graph: (seen.append(None), replay(graph))
    )
    return seen
