"""The texts and the untrained models that the inference benchmarks use."""

import json
import random
import shutil
from collections import defaultdict
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors.torch import save_file

from clstance.config import RERANKER, FramingConfig
from clstance.encoders import load_tokenizer
from clstance.folder import write_model
from clstance.models import build_model
from clstance_training.corpora import read_examples

XLMR_SHAPES = {"base": (768, 12, 12), "large": (1024, 24, 16)}  # width, layers, heads


class Texts:
    def __init__(self, data: Path) -> None:
        self.data = data
        self.random = random.Random(0)

    def shuffled(self, items) -> list:
        items = list(items)
        random.Random(0).shuffle(items)
        return items

    @cached_property
    def articles(self) -> list[tuple[str, str, str]]:
        """News in 29 languages, of about 380 tokens each; without opennews, FNC-1's English."""
        files = sorted((self.data / "opennews").glob("articles-*.jsonl"))
        if not files:
            titles = {e.item.document: e.item.claim for e in self.fnc if e.labels != ("unrelated",)}
            return [(title, body, "en") for body, title in titles.items()]
        rows = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
        articles = {(row["title"], row["body"], row["language"]): None for row in rows}
        return self.shuffled(article for article in articles if article[0] and article[1])

    @cached_property
    def fnc(self) -> list:
        return self.shuffled(read_examples([self.data / "fnc1"], "stance", "test"))

    @cached_property
    def bodies(self) -> list[str]:
        return list(dict.fromkeys(example.item.document for example in self.fnc))

    def some_articles(self, count: int) -> list[tuple[str, str, str]]:
        return [self.articles[index % len(self.articles)] for index in range(count)]

    def cut(self, text: str, tokens: int) -> str:
        """The start of `text`, about that many tokens long."""
        length = len(load_tokenizer(RERANKER).encode([text.lower()])[0])
        return text[: len(text) * tokens // length]

    def document(self, start: str, tokens: int) -> str:
        """`start`, followed by other FNC-1 bodies up to the length."""
        return self.cut("\n\n".join([start, *self.random.sample(self.bodies, 16)]), tokens)

    def related_pairs(self, count: int, tokens: int) -> list[tuple[str, str]]:
        pairs = [e.item for e in self.fnc if e.labels != ("unrelated",)][:count]
        return [(claim, self.document(body, tokens)) for claim, body in pairs]

    def searches(self, count: int, related: int) -> list[list[tuple[str, str]]]:
        """Claims with 50 pages of 2,000 tokens each, of which `related` open on its subject."""
        about = defaultdict(list)
        for example in self.fnc:
            if example.labels != ("unrelated",):
                about[example.item.claim].append(example.item.document)
        searches = []
        for claim in list(about)[:count]:
            starts = self.random.choices(about[claim], k=related)
            starts += self.random.sample(self.bodies, 50 - related)
            searches.append([(claim, self.document(start, 2000)) for start in starts])
        return searches

    def on_one_story(self, language: str, count: int, tokens: int) -> list[tuple[str, str]]:
        """One title with distinct texts, each of which opens on that title's article."""
        articles = [article for article in self.articles if article[2] == language]
        title, body, _ = articles[0]
        pairs = []
        for index in range(count):
            others = [other[1] for other in self.random.choices(articles, k=tokens // 200)]
            pairs.append((title, self.cut("\n\n".join([f"{index} {body}", *others]), tokens)))
        return pairs


def write_random_framing(size: str, folder: Path) -> Path:
    """A framing model on an encoder of XLM-R's shape with random weights, which time the same."""
    width, layers, heads = XLMR_SHAPES[size]
    config = transformers.XLMRobertaConfig(
        vocab_size=250_002,
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        intermediate_size=4 * width,
        max_position_embeddings=514,
        type_vocab_size=1,
    )
    with torch.device("meta"):
        shapes = transformers.XLMRobertaModel(config).state_dict()
    # Drawing half a billion numbers takes longer than the benchmark, so a block is repeated.
    block = np.random.default_rng(0).normal(0, 0.02, 1_000_003).astype(np.float16)
    weights = {
        name: torch.from_numpy(np.resize(np.roll(block, 997 * index), like.shape))
        + name.endswith("LayerNorm.weight")
        for index, (name, like) in enumerate(shapes.items())
    }
    encoder = folder / size / "encoder"
    config.save_pretrained(encoder)
    save_file(weights, encoder / "model.safetensors", {"format": "pt"})
    shutil.copy(RERANKER.folder() / "sentencepiece.bpe.model", encoder)
    model = build_model(FramingConfig(encoder=str(encoder), lora_rank=1))
    write_model(model, folder / size / "model")
    return folder / size / "model"
