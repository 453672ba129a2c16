"""Text to token ids. Control tokens are added apart, so no text can pass for one."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from clstance.text.compiled import text_kernels
from clstance.text.ragged import Ragged


@dataclass(frozen=True)
class Controls:
    """The control tokens around one text, or around and between two."""

    before: tuple[int, ...]
    between: tuple[int, ...]
    after: tuple[int, ...]
    # BERT gives the second text of a pair its own segment id; the RoBERTa family does not.
    has_segments: bool = False


class Tokenizer(ABC):
    """Safe to share between threads; `encode` releases the interpreter lock."""

    def __init__(self, size: int, controls: Controls, unknown: int | None) -> None:
        self.size = size
        self._unknown = unknown
        self.controls = controls
        self.single_overhead = len(controls.before) + len(controls.after)
        self.pair_overhead = self.single_overhead + len(controls.between)
        self._before = np.array(controls.before, np.int32)
        self._between = np.array(controls.between, np.int32)
        self._after = np.array(controls.after, np.int32)

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> Ragged:
        """One row of ids for each text, without control tokens."""

    def encode_readable(self, texts: Sequence[str]) -> Ragged:
        """`encode`, but with no ids for a text in which no word is known, even in part. All such
        texts look alike to a model, which would take one for a paraphrase of another."""
        rows = self.encode(texts)
        if not (unknown := np.flatnonzero(rows.values == self._unknown)).size:
            return rows
        suspects = np.unique(rows.offsets.searchsorted(unknown, "right") - 1).tolist()
        words = [" ".join(re.findall(r"\w+", texts[index])) for index in suspects]
        # A character for private use is unknown too, and shows what such a word becomes.
        blank, *encoded = self.encode(["\U000f0000", *words])
        nothing = {self._unknown, *blank.tolist()}
        lost = {i for i, row in zip(suspects, encoded, strict=True) if {*row.tolist()} <= nothing}
        return Ragged.of([row[:0] if index in lost else row for index, row in enumerate(rows)])

    def singles(self, texts: Ragged) -> Ragged:
        """Every row between the control tokens of a lone text."""
        offsets = texts.offsets + self.single_overhead * np.arange(len(texts.offsets))
        before = offsets[:-1, None] + np.arange(len(self._before))
        after = offsets[1:, None] + np.arange(-len(self._after), 0)
        is_text, values = np.ones(offsets[-1], bool), np.empty(offsets[-1], np.int32)
        is_text[before] = is_text[after] = False
        values[before], values[after], values[is_text] = self._before, self._after, texts.values
        return Ragged(values, offsets)

    def pair(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        parts = (self._before, first, self._between, second, self._after)
        return np.concatenate(parts, dtype=np.int32, casting="unsafe")


class XlmrTokenizer(Tokenizer):
    """XLM-R's own SentencePiece model, which loads and runs far faster than its JSON form."""

    _START, _END, _UNKNOWN = 0, 2, 3

    def __init__(self, path: Path) -> None:
        kernels, model = text_kernels(), path.read_bytes()
        try:
            self._pieces = kernels.Unigram(model) if kernels else LibraryUnigram(model)
        except ValueError:  # the kernel takes only plain unigram models
            self._pieces = LibraryUnigram(model)
        controls = Controls((self._START,), (self._END, self._END), (self._END,))
        # XLM-R puts <pad> before the pieces and <mask> after them, and moves <unk> from 0.
        super().__init__(len(self._pieces) + 2, controls, self._UNKNOWN)

    def encode(self, texts: Sequence[str]) -> Ragged:
        pieces, offsets = self._pieces.encode(texts, torch.get_num_threads())
        pieces[pieces == 0] = self._UNKNOWN - 1
        return Ragged(pieces + 1, offsets)


class LibraryUnigram:
    """Stands in for the compiled tokenizer, which is faster and rounds less.

    The library adds scores in float32 over a whole text, so hundreds of tokens in, it may split a
    word the second-best way. Given a word at a time, it has no such drift.
    """

    def __init__(self, model: bytes) -> None:
        import sentencepiece

        self._library = sentencepiece.SentencePieceProcessor(model_proto=model)

    def __len__(self) -> int:
        return self._library.get_piece_size()

    def encode(self, texts: Sequence[str], threads: int) -> tuple[np.ndarray, np.ndarray]:
        split = [text.split(" ") for text in texts]
        words = list(set().union(*split))
        pieces = dict(zip(words, self._library.encode(words, num_threads=threads), strict=True))
        rows = Ragged.of([np.array([i for word in row for i in pieces[word]]) for row in split])
        return rows.values, rows.offsets


class JsonTokenizer(Tokenizer):
    """Any Hugging Face `tokenizer.json`."""

    def __init__(self, path: Path) -> None:
        import tokenizers

        definition = json.loads(path.read_bytes())
        _hide_control_pieces(definition)
        self._tokenizer = tokenizers.Tokenizer.from_str(json.dumps(definition))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True
        model = definition["model"]
        unknown = model.get("unk_id", self._tokenizer.token_to_id(model.get("unk_token") or ""))
        super().__init__(self._tokenizer.get_vocab_size(), self._find_controls(), unknown)

    def encode(self, texts: Sequence[str]) -> Ragged:
        encodings = self._tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)
        return Ragged.of([np.array(encoding.ids, np.int32) for encoding in encodings])

    def _find_controls(self) -> Controls:
        pair = self._tokenizer.encode("a", "a")
        text = [i for i, special in enumerate(pair.special_tokens_mask) if not special]
        first, second = text[: len(text) // 2], text[len(text) // 2 :]
        return Controls(
            before=tuple(pair.ids[: first[0]]),
            between=tuple(pair.ids[first[-1] + 1 : second[0]]),
            after=tuple(pair.ids[second[-1] + 1 :]),
            has_segments=pair.type_ids[second[0]] == 1,
        )


def _hide_control_pieces(definition: dict) -> None:
    """A unigram model lists `</s>` as an ordinary piece, and would find it in the text.

    No text has a space left in it when pieces are looked up, so a space hides the piece.
    """
    if definition["model"].get("type") != "Unigram":
        return
    pieces = definition["model"]["vocab"]
    for token in definition["added_tokens"]:
        if token["special"] and token["id"] < len(pieces):
            token["content"] = pieces[token["id"]][0] = f"control {token['content']}"
