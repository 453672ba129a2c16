"""Runs a reference where there are no kernels, with the kernels' promises on precision."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from clstance_ext.reference import widen

Result = TypeVar("Result")


def run_reference(definition: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
    """Calls `definition` in at least float32, whatever autocast says."""
    wide = [
        widen(value) if isinstance(value, Tensor) and value.is_floating_point() else value
        for value in arguments
    ]
    with torch.autocast(arguments[0].device.type, enabled=False):
        return definition(*wide, **options)
