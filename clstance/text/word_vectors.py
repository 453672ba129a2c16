"""Whole-word vectors from MUSE or fastText `.vec` files, in place of an encoder's word table."""

import json
import logging
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from clstance.errors import InputError
from clstance.text.ragged import Ragged
from clstance.text.spelling import fold_spelling

log = logging.getLogger(__name__)

_WORD = re.compile(r"\w+|[^\w\s]")
# Unknown words have no vector, but hashed ids let them count in TF-IDF, where names matter most.
_UNKNOWN_IDS = 1 << 16


class WordVectors:
    """A tokenizer of whole words, with one row of `table` for each id."""

    def __init__(self, words: Sequence[str], table: torch.Tensor) -> None:
        self.ids = {word: index for index, word in enumerate(words)}
        self.table = table
        self.size = len(table)

    @classmethod
    def read(cls, paths: Sequence[Path], fold: bool) -> "WordVectors":
        """Opens what `save` wrote, or merges `.vec` files: the first to have a word keeps it."""
        if paths[0].suffix == ".safetensors":
            with safe_open(paths[0], "pt") as file:
                table, words = file.get_tensor("table").clone(), file.get_tensor("words")
            return cls(json.loads(words.numpy().tobytes()), table)
        vectors: dict[str, np.ndarray] = {}
        for path in paths:
            for word, vector in _read_vec(path):
                vectors.setdefault(fold_spelling(word) if fold else word, vector)
        widths = {len(vector) for vector in vectors.values()}
        if len(widths) != 1:
            names = ", ".join(map(str, paths))
            raise InputError(f"{names}: expected vectors of one width, found {sorted(widths)}")
        unknown = np.zeros((_UNKNOWN_IDS, widths.pop()), np.float32)
        return cls(list(vectors), torch.from_numpy(np.vstack([*vectors.values(), unknown])))

    def save(self, path: Path) -> None:
        words = bytearray(json.dumps(list(self.ids)).encode())
        save_file({"table": self.table, "words": torch.frombuffer(words, dtype=torch.uint8)}, path)

    def encode(self, texts: Sequence[str]) -> Ragged:
        rows = [[self._id(word) for word in _WORD.findall(text)] for text in texts]
        return Ragged.of([np.array(row, np.int32) for row in rows])

    encode_readable = encode  # an unknown word keeps an id of its own

    def _id(self, word: str) -> int:
        if word in self.ids:
            return self.ids[word]
        return len(self.ids) + zlib.crc32(word.encode()) % _UNKNOWN_IDS


def _read_vec(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    if not path.is_file():
        raise InputError(f"{path}: no such file of word vectors")
    width = None
    with path.open(encoding="utf-8-sig", errors="replace", newline="\n") as file:
        for number, line in enumerate(file, 1):
            word, _, rest = line.partition(" ")
            values = rest.split()
            if number == 1 and len(values) == 1 and word.isdigit() and values[0].isdigit():
                width = int(values[0])
            elif line.strip():
                width = width or len(values)
                vector = _vector(values, width)
                if vector is not None:
                    yield word, vector
                elif line.endswith("\n") and file.read(1):
                    raise InputError(f"{path}, line {number}: expected a word and {width} numbers")
                else:
                    log.warning("%s: line %d is cut short; using the lines before it", path, number)


def _vector(values: list[str], width: int) -> np.ndarray | None:
    try:
        return np.array(values, np.float32) if len(values) == width else None
    except ValueError:
        return None
