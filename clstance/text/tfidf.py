"""TF-IDF cosines between claims and passages, over token ids."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from clstance.text.compiled import text_kernels
from clstance.text.ragged import Ragged


class Weighted(NamedTuple):
    """Texts as tokens with weights. Summed by token id, a text's weights are its unit vector."""

    tokens: Ragged
    weights: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["Weighted"]) -> "Weighted":
        if len(parts) == 1:
            return parts[0]
        starts = np.cumsum([0, *(len(part.weights) for part in parts)])
        offsets = [part.tokens.offsets[:-1] for part in parts]
        shifts = starts[:-1].repeat(list(map(len, offsets)))
        values = np.concatenate([part.tokens.values for part in parts])
        weights = np.concatenate([part.weights for part in parts])
        return cls(Ragged(values, np.append(np.concatenate(offsets) + shifts, starts[-1])), weights)

    def rows(self, start: int, stop: int) -> "Weighted":
        offsets = self.tokens.offsets
        return Weighted(self.tokens.rows(start, stop), self.weights[offsets[start] : offsets[stop]])

    def copy(self) -> "Weighted":
        """The same texts, in arrays that keep no larger one alive."""
        return Weighted(Ragged(self.tokens.values.copy(), self.tokens.offsets), self.weights.copy())

    @property
    def nbytes(self) -> int:
        return 2 * self.weights.nbytes + self.tokens.offsets.nbytes


class Pairing:
    """Documents, each with some claims, laid out flat: pair i has the claim claim[i]."""

    def __init__(self, groups: Sequence[tuple[Sequence[Weighted], Weighted]]) -> None:
        claims, self.claim = distinct([claim for some, _ in groups for claim in some])
        self.claims = Weighted.join(claims)
        self.passages = Weighted.join([passages for _, passages in groups])
        self.passage_offsets = np.array([0, *accumulate(len(p.tokens) for _, p in groups)])
        self.pair_offsets = np.array([0, *accumulate(len(some) for some, _ in groups)])

    def compiled(self, vocabulary_size: int) -> Any:
        """The kernels' view of these pairs, none of whose texts may be empty."""
        kernels = text_kernels()
        assert kernels
        texts = [
            (t.tokens.values, t.tokens.offsets, t.weights) for t in (self.claims, self.passages)
        ]
        offsets = self.passage_offsets, self.pair_offsets
        return kernels.Paired(*texts, *offsets, self.claim, vocabulary_size)


def distinct(texts: list[Weighted]) -> tuple[list[Weighted], np.ndarray]:
    """The distinct objects, and where each of `texts` is among them."""
    by_identity = {id(text): text for text in texts}
    position = {key: index for index, key in enumerate(by_identity)}
    return [*by_identity.values()], np.array([position[id(text)] for text in texts])


def inverse_frequencies(tokens: Ragged, vocabulary_size: int) -> np.ndarray:
    """Each token's IDF over these texts."""
    occurring = (
        np.unique(tokens.row_of_each_value() * vocabulary_size + tokens.values) % vocabulary_size
    )
    texts_with = np.bincount(occurring, minlength=vocabulary_size)
    return np.log((len(tokens) + 2) / (texts_with + 1)).astype(np.float32)


def weigh(tokens: Ragged, idf: np.ndarray) -> Weighted:
    """Gives a token that occurs n times the weight (1 + log n) · IDF, shared among the n."""
    if kernels := text_kernels():
        return Weighted(tokens, kernels.weigh(tokens.values, tokens.offsets, idf))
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
    arrays = rows, texts.tokens.offsets[:-1], texts.weights
    indices, starts, weights = (torch.from_numpy(array).to(vectors.device) for array in arrays)
    return F.embedding_bag(indices, vectors, starts, mode="sum", per_sample_weights=weights)


def cosines(
    claims: Weighted, passages: Weighted, device: torch.device | None = None
) -> torch.Tensor:
    """[passages, claims]. Only the claims' words matter, so the work is dense over those alone."""
    words, claim_rows = np.unique(claims.tokens.values, return_inverse=True)
    by_word = np.zeros((len(words) + 1, len(claims.tokens)), np.float32)  # first: any other word
    np.add.at(by_word, (claim_rows + 1, claims.tokens.row_of_each_value()), claims.weights)
    row_of = np.zeros(words.max(initial=0) + 2, np.int32)
    row_of[words] = np.arange(1, len(words) + 1)
    rows = row_of.take(passages.tokens.values, mode="clip").astype(np.int64)
    return weighted_sums(torch.from_numpy(by_word).to(device), rows, passages)
