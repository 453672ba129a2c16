"""Many claims against many documents with a memory network: each text is encoded once, and a block
of pairs is then a few large operations, with no Python for any one pair."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from clstance.errors import InputError
from clstance.items import Limits, Pair
from clstance.models.memnet import Memnet, Memory
from clstance.models.stance import Document, Side
from clstance.predictor import chunks
from clstance.text.tfidf import Weighted

Numbered = tuple[int, str]
Cells = Iterator[tuple[int, int, Pair]]

# A block's most pairs, and most values for a claim and a token or passage.
_MOST_PAIRS = {"cuda": 1 << 17, "cpu": 1 << 13}
_MOST_CELLS = 1 << 24
_BLOCK_CLAIMS = 512
_FILLER = "-"  # checks one side of a pair alone


class Block(NamedTuple):
    claims: list[int]
    documents: list[int]
    probabilities: np.ndarray  # [claims, documents, labels]
    scores: torch.Tensor  # [claims, the documents' passages], on the model's device
    texts: list[str]  # these two have an entry for each document
    prepared: list[Document]


def single_pairs(claims: Sequence[Numbered], documents: Iterable[Numbered]) -> Cells:
    return ((c, d, Pair(claim, text)) for d, text in documents for c, claim in claims)


def blocks(
    model: Memnet, claims: list[str], documents: Iterable[str], limits: Limits
) -> Iterator[Block | Cells]:
    """Covers every pair. Those with a bad text come singly, to get their errors the usual way."""
    numbered = list(enumerate(claims))
    good, bad = _prepare(model, "claim", numbered, limits)
    readable = [numbered[index] for index in good]
    with torch.inference_mode():
        memory = model.remember([*good.values()], model.claim_encoder) if good else None
    for chunk in chunks(enumerate(documents)):
        ready, unready = _prepare(model, "document", chunk, limits)
        if bad:
            yield single_pairs(bad, chunk)
        if unready:
            yield single_pairs(readable, unready)
        if memory and ready:
            yield from _against(model, good, memory, ready, dict(chunk))


def _prepare(
    model: Memnet, side: Side, texts: list[Numbered], limits: Limits
) -> tuple[dict[int, Any], list[Numbered]]:
    valid = {}
    for index, text in texts:
        try:
            (Pair(text, _FILLER) if side == "claim" else Pair(_FILLER, text)).check(limits)
        except InputError:
            continue
        valid[index] = text
    by_text = model.recall(side, valid.values())
    prepared = ((index, by_text[text]) for index, text in valid.items())
    good = {index: each for index, each in prepared if not isinstance(each, InputError)}
    return good, [(index, text) for index, text in texts if index not in good]


def _against(
    model: Memnet,
    claims: dict[int, Weighted],
    memory: Memory,
    documents: dict[int, Document],
    texts: dict[int, str],
) -> Iterator[Block]:
    groups = [document.passages for document in documents.values()]
    sources = [texts[index] for index in documents], [*documents.values()]
    passages, indices, tokens = Weighted.join(groups), [*claims], [*claims.values()]
    with torch.inference_mode():
        remembered = model.remember(groups, model.passage_encoder)
    most_pairs = _MOST_PAIRS.get(model.device.type, _MOST_PAIRS["cpu"])
    step = max(
        1, min(_BLOCK_CLAIMS, most_pairs // len(groups), _MOST_CELLS // len(passages.tokens))
    )
    for start in range(0, len(tokens), step):
        rows = slice(start, start + step)
        with torch.inference_mode():
            some = Memory(memory.lstm[rows], memory.cnn[rows], memory.offsets)
            joined = Weighted.join(tokens[rows])
            pairs, scores = model.represent_all(joined, some, passages, remembered)
            probabilities = model.calibrated(model.classify(pairs)).cpu().numpy()
        table = probabilities.reshape(len(some.lstm), len(groups), -1)
        yield Block(indices[rows], [*documents], table, scores.view(len(table), -1), *sources)
