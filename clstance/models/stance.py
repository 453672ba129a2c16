"""What both stance models share: claims and documents as weighted tokens, each prepared once."""

import sys
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, compress, pairwise
from typing import Any, Literal, TypeVar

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
_MAX_CELLS = 1 << 16  # and a vector for each claim and passage
_SPAN_BYTES = 128


@dataclass(eq=False, slots=True)
class Document:
    """The passages that have any tokens, and where they lie in the text."""

    spans: list[Span]
    passages: Weighted
    truncated: bool

    @property
    def nbytes(self) -> int:
        return self.passages.nbytes + _SPAN_BYTES * len(self.spans)


Side = Literal["claim", "document"]
Group = tuple[Sequence[Weighted], Document]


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
        tokens = self.tokenizer.encode_readable(self._spelt(passages))
        self.idf = inverse_frequencies(tokens, len(self.idf))

    def prepare_claims(self, texts: Sequence[str]) -> list[Weighted | InputError]:
        claims = weigh(self.tokenizer.encode_readable(self._spelt(texts)), self.idf)
        return [
            claims.rows(index, index + 1).copy() if length else _unreadable("claim")
            for index, length in enumerate(claims.tokens.lengths.tolist())
        ]

    def prepare_documents(self, texts: Sequence[str]) -> list[Document | InputError]:
        spans = [split_passages(text) for text in texts]
        kept = [each[: self.max_passages] for each in spans]
        passages = [
            t[start:end] for t, each in zip(texts, kept, strict=True) for start, end in each
        ]
        weighted = weigh(self.tokenizer.encode_readable(self._spelt(passages)), self.idf)
        bounds = pairwise(accumulate(map(len, kept), initial=0))
        return [
            _document(each, weighted.rows(*rows)) for each, rows in zip(spans, bounds, strict=True)
        ]

    def featurize(self, items: Sequence[Pair]) -> list[FeaturesT | InputError]:
        claims = self.recall("claim", [claim for claim, _ in items])
        documents = self.recall("document", [text for _, text in items])
        claims_of: dict[str, dict[str, Weighted]] = defaultdict(dict)
        results: dict[tuple[str, str], FeaturesT | InputError] = {}
        for claim, text in items:
            if isinstance(claims[claim], InputError):
                results[claim, text] = claims[claim]
            elif isinstance(documents[text], InputError):
                results[claim, text] = documents[text]
            else:
                claims_of[text][claim] = claims[claim]
        groups = (([*some.values()], documents[text]) for text, some in claims_of.items())
        pairs = ((claim, text) for text, some in claims_of.items() for claim in some)
        with torch.no_grad():
            matched = (features for batch in _batches(groups) for features in self.match(batch))
            results.update(zip(pairs, matched, strict=True))
        return [results[claim, document] for claim, document in items]

    def recall(self, kind: Side, texts: Iterable[str]) -> dict[str, Any]:
        """Each distinct text, prepared now or by an earlier call."""
        prepare = self.prepare_claims if kind == "claim" else self.prepare_documents
        prepared = {text: self.cache.get((kind, text)) for text in dict.fromkeys(texts)}
        if new := [text for text, found in prepared.items() if found is None]:
            made: Sequence[Weighted | Document | InputError] = prepare(new)
            for text, each in zip(new, made, strict=True):
                prepared[text] = each
                if not isinstance(each, InputError):
                    self.cache.put((kind, text), each, sys.getsizeof(text) + each.nbytes)
        return prepared

    @abstractmethod
    def match(self, groups: Sequence[Group]) -> list[FeaturesT]:
        """The features of each group's claims against its document."""

    @abstractmethod
    def read(self, features: Sequence[FeaturesT]) -> tuple[Tensor, Tensor]:
        """The pairs' representations, and the scores of their passages, pair after pair."""

    def represent(self, features: Sequence[FeaturesT]) -> Tensor:
        return self.read(features)[0]


def _batches(groups: Iterable[Group]) -> Iterator[list[Group]]:
    """Splits and gathers the groups, to bound the memory that matching one batch takes."""
    batch: list[Group] = []
    cells = 0
    for claims, document in groups:
        matches = max(len(claim.weights) for claim in claims) * len(document.passages.weights)
        step = max(1, min(_MAX_MATCHES // matches, _MAX_CELLS // len(document.spans)))
        for start in range(0, len(claims), step):
            batch.append((claims[start : start + step], document))
            cells += len(batch[-1][0]) * len(document.spans)
            if cells >= _MAX_CELLS:
                yield batch
                batch, cells = [], 0
    if batch:
        yield batch


def _unreadable(name: str) -> InputError:
    return InputError(f"the {name} has no characters that the model can read")


def _document(spans: list[Span], passages: Weighted) -> Document | InputError:
    if not len(passages.weights):
        return _unreadable("document")
    lengths = passages.tokens.lengths
    readable = list(compress(spans, lengths.tolist()))
    if len(readable) < len(lengths):
        without_empty = Ragged(passages.tokens.values, np.unique(passages.tokens.offsets))
        passages = Weighted(without_empty, passages.weights)
    return Document(readable, passages.copy(), len(spans) > len(lengths))
