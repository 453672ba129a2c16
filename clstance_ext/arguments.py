"""Checks the losses' arguments, for the kernels and the fallback alike."""

import math

import torch
from torch import Tensor

FLOATS = (torch.float64, torch.float32, torch.bfloat16, torch.float16)


def _check_rows(name: str, rows: Tensor) -> None:
    if not isinstance(rows, Tensor):
        raise TypeError(f"{name} must be a tensor, but is a {type(rows).__name__}")
    if rows.dtype not in FLOATS:
        raise TypeError(
            f"{name} must be float64, float32, bfloat16 or float16, but is {rows.dtype}"
        )
    if rows.dim() != 2:
        raise ValueError(f"{name} must have shape [rows, width], but has shape {list(rows.shape)}")


def _check_beside(name: str, tensor: Tensor, rows_name: str, rows: Tensor) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, but is a {type(tensor).__name__}")
    if tensor.device != rows.device:
        raise ValueError(
            f"{name} is on {tensor.device}, but {rows_name} is on {rows.device}: "
            "move them to one device"
        )


def _check_ids(name: str, ids: Tensor, rows_name: str, rows: Tensor) -> None:
    _check_beside(name, ids, rows_name, rows)
    if ids.dtype.is_floating_point or ids.dtype.is_complex:
        raise TypeError(f"{name} must hold integer ids, but is {ids.dtype}: call .long() on it")
    if ids.shape != (rows.shape[0],):
        raise ValueError(
            f"{name} must have shape [{rows.shape[0]}], one id for each row of {rows_name}, "
            f"but has shape {list(ids.shape)}"
        )


def _check_number(name: str, number: float) -> None:
    if isinstance(number, Tensor):
        raise TypeError(f"{name} must be a number, not a tensor, since it gets no gradient")
    if not -math.inf < number < math.inf:
        raise ValueError(f"{name} must be finite, but is {number}")


def alignment_rows(
    source: Tensor,
    target: Tensor,
    source_labels: Tensor,
    target_labels: Tensor,
    margin: float,
    paired: bool,
) -> tuple[Tensor, Tensor]:
    """`source` and `target`, checked. Under autocast they may differ in type: the wider wins."""
    _check_rows("source", source)
    _check_rows("target", target)
    _check_beside("target", target, "source", source)
    _check_ids("source_labels", source_labels, "source", source)
    _check_ids("target_labels", target_labels, "target", target)
    _check_number("margin", margin)
    if source.shape[1] != target.shape[1]:
        raise ValueError(
            f"target has width {target.shape[1]}, but source has width {source.shape[1]}"
        )
    if paired and source.shape[0] != target.shape[0]:
        raise ValueError(
            f"paired=True needs a row of target for each of the {source.shape[0]} rows of source, "
            f"but target has {target.shape[0]}"
        )
    if source.dtype == target.dtype:
        return source, target
    if not torch.is_autocast_enabled(source.device.type):
        raise TypeError(
            f"target is {target.dtype}, but source is {source.dtype}: convert one of them"
        )
    common = torch.promote_types(source.dtype, target.dtype)
    return source.to(common), target.to(common)


def check_supcon(
    embeddings: Tensor,
    labels: Tensor,
    temperature: float,
    weights: Tensor | None,
    groups: Tensor | None,
) -> None:
    _check_rows("embeddings", embeddings)
    _check_beside("labels", labels, "embeddings", embeddings)
    rows = embeddings.shape[0]
    if labels.dim() == 1:
        _check_ids("labels", labels, "embeddings", embeddings)
    elif labels.dim() != 2 or labels.shape[0] != rows:
        raise ValueError(
            f"labels must have shape [{rows}] for class ids or [{rows}, labels] for a matrix, "
            f"but has shape {list(labels.shape)}"
        )
    _check_number("temperature", temperature)
    if temperature <= 0:
        raise ValueError(f"temperature must be above 0, but is {temperature}")
    if groups is not None:
        _check_ids("groups", groups, "embeddings", embeddings)
    if weights is None:
        return
    _check_beside("weights", weights, "embeddings", embeddings)
    entries = 2 if labels.dim() == 1 else labels.shape[1] + 1
    if weights.shape != (entries,):
        raise ValueError(
            f"weights must have shape [{entries}], one entry for each label distance from 0 to "
            f"{entries - 1}, but has shape {list(weights.shape)}"
        )
    if weights.requires_grad and torch.is_grad_enabled():
        raise ValueError("weights gets no gradient: pass weights.detach()")


def check_supcon_values(labels: Tensor, weights: Tensor | None) -> Tensor:
    """The kernels' own checks, for the fallback: an error on the CPU, and False elsewhere."""
    binary = ((labels == 0) | (labels == 1) | (labels.dim() == 1)).all()
    positive = binary.new_ones(()) if weights is None else (weights[1:] >= 0).all()
    if labels.is_cpu and not torch.compiler.is_compiling():
        if not binary:
            raise ValueError("labels is a matrix, so it must hold only 0 and 1")
        if not positive:
            raise ValueError("weights must be 0 or more")
    return binary & positive
