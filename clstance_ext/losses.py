"""The two contrastive losses."""

import torch
from torch import Tensor

from clstance_ext import reference
from clstance_ext.fallback import run_reference
from clstance_ext.reference import AlignmentParts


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
    options = {"paired": paired, "normalize": normalize, "ignore_index": ignore_index}
    return run_reference(
        reference.alignment_loss, source, target, source_labels, target_labels, margin, **options
    )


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
    options = {"paired": paired, "normalize": normalize, "ignore_index": ignore_index}
    with torch.no_grad():
        return run_reference(
            reference.alignment_parts,
            source,
            target,
            source_labels,
            target_labels,
            margin,
            **options,
        )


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
    return run_reference(
        reference.supcon_loss,
        embeddings,
        labels,
        temperature,
        weights,
        groups,
        ignore_index=ignore_index,
    )
