"""The memory network of Mohtarami, Glass and Nakov (2019)."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clstance.config import MemnetConfig
from clstance.encoders import load_tokenizer, load_word_table
from clstance.models.stance import Group, PairFeatures, StanceModel
from clstance.models.word_encoders import WordEncoder
from clstance.text.compiled import text_kernels
from clstance.text.ragged import Ragged
from clstance.text.tfidf import Pairing, Weighted, cosines, distinct
from clstance.text.word_vectors import WordVectors
from clstance_ext import memory_hops

_SIMILARITIES = 6  # the maximum and mean of the TF-IDF, LSTM and CNN scores
# Each passage keeps two vectors, so half a million one-letter lines would take gigabytes.
_MOST_PASSAGES = 20_000
# Encoding holds up to 15 kB for each token on a GPU, which takes as long for few texts as for many,
# and 9 kB for each distinct word on a CPU.
_CHUNK_TOKENS, _GPU_CHUNK_TOKENS = 1 << 15, 1 << 17


@dataclass(eq=False, slots=True)
class MemnetFeatures(PairFeatures):
    claim: Weighted
    cosines: np.ndarray


class Memory(NamedTuple):
    """Component M: the LSTM and CNN vectors of distinct claims, or of documents' passages."""

    lstm: Tensor
    cnn: Tensor
    offsets: Tensor


