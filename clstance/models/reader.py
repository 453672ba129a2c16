"""A transformer that reads a claim together with the document's best passages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from clstance.config import ReaderConfig
from clstance.encoders import load_tokenizer, load_word_table
from clstance.labels import UNRELATED
from clstance.models.ranker import PAIR_SIGNALS, Ranker
from clstance.models.stance import Document, PairFeatures, StanceModel
from clstance.text.ragged import Ragged
from clstance.text.tfidf import Weighted
from clstance.text.tokenizer import Tokenizer


@dataclass(eq=False, slots=True)
class ReaderFeatures(PairFeatures):
    ids: np.ndarray
    signals: np.ndarray
    scores: np.ndarray  # the ranker's probability for each passage


class Reader(StanceModel[ReaderConfig, ReaderFeatures]):
    tokenizer: Tokenizer

    def __init__(self, config: ReaderConfig) -> None:
        super().__init__(config, load_tokenizer(config.encoder))
        self._load_encoder(config.max_tokens)
        # Fitted by itself, before the transformer, which then learns from what it picks.
        self.ranker = Ranker(load_word_table(config.encoder), config.ranker_width)
        self.ranker.requires_grad_(False)
        self.from_signals = nn.Linear(PAIR_SIGNALS, self.encoder.width, bias=False)
        nn.init.zeros_(self.from_signals.weight)
        self._add_classifier(self.encoder.width)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Keeps the ranker on the CPU, to prepare one batch while the device runs another."""
        for child in self.children():
            if child is not self.ranker:
                child._apply(fn)
        return self

    def clip(self, claim: Weighted) -> Weighted:
        """The claim, cut to half of the token budget."""
        limit = self.config.max_tokens // 2
        if len(claim.weights) <= limit:
            return claim
        return Weighted(Ragged.of([claim.tokens.values[:limit]]), claim.weights[:limit])

    def match(self, claims: Sequence[Weighted], document: Document) -> list[ReaderFeatures]:
        clipped = [self.clip(claim) for claim in claims]
        with torch.autocast("cpu", enabled=False):
            ranking = self.ranker(Weighted.join(clipped), document.passages)
        scores, signals = ranking.scores.T.softmax(1).numpy(), ranking.signals.numpy()
        passages, features = document.passages.tokens, []
        for index, unrelated in enumerate(ranking.unrelated.sigmoid().tolist()):
            claim = clipped[index].tokens.values
            room = self.config.max_tokens - self.tokenizer.pair_overhead - len(claim)
            texts = claim, _best_tokens(passages, scores[index], room)
            ids = self.tokenizer.pair(*(texts[::-1] if self.config.claim_last else texts))
            best_is_cut = passages.lengths[scores[index].argmax()] > room
            truncated = bool(best_is_cut) or clipped[index] is not claims[index]
            settled = unrelated if self._settles(unrelated) else None
            features.append(
                ReaderFeatures(
                    document, len(ids), truncated, settled, ids, signals[index], scores[index]
                )
            )
        return features

    def _settles(self, unrelated: float) -> bool:
        threshold = self.config.settle_threshold
        return threshold is not None and unrelated >= threshold and UNRELATED in self.config.labels

    def read(self, features: Sequence[ReaderFeatures]) -> tuple[Tensor, Tensor]:
        signals = self._move(np.stack([pair.signals for pair in features]))
        vectors = self.encoder(Ragged.of([pair.ids for pair in features]), "first")
        scores = torch.from_numpy(np.concatenate([pair.scores for pair in features]))
        return vectors + self.from_signals(signals), scores


def _best_tokens(passages: Ragged, scores: np.ndarray, room: int) -> np.ndarray:
    """The best passages in the document's order, the worst of them cut to fit `room` tokens."""
    if len(passages.values) <= room:
        return passages.values
    chosen = {}
    for index in np.argsort(-scores, kind="stable").tolist():
        chosen[index] = passages[index][:room]
        room -= len(chosen[index])
        if not room:
            break
    return np.concatenate([chosen[index] for index in sorted(chosen)])
