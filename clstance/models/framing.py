"""The framing system of Liao, Lai and Nakov (2023): one encoder for the title and the body."""

import math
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
    title: list[np.ndarray]  # at most one window
    body: list[np.ndarray]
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
        tokens = self.tokenizer.encode(self._spelt(t[:limit] for both in distinct for t in both))
        features = {
            both: self._features(tokens[2 * i], tokens[2 * i + 1], max(map(len, both)) > limit)
            for i, both in enumerate(distinct)
        }
        return [features[both] for both in texts]

    def _features(
        self, title: np.ndarray, body: np.ndarray, clipped: bool
    ) -> ArticleFeatures | InputError:
        if not len(title) and not len(body):
            return InputError("the article has no characters that the model can read")
        room = self.config.max_tokens - self.tokenizer.single_overhead
        body_room = room * self.config.max_windows
        titles, bodies = self._windows(title[:room], room), self._windows(body[:body_room], room)
        truncated = clipped or len(title) > room or len(body) > body_room
        return ArticleFeatures(titles, bodies, sum(map(len, titles + bodies)), truncated)

    def _windows(self, ids: np.ndarray, room: int) -> list[np.ndarray]:
        """Windows of equal length, so that their plain mean weighs every token alike."""
        count = math.ceil(len(ids) / room)
        bounds = [len(ids) * index // max(count, 1) for index in range(count + 1)]
        return [self.tokenizer.single(ids[bounds[i] : bounds[i + 1]]) for i in range(count)]

    def represent(self, features: Sequence[ArticleFeatures]) -> Tensor:
        parts: list[list[np.ndarray]] = []
        halves = {}
        for article in dict.fromkeys(features):
            first = len(parts)
            parts += filter(None, (article.title, article.body))
            # Where the title or the body is missing, the other stands for both.
            halves[article] = [first] if self.config.one_input else [first, len(parts) - 1]
        windows = Ragged.of([window for part in parts for window in part])
        vectors = self.encoder(windows, self.config.pooling)
        # A mean, not a maximum: a long article would otherwise collect every frame.
        lengths = self._move(np.array([len(part) for part in parts]))
        means = torch.segment_reduce(vectors, "mean", lengths=lengths, unsafe=True)
        rows = self._move(np.ravel([halves[article] for article in features]))
        return means.index_select(0, rows).view(len(features), -1)
