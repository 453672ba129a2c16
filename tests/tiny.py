"""Tiny real models, made without a network."""

import json
import string

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from clstance.config import FramingConfig, MemnetConfig, ReaderConfig
from clstance.models import build_model

WIDTH = 32
WORDS = """the a of to and in on is was will not no new said has for by that council bridge river
town school harbour approved rejected opened closed tax price water el la de que en los por"""
SETTINGS = {
    "reader": (ReaderConfig, {"max_tokens": 96, "lora_rank": 4}),
    "memnet": (MemnetConfig, {"lstm_width": 12, "cnn_maps": 8}),
    "framing": (FramingConfig, {"max_tokens": 64}),
}


def write_encoder(folder):
    """A two-layer BERT with random weights, which spells out the words that it does not know."""
    cyrillic, arabic = map(chr, range(0x430, 0x450)), map(chr, range(0x621, 0x64B))
    letters = [*string.ascii_lowercase, *string.digits, *cyrillic, *arabic, "字"]
    pieces = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", *string.punctuation, *letters, *WORDS.split()]
    pieces = list(dict.fromkeys(pieces + [f"##{letter}" for letter in letters]))
    tokenizer = Tokenizer(models.WordPiece({piece: i for i, piece in enumerate(pieces)}))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    tokenizer.add_special_tokens(pieces[:4])
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {
        "model_type": "bert",
        "vocab_size": len(pieces),
        "hidden_size": WIDTH,
        "intermediate_size": 2 * WIDTH,
        "num_attention_heads": 1,
        "num_hidden_layers": 2,
        "max_position_embeddings": 512,
        "pad_token_id": 1,
    }
    (folder / "config.json").write_text(json.dumps(config))
    save_file(_weights(len(pieces)), folder / "model.safetensors")
    return folder


def _weights(vocabulary_size):
    generator = torch.Generator().manual_seed(0)
    tables = {"word": vocabulary_size, "position": 512, "token_type": 2}
    weights = {
        f"embeddings.{name}_embeddings.weight": torch.randn(rows, WIDTH, generator=generator)
        * (1 if name == "word" else 0.1)
        for name, rows in tables.items()
    }
    shapes = {"embeddings.LayerNorm": (WIDTH,)}
    for layer in "encoder.layer.0", "encoder.layer.1":
        for name in "self.query", "self.key", "self.value", "output.dense":
            shapes[f"{layer}.attention.{name}"] = WIDTH, WIDTH
        shapes[f"{layer}.intermediate.dense"] = 2 * WIDTH, WIDTH
        shapes[f"{layer}.output.dense"] = WIDTH, 2 * WIDTH
        shapes[f"{layer}.attention.output.LayerNorm"] = (WIDTH,)
        shapes[f"{layer}.output.LayerNorm"] = (WIDTH,)
    for name, shape in shapes.items():
        is_matrix = len(shape) == 2
        random = 0.15 * torch.randn(shape, generator=generator)
        weights[f"{name}.weight"] = random if is_matrix else torch.ones(shape)
        weights[f"{name}.bias"] = torch.zeros(shape[0])
    return weights


def tiny_model(kind, encoder, seed=0, **changes):
    config, settings = SETTINGS[kind]
    torch.manual_seed(seed)
    return build_model(config(encoder=str(encoder), **(settings | changes)))
