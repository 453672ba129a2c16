"""The rows of the operator benchmark: their inputs, our call and what a user would write instead.

The rivals are leaner than `clstance_ext.reference`: they neither centre the data nor skip ignored
rows, and they take passages as a dense batch with no offsets or indices to follow.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

import clstance_ext

FNC1_MIX = (0.074, 0.017, 0.178, 0.731)
BALANCED = (0.25, 0.25, 0.25, 0.25)
FRAMES = 14
TEMPERATURE = 0.07


@dataclass
class Problem:
    """`ours` takes the `leaves`, whose gradients are wanted; `plain` takes `constants` too."""

    leaves: list[Tensor]
    ours: Callable
    plain: Callable
    constants: tuple = ()
    library: Callable | None = None


def plain_alignment(source, target, source_labels, target_labels):
    lengths = source.float().square().sum(1)[:, None] + target.float().square().sum(1)
    distances = lengths - 2 * (source @ target.T).float()
    same = source_labels[:, None] == target_labels
    return torch.where(same, distances, (1 - distances).relu()).mean()


def plain_supcon(embeddings, labels):
    units = normalize(embeddings)
    similarities = (units @ units.T).float() / TEMPERATURE
    signs = 2 * labels.to(embeddings.dtype) - 1
    delta = (FRAMES - (signs @ signs.T).float()) / 2
    rows = torch.arange(len(labels), device=labels.device)
    positives = (delta == 0) & (rows[:, None] != rows)
    totals = ((delta + positives) * (similarities - 1 / TEMPERATURE).exp()).sum(1)
    counts = positives.sum(1)
    attraction = (similarities * positives).sum(1) / counts.clamp_min(1)
    losses = totals.log() + 1 / TEMPERATURE - attraction
    return (losses * (counts > 0)).sum() / (counts > 0).sum()


def by_products(claims, matrix, evidence):
    queries = (claims @ matrix)[:, :, None]
    return (evidence.unflatten(0, (len(claims), -1)) @ queries).flatten()


def by_sums(claims, matrix, evidence):
    """The same scores as a product and a sum, which torch.compile fuses with their neighbours."""
    queries = (claims @ matrix)[:, None]
    return (evidence.unflatten(0, (len(claims), -1)) * queries).sum(2).flatten()


def plain_hops(
    claim_lstm, claim_cnn, passage_lstm, passage_cnn, matrix_lstm, matrix_cnn, tfidf, scores
):
    t = tfidf.view(len(claim_lstm), -1)
    p = t * scores(claim_lstm, matrix_lstm, passage_lstm).view_as(t)
    updated = p.view(-1, 1) * passage_cnn
    q = scores(claim_cnn, matrix_cnn, updated).view_as(t)
    summary = torch.stack([part for s in (t, p, q) for part in (s.max(1).values, s.mean(1))], 1)
    return torch.cat([updated.unflatten(0, t.shape).mean(1), summary], 1), q.flatten()


def alignment(dtype, sources, targets, width, mix=FNC1_MIX):
    # Squared distances scatter around the margin of 1, so about half of the hinges are active.
    leaves = [(torch.randn(n, width) / (2 * width) ** 0.5).to(dtype) for n in (sources, targets)]
    labels = tuple(torch.tensor(mix).multinomial(n, replacement=True) for n in (sources, targets))
    ours = lambda source, target: clstance_ext.alignment_loss(source, target, *labels)  # noqa: E731
    return Problem(leaves, ours, plain_alignment, labels)


def metric_learning_loss(classes):
    """pytorch-metric-learning's SupConLoss, which has class ids and no weights, if installed."""
    try:
        from pytorch_metric_learning.losses import SupConLoss
    except ImportError:
        return None
    loss = SupConLoss(TEMPERATURE)
    return lambda embeddings: loss(embeddings, classes)


