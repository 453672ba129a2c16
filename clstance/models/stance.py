"""What both stance models share: claims and documents as weighted tokens, each prepared once."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from clstance.config import StanceConfig
from clstance.errors import InputError
from clstance.items import Pair
from clstance.models.base import Model
from clstance.text.passages import Span, split_passages
from clstance.text.ragged import Ragged
from clstance.text.tfidf import Weighted, inverse_frequencies, weigh
from clstance.text.tokenizer import Tokenizer
from clstance.text.word_vectors import WordVectors

# Matching holds a value for each claim token and document token; this bounds their number.
_MAX_MATCHES = 1 << 24


@dataclass(eq=False, slots=True)
class Document:
    """The passages that have any tokens, and where they lie in the text."""

    spans: list[Span]
    passages: Weighted
    truncated: bool


@dataclass(eq=False, slots=True)
class PairFeatures:
    document: Document
    tokens: int
    truncated: bool
    settled: float | None  # the probability of "unrelated", when that needs no network


ConfigT = TypeVar("ConfigT", bound=StanceConfig)
FeaturesT = TypeVar("FeaturesT", bound=PairFeatures)


class StanceModel(Model[ConfigT, FeaturesT]):
    def __init__(
        self, config: ConfigT, tokenizer: Tokenizer | WordVectors, max_passages: int | None = None
    ) -> None:
        super().__init__(config)
        self.tokenizer = tokenizer
        self.max_passages = max_passages
        # An array rather than a buffer, since it stays on the CPU when the model moves.
        self.idf = np.ones(tokenizer.size, np.float32)

    def get_extra_state(self) -> Tensor:
        return torch.from_numpy(self.idf)

    def set_extra_state(self, state: Tensor) -> None:
        self.idf = state.float().cpu().numpy()

    def count_words(self, items: Iterable[Pair]) -> None:
        documents = dict.fromkeys(document for _, document in items)
        passages = [text[start:end] for text in documents for start, end in split_passages(text)]
        tokens = self.tokenizer.encode(self._spelt(passages))
        self.idf = inverse_frequencies(tokens, len(self.idf))

    def prepare_claims(self, texts: Sequence[str]) -> list[Weighted | InputError]:
        claims = weigh(self.tokenizer.encode(self._spelt(texts)), self.idf)
        return [
            claims.rows(index, index + 1) if length else _unreadable("claim")
            for index, length in enumerate(claims.tokens.lengths)
        ]

    def prepare_documents(self, texts: Sequence[str]) -> list[Document | InputError]:
        spans = [split_passages(text) for text in texts]
        kept = [each[: self.max_passages] for each in spans]
        passages = [
            t[start:end] for t, each in zip(texts, kept, strict=True) for start, end in each
        ]
        weighted = weigh(self.tokenizer.encode(self._spelt(passages)), self.idf)
        bounds = pairwise(accumulate(map(len, kept), initial=0))
        return [
            _document(each, weighted.rows(*rows)) for each, rows in zip(spans, bounds, strict=True)
        ]

    def featurize(self, items: Sequence[Pair]) -> list[FeaturesT | InputError]:
        claim_texts = list(dict.fromkeys(claim for claim, _ in items))
        claims = dict(zip(claim_texts, self.prepare_claims(claim_texts), strict=True))
        claims_of: dict[str, dict[str, Weighted]] = defaultdict(dict)
        results: dict[tuple[str, str], FeaturesT | InputError] = {}
        for claim_text, text in items:
            claim = claims[claim_text]
            if isinstance(claim, InputError):
                results[claim_text, text] = claim
            else:
                claims_of[text][claim_text] = claim
        for text, document in zip(claims_of, self.prepare_documents([*claims_of]), strict=True):
            matched = self._match_all([*claims_of[text].values()], document)
            results.update(zip(((claim, text) for claim in claims_of[text]), matched, strict=True))
        return [results[claim, document] for claim, document in items]

    def _match_all(
        self, claims: list[Weighted], document: Document | InputError
    ) -> Sequence[FeaturesT | InputError]:
        if isinstance(document, InputError):
            return [document] * len(claims)
        longest = max(len(claim.weights) for claim in claims)
        step = max(1, _MAX_MATCHES // (longest * len(document.passages.weights)))
        with torch.no_grad():
            chunks = (claims[start : start + step] for start in range(0, len(claims), step))
            return [features for chunk in chunks for features in self.match(chunk, document)]

    @abstractmethod
    def match(self, claims: Sequence[Weighted], document: Document) -> list[FeaturesT]:
        """The features of each claim against one document."""

    @abstractmethod
    def read(self, features: Sequence[FeaturesT]) -> tuple[Tensor, Tensor]:
        """The pairs' representations, and the scores of their passages, pair after pair."""

    def represent(self, features: Sequence[FeaturesT]) -> Tensor:
        return self.read(features)[0]


def _unreadable(name: str) -> InputError:
    return InputError(f"the {name} has no characters that the model can read")


def _document(spans: list[Span], passages: Weighted) -> Document | InputError:
    if not len(passages.weights):
        return _unreadable("document")
    tokens = passages.tokens
    readable = [span for span, length in zip(spans, tokens.lengths, strict=False) if length]
    without_empty = Ragged(tokens.values, np.unique(tokens.offsets))
    return Document(readable, Weighted(without_empty, passages.weights), len(spans) > len(tokens))
