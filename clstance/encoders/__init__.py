"""Pretrained text encoders: their files, tokenizers, word tables and forward passes."""

import hashlib
import os
from pathlib import Path
from weakref import WeakValueDictionary

import torch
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
_word_tables: WeakValueDictionary[object, Tensor] = WeakValueDictionary()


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

    Where its file is mapped, only the words that are used take memory.
    """
    files = weight_files(source.folder())
    key = tuple((file, file.stat().st_mtime_ns) for file in files)
    if (table := _word_tables.get(key)) is None:
        found = [t for name, t in _read_weights(files).items() if name.endswith(_WORD_TABLES)]
        if not found:
            raise ModelError(f"encoder {source.name!r} has no table of word vectors")
        table = _word_tables[key] = found[0].to(torch.float32, copy=_may_change(source))
    return table


def load_encoder(source: Source) -> Encoder:
    """A new float32 encoder on the CPU, with dropout off until `.train()`."""
    folder = source.folder()
    config = read_config(folder)
    controls = load_tokenizer(source).controls
    encoder: Encoder
    if is_bert(config):
        words, weights = load_word_table(source), _read_weights(weight_files(folder))
        try:
            encoder = BertEncoder(Shape.of(config), words, weights, controls)
        except KeyError as error:
            raise ModelError(f"encoder {source.name!r} has no {error.args[0]}") from error
        except RuntimeError as error:
            raise ModelError(
                f"{source.name!r} has weights that do not fit its config.json"
            ) from error
        mapped: list[Tensor] = [*encoder.parameters()]
    else:
        encoder = PaddedEncoder(folder, controls)
        mapped = [*encoder.parameters(), *encoder.buffers()]
    for tensor in mapped if _may_change(source) else ():
        tensor.data = tensor.data.clone()
    return encoder.eval()


def _may_change(source: Source) -> bool:
    """Whether a new model could be copied over these files, which would break what maps them.

    The Hugging Face cache never rewrites a file.
    """
    files = weight_files(source.folder())
    return Path(source.name).is_dir() and any(os.access(file, os.W_OK) for file in files)


def _read_weights(files: list[Path]) -> dict[str, Tensor]:
    """All tensors, mapped copy-on-write, under the names that a bare encoder has today."""
    weights = {}
    for file in files:
        try:
            stored = load_file(file)
        except (OSError, SafetensorError) as error:
            raise ModelError(f"cannot read {file}: {error}") from error
        for name, tensor in stored.items():
            name = name.removeprefix("bert.").removeprefix("roberta.")
            weights[name.replace(".gamma", ".weight").replace(".beta", ".bias")] = tensor
    return weights
