"""The compiled text kernels. Each has a Python definition, which runs where they are missing."""

from functools import cache
from types import ModuleType


@cache
def text_kernels() -> ModuleType | None:
    import torch

    from clstance_ext import kernels

    return kernels.load() if kernels.available(torch.device("cpu")) else None
