"""Bilinear scoring of passages against claims."""

from torch import Tensor

from clstance_ext import reference
from clstance_ext.fallback import run_reference


def bilinear_scores(claims: Tensor, matrix: Tensor, evidence: Tensor, offsets: Tensor) -> Tensor:
    """claims[b]ᵀ · matrix · evidence[j] for offsets[b] ≤ j < offsets[b + 1].

    Takes `claims` [B, Q], `matrix` [Q, D], `evidence` [P, D] and int64 `offsets` [B + 1], which
    rise from 0 to P. Returns [P].
    """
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
    output, q = run_reference(
        reference.memory_hops,
        claim_lstm,
        claim_cnn,
        passage_lstm,
        passage_cnn,
        offsets,
        matrix_lstm,
        matrix_cnn,
        tfidf,
        claim_index,
        document_index,
    )
    return output.to(claim_lstm.dtype), q.to(claim_lstm.dtype)
