"""The reader's light ranker: scores every passage, and spots plainly unrelated pairs."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clstance.text.tfidf import Weighted, cosines, weighted_sums
from clstance_ext import bilinear_scores

PAIR_SIGNALS = 11


class Ranking(NamedTuple):
    scores: Tensor  # [passages, claims]
    passage_signals: Tensor  # [passages, claims, signals], of which a score is a weighted sum
    signals: Tensor  # [claims, PAIR_SIGNALS]: how well the whole document matches
    unrelated: Tensor  # [claims], a logit


class Ranker(nn.Module):
    """Matches words, exactly and through the principal axes of the encoder's word table.

    The latter lets a word find its translation, where TF-IDF finds nothing.
    """

    def __init__(self, table: Tensor, width: int) -> None:
        super().__init__()
        self.table = table
        width = min(width, table.shape[1])
        self.centre = nn.Parameter(torch.zeros(table.shape[1]), requires_grad=False)
        self.projection = nn.Parameter(torch.eye(table.shape[1], width))
        self.matrix = nn.Parameter(torch.eye(width))
        self.passage_weights = nn.Parameter(torch.tensor([4.0, 8, 4, 2, 0, 0, 0, 0]))
        self.gate = nn.Sequential(nn.Linear(PAIR_SIGNALS, 32), nn.GELU(), nn.Linear(32, 1))

    def forward(self, claims: Weighted, passages: Weighted) -> Ranking:
        """Ranks one document's passages for each of the claims."""
        ids = np.concatenate([claims.tokens.values, passages.tokens.values])
        words, rows = np.unique(ids, return_inverse=True)
        claim_rows, passage_rows = np.split(rows, [len(claims.weights)])
        raw = self.table[torch.from_numpy(words)].float() - self.centre
        vectors = F.normalize(raw @ self.projection, dim=1)

        # For each passage and claim word, the cosine of the passage's nearest word.
        similarities = (vectors @ vectors[claim_rows].T)[passage_rows]
        lengths = torch.from_numpy(passages.tokens.lengths)
        nearest = torch.segment_reduce(similarities, "max", lengths=lengths, unsafe=True)
        shares = _shares(claims)
        tfidf, close = cosines(claims, passages), nearest**4  # counts only near-exact matches
        matches = [
            tfidf,
            nearest @ shares,
            close @ shares,
            self._bilinear(
                F.normalize(weighted_sums(vectors, claim_rows, claims), dim=1),
                F.normalize(weighted_sums(vectors, passage_rows, passages), dim=1),
            ),
        ]
        # A claim's word that is all over the document says little about where the evidence is.
        rare = shares / (1 + close.sum(0))[:, None]
        layout = lengths.log()[:, None], 1 / torch.arange(1, len(lengths) + 1)[:, None]
        others = tfidf.sqrt(), close @ (rare / rare.sum(0)), *layout
        signals = torch.stack(torch.broadcast_tensors(*matches, *others), 2)

        anywhere = nearest.amax(0)
        pair_signals = [
            *signals[..., : len(matches)].amax(0).T,
            *signals[..., :2].mean(0).T,
            anywhere @ shares,
            anywhere**4 @ shares,
            _language_likeness(raw, claims, claim_rows, passage_rows),
            torch.from_numpy(claims.tokens.lengths).log() / 4,
            lengths.sum().log().expand(len(claims.tokens)) / 8,
        ]
        pair = 4 * torch.stack(pair_signals, 1) - 2
        return Ranking(signals @ self.passage_weights, signals, pair, self.gate(pair)[:, 0])

    def _bilinear(self, claims: Tensor, passages: Tensor) -> Tensor:
        offsets = torch.arange(len(claims) + 1) * len(passages)
        scores = bilinear_scores(claims, self.matrix, passages.repeat(len(claims), 1), offsets)
        return scores.view(len(claims), -1).T


def _shares(claims: Weighted) -> Tensor:
    """[claim tokens, claims]: multiplying by it takes each claim's mean, weighted by TF-IDF."""
    shares = np.zeros((len(claims.weights), len(claims.tokens)), np.float32)
    shares[np.arange(len(shares)), claims.tokens.row_of_each_value()] = claims.weights
    return torch.from_numpy(shares / shares.sum(0))


def _language_likeness(
    raw: Tensor, claims: Weighted, claim_rows: np.ndarray, passage_rows: np.ndarray
) -> Tensor:
    """The cosine of plain mean word vectors, which mostly tells whether the languages are one.

    Few shared words mean "unrelated" only within a language, so the gate has to know.
    """
    starts = torch.from_numpy(np.append(claims.tokens.offsets[:-1], len(claim_rows)))
    rows = torch.from_numpy(np.concatenate([claim_rows, passage_rows]))
    means = F.normalize(F.embedding_bag(rows, raw, starts), dim=1)
    return means[:-1] @ means[-1]
