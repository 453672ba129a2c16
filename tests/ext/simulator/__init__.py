"""A pytest plugin under which the `device` fixture's CPU tensors go to the CUDA kernels.

The kernels are compiled as C++ for an sm_80 GPU that runs on the CPU, and each of their accesses is
checked for bounds, alignment, races and unwritten memory. It needs GCC 12 or later, on Linux.
"""

import os

import torch

from clstance_ext import build, reference
from tests.ext.simulator.compiling import build_library

# torch has products into a wider type only in CUDA, and only there does autocast widen a sum.
widening = torch.library.Library("aten", "IMPL")


def widened_mm(left, right, dtype, *, out):
    return out.copy_(left.to(dtype) @ right.to(dtype))


def widened_addmm(base, left, right, dtype, *, beta=1, alpha=1, out):
    return out.copy_(beta * base + alpha * left.to(dtype) @ right.to(dtype))


def widened_sum(tensor, dim, keepdim=False, *, dtype=None):
    with torch.autocast("cpu", enabled=False):
        return tensor.sum(dim, keepdim, dtype=dtype or reference.widen(tensor).dtype)


def pytest_configure():
    os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"  # each buffer is then its own allocation
    library = build_library()
    torch.ops.load_library(library)  # now, so that every tensor comes from its allocator
    build.find_or_build = lambda: library
    widening.impl("mm.dtype_out", widened_mm, "CPU")
    widening.impl("addmm.dtype_out", widened_addmm, "CPU")
    widening.impl("sum.dim_IntList", widened_sum, "AutocastCPU")
