"""Bilinear scoring of passages against claims."""

import torch
from torch import Tensor

from clstance_ext import kernels, reference
from clstance_ext.fallback import check_offsets, check_pairs, run_reference, under_autocast


def _autocast(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Under autocast, these operators run in its type, as matrix products do."""
    device = tensors[0].device.type
    if not under_autocast(device):
        return tensors
    dtype = torch.get_autocast_dtype(device)
    return tuple(
        tensor.to(dtype) if tensor.is_floating_point() and tensor.dtype != torch.float64 else tensor
        for tensor in tensors
    )


def bilinear_scores(claims: Tensor, matrix: Tensor, evidence: Tensor, offsets: Tensor) -> Tensor:
    """claims[b]ᵀ · matrix · evidence[j] for offsets[b] ≤ j < offsets[b + 1].

    Takes `claims` [B, Q], `matrix` [Q, D], `evidence` [P, D] and int64 `offsets` [B + 1], which
    rise from 0 to P. Returns [P].
    """
    claims, matrix, evidence = _autocast(claims, matrix, evidence)
    if kernels.available(claims.device):
        return torch.ops.clstance.bilinear_scores.default(claims, matrix, evidence, offsets)
    check_offsets(offsets, len(evidence), len(claims))
    scores = run_reference(reference.bilinear_scores, claims, matrix, evidence, offsets)
    return scores.to(claims.dtype)


def memory_hops(
    claim_lstm: Tensor,
    claim_cnn: Tensor,
    passage_lstm: Tensor,
    passage_cnn: Tensor,
    offsets: Tensor,
    matrix_lstm: Tensor,
    matrix_cnn: Tensor,
    tfidf: Tensor,
    claim_index: Tensor,
    document_index: Tensor,
) -> tuple[Tensor, Tensor]:
    """Both hops of the memory network for B pairs of a claim and a document.

    Pair b is claim `claim_index[b]` with passages offsets[d] ≤ j < offsets[d + 1] of document
    d = `document_index[b]`. With m and n a passage's two vectors and t its entry in `tfidf`:

        p = t · (claim_lstmᵀ matrix_lstm m)     n′ = p · n     q = claim_cnnᵀ matrix_cnn n′

    `tfidf` [T] and the returned q [T] run pair by pair over each pair's passages. The output
    [B, D′ + 6] is the mean of n′, then the maximum and the mean of t, of p and of q.
    """
    *vectors, matrix_lstm, matrix_cnn = _autocast(
        claim_lstm, claim_cnn, passage_lstm, passage_cnn, matrix_lstm, matrix_cnn
    )
    dtype = vectors[0].dtype
    if tfidf.dtype != dtype and tfidf.is_floating_point():
        tfidf = tfidf.to(dtype)
    arguments = (*vectors, offsets, matrix_lstm, matrix_cnn, tfidf, claim_index, document_index)
    if kernels.available(claim_lstm.device):
        return torch.ops.clstance.memory_hops.default(*arguments)
    check_offsets(offsets, len(passage_lstm), len(offsets) - 1)
    check_pairs(claim_index, len(claim_lstm), document_index, offsets, len(tfidf))
    output, q = run_reference(reference.memory_hops, *arguments)
    return output.to(dtype), q.to(dtype)


def _queries_like(claims: Tensor, passages: Tensor) -> Tensor:
    """The CPU keeps a claim times its matrix in at least float32."""
    like = reference.widen(claims) if claims.is_cpu else claims
    return like.new_empty(claims.shape[0], passages.shape[1])


@kernels.fake("bilinear_scores_forward")
def _bilinear_shapes(inputs: list[Tensor]) -> list[Tensor]:
    claims, _, evidence, _ = inputs
    return [claims.new_empty(evidence.shape[0]), _queries_like(claims, evidence)]


@kernels.fake("memory_hops_forward")
def _hops_shapes(inputs: list[Tensor]) -> list[Tensor]:
    """The output and q, then the two queries and the records of entries and pairs in bilinear.h."""
    claims, _, passage_lstm, passage_cnn, _, _, _, tfidf, index, _ = inputs
    return [
        claims.new_empty(index.shape[0], passage_cnn.shape[1] + 6),
        claims.new_empty(tfidf.shape),
        _queries_like(claims, passage_lstm),
        _queries_like(claims, passage_cnn),
        reference.widen(tfidf).new_empty(tfidf.shape[0], 3),
        index.new_empty(index.shape[0] + 8, 4),
    ]


@kernels.fake("bilinear_scores_backward")
@kernels.fake("memory_hops_backward")
def _gradient_shapes(saved: list[Tensor], incoming: list[Tensor], wanted: int) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for i, tensor in enumerate(saved) if wanted >> i & 1]
