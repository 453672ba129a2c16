"""The operators as `nn.Module`s."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from clstance_ext.bilinear import bilinear_scores, memory_hops
from clstance_ext.distributed import GlobalBatch, is_distributed
from clstance_ext.losses import alignment_loss, supcon_loss

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


class AlignmentLoss(nn.Module):
    """`alignment_loss`. With `gather`, over the rows of every rank of `process_group`."""

    def __init__(
        self,
        margin: float = 1.0,
        *,
        paired: bool = False,
        normalize: bool = False,
        ignore_index: int = -100,
        gather: bool = False,
        process_group: "ProcessGroup | None" = None,
    ) -> None:
        super().__init__()
        self.margin = margin
        self.paired = paired
        self.normalize = normalize
        self.ignore_index = ignore_index
        self.gather = gather
        self.process_group = process_group

    def forward(
        self, source: Tensor, target: Tensor, source_labels: Tensor, target_labels: Tensor
    ) -> Tensor:
        if self.gather and is_distributed(self.process_group):
            sources = GlobalBatch(source, self.process_group)
            targets = sources if self.paired else GlobalBatch(target, self.process_group)
            source, target = sources.join(source, "source"), targets.join(target, "target")
            source_labels = sources.join(source_labels, "source_labels")
            target_labels = targets.join(target_labels, "target_labels")
        return alignment_loss(
            source,
            target,
            source_labels,
            target_labels,
            self.margin,
            paired=self.paired,
            normalize=self.normalize,
            ignore_index=self.ignore_index,
        )


class SupConLoss(nn.Module):
    """`supcon_loss`. With `gather`, over the rows of every rank of `process_group`."""

    weights: Tensor | None

    def __init__(
        self,
        temperature: float = 0.07,
        weights: Tensor | Sequence[float] | None = None,
        *,
        ignore_index: int = -100,
        gather: bool = False,
        process_group: "ProcessGroup | None" = None,
    ) -> None:
        super().__init__()
        self.temperature = temperature
        self.ignore_index = ignore_index
        self.gather = gather
        self.process_group = process_group
        if weights is not None and not isinstance(weights, Tensor):
            weights = torch.tensor(weights, dtype=torch.float32)
        self.register_buffer("weights", weights, persistent=False)

    def forward(self, embeddings: Tensor, labels: Tensor, groups: Tensor | None = None) -> Tensor:
        if self.gather and is_distributed(self.process_group):
            batch = GlobalBatch(embeddings, self.process_group)
            embeddings, labels = batch.join(embeddings, "embeddings"), batch.join(labels, "labels")
            groups = None if groups is None else batch.join_groups(groups)
        return supcon_loss(
            embeddings,
            labels,
            self.temperature,
            self.weights,
            groups,
            ignore_index=self.ignore_index,
        )


def _new_matrix(claim_width: int, passage_width: int) -> nn.Parameter:
    """Scaled so that vectors with unit variance give scores with unit variance."""
    matrix = torch.randn(claim_width, passage_width)
    return nn.Parameter(matrix / (claim_width * passage_width) ** 0.5)


class BilinearScores(nn.Module):
    """`bilinear_scores` with a learned `matrix`."""

    def __init__(self, claim_width: int, evidence_width: int) -> None:
        super().__init__()
        self.matrix = _new_matrix(claim_width, evidence_width)

    def forward(self, claims: Tensor, evidence: Tensor, offsets: Tensor) -> Tensor:
        return bilinear_scores(claims, self.matrix, evidence, offsets)


class MemoryHops(nn.Module):
    """`memory_hops` with a learned `matrix_lstm` and `matrix_cnn`."""

    def __init__(self, lstm_width: int = 300, cnn_width: int = 100) -> None:
        super().__init__()
        self.matrix_lstm = _new_matrix(lstm_width, lstm_width)
        self.matrix_cnn = _new_matrix(cnn_width, cnn_width)

    def forward(
        self,
        claim_lstm: Tensor,
        claim_cnn: Tensor,
        passage_lstm: Tensor,
        passage_cnn: Tensor,
        offsets: Tensor,
        tfidf: Tensor,
        claim_index: Tensor,
        document_index: Tensor,
    ) -> tuple[Tensor, Tensor]:
        return memory_hops(
            claim_lstm,
            claim_cnn,
            passage_lstm,
            passage_cnn,
            offsets,
            self.matrix_lstm,
            self.matrix_cnn,
            tfidf,
            claim_index,
            document_index,
        )
