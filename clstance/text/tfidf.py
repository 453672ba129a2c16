"""TF-IDF cosines between claims and passages, over token ids."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from clstance.text.ragged import Ragged


class Weighted(NamedTuple):
    """Texts as tokens with weights. Summed by token id, a text's weights are its unit vector."""

    tokens: Ragged
    weights: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["Weighted"]) -> "Weighted":
        if len(parts) == 1:
            return parts[0]
        lengths = np.concatenate([[0], *(part.tokens.lengths for part in parts)])
        values = np.concatenate([part.tokens.values for part in parts])
        weights = np.concatenate([part.weights for part in parts])
        return cls(Ragged(values, lengths.cumsum()), weights)

    def rows(self, start: int, stop: int) -> "Weighted":
        offsets = self.tokens.offsets
        return Weighted(self.tokens.rows(start, stop), self.weights[offsets[start] : offsets[stop]])


def inverse_frequencies(tokens: Ragged, vocabulary_size: int) -> np.ndarray:
    """Each token's IDF over these texts."""
    occurring = (
        np.unique(tokens.row_of_each_value() * vocabulary_size + tokens.values) % vocabulary_size
    )
    texts_with = np.bincount(occurring, minlength=vocabulary_size)
    return np.log((len(tokens) + 2) / (texts_with + 1)).astype(np.float32)


def weigh(tokens: Ragged, idf: np.ndarray) -> Weighted:
    """Gives a token that occurs n times the weight (1 + log n) · IDF, shared among the n."""
    owner = tokens.row_of_each_value()
    _, inverse, counts = np.unique(
        owner * len(idf) + tokens.values, return_inverse=True, return_counts=True
    )
    counts = counts[inverse]
    totals = (1 + np.log(counts)) * idf[tokens.values]
    norms = np.sqrt(np.bincount(owner, totals**2 / counts, minlength=len(tokens)))
    return Weighted(tokens, (totals / counts / norms[owner]).astype(np.float32))


def weighted_sums(vectors: torch.Tensor, rows: np.ndarray, texts: Weighted) -> torch.Tensor:
    """For each text, the sum over its tokens of weight · vectors[row]."""
    return F.embedding_bag(
        torch.from_numpy(rows),
        vectors,
        torch.from_numpy(texts.tokens.offsets[:-1]),
        mode="sum",
        per_sample_weights=torch.from_numpy(texts.weights),
    )


def cosines(claims: Weighted, passages: Weighted) -> torch.Tensor:
    """[passages, claims]. Only the claims' words matter, so the work is dense over those alone."""
    words, claim_rows = np.unique(claims.tokens.values, return_inverse=True)
    by_word = np.zeros((len(words) + 1, len(claims.tokens)), np.float32)  # last: any other word
    np.add.at(by_word, (claim_rows, claims.tokens.row_of_each_value()), claims.weights)
    rows = np.searchsorted(words, passages.tokens.values)
    rows[words.take(rows, mode="clip") != passages.tokens.values] = len(words)
    return weighted_sums(torch.from_numpy(by_word), rows, passages)
