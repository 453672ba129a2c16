"""Fused contrastive losses and bilinear scoring as PyTorch operators. Needs only torch."""

from clstance_ext.bilinear import bilinear_scores, memory_hops
from clstance_ext.build import KernelError
from clstance_ext.kernels import Status, status
from clstance_ext.losses import alignment_loss, alignment_parts, supcon_loss
from clstance_ext.modules import AlignmentLoss, BilinearScores, MemoryHops, SupConLoss
from clstance_ext.reference import AlignmentParts

__all__ = [
    "AlignmentLoss",
    "AlignmentParts",
    "BilinearScores",
    "KernelError",
    "MemoryHops",
    "Status",
    "SupConLoss",
    "alignment_loss",
    "alignment_parts",
    "bilinear_scores",
    "memory_hops",
    "status",
    "supcon_loss",
]
