"""Runs a reference where there are no kernels, with the kernels' promises on precision."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor

from clstance_ext.reference import widen

Result = TypeVar("Result")


def under_autocast(device_type: str) -> bool:
    return device_type != "meta" and torch.is_autocast_enabled(device_type)


def run_reference(definition: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
    """Calls `definition` in at least float32, whatever autocast says."""
    wide = [
        widen(value) if isinstance(value, Tensor) and value.is_floating_point() else value
        for value in arguments
    ]
    device = arguments[0].device.type
    with torch.autocast(device, enabled=False) if under_autocast(device) else nullcontext():
        return definition(*wide, **options)


def check_offsets(offsets: Tensor, rows: int, segments: int) -> None:
    """Refuses offsets that a reference would follow to a wrong result."""
    if offsets.shape != (segments + 1,):
        raise ValueError(f"offsets must have shape [{segments + 1}], not {list(offsets.shape)}")
    if _can_read(offsets) and (
        offsets[0] != 0 or offsets[-1] != rows or offsets.diff().lt(0).any()
    ):
        raise ValueError(f"offsets must rise from 0 to the {rows} rows of passages")


def check_pairs(
    claim_index: Tensor, claims: int, document_index: Tensor, offsets: Tensor, entries: int
) -> None:
    """Refuses indices that a reference would follow to a wrong result."""
    if not _can_read(offsets):
        return
    for name, index, count in [
        ("claim_index", claim_index, claims),
        ("document_index", document_index, len(offsets) - 1),
    ]:
        if index.lt(0).any() or index.ge(count).any():
            raise ValueError(f"{name} must hold numbers from 0 to {count - 1}")
    passages = int(offsets.diff()[document_index].sum())
    if entries != passages:
        raise ValueError(f"tfidf has {entries} entries, but the pairs have {passages} passages")


def _can_read(tensor: Tensor) -> bool:
    return not (tensor.is_meta or torch.compiler.is_compiling())
