"""How much arithmetic a run holds, and how fast this machine can multiply matrices."""

import time

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.plain.common import resnet
from benchmarks.timing.work import BATCH, SIDE, whole_run


def matmul_peak(device: str, precision: str) -> float:
    """Operations a second. In fp32, a GPU's convolutions use TF32, so its peak does too."""
    torch.backends.cuda.matmul.allow_tf32 = True
    size, dtype = 1536 if device == "cpu" else 8192, {"bf16": torch.bfloat16}.get(precision)
    matrix, best = torch.randn(size, size, device=device, dtype=dtype), torch.inf
    for _ in range(8):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        best = min(best, time.perf_counter() - started)
    return 2 * size**3 / best


def operations(method: str, tasks: int) -> float:
    """Of the convolutions in a full-length run's first tasks. A backward pass counts as two."""
    with FlopCounterMode(display=False) as counter:
        resnet().eval()(torch.zeros(1, 3, SIDE, SIDE))
    passes = 0
    for task, work in enumerate(whole_run(method)[:tasks]):
        if method == "delta":
            # Stream, replay and a view of each: forward, backward, and forward again.
            passes += work["step"] * 4 * BATCH[method] * 4 + work["evaluate"]
        else:
            passes += work["step"] * BATCH[method] * (task + 3) + work.get("select", 0) * (task + 2)
            passes += (work.get("centroids", 0) + work["herd"] + work["evaluate"]) * (task + 1)
    return passes * counter.get_total_flops()
