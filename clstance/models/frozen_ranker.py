"""`Ranker.forward` for serving: many documents at once, with the word matching compiled."""

import threading
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from clstance.models.ranker import Ranker
from clstance.text.tfidf import Pairing, Weighted
from clstance_ext import bilinear_scores


class Ranked(NamedTuple):
    """One claim against one document."""

    scores: np.ndarray  # the probability of each passage
    signals: np.ndarray
    unrelated: float  # a probability


class FrozenRanker:
    def __init__(self, ranker: Ranker) -> None:
        self._ranker = ranker
        self._table, self._centre = ranker.table.numpy(), ranker.centre.numpy()
        self._passage_weights = ranker.passage_weights.numpy()
        # A word is projected when it is first met. Rows take memory only once they are written.
        self._vectors = np.empty((len(self._table), len(ranker.matrix)), np.float32)
        self._rows = np.full(len(self._table), -1, np.int32)
        self._row_count = 0
        self._lock = threading.Lock()

    @torch.inference_mode()
    def __call__(self, groups: Sequence[tuple[Sequence[Weighted], Weighted]]) -> Iterator[Ranked]:
        """Ranks each document's passages for each of the claims that it comes with."""
        pairs = Pairing(groups)
        self._project(np.concatenate([pairs.claims.tokens.values, pairs.passages.tokens.values]))
        compiled = pairs.compiled(len(self._table))
        nearest, anywhere, claim_vectors, passage_vectors = compiled.words(
            self._vectors, self._rows, self._table, self._centre, torch.get_num_threads()
        )
        # A cell is one passage of one pair.
        first_passage = pairs.passage_offsets[pairs.document]
        counts = pairs.passage_offsets[pairs.document + 1] - first_passage
        cells = np.concatenate([[0], counts.cumsum()])
        starts = cells[:-1]
        place = np.arange(cells[-1]) - starts.repeat(counts)
        passage = place + first_passage.repeat(counts)
        lengths = pairs.passages.tokens.lengths[passage]

        signals = np.empty((len(passage), len(self._passage_weights)), np.float32)
        signals[:, 0] = compiled.tfidf()
        signals[:, 1:3] = nearest
        signals[:, 3] = bilinear_scores(
            torch.from_numpy(claim_vectors[pairs.claim]),
            self._ranker.matrix,
            torch.from_numpy(passage_vectors[passage]),
            torch.from_numpy(cells),
        ).numpy()
        signals[:, 4] = np.log(lengths)
        signals[:, 5] = 1 / (place + 1)

        columns = (
            np.maximum.reduceat(signals[:, :4], starts),
            np.add.reduceat(signals[:, :2], starts) / counts[:, None],
            anywhere,
            np.log(pairs.claims.tokens.lengths[pairs.claim, None]) / 4,
            np.log(np.add.reduceat(lengths, starts)[:, None]) / 8,
        )
        pair = 4 * np.concatenate(columns, 1, dtype=np.float32) - 2
        unrelated = self._ranker.gate(torch.from_numpy(pair))[:, 0].sigmoid().tolist()
        scores = _softmax(np.einsum("ij,j->i", signals, self._passage_weights), starts, counts)
        return map(Ranked, (scores[a:b] for a, b in pairwise(cells.tolist())), pair, unrelated)

    def _project(self, ids: np.ndarray) -> None:
        if self._rows.take(ids).min() >= 0:
            return
        with self._lock:
            new = np.unique(ids[self._rows.take(ids) < 0])
            raw = torch.from_numpy(self._table[new] - self._centre)
            rows = np.arange(self._row_count, self._row_count + len(new))
            self._vectors[rows] = F.normalize(raw @ self._ranker.projection, dim=1).numpy()
            self._rows[new] = rows
            self._row_count += len(new)


def _softmax(logits: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - np.maximum.reduceat(logits, starts).repeat(counts))
    return powers / np.add.reduceat(powers, starts).repeat(counts)
