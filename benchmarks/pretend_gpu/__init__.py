"""A stand-in for CUDA, for the tests and for counting a step's launches on a machine without a GPU.

Its tensors say `cuda:0`, take CUDA's autocast and composite paths, refuse to mix with the host's,
and compute on the CPU. Its graphs keep CUDA's rules. It has no streams, allocator or cuDNN.
"""

from benchmarks.pretend_gpu.patches import installed, why_unavailable
from benchmarks.pretend_gpu.tensors import DEVICE

__all__ = ["DEVICE", "installed", "why_unavailable"]
