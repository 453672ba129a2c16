"""`Ranker.forward` for serving: many documents at once, in one call of compiled code."""

import threading
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from clstance.models.ranker import Ranker
from clstance.text.tfidf import Pairing, Weighted

_PROJECTED_AT_ONCE = 2048


class Ranked(NamedTuple):
    """One claim against one document."""

    scores: np.ndarray  # the probability of each passage
    signals: np.ndarray
    unrelated: float  # a probability


class FrozenRanker:
    def __init__(self, ranker: Ranker, project_now: bool = False) -> None:
        """Unless `project_now`, a word is projected when it is first met, which saves memory."""
        self._table, self._centre = ranker.table.numpy(), ranker.centre.numpy()
        self._projection = ranker.projection
        learnt = ranker.matrix, ranker.passage_weights, *ranker.gate.parameters()
        self._learnt = [parameter.detach().numpy() for parameter in learnt]
        # Rows take memory only once they are written.
        self._vectors = np.empty((len(self._table), len(ranker.matrix)), np.float32)
        self._rows = np.full(len(self._table), -1, np.int32)
        self._row_count = 0
        self._lock = threading.Lock()
        if project_now:
            self._project(np.arange(len(self._table)))

    def __call__(self, groups: Sequence[tuple[Sequence[Weighted], Weighted]]) -> Iterator[Ranked]:
        """Ranks each document's passages for each of the claims that it comes with."""
        pairs = Pairing(groups)
        compiled = pairs.compiled(len(self._table))
        tables = self._vectors, self._rows, self._table, self._centre
        while (ranking := compiled.rank(*tables, self._learnt, torch.get_num_threads())) is None:
            self._project(np.append(pairs.claims.tokens.values, pairs.passages.tokens.values))
        scores, signals, unrelated = ranking
        counts = (len(passages.tokens) for claims, passages in groups for _ in claims)
        by_pair = (scores[start:end] for start, end in pairwise(accumulate(counts, initial=0)))
        return map(Ranked, by_pair, signals, unrelated.tolist())

    @torch.inference_mode()
    def _project(self, ids: np.ndarray) -> None:
        with self._lock:
            unknown = np.unique(ids[self._rows.take(ids) < 0])
            for start in range(0, len(unknown), _PROJECTED_AT_ONCE):
                new = unknown[start : start + _PROJECTED_AT_ONCE]
                raw = torch.from_numpy(self._table[new] - self._centre)
                rows = np.arange(self._row_count, self._row_count + len(new))
                self._vectors[rows] = F.normalize(raw @ self._projection, dim=1).numpy()
                self._rows[new] = rows
                self._row_count += len(new)