class Memnet(StanceModel[MemnetConfig, MemnetFeatures]):
    def __init__(self, config: MemnetConfig) -> None:
        passages = config.max_passages or _MOST_PASSAGES
        if config.vector_files:
            vectors = WordVectors.read(config.vector_files, config.fold_spelling)
            super().__init__(config, vectors, passages)
            self.table = vectors.table
        else:
            super().__init__(config, load_tokenizer(config.encoder), passages)
            self.table = load_word_table(config.encoder)
        self._tables = {self.table.device: self.table}
        self.claim_encoder = WordEncoder(self.table.shape[1], config)
        self.passage_encoder = WordEncoder(self.table.shape[1], config)
        # Both start as one network under identity matrices, so scores begin as similarities.
        self.passage_encoder.load_state_dict(self.claim_encoder.state_dict())
        self.lstm_matrix = nn.Parameter(torch.eye(config.lstm_width) / config.lstm_width**0.5)
        self.cnn_matrix = nn.Parameter(torch.eye(config.cnn_maps) / config.cnn_maps)
        width = 2 * config.cnn_maps + _SIMILARITIES + config.lstm_width
        self._add_classifier(width, config.hidden_width)

    def match(self, groups: Sequence[Group]) -> list[MemnetFeatures]:
        tfidf, start, features = self._cosines(groups), 0, []
        for claims, document in groups:
            passages, truncated = document.passages, document.truncated
            count = len(passages.tokens)
            # Only one pair has to encode the document, and the rest just go over its passages.
            known = _key(self.passage_encoder, passages) in self.cache
            cost = count if known else len(passages.weights)
            for claim in claims:
                row, tokens = tfidf[start : start + count], cost + len(claim.weights)
                features.append(MemnetFeatures(document, tokens, truncated, None, claim, row))
                start += count
                cost = count if self.cache.most_bytes else cost
        return features

    def _cosines(self, groups: Sequence[Group]) -> np.ndarray:
        texts = [(claims, document.passages) for claims, document in groups]
        if text_kernels():
            return Pairing(texts).compiled(len(self.idf)).tfidf()
        return np.concatenate([cosines(Weighted.join(c), p).T.flatten().numpy() for c, p in texts])

    def read(self, features: Sequence[MemnetFeatures]) -> tuple[Tensor, Tensor]:
        claims, claim_index = distinct([pair.claim for pair in features])
        documents, document_index = distinct([pair.document.passages for pair in features])
        tfidf = np.concatenate([pair.cosines for pair in features])
        return self.respond(
            self.remember(claims, self.claim_encoder),
            self.remember(documents, self.passage_encoder),
            *map(self._move, (tfidf, claim_index, document_index)),
        )

    def represent_all(
        self, claims: Weighted, of_claims: Memory, passages: Weighted, of_documents: Memory
    ) -> tuple[Tensor, Tensor]:
        """`read` for the first claim with each document, then for the second..."""
        tfidf = cosines(claims, passages, self.device).T.flatten()
        documents = len(of_documents.offsets) - 1
        pairs = torch.arange(len(claims.tokens) * documents, device=self.device)
        return self.respond(of_claims, of_documents, tfidf, pairs // documents, pairs % documents)

    def remember(self, groups: Sequence[Weighted], encoder: WordEncoder) -> Memory:
        """`encode`, skipping the claims or documents that the cache has."""
        if not self.cache.most_bytes:
            return self.encode(groups, encoder)
        keys = [_key(encoder, group) for group in groups]
        vectors = {key: self.cache.get(key) for key in keys}
        if new := {key: g for key, g in zip(keys, groups, strict=True) if vectors[key] is None}:
            both = torch.cat(self.encode([*new.values()], encoder)[:2], 1)
            parts = torch.ops.aten.split_with_sizes_copy(
                both, [len(g.tokens) for g in new.values()]
            )
            for (key, group), part in zip(new.items(), parts, strict=True):
                vectors[key] = part
                self.cache.put(key, part, part.nbytes + group.nbytes)
        widths = [self.config.lstm_width, self.config.cnn_maps]
        lstm, cnn = torch.cat([vectors[key] for key in keys]).split(widths, 1)
        return Memory(lstm.contiguous(), cnn.contiguous(), self._offsets(groups))

    def encode(self, groups: Sequence[Weighted], encoder: WordEncoder) -> Memory:
        """Encodes the texts, a bounded number of tokens at a time."""
        texts = Weighted.join(groups)
        most = _GPU_CHUNK_TOKENS if self.device.type == "cuda" else _CHUNK_TOKENS
        starts = np.unique(texts.tokens.offsets[:-1] // most, return_index=True)[1]
        chunks = map(texts.rows, starts, [*starts[1:], len(texts.tokens)])
        encoded = [self._encode_chunk(chunk.tokens, encoder) for chunk in chunks]
        lstm, cnn = map(torch.cat, zip(*encoded, strict=True))
        return Memory(lstm, cnn, self._offsets(groups))

    def _encode_chunk(self, tokens: Ragged, encoder: WordEncoder) -> tuple[Tensor, Tensor]:
        if self.device.type == "cpu":
            return encoder.by_distinct_words(*self._distinct_words(tokens))
        words = F.dropout1d(self._embed(tokens.values), self.config.word_dropout, self.training)
        return encoder(words, tokens)

    def _distinct_words(self, tokens: Ragged) -> tuple[Tensor, Ragged]:
        """Zeros and each distinct word's vector, and the texts as rows of those."""
        ids, rows = np.unique(tokens.values, return_inverse=True)
        words, rows = self._embed(ids), rows + 1
        if self.training and (rate := self.config.word_dropout):
            rows[(torch.rand(len(rows)) < rate).numpy()] = 0
            words = words / (1 - rate or 1)
        return F.pad(words, (0, 0, 1, 0)), Ragged(rows.astype(np.int32), tokens.offsets)

    def _offsets(self, groups: Sequence[Weighted]) -> Tensor:
        return self._move(np.cumsum([0, *(len(group.tokens) for group in groups)]))

    def respond(
        self, claims: Memory, passages: Memory, tfidf: Tensor, claim: Tensor, document: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Components F, G and O, and the input of R, for the pairs (claim[i], document[i])."""
        matrices = self.lstm_matrix, self.cnn_matrix
        with torch.autocast(self.device.type, enabled=False):
            output, scores = memory_hops(*claims[:2], *passages, *matrices, tfidf, claim, document)
        # The six similarities say the most, and unscaled they are lost among 500 other values.
        memory, similarities = output.split([self.config.cnn_maps, _SIMILARITIES], 1)
        # Centred on a cosine of about 0.18, good and poor matches also point in opposite
        # directions, which is all that the alignment loss sees of them.
        similarities = 3 * torch.asinh(10 * similarities) - 4
        # A network that always sees the claim learns a small corpus's claims by heart.
        claim_vectors = torch.cat(claims[:2], 1).index_select(0, claim)
        claim_vectors = F.dropout1d(claim_vectors, self.config.claim_dropout, self.training)
        claim_vectors = claim_vectors / claim_vectors.shape[1] ** 0.5
        # Nothing in training fixes the sign of q, so its size is what ranks the evidence.
        return torch.cat([torch.asinh(memory), similarities, claim_vectors], 1), scores.abs()

    def _embed(self, ids: np.ndarray) -> Tensor:
        if self.device not in self._tables:
            self._tables[self.device] = self.table.to(self.device)
        words = F.embedding(self._move(ids), self._tables[self.device]).float()
        return F.layer_norm(words, words.shape[1:])


def _key(encoder: WordEncoder, texts: Weighted) -> Hashable:
    return encoder, texts.tokens.values.tobytes(), texts.tokens.offsets.tobytes()
