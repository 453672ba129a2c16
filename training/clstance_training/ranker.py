"""Fits a reader's ranker: which passage is the evidence, and which pairs are unrelated."""

import copy
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from clstance.errors import InputError
from clstance.items import Pair
from clstance.labels import UNRELATED
from clstance.models.ranker import Ranker
from clstance.models.reader import Reader
from clstance.models.stance import Document
from clstance.text.tfidf import Weighted
from clstance_training.examples import Example

_DOCUMENTS_A_STEP = 8
_CLAIMS_A_DOCUMENT = 24
_DEV_DOCUMENTS = 600
_CHECKS = 4
# Settling may take at most this share of related dev pairs, and needs enough of them to tell.
_MAX_LOST_SHARE = 0.002
_MIN_RELATED_PAIRS = 100
_MIN_THRESHOLD = 0.95


@dataclass
class Group:
    """One document with its claims."""

    document: Document
    claims: Weighted
    unrelated: Tensor  # [claims], 0 or 1
    evidence: Tensor  # [passages, claims], true at a rationale


def fit_ranker(
    model: Reader,
    train: Sequence[Example],
    dev: Sequence[Example],
    seed: int,
    steps: int = 200,
) -> None:
    """Trains on the CPU, keeps the weights that are best on `dev`, and sets `settle_threshold`."""
    rng = random.Random(seed)
    groups = _groups(model, train, steps * _DOCUMENTS_A_STEP, rng)
    dev_groups = _groups(model, dev, _DEV_DOCUMENTS, rng)
    if groups:
        if not model.ranker.centre.any():
            _project_on_principal_axes(model.ranker, groups)
        _descend(model.ranker, groups, dev_groups or groups, steps, rng)
    model.configure(settle_threshold=_threshold(model.ranker, dev_groups))


def _groups(
    model: Reader, examples: Sequence[Example], limit: int, rng: random.Random
) -> list[Group]:
    by_document = defaultdict(list)
    for example in examples:
        if example.labels and isinstance(example.item, Pair):
            by_document[example.item.document].append(example)
    texts = rng.sample(list(by_document), min(limit, len(by_document)))
    groups = []
    for text, document in zip(texts, model.prepare_documents(texts), strict=True):
        chosen = rng.sample(by_document[text], min(_CLAIMS_A_DOCUMENT, len(by_document[text])))
        claims = model.prepare_claims([example.item[0] for example in chosen])
        usable = [(e, c) for e, c in zip(chosen, claims, strict=True) if isinstance(c, Weighted)]
        if usable and not isinstance(document, InputError):
            evidence = [
                [any(a < end and start < b for a, b in example.evidence) for example, _ in usable]
                for start, end in document.spans
            ]
            unrelated = [float(example.labels == (UNRELATED,)) for example, _ in usable]
            joined = Weighted.join([model.clip(claim) for _, claim in usable])
            groups.append(Group(document, joined, torch.tensor(unrelated), torch.tensor(evidence)))
    return groups


@torch.no_grad()
def _project_on_principal_axes(ranker: Ranker, groups: list[Group]) -> None:
    """The projection stays so: training it, or keeping more axes, found no more evidence."""
    words = np.unique(np.concatenate([group.document.passages.tokens.values for group in groups]))
    vectors = ranker.table[torch.from_numpy(words)]
    ranker.centre.copy_(vectors.mean(0))
    centred = vectors - ranker.centre
    axes = torch.linalg.eigh(centred.T @ centred).eigenvectors
    ranker.projection.copy_(axes[:, -ranker.projection.shape[1] :])


def _loss(ranker: Ranker, groups: Sequence[Group]) -> Tensor:
    gate_losses, evidence_losses = [], []
    for group in groups:
        scores, _, unrelated = ranker(group.claims, group.document.passages)
        gate_losses.append(
            F.binary_cross_entropy_with_logits(unrelated, group.unrelated, reduction="none")
        )
        marked = group.evidence.any(0)
        rationales = scores.log_softmax(0).masked_fill(~group.evidence, -torch.inf)[:, marked]
        evidence_losses.append(-rationales.logsumexp(0))
    evidence = torch.cat(evidence_losses)
    return torch.cat(gate_losses).mean() + evidence.sum() / max(len(evidence), 1)


def _descend(
    ranker: Ranker, groups: list[Group], dev: list[Group], steps: int, rng: random.Random
) -> None:
    slow = [ranker.matrix]
    fast = [ranker.passage_weights, *ranker.gate.parameters()]
    optimizer = torch.optim.Adam([{"params": slow, "lr": 1e-3}, {"params": fast, "lr": 3e-2}])
    steps = min(steps, len(groups))  # at most eight passes over a small data set
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    stream = cycle(rng.sample(groups, len(groups)))
    best = _loss(ranker, dev).item(), copy.deepcopy(ranker.state_dict())
    for parameter in slow + fast:
        parameter.requires_grad_(True)
    for step in range(1, steps + 1):
        _loss(ranker, list(islice(stream, _DOCUMENTS_A_STEP))).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        if (steps - step) % max(steps // _CHECKS, 1) == 0:
            with torch.no_grad():
                if (loss := _loss(ranker, dev).item()) < best[0]:
                    best = loss, copy.deepcopy(ranker.state_dict())
    ranker.requires_grad_(False).load_state_dict(best[1])


def _threshold(ranker: Ranker, dev: list[Group]) -> float | None:
    related = [
        probability
        for group in dev
        for probability in ranker(group.claims, group.document.passages)
        .unrelated[group.unrelated == 0]
        .sigmoid()
        .tolist()
    ]
    if len(related) < _MIN_RELATED_PAIRS:
        return None
    return max(_MIN_THRESHOLD, float(np.quantile(related, 1 - _MAX_LOST_SHARE)))
