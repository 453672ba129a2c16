"""Pretrained text encoders: their files, tokenizers, word tables and forward passes."""

import hashlib
from functools import lru_cache
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from clstance.encoders.base import Encoder, Pooling
from clstance.encoders.bert import BertEncoder, Shape, is_bert
from clstance.encoders.padded import PaddedEncoder
from clstance.encoders.source import (
    XLMR_PIECES,
    Source,
    read_config,
    vocabulary_file,
    weight_files,
)
from clstance.errors import ModelError
from clstance.text.tokenizer import JsonTokenizer, Tokenizer, XlmrTokenizer

__all__ = ["Encoder", "Pooling", "Source", "load_encoder", "load_tokenizer", "load_word_table"]

_WORD_TABLES = ("word_embeddings.weight", "tok_embeddings.weight", "embed_tokens.weight")
_tokenizers: dict[bytes, Tokenizer] = {}


def load_tokenizer(source: Source) -> Tokenizer:
    """Encoders with the same vocabulary get the same object."""
    path = vocabulary_file(source.folder())
    digest = hashlib.sha256(path.read_bytes()).digest()
    if digest not in _tokenizers:
        kind = XlmrTokenizer if path.name == XLMR_PIECES else JsonTokenizer
        try:
            _tokenizers[digest] = kind(path)
        except Exception as error:  # `tokenizers` raises nothing narrower.
            raise ModelError(f"cannot read the tokenizer {path}: {error}") from error
    return _tokenizers[digest]


def load_word_table(source: Source) -> Tensor:
    """The encoder's word vectors in float32, shared by all who ask: never write to them.

    They are mapped from the file, so only the words that are used take memory.
    """
    folder = source.folder()
    return _word_table(folder, tuple(file.stat().st_mtime_ns for file in weight_files(folder)))


def load_encoder(source: Source) -> Encoder:
    """A new float32 encoder on the CPU, with dropout off until `.train()`."""
    folder = source.folder()
    config = read_config(folder)
    controls = load_tokenizer(source).controls
    if not is_bert(config):
        return PaddedEncoder(folder, controls).eval()
    words, weights = load_word_table(source), _read_weights(folder)
    try:
        return BertEncoder(Shape.of(config), words, weights, controls).eval()
    except KeyError as error:
        raise ModelError(f"encoder {source.name!r} has no {error.args[0]}") from error
    except RuntimeError as error:
        raise ModelError(f"the weights of {source.name!r} do not fit its config.json") from error


@lru_cache(maxsize=8)
def _word_table(folder: Path, modified: tuple[int, ...]) -> Tensor:
    """`modified` is here so that a folder that has been written again is read again."""
    for name, tensor in _read_weights(folder).items():
        if name.endswith(_WORD_TABLES):
            return tensor.float()
    raise ModelError(f"the encoder in {folder} has no table of word vectors")


def _read_weights(folder: Path) -> dict[str, Tensor]:
    """All tensors, mapped copy-on-write, under the names that a bare encoder has today."""
    weights = {}
    for file in weight_files(folder):
        try:
            stored = load_file(file)
        except (OSError, SafetensorError) as error:
            raise ModelError(f"cannot read {file}: {error}") from error
        for name, tensor in stored.items():
            name = name.removeprefix("bert.").removeprefix("roberta.")
            weights[name.replace(".gamma", ".weight").replace(".beta", ".bias")] = tensor
    return weights
