"""The framing system of Liao, Lai and Nakov (2023): one encoder for the title and the body."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from clstance.config import FramingConfig
from clstance.encoders import load_tokenizer
from clstance.errors import InputError
from clstance.items import Article
from clstance.models.base import Model
from clstance.text.ragged import Ragged

# Text past this many characters for each token that will be read is not even tokenized.
_CHARS_PER_TOKEN = 12


@dataclass(eq=False, slots=True)
class ArticleFeatures:
    parts: list[np.ndarray]  # the title's tokens and the body's, without the one that is empty
    tokens: int
    truncated: bool


class Framer(Model[FramingConfig, ArticleFeatures]):
    def __init__(self, config: FramingConfig) -> None:
        super().__init__(config)
        self.tokenizer = load_tokenizer(config.encoder)
        self._load_encoder(config.max_tokens)
        self._add_classifier(self.encoder.width * (1 if config.one_input else 2))

    def featurize(self, items: Sequence[Article]) -> list[ArticleFeatures | InputError]:
        texts = [(item[0], item[1]) for item in items]
        if self.config.one_input:
            texts = [("", f"{title}\n\n{body}") for title, body in texts]
        distinct = list(dict.fromkeys(texts))
        limit = _CHARS_PER_TOKEN * self.config.max_tokens * self.config.max_windows
        rows = iter(
            self.tokenizer.encode_readable(self._spelt(t[:limit] for two in distinct for t in two))
        )
        features = {
            both: self._features(title, body, max(map(len, both)) > limit)
            for both, title, body in zip(distinct, rows, rows, strict=True)
        }
        return [features[both] for both in texts]

    @property
    def _room(self) -> int:
        return self.config.max_tokens - self.tokenizer.single_overhead

    def _features(
        self, title: np.ndarray, body: np.ndarray, clipped: bool
    ) -> ArticleFeatures | InputError:
        room, parts, tokens, truncated = self._room, [], 0, clipped
        for ids, most in (title, room), (body, room * self.config.max_windows):
            if length := min(ids.size, most):
                parts.append(ids[:length])
                tokens += length + -(-length // room) * self.tokenizer.single_overhead
                truncated |= ids.size > most
        if not parts:
            return InputError("the article has no characters that the model can read")
        return ArticleFeatures(parts, tokens, truncated)

    def _windows(self, parts: Ragged) -> tuple[Ragged, np.ndarray]:
        """Each part's windows, and how many it has.

        They are of equal length, so that their plain mean weighs every token alike.
        """
        lengths = parts.lengths
        counts = -(-lengths // self._room)
        part = np.arange(len(parts)).repeat(counts)
        window = np.arange(len(part)) - (counts.cumsum() - counts)[part]
        starts = parts.offsets[part] + lengths[part] * window // counts[part]
        windows = Ragged(parts.values, np.concatenate([starts, parts.offsets[-1:]]))
        return self.tokenizer.singles(windows), counts

    def represent(self, features: Sequence[ArticleFeatures]) -> Tensor:
        parts: list[np.ndarray] = []
        halves = {}
        for article in dict.fromkeys(features):
            first = len(parts)
            parts += article.parts
            # Where the title or the body is missing, the other stands for both.
            halves[article] = [first] if self.config.one_input else [first, len(parts) - 1]
        windows, counts = self._windows(Ragged.of(parts))
        vectors = self.encoder(windows, self.config.pooling)
        rows = [row for article in features for row in halves[article]]
        both = self._move(np.concatenate([counts, rows]))
        # A mean, not a maximum: a long article would otherwise collect every frame.
        means = torch.segment_reduce(vectors, "mean", lengths=both[: len(parts)], unsafe=True)
        return means.index_select(0, both[len(parts) :]).view(len(features), -1)