def supcon(dtype, rows, width):
    # Two views of each article, with three of the 14 frames on average.
    labels = (torch.rand(rows // 2, FRAMES) < 3 / FRAMES).float().repeat(2, 1)
    classes = (labels * 2 ** torch.arange(FRAMES)).sum(1).long()
    return Problem(
        [torch.randn(rows, width, dtype=dtype)],
        lambda embeddings: clstance_ext.supcon_loss(embeddings, labels, TEMPERATURE),
        plain_supcon,
        (labels,),
        metric_learning_loss(classes),
    )


def bilinear(dtype, claims, passages, width):
    shapes = [(claims, width), (width, width), (claims * passages, width)]
    offsets = torch.arange(claims + 1) * passages
    return Problem(
        [torch.randn(shape, dtype=dtype) / width**0.25 for shape in shapes],
        lambda *leaves: clstance_ext.bilinear_scores(*leaves, offsets),
        by_sums,
    )


def hops(dtype, pairs, passages, scores=by_products, lstm=300, cnn=100):
    vectors = [(rows, width) for rows in (pairs, pairs * passages) for width in (lstm, cnn)]
    leaves = [torch.randn(shape, dtype=dtype) for shape in vectors]
    leaves += [torch.randn(width, width, dtype=dtype) / width for width in (lstm, cnn)]
    tfidf = torch.rand(pairs * passages, dtype=dtype)
    offsets, index = torch.arange(pairs + 1) * passages, torch.arange(pairs)
    return Problem(
        leaves,
        lambda *x: clstance_ext.memory_hops(*x[:4], offsets, *x[4:], tfidf, index, index),
        plain_hops,
        (tfidf, scores),
    )


@dataclass(frozen=True)
class Case:
    operator: Callable[..., Problem]
    sizes: tuple
    dtype: torch.dtype = torch.bfloat16
    plotted: bool = False

    @property
    def name(self) -> str:
        sizes = " x ".join(f"{size:,}" for size in self.sizes if isinstance(size, int))
        mix = " balanced" if BALANCED in self.sizes else ""
        rival = ", rival by sums" if by_sums in self.sizes else ""
        dtype = str(self.dtype).removeprefix("torch.")
        return f"{self.operator.__name__} {sizes}{mix} {dtype}{rival}"

    @property
    def pairs(self) -> int:
        return self.sizes[0] * self.sizes[0 if self.operator is supcon else 1]

    def build(self, device: str) -> Problem:
        torch.manual_seed(0)
        with torch.device(device):
            problem = self.operator(self.dtype, *self.sizes)
        for leaf in problem.leaves:
            leaf.requires_grad_()
        return problem


def square(rows: int, width: int = 512) -> tuple[int, int, int]:
    return rows, rows, width


LARGE_ALIGNMENTS = [(4096, 4096), (49972, 3042), (32768, 32768)]

GPU_CASES = [
    Case(alignment, square(64), plotted=True),
    *(Case(alignment, (n, m, 512), plotted=n == m) for n, m in LARGE_ALIGNMENTS),
    *(Case(alignment, (n, m, 506)) for n, m in LARGE_ALIGNMENTS),
    *(Case(alignment, (n, m, 512, BALANCED)) for n, m in LARGE_ALIGNMENTS),
    *(Case(supcon, (n, 128), plotted=True) for n in (8, 4096, 32768)),
    *(Case(hops, sizes) for sizes in [(64, 9), (65536, 9), (65536, 9, by_sums)]),
    *(Case(bilinear, sizes) for sizes in [(64, 9, 300), (65536, 9, 300), (64, 4096, 1024)]),
    # Other sizes, widths and types.
    *(Case(alignment, square(n), plotted=True) for n in (1024, 262144)),
    *(Case(supcon, (n, 128), plotted=True) for n in (1024, 262144)),
    *(Case(alignment, square(8192, width)) for width in (64, 1024)),
    *(Case(alignment, square(8192), dtype) for dtype in (torch.float16, torch.float32)),
    *(Case(supcon, (8192, width)) for width in (64, 1024)),
    *(Case(supcon, (8192, 128), dtype) for dtype in (torch.float16, torch.float32)),
    Case(hops, (4096, 9, by_sums)),
    Case(hops, (65536, 9, by_sums), torch.float32),
]

CPU_CASES = [
    *(Case(alignment, square(n), torch.float32, plotted=True) for n in (64, 4096)),
    *(Case(supcon, (n, 128), torch.float32, plotted=True) for n in (8, 4096)),
    *(Case(hops, (pairs, 9), torch.float32) for pairs in (64, 4096)),
    Case(hops, (4096, 9, by_sums), torch.float32),
    Case(bilinear, (4096, 9, 300), torch.float32),
    # Other sizes, widths and types.
    *(
        Case(alignment, sizes, torch.float32)
        for sizes in [square(256), square(2048, 64), square(64, 1024), (4096, 32, 506)]
    ),
    Case(alignment, (*square(1024, 1024), BALANCED), torch.float32),
    *(Case(supcon, sizes, torch.float32) for sizes in [(1024, 128), (2048, 64), (256, 1024)]),
    Case(hops, (512, 9, by_sums), torch.float32),
    *(Case(bilinear, sizes, torch.float32) for sizes in [(512, 9, 1024), (1, 50000, 384)]),
    Case(bilinear, (16, 1024, 1024), torch.float16),
]
