"""The two contrastive losses."""

from typing import Any

import torch
from torch import Tensor

from clstance_ext import kernels, reference
from clstance_ext.arguments import alignment_rows, check_supcon, check_supcon_values
from clstance_ext.fallback import run_reference
from clstance_ext.reference import AlignmentParts, widen


def alignment_loss(
    source: Tensor,
    target: Tensor,
    source_labels: Tensor,
    target_labels: Tensor,
    margin: float = 1.0,
    *,
    paired: bool = False,
    normalize: bool = False,
    ignore_index: int = -100,
) -> Tensor:
    """Contrastive stance alignment between `source` [N, D] and `target` [M, D] rows.

    With d² the squared distance, a pair costs d² when its labels are equal and
    max(0, margin − d²) when they differ. The result is the mean over all N × M pairs, or over the
    N row-by-row pairs with `paired`. `normalize` compares unit vectors. Rows whose label is
    `ignore_index` are skipped.
    """
    source, target = alignment_rows(source, target, source_labels, target_labels, margin, paired)
    arguments = (source, target, source_labels, target_labels, margin)
    if kernels.available(source.device):
        return torch.ops.clstance.alignment_loss.default(
            *arguments, paired, normalize, ignore_index
        )
    options = {"paired": paired, "normalize": normalize, "ignore_index": ignore_index}
    return run_reference(reference.alignment_loss, *arguments, **options)


def alignment_parts(
    source: Tensor,
    target: Tensor,
    source_labels: Tensor,
    target_labels: Tensor,
    margin: float = 1.0,
    *,
    paired: bool = False,
    normalize: bool = False,
    ignore_index: int = -100,
) -> AlignmentParts:
    """The two parts of `alignment_loss` and its share of active hinges, without gradients."""
    source, target = alignment_rows(source, target, source_labels, target_labels, margin, paired)
    arguments = (source.detach(), target.detach(), source_labels, target_labels, margin)
    if kernels.available(source.device):
        _, parts, _, _ = torch.ops.clstance._alignment_with_gradients.default(
            *arguments, paired, normalize, ignore_index, False, False
        )
        return AlignmentParts(*parts.unbind())
    options = {"paired": paired, "normalize": normalize, "ignore_index": ignore_index}
    return run_reference(reference.alignment_parts, *arguments, **options)


def supcon_loss(
    embeddings: Tensor,
    labels: Tensor,
    temperature: float = 0.07,
    weights: Tensor | None = None,
    groups: Tensor | None = None,
    *,
    ignore_index: int = -100,
) -> Tensor:
    """Supervised contrastive loss of `embeddings` [N, D], with harder negatives weighing more.

    `labels` is an [N, L] matrix of 0 and 1, or [N] class ids. A negative whose labels differ in Δ
    places weighs Δ, or `weights[Δ]`. With `groups` [N], the positives are only the rows of the same
    group. Rows whose class id is `ignore_index` are skipped.
    """
    arguments = (embeddings, labels, temperature, weights, groups)
    check_supcon(*arguments)
    if kernels.available(embeddings.device):
        return torch.ops.clstance.supcon_loss.default(*arguments, ignore_index)
    valid = check_supcon_values(labels, weights)
    loss = run_reference(reference.supcon_loss, *arguments, ignore_index=ignore_index)
    return loss.where(valid, torch.nan)


def _gradient_like(rows: Tensor, wanted: bool) -> Tensor:
    return widen(rows).new_empty(rows.shape[0] if wanted else 0, rows.shape[1])


@kernels.fake("_alignment_with_gradients")
def _alignment_shapes(source: Tensor, target: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    *_, for_source, for_target = rest
    gradients = _gradient_like(source, for_source), _gradient_like(target, for_target)
    return gradients[0].new_empty(()), gradients[0].new_empty(3), *gradients


@kernels.fake("_supcon_with_gradient")
def _supcon_shapes(embeddings: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    gradient = _gradient_like(embeddings, wanted=rest[-1])
    return gradient.new_empty(()), gradient


@kernels.fake("_scale_gradients")
def _scaled_shapes(gradients: list[Tensor], factor: Tensor, dtype: torch.dtype) -> list[Tensor]:
    return [gradient.new_empty(gradient.shape, dtype=dtype) for gradient in gradients]
