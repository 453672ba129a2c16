"""Each operator in plain PyTorch: the specification, the tests' oracle and the fallback.

Matrix products run in the type of the inputs and everything after them in at least float32.
Shapes never depend on values, so `torch.compile` takes each function whole. Arguments are not
checked here; the public functions do that.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class AlignmentParts(NamedTuple):
    """The alignment loss is `equal + separation`."""

    equal: Tensor
    """Stance equal alignment (SEA): what the pairs with equal labels add to the mean."""
    separation: Tensor
    """Stance separation alignment (SSA): what the pairs with different labels add."""
    active_share: Tensor
    """The share of the pairs with different labels that lie inside the margin."""


def widen(values: Tensor) -> Tensor:
    """`values` in at least float32."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def unit_rows(rows: Tensor) -> Tensor:
    """Rows of length 1. A zero row has no direction, so it stays zero and gets no gradient."""
    wide = widen(rows)
    squares = wide.square().sum(1, keepdim=True)
    zero = squares == 0
    return (wide * squares.masked_fill(zero, 1).rsqrt().masked_fill(zero, 0)).to(rows.dtype)


def squared_distances(source: Tensor, target: Tensor, centre: Tensor) -> Tensor:
    """d² for all pairs. Far from the origin, the expanded square cancels unless it is centred."""
    source, target = source - centre, target - centre
    lengths = widen(source).square().sum(1)[:, None] + widen(target).square().sum(1)
    return (lengths - 2 * widen(source @ target.T)).clamp_min(0)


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
    """A pair costs d² when its labels are equal, and max(0, margin − d²) when they differ."""
    source_labels, target_labels = source_labels.long(), target_labels.long()
    source_kept, target_kept = source_labels != ignore_index, target_labels != ignore_index
    source = source.where(source_kept[:, None], 0)
    target = target.where(target_kept[:, None], 0)
    if normalize:
        source, target = unit_rows(source), unit_rows(target)
    if paired:
        distances = (widen(source) - widen(target)).square().sum(1)
        pairs = (source_kept & target_kept).sum()
    else:
        total = widen(source).sum(0) + widen(target).sum(0)
        centre = total / (source_kept.sum() + target_kept.sum()).clamp_min(1)
        distances = squared_distances(source, target, centre.detach().to(source.dtype))
        pairs = source_kept.sum() * target_kept.sum()
        source_labels, source_kept = source_labels[:, None], source_kept[:, None]
    kept, same = source_kept & target_kept, source_labels == target_labels
    different = kept & ~same
    hinges = (margin - distances).relu().where(different, 0)
    return AlignmentParts(
        distances.where(kept & same, 0).sum() / pairs.clamp_min(1),
        hinges.sum() / pairs.clamp_min(1),
        (hinges > 0).sum().to(hinges.dtype) / different.sum().clamp_min(1),
    )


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
    """Contrastive stance alignment: SEA + SSA."""
    equal, separation, _ = alignment_parts(
        source,
        target,
        source_labels,
        target_labels,
        margin,
        paired=paired,
        normalize=normalize,
        ignore_index=ignore_index,
    )
    return equal + separation


def label_distances(labels: Tensor, dtype: torch.dtype) -> Tensor:
    """Δ for all pairs: how many labels differ, or for class ids whether the class does."""
    if labels.dim() == 1:
        return (labels[:, None] != labels).to(dtype)
    labels = labels.to(dtype)
    counts = labels.sum(1)
    return counts[:, None] + counts - 2 * (labels @ labels.T)


def supcon_loss(
    embeddings: Tensor,
    labels: Tensor,
    temperature: float = 0.07,
    weights: Tensor | None = None,
    groups: Tensor | None = None,
    *,
    ignore_index: int = -100,
) -> Tensor:
    """The mean of log Σ_{k≠i} w_ik·exp(s_ik) − mean_{p∈P(i)} s_ip over rows with a positive."""
    others = ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    if labels.dim() == 1:
        kept = labels.long() != ignore_index
        embeddings = embeddings.where(kept[:, None], 0)
        others = others & kept & kept[:, None]
    units = unit_rows(embeddings)
    similarities = widen(units @ units.T) / temperature
    delta = label_distances(labels, similarities.dtype)
    positives = others & (delta == 0)
    if groups is not None:
        positives = positives & (groups[:, None] == groups)
    negatives = delta if weights is None else weights.to(delta.dtype)[delta.long()]
    pair_weights = negatives.where(others & (delta != 0), 0).masked_fill(positives, 1)
    counts = positives.sum(1)
    anchors = counts > 0
    # A row with no positive may have no terms at all, and log 0 would put NaN in the gradient.
    log_weights = pair_weights.where(anchors[:, None], 1).log()
    attraction = similarities.where(positives, 0).sum(1) / counts.clamp_min(1)
    losses = (similarities + log_weights).logsumexp(1) - attraction
    return (losses * anchors).sum() / anchors.sum().clamp_min(1)


def segment_of_each_row(lengths: Tensor, rows: int) -> Tensor:
    """Lengths 2, 0, 1 give 0, 0, 2."""
    positions = torch.arange(rows, device=lengths.device)
    return torch.searchsorted(lengths.cumsum(0), positions, right=True)


def bilinear_scores(claims: Tensor, matrix: Tensor, evidence: Tensor, offsets: Tensor) -> Tensor:
    """claims[b]ᵀ · matrix · evidence[j] for each evidence row j of each segment b."""
    segment = segment_of_each_row(offsets.diff(), len(evidence))
    return (widen(claims @ matrix)[segment] * widen(evidence)).sum(1).to(claims.dtype)


def segment_mean(values: Tensor, segment: Tensor, lengths: Tensor) -> Tensor:
    """The mean row of each segment; zeros for an empty one."""
    totals = values.new_zeros(len(lengths), values.shape[1]).index_add(0, segment, values)
    return totals / lengths.clamp_min(1)[:, None]


def segment_max(values: Tensor, segment: Tensor, segments: int) -> Tensor:
    """Each column's maximum in each segment, taken from the first row that has it."""
    rows, columns = values.shape
    index = segment[:, None].expand(rows, columns)
    plain = values.detach()
    largest = plain.new_full((segments, columns), -torch.inf).scatter_reduce(
        0, index, plain, "amax"
    )
    positions = torch.arange(rows, device=values.device)[:, None]
    candidates = positions.where((plain == largest[segment]) | plain.isnan(), rows)
    first = index.new_full((segments, columns), rows).scatter_reduce(0, index, candidates, "amin")
    return torch.cat([values, values.new_zeros(1, columns)]).gather(0, first)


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
    """The memory network's inference (F), generalisation (G) and output (O) components."""
    lengths = offsets.diff()[document_index]
    pair = segment_of_each_row(lengths, len(tfidf))
    shift = offsets[document_index] - (lengths.cumsum(0) - lengths)
    passage = torch.arange(len(tfidf), device=tfidf.device) + shift[pair]
    claim = claim_index[pair]

    t = widen(tfidf)
    p = t * (widen(claim_lstm @ matrix_lstm)[claim] * widen(passage_lstm)[passage]).sum(1)
    updated = p[:, None] * widen(passage_cnn)[passage]
    q = (widen(claim_cnn @ matrix_cnn)[claim] * updated).sum(1)

    scores = torch.stack([t, p, q], 1)
    summary = [segment_max(scores, pair, len(lengths)), segment_mean(scores, pair, lengths)]
    output = torch.cat(
        [segment_mean(updated, pair, lengths), torch.stack(summary, 2).flatten(1)], 1
    )
    return output.to(claim_lstm.dtype), q.to(claim_lstm.dtype)
