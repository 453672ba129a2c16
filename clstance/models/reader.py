"""A transformer that reads a claim together with the document's best passages."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from clstance.config import ReaderConfig
from clstance.encoders import load_tokenizer, load_word_table
from clstance.labels import UNRELATED
from clstance.models.frozen_ranker import FrozenRanker, Ranked
from clstance.models.ranker import PAIR_SIGNALS, Ranker
from clstance.models.stance import Document, Group, PairFeatures, StanceModel
from clstance.text.compiled import text_kernels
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
    _frozen_ranker: FrozenRanker | None = None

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

    def freeze(self, device: torch.device, precision: str) -> None:
        super().freeze(device, precision)
        if text_kernels():
            self._frozen_ranker = FrozenRanker(self.ranker, project_now=device.type == "cuda")

    def match(self, groups: Sequence[Group]) -> list[ReaderFeatures]:
        pairs = [(claim, document) for claims, document in groups for claim in claims]
        clipped = [([*map(self.clip, claims)], document.passages) for claims, document in groups]
        # A model in training keeps no projected words, since its ranker may be fitted again.
        rank = self._frozen_ranker or (FrozenRanker(self.ranker) if text_kernels() else self._rank)
        ranked = rank(clipped)
        return [self._features(*pair, each) for pair, each in zip(pairs, ranked, strict=True)]

    def _rank(self, groups: Sequence[tuple[Sequence[Weighted], Weighted]]) -> Iterator[Ranked]:
        for claims, passages in groups:
            with torch.autocast("cpu", enabled=False):
                ranking = self.ranker(Weighted.join(claims), passages)
            scores, unrelated = ranking.scores.T.softmax(1), ranking.unrelated.sigmoid()
            yield from map(Ranked, scores.numpy(), ranking.signals.numpy(), unrelated.tolist())

    def _features(self, whole: Weighted, document: Document, ranked: Ranked) -> ReaderFeatures:
        scores, signals, unrelated = ranked
        claim, passages = self.clip(whole).tokens.values, document.passages.tokens
        room = self.config.max_tokens - self.tokenizer.pair_overhead - len(claim)
        texts = claim, _best_tokens(passages, scores, room)
        ids = self.tokenizer.pair(*(texts[::-1] if self.config.claim_last else texts))
        truncated = len(passages[int(scores.argmax())]) > room or len(claim) < len(whole.weights)
        settled = unrelated if self._settles(unrelated, len(passages.values)) else None
        return ReaderFeatures(document, len(ids), truncated, settled, ids, signals, scores)

    def _settles(self, unrelated: float, document_tokens: int) -> bool:
        config = self.config
        return (
            config.settle_threshold is not None
            and unrelated >= config.settle_threshold
            and document_tokens >= config.settle_min_tokens
            and UNRELATED in config.labels
        )

    def read(self, features: Sequence[ReaderFeatures]) -> tuple[Tensor, Tensor]:
        vectors = self.encoder(Ragged.of([pair.ids for pair in features]), "first")
        signals = self._move(np.stack([pair.signals for pair in features]))
        scores = torch.from_numpy(np.concatenate([pair.scores for pair in features]))
        return vectors + self.from_signals(signals), scores


def _best_tokens(passages: Ragged, scores: np.ndarray, room: int) -> np.ndarray:
    """The best passages in the document's order, the worst of them cut to fit `room` tokens."""
    if len(passages.values) <= room:
        return passages.values
    chosen, offsets = {}, passages.offsets.tolist()
    for index in (-scores).argsort(kind="stable").tolist():
        chosen[index] = passages.values[offsets[index] : offsets[index + 1]][:room]
        room -= len(chosen[index])
        if not room:
            break
    return np.concatenate([chosen[index] for index in sorted(chosen)])
